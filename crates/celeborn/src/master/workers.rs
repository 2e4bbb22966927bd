//! The workers: who is there, and who may be given slots.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use croupier_base::host::epoch_millis;
use tokio::time::Instant;
use tracing::{info, warn};

use super::records::{Journal, StoredRecords, WorkerRecord};
use super::usage::{self, Share, Usage};
use crate::protocol::pb::{self, WorkerEvent, WorkerState};
use crate::protocol::{StorageType, WorkerId};

pub(super) const MAX_WORKERS: usize = 10_000;
const MAX_DISKS: usize = 64;
const MAX_NAME_BYTES: usize = 600;
/// How long a worker that has gone stays in the list.
const GONE_RETENTION: Duration = Duration::from_secs(30 * 60);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Refused {
    #[error("the master holds its limit of {MAX_WORKERS} workers")]
    Workers,
    #[error("a worker may have {MAX_DISKS} disks, and names of {MAX_NAME_BYTES} bytes")]
    TooLarge,
    #[error("at most {MAX_WORKERS} workers can be excluded")]
    Exclusions,
}

/// Whether a worker gets new slots, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It does.
    Available,
    /// It has no healthy disk with space, reports a high workload, or an operator has excluded it.
    Excluded,
    /// It serves what it holds until that expires.
    Decommissioning,
    /// It is decommissioned, and holds nothing.
    Idle,
    /// It is stopping or restarting.
    Stopping,
    /// It has left after it was drained, so nothing is missing.
    Decommissioned,
    /// It has left without being drained, or has been silent for too long.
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
            Self::Decommissioned => "decommissioned",
            Self::Lost => "lost",
        }
    }

    /// Whether it is no longer in the cluster.
    pub fn is_gone(self) -> bool {
        matches!(self, Self::Decommissioned | Self::Lost)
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
    pub usage: Share,
    /// When it last spoke to this leader. Like the other dates, in milliseconds since 1970.
    pub heard_at: Option<i64>,
    pub state_since: i64,
    pub gone_at: Option<i64>,
    /// When its time-out began, which an election or a pause moves on.
    silent_since: Instant,
    is_excluded_manually: bool,
    is_overloaded: bool,
}

impl Worker {
    fn new(record: WorkerRecord, now: Instant) -> Self {
        Self {
            record,
            usage: Share::default(),
            heard_at: None,
            state_since: 0,
            gone_at: None,
            is_excluded_manually: false,
            silent_since: now,
            is_overloaded: false,
        }
    }

    pub fn standing(&self) -> Standing {
        match (self.record.state().into(), self.record.event()) {
            _ if self.is_gone() && self.record.is_drained => Standing::Decommissioned,
            _ if self.is_gone() => Standing::Lost,
            (Standing::Available, WorkerEvent::Immediately | WorkerEvent::Graceful) => {
                Standing::Stopping
            }
            (
                Standing::Available,
                WorkerEvent::Decommission | WorkerEvent::DecommissionThenIdle,
            ) => Standing::Decommissioning,
            (Standing::Available, _)
                if self.is_overloaded
                    || self.is_excluded_manually
                    || !self.record.disks.iter().any(takes_files) =>
            {
                Standing::Excluded
            }
            (standing, _) => standing,
        }
    }

    /// The order that it has yet to carry out.
    pub fn pending_event(&self) -> WorkerEvent {
        match self.is_gone() {
            true => WorkerEvent::None,
            false => self.record.event(),
        }
    }

    fn is_gone(&self) -> bool {
        self.gone_at.is_some()
    }

    fn note_state(&mut self, state: WorkerState) {
        match state.into() {
            Standing::Available => self.record.is_drained = false,
            Standing::Decommissioning | Standing::Idle => self.record.is_drained = true,
            _ => {}
        }
        self.record.set_state(state);
    }

