//! The order in which a map partition is written: a handshake, and then regions, in each of which
//! the subpartitions never decrease.
//!
//! Its batches are one track like any other file's. Their tags say who reads them.

use std::collections::BTreeMap;

use crate::record::MapLayout;

/// In the tag of a broadcast batch. Its lowest bit then tells one region from the next.
pub const BROADCAST: u32 = 1 << 31;
/// Far beyond Flink's own limit on parallelism.
const MOST_SUBPARTITIONS: i32 = 1 << 20;

/// What a task says between its batches.
#[derive(Clone, Copy, Debug)]
pub enum Mark {
    Handshake {
        subpartitions: i32,
    },
    RegionStart {
        index: i32,
        is_broadcast: bool,
    },
    RegionFinish,
    /// Hybrid shuffle's own segments, which have nothing to do with those on the disk.
    SegmentStart {
        subpartition: i32,
        segment: i32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Disorder {
    #[error("the file has had no handshake")]
    NoHandshake,
    #[error(
        "a handshake cannot name {0} subpartitions: it takes 1 to {MOST_SUBPARTITIONS}, and the same each time"
    )]
    Subpartitions(i32),
    #[error("subpartition {0} is out of range")]
    OutOfRange(i32),
    #[error("region {0} is out of order")]
    Region(i32),
    #[error("no region is open")]
    NoRegion,
    #[error("subpartition {0} follows a higher one in its region")]
    Decreasing(i32),
    #[error("subpartition {0} has no segment of hybrid shuffle")]
    NoSegment(i32),
}

#[derive(Default)]
pub struct Regions {
    layout: MapLayout,
    region: Option<Region>,
    broadcasts: u32,
    /// By subpartition: the segment that its next batch begins, if it begins one.
    segments: BTreeMap<u32, Option<u32>>,
}

struct Region {
    index: i32,
    is_broadcast: bool,
    is_finished: bool,
    /// Of its last batch.
    subpartition: Option<u32>,
}

impl Regions {
    pub fn new(has_segments: bool) -> Self {
        let mut regions = Self::default();
        regions.layout.has_segments = has_segments;
        regions
    }

    /// A mark whose answer was lost may come again.
    pub fn apply(&mut self, mark: Mark) -> Result<(), Disorder> {
        match mark {
            Mark::Handshake { subpartitions } => {
                let is_new = self.layout.subpartitions == 0;
                let is_valid = (1..=MOST_SUBPARTITIONS).contains(&subpartitions);
                if !is_valid || !(is_new || self.layout.subpartitions == subpartitions as u32) {
                    return Err(Disorder::Subpartitions(subpartitions));
                }
                self.layout.subpartitions = subpartitions as u32;
            }
            _ if self.layout.subpartitions == 0 => return Err(Disorder::NoHandshake),
            Mark::RegionStart {
                index,
                is_broadcast,
            } => {
                // The count goes on across a task's files, so the first can have any number.
                let is_next = self
                    .region
                    .as_ref()
                    .is_none_or(|last| match last.is_finished {
                        true => last.index.checked_add(1) == Some(index),
                        false => last.index == index && last.subpartition.is_none(),
                    });
                if index < 0 || !is_next {
                    return Err(Disorder::Region(index));
                }
                self.region = Some(Region {
                    index,
                    is_broadcast,
                    is_finished: false,
                    subpartition: None,
                });
            }
            Mark::RegionFinish => {
                self.region.as_mut().ok_or(Disorder::NoRegion)?.is_finished = true
            }
            Mark::SegmentStart {
                subpartition,
                segment,
            } => {
                let number = self.in_range(subpartition)?;
                match u32::try_from(segment) {
                    _ if !self.layout.has_segments => {
                        return Err(Disorder::NoSegment(subpartition));
                    }
                    Ok(id) => self.segments.insert(number, Some(id)),
                    // After a split, that is said of each subpartition that has had none yet.
                    Err(_) => self.segments.remove(&number),
                };
            }
        }
        Ok(())
    }

    /// The tag of the file's batch of this `number`.
    pub fn tag(&mut self, number: u32, named: i32) -> Result<u32, Disorder> {
        let subpartition = self.in_range(named)?;
        let region = self.region.as_mut().filter(|region| !region.is_finished);
        let region = region.ok_or(Disorder::NoRegion)?;
        if region.is_broadcast && subpartition > 0 {
            return Err(Disorder::OutOfRange(named));
        }
        let before = region.subpartition.replace(subpartition);
        if before > Some(subpartition) {
            return Err(Disorder::Decreasing(named));
        }
        if self.layout.has_segments {
            let begun = self
                .segments
                .get_mut(&subpartition)
                .ok_or(Disorder::NoSegment(named))?;
            (self.layout.segment_starts).extend(begun.take().iter().flat_map(|&id| [number, id]));
        }
        if !region.is_broadcast {
            return Ok(subpartition);
        }
        self.broadcasts += u32::from(before.is_none());
        Ok(BROADCAST | (self.broadcasts & 1))
    }

    /// Its memory.
    pub fn bytes(&self) -> usize {
        32 * self.segments.len() + 4 * self.layout.segment_starts.capacity()
    }

    /// `None` if its task has stopped inside a region.
    pub fn finish(self) -> Option<MapLayout> {
        let is_cut = |last: &Region| !last.is_finished && last.subpartition.is_some();
        (!self.region.as_ref().is_some_and(is_cut)).then_some(self.layout)
    }

    fn in_range(&self, subpartition: i32) -> Result<u32, Disorder> {
        match u32::try_from(subpartition) {
            _ if self.layout.subpartitions == 0 => Err(Disorder::NoHandshake),
            Ok(number) if number < self.layout.subpartitions => Ok(number),
            _ => Err(Disorder::OutOfRange(subpartition)),
        }
    }
}
