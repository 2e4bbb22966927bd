//! The routes about the process itself, which both roles have.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use tracing::level_filters::LevelFilter;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::wire::{Body, Failure, HandleResponse, Parameters, Reply, choice, done};
use crate::daemon::Daemon;

/// Log4j's names.
const LEVELS: [(&str, LevelFilter); 7] = [
    ("FATAL", LevelFilter::ERROR),
    ("ERROR", LevelFilter::ERROR),
    ("WARN", LevelFilter::WARN),
    ("INFO", LevelFilter::INFO),
    ("DEBUG", LevelFilter::DEBUG),
    ("TRACE", LevelFilter::TRACE),
    ("ALL", LevelFilter::TRACE),
];

pub fn routes() -> OpenApiRouter<Arc<Daemon>> {
    OpenApiRouter::new()
        .routes(routes!(get_conf))
        .routes(routes!(get_logger, set_logger))
        .routes(routes!(get_thread_dump))
        .routes(routes!(get_container_info))
}

#[derive(Serialize, ToSchema)]
pub struct ConfResponse {
    pub configs: Vec<ConfigData>,
}

#[derive(Serialize, ToSchema)]
pub struct ConfigData {
    pub name: String,
    pub value: String,
}

/// Lists the settings in force, without secrets.
#[utoipa::path(get, path = "/api/v1/conf", tag = "v1", responses((status = OK, body = ConfResponse)))]
pub async fn get_conf(State(daemon): State<Arc<Daemon>>) -> Json<ConfResponse> {
    let configs = Vec::from_iter(
        daemon
            .effective_settings()
            .into_iter()
            .map(|one| ConfigData {
                name: one.key,
                value: one.value,
            }),
    );
    Json(ConfResponse { configs })
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct LoggerQuery {
    /// By default the root logger, whose name is empty.
    name: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct LoggerInfos {
    loggers: Vec<LoggerInfo>,
}

#[derive(Deserialize, Serialize, ToSchema)]
struct LoggerInfo {
    name: String,
    /// `ERROR`, `WARN`, `INFO`, `DEBUG` or `TRACE`.
    level: String,
}

/// Gives the log level. There is one for the whole process.
#[utoipa::path(get, path = "/api/v1/loggers", tag = "v1", params(LoggerQuery),
    responses((status = OK, body = LoggerInfos)))]
async fn get_logger(
    State(daemon): State<Arc<Daemon>>,
    Parameters(query): Parameters<LoggerQuery>,
) -> Json<LoggerInfos> {
    let loggers = vec![LoggerInfo {
        name: query.name.unwrap_or_default(),
        level: level_name(daemon.log.level()),
    }];
    Json(LoggerInfos { loggers })
}

/// Sets the log level of the whole process, until it restarts.
#[utoipa::path(post, path = "/api/v1/loggers", tag = "v1", request_body = LoggerInfo,
    responses((status = OK, body = HandleResponse)))]
async fn set_logger(
    State(daemon): State<Arc<Daemon>>,
    Body(LoggerInfo { name, level }): Body<LoggerInfo>,
) -> Reply<HandleResponse> {
    // A script that quietens one of Celeborn's libraries does not mean to quieten everything.
    if !matches!(name.as_str(), "" | "root" | "croupier")
        && !name.starts_with("org.apache.celeborn")
    {
        let message = format!("there is no logger {name:?}; `root` sets the level of the process");
        return Err(Failure::bad_request(message));
    }
    let level = choice("level", &level, &LEVELS)?;
    let (before, after) = (level_name(daemon.log.set_level(level)), level_name(level));
    done(format!(
        "Set the level of the whole process from `{before}` to `{after}`."
    ))
}

fn level_name(level: LevelFilter) -> String {
    level.to_string().to_uppercase()
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ThreadStackResponse {
    pub thread_stacks: Vec<ThreadStack>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ThreadStack {
    pub thread_id: i64,
    pub thread_name: String,
    /// `RUNNABLE`, `WAITING`, or `BLOCKED` in a call that cannot be interrupted, as on a disk.
    pub thread_state: &'static str,
    /// The kernel's function in which it waits, if the kernel tells.
    pub stack_trace: Vec<String>,
}

/// Lists the threads, as Linux sees them.
#[utoipa::path(get, path = "/api/v1/thread_dump", tag = "v1",
    responses((status = OK, body = ThreadStackResponse)))]
pub async fn get_thread_dump() -> Reply<ThreadStackResponse> {
    let thread_stacks = blocking(|| {
        // A thread may end while it is read.
        let tasks = fs::read_dir("/proc/self/task")?;
        let mut all = Vec::from_iter(tasks.filter_map(|task| read_thread(&task.ok()?.path())));
        all.sort_by_key(|thread| thread.thread_id);
        Ok(all)
    });
    let thread_stacks = thread_stacks.await?;
    Ok(Json(ThreadStackResponse { thread_stacks }))
}

fn read_thread(directory: &Path) -> Option<ThreadStack> {
    let stat = fs::read_to_string(directory.join("stat")).ok()?;
    let (id, rest) = stat.split_once(" (")?;
    let (name, rest) = rest.rsplit_once(") ")?;
    let place = fs::read_to_string(directory.join("wchan")).ok();
    Some(ThreadStack {
        thread_id: id.parse().ok()?,
        thread_name: name.to_owned(),
        thread_state: match rest.chars().next()? {
            'R' => "RUNNABLE",
            'D' => "BLOCKED",
            _ => "WAITING",
        },
        stack_trace: Vec::from_iter(place.filter(|place| place != "0")),
    })
}

/// What only a plug-in of Celeborn's can know has the text that Celeborn gives without one.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ContainerInfo {
    container_name: &'static str,
    container_address: String,
    container_host_name: String,
    container_data_center: &'static str,
    container_availability_zone: &'static str,
    container_user: String,
    container_cluster: &'static str,
    container_tags: Vec<String>,
}

/// Describes the host and the user of the process.
#[utoipa::path(get, path = "/api/v1/container_info", tag = "v1", responses((status = OK, body = ContainerInfo)))]
async fn get_container_info() -> Reply<ContainerInfo> {
    let info = blocking(|| {
        let addresses = croupier_celeborn::member::interface_addresses()?;
        let user = uzers::get_current_username().and_then(|name| name.into_string().ok());
        Ok(ContainerInfo {
            container_name: "default_container_name",
            container_address: (addresses.first()).map_or("127.0.0.1".into(), |ip| ip.to_string()),
            container_host_name: dns_lookup::get_hostname()?,
            container_data_center: "default_container_data_center",
            container_availability_zone: "default_container_availability_zone",
            container_user: user.unwrap_or_else(|| uzers::get_current_uid().to_string()),
            container_cluster: "default_container_cluster",
            container_tags: Vec::new(),
        })
    });
    info.await.map(Json)
}

/// One at a time, so that a hung directory service ties up one thread.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Failure> {
    static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let turn = TURN.lock().await;
    let outcome = tokio::task::spawn_blocking(move || (work(), drop(turn)).0).await;
    outcome
        .map_err(Failure::internal)?
        .map_err(Failure::internal)
}
