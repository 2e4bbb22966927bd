//! Parses a stream into a table of values. No class is looked up and nothing is run.

use std::rc::Rc;

use super::*;
use crate::protocol::DecodeError;
use crate::protocol::wire::WireReader;

const FIRST_HANDLE: i32 = 0x7E_0000;
/// Of objects in objects, and of classes above classes.
const MAX_DEPTH: usize = 48;
/// Values, fields and classes visited. An exception with its stack traces has a few thousand.
const MAX_STEPS: usize = 1 << 16;

/// What a field holds.
#[derive(Clone, Copy, Debug)]
pub(in crate::protocol) enum Value {
    Null,
    /// Any primitive, as its bits.
    Primitive(u64),
    Handle(usize),
}

/// Everything in one stream. Objects refer to each other by handle, so cycles cost nothing.
pub(in crate::protocol) struct Graph<'a> {
    entries: Vec<Entry<'a>>,
    steps: usize,
    input: WireReader<'a>,
}

enum Entry<'a> {
    /// Still being read, or of no interest.
    Opaque,
    Class(Rc<Description<'a>>),
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    Object {
        class: &'a [u8],
        fields: Vec<(&'a [u8], Value)>,
    },
}

struct Description<'a> {
    name: &'a [u8],
    flags: u8,
    /// Type codes and names.
    fields: Vec<(u8, &'a [u8])>,
    parent: Option<Rc<Description<'a>>>,
    depth: usize,
}

const STREAM: &str = "Java stream";
const INVALID: DecodeError = DecodeError::Invalid(STREAM);
const TOO_DEEP: DecodeError = DecodeError::TooMany {
    what: "levels in a Java stream",
    limit: MAX_DEPTH,
};

impl<'a> Graph<'a> {
    /// Reads the first object of a stream.
    pub(in crate::protocol) fn read(stream: &'a [u8]) -> Result<(Self, Value), DecodeError> {
        let input = WireReader(stream.strip_prefix(&MAGIC).ok_or(INVALID)?);
        let mut graph = Self {
            entries: Vec::new(),
            steps: 0,
            input,
        };
        let root = graph.value(0)?;
        Ok((graph, root))
    }

    pub(in crate::protocol) fn class(&self, object: Value) -> Option<&'a str> {
        match self.entry(object)? {
            Entry::Object { class, .. } => str::from_utf8(class).ok(),
            _ => None,
        }
    }

    pub(in crate::protocol) fn field(&self, object: Value, name: &str) -> Option<Value> {
        let Entry::Object { fields, .. } = self.entry(object)? else {
            return None;
        };
        let field = fields.iter().find(|(field, _)| *field == name.as_bytes());
        field.map(|(_, value)| *value)
    }

    pub(in crate::protocol) fn text(&self, object: Value, field: &str) -> Option<String> {
        match self.entry(self.field(object, field)?)? {
            Entry::Text(text) => cesu8::from_java_cesu8(text).ok().map(Into::into),
            _ => None,
        }
    }

    pub(in crate::protocol) fn bytes(&self, value: Value) -> Option<&'a [u8]> {
        match self.entry(value)? {
            Entry::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    fn entry(&self, value: Value) -> Option<&Entry<'a>> {
        match value {
            Value::Handle(handle) => self.entries.get(handle),
            _ => None,
        }
    }

    fn step(&mut self) -> Result<(), DecodeError> {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            return Err(DecodeError::TooMany {
                what: "values in a Java stream",
                limit: MAX_STEPS,
            });
        }
        Ok(())
    }

    /// Gives out the next handle, which the content may already refer to.
    fn define(
        &mut self,
        content: impl FnOnce(&mut Self) -> Result<Entry<'a>, DecodeError>,
    ) -> Result<Value, DecodeError> {
        let handle = self.entries.len();
        self.entries.push(Entry::Opaque);
        self.entries[handle] = content(self)?;
        Ok(Value::Handle(handle))
    }

    fn value(&mut self, depth: usize) -> Result<Value, DecodeError> {
        self.step()?;
        if depth > MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        let depth = depth + 1;
        match self.input.u8(STREAM)? {
            NULL => Ok(Value::Null),
            REFERENCE => {
                let handle = self.input.i32(STREAM)?.checked_sub(FIRST_HANDLE);
                let handle = handle.and_then(|handle| usize::try_from(handle).ok());
                (handle.filter(|&handle| handle < self.entries.len()))
                    .map(Value::Handle)
                    .ok_or(INVALID)
            }
            STRING => self.define(|graph| graph.input.utf(STREAM).map(Entry::Text)),
            LONG_STRING => {
                let len = usize::try_from(self.input.i64(STREAM)?).map_err(|_| INVALID)?;
                self.define(|graph| graph.input.take(len, STREAM).map(Entry::Text))
            }
            CLASS_DESCRIPTION => self.define(|graph| graph.new_description(depth)),
            tag @ (OBJECT | ARRAY | ENUM | CLASS) => {
                let class = self.description(depth)?.ok_or(INVALID)?;
                self.define(|graph| match tag {
                    OBJECT => {
                        let mut fields = Vec::new();
                        graph.fields(&class, &mut fields, depth)?;
                        Ok(Entry::Object {
                            class: class.name,
                            fields,
                        })
                    }
                    ARRAY => graph.array(&class, depth),
                    ENUM => graph.value(depth).map(|_name| Entry::Opaque),
                    _ => Ok(Entry::Opaque),
                })
            }
            _ => Err(INVALID),
        }
    }

    fn description(&mut self, depth: usize) -> Result<Option<Rc<Description<'a>>>, DecodeError> {
        let value = self.value(depth)?;
        match self.entry(value) {
            None => Ok(None),
            Some(Entry::Class(class)) => Ok(Some(class.clone())),
            Some(_) => Err(INVALID),
        }
    }

    fn new_description(&mut self, depth: usize) -> Result<Entry<'a>, DecodeError> {
        let name = self.input.utf(STREAM)?;
        let _serial_version = self.input.i64(STREAM)?;
        let flags = self.input.u8(STREAM)?;
        let mut fields = Vec::new();
        for _ in 0..self.input.u16(STREAM)? {
            self.step()?;
            let code = self.input.u8(STREAM)?;
            fields.push((code, self.input.utf(STREAM)?));
            if primitive_width(code).is_none() {
                let _type_name = self.value(depth)?;
            }
        }
        self.skip_blocks(depth)?;
        let parent = self.description(depth)?;
        let depth = parent.as_ref().map_or(0, |parent| parent.depth + 1);
        if depth > MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        Ok(Entry::Class(Rc::new(Description {
            name,
            flags,
            fields,
            parent,
            depth,
        })))
    }

    /// The data of the topmost class comes first.
    fn fields(
        &mut self,
        class: &Description<'a>,
        fields: &mut Vec<(&'a [u8], Value)>,
        depth: usize,
    ) -> Result<(), DecodeError> {
        if class.flags & IS_EXTERNALIZABLE != 0 {
            return self.skip_blocks(depth);
        }
        let lineage: Vec<_> =
            std::iter::successors(Some(class), |class| class.parent.as_deref()).collect();
        for class in lineage.into_iter().rev() {
            self.step()?;
            for &(code, name) in &class.fields {
                let value = match primitive_width(code) {
                    Some(width) => self.primitive(width)?,
                    None => self.value(depth)?,
                };
                fields.push((name, value));
            }
            if class.flags & HAS_WRITE_METHOD != 0 {
                self.skip_blocks(depth)?;
            }
        }
        Ok(())
    }

    fn primitive(&mut self, width: usize) -> Result<Value, DecodeError> {
        self.step()?;
        let bytes = self.input.take(width, STREAM)?;
        Ok(Value::Primitive(
            bytes
                .iter()
                .fold(0, |bits, &byte| bits << 8 | u64::from(byte)),
        ))
    }

    fn array(&mut self, class: &Description<'a>, depth: usize) -> Result<Entry<'a>, DecodeError> {
        let &[b'[', code, ..] = class.name else {
            return Err(INVALID);
        };
        let width = primitive_width(code);
        let len = self.input.count(width.unwrap_or(1), STREAM)?;
        if let Some(width) = width {
            return self.input.take(len * width, STREAM).map(Entry::Bytes);
        }
        for _ in 0..len {
            self.value(depth)?;
        }
        Ok(Entry::Opaque)
    }

    /// Passes over what a class wrote by its own method.
    fn skip_blocks(&mut self, depth: usize) -> Result<(), DecodeError> {
        loop {
            if !matches!(self.input.0, [END_OF_BLOCKS | BLOCK | LONG_BLOCK, ..]) {
                self.value(depth)?;
                continue;
            }
            self.step()?;
            let len = match self.input.u8(STREAM)? {
                BLOCK => self.input.u8(STREAM)?.into(),
                LONG_BLOCK => self.input.count(1, STREAM)?,
                _ => return Ok(()),
            };
            self.input.take(len, STREAM)?;
        }
    }
}

fn primitive_width(code: u8) -> Option<usize> {
    match code {
        b'B' | b'Z' => Some(1),
        b'C' | b'S' => Some(2),
        b'F' | b'I' => Some(4),
        b'D' | b'J' => Some(8),
        _ => None,
    }
}
