//! The status page and its JSON. docs/status.md describes them.

mod cluster;
mod report;

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, Uri, header};
use axum::routing::{MethodRouter, get};
use axum::{Json, Router};
use croupier_base::activity::SAMPLE_INTERVAL;

use crate::daemon::Daemon;
use cluster::LatestAnswer;
use report::Report;

/// Should a client's text ever reach the page as markup, it can neither run nor fetch anything.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'";

macro_rules! scripts {
    ($($name:literal),*) => {[$((concat!("/status/", $name), include_str!(concat!("page/", $name)))),*]};
}

const SCRIPTS: [(&str, &str); 7] = scripts!(
    "cluster.js",
    "format.js",
    "page.js",
    "parts.js",
    "patch.js",
    "plot.js",
    "usage.js"
);

pub fn routes() -> Router<Arc<Daemon>> {
    let latest = Arc::new(LatestAnswer::default());
    let json = async move |State(daemon): State<Arc<Daemon>>, uri: Uri| {
        report(&daemon, &latest, &uri).await
    };
    let routes = Router::new()
        .route(
            "/",
            asset("text/html; charset=utf-8", include_str!("page/index.html")),
        )
        .route(
            "/status/page.css",
            asset("text/css", include_str!("page/page.css")),
        )
        .route("/status/json", get(json));
    SCRIPTS.into_iter().fold(routes, |routes, (path, text)| {
        routes.route(path, asset("text/javascript; charset=utf-8", text))
    })
}

/// Feeds the daemon's history until the process ends.
pub async fn keep_history(daemon: Arc<Daemon>) {
    loop {
        tokio::time::sleep(SAMPLE_INTERVAL).await;
        daemon.history.sample(&*daemon.role);
    }
}

fn asset(content_type: &'static str, text: &'static str) -> MethodRouter<Arc<Daemon>> {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    get(async move || (headers, text))
}

async fn report(
    daemon: &Daemon,
    latest: &LatestAnswer,
    uri: &Uri,
) -> Result<Json<Report>, (StatusCode, &'static str)> {
    let mut parameters = uri.query().unwrap_or_default().split('&');
    let limit = parameters.find_map(|one| one.strip_prefix("workers="));
    let limit = (limit.map(str::parse).transpose())
        .map_err(|_| (StatusCode::BAD_REQUEST, "`workers` must be a number"))?;
    let answer = match daemon.role.master() {
        Some(master) => Some(latest.get(master).await),
        None => None,
    };
    Ok(Json(Report::of(daemon, answer.as_deref(), limit)))
}
