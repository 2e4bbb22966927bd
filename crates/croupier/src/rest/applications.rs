//! A master's routes for applications and their shuffles.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::extract::State;
use croupier_celeborn::master::Master;
use croupier_celeborn::protocol::ShuffleKey;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::format::{list, remark};
use super::wire::{Body, Failure, HandleResponse, Reply, done};

/// Each is a change of its own in the log, and all must fit in a connection's time.
const MAX_DELETIONS: usize = 256;

pub fn routes() -> OpenApiRouter<Master> {
    OpenApiRouter::new()
        .routes(routes!(get_applications))
        .routes(routes!(get_applications_info))
        .routes(routes!(get_application_host_names))
        .routes(routes!(delete_apps))
        .routes(routes!(revise_lost_shuffles))
        .routes(routes!(get_shuffles))
        .routes(routes!(unregister_shuffles))
}

#[derive(Serialize, ToSchema)]
pub struct ApplicationsHeartbeatResponse {
    pub applications: Vec<ApplicationHeartbeatData>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApplicationHeartbeatData {
    pub app_id: String,
    /// Milliseconds since 1970. Null unless the present leader has heard from it.
    pub last_heartbeat_timestamp: Option<i64>,
}

/// Lists the running applications.
#[utoipa::path(get, path = "/api/v1/applications", tag = "v1",
    responses((status = OK, body = ApplicationsHeartbeatResponse)))]
pub async fn get_applications(
    State(master): State<Master>,
) -> Reply<ApplicationsHeartbeatResponse> {
    let all = master.applications().await?.into_iter();
    let applications = Vec::from_iter(all.map(|one| ApplicationHeartbeatData {
        app_id: one.id,
        last_heartbeat_timestamp: one.heard_at,
    }));
    Ok(Json(ApplicationsHeartbeatResponse { applications }))
}

#[derive(Serialize, ToSchema)]
struct ApplicationInfoResponse {
    applications: Vec<ApplicationInfo>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ApplicationInfo {
    app_id: String,
    user_identifier: String,
    extra_info: BTreeMap<String, String>,
    /// Milliseconds since 1970.
    registration_time: i64,
}

/// Lists what the running applications have said of themselves.
#[utoipa::path(get, path = "/api/v1/applications/info", tag = "v1",
    responses((status = OK, body = ApplicationInfoResponse)))]
async fn get_applications_info(State(master): State<Master>) -> Reply<ApplicationInfoResponse> {
    let all = master.applications().await?.into_iter();
    let applications = Vec::from_iter(all.filter_map(|one| {
        let registration = one.registration?;
        Some(ApplicationInfo {
            app_id: one.id,
            user_identifier: one.user.unwrap_or_default().key(),
            extra_info: registration.extra_info,
            registration_time: registration.time,
        })
    }));
    Ok(Json(ApplicationInfoResponse { applications }))
}

#[derive(Serialize, ToSchema)]
pub struct HostnamesResponse {
    pub hostnames: Vec<String>,
}

/// Lists the hosts of the running applications' drivers.
#[utoipa::path(get, path = "/api/v1/applications/hostnames", tag = "v1",
    responses((status = OK, body = HostnamesResponse)))]
pub async fn get_application_host_names(State(master): State<Master>) -> Reply<HostnamesResponse> {
    let all = master.applications().await?.into_iter();
    let hosts = BTreeSet::from_iter(all.filter_map(|one| Some(one.registration?.host)));
    let hostnames = hosts.into_iter().filter(|host| !host.is_empty()).collect();
    Ok(Json(HostnamesResponse { hostnames }))
}

#[derive(Deserialize, ToSchema)]
struct DeleteAppsRequest {
    apps: Vec<String>,
}

/// Has workers delete the shuffles of applications. One whose driver still runs is listed again.
#[utoipa::path(post, path = "/api/v1/applications/delete_apps", tag = "v1", request_body = DeleteAppsRequest,
    responses((status = OK, body = HandleResponse)))]
async fn delete_apps(
    State(master): State<Master>,
    Body(DeleteAppsRequest { apps }): Body<DeleteAppsRequest>,
) -> Reply<HandleResponse> {
    if apps.len() > MAX_DELETIONS {
        return Err(Failure::bad_request(format!(
            "apps: expected at most {MAX_DELETIONS}"
        )));
    }
    let (mut ended, mut unknown, mut alive) = (Vec::new(), Vec::new(), Vec::new());
    for id in &apps {
        let outcome = master.end_application(id).await?;
        alive.extend(outcome.may_return.then_some(id));
        match outcome.was_running {
            true => ended.push(id),
            false => unknown.push(id),
        }
    }
    let alive = remark("Their drivers may still run, and register again:", &alive);
    let (ended, unknown) = (list(ended), remark("Not running:", &unknown));
    done(format!(
        "deleted shuffles of app [{ended}].{alive}{unknown}"
    ))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ShufflesRequest {
    app_id: String,
    shuffle_ids: Vec<i32>,
}

impl ShufflesRequest {
    fn keys(&self) -> Result<Vec<ShuffleKey>, Failure> {
        if self.shuffle_ids.is_empty() {
            return Err(Failure::bad_request("shuffleIds: expected at least one"));
        }
        let keys = self
            .shuffle_ids
            .iter()
            .map(|&id| ShuffleKey::new(&self.app_id, id));
        Ok(keys.collect::<Result<_, _>>()?)
    }
}

/// Registers shuffles again, which saves what workers have not deleted yet.
#[utoipa::path(post, path = "/api/v1/applications/revise_lost_shuffles", tag = "v1",
    request_body = ShufflesRequest, responses((status = OK, body = HandleResponse)))]
async fn revise_lost_shuffles(
    State(master): State<Master>,
    Body(request): Body<ShufflesRequest>,
) -> Reply<HandleResponse> {
    let keys = list(request.keys()?);
    let known = master
        .revise_shuffles(&request.app_id, &request.shuffle_ids)
        .await?;
    done(format!(
        "Revised shuffles {keys}.{}",
        remark("Not lost:", &known)
    ))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShufflesResponse {
    /// Each as `APPLICATION-SHUFFLE`.
    pub shuffle_ids: Vec<String>,
}

/// Lists the shuffles whose data is kept.
#[utoipa::path(get, path = "/api/v1/shuffles", tag = "v1", responses((status = OK, body = ShufflesResponse)))]
pub async fn get_shuffles(State(master): State<Master>) -> Reply<ShufflesResponse> {
    let shuffle_ids = master
        .shuffles()
        .await?
        .iter()
        .map(ShuffleKey::to_string)
        .collect();
    Ok(Json(ShufflesResponse { shuffle_ids }))
}

/// Has workers delete shuffles.
#[utoipa::path(post, path = "/api/v1/shuffles/unregister", tag = "v1", request_body = ShufflesRequest,
    responses((status = OK, body = HandleResponse)))]
async fn unregister_shuffles(
    State(master): State<Master>,
    Body(request): Body<ShufflesRequest>,
) -> Reply<HandleResponse> {
    let keys = list(request.keys()?);
    let unknown = master
        .unregister_shuffles(&request.app_id, &request.shuffle_ids)
        .await?;
    done(format!(
        "Unregistered shuffles {keys}.{}",
        remark("Not registered:", &unknown)
    ))
}
