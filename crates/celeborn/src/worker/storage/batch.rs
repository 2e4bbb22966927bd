//! A batch: a header of four little-endian integers, then a payload that only clients understand.
//! Those of map partitions are big-endian, and have a subpartition in place of the map.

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
    #[error("a batch has a negative map id, subpartition or size")]
    Negative,
    #[error("a batch of {actual} bytes says that it has {declared}")]
    WrongSize { declared: u32, actual: usize },
}

impl BatchHeader {
    pub const BYTES: usize = 16;

    /// The header that `start` begins with, if it is that of a batch of `actual` bytes.
    pub fn of(
        start: &[u8],
        actual: usize,
        is_of_map_partition: bool,
    ) -> Result<Self, MalformedBatch> {
        let header = match is_of_map_partition {
            true => Self::read(start, i32::from_be_bytes)?,
            false => Self::first(start)?,
        };
        let declared = header.len;
        if declared as usize != actual {
            return Err(MalformedBatch::WrongSize { declared, actual });
        }
        Ok(header)
    }

    pub(super) fn first(bytes: &[u8]) -> Result<Self, MalformedBatch> {
        Self::read(bytes, i32::from_le_bytes)
    }

    fn read(bytes: &[u8], integer: impl Fn([u8; 4]) -> i32) -> Result<Self, MalformedBatch> {
        let [map, _attempt, _id, size, ..] = bytes.as_chunks().0 else {
            return Err(MalformedBatch::Short);
        };
        let (map, size) = (integer(*map), integer(*size));
        if map < 0 || size < 0 {
            return Err(MalformedBatch::Negative);
        }
        let len = size as u32 + Self::BYTES as u32;
        Ok(Self { map, len })
    }
}
