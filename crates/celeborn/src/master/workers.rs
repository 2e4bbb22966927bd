//! The workers: who is there, and who may be given slots.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tracing::{info, warn};

use super::records::{Journal, Stored, WorkerRecord};
use crate::protocol::pb::{self, WorkerEvent, WorkerState};
use crate::protocol::{StorageType, WorkerId};

const MAX_WORKERS: usize = 10_000;
const MAX_DISKS: usize = 64;
const MAX_USERS: usize = 4096;
/// Of one worker. What the others store counts for their users, but they are never interrupted.
const MAX_APPLICATIONS: usize = 4096;
const MAX_NAME_BYTES: usize = 600;
/// How long a lost worker stays in the list.
const LOST_RETENTION: Duration = Duration::from_secs(30 * 60);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Refused {
    #[error("the master holds its limit of {MAX_WORKERS} workers")]
    Workers,
    #[error("a worker may have {MAX_DISKS} disks, and names of {MAX_NAME_BYTES} bytes")]
    TooLarge,
}

/// Whether a worker gets new slots, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It does.
    Available,
    /// It has no healthy disk with space, or reports a high workload.
    Excluded,
    /// It serves what it holds until that expires.
    Decommissioning,
    /// It is decommissioned, and holds nothing.
    Idle,
    /// It is stopping or restarting.
    Stopping,
    /// It has left, or has been silent for too long.
    Lost,
}

impl Standing {
    /// As `croupier workers` shows it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Available => "available",
            Self::Excluded => "excluded",
            Self::Decommissioning => "decommissioning",
            Self::Idle => "idle",
            Self::Stopping => "stopping",
            Self::Lost => "lost",
        }
    }
}

impl From<WorkerState> for Standing {
    fn from(state: WorkerState) -> Self {
        match state {
            WorkerState::Normal => Self::Available,
            WorkerState::Idle => Self::Idle,
            WorkerState::InDecommission | WorkerState::InDecommissionThenIdle => {
                Self::Decommissioning
            }
            WorkerState::InGraceful | WorkerState::InExit | WorkerState::Exit => Self::Stopping,
        }
    }
}

pub(super) struct Worker {
    pub record: WorkerRecord,
    pub usage: BTreeMap<String, pb::ResourceConsumption>,
    pub last_seen: Instant,
    is_overloaded: bool,
    is_lost: bool,
}

impl Worker {
    fn new(record: WorkerRecord, now: Instant) -> Self {
        Self {
            record,
            usage: BTreeMap::new(),
            last_seen: now,
            is_overloaded: false,
            is_lost: false,
        }
    }

    pub fn standing(&self) -> Standing {
        match (self.record.state().into(), self.record.event()) {
            _ if self.is_lost => Standing::Lost,
            (Standing::Available, WorkerEvent::Immediately | WorkerEvent::Graceful) => {
                Standing::Stopping
            }
            (
                Standing::Available,
                WorkerEvent::Decommission | WorkerEvent::DecommissionThenIdle,
            ) => Standing::Decommissioning,
            (Standing::Available, _)
                if self.is_overloaded || !self.record.disks.iter().any(takes_files) =>
            {
                Standing::Excluded
            }
            (standing, _) => standing,
        }
    }
}

pub(super) fn takes_files(disk: &pb::DiskInfo) -> bool {
    let kind = StorageType::from_wire(disk.storage_type);
    matches!(kind, Some(StorageType::Hdd | StorageType::Ssd))
        && disk.status == pb::DiskStatus::Healthy as i32
        && disk.usable_space > 0
}

pub(super) struct Workers {
    pub all: BTreeMap<Arc<WorkerId>, Worker>,
    timeout: Duration,
    /// Until a time-out after this, an unknown worker may be alive.
    listening_since: Option<Instant>,
    journal: Journal,
}

impl Workers {
    pub fn recover(stored: &mut Stored, journal: Journal, timeout: Duration, now: Instant) -> Self {
        let known = stored.workers.drain(..);
        Self {
            all: (known.map(|(id, record)| (id.into(), Worker::new(record, now)))).collect(),
            timeout,
            listening_since: Some(now),
            journal,
        }
    }

    pub fn with_standing(
        &self,
        wanted: impl Fn(Standing) -> bool,
    ) -> impl Iterator<Item = (&Arc<WorkerId>, &Worker)> {
        (self.all.iter()).filter(move |(_, worker)| wanted(worker.standing()))
    }

    /// What each worker holds of each user.
    pub fn usage(&self) -> impl Iterator<Item = (&String, &pb::ResourceConsumption)> + Clone {
        self.all.values().flat_map(|worker| &worker.usage)
    }

    /// An application gives up the data of a worker that is gone, so a guess will not do.
    pub fn is_gone(&self, id: &WorkerId) -> bool {
        let known = self.all.get(id);
        known.map_or(self.listening_since.is_none(), |worker| worker.is_lost)
    }