    fn leave(&mut self, has_finished_draining: bool) {
        let is_empty = self.record.state() == WorkerState::Idle
            || (self.heard_at.is_some() && self.usage.is_empty());
        // One that goes in the middle of its draining takes data with it.
        self.record.is_drained &= has_finished_draining || is_empty;
        self.gone_at = Some(epoch_millis());
        self.usage.clear();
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
    /// Those that an operator has excluded, whether or not they are there.
    pub exclusions: BTreeSet<WorkerId>,
    pub usage: Usage,
    timeout: Duration,
    /// Until a time-out after this, an unknown worker may be alive.
    listening_since: Option<Instant>,
    journal: Journal,
}

impl Workers {
    pub fn recover(
        stored: &mut StoredRecords,
        journal: Journal,
        timeout: Duration,
        now: Instant,
    ) -> Self {
        let exclusions = BTreeSet::from_iter(stored.exclusions.drain(..));
        let known = stored.workers.drain(..).map(|(id, record)| {
            let worker = Worker {
                is_excluded_manually: exclusions.contains(&id),
                ..Worker::new(record, now)
            };
            (id.into(), worker)
        });
        Self {
            all: known.collect(),
            exclusions,
            usage: Usage::new(now),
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

    /// How soon a worker reports a change in what it stores or moves.
    pub fn report_interval(&self) -> Duration {
        usage::report_interval(self.all.len()).min(self.timeout / 4)
    }

    /// An application gives up the data of a worker that is gone, so a guess will not do.
    pub fn is_gone(&self, id: &WorkerId) -> bool {
        let known = self.all.get(id);
        known.map_or(self.listening_since.is_none(), Worker::is_gone)
    }

    /// Whether any that has not gone has a store.
    pub fn any_has_store(&self) -> bool {
        (self.all.values()).any(|worker| worker.record.has_store && !worker.is_gone())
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
            self.all.retain(|_, worker| !worker.is_gone());
            if self.all.len() >= MAX_WORKERS {
                return Err(Refused::Workers);
            }
        }
        let earlier = self.all.remove(&id).map(|one| (one.record, one.usage));
        let (earlier, mut usage) = earlier.unwrap_or_default();
        self.usage.note_stored(&mut usage, &request.consumption);
        // An order to exit has been carried out by a worker that starts anew.
        let event = match earlier.event() {
            event @ (WorkerEvent::DecommissionThenIdle | WorkerEvent::Recommission) => event,
            _ => WorkerEvent::None,
        };
        let record = WorkerRecord {
            rack: request.network_location,
            disks: request.disks,
            state: WorkerState::Normal.into(),
            event: event.into(),
            is_drained: false,
            internal_port: request.internal_port,
            has_store: request.has_store,
            ..earlier
        };
        info!("worker {id} has registered");
        self.journal.worker(&id, &record);
        let worker = Worker {
            usage,
            heard_at: Some(epoch_millis()),
            state_since: epoch_millis(),
            is_excluded_manually: self.exclusions.contains(&id),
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
        let share = &mut self.all.get_mut(id).filter(|one| !one.is_gone())?.usage;
        self.usage.note_stored(share, &request.consumption);
        (self.usage).note_traffic(share, request.traffic.as_ref(), now);
        self.update(id, |worker| {
            let status = request.worker_status.unwrap_or_default();
            let state = status.state();
            let is_done = match worker.record.event() {
                WorkerEvent::Recommission => state == WorkerState::Normal,
                WorkerEvent::DecommissionThenIdle => state != WorkerState::Normal,
                _ => false,
            };
            if is_done {
                worker.record.set_event(WorkerEvent::None);
            }
            worker.note_state(state);
            worker.state_since = status.state_start_time;
            worker.record.disks = request.disks;
            worker.record.has_store = request.has_store;
            worker.is_overloaded = request.high_workload;
            worker.silent_since = now;
            worker.heard_at = Some(epoch_millis());
            worker.record.event()
        })
    }

    /// Takes a worker's word that it is leaving. Its next heartbeat says how.
    pub fn note_leaving(&mut self, id: &WorkerId, state: WorkerState) {
        self.update(id, |worker| {
            if worker.record.state() == WorkerState::Normal {
                worker.record.set_state(state);
            }
            worker.record.is_drained |= state == WorkerState::InDecommission;
        });
    }

    /// Keeps an order for the worker's next heartbeat. Returns whether there is such a worker.
    pub fn order(&mut self, id: &WorkerId, event: WorkerEvent) -> bool {
        let order = |worker: &mut Worker| {
            if worker.record.event() != event {
                worker.record.set_event(event);
                worker.record.event_at = epoch_millis();
            }
        };
        self.update(id, order).is_some()
    }

    /// Changes nothing if the exclusions would not fit.
    pub fn exclude(&mut self, add: &[WorkerId], remove: &[WorkerId]) -> Result<(), Refused> {
        let mut wanted = self.exclusions.clone();
        wanted.extend(add.iter().cloned());
        for id in remove {
            wanted.remove(id);
        }
        if wanted.len() > MAX_WORKERS {
            return Err(Refused::Exclusions);
        }
        let before = std::mem::take(&mut self.exclusions);
        for id in before.symmetric_difference(&wanted) {
            let is_excluded = wanted.contains(id);
            self.journal.exclusion(id, is_excluded);
            self.update(id, |worker| worker.is_excluded_manually = is_excluded);
        }
        self.exclusions = wanted;
        Ok(())
    }

    /// Replaces all notices of interruption.
    pub fn set_interruptions(&mut self, times: &BTreeMap<WorkerId, i64>) {
        for id in Vec::from_iter(self.all.keys().cloned()) {
            let time = times.get(&id).copied();
            self.update(&id, |worker| worker.record.interruption_at = time);
        }
    }

    /// Takes a worker that has gone off the list. Returns whether there was one.
    pub fn forget(&mut self, id: &WorkerId) -> bool {
        self.all.get(id).is_some_and(Worker::is_gone) && self.all.remove(id).is_some()
    }

    /// Whether it has registered, and has not gone.
    pub fn has(&self, id: &WorkerId) -> bool {
        self.all.get(id).is_some_and(|worker| !worker.is_gone())
    }

    /// Takes a worker's word that it has left.
    pub fn lose(&mut self, id: &WorkerId) {
        self.update(id, |worker| {
            // Celeborn's worker sends no heartbeat between the end of its draining and this.
            let has_finished = worker.record.state() == WorkerState::InDecommission;
            worker.leave(has_finished);
        });
    }

    pub fn sweep(&mut self, now: Instant) {
        let timeout = self.timeout;
        let silence = |since: Instant| now.saturating_duration_since(since);
        (self.listening_since).take_if(|since| silence(*since) >= timeout);
        let silent = (self.with_standing(|standing| !standing.is_gone()))
            .filter(|(_, worker)| silence(worker.silent_since) >= timeout);
        for id in Vec::from_iter(silent.map(|(id, _)| id.clone())) {
            self.update(&id, |worker| {
                worker.leave(false);
                if !worker.record.is_drained {
                    warn!("worker {id} has been silent for {timeout:?}");
                }
            });
        }
        let kept_for = timeout.saturating_add(GONE_RETENTION);
        (self.all).retain(|_, worker| silence(worker.silent_since) < kept_for);
        self.usage.sweep(now);
    }

    /// Takes a time in which the master heard nothing off everybody's silence.
    pub fn excuse(&mut self, pause: Duration, now: Instant) {
        let moments = self.all.values_mut().map(|one| &mut one.silent_since);
        for moment in moments.chain(&mut self.listening_since) {
            *moment = now.min(*moment + pause);
        }
    }

    /// Changes a worker that has not gone, and stores and logs what matters of the change.
    fn update<T>(&mut self, id: &WorkerId, change: impl FnOnce(&mut Worker) -> T) -> Option<T> {
        let worker = self.all.get_mut(id).filter(|worker| !worker.is_gone())?;
        // What the next leader must know before it hears from the worker itself.
        let summary = |record: &WorkerRecord| {
            (
                record.state,
                record.event,
                record.is_drained,
                record.interruption_at,
                record.has_store,
                record.disks.iter().any(takes_files),
            )
        };
        let (standing, before) = (worker.standing(), summary(&worker.record));
        let outcome = change(worker);
        if worker.standing() != standing {
            info!("worker {id} is now {}", worker.standing().name());
        }
        if worker.is_gone() {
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
