//! Bounds the memory of listings, each of which takes tens of MiB in a large cluster.

use std::sync::Arc;

use axum::body::{Body, Bytes, HttpBody, to_bytes};
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use utoipa_axum::router::OpenApiRouter;

use super::wire::Failure;

const MAX_LISTINGS: usize = 2;
/// A smaller reply gives its turn back at once, so that a slow reader holds nobody up.
const LARGE_BYTES: u64 = 1 << 20;

/// Has the reads among these routes take turns. Changes never wait for them.
pub fn in_turns<S: Clone + Send + Sync + 'static>(routes: OpenApiRouter<S>) -> OpenApiRouter<S> {
    routes.route_layer(from_fn_with_state(
        Arc::new(Semaphore::new(MAX_LISTINGS)),
        take_turn,
    ))
}

async fn take_turn(
    State(turns): State<Arc<Semaphore>>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    if !request.method().is_safe() {
        return Ok(next.run(request).await);
    }
    let turn = turns.acquire_owned().await.map_err(Failure::internal)?;
    let (head, mut body) = next.run(request).await.into_parts();
    if body.size_hint().lower() >= LARGE_BYTES {
        let bytes = to_bytes(body, usize::MAX)
            .await
            .map_err(Failure::internal)?;
        body = Body::from(Bytes::from_owner(Unsent { bytes, _turn: turn }));
    }
    Ok(Response::from_parts(head, body))
}

/// Keeps a turn until the last byte has gone.
struct Unsent {
    bytes: Bytes,
    _turn: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
