use std::sync::Arc;
use std::time::Duration;

use croupier_base::host::HashMap;
use croupier_storage::remote::RetryPolicy;
use futures_util::future::try_join_all;
use tokio::time::{Instant, timeout};

use crate::protocol::{
    DecodeError, Location, MAP_PARTITIONS, Mode, REDUCE_PARTITIONS, ShuffleKey, Status,
    StorageType, WorkerId, pb,
};
use crate::security::{Caller, are_rivals};
use crate::worker::error::RequestError;
use crate::worker::fetch::Reader;
use crate::worker::files::FileState;
use crate::worker::runs::Claim;
use crate::worker::shuffles::{ClaimError, Claimed, Shuffle};
use crate::worker::storage::{Directory, FileName, Kind, Output, Owner, Replica, Rules, Writer};
use crate::worker::worker_storage::WorkerStorage;

const SOFT_SPLIT: i32 = 0;
const USUAL_PUSH_TIMEOUT: Duration = Duration::from_secs(120);
/// A driver waits a minute for its answer, and then asks another worker.
const STORE_PATIENCE: Duration = Duration::from_secs(20);
const MAX_USER_BYTES: usize = 255;

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("the worker is shutting down")]
    Draining,
    #[error("no storage directory is healthy and has space left")]
    NoDirectory,
    #[error("partition type {0} is unknown, or not that of the shuffle's other slots")]
    PartitionType(i32),
    #[error("{0}")]
    StorageTypes(String),
    #[error("the worker has as many files as croupier.memory.limit allows")]
    TableFull,
    #[error("cannot create a directory: {0}")]
    Disk(std::io::Error),
    #[error("the worker has yet to reach its master or its remote store")]
    Starting,
    #[error("another process has this worker's name")]
    Superseded,
    #[error("{0}")]
    Store(std::io::Error),
    #[error("the shuffle or one of the slots is being removed")]
    Removed,
    #[error("another run is using this application id: give each run an id of its own")]
    InUse,
    #[error(transparent)]
    Malformed(#[from] DecodeError),
}

impl From<ClaimError> for Refusal {
    fn from(cause: ClaimError) -> Self {
        match cause {
            ClaimError::InUse => Self::InUse,
            ClaimError::TableFull => Self::TableFull,
        }
    }
}

/// Opens all of the slots or none. Those that this run has already stay as they are. `run` is what
/// the master has said of the shuffle. Earlier runs may push to any name in the `retired_epochs`.
pub async fn reserve(
    storage: &WorkerStorage,
    reader: &Reader,
    caller: &Caller,
    request: pb::ReserveSlots,
    run: pb::CurrentRun,
    retired_epochs: u32,
) -> Result<pb::ReserveSlotsResponse, RequestError> {
    let began = Instant::now();
    let outcome = open_slots(storage, reader, caller, &request, &run, retired_epochs).await;
    storage.context.metrics.reserve_time.record(began.elapsed());
    let status = match &outcome {
        Ok(()) => Status::Success,
        Err(Refusal::Draining) => Status::WorkerShutdown,
        Err(Refusal::NoDirectory) => Status::NoAvailableWorkingDir,
        Err(_) => Status::ReserveSlotsFailed,
    };
    let reason = outcome.err().map(|refusal| refusal.to_string());
    if let Some(reason) = &reason {
        tracing::info!("refused to reserve slots: {reason}");
    }
    Ok(pb::ReserveSlotsResponse {
        status: status.into(),
        reason: reason.unwrap_or_default(),
    })
}

async fn open_slots(
    storage: &WorkerStorage,
    reader: &Reader,
    caller: &Caller,
    request: &pb::ReserveSlots,
    run: &pb::CurrentRun,
    retired_epochs: u32,
) -> Result<(), Refusal> {
    if are_rivals(&run.driver, caller.driver()) {
        return Err(Refusal::InUse);
    }
    if storage.is_draining() {
        return Err(Refusal::Draining);
    }
    if ![REDUCE_PARTITIONS, MAP_PARTITIONS].contains(&request.partition_type) {
        return Err(Refusal::PartitionType(request.partition_type));
    }
    let (owner, locations) = (owner(request, caller, run)?, request.locations()?);
    let masks = locations
        .iter()
        .map(|one| one.place.available_storage_types);
    for mask in masks.chain([request.available_storage_types]) {
        StorageType::check_served(mask, storage.context.remote.is_some())
            .map_err(Refusal::StorageTypes)?;
    }
    // Checked first, so that a refusal leaves no shuffle behind.
    let names: Vec<_> = locations.iter().map(file_name).collect::<Result<_, _>>()?;
    if storage.volumes.fit().is_empty() {
        return Err(Refusal::NoDirectory);
    }
    if let Some(remote) = &storage.context.remote {
        (timeout(STORE_PATIENCE, remote.ready()).await).map_err(|_| Refusal::Starting)?;
        if remote.is_superseded() {
            return Err(Refusal::Superseded);
        }
    }
    let Claimed {
        shuffle,
        replaced,
        retired,
    } = storage.shuffles.claim(Claim {
        owner,
        caller,
        is_confirmed: !run.driver.is_empty(),
        names: &names,
    })?;
    if let Some(replaced) = replaced {
        let key = replaced.owner.shuffle_key();
        tracing::info!("shuffle {key} begins anew, so the files of its earlier run expire");
        reader.forget(&replaced);
    }
    if shuffle.owner.has_map_partitions != (request.partition_type == MAP_PARTITIONS) {
        return Err(Refusal::PartitionType(request.partition_type));
    }
    let plan = place(storage, &shuffle, &locations).await?;
    // An executor's secret shows its run. A worker that forwards its push shows none.
    let is_retired = |name: FileName| {
        (name.is_replica || !caller.is_authenticated())
            && (name.epoch < retired_epochs || retired.contains(name))
    };
    add_writers(
        storage,
        &shuffle,
        request,
        plan.into_iter().zip(&locations).collect(),
        is_retired,
    )
}

