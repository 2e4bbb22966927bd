//! A committed file that is being read.

use std::io;
use std::sync::Arc;

use croupier_disk::Io;
use croupier_storage::{ExtentMap, Notes, Scattered, Segments};

use super::index::Entry;
use super::{Commit, Directory, FileName, InMemory, Index, Layout, LoneFile, Order, format1};

pub struct Partition {
    pub commit: Arc<Commit>,
    pub name: FileName,
    /// Where each chunk of the whole file ends. Empty if the file is.
    pub chunk_ends: Box<[u64]>,
    pub batches: u32,
    pub extents: u32,
    pub range_chunk_size: u64,
    pub in_memory: Option<Arc<InMemory>>,
    pub map: Option<MapShape>,
}

/// What a map partition's layout says, without its list.
#[derive(Clone, Copy)]
pub struct MapShape {
    pub subpartitions: u32,
    pub has_segments: bool,
    segment_starts: usize,
}

impl Partition {
    pub fn new(commit: &Arc<Commit>, name: FileName, layout: &Layout) -> Arc<Self> {
        if let Some(folder) = &commit.directory.folder {
            folder.note_spread(layout.extents);
        }
        Arc::new(Self {
            commit: commit.clone(),
            name,
            chunk_ends: layout.chunk_ends[..].into(),
            batches: layout.batches,
            extents: layout.extents,
            range_chunk_size: layout.range_chunk_size,
            in_memory: commit.in_memory(name),
            map: layout.map.as_ref().map(|map| MapShape {
                subpartitions: map.subpartitions,
                has_segments: map.has_segments,
                segment_starts: map.segment_starts.len(),
            }),
        })
    }

    pub fn directory(&self) -> &Arc<Directory> {
        &self.commit.directory
    }

    pub fn size(&self) -> u64 {
        self.chunk_ends.last().copied().unwrap_or(0)
    }

    /// Its memory.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.chunk_ends[..]) + 48
    }

    /// The memory of its [`Index`].
    pub fn index_bytes(&self) -> usize {
        let of_map =
            |map: MapShape| size_of::<u32>() * (self.batches as usize + map.segment_starts);
        Index::bytes_for(self.batches, self.extents) + self.map.map_or(0, of_map)
    }

    pub fn is_verified(&self) -> io::Result<bool> {
        Ok(self.size() == 0 || self.commit.is_verified(self.name)?)
    }

    pub fn has_copy(&self, order: Order) -> bool {
        self.commit.has_copy(self.name, order)
    }

    /// Its batches, if they are in memory too.
    pub fn content(&self) -> Option<&[u8]> {
        self.in_memory.as_ref().map(|file| &file.content[..])
    }

    /// The bytes at these `extents` of the original.
    pub fn original(&self, extents: ExtentMap) -> Scattered {
        let segments: Arc<dyn Segments> = match self.commit.listed {
            Some(_) => self.lone_file(Order::Arrival),
            None => self.directory().clone(),
        };
        Scattered { segments, extents }
    }

    /// Appends bytes of the original to `out` if they have been read ahead, and says whether they had.
    pub fn copy_read_ahead(&self, content: &Scattered, out: &mut Vec<u8>) -> bool {
        let (directory, volume) = (self.directory(), &self.directory().volume);
        let owner = [directory.serial, volume.outages()];
        self.commit.listed.is_none()
            && !directory.needs_store()
            && (volume.hot_blocks).copy(owner, content, directory.range_tenant, out)
    }

    /// A range of its sorted copy.
    pub fn sorted(&self, range: std::ops::Range<u64>) -> Scattered {
        Scattered {
            segments: self.lone_file(Order::Maps),
            extents: LoneFile::extents(self.size()).select([range]),
        }
    }

    fn lone_file(&self, order: Order) -> Arc<LoneFile> {
        let directory = self.directory().clone();
        // A copy is made again after an outage. Segments have 0 here.
        let kind = 1 + order as u64 + 2 * directory.volume.outages();
        Arc::new(LoneFile {
            key: [directory.serial, self.name.number(), kind],
            name: order.file_name(self.name),
            size: self.size(),
            directory,
        })
    }

    /// Its extents, if its `layout` tells them all.
    pub fn extents_in(&self, layout: &Layout) -> io::Result<Option<ExtentMap>> {
        match self.commit.listed {
            Some(_) => Ok(Some(LoneFile::extents(self.size()))),
            None => Notes(&layout.notes).extents_at_hand(),
        }
    }

    pub fn load_extents(&self, io: &Io<'_>) -> io::Result<ExtentMap> {
        Ok(self.load_notes(io, 0)?.extents)
    }

    pub fn load_index(&self, io: &Io<'_>) -> io::Result<Index> {
        let Some(page) = &self.commit.listed else {
            return self.load_notes(io, self.batches);
        };
        let entries = format1::entries(io, self.directory(), page.find(self.name)?)?;
        Ok(Index::new(LoneFile::extents(self.size()), entries, None))
    }

    /// Reads its page again, so that no load holds memory while it waits for more.
    fn load_notes(&self, io: &Io<'_>, batches: u32) -> io::Result<Index> {
        let page = (self.commit).read_page(io, self.commit.place_of(self.name)?)?;
        let (layout, counts) = (
            page.find(self.name)?,
            (self.extents as usize, batches as usize),
        );
        let (extents, entries) =
            Notes(&layout.notes).load(io, &**self.directory(), counts, Entry::new)?;
        let segment_starts = layout.map.as_ref().map(|map| map.segment_starts.clone());
        Ok(Index::new(extents, entries, segment_starts))
    }
}
