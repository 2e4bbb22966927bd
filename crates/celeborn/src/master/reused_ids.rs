//! The application ids whose second use may not be on a disk yet.
//!
//! A single master goes on from memory while its disks fail. If it then crashes, it adopts the
//! shuffles that it has forgotten, but not those whose id or key its log shows as ended: it would
//! have them deleted. So slots for such an id wait until the log is written.

use std::collections::BTreeMap;

use parking_lot::Mutex;

/// Beyond it, every id counts as reused.
const MAX_IDS: usize = 1 << 16;

#[derive(Default)]
pub(super) struct ReusedIds(Mutex<State>);

#[derive(Default)]
struct State {
    /// With the number of each one's latest note.
    ids: BTreeMap<String, u64>,
    /// The latest note for which there was no room.
    overflow: Option<u64>,
    notes: u64,
}

impl ReusedIds {
    /// A change takes back or forgets what the log says of an earlier use of `id`.
    pub fn note(&self, id: &str) {
        let state = &mut *self.0.lock();
        state.notes += 1;
        match state.ids.len() < MAX_IDS {
            true => drop(state.ids.insert(id.to_owned(), state.notes)),
            false => state.overflow = Some(state.notes),
        }
    }

    pub fn contains(&self, id: &str) -> bool {
        let state = self.0.lock();
        state.overflow.is_some() || state.ids.contains_key(id)
    }

    /// The number of the latest note, unless all are cleared.
    pub fn latest(&self) -> Option<u64> {
        let state = self.0.lock();
        (state.overflow.is_some() || !state.ids.is_empty()).then_some(state.notes)
    }

    /// The changes up to that note are written.
    pub fn clear_through(&self, written: u64) {
        let mut state = self.0.lock();
        state.ids.retain(|_, note| *note > written);
        state.overflow.take_if(|note| *note <= written);
    }
}
