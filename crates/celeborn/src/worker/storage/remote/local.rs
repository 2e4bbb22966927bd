//! Which of a folder's segments are on the disk, and which are in the store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use croupier_base::metrics::{Counted, Counter};
use tokio::sync::OnceCell;
use tokio::time::Instant;

#[derive(Default)]
pub struct SegmentLocations {
    pub on_disk: BTreeMap<u32, Local>,
    /// With their lengths. After a restart, a segment that is in neither is sought in the store too.
    pub in_store: BTreeMap<u32, u32>,
    /// Those in the store whose files have been lost or deleted, or are being deleted.
    pub gone: BTreeSet<u32>,
}

/// A segment that has a file.
pub struct Local {
    pub len: u64,
    /// What it counts against the volume's capacity.
    pub occupied: u64,
    /// Of what was written. An earlier process's is not known.
    pub fingerprint: Option<u32>,
    pub last_use: Instant,
    /// Of its volume, when it was begun.
    pub outages: u64,
    /// More may be added. A write that is under way ends either way.
    pub is_open: bool,
    pub is_being_written: bool,
    /// It has been picked to leave the disk.
    pub is_leaving: bool,
    /// Set once it is in the store.
    pub upload: Arc<OnceCell<()>>,
    pub _counted: Counted,
}

impl Local {
    pub fn closed(len: u64, occupied: u64, outages: u64, count: &Counter) -> Self {
        Self {
            _counted: Counted::new(count),
            len,
            occupied,
            fingerprint: None,
            last_use: Instant::now(),
            outages,
            is_open: false,
            is_being_written: false,
            is_leaving: false,
            upload: Arc::default(),
        }
    }
}

impl SegmentLocations {
    /// The segment, if readers are to use its file. The store is the safer place once the volume
    /// has had more than its `outages`.
    pub fn readable(&mut self, segment: u32, outages: u64) -> Option<&mut Local> {
        let is_doubtful = |local: &Local| local.outages != outages && local.upload.initialized();
        let is_gone = self.gone.contains(&segment);
        (self.on_disk.get_mut(&segment)).filter(|local| !is_gone && !is_doubtful(local))
    }

    /// Whether a segment that has had a file may not be [readable](Self::readable) there.
    pub fn is_partly_away(&self, outages: u64) -> bool {
        // The first is the oldest, so it has seen every outage that any has.
        let oldest = self.on_disk.values().next();
        let is_doubtful = oldest.is_some_and(|local| local.outages != outages);
        !self.gone.is_empty() || (is_doubtful && !self.in_store.is_empty())
    }

    /// Says whether the store makes up for a segment whose file is missing or short.
    pub fn note_missing(&mut self, segment: u32) -> bool {
        let is_stored = (self.on_disk.get(&segment)).is_none_or(|local| local.upload.initialized());
        self.gone.extend(is_stored.then_some(segment));
        is_stored
    }

    /// Where the bytes of the store go on after those that `end` in a segment.
    pub fn after(&self, segment: u32, end: u32) -> Option<(u32, u32)> {
        match end < *self.in_store.get(&segment)? {
            true => Some((segment, end)),
            false => Some((*self.in_store.range(segment + 1..).next()?.0, 0)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two segments with files, of which the first is in the store too.
    fn half_uploaded() -> SegmentLocations {
        let mut places = SegmentLocations::default();
        let local = || Local::closed(1, 1, 0, &Counter::default());
        places.on_disk.extend([(0, local()), (1, local())]);
        places.on_disk[&0].upload.set(()).unwrap();
        places.in_store.insert(0, 1);
        places
    }

    #[test]
    fn readers_need_the_store_once_it_makes_up_for_a_lost_file() {
        let mut places = half_uploaded();
        assert!(!places.note_missing(1));
        assert!(places.readable(0, 0).is_some() && !places.is_partly_away(0));
        assert!(places.note_missing(0));
        assert!(places.readable(0, 0).is_none() && places.is_partly_away(0));
    }

    #[test]
    fn readers_need_the_store_after_an_outage_of_the_disk() {
        let mut places = half_uploaded();
        assert!(places.readable(0, 1).is_none() && places.is_partly_away(1));
    }
}
