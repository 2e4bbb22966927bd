//! Which of a folder's segments are on the disk, and which are in the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use croupier_base::metrics::{Counted, Counter};
use tokio::sync::OnceCell;
use tokio::time::Instant;

#[derive(Default)]
pub struct SegmentLocations {
    pub on_disk: BTreeMap<u32, Local>,
    /// With their lengths. After a restart, a segment that is in neither is sought in the store too.
    pub in_store: BTreeMap<u32, u32>,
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
    /// It is in the store, and its file is being deleted or has been lost.
    pub is_gone: bool,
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
            is_gone: false,
            upload: Arc::default(),
        }
    }
}

impl SegmentLocations {
    /// The segment, if readers are to use its file. The store is the safer place once the volume
    /// has had more than its `outages`.
    pub fn readable(&mut self, segment: u32, outages: u64) -> Option<&mut Local> {
        let is_doubtful = |local: &Local| local.outages != outages && local.upload.initialized();
        (self.on_disk.get_mut(&segment)).filter(|local| !local.is_gone && !is_doubtful(local))
    }

    /// Where the bytes of the store go on after those that `end` in a segment.
    pub fn after(&self, segment: u32, end: u32) -> Option<(u32, u32)> {
        match end < *self.in_store.get(&segment)? {
            true => Some((segment, end)),
            false => Some((*self.in_store.range(segment + 1..).next()?.0, 0)),
        }
    }
}
