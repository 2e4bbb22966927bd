//! The life of a shuffle, as an application's driver leads it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Connection, Error};
use crate::protocol::control::{MASTER, WORKER};
use crate::protocol::{
    Location, MAP_PARTITIONS, Mode, REDUCE_PARTITIONS, ShuffleKey, Status, WorkerId, pack, pb,
};
use crate::rpc::request_id;

/// The defaults of Celeborn's client.
const SPLIT_THRESHOLD: i64 = 1 << 30;
const PUSH_TIMEOUT_MILLIS: i64 = 120_000;
const LOCAL_DISKS: i32 = 2;

/// A shuffle that a master has placed.
pub struct Shuffle {
    /// Its name.
    pub key: ShuffleKey,
    /// Every copy: the primaries by partition, then the replicas.
    pub locations: Vec<Location>,
}

impl Shuffle {
    /// Asks the master for slots.
    pub async fn place(
        master: &Connection,
        key: ShuffleKey,
        partitions: u32,
        should_replicate: bool,
    ) -> Result<Self, Error> {
        let request = pb::RequestSlots {
            application_id: key.app_id.clone(),
            shuffle_id: key.shuffle_id,
            partition_ids: (0..partitions as i32).collect(),
            hostname: "localhost".to_owned(),
            should_replicate,
            request_id: request_id(),
            user: Some(user()),
            available_storage_types: LOCAL_DISKS,
            packed: true,
            ..Default::default()
        };
        let reply: pb::RequestSlotsResponse = master.ask(MASTER, &request).await?;
        succeeded("RequestSlots", reply.status)?;
        let mut locations = reply.locations()?;
        locations.sort_by_key(|location| (location.mode, location.id));
        Ok(Self { key, locations })
    }

    /// Reserves every copy on its worker.
    pub async fn reserve(&self) -> Result<(), Error> {
        self.reserve_as(&user()).await
    }

    /// As [`reserve`](Self::reserve), for another user than the default one.
    pub async fn reserve_as(&self, user: &pb::UserIdentifier) -> Result<(), Error> {
        self.reserve_type(REDUCE_PARTITIONS, user).await
    }

    /// As [`reserve`](Self::reserve), with each location as the output of one of Flink's tasks.
    pub async fn reserve_map_partitions(&self) -> Result<(), Error> {
        self.reserve_type(MAP_PARTITIONS, &user()).await
    }

    async fn reserve_type(
        &self,
        partition_type: i32,
        user: &pb::UserIdentifier,
    ) -> Result<(), Error> {
        for (worker, locations) in self.by_worker() {
            let request = pb::ReserveSlots {
                application_id: self.key.app_id.clone(),
                shuffle_id: self.key.shuffle_id,
                split_threshold: SPLIT_THRESHOLD,
                partition_type,
                user: Some(user.clone()),
                push_data_timeout: PUSH_TIMEOUT_MILLIS,
                partition_split_enabled: true,
                available_storage_types: LOCAL_DISKS,
                packed: Some(pack(&locations)),
                ..Default::default()
            };
            let worker = Connection::open(&worker.host, worker.rpc_port).await?;
            let reply: pb::ReserveSlotsResponse = worker.ask(WORKER, &request).await?;
            succeeded("ReserveSlots", reply.status)?;
        }
        Ok(())
    }

    /// Commits every copy, after the first attempt of each of `maps` maps has ended.
    pub async fn commit(&self, maps: u32) -> Result<(), Error> {
        for (worker, locations) in self.by_worker() {
            let ids = |mode| {
                let copies = locations.iter().filter(|location| location.mode == mode);
                copies.map(Location::unique_id).collect()
            };
            let request = pb::CommitFiles {
                application_id: self.key.app_id.clone(),
                shuffle_id: self.key.shuffle_id,
                primary_ids: ids(Mode::Primary),
                replica_ids: ids(Mode::Replica),
                map_attempts: vec![0; maps as usize],
                epoch: 1,
                mock_failure: false,
            };
            commit_files(worker, &request).await?;
        }
        Ok(())
    }

    /// Commits the file of one task that has ended.
    pub async fn commit_map_partition(&self, location: &Location) -> Result<(), Error> {
        let request = pb::CommitFiles {
            application_id: self.key.app_id.clone(),
            shuffle_id: self.key.shuffle_id,
            primary_ids: vec![location.unique_id()],
            // A worker takes a commit with an earlier one's epoch for a repeat.
            epoch: i64::from(location.id) + 1,
            ..Default::default()
        };
        commit_files(&location.place.worker, &request).await
    }

    /// Opens a range of maps on the fetch port of a copy's worker. `0..i32::MAX` is the whole file.
    pub async fn open(
        &self,
        worker: &Connection,
        location: &Location,
        maps: Range<i32>,
    ) -> Result<pb::StreamHandler, Error> {
        let request = pb::OpenStream {
            shuffle_key: self.key.to_string(),
            file_name: location.file_name(),
            start_index: maps.start,
            end_index: maps.end,
            ..Default::default()
        };
        worker.call(&request).await
    }

    /// Lets the workers delete the files, after their next heartbeat.
    pub async fn unregister(&self, master: &Connection) -> Result<(), Error> {
        let request = pb::UnregisterShuffle {
            app_id: self.key.app_id.clone(),
            shuffle_id: self.key.shuffle_id,
            request_id: request_id(),
        };
        let reply: pb::UnregisterShuffleResponse = master.ask(MASTER, &request).await?;
        succeeded("UnregisterShuffle", reply.status)
    }

    fn by_worker(&self) -> BTreeMap<&WorkerId, Vec<Location>> {
        let mut workers = BTreeMap::<_, Vec<_>>::new();
        for location in &self.locations {
            let copies = workers.entry(&*location.place.worker).or_default();
            copies.push(location.clone());
        }
        workers
    }
}

async fn commit_files(worker: &WorkerId, request: &pb::CommitFiles) -> Result<(), Error> {
    let worker = Connection::open(&worker.host, worker.rpc_port).await?;
    let reply: pb::CommitFilesResponse = worker.ask(WORKER, request).await?;
    succeeded("CommitFiles", reply.status)
}

fn user() -> pb::UserIdentifier {
    pb::UserIdentifier {
        tenant_id: "default".to_owned(),
        name: "default".to_owned(),
    }
}

fn succeeded(request: &'static str, status: i32) -> Result<(), Error> {
    if status == Status::Success.into() {
        Ok(())
    } else {
        Err(Error::Status { request, status })
    }
}