/// Gives each slot a directory. One that its disk refuses to make is replaced by another.
async fn place(
    storage: &WorkerStorage,
    shuffle: &Shuffle,
    locations: &[Location],
) -> Result<Vec<(FileName, Arc<Directory>)>, Refusal> {
    let mut tries_left = storage.volumes.all.len();
    loop {
        let (mut plan, mut directories) = (Vec::new(), Vec::new());
        for location in locations {
            let volume = storage.volumes.choose(&location.place.mount_point);
            let directory = shuffle.directory(volume.ok_or(Refusal::NoDirectory)?);
            if !directories
                .iter()
                .any(|known| Arc::ptr_eq(known, &directory))
            {
                directories.push(directory.clone());
            }
            plan.push((file_name(location)?, directory));
        }
        tries_left -= 1;
        match try_join_all(directories.iter().map(Directory::prepare)).await {
            Ok(_) => {
                let folders = directories.iter().filter_map(|one| one.folder.as_ref());
                let announce = folders.map(|one| one.announce(RetryPolicy::For(STORE_PATIENCE)));
                return try_join_all(announce)
                    .await
                    .map(|_| plan)
                    .map_err(Refusal::Store);
            }
            Err(error) if tries_left == 0 => return Err(Refusal::Disk(error)),
            Err(_) => {}
        }
    }
}

fn add_writers(
    storage: &WorkerStorage,
    shuffle: &Shuffle,
    request: &pb::ReserveSlots,
    mut plan: Vec<((FileName, Arc<Directory>), &Location)>,
    is_retired: impl Fn(FileName) -> bool,
) -> Result<(), Refusal> {
    let mut files = shuffle.files.write();
    let is_going = |name| {
        matches!(
            files.get(name),
            Some(FileState::Closing(_) | FileState::Lost)
        )
    };
    if shuffle.expired.is_raised() || plan.iter().any(|&((name, _), _)| is_going(name)) {
        return Err(Refusal::Removed);
    }
    plan.retain(|&((name, _), _)| !files.contains(name));
    if !files.has_room_for(plan.len()) {
        return Err(Refusal::TableFull);
    }
    storage
        .context
        .metrics
        .slots_allocated
        .add(plan.len() as u64);
    let names = plan.iter().map(|&((name, _), _)| (name, is_retired(name)));
    files.history.note_reserved(names);
    let mut by_replica = HashMap::<_, Arc<Rules>>::default();
    for ((name, directory), location) in plan {
        let peer = (location.peer.as_ref()).filter(|_| location.mode == Mode::Primary);
        let rules = (by_replica.entry(peer.map(|peer| &peer.worker)))
            .or_insert_with_key(|&replica| rules(storage, &shuffle.owner, request, replica).into());
        let spool = Output::spool(&storage.context, &directory);
        let writer = Writer::new(spool, name, rules.clone());
        // It answers every push with a hard split, and commits as an empty file.
        if is_retired(name) {
            writer.close();
        }
        files.set(name, FileState::Open(writer));
    }
    Ok(())
}

fn owner(
    request: &pb::ReserveSlots,
    caller: &Caller,
    run: &pb::CurrentRun,
) -> Result<Owner, DecodeError> {
    let key = ShuffleKey::new(&request.application_id, request.shuffle_id)?;
    let user = request.user.clone().unwrap_or_default();
    if user.tenant_id.len().max(user.name.len()) > MAX_USER_BYTES {
        return Err(DecodeError::Invalid("user name"));
    }
    Ok(Owner {
        application: key.app_id,
        shuffle: key.shuffle_id,
        tenant: user.tenant_id,
        user: user.name,
        driver: caller.driver().to_owned(),
        placement: run.placement,
        is_successor: false,
        has_map_partitions: request.partition_type == MAP_PARTITIONS,
    })
}

fn file_name(location: &Location) -> Result<FileName, DecodeError> {
    let number = |n: i32| u32::try_from(n).map_err(|_| DecodeError::Invalid("partition id"));
    Ok(FileName {
        partition: number(location.id)?,
        epoch: number(location.epoch)?,
        is_replica: location.mode == Mode::Replica,
    })
}

fn rules(
    storage: &WorkerStorage,
    owner: &Owner,
    request: &pb::ReserveSlots,
    replica: Option<&Arc<WorkerId>>,
) -> Rules {
    let timeout = match request.push_data_timeout {
        millis @ 1.. => Duration::from_millis(millis as u64),
        _ => USUAL_PUSH_TIMEOUT,
    };
    let (tenant, user, application) = (&owner.tenant, &owner.user, &owner.application);
    let kind = match owner.has_map_partitions {
        true => Kind::Map {
            splits: request.partition_split_enabled,
            has_segments: request.is_segment_granularity_visible,
        },
        false => Kind::Reduce,
    };
    // Flink's readers never turn to a replica.
    let replica = replica.filter(|_| kind == Kind::Reduce);
    Rules {
        kind,
        producer: (storage
            .context
            .fairness
            .producer(tenant, user, application, timeout))
        .into(),
        split_threshold: request.split_threshold.max(0) as u64,
        splits_softly: request.split_mode == SOFT_SPLIT,
        notes_maps: request.range_read_filter && kind == Kind::Reduce,
        replica: replica.map(|worker| Replica {
            worker: worker.clone(),
            timeout,
            backlog: storage.context.memory.for_replica(worker),
        }),
    }
}
