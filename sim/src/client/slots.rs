//! How a driver gets slots for a shuffle: from the master at first, and by itself after a failure.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use croupier_celeborn::client::request_id;
use croupier_celeborn::protocol::{Location, Mode, Place, ShuffleKey, Status, WorkerId, pack, pb};
use futures_util::future::join_all;
use tracing::debug;

use super::JobError;
use super::driver::Driver;
use crate::history::{self, Millis};
use crate::host::Host;

/// Longer than a worker waits for the master's word on the run.
const RESERVE_PATIENCE: Duration = Duration::from_secs(6);
const DESTROY_PATIENCE: Duration = Duration::from_secs(1);
const RESERVE_TRIES: usize = 3;
pub const REPLICA_PATIENCE: Duration = Duration::from_secs(1);
const LOCAL_DISKS: i32 = 2;

/// A primary, which names its replica, and when both were reserved.
#[derive(Clone)]
pub struct Slot {
    pub primary: Location,
    pub reserved_at: Millis,
}

pub struct Allocator<'a> {
    driver: &'a Driver,
    key: ShuffleKey,
    is_replicated: bool,
    split_threshold: i64,
    split_mode: i32,
    offered: Vec<Arc<WorkerId>>,
    excluded: BTreeSet<Arc<WorkerId>>,
    /// How many failed calls each worker had a part in, whoever was blamed.
    failures: BTreeMap<Arc<WorkerId>, u32>,
}

impl<'a> Allocator<'a> {
    /// Registers a shuffle, and returns the master's places for its partitions, not yet reserved.
    pub async fn register(
        driver: &'a Driver,
        key: &ShuffleKey,
        partitions: i32,
        is_replicated: bool,
    ) -> Result<(Self, Vec<Location>), JobError> {
        let request = pb::RequestSlots {
            application_id: key.app_id.clone(),
            shuffle_id: key.shuffle_id,
            partition_ids: (0..partitions).collect(),
            should_replicate: is_replicated,
            request_id: request_id(),
            available_storage_types: LOCAL_DISKS,
            packed: true,
            ..Default::default()
        };
        let reply: pb::RequestSlotsResponse = driver.ask_master(&request).await?;
        if reply.status != i32::from(Status::Success) {
            return Err(JobError::NoSlots);
        }
        driver.ledger.begin_shuffle(driver.run, key);
        let offered = reply
            .packed_worker_resource
            .keys()
            .map(|id| id.parse().map(Arc::new));
        let allocator = Self {
            driver,
            key: key.clone(),
            is_replicated,
            split_threshold: if fastrand::bool() { 1000 } else { 1 << 30 },
            split_mode: fastrand::i32(0..2),
            offered: offered.collect::<Result<_, _>>()?,
            excluded: BTreeSet::new(),
            failures: BTreeMap::new(),
        };
        driver.known_workers.lock().clone_from(&allocator.offered);
        let mut primaries = reply.locations()?;
        primaries.retain(|location| location.mode == Mode::Primary);
        Ok((allocator, primaries))
    }

    pub fn note_failure(
        &mut self,
        culprit: Arc<WorkerId>,
        involved: impl Iterator<Item = Arc<WorkerId>>,
    ) {
        self.excluded.insert(culprit);
        involved.for_each(|worker| *self.failures.entry(worker).or_default() += 1);
    }

    /// Picks workers for an epoch of a partition, among those that have not failed.
    ///
    /// A slow primary blames its replicas, so one failure can exclude most of a small cluster. Spark
    /// would then retry the task until exclusions expire. The least suspect workers stand for that.
    pub fn choose(&self, id: i32, epoch: i32) -> Result<Location, JobError> {
        let mut fit = Vec::from_iter(&self.offered);
        fastrand::shuffle(&mut fit);
        if fit.len() > self.excluded.len() + usize::from(self.is_replicated) {
            fit.retain(|worker| !self.excluded.contains(*worker));
        } else {
            fit.sort_by_key(|worker| Reverse(self.failures.get(*worker)));
        }
        let mut next = || {
            Ok::<_, JobError>(Place {
                worker: fit.pop().ok_or(JobError::NoSlots)?.clone(),
                mount_point: "".into(),
                storage_type: 0,
                available_storage_types: LOCAL_DISKS,
            })
        };
        Ok(Location {
            id,
            epoch,
            mode: Mode::Primary,
            place: next()?,
            peer: self.is_replicated.then(next).transpose()?,
        })
    }

