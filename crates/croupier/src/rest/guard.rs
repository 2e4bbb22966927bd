//! The one point that every HTTP request passes. Its method decides the rule, so a route that
//! changes something must not be a `GET`.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::extract::{ConnectInfo, Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use croupier_auth::Secret;
use futures_util::StreamExt;
use tracing::{debug, info};

use super::wire::{Failure, MAX_BODY_BYTES};
use super::{DOCUMENT, EMBEDDED};
use crate::control_key::ControlKey;
use crate::daemon::Daemon;

/// A supervisor's probes have no credentials.
const PROBES: [&str; 2] = ["/health", "/ready"];
/// A browser adds some of these to every change that a page makes it send, and no page can take
/// them off. That holds where a page's own name leads here, and where the browser knows a password.
const BROWSER_HEADERS: [&str; 3] = ["origin", "referer", "sec-fetch-site"];

pub(super) async fn guard(
    State(daemon): State<Arc<Daemon>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    let (method, uri, peer) = (request.method().clone(), request.uri().clone(), peer.ip());
    let verdict = match method {
        Method::GET | Method::HEAD => {
            admit_reader(&daemon, uri.path(), request.headers()).map(|()| None)
        }
        _ if daemon.role.shuffle_service().is_some() => {
            let allow = [(header::ALLOW, "GET,HEAD")];
            return (StatusCode::METHOD_NOT_ALLOWED, allow).into_response();
        }
        _ => admit_change(&daemon, request.headers()).map(Some),
    };
    let mut response = match verdict {
        Ok(_) if request.body().size_hint().lower() > MAX_BODY_BYTES as u64 => {
            Failure::too_large().into_response()
        }
        Ok(None) => next.run(request).await,
        Ok(Some(author)) => {
            // First, since the change may end the process or quieten the log.
            info!("{author} at {peer} asks for {method} {}", uri.path());
            next.run(request).await
        }
        Err(failure) => {
            debug!("refused {method} {} from {peer}: {failure}", uri.path());
            daemon.refused_http_requests.add(1);
            discard(request.into_body()).await;
            failure.into_response()
        }
    };
    if response.status() == StatusCode::UNAUTHORIZED {
        let challenge = match daemon.access.takes_basic {
            true => "Basic realm=\"Croupier\", charset=\"UTF-8\"",
            false => "Bearer realm=\"Croupier\"",
        };
        (response.headers_mut()).insert(
            header::WWW_AUTHENTICATE,
            HeaderValue::from_static(challenge),
        );
    }
    let nosniff = HeaderValue::from_static("nosniff");
    (response.headers_mut()).insert(header::X_CONTENT_TYPE_OPTIONS, nosniff);
    response
}

enum Caller {
    KeyHolder,
    User(String),
}

fn identify(daemon: &Daemon, headers: &HeaderMap) -> Option<Caller> {
    let value = str::from_utf8(headers.get(header::AUTHORIZATION)?.as_bytes()).ok()?;
    let (scheme, credentials) = value.split_once(' ')?;
    let credentials = credentials.trim();
    let token = ControlKey::new(daemon.store.control_key()).http_token();
    if scheme.eq_ignore_ascii_case("Bearer") && Secret::from(credentials) == token.into() {
        return Some(Caller::KeyHolder);
    }
    daemon.access.user(scheme, credentials).map(Caller::User)
}

fn admit_reader(daemon: &Daemon, path: &str, headers: &HeaderMap) -> Result<(), Failure> {
    let is_open = PROBES.contains(&path)
        || path.strip_prefix(EMBEDDED).unwrap_or(path) == DOCUMENT
        || daemon.access.lets_anybody_read(path);
    if is_open || identify(daemon, headers).is_some() {
        return Ok(());
    }
    let message =
        "this port needs the credentials of a user, or the token from `croupier http-token`";
    Err(Failure::new(StatusCode::UNAUTHORIZED, message))
}

/// Returns who makes it.
fn admit_change(daemon: &Daemon, headers: &HeaderMap) -> Result<String, Failure> {
    if let Some(name) = BROWSER_HEADERS
        .iter()
        .find(|name| headers.contains_key(**name))
    {
        let message = format!("changes are not taken from browsers, which send the header {name}");
        return Err(Failure::new(StatusCode::FORBIDDEN, message));
    }
    match identify(daemon, headers) {
        Some(Caller::KeyHolder) => Ok("a holder of the control key".to_owned()),
        Some(Caller::User(name)) if daemon.access.is_administrator(&name) => {
            Ok(format!("user {name}"))
        }
        Some(Caller::User(name)) => {
            let message = format!("{name} is not among the administrators");
            Err(Failure::new(StatusCode::FORBIDDEN, message))
        }
        None => {
            let message = "a change needs the header `Authorization: Bearer TOKEN`, with the token \
                           that `croupier http-token` prints beside this process, or the \
                           credentials of an administrator";
            Err(Failure::new(StatusCode::UNAUTHORIZED, message))
        }
    }
}

/// Closing on unread input resets the connection, and the client may then miss the reason.
async fn discard(body: Body) {
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return;
    }
    let (mut parts, mut bytes) = (body.into_data_stream(), 0);
    while bytes <= MAX_BODY_BYTES
        && let Some(Ok(part)) = parts.next().await
    {
        bytes += part.len();
    }
}
