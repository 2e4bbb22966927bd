//! A master's routes for its workers.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::extract::State;
use croupier_celeborn::master::{Master, Standing};
use croupier_celeborn::protocol::{self, pb};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::format::{list, remark};
use super::wire::{Body, Failure, HandleResponse, Reply, choice, done, number, or_empty};
use super::worker_data::{EVENTS, WorkerData, WorkerId, WorkerTimestampData, event_name};

const UNKNOWN: &str = "Unknown workers";

pub fn routes() -> OpenApiRouter<Master> {
    OpenApiRouter::new()
        .routes(routes!(get_workers))
        .routes(routes!(exclude_worker))
        .routes(routes!(remove_workers_unavailable_info))
        .routes(routes!(get_worker_events, send_worker_event))
        .routes(routes!(update_interruption_notice))
        .routes(routes!(get_workers_topology))
}

#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkersResponse {
    /// All that have not gone, whether or not they get slots.
    pub workers: Vec<WorkerData>,
    /// Those that have gone, the earliest first.
    pub lost_workers: Vec<WorkerTimestampData>,
    pub excluded_workers: Vec<WorkerData>,
    pub manual_excluded_workers: Vec<WorkerData>,
    pub shutdown_workers: Vec<WorkerData>,
    /// With those that are idle, or have gone after they were drained.
    pub decommissioning_workers: Vec<WorkerData>,
}

/// Lists the workers.
#[utoipa::path(get, path = "/api/v1/workers", tag = "v1", responses((status = OK, body = WorkersResponse)))]
pub async fn get_workers(State(master): State<Master>) -> Reply<WorkersResponse> {
    lists(&master, true).await.map(Json)
}

/// The lists without what each worker stores.
pub async fn brief_lists(master: &Master) -> Result<WorkersResponse, Failure> {
    lists(master, false).await
}

async fn lists(master: &Master, with_consumption: bool) -> Result<WorkersResponse, Failure> {
    use Standing::{Decommissioned, Decommissioning, Excluded, Idle, Stopping};
    let mut exclusions = BTreeSet::from_iter(master.exclusions().await?);
    let mut reply = WorkersResponse::default();
    for mut details in master.workers(with_consumption).await? {
        let (standing, gone_at) = (std::mem::take(&mut details.standing), details.gone_at);
        let is = |one: Standing| one.name() == standing;
        let worker = WorkerData::from(details);
        let is_excluded_manually = exclusions.remove(&worker.id.checked()?);
        let is_drained = [Decommissioning, Idle, Decommissioned].into_iter().any(is);
        for (belongs, list) in [
            (is_excluded_manually, &mut reply.manual_excluded_workers),
            (
                is_excluded_manually || is(Excluded),
                &mut reply.excluded_workers,
            ),
            (is(Stopping), &mut reply.shutdown_workers),
            (is_drained, &mut reply.decommissioning_workers),
        ] {
            list.extend(belongs.then(|| worker.clone()));
        }
        match gone_at {
            Some(timestamp) => reply
                .lost_workers
                .push(WorkerTimestampData { worker, timestamp }),
            None => reply.workers.push(worker),
        }
    }
    for list in [
        &mut reply.manual_excluded_workers,
        &mut reply.excluded_workers,
    ] {
        list.extend(exclusions.iter().map(WorkerData::from));
    }
    reply.lost_workers.sort_by_key(|lost| lost.timestamp);
    Ok(reply)
}

#[derive(Deserialize, ToSchema)]
struct ExcludeWorkerRequest {
    #[serde(default, deserialize_with = "or_empty")]
    add: Vec<WorkerId>,
    #[serde(default, deserialize_with = "or_empty")]
    remove: Vec<WorkerId>,
}

/// Gives no more slots to some workers, and gives them to others again.
#[utoipa::path(post, path = "/api/v1/workers/exclude", tag = "v1", request_body = ExcludeWorkerRequest,
    responses((status = OK, body = HandleResponse)))]
async fn exclude_worker(
    State(master): State<Master>,
    Body(request): Body<ExcludeWorkerRequest>,
) -> Reply<HandleResponse> {
    done(exclude(&master, &checked(&request.add)?, &checked(&request.remove)?).await?)
}

/// Returns what to tell the operator.
pub async fn exclude(
    master: &Master,
    add: &[protocol::WorkerId],
    remove: &[protocol::WorkerId],
) -> Result<String, Failure> {
    let unknown = remark(UNKNOWN, &master.exclude_workers(add, remove).await?);
    let (add, remove) = (list(add), list(remove));
    Ok(format!(
        "Excluded workers add {add} and remove {remove} successfully.{unknown}"
    ))
}

#[derive(Deserialize, ToSchema)]
struct RemoveWorkersUnavailableInfoRequest {
    #[serde(default, deserialize_with = "or_empty")]
    workers: Vec<WorkerId>,
}

/// Takes workers that have gone off the lists.
#[utoipa::path(post, path = "/api/v1/workers/remove_unavailable", tag = "v1",
    request_body = RemoveWorkersUnavailableInfoRequest,
    responses((status = OK, body = HandleResponse)))]
