//! Shuffles that are being written on so few workers that one absence leaves them none to spare.
//!
//! A driver moves a shuffle's partitions only among the workers that it was offered for that
//! shuffle, and then reached. A worker that returns later is of no use to it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::applications::Applications;
use super::workers::Workers;
use crate::protocol::{ShuffleKey, WorkerId};

/// What a driver may need to reserve the slots of an offer. Until then no file is open.
const RESERVATION_TIME: Duration = Duration::from_secs(10);

/// Holds at most one entry for each live shuffle.
#[derive(Default)]
pub(super) struct NarrowShuffles(BTreeMap<ShuffleKey, NarrowShuffle>);

pub(super) struct NarrowShuffle {
    offered: Instant,
    copies: usize,
    workers: Vec<OfferedWorker>,
}

struct OfferedWorker {
    id: Arc<WorkerId>,
    /// Shows that the driver reached it.
    has_files: bool,
    may_be_writing: bool,
}

impl NarrowShuffle {
    /// `None` if there are enough `workers` for two of them to be away.
    pub fn new<'a>(
        workers: impl ExactSizeIterator<Item = &'a Arc<WorkerId>>,
        copies: usize,
        offered: Instant,
    ) -> Option<Self> {
        let unheard = |id: &Arc<WorkerId>| OfferedWorker {
            id: id.clone(),
            has_files: false,
            may_be_writing: true,
        };
        (workers.len() < copies + 2).then(|| Self {
            offered,
            copies,
            workers: workers.map(unheard).collect(),
        })
    }

    fn needs_all_but(&self, worker: &WorkerId) -> bool {
        match self.workers.iter().find(|one| *one.id == *worker) {
            Some(listed) => !listed.has_files,
            None => self.workers.len() <= self.copies,
        }
    }
}

impl NarrowShuffles {
    pub fn insert(&mut self, key: ShuffleKey, shuffle: NarrowShuffle) {
        self.0.insert(key, shuffle);
    }

    /// Notes of which shuffles a worker has files, and of which it has open ones.
    pub fn note_files(
        &mut self,
        worker: &WorkerId,
        held: &[String],
        open: &[String],
        now: Instant,
    ) {
        if self.0.is_empty() {
            return;
        }
        let [held, open] = [held, open].map(HashSet::<_>::from_iter);
        self.0.retain(|key, shuffle| {
            if let Some(listed) = shuffle.workers.iter_mut().find(|one| *one.id == *worker) {
                let (key, age) = (
                    key.to_string(),
                    now.saturating_duration_since(shuffle.offered),
                );
                listed.has_files = held.contains(&key);
                listed.may_be_writing = open.contains(&key) || age < RESERVATION_TIME;
            }
            shuffle.workers.iter().any(|one| one.may_be_writing)
        });
    }

    /// One that does without `worker`, which was away until `away_until`, and needs all its others.
    pub fn placed_without(&self, worker: &WorkerId, away_until: Instant) -> Option<&ShuffleKey> {
        (self.0.iter())
            .find(|(_, shuffle)| shuffle.offered <= away_until && shuffle.needs_all_but(worker))
            .map(|(key, _)| key)
    }

    pub fn sweep(&mut self, applications: &Applications, workers: &Workers) {
        let is_writing = |one: &OfferedWorker| one.may_be_writing && !workers.is_gone(&one.id);
        (self.0).retain(|key, shuffle| {
            !applications.is_over(key) && shuffle.workers.iter().any(is_writing)
        });
    }
}
