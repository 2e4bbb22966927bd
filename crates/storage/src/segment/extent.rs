//! Runs of bytes in segments.

use std::io::{self, ErrorKind};
use std::ops::Range;

use croupier_base::checksum::{crc32c, crc32c_append};
use croupier_disk::{Io, OpenFile};

use super::{Absent, Segments};

/// Bytes that lie together in a segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    /// The segment's number.
    pub segment: u32,
    /// Where in it they start.
    pub offset: u32,
    /// How many they are.
    pub len: u32,
    /// Their CRC-32C, or 0 in a part of an extent that was written.
    pub checksum: u32,
}

impl Extent {
    /// Its bytes, unless they fail its checksum.
    pub fn read_checked(self, io: &Io<'_>, segments: &dyn Segments) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.visit(io, segments, |file, range| file.read(io, range, &mut bytes))?;
        if Checksum::of(&bytes) != self.checksum {
            let problem = format!("an index in segment-{} fails its checksum", self.segment);
            return Err(io::Error::new(ErrorKind::InvalidData, problem));
        }
        Ok(bytes)
    }

    /// Whether its segment holds the bytes that were written.
    pub fn is_intact(self, io: &Io<'_>, segments: &dyn Segments) -> io::Result<bool> {
        let mut checksum = Checksum::default();
        self.visit(io, segments, |file, range| {
            file.scan(io, range, |piece| checksum.add(piece))
        })?;
        Ok(checksum.value() == self.checksum)
    }

    /// What follows its first bytes.
    pub(crate) fn after(self, bytes: u64) -> Self {
        Self {
            offset: self.offset + bytes as u32,
            len: self.len - bytes as u32,
            checksum: 0,
            ..self
        }
    }

    /// Shows `read` each of its parts. If one is absent, the whole is asked for.
    fn visit(
        self,
        io: &Io<'_>,
        segments: &dyn Segments,
        mut read: impl FnMut(&OpenFile, Range<u64>) -> io::Result<()>,
    ) -> io::Result<()> {
        let whole = |error| Absent::extent(&error).map_or(error, |_| Absent(self).into());
        let mut rest = self;
        while rest.len > 0 {
            let (file, range) = segments.locate(io, rest).map_err(whole)?;
            rest = rest.after(range.end - range.start);
            read(&file, range)?;
        }
        Ok(())
    }
}

/// A CRC-32C that is taken piece by piece.
#[derive(Default)]
pub struct Checksum(u32);

impl Checksum {
    /// That of `bytes` alone.
    pub fn of(bytes: &[u8]) -> u32 {
        crc32c(bytes)
    }

    /// Takes in the next piece.
    pub fn add(&mut self, piece: &[u8]) {
        self.0 = crc32c_append(self.0, piece);
    }

    /// That of the pieces so far.
    pub fn value(&self) -> u32 {
        self.0
    }

    /// As [`value`](Self::value), and starts over.
    pub fn take(&mut self) -> u32 {
        std::mem::take(&mut self.0)
    }
}

/// A sequence of bytes as the extents that hold it.
#[derive(Clone, Debug, Default)]
pub struct ExtentMap {
    /// Each with the position in the sequence at which it ends.
    extents: Vec<(u64, Extent)>,
}

impl ExtentMap {
    /// The memory of each extent.
    pub const EXTENT_BYTES: usize = size_of::<(u64, Extent)>();

    /// From extents in their order, with any position.
    pub(super) fn placing(mut extents: Vec<(u64, Extent)>) -> Self {
        let mut position = 0;
        for (end, extent) in &mut extents {
            position += u64::from(extent.len);
            *end = position;
        }
        Self { extents }
    }

    /// The length of the sequence.
    pub fn size(&self) -> u64 {
        self.extents.last().map_or(0, |&(end, _)| end)
    }

    /// How many extents it has.
    pub fn count(&self) -> usize {
        self.extents.len()
    }

    /// The extent of this number.
    pub fn get(&self, number: usize) -> Option<Extent> {
        self.extents.get(number).map(|&(_, extent)| extent)
    }

    /// The parts of extents that hold a range of the sequence.
    pub fn within(&self, range: Range<u64>) -> impl ExactSizeIterator<Item = Extent> + Clone {
        let first = self.extents.partition_point(|&(end, _)| end <= range.start);
        let rest = &self.extents[first..];
        let count = match range.is_empty() {
            true => 0,
            false => rest.partition_point(|&(end, one)| end - u64::from(one.len) < range.end),
        };
        rest[..count].iter().map(move |&(end, extent)| {
            let start = end - u64::from(extent.len);
            let (from, to) = (start.max(range.start), end.min(range.end));
            Extent {
                segment: extent.segment,
                offset: extent.offset + (from - start) as u32,
                len: (to - from) as u32,
                checksum: 0,
            }
        })
    }

    /// The sequence that these ranges of it make, one after the other.
    pub fn select(&self, ranges: impl IntoIterator<Item = Range<u64>>) -> Self {
        let mut selected = Self::default();
        for range in ranges {
            let parts = self.within(range);
            selected.extents.reserve(parts.len());
            parts.for_each(|part| selected.join(part));
        }
        selected
    }

    fn join(&mut self, next: Extent) {
        let size = self.size() + u64::from(next.len);
        match self.extents.last_mut() {
            Some((end, last))
                if (last.segment, last.offset + last.len) == (next.segment, next.offset) =>
            {
                (*end, last.len) = (size, last.len + next.len);
            }
            _ => self.extents.push((size, next)),
        }
    }
}

impl FromIterator<Extent> for ExtentMap {
    fn from_iter<I: IntoIterator<Item = Extent>>(extents: I) -> Self {
        Self::placing(extents.into_iter().map(|extent| (0, extent)).collect())
    }
}
