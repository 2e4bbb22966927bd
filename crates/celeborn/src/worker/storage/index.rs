//! A file's batches in the order of their maps.
//!
//! This order, cut by size, defines the chunks of a map range. It depends on the file alone, so
//! gathering from the original and reading the sorted copy give the same bytes.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use croupier_base::budget::Pool;
use croupier_storage::ExtentMap;

use super::regions::BROADCAST;

/// A hard disk reads, writes and reads back about this much in a microsecond.
const SORTED_BYTES_PER_MICRO: u64 = 50;
const LEAST_SORT_MICROS: u64 = 250_000;

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub map: i32,
    pub len: u32,
    /// In the original file.
    pub offset: u64,
}

/// The border between two chunks of a range.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    /// The first entry after it.
    pub entry: usize,
    /// In the sorted copy.
    pub offset: u64,
}

pub struct Index {
    pub entries: Vec<Entry>,
    /// Where the original lies.
    pub extents: ExtentMap,
    /// Only of a map partition.
    pub stretches: Stretches,
    /// The disk's time that has gone into gathering with it.
    gather_micros: AtomicU64,
}

/// What the [`Index`] of a map partition has beside its entries, which stay in the file's order.
#[derive(Default)]
pub struct Stretches {
    /// The first entry of each row in which subpartitions do not decrease, or of a broadcast region.
    pub(super) starts: Vec<u32>,
    /// Pairs of an entry and the hybrid shuffle's segment that it begins, in order.
    segment_starts: Vec<u32>,
}

impl Stretches {
    fn new(entries: &[Entry], segment_starts: Vec<u32>) -> Self {
        let continues =
            |last: &Entry, next: &Entry| match last.is_broadcast() || next.is_broadcast() {
                true => last.map == next.map,
                false => last.map <= next.map,
            };
        let mut end = 0;
        let mut starts = Vec::from_iter(entries.chunk_by(continues).map(|stretch| {
            end += stretch.len() as u32;
            end - stretch.len() as u32
        }));
        starts.shrink_to_fit();
        Self {
            starts,
            segment_starts,
        }
    }

    pub fn count(&self) -> usize {
        self.starts.len()
    }

    pub(super) fn segment_begun_by(&self, entry: usize) -> Option<u32> {
        let pairs = self.segment_starts.as_chunks().0;
        let found = pairs.binary_search_by_key(&(entry as u32), |&[first, _]| first);
        found.ok().map(|at| pairs[at][1])
    }
}

impl Entry {
    pub(super) fn is_broadcast(&self) -> bool {
        self.map as u32 & BROADCAST != 0
    }

    /// Its offset is set by [`Index::new`].
    pub(super) fn new(map: u32, len: u32) -> Self {
        let (map, offset) = (map as i32, 0);
        Self { map, len, offset }
    }
}

impl Index {
    /// A file is split at this many batches, so that its index always fits.
    pub fn most_entries(pool: &Pool) -> usize {
        pool.limit() / 3 * 2 / (size_of::<Entry>() + ExtentMap::EXTENT_BYTES)
    }

    /// Its memory, with so many batches and extents.
    pub fn bytes_for(batches: u32, extents: u32) -> usize {
        batches as usize * size_of::<Entry>() + extents as usize * ExtentMap::EXTENT_BYTES
    }

    /// The `entries` are in file order. A map partition has `segment_starts`, and keeps that order.
    pub(super) fn new(
        extents: ExtentMap,
        mut entries: Vec<Entry>,
        segment_starts: Option<Vec<u32>>,
    ) -> Self {
        let mut offset = 0;
        for entry in &mut entries {
            entry.offset = offset;
            offset += u64::from(entry.len);
        }
        let stretches = segment_starts.map(|starts| Stretches::new(&entries, starts));
        if stretches.is_none() {
            entries.sort_unstable_by_key(|entry| (entry.map, entry.offset));
        }
        Self {
            entries,
            extents,
            stretches: stretches.unwrap_or_default(),
            gather_micros: 0.into(),
        }
    }

    pub fn note_gathering(&self, took: Duration) {
        (self.gather_micros).fetch_add(took.as_micros() as u64, Relaxed);
    }

    /// True once for each time that gathering has cost as much as a sort would.
    pub fn has_earned_sort(&self) -> bool {
        let cost = (self.extents.size() / SORTED_BYTES_PER_MICRO).max(LEAST_SORT_MICROS);
        let spend = |spent| (spent >= cost).then_some(0);
        (self.gather_micros.fetch_update(Relaxed, Relaxed, spend)).is_ok()
    }

    /// The borders of the chunks of `maps`, with both ends. Only a chunk of a single batch can be
    /// larger than `chunk_size`.
    pub fn cuts(&self, maps: Range<i32>, chunk_size: u64) -> Vec<Cut> {
        let first_of = |map| self.entries.partition_point(|entry| entry.map < map);
        let (first, end) = (first_of(maps.start), first_of(maps.end));
        let before = self.entries[..first].iter();
        let mut offset = before.map(|entry| u64::from(entry.len)).sum();
        let (mut cuts, mut chunk) = (Vec::new(), 0);
        for entry in first..end {
            let len = u64::from(self.entries[entry].len);
            if entry == first || chunk + len > chunk_size {
                cuts.push(Cut { entry, offset });
                chunk = 0;
            }
            chunk += len;
            offset += len;
        }
        cuts.push(Cut { entry: end, offset });
        cuts
    }
}
