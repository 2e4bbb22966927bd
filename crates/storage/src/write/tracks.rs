//! What has been written of each track that is open.

use std::collections::BTreeMap;
use std::sync::Arc;

use croupier_base::budget::{Account, Lease};

use crate::{Extent, Notes};

/// Longer notes go to a segment. Each time costs the track's first reader one more read.
const USUAL_NOTES: usize = 32 << 10;
/// Beyond this much in one spool, shorter ones go too.
const MOST_NOTES: usize = 32 << 20;

/// A sequence of records in a spool. Tracks are written in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Track(u64);

/// Where a track's records are.
#[derive(Default)]
pub struct Written {
    /// See [`Notes`].
    pub notes: Vec<u8>,
    /// How many extents those list, with the notes that they link to.
    pub extents: u32,
    /// None of them lies in an earlier segment.
    pub first_segment: u32,
}

pub(super) struct Tracks {
    open: BTreeMap<Track, Result<Written, Arc<str>>>,
    begun: u32,
    /// For the notes.
    lease: Lease,
    notes_bytes: usize,
}

impl Tracks {
    pub fn new(memory: &Account) -> Self {
        Self {
            open: BTreeMap::default(),
            begun: 0,
            lease: memory.empty_lease(),
            notes_bytes: 0,
        }
    }

    pub fn count(&self) -> usize {
        self.open.len()
    }

    pub fn begin(&mut self, order: u32) -> Track {
        self.begun = self.begun.wrapping_add(1);
        let track = Track(u64::from(order) << 32 | u64::from(self.begun));
        self.open.insert(track, Ok(Written::default()));
        track
    }

    pub fn end(&mut self, track: Track) -> Result<Written, Arc<str>> {
        let ended = (self.open.remove(&track)).unwrap_or_else(|| Err("it was given up".into()));
        self.notes_bytes -= ended.as_ref().map_or(0, |one| one.notes.capacity());
        self.settle();
        ended
    }

    /// Whether its records are still to be written.
    pub fn is_sound(&self, track: Track) -> bool {
        self.open.get(&track).is_some_and(Result::is_ok)
    }

    pub fn failure(&self, track: Track) -> Option<Arc<str>> {
        self.open.get(&track)?.as_ref().err().cloned()
    }

    pub fn fail(&mut self, track: Track, reason: &Arc<str>) {
        if let Some(state) = self.open.get_mut(&track) {
            let lost = std::mem::replace(state, Err(reason.clone()));
            self.notes_bytes -= lost.map_or(0, |one| one.notes.capacity());
        }
    }

    pub fn note(
        &mut self,
        track: Track,
        extent: Extent,
        records: impl Iterator<Item = (u32, u32)> + Clone,
    ) {
        if let Some(Ok(written)) = self.open.get_mut(&track) {
            let before = written.notes.capacity();
            Notes::add(&mut written.notes, extent, records);
            self.notes_bytes += written.notes.capacity() - before;
            if written.extents == 0 || extent.segment < written.first_segment {
                written.first_segment = extent.segment;
            }
            written.extents += 1;
        }
    }

    /// The length from which notes should leave memory now.
    pub fn longest_notes(&mut self) -> usize {
        self.settle();
        let pool = self.lease.account().pool();
        let is_short = self.notes_bytes > MOST_NOTES.min(pool.spare());
        let half_of_mean = self.notes_bytes / self.open.len().max(1) / 2;
        let longest = if is_short { half_of_mean } else { USUAL_NOTES };
        longest.clamp(4 * Notes::EXTENT_BYTES, USUAL_NOTES)
    }

    pub fn notes(&self, track: Track) -> &[u8] {
        let written = self.open.get(&track).and_then(|state| state.as_ref().ok());
        written.map_or(&[], |written| &written.notes)
    }

    /// The track's notes have been written to `extent`.
    pub fn link(&mut self, track: Track, extent: Extent) {
        if let Some(Ok(written)) = self.open.get_mut(&track) {
            self.notes_bytes -= written.notes.capacity();
            written.notes = Notes::link_to(extent);
            self.notes_bytes += written.notes.capacity();
        }
    }

    pub fn settle(&mut self) {
        self.lease.settle(self.notes_bytes);
    }
}
