//! Where and when lists are made. In a large cluster each takes tens of MiB, and long enough to
//! keep a health check waiting.

use std::io;
use std::sync::Arc;

use axum::body::{Body, Bytes, HttpBody, to_bytes};
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use croupier_base::host::Background;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use utoipa_axum::router::OpenApiRouter;

use super::wire::Failure;

const MAX_LISTINGS: usize = 2;
/// A smaller reply gives its permit back at once, so that a slow reader holds nobody up.
const LARGE_BYTES: u64 = 1 << 20;

/// A thread, and the permits to use it. Clones share them.
#[derive(Clone)]
pub struct Listings {
    thread: Arc<Background>,
    permits: Arc<Semaphore>,
}

impl Listings {
    pub fn start() -> io::Result<Self> {
        Ok(Self {
            thread: Background::start("listings", 1)?.into(),
            permits: Semaphore::new(MAX_LISTINGS).into(),
        })
    }

    /// Takes over the reads among these routes. Changes never wait for them.
    pub fn adopt<S: Clone + Send + Sync + 'static>(
        &self,
        routes: OpenApiRouter<S>,
    ) -> OpenApiRouter<S> {
        routes.route_layer(from_fn_with_state(self.clone(), run_listing))
    }
}

async fn run_listing(
    State(Listings { thread, permits }): State<Listings>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    if !request.method().is_safe() {
        return Ok(next.run(request).await);
    }
    let permit = permits.acquire_owned().await.map_err(Failure::internal)?;
    // The work goes on if its client leaves, so it takes the permit along.
    let work = thread
        .handle()
        .spawn(async { (next.run(request).await, permit) });
    let (response, permit) = work.await.map_err(Failure::internal)?;
    let (head, mut body) = response.into_parts();
    if body.size_hint().lower() >= LARGE_BYTES {
        let bytes = to_bytes(body, usize::MAX)
            .await
            .map_err(Failure::internal)?;
        body = Body::from(Bytes::from_owner(Unsent {
            bytes,
            _permit: permit,
        }));
    }
    Ok(Response::from_parts(head, body))
}

/// Keeps a permit until the last byte has gone.
struct Unsent {
    bytes: Bytes,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
