//! A worker's routes.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::extract::State;
use croupier_celeborn::master::Standing;
use croupier_celeborn::member::Member;
use croupier_celeborn::protocol::WorkerId;
use croupier_celeborn::protocol::pb::WorkerEvent;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::applications::ShufflesResponse;
use super::wire::{Body, Failure, HandleResponse, Reply, choice, done, or_empty};
use super::worker_data::{WorkerData, WorkerTimestampData, event_name};

/// A worker may have millions, and each takes some 300 bytes here.
const MAX_PARTITIONS: usize = 20_000;
/// `None` asks for a worker's usual way to stop.
const EXITS: [(&str, WorkerEvent); 4] = [
    ("Decommission", WorkerEvent::Decommission),
    ("Graceful", WorkerEvent::Graceful),
    ("Immediately", WorkerEvent::Immediately),
    ("None", WorkerEvent::Graceful),
];

pub fn routes() -> OpenApiRouter<Member> {
    OpenApiRouter::new()
        .routes(routes!(get_worker_info))
        .routes(routes!(unavailable_peers))
        .routes(routes!(worker_exit))
        .routes(routes!(get_application_list))
        .routes(routes!(get_shuffles))
        .routes(routes!(get_shuffle_partitions))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkerInfoResponse {
    #[serde(flatten)]
    pub worker: WorkerData,
    /// Whether a master answered its last heartbeat.
    pub is_registered: bool,
    /// Whether it has stopped taking new data.
    pub is_shutdown: bool,
    /// Whether it is waiting for its shuffles to expire.
    pub is_decommissioning: bool,
}

/// Describes this worker.
#[utoipa::path(get, path = "/api/v1/workers", tag = "v1", responses((status = OK, body = WorkerInfoResponse)))]
pub async fn get_worker_info(State(member): State<Member>) -> Json<WorkerInfoResponse> {
    Json(WorkerInfoResponse {
        worker: member.details().into(),
        is_registered: member.is_in_touch(),
        is_shutdown: member.standing() != Standing::Available,
        is_decommissioning: member.standing() == Standing::Decommissioning,
    })
}

#[derive(Serialize, ToSchema)]
pub struct UnAvailablePeersResponse {
    pub peers: Vec<WorkerTimestampData>,
}

/// Lists the workers that this one has failed to reach with replicas, in the last minute.
#[utoipa::path(get, path = "/api/v1/workers/unavailable_peers", tag = "v1",
    responses((status = OK, body = UnAvailablePeersResponse)))]
pub async fn unavailable_peers(State(member): State<Member>) -> Json<UnAvailablePeersResponse> {
    let failures = member.data().unreachable_peers().into_iter();
    let peers = Vec::from_iter(failures.map(|(id, timestamp)| WorkerTimestampData {
        worker: (&id).into(),
        timestamp,
    }));
    Json(UnAvailablePeersResponse { peers })
}

#[derive(Deserialize, ToSchema)]
pub struct WorkerExitRequest {
    /// `DECOMMISSION`, `GRACEFUL` or `IMMEDIATELY`. By default `GRACEFUL`.
    #[serde(rename = "type", default, deserialize_with = "or_empty")]
    kind: String,
}

/// Has this worker exit.
#[utoipa::path(post, path = "/api/v1/workers/exit", tag = "v1", request_body = WorkerExitRequest,
    responses((status = OK, body = HandleResponse)))]
pub async fn worker_exit(
    State(member): State<Member>,
    Body(request): Body<WorkerExitRequest>,
) -> Reply<HandleResponse> {
    let event = match request.kind.as_str() {
        "" => WorkerEvent::Graceful,
        word => choice("type", word, &EXITS)?,
    };
    member.order(event).await.map_err(Failure::internal)?;
    done(format!(
        "Exit worker by {} triggered: {}",
        event_name(event),
        member.id()
    ))
}

#[derive(Serialize, ToSchema)]
pub struct ApplicationsResponse {
    pub applications: Vec<String>,
}

/// Lists the applications that have slots or files here.
#[utoipa::path(get, path = "/api/v1/applications", tag = "v1",
    responses((status = OK, body = ApplicationsResponse)))]
pub async fn get_application_list(State(member): State<Member>) -> Json<ApplicationsResponse> {
    let ids = member
        .data()
        .shuffles()
        .into_iter()
        .map(|one| one.key.app_id);
    let applications = BTreeSet::from_iter(ids).into_iter().collect();
    Json(ApplicationsResponse { applications })
}

/// Lists the shuffles that have slots or files here.
#[utoipa::path(get, path = "/api/v1/shuffles", tag = "v1", responses((status = OK, body = ShufflesResponse)))]
pub async fn get_shuffles(State(member): State<Member>) -> Json<ShufflesResponse> {
    let keys = BTreeSet::from_iter(member.data().shuffles().into_iter().map(|one| one.key));
    let shuffle_ids = keys.iter().map(ToString::to_string).collect();
    Json(ShufflesResponse { shuffle_ids })
}

/// By shuffle, and within that by `PARTITION-EPOCH`.
#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShufflePartitionsResponse {
    pub primary_partitions: BTreeMap<String, BTreeMap<String, PartitionLocationData>>,
    pub replica_partitions: BTreeMap<String, BTreeMap<String, PartitionLocationData>>,
    /// Whether there are more than these 20,000.
    pub is_truncated: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PartitionLocationData {
    pub id_epoch: String,
    pub host_and_ports: String,
    pub mode: &'static str,
    /// Where a primary's replica is.
    pub peer: Option<String>,
    pub storage: &'static str,
}

/// Lists the slots that are reserved here and not yet committed.
#[utoipa::path(get, path = "/api/v1/shuffles/partitions", tag = "v1",
    responses((status = OK, body = ShufflePartitionsResponse)))]
pub async fn get_shuffle_partitions(
    State(member): State<Member>,
) -> Json<ShufflePartitionsResponse> {
    let slots = member.data().list_open_slots(MAX_PARTITIONS + 1);
    let mut reply = ShufflePartitionsResponse {
        is_truncated: slots.len() > MAX_PARTITIONS,
        ..Default::default()
    };
    for slot in slots.into_iter().take(MAX_PARTITIONS) {
        let (mode, shuffles) = match slot.is_replica {
            true => ("REPLICA", &mut reply.replica_partitions),
            false => ("PRIMARY", &mut reply.primary_partitions),
        };
        let location = PartitionLocationData {
            id_epoch: format!("{}-{}", slot.partition, slot.epoch),
            host_and_ports: host_and_ports(member.id()),
            mode,
            peer: slot.replica.as_deref().map(host_and_ports),
            storage: slot.storage.name(),
        };
        let locations = shuffles.entry(slot.shuffle_key).or_default();
        locations.insert(location.id_epoch.clone(), location);
    }
    Json(reply)
}

fn host_and_ports(id: &WorkerId) -> String {
    let (host, [rpc, push, fetch, replicate]) = (&id.host, id.ports());
    format!("host-rpcPort-pushPort-fetchPort-replicatePort:{host}-{rpc}-{push}-{fetch}-{replicate}")
}
