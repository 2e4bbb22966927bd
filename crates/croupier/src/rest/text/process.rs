//! The older routes that both roles have.

use std::sync::Arc;

use axum::extract::State;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Reply, Text, columns};
use crate::daemon::Daemon;
use crate::rest::dynamic::{self, Scope};
use crate::rest::process::{self, ConfigData};
use crate::rest::wire::Parameters;

pub fn routes() -> OpenApiRouter<Arc<Daemon>> {
    OpenApiRouter::new()
        .routes(routes!(ping))
        .routes(routes!(conf))
        .routes(routes!(list_dynamic_configs))
        .routes(routes!(thread_dump))
}

/// Answers `pong`.
#[utoipa::path(get, path = "/ping", tag = "older", responses((status = OK, body = String)))]
async fn ping() -> &'static str {
    "pong"
}

/// As `/api/v1/conf`.
#[utoipa::path(get, path = "/conf", tag = "older", responses((status = OK, body = String)))]
async fn conf(daemon: State<Arc<Daemon>>) -> Text {
    let configs = process::get_conf(daemon).await.0.configs;
    Text::titled(27, "Configuration", 28).lines(table(&configs))
}

/// As `/api/v1/conf/dynamic`.
#[utoipa::path(get, path = "/listDynamicConfigs", tag = "older", params(Scope),
    responses((status = OK, body = String)))]
async fn list_dynamic_configs(daemon: State<Arc<Daemon>>, scope: Parameters<Scope>) -> Reply {
    let (mut text, mut level) = (Text::titled(27, "Dynamic Configuration", 28), "");
    for one in dynamic::get_dynamic_conf(daemon, scope).await?.0.configs {
        if std::mem::replace(&mut level, one.level) != level {
            text = text.title(27, &format!("Level: {level}"), 28);
        }
        if let Some(names) = one.desc {
            text = text
                .line("")
                .title(27, &names.replacen(", User: ", ", Name: ", 1), 28);
        }
        text = text.lines(table(&one.configs));
    }
    Ok(text)
}

/// As `/api/v1/thread_dump`.
#[utoipa::path(get, path = "/threadDump", tag = "older", responses((status = OK, body = String)))]
async fn thread_dump(State(daemon): State<Arc<Daemon>>) -> Reply {
    let title = match daemon.role.member() {
        Some(_) => "Worker ThreadDump",
        None => "Master ThreadDump",
    };
    let threads = process::get_thread_dump().await?.0.thread_stacks;
    Ok(Text::titled(25, title, 26).lines(threads.iter().map(|one| {
        let (name, id, place) = (&one.thread_name, one.thread_id, one.stack_trace.join(" "));
        format!("\"{name}\" Id={id} {} {place}", one.thread_state)
    })))
}

fn table(configs: &[ConfigData]) -> impl Iterator<Item = String> {
    let widest = configs.iter().map(|one| one.name.len()).max().unwrap_or(0);
    (configs.iter()).map(move |one| columns(&one.name, widest + 10, &one.value))
}