async fn remove_workers_unavailable_info(
    State(master): State<Master>,
    Body(request): Body<RemoveWorkersUnavailableInfoRequest>,
) -> Reply<HandleResponse> {
    let ids = checked(&request.workers)?;
    let kept = master.forget_workers(&ids).await?;
    let (count, kept) = (ids.len() - kept.len(), remark("Not among the lost:", &kept));
    done(format!(
        "Removed {count} of the lost workers successfully.{kept}"
    ))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkerEventsResponse {
    pub worker_events: Vec<WorkerEventData>,
}

#[derive(Serialize, ToSchema)]
pub struct WorkerEventData {
    pub worker: WorkerData,
    pub event: WorkerEventInfoData,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkerEventInfoData {
    pub event_type: &'static str,
    pub event_time: i64,
}

/// Lists the orders that workers have yet to carry out.
#[utoipa::path(get, path = "/api/v1/workers/events", tag = "v1",
    responses((status = OK, body = WorkerEventsResponse)))]
pub async fn get_worker_events(State(master): State<Master>) -> Reply<WorkerEventsResponse> {
    let workers = master.workers(false).await?.into_iter();
    let ordered = workers.filter(|one| one.event() != pb::WorkerEvent::None);
    let events = ordered.map(|one| WorkerEventData {
        event: WorkerEventInfoData {
            event_type: event_name(one.event()),
            event_time: one.event_at,
        },
        worker: one.into(),
    });
    let worker_events = events.collect();
    Ok(Json(WorkerEventsResponse { worker_events }))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct SendWorkerEventRequest {
    /// `DECOMMISSION`, `DECOMMISSIONTHENIDLE`, `RECOMMISSION`, `GRACEFUL`, `IMMEDIATELY` or `NONE`.
    event_type: String,
    workers: Vec<WorkerId>,
}

/// Gives workers an order with their next heartbeats.
#[utoipa::path(post, path = "/api/v1/workers/events", tag = "v1", request_body = SendWorkerEventRequest,
    responses((status = OK, body = HandleResponse)))]
async fn send_worker_event(
    State(master): State<Master>,
    Body(request): Body<SendWorkerEventRequest>,
) -> Reply<HandleResponse> {
    done(order(&master, &request.event_type, &checked(&request.workers)?).await?)
}

/// Returns what to tell the operator.
pub async fn order(
    master: &Master,
    event: &str,
    ids: &[protocol::WorkerId],
) -> Result<String, Failure> {
    let event = choice("the event's type", event, &EVENTS)?;
    if ids.is_empty() {
        return Err(Failure::bad_request("workers: expected at least one"));
    }
    let unknown = master.order_workers(ids, event).await?;
    if unknown.len() == ids.len() {
        let message = format!("None of the workers are known: {}", list(unknown));
        return Err(Failure::bad_request(message));
    }
    let (event, unknown) = (event_name(event), remark(UNKNOWN, &unknown));
    Ok(format!(
        "handle {event} for {} successfully.{unknown}",
        list(ids)
    ))
}

#[derive(Deserialize, ToSchema)]
struct UpdateInterruptionNoticeRequest {
    #[serde(default, deserialize_with = "or_empty")]
    workers: Vec<WorkerInterruptionNotice>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct WorkerInterruptionNotice {
    worker_id: WorkerId,
    #[serde(deserialize_with = "number")]
    interruption_timestamp: i64,
}

/// Replaces the notices of when workers' machines will go. They do not affect placement.
#[utoipa::path(put, path = "/api/v1/workers/updateInterruptionNotice", tag = "v1",
    request_body = UpdateInterruptionNoticeRequest, responses((status = OK, body = HandleResponse)))]
async fn update_interruption_notice(
    State(master): State<Master>,
    Body(request): Body<UpdateInterruptionNoticeRequest>,
) -> Reply<HandleResponse> {
    let times = (request.workers.iter())
        .map(|one| Ok((one.worker_id.checked()?, one.interruption_timestamp)))
        .collect::<Result<Vec<_>, Failure>>()?;
    let unknown = remark(UNKNOWN, &master.set_interruptions(&times).await?);
    done(format!("updateInterruptionNotice successful.{unknown}"))
}

#[derive(Serialize, ToSchema)]
struct TopologyResponse {
    topologies: Vec<TopologyInfo>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct TopologyInfo {
    network_location: String,
    workers: Vec<String>,
}

/// Lists the workers by rack.
#[utoipa::path(get, path = "/api/v1/workers/topology", tag = "v1",
    responses((status = OK, body = TopologyResponse)))]
async fn get_workers_topology(State(master): State<Master>) -> Reply<TopologyResponse> {
    let mut racks = BTreeMap::<_, Vec<_>>::new();
    for worker in brief_lists(&master).await?.workers {
        (racks.entry(worker.network_location).or_default()).push(worker.id.name());
    }
    let topologies = racks
        .into_iter()
        .map(|(network_location, workers)| TopologyInfo {
            network_location,
            workers,
        });
    let topologies = topologies.collect();
    Ok(Json(TopologyResponse { topologies }))
}

fn checked(ids: &[WorkerId]) -> Result<Vec<protocol::WorkerId>, Failure> {
    ids.iter().map(WorkerId::checked).collect()
}
