//! Walks through the batches that some subpartitions of a map partition have: region by region, and
//! in each by subpartition. A broadcast region comes once for each of them.

use std::ops::{Range, RangeInclusive};

use super::Index;
use super::index::Entry;

/// One batch for one subpartition.
pub struct Delivery {
    /// In the file.
    pub bytes: Range<u64>,
    pub subpartition: u32,
    pub begins_segment: Option<u32>,
}

#[derive(Clone)]
pub struct Cursor {
    subpartitions: RangeInclusive<u32>,
    stretch: usize,
    entry: usize,
    /// How often the broadcast region at hand has been gone through.
    repeats: u32,
}

impl Cursor {
    pub fn new(subpartitions: RangeInclusive<u32>) -> Self {
        Self {
            subpartitions,
            stretch: 0,
            entry: 0,
            repeats: 0,
        }
    }

    /// The next batch, until the cursor [passes](Self::pass) it.
    pub fn peek(&mut self, index: &Index) -> Option<Delivery> {
        let (first, last) = self.subpartitions.clone().into_inner();
        let (starts, entries) = (&index.stretches.starts, &index.entries);
        let subpartition = loop {
            let start = *starts.get(self.stretch)? as usize;
            let end = starts
                .get(self.stretch + 1)
                .map_or(entries.len(), |&next| next as usize);
            if entries[start].is_broadcast() {
                if self.entry == end && first + self.repeats < last {
                    (self.entry, self.repeats) = (start, self.repeats + 1);
                }
                if self.entry < end {
                    break first + self.repeats;
                }
            } else {
                self.entry +=
                    entries[self.entry..end].partition_point(|one| (one.map as u32) < first);
                let found = entries[self.entry..end].first().map(|one| one.map as u32);
                if let Some(subpartition) = found.filter(|&found| found <= last) {
                    break subpartition;
                }
            }
            (self.stretch, self.entry, self.repeats) = (self.stretch + 1, end, 0);
        };
        let Entry { offset, len, .. } = entries[self.entry];
        Some(Delivery {
            bytes: offset..offset + u64::from(len),
            subpartition,
            begins_segment: index.stretches.segment_begun_by(self.entry),
        })
    }

    /// Call it only after a [`peek`](Self::peek) that has found a batch.
    pub fn pass(&mut self) {
        self.entry += 1;
    }
}