    /// Where a worker fails, the other copy is destroyed, and the same epoch is placed anew.
    pub async fn reserve(&mut self, mut primaries: Vec<Location>) -> Result<Vec<Slot>, JobError> {
        let mut slots = Vec::new();
        for _ in 0..RESERVE_TRIES {
            let (reserved_at, copies) = (history::now(), by_worker(&primaries));
            let outcomes = join_all(
                copies
                    .iter()
                    .map(|(at, copies)| self.reserve_on(at, copies)),
            );
            let outcomes = copies.keys().zip(outcomes.await);
            let failed = Vec::from_iter(outcomes.filter(|(_, is_done)| !is_done).map(|it| it.0));
            let is_whole = |primary: &mut Location| {
                copies_of(primary).all(|copy| !failed.contains(&&copy.place.worker))
            };
            let whole = primaries.extract_if(.., is_whole);
            slots.extend(whole.map(|primary| Slot {
                primary,
                reserved_at,
            }));
            if primaries.is_empty() {
                return Ok(slots);
            }
            let mut orphans = by_worker(&primaries);
            orphans.retain(|worker, _| !failed.contains(&worker));
            join_all(
                orphans
                    .iter()
                    .map(|(at, copies)| self.destroy_on(at, copies)),
            )
            .await;
            for worker in failed {
                self.note_failure(worker.clone(), [worker.clone()].into_iter());
            }
            let anew = primaries.iter().map(|old| self.choose(old.id, old.epoch));
            primaries = anew.collect::<Result<_, _>>()?;
        }
        Err(JobError::NoSlots)
    }

    async fn reserve_on(&self, worker: &WorkerId, copies: &[Location]) -> bool {
        let request = pb::ReserveSlots {
            application_id: self.key.app_id.clone(),
            shuffle_id: self.key.shuffle_id,
            split_threshold: self.split_threshold,
            split_mode: self.split_mode,
            push_data_timeout: REPLICA_PATIENCE.as_millis() as i64,
            partition_split_enabled: true,
            available_storage_types: LOCAL_DISKS,
            packed: Some(pack(copies)),
            ..Default::default()
        };
        let (driver, host, sent_at) = (self.driver, Host::named(&worker.host), history::now());
        let reply = driver.ask_worker(worker, RESERVE_PATIENCE, &request).await;
        let is_done = reply.is_ok_and(|reply: pb::ReserveSlotsResponse| {
            reply.status == i32::from(Status::Success)
        });
        let names = Vec::from_iter(copies.iter().map(Location::file_name));
        debug!(
            "run {}: {} reserves {names:?} on {host}: {is_done}",
            driver.run, self.key
        );
        if is_done {
            (driver.ledger).note_reserved(driver.run, &self.key, host, sent_at);
        }
        is_done
    }

    async fn destroy_on(&self, worker: &WorkerId, copies: &[Location]) {
        let request = pb::DestroyWorkerSlots {
            shuffle_key: self.key.to_string(),
            primary_locations: ids_of(copies, Mode::Primary),
            replica_locations: ids_of(copies, Mode::Replica),
            mock_failure: false,
        };
        let _: Result<pb::DestroyWorkerSlotsResponse, _> =
            (self.driver.ask_worker(worker, DESTROY_PATIENCE, &request)).await;
    }
}

pub fn copies_of(primary: &Location) -> impl Iterator<Item = Location> + use<> {
    std::iter::once(primary.clone()).chain(primary.peer_location())
}

pub fn by_worker<'a>(
    primaries: impl IntoIterator<Item = &'a Location>,
) -> BTreeMap<Arc<WorkerId>, Vec<Location>> {
    let mut workers = BTreeMap::<_, Vec<_>>::new();
    for copy in primaries.into_iter().flat_map(copies_of) {
        workers
            .entry(copy.place.worker.clone())
            .or_default()
            .push(copy);
    }
    workers
}

pub fn ids_of(copies: &[Location], mode: Mode) -> Vec<String> {
    let of_mode = copies.iter().filter(|copy| copy.mode == mode);
    of_mode.map(Location::unique_id).collect()
}
