//! The HTTP port. It runs on the main thread, apart from the data path.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{ConnectInfo, State};
use axum::http::{Request, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use crate::daemon::Daemon;
use crate::metrics::{celeborn, json, prometheus};
use crate::problems::Status;
use crate::rest::{self, Guarded};
use crate::status;

const MAX_CONNECTIONS: usize = 32;
const MAX_HEAD_BYTES: usize = 16 << 10;
/// A connection carries one request, and has this long to send it and read the reply, which may
/// list 10,000 workers.
const CONNECTION_DEADLINE: Duration = Duration::from_secs(30);
/// After a failed accept, which usually means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Those of a daemon whose HTTP port has this number.
pub fn routes(daemon: &Arc<Daemon>, port: u16) -> io::Result<Guarded> {
    let routes = Router::new()
        .route("/health", get(health))
        .route("/ready", get(ready))
        .route("/metrics", get(metrics_text))
        .route("/metrics/json", get(metrics_json))
        .route(
            "/metrics/prometheus",
            get(move |daemon| celeborn_series(daemon, port)),
        )
        .merge(status::routes())
        .with_state(daemon.clone());
    rest::extend(routes, daemon)
}

/// Serves until the process ends.
pub async fn serve(listener: TcpListener, routes: Guarded, daemon: Arc<Daemon>) {
    let mut http = http1::Builder::new();
    http.keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_HEAD_BYTES);

    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((socket, peer)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        connections.retain(|task| !task.is_finished());
        // The oldest goes, so that idle connections cannot keep a health check out.
        if connections.len() >= MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
            daemon.evicted_http_connections.add(1);
        }
        let routes = routes.service();
        let service = service_fn(move |mut request: Request<_>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            routes.call(request)
        });
        let connection = http.serve_connection(TokioIo::new(socket), service);
        connections.push_back(tokio::spawn(tokio::time::timeout(
            CONNECTION_DEADLINE,
            connection,
        )));
        // Lets a burst of good requests be answered rather than evict each other.
        tokio::task::yield_now().await;
    }
}

async fn health(State(daemon): State<Arc<Daemon>>) -> impl IntoResponse {
    let health = daemon.health();
    let code = match health.status {
        Status::Ok | Status::Degraded => StatusCode::OK,
        Status::Failed => StatusCode::SERVICE_UNAVAILABLE,
    };
    (code, Json(health))
}

async fn ready(State(daemon): State<Arc<Daemon>>) -> impl IntoResponse {
    let readiness = daemon.readiness();
    let code = match readiness.ready {
        true => StatusCode::OK,
        false => StatusCode::SERVICE_UNAVAILABLE,
    };
    (code, Json(readiness))
}

async fn metrics_text(State(daemon): State<Arc<Daemon>>) -> impl IntoResponse {
    prometheus::encode(daemon.metrics())
        .map(|text| ([(header::CONTENT_TYPE, prometheus::CONTENT_TYPE)], text))
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

async fn celeborn_series(State(daemon): State<Arc<Daemon>>, port: u16) -> impl IntoResponse {
    let host = dns_lookup::get_hostname().unwrap_or_default();
    (daemon.celeborn_series(&format!("{host}:{port}")))
        .map(|text| ([(header::CONTENT_TYPE, celeborn::CONTENT_TYPE)], text))
        .ok_or((
            StatusCode::NOT_FOUND,
            "only a worker or a master has Celeborn's series; see /metrics",
        ))
}

async fn metrics_json(State(daemon): State<Arc<Daemon>>) -> impl IntoResponse {
    Json(json::encode(&daemon.metrics()))
}
