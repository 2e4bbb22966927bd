//! The log file: a header that says where the acknowledged part ends, then checksummed frames.
//!
//! The header is updated only after the frames it covers are durable. So whatever lies beyond
//! its end was never acknowledged, and any fault before its end is damage, not a torn write.
//!
//! # Format 1
//!
//! Integers are little-endian, and checksums are CRC-32C.
//!
//! | Offset | Bytes | Header field |
//! |---|---|---|
//! | 0 | 8 | `CROUPIER` |
//! | 8 | 4 | Format version |
//! | 12 | 4 | Checksum of bytes 0 to 11. Every later version keeps these first 16 bytes |
//! | 16 | 8 | End of the acknowledged part |
//! | 24 | 4 | Checksum of the last frame before that end |
//! | 28 | 8 | First 8 bytes of the storage key's SHA-256 |
//! | 36 | 8 | The same for the control key |
//! | 44 | 4 | Checksum of bytes 0 to 43 |
//!
//! A frame is its payload's length (4 bytes), a checksum of all payloads up to and including this
//! one (4), and the payload. The payload's first byte says what the rest is a list of:
//!
//! 1. Records: sequence number (8), key length (4), value length (4; all ones for a removal), key
//!    and value.
//! 2. Spans: the first and the last (8 each) of a range of sequence numbers that this copy has seen.
//!
//! Each commit takes the next sequence number. A run's numbers start at the clock's nanoseconds, or
//! above the highest stored number if that is larger. When copies are merged, a record is dropped
//! if the other copy has seen its number and no longer holds it. Of what remains for a key, the
//! highest number wins. A log larger than twice its live records plus 1 MiB is replaced by one that
//! holds only those.

use std::io;

use bytes::{Buf, BufMut};
use croupier_base::checksum::{crc32c, crc32c_append};

use crate::history::Span;
use crate::keys::Fingerprint;
use crate::record::{self, Record};
use crate::storage::File;
use crate::table::Table;

pub const LOG: &str = "state.log";
pub const VERSION: u32 = 1;
const MAGIC: &[u8; 8] = b"CROUPIER";
/// The magic, the version and their checksum: the part that every later format keeps.
const PREAMBLE_BYTES: usize = 16;
/// Well within one sector, which a disk writes whole or not at all.
const HEADER_BYTES: usize = 48;
const FRAME_HEADER_BYTES: usize = 8;
const FRAME_TARGET_BYTES: usize = 256 << 10;
const MAX_FRAME_BYTES: usize =
    FRAME_TARGET_BYTES + record::HEADER_BYTES + record::MAX_CONTENT_BYTES;
const RECORDS: u8 = 1;
const SPANS: u8 = 2;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{LOG} has format version {0}, and this build reads up to version {VERSION}")]
    Newer(u32),
    #[error("{LOG} is truncated: it has {size} bytes of at least {expected}")]
    Truncated { size: u64, expected: u64 },
    #[error("{LOG} is corrupt in the block at byte {0}")]
    Corrupt(u64),
    #[error("{LOG} cannot be read: {0}")]
    Io(#[from] io::Error),
}

/// What is written in one go: changes, or everything for a new log.
pub struct Entries {
    pub records: Vec<Record>,
    pub spans: Vec<Span>,
}

#[derive(Clone, Copy)]
pub struct Header {
    /// Where the acknowledged part ends.
    pub end: u64,
    /// That of the last frame. Each frame's checksum continues the one before.
    checksum: u32,
    pub storage_key: Fingerprint,
    pub control_key: Fingerprint,
}

impl Header {
    pub fn empty(storage_key: Fingerprint, control_key: Fingerprint) -> Self {
        Self {
            end: HEADER_BYTES as u64,
            checksum: 0,
            storage_key,
            control_key,
        }
    }

    pub fn write(&self, file: &dyn File) -> io::Result<()> {
        let mut bytes = MAGIC.to_vec();
        bytes.put_u32_le(VERSION);
        bytes.put_u32_le(crc32c(&bytes));
        bytes.put_u64_le(self.end);
        bytes.put_u32_le(self.checksum);
        bytes.put_u64_le(self.storage_key);
        bytes.put_u64_le(self.control_key);
        bytes.put_u32_le(crc32c(&bytes));
        file.write_at(&bytes, 0)
    }

    fn read(file: &dyn File) -> Result<Self, ReadError> {
        let size = file.size()?;
        let require = |expected: u64| {
            if size < expected {
                return Err(ReadError::Truncated { size, expected });
            }
            Ok(())
        };
        let mut bytes = [0; HEADER_BYTES];
        file.read_at(&mut bytes[..size.min(HEADER_BYTES as u64) as usize], 0)?;
        let checked = |length: usize| {
            require(length as u64)?;
            let (content, mut checksum) = bytes[..length].split_at(length - 4);
            if !content.starts_with(MAGIC) || crc32c(content) != checksum.get_u32_le() {
                return Err(ReadError::Corrupt(0));
            }
            Ok(content)
        };
        let version = (&checked(PREAMBLE_BYTES)?[MAGIC.len()..]).get_u32_le();
        if version > VERSION {
            return Err(ReadError::Newer(version));
        }
        let mut fields = &checked(HEADER_BYTES)?[PREAMBLE_BYTES..];
        let header = Self {
            end: fields.get_u64_le(),
            checksum: fields.get_u32_le(),
            storage_key: fields.get_u64_le(),
            control_key: fields.get_u64_le(),
        };
        require(header.end)?;
        Ok(header)
    }