    pub fn register(
        &mut self,
        id: WorkerId,
        request: pb::RegisterWorker,
        now: Instant,
    ) -> Result<(), Refused> {
        if !fits(&request.disks) || request.network_location.len() > MAX_NAME_BYTES {
            return Err(Refused::TooLarge);
        }
        if self.all.len() >= MAX_WORKERS && !self.all.contains_key(&id) {
            self.all.retain(|_, worker| !worker.is_lost);
            if self.all.len() >= MAX_WORKERS {
                return Err(Refused::Workers);
            }
        }
        // An order to exit has been carried out by a worker that starts anew.
        let event = (self.all.get(&id).map(|worker| worker.record.event())).filter(|event| {
            matches!(
                event,
                WorkerEvent::DecommissionThenIdle | WorkerEvent::Recommission
            )
        });
        let record = WorkerRecord {
            rack: request.network_location,
            disks: request.disks,
            state: WorkerState::Normal.into(),
            event: event.unwrap_or_default().into(),
        };
        info!("worker {id} has registered");
        self.journal.worker(&id, &record);
        let worker = Worker {
            usage: bounded(request.consumption),
            ..Worker::new(record, now)
        };
        self.all.insert(id.into(), worker);
        Ok(())
    }

    /// Returns what the worker is to do, or `None` if it has to register.
    pub fn heartbeat(
        &mut self,
        id: &WorkerId,
        request: pb::HeartbeatFromWorker,
        now: Instant,
    ) -> Option<WorkerEvent> {
        if !fits(&request.disks) {
            return None;
        }
        self.update(id, |worker| {
            let state = request.worker_status.unwrap_or_default().state();
            let is_done = match worker.record.event() {
                WorkerEvent::Recommission => state == WorkerState::Normal,
                WorkerEvent::DecommissionThenIdle => state != WorkerState::Normal,
                _ => false,
            };
            if is_done {
                worker.record.set_event(WorkerEvent::None);
            }
            worker.record.set_state(state);
            worker.record.disks = request.disks;
            worker.usage = bounded(request.consumption);
            worker.is_overloaded = request.high_workload;
            worker.last_seen = now;
            worker.record.event()
        })
    }

    /// Takes a worker's word that it is leaving. Its next heartbeat says how.
    pub fn note_leaving(&mut self, id: &WorkerId, state: WorkerState) {
        self.update(id, |worker| {
            if worker.record.state() == WorkerState::Normal {
                worker.record.set_state(state);
            }
        });
    }

    /// Keeps an order for the worker's next heartbeat. Returns whether there is such a worker.
    pub fn order(&mut self, id: &WorkerId, event: WorkerEvent) -> bool {
        (self.update(id, |worker| worker.record.set_event(event))).is_some()
    }

    pub fn lose(&mut self, id: &WorkerId) {
        self.update(id, |worker| {
            worker.is_lost = true;
            worker.usage.clear();
        });
    }

    pub fn sweep(&mut self, now: Instant) {
        let timeout = self.timeout;
        let silence = |since: Instant| now.saturating_duration_since(since);
        (self.listening_since).take_if(|since| silence(*since) >= timeout);
        let silent = (self.with_standing(|standing| standing != Standing::Lost))
            .filter(|(_, worker)| silence(worker.last_seen) >= timeout);
        for id in Vec::from_iter(silent.map(|(id, _)| id.clone())) {
            warn!("worker {id} has been silent for {timeout:?}");
            self.lose(&id);
        }
        let kept_for = timeout.saturating_add(LOST_RETENTION);
        (self.all).retain(|_, worker| silence(worker.last_seen) < kept_for);
    }

    /// Takes a time in which the master heard nothing off everybody's silence.
    pub fn excuse(&mut self, pause: Duration, now: Instant) {
        let moments = self.all.values_mut().map(|one| &mut one.last_seen);
        for moment in moments.chain(&mut self.listening_since) {
            *moment = now.min(*moment + pause);
        }
    }

    /// Changes a worker that is not lost, and stores and logs what matters of the change.
    fn update<T>(&mut self, id: &WorkerId, change: impl FnOnce(&mut Worker) -> T) -> Option<T> {
        let worker = self.all.get_mut(id).filter(|worker| !worker.is_lost)?;
        // What the next leader must know before it hears from the worker itself.
        let summary = |record: &WorkerRecord| {
            (
                record.state,
                record.event,
                record.disks.iter().any(takes_files),
            )
        };
        let (standing, before) = (worker.standing(), summary(&worker.record));
        let outcome = change(worker);
        if worker.standing() != standing {
            info!("worker {id} is now {}", worker.standing().name());
        }
        if worker.is_lost {
            self.journal.forget_worker(id);
        } else if summary(&worker.record) != before {
            self.journal.worker(id, &worker.record);
        }
        Some(outcome)
    }
}

fn fits(disks: &[pb::DiskInfo]) -> bool {
    disks.len() <= MAX_DISKS && (disks.iter()).all(|disk| disk.mount_point.len() <= MAX_NAME_BYTES)
}

fn bounded(
    usage: BTreeMap<String, pb::ResourceConsumption>,
) -> BTreeMap<String, pb::ResourceConsumption> {
    let (mut usage, mut room) = (first(usage, MAX_USERS), MAX_APPLICATIONS);
    for held in usage.values_mut() {
        held.applications = first(std::mem::take(&mut held.applications), room);
        room -= held.applications.len();
    }
    usage
}

fn first<V>(entries: BTreeMap<String, V>, count: usize) -> BTreeMap<String, V> {
    let named = (entries.into_iter()).filter(|(name, _)| name.len() <= MAX_NAME_BYTES);
    named.take(count).collect()
}
