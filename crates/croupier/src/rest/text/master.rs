//! A master's older routes.

use axum::extract::State;
use croupier_celeborn::master::Master;
use croupier_celeborn::protocol::WorkerId;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Reply, Text, columns};
use crate::rest::wire::{Failure, Parameters};
use crate::rest::worker_data::WorkerData;
use crate::rest::{applications, format, masters, workers};

pub fn routes() -> OpenApiRouter<Master> {
    OpenApiRouter::new()
        .routes(routes!(master_group_info))
        .routes(routes!(worker_info))
        .routes(routes!(lost_workers))
        .routes(routes!(excluded_workers))
        .routes(routes!(shutdown_workers))
        .routes(routes!(decommission_workers))
        .routes(routes!(worker_event_info))
        .routes(routes!(application_list))
        .routes(routes!(hostnames))
        .routes(routes!(shuffle_list))
        .routes(routes!(exclude))
        .routes(routes!(send_worker_event_form))
}

/// As `/api/v1/masters`.
#[utoipa::path(get, path = "/masterGroupInfo", tag = "older", responses((status = OK, body = String)))]
async fn master_group_info(State(master): State<Master>) -> Text {
    let text = Text::titled(22, "Master Group INFO", 30);
    let Some(group) = masters::describe(&master).await else {
        return text.line(masters::SINGLE);
    };
    let leader = group
        .leader
        .map_or("leader not found".to_owned(), |leader| {
            format!("leader info: {}({})", leader.id, leader.address)
        });
    let members = group.master_commit_info.iter().map(|one| {
        format!(
            "id: \"{}\" address: \"{}\" clientAddress: \"{}\" startupRole: {} commitIndex: {}",
            one.id, one.address, one.client_address, one.start_up_role, one.commit_index
        )
    });
    (text.lines([
        format!("group id: {}", group.group_id),
        leader,
        String::new(),
    ]))
    .lines(members)
}

/// The `workers` of `/api/v1/workers`.
#[utoipa::path(get, path = "/workerInfo", tag = "older", responses((status = OK, body = String)))]
async fn worker_info(master: State<Master>) -> Reply {
    let workers = workers::get_workers(master).await?.0.workers.into_iter();
    Ok(workers.fold(Text::titled(22, "Workers Info in Master", 25), Text::worker))
}

/// The `lostWorkers` of `/api/v1/workers`.
#[utoipa::path(get, path = "/lostWorkers", tag = "older", responses((status = OK, body = String)))]
async fn lost_workers(State(master): State<Master>) -> Reply {
    let lost = workers::brief_lists(&master).await?.lost_workers;
    Ok(Text::titled(23, "Lost Workers in Master", 24).dated(lost))
}

/// The `excludedWorkers` of `/api/v1/workers`.
#[utoipa::path(get, path = "/excludedWorkers", tag = "older", responses((status = OK, body = String)))]
async fn excluded_workers(State(master): State<Master>) -> Reply {
    let workers = workers::brief_lists(&master).await?.excluded_workers;
    Ok(Text::titled(21, "Excluded Workers in Master", 22).lines(names(workers)))
}

/// The `shutdownWorkers` of `/api/v1/workers`.
#[utoipa::path(get, path = "/shutdownWorkers", tag = "older", responses((status = OK, body = String)))]
async fn shutdown_workers(State(master): State<Master>) -> Reply {
    let workers = workers::brief_lists(&master).await?.shutdown_workers;
    Ok(Text::titled(21, "Shutdown Workers in Master", 22).lines(names(workers)))
}

/// The `decommissioningWorkers` of `/api/v1/workers`.
#[utoipa::path(get, path = "/decommissionWorkers", tag = "older", responses((status = OK, body = String)))]
async fn decommission_workers(State(master): State<Master>) -> Reply {
    let workers = workers::brief_lists(&master).await?.decommissioning_workers;
    Ok(Text::titled(21, "Decommission Workers in Master", 22).lines(names(workers)))
}

