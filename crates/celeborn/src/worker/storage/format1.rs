//! Reads what format 1 stored, where it lies. A partition there is a file of its own, and beside it
//! an index of each batch's map id and length, as two little-endian 32-bit integers.

use std::io::{self, ErrorKind};

use croupier_disk::Io;
use croupier_storage::Checksum;

use super::index::Entry;
use super::{BatchHeader, Directory, Layout, LoneFile, Room};

const ENTRY_BYTES: u64 = 8;

pub fn room_for(directory: &Directory, layout: &Layout) -> Room {
    let (file_system, batches) = (&directory.volume.file_system, u64::from(layout.batches));
    file_system.room_for(layout.size()) + file_system.room_for(batches * ENTRY_BYTES)
}

/// In file order.
pub fn entries(io: &Io<'_>, directory: &Directory, layout: &Layout) -> io::Result<Vec<Entry>> {
    let name = format!("{}.index", layout.name());
    let (size, mut checksum) = (u64::from(layout.batches) * ENTRY_BYTES, Checksum::default());
    let mut entries = Vec::with_capacity(layout.batches as usize);
    LoneFile::open(io, directory, &name, size)?.scan(io, 0..size, |piece| {
        checksum.add(piece);
        let pairs = piece.as_chunks().0.as_chunks().0.iter();
        let pairs = pairs.map(|pair: &[_; 2]| pair.map(u32::from_le_bytes));
        entries.extend(pairs.map(|[map, len]| Entry::new(map, len)));
    })?;
    if checksum.value() != layout.index_checksum {
        let problem = format!("{name} fails its checksum");
        return Err(io::Error::new(ErrorKind::InvalidData, problem));
    }
    Ok(entries)
}

/// The data has no checksum, so the batches' headers must give the index's. A header of zeros is
/// what a client would skip in silence.
#[derive(Default)]
pub struct HeaderWalk {
    offset: u64,
    checksum: Checksum,
}

impl HeaderWalk {
    /// Whether the file is whole, once that is known.
    pub fn step(
        &mut self,
        io: &Io<'_>,
        directory: &Directory,
        layout: &Layout,
    ) -> io::Result<Option<bool>> {
        let size = layout.size();
        let file = LoneFile::open(io, directory, &layout.name().to_string(), size)?;
        while self.offset < size {
            let (mut bytes, end) = (Vec::new(), self.offset + BatchHeader::BYTES as u64);
            file.read(io, self.offset..end.min(size), &mut bytes)?;
            let Ok(BatchHeader { map, len }) = BatchHeader::first(&bytes) else {
                return Ok(Some(false));
            };
            (self.checksum).add([map as u32, len].map(u32::to_le_bytes).as_flattened());
            self.offset += u64::from(len);
            if io.slice_is_over() {
                return Ok(None);
            }
        }
        let found = (self.offset, self.checksum.value());
        Ok(Some(found == (size, layout.index_checksum)))
    }
}
