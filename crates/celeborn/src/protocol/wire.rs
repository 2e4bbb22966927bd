//! The encodings of single fields. `field` names one in errors.

use bytes::BufMut;

use super::DecodeError;

/// What is left of some input.
pub(super) struct WireReader<'a>(pub(super) &'a [u8]);

macro_rules! integers {
    ($($integer:ident),*) => {$(
        pub(super) fn $integer(&mut self, field: &'static str) -> Result<$integer, DecodeError> {
            let (bytes, rest) = self.0.split_first_chunk().ok_or(DecodeError::Truncated(field))?;
            self.0 = rest;
            Ok($integer::from_be_bytes(*bytes))
        }
    )*};
}

impl<'a> WireReader<'a> {
    integers!(u8, u16, i32, i64);

    pub(super) fn take(
        &mut self,
        len: usize,
        field: &'static str,
    ) -> Result<&'a [u8], DecodeError> {
        self.0.split_off(..len).ok_or(DecodeError::Truncated(field))
    }

    /// A count, which the peer chose, so the bytes actually received must justify it.
    pub(super) fn count(
        &mut self,
        min_element_bytes: usize,
        field: &'static str,
    ) -> Result<usize, DecodeError> {
        let count = usize::try_from(self.i32(field)?).map_err(|_| DecodeError::Invalid(field))?;
        if count > self.0.len() / min_element_bytes {
            return Err(DecodeError::Truncated(field));
        }
        Ok(count)
    }

    pub(super) fn bytes(&mut self, field: &'static str) -> Result<&'a [u8], DecodeError> {
        let len = self.count(1, field)?;
        self.take(len, field)
    }

    pub(super) fn str(&mut self, field: &'static str) -> Result<&'a str, DecodeError> {
        str::from_utf8(self.bytes(field)?).map_err(|_| DecodeError::Invalid(field))
    }

    /// Java's modified UTF-8, left as bytes. ASCII text reads the same in it.
    pub(super) fn utf(&mut self, field: &'static str) -> Result<&'a [u8], DecodeError> {
        let len = self.u16(field)?;
        self.take(len.into(), field)
    }

    pub(super) fn array<T>(
        &mut self,
        field: &'static str,
        element: impl Fn(&mut Self, &'static str) -> Result<T, DecodeError>,
    ) -> Result<Vec<T>, DecodeError> {
        let count = self.count(size_of::<i32>(), field)?;
        (0..count).map(|_| element(self, field)).collect()
    }
}

pub(super) fn count(len: usize) -> i32 {
    i32::try_from(len).expect("a field is shorter than the largest frame")
}

pub(super) fn put_bytes(bytes: impl AsRef<[u8]>, out: &mut Vec<u8>) {
    out.put_i32(count(bytes.as_ref().len()));
    out.put_slice(bytes.as_ref());
}

/// Writes as much of `text` as is sure to fit. Modified UTF-8 is at most twice as long.
pub(super) fn put_utf(text: &str, out: &mut Vec<u8>) {
    let bytes = cesu8::to_java_cesu8(&text[..text.floor_char_boundary(usize::from(u16::MAX) / 2)]);
    out.put_u16(bytes.len() as u16);
    out.put_slice(&bytes);
}
