//! A worker's older routes.

use axum::extract::State;
use croupier_celeborn::member::Member;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Reply, Text};
use crate::rest::member::{self, WorkerExitRequest};
use crate::rest::wire::{Body, Parameters};

pub fn routes() -> OpenApiRouter<Member> {
    OpenApiRouter::new()
        .routes(routes!(worker_info))
        .routes(routes!(is_registered))
        .routes(routes!(is_shutdown))
        .routes(routes!(is_decommissioning))
        .routes(routes!(application_list))
        .routes(routes!(shuffle_list))
        .routes(routes!(list_partition_location_info))
        .routes(routes!(unavailable_peer_list))
        .routes(routes!(exit))
}

/// As `/api/v1/workers`.
#[utoipa::path(get, path = "/workerInfo", tag = "older", responses((status = OK, body = String)))]
async fn worker_info(worker: State<Member>) -> Text {
    let info = member::get_worker_info(worker).await.0;
    Text::titled(22, "WorkerInfo of Worker", 27).worker(info.worker)
}

/// The `isRegistered` of `/api/v1/workers`.
#[utoipa::path(get, path = "/isRegistered", tag = "older", responses((status = OK, body = String)))]
async fn is_registered(worker: State<Member>) -> Text {
    let info = member::get_worker_info(worker).await.0;
    Text::titled(25, "Worker Registered", 26).line(info.is_registered)
}

/// The `isShutdown` of `/api/v1/workers`.
#[utoipa::path(get, path = "/isShutdown", tag = "older", responses((status = OK, body = String)))]
async fn is_shutdown(worker: State<Member>) -> Text {
    let info = member::get_worker_info(worker).await.0;
    Text::titled(25, "Worker Shutdown", 26).line(info.is_shutdown)
}

/// The `isDecommissioning` of `/api/v1/workers`.
#[utoipa::path(get, path = "/isDecommissioning", tag = "older", responses((status = OK, body = String)))]
async fn is_decommissioning(worker: State<Member>) -> Text {
    let info = member::get_worker_info(worker).await.0;
    Text::titled(25, "Worker Decommission", 26).line(info.is_decommissioning)
}

/// As `/api/v1/applications`.
#[utoipa::path(get, path = "/applications", tag = "older", responses((status = OK, body = String)))]
async fn application_list(worker: State<Member>) -> Text {
    super::application_list(member::get_application_list(worker).await.0.applications)
}

/// As `/api/v1/shuffles`.
#[utoipa::path(get, path = "/shuffle", tag = "older", responses((status = OK, body = String)))]
async fn shuffle_list(worker: State<Member>) -> Text {
    super::shuffle_list(member::get_shuffles(worker).await.0.shuffle_ids)
}

/// As `/api/v1/shuffles/partitions`.
#[utoipa::path(get, path = "/listPartitionLocationInfo", tag = "older", responses((status = OK, body = String)))]
async fn list_partition_location_info(worker: State<Member>) -> Text {
    let all = member::get_shuffle_partitions(worker).await.0;
    let shuffles = all.primary_partitions.iter().chain(&all.replica_partitions);
    let lines = shuffles.flat_map(|(key, locations)| {
        locations.values().map(move |one| {
            let peer = one.peer.as_deref().unwrap_or("empty");
            format!(
                "{key} id-epoch:{} {} mode:{} peer:({peer}) storage:{}",
                one.id_epoch, one.host_and_ports, one.mode, one.storage
            )
        })
    });
    (Text::titled(20, "Partition Location Info", 25).lines(lines))
        .lines(all.is_truncated.then_some("and more"))
}

/// As `/api/v1/workers/unavailable_peers`.
#[utoipa::path(get, path = "/unavailablePeers", tag = "older", responses((status = OK, body = String)))]
async fn unavailable_peer_list(worker: State<Member>) -> Text {
    let peers = member::unavailable_peers(worker).await.0.peers;
    Text::titled(20, "Unavailable Peers of Worker", 21).dated(peers)
}

/// As `/api/v1/workers/exit`.
#[utoipa::path(post, path = "/exit", tag = "older", responses((status = OK, body = String)),
    request_body(content = WorkerExitRequest, content_type = "application/x-www-form-urlencoded"))]
async fn exit(worker: State<Member>, Parameters(form): Parameters<WorkerExitRequest>) -> Reply {
    let outcome = member::worker_exit(worker.clone(), Body(form)).await?.0;
    let text = Text::titled(28, "Exit Worker", 29).line(outcome.message);
    Ok(text.worker(worker.details().into()))
}
