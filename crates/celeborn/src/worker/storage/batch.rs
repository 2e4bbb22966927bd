//! A batch: a header of four little-endian integers, then a payload that only clients understand.

#[derive(Clone, Copy, Debug)]
pub struct BatchHeader {
    pub map: i32,
    /// With the header.
    pub len: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MalformedBatch {
    #[error("a batch is shorter than its header")]
    Short,
    #[error("a batch has a negative map id or size")]
    Negative,
    #[error("a batch of {actual} bytes says that it has {declared}")]
    WrongSize { declared: u32, actual: usize },
}

impl BatchHeader {
    pub const BYTES: usize = 16;

    /// The header that `start` begins with, if it is that of a batch of `actual` bytes.
    pub fn of(start: &[u8], actual: usize) -> Result<Self, MalformedBatch> {
        let header = Self::first(start)?;
        let declared = header.len;
        if declared as usize != actual {
            return Err(MalformedBatch::WrongSize { declared, actual });
        }
        Ok(header)
    }

    pub(super) fn first(bytes: &[u8]) -> Result<Self, MalformedBatch> {
        let [map, _attempt, _id, size, ..] = bytes.as_chunks().0 else {
            return Err(MalformedBatch::Short);
        };
        let (map, size) = (i32::from_le_bytes(*map), i32::from_le_bytes(*size));
        if map < 0 || size < 0 {
            return Err(MalformedBatch::Negative);
        }
        let len = size as u32 + Self::BYTES as u32;
        Ok(Self { map, len })
    }
}
