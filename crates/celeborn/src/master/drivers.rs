//! Whether drivers use a worker again after its absence, so that the next one may go.
//!
//! A driver avoids a stopping worker until a heartbeat's reply no longer lists it, and one that it
//! failed to reach for `celeborn.client.excludedWorker.expireTimeout`. Each of its heartbeats names
//! the workers that it avoids.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use super::applications::Applications;
use super::workers::{Standing, Workers};
use crate::protocol::{WorkerId, pb};

/// The clients' 180 s, and two of their heartbeats. A driver that names a worker for longer has
/// `celeborn.client.checked.useAllocatedWorkers`, and names all that it uses.
pub(crate) const DRIVERS_MEMORY: Duration = Duration::from_secs(200);

/// Holds at most one entry for each application and each worker that the master knows.
pub(super) struct Drivers {
    /// When each application's last two heartbeats came, the earlier first.
    beats: BTreeMap<String, [Instant; 2]>,
    available: HashMap<WorkerId, Availability>,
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
        }
    }

    pub fn note_heartbeat(&mut self, request: &pb::HeartbeatFromApplication, now: Instant) {
        let beats = self.beats.entry(request.app_id.clone()).or_insert([now; 2]);
        *beats = [beats[1], now];
        for id in request.workers_to_check.iter().flat_map(|one| one.worker()) {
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
            .map(|(app_id, _)| format!("drivers may still avoid it, such as that of {app_id}"));
        pb::Readiness {
            obstacle: obstacle.unwrap_or_default(),
        }
    }

    pub fn sweep(&mut self, applications: &Applications, workers: &Workers) {
        let live: HashSet<_> = applications.live().map(|(id, _)| id).collect();
        self.beats.retain(|id, _| live.contains(id));
        self.available.retain(|id, _| workers.all.contains_key(id));
    }
}