fn names(workers: Vec<WorkerData>) -> impl Iterator<Item = String> {
    workers.into_iter().map(|worker| worker.id.name())
}

/// As `/api/v1/workers/events`.
#[utoipa::path(get, path = "/workerEventInfo", tag = "older", responses((status = OK, body = String)))]
async fn worker_event_info(master: State<Master>) -> Reply {
    let events = workers::get_worker_events(master).await?.0.worker_events;
    let lines = events.iter().map(|one| {
        let (kind, time) = (one.event.event_type, one.event.event_time);
        let event = format!("WorkerEventInfo{{eventType={kind}, eventStartTime={time}}}");
        columns(&one.worker.id.name(), 50, event)
    });
    Ok(Text::titled(23, "Workers Event in Master", 24).lines(lines))
}

/// As `/api/v1/applications`.
#[utoipa::path(get, path = "/applications", tag = "older", responses((status = OK, body = String)))]
async fn application_list(master: State<Master>) -> Reply {
    let mut all = applications::get_applications(master).await?.0.applications;
    all.sort_by_key(|one| one.last_heartbeat_timestamp);
    Ok(super::application_list(all.iter().map(|one| {
        let date = one
            .last_heartbeat_timestamp
            .map_or("None".to_owned(), format::date);
        columns(&one.app_id, 40, date)
    })))
}

/// As `/api/v1/applications/hostnames`.
#[utoipa::path(get, path = "/hostnames", tag = "older", responses((status = OK, body = String)))]
async fn hostnames(master: State<Master>) -> Reply {
    let hosts = applications::get_application_host_names(master)
        .await?
        .0
        .hostnames;
    Ok(Text::titled(17, "LifecycleManager Hostname List", 22).lines(hosts))
}

/// As `/api/v1/shuffles`.
#[utoipa::path(get, path = "/shuffle", tag = "older", responses((status = OK, body = String)))]
async fn shuffle_list(master: State<Master>) -> Reply {
    Ok(super::shuffle_list(
        applications::get_shuffles(master).await?.0.shuffle_ids,
    ))
}

/// Workers are written `HOST:RPC:PUSH:FETCH:REPLICATE`, with commas between them.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default)]
struct ExcludeForm {
    add: String,
    remove: String,
}

/// As `/api/v1/workers/exclude`.
#[utoipa::path(post, path = "/exclude", tag = "older", responses((status = OK, body = String)),
    request_body(content = ExcludeForm, content_type = "application/x-www-form-urlencoded"))]
async fn exclude(State(master): State<Master>, Parameters(form): Parameters<ExcludeForm>) -> Reply {
    let message = workers::exclude(&master, &ids(&form.add)?, &ids(&form.remove)?).await?;
    Ok(Text::titled(28, "Add/Remove Excluded Workers  Manually", 29).line(message))
}

#[derive(Deserialize, ToSchema)]
struct WorkerEventForm {
    #[serde(rename = "type")]
    kind: String,
    /// Each as `HOST:RPC:PUSH:FETCH:REPLICATE`, with commas between them.
    workers: String,
}

/// As `/api/v1/workers/events`.
#[utoipa::path(post, path = "/sendWorkerEvent", tag = "older", responses((status = OK, body = String)),
    request_body(content = WorkerEventForm, content_type = "application/x-www-form-urlencoded"))]
async fn send_worker_event_form(
    State(master): State<Master>,
    Parameters(form): Parameters<WorkerEventForm>,
) -> Reply {
    let message = workers::order(&master, &form.kind, &ids(&form.workers)?).await?;
    Ok(Text::titled(28, "Handle Worker Event", 29).line(message))
}

fn ids(list: &str) -> Result<Vec<WorkerId>, Failure> {
    let names = list
        .split(',')
        .map(str::trim)
        .filter(|name| !name.is_empty());
    let malformed = |name| format!("expected HOST:RPC:PUSH:FETCH:REPLICATE, found {name:?}");
    (names.map(|name| {
        name.parse()
            .map_err(|_| Failure::bad_request(malformed(name)))
    }))
    .collect()
}
