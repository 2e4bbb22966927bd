//! A segment as an object. A stored format.
//!
//! Each 64 KiB of the segment, and what is left at its end, is followed by a little-endian seal: its
//! CRC-32C, mixed with the object's key and the block's number. So any range can be checked by
//! itself, and the bytes of another object or another place are never taken for it.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use croupier_disk::{Io, OpenFile};

use crate::Checksum;

/// Ranges of a segment are read in whole blocks.
pub const BLOCK_BYTES: u32 = 64 << 10;
const SEAL_BYTES: usize = 4;
const SEALED_BYTES: u64 = BLOCK_BYTES as u64 + SEAL_BYTES as u64;

/// The size of the object of a segment.
pub fn object_len(segment_len: u64) -> u64 {
    segment_len + segment_len.div_ceil(BLOCK_BYTES.into()) * SEAL_BYTES as u64
}

/// The size of the segment in an object.
pub fn segment_len(object_len: u64) -> u64 {
    object_len.saturating_sub(object_len.div_ceil(SEALED_BYTES) * SEAL_BYTES as u64)
}

/// Where a range of a segment lies in its object. It begins with a block, and ends with one.
pub fn object_range(range: &Range<u32>) -> Range<u64> {
    object_len(range.start.into())..object_len(range.end.into())
}

/// The blocks in what the store has sent for an [`object_range`] from `start`, or their fault.
pub fn unseal(key: &str, start: u32, sealed: &Bytes) -> Result<Vec<Bytes>, String> {
    let unseal = |(number, block): (u32, &[u8])| match block.split_last_chunk() {
        Some((content, found)) if *found == seal(key, number, Checksum::of(content)) => {
            Ok(sealed.slice_ref(content))
        }
        _ => Err(format!("block {number} fails its checksum")),
    };
    let blocks = sealed.chunks(SEALED_BYTES as usize);
    (start / BLOCK_BYTES..).zip(blocks).map(unseal).collect()
}

fn seal(key: &str, block: u32, checksum: u32) -> [u8; SEAL_BYTES] {
    (checksum ^ Checksum::of(key.as_bytes()).wrapping_add(block)).to_le_bytes()
}

/// Sums up a segment as it is written, so that what its disk changes never gets a good seal.
#[derive(Default)]
pub struct Fingerprint {
    block: Checksum,
    filled: usize,
    of_blocks: u32,
}

impl Fingerprint {
    /// Takes in the next bytes.
    pub fn add(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (fitting, rest) =
                bytes.split_at(bytes.len().min(BLOCK_BYTES as usize - self.filled));
            self.block.add(fitting);
            (self.filled, bytes) = (self.filled + fitting.len(), rest);
            if self.filled == BLOCK_BYTES as usize {
                (self.of_blocks, self.filled) = (fold(self.of_blocks, self.block.take()), 0);
            }
        }
    }

    /// That of the bytes so far.
    pub fn value(&self) -> u32 {
        match self.filled {
            0 => self.of_blocks,
            _ => fold(self.of_blocks, self.block.value()),
        }
    }
}

fn fold(earlier: u32, block: u32) -> u32 {
    Checksum::of([earlier, block].map(u32::to_le_bytes).as_flattened())
}

/// Makes an object of a segment's file.
pub struct Sealing {
    key: String,
    unread: Range<u64>,
    object: Vec<u8>,
    fingerprint: u32,
}

impl Sealing {
    /// For the first `len` bytes. It takes [`object_len`] of memory.
    pub fn new(key: &str, len: u64) -> Self {
        Self {
            key: key.to_owned(),
            unread: 0..len,
            object: Vec::with_capacity(object_len(len) as usize),
            fingerprint: 0,
        }
    }

    /// Reads for one time slice, and says whether it is done.
    pub fn step(&mut self, io: &Io<'_>, file: &OpenFile) -> io::Result<bool> {
        while !self.unread.is_empty() {
            let (start, at) = (self.unread.start, self.object.len());
            self.unread.start = self.unread.end.min(start + u64::from(BLOCK_BYTES));
            file.read(io, start..self.unread.start, &mut self.object)?;
            let (number, checksum) = (
                start / u64::from(BLOCK_BYTES),
                Checksum::of(&self.object[at..]),
            );
            self.object.extend(seal(&self.key, number as u32, checksum));
            self.fingerprint = fold(self.fingerprint, checksum);
            if io.slice_is_over() {
                break;
            }
        }
        Ok(self.unread.is_empty())
    }

    /// The object, and the [`Fingerprint`] of what was read.
    pub fn finish(self) -> (Bytes, u32) {
        (self.object.into(), self.fingerprint)
    }
}
