//! Writes objects of known classes. Nothing is written twice, so no handle is ever needed.

use bytes::BufMut;

use super::*;
use crate::protocol::wire::{put_bytes, put_utf};

/// A class as a stream describes it.
pub(in crate::protocol) struct Class {
    pub(in crate::protocol) name: &'static str,
    pub(in crate::protocol) serial_version: u64,
    /// Names and JVM type signatures: primitives first, then by name.
    pub(in crate::protocol) fields: &'static [(&'static str, &'static str)],
    /// Its data must end with [`ObjectWriter::end_of_blocks`].
    pub(in crate::protocol) has_write_method: bool,
    pub(in crate::protocol) parent: Option<&'static Class>,
}

impl Class {
    pub(in crate::protocol) const fn new(
        name: &'static str,
        serial_version: u64,
        fields: &'static [(&'static str, &'static str)],
    ) -> Self {
        Self {
            name,
            serial_version,
            fields,
            has_write_method: false,
            parent: None,
        }
    }

    pub(in crate::protocol) const fn extending(self, parent: &'static Self) -> Self {
        Self {
            parent: Some(parent),
            ..self
        }
    }
}

const BYTE_ARRAY: Class = Class::new("[B", 0xACF3_17F8_0608_54E0, &[]);

/// Appends a stream: each object's start, then its fields from the topmost class down.
pub(in crate::protocol) struct ObjectWriter<'a>(&'a mut Vec<u8>);

impl<'a> ObjectWriter<'a> {
    pub(in crate::protocol) fn new(out: &'a mut Vec<u8>) -> Self {
        out.put_slice(&MAGIC);
        Self(out)
    }

    pub(in crate::protocol) fn object(&mut self, class: &Class) -> &mut Self {
        self.0.put_u8(OBJECT);
        self.describe(class);
        self
    }

    pub(in crate::protocol) fn primitive(&mut self, big_endian: &[u8]) -> &mut Self {
        self.0.put_slice(big_endian);
        self
    }

    pub(in crate::protocol) fn text(&mut self, text: &str) -> &mut Self {
        self.0.put_u8(STRING);
        put_utf(text, self.0);
        self
    }

    pub(in crate::protocol) fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.put_u8(ARRAY);
        self.describe(&BYTE_ARRAY);
        put_bytes(bytes, self.0);
        self
    }

    pub(in crate::protocol) fn end_of_blocks(&mut self) -> &mut Self {
        self.0.put_u8(END_OF_BLOCKS);
        self
    }

    fn describe(&mut self, class: &Class) {
        for class in std::iter::successors(Some(class), |class| class.parent) {
            self.0.put_u8(CLASS_DESCRIPTION);
            put_utf(class.name, self.0);
            self.0.put_u64(class.serial_version);
            self.0.put_u8(
                IS_SERIALIZABLE
                    | if class.has_write_method {
                        HAS_WRITE_METHOD
                    } else {
                        0
                    },
            );
            self.0.put_u16(class.fields.len() as u16);
            for (name, signature) in class.fields {
                self.0.put_u8(signature.as_bytes()[0]);
                put_utf(name, self.0);
                if signature.len() > 1 {
                    self.text(signature);
                }
            }
            self.end_of_blocks();
        }
        self.0.put_u8(NULL);
    }
}
