//! A track's index: its extents, and the tag and length of each of its records. A stored format.
//!
//! Notes are a row of little-endian 32-bit integers. Each note is an extent's segment, offset,
//! length and checksum, a count, and that many pairs of a record's tag and length. Long notes are
//! written to a segment themselves, and a link takes their place: a note of where they lie, with a
//! count of all ones. So a track of any size needs little memory.

use std::io::{self, ErrorKind};

use croupier_disk::Io;

use super::{Extent, ExtentMap, Segments};

const LINK: u32 = u32::MAX;

/// The newest notes of a track.
#[derive(Clone, Copy)]
pub struct Notes<'a>(pub &'a [u8]);

struct Note<'a> {
    extent: Extent,
    records: &'a [[[u8; 4]; 2]],
}

impl<'a> Notes<'a> {
    /// What an extent or a link takes.
    pub const EXTENT_BYTES: usize = 20;
    /// What a record takes.
    pub const RECORD_BYTES: usize = 8;

    pub(crate) fn add(
        notes: &mut Vec<u8>,
        extent: Extent,
        records: impl Iterator<Item = (u32, u32)> + Clone,
    ) {
        let count = records.clone().count();
        notes.reserve(Self::EXTENT_BYTES + count * Self::RECORD_BYTES);
        notes.extend_from_slice(head(extent, count as u32).as_flattened());
        for (tag, len) in records {
            notes.extend_from_slice([tag, len].map(u32::to_le_bytes).as_flattened());
        }
    }

    /// What stands for the notes that were written to `extent`.
    pub(crate) fn link_to(extent: Extent) -> Vec<u8> {
        head(extent, LINK).as_flattened().to_vec()
    }

    /// The track's extents, if no disk is needed to learn them.
    pub fn extents_at_hand(self) -> io::Result<Option<ExtentMap>> {
        let mut extents = Vec::new();
        let link = self.visit(|note| extents.push((0, note.extent)))?;
        Ok(link.is_none().then(|| ExtentMap::placing(extents)))
    }

    /// Reads the track's `extents`, and its `records` as what `make` makes of each tag and length.
    /// With 0 for `records` it leaves those out.
    pub fn load<T>(
        self,
        io: &Io<'_>,
        segments: &dyn Segments,
        (extents, records): (usize, usize),
        make: impl Fn(u32, u32) -> T,
    ) -> io::Result<(ExtentMap, Vec<T>)> {
        let wants_records = records > 0;
        let (mut extents, mut records) = (Vec::with_capacity(extents), Vec::with_capacity(records));
        let mut earlier: Option<Vec<u8>> = None;
        // Links lead back in time, so each part is turned around, and in the end the whole.
        loop {
            let (old_extents, old_records) = (extents.len(), records.len());
            let link = Notes(earlier.as_deref().unwrap_or(self.0)).visit(|note| {
                extents.push((0, note.extent));
                let pairs = note.records.iter().filter(|_| wants_records);
                let pairs = pairs.map(|pair| pair.map(u32::from_le_bytes));
                records.extend(pairs.map(|[tag, len]| make(tag, len)));
            })?;
            extents[old_extents..].reverse();
            records[old_records..].reverse();
            let Some(link) = link else { break };
            earlier = Some(link.read_checked(io, segments)?);
        }
        extents.reverse();
        records.reverse();
        Ok((ExtentMap::placing(extents), records))
    }

    /// Returns where the notes before these lie.
    fn visit(self, mut visit: impl FnMut(Note<'a>)) -> io::Result<Option<Extent>> {
        let cut = || io::Error::new(ErrorKind::InvalidData, "an index ends inside a note");
        let (mut rest, mut link) = (self.0.as_chunks::<4>().0, None);
        while !rest.is_empty() {
            let (head, after) = rest.split_first_chunk::<5>().ok_or_else(cut)?;
            let [segment, offset, len, checksum, count] = head.map(u32::from_le_bytes);
            let extent = Extent {
                segment,
                offset,
                len,
                checksum,
            };
            if count == LINK {
                (link, rest) = (Some(extent), after);
                continue;
            }
            let (records, after) = after.split_at_checked(2 * count as usize).ok_or_else(cut)?;
            let records = records.as_chunks().0;
            visit(Note { extent, records });
            rest = after;
        }
        Ok(link)
    }
}

fn head(extent: Extent, count: u32) -> [[u8; 4]; 5] {
    let Extent {
        segment,
        offset,
        len,
        checksum,
    } = extent;
    [segment, offset, len, checksum, count].map(u32::to_le_bytes)
}