    /// Writes frames after the end, and returns the header that would cover them.
    pub fn extend(
        mut self,
        file: &dyn File,
        entries: &Entries,
        progress: &dyn Fn(),
    ) -> io::Result<Self> {
        let mut output = Vec::new();
        let mut offset = self.end;
        let mut records = entries.records.iter().peekable();
        while records.peek().is_some() {
            self.put_frame(&mut output, RECORDS, |output| {
                while output.len() < FRAME_TARGET_BYTES
                    && let Some(record) = records.next()
                {
                    output.put_slice(record.encoded());
                }
            });
            if records.peek().is_some() {
                file.write_at(&output, offset)?;
                offset = self.end;
                output.clear();
                progress();
            }
        }
        self.put_frame(&mut output, SPANS, |output| {
            for span in &entries.spans {
                output.put_u64_le(span.first);
                output.put_u64_le(span.last);
            }
        });
        file.write_at(&output, offset)?;
        Ok(self)
    }

    fn put_frame(&mut self, output: &mut Vec<u8>, kind: u8, fill: impl FnOnce(&mut Vec<u8>)) {
        let start = output.len();
        output.put_bytes(0, FRAME_HEADER_BYTES);
        output.put_u8(kind);
        fill(output);
        let (mut head, payload) = output[start..].split_at_mut(FRAME_HEADER_BYTES);
        self.checksum = crc32c_append(self.checksum, payload);
        self.end += (FRAME_HEADER_BYTES + payload.len()) as u64;
        head.put_u32_le(payload.len() as u32);
        head.put_u32_le(self.checksum);
    }
}

/// Checks and replays the acknowledged part of a log.
pub fn read(file: &dyn File, progress: &dyn Fn()) -> Result<(Header, Table), ReadError> {
    let header = Header::read(file)?;
    let mut window = Window {
        file,
        end: header.end,
        offset: 0,
        bytes: Vec::new(),
        progress,
    };
    let mut table = Table::default();
    let (mut offset, mut checksum) = (HEADER_BYTES as u64, 0);
    while offset < header.end {
        let corrupt = || ReadError::Corrupt(offset);
        let mut head = window
            .get(offset, FRAME_HEADER_BYTES)?
            .ok_or_else(corrupt)?;
        let (length, expected) = (head.get_u32_le() as usize, head.get_u32_le());
        let payload_offset = offset + FRAME_HEADER_BYTES as u64;
        let payload = window.get(payload_offset, length)?.ok_or_else(corrupt)?;
        checksum = crc32c_append(checksum, payload);
        if checksum != expected {
            return Err(corrupt());
        }
        replay(payload, &mut table).ok_or_else(corrupt)?;
        offset = payload_offset + length as u64;
    }
    if (offset, checksum) != (header.end, header.checksum) {
        return Err(ReadError::Corrupt(0));
    }
    Ok((header, table))
}

fn replay(mut payload: &[u8], table: &mut Table) -> Option<()> {
    let kind = payload.try_get_u8().ok()?;
    while !payload.is_empty() {
        match kind {
            RECORDS => table.apply(Record::decode(&mut payload)?),
            SPANS => {
                let first = payload.try_get_u64_le().ok()?;
                let last = payload.try_get_u64_le().ok()?;
                (first <= last).then(|| table.history.insert(Span { first, last }))?;
            }
            _ => return None,
        }
    }
    Some(())
}

/// Reads forward through a file in large pieces, however small its frames are.
struct Window<'a> {
    file: &'a dyn File,
    end: u64,
    offset: u64,
    bytes: Vec<u8>,
    progress: &'a dyn Fn(),
}

impl Window<'_> {
    /// `None` if no frame could have that extent.
    fn get(&mut self, offset: u64, length: usize) -> io::Result<Option<&[u8]>> {
        let remaining = self.end - offset;
        if length > MAX_FRAME_BYTES || length as u64 > remaining {
            return Ok(None);
        }
        if offset + length as u64 > self.offset + self.bytes.len() as u64 {
            let ahead = remaining.min((length + FRAME_TARGET_BYTES / 4) as u64);
            self.bytes.resize(ahead as usize, 0);
            self.file.read_at(&mut self.bytes, offset)?;
            self.offset = offset;
            (self.progress)();
        }
        Ok(Some(
            &self.bytes[(offset - self.offset) as usize..][..length],
        ))
    }
}
