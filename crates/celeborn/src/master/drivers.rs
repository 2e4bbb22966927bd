//! Whether drivers use a worker again after its absence, so that the next one may go.
//!
//! A driver avoids a stopping worker until a heartbeat's reply no longer lists it, and one that it
//! failed to reach for `celeborn.client.excludedWorker.expireTimeout`. Each of its heartbeats names
//! the workers that it avoids. A shuffle that it placed meanwhile does without the worker for good.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::applications::Applications;
use super::narrow::{NarrowShuffle, NarrowShuffles};
use super::workers::{Standing, Workers};
use crate::protocol::{ShuffleKey, WorkerId, pb};

/// The clients' 180 s, and two of their heartbeats. A driver that names a worker for longer has
/// `celeborn.client.checked.useAllocatedWorkers`, and names all that it uses.
pub(crate) const DRIVERS_MEMORY: Duration = Duration::from_secs(200);

/// Holds at most one entry for each application, shuffle and worker that the master knows.
pub(super) struct Drivers {
    /// When each application's last two heartbeats came, the earlier first.
    beats: BTreeMap<String, [Instant; 2]>,
    available: HashMap<WorkerId, Availability>,
    narrow: NarrowShuffles,
}

struct Availability {
    since: Instant,
    last_avoided: Instant,
}

impl Drivers {
    /// The drivers of recovered applications may remember anything.
    pub fn new(applications: &Applications, now: Instant) -> Self {
        let unheard = applications.live().map(|(id, _)| (id.clone(), [now; 2]));
        Self {
            beats: unheard.collect(),
            available: HashMap::new(),
            narrow: NarrowShuffles::default(),
        }
    }

    pub fn note_heartbeat(&mut self, request: &pb::HeartbeatFromApplication, now: Instant) {
        let beats = self.beats.entry(request.app_id.clone()).or_insert([now; 2]);
        *beats = [beats[1], now];
        self.note_avoided(&request.workers_to_check, now);
    }

    pub fn note_offer<'a>(
        &mut self,
        key: &ShuffleKey,
        request: &pb::RequestSlots,
        workers: impl ExactSizeIterator<Item = &'a Arc<WorkerId>>,
        now: Instant,
    ) {
        let copies = 1 + usize::from(request.should_replicate);
        if let Some(shuffle) = NarrowShuffle::new(workers, copies, now) {
            self.note_avoided(&request.excluded_workers, now);
            self.narrow.insert(key.clone(), shuffle);
        }
    }

    pub fn note_files(
        &mut self,
        worker: &WorkerId,
        held: &[String],
        open: &[String],
        now: Instant,
    ) {
        self.narrow.note_files(worker, held, open, now);
    }

    fn note_avoided(&mut self, avoided: &[pb::WorkerInfo], now: Instant) {
        for id in avoided.iter().flat_map(|one| one.worker()) {
            if let Some(worker) = self.available.get_mut(&id)
                && now.saturating_duration_since(worker.since) < DRIVERS_MEMORY
            {
                worker.last_avoided = now;
            }
        }
    }

    pub fn note_registration(&mut self, worker: &WorkerId) {
        self.available.remove(worker);
    }

    /// Judges a worker at its heartbeat.
    pub fn readiness(&mut self, id: &WorkerId, standing: Standing, now: Instant) -> pb::Readiness {
        if standing != Standing::Available {
            self.available.remove(id);
            let obstacle = format!("the master has it as {}", standing.name());
            return pb::Readiness { obstacle };
        }
        let worker = self.available.entry(id.clone()).or_insert(Availability {
            since: now,
            last_avoided: now,
        });
        // Two heartbeats, since an executor's failed push reaches its driver a little later.
        let is_behind = |(_, [earlier, _]): &(_, &[Instant; 2])| *earlier <= worker.last_avoided;
        let obstacle = (self.beats.iter().find(is_behind))
            .map(|(app_id, _)| format!("drivers may still avoid it, such as that of {app_id}"))
            .or_else(|| {
                let key = self.narrow.placed_without(id, worker.last_avoided)?;
                Some(format!(
                    "shuffle {key} is being written without it, and cannot spare another worker"
                ))
            });
        pb::Readiness {
            obstacle: obstacle.unwrap_or_default(),
        }
    }

    pub fn sweep(&mut self, applications: &Applications, workers: &Workers) {
        let live: HashSet<_> = applications.live().map(|(id, _)| id).collect();
        self.beats.retain(|id, _| live.contains(id));
        self.available.retain(|id, _| workers.all.contains_key(id));
        self.narrow.sweep(applications, workers);
    }
}
