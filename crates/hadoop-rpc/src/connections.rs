//! The open connections, among which those of unproven callers give way to new ones.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout_at};

/// How long a connection is safe without proof, so that a flood cannot end every handshake. Those
/// that come meanwhile wait in the kernel's queue.
const GRACE: Duration = Duration::from_millis(500);
/// Accepting fails when descriptors run out, and would at once again.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Connections {
    limit: usize,
    tasks: JoinSet<()>,
    /// Oldest first. It holds at most twice the limit.
    unproven: VecDeque<Unproven>,
}

struct Unproven {
    since: Instant,
    task: AbortHandle,
    standing: Standing,
}

/// Whether a connection keeps its place.
#[derive(Clone, Default)]
pub struct Standing(Arc<AtomicBool>);

impl Standing {
    pub fn secure(&self) {
        self.0.store(true, Relaxed);
    }
}

impl Unproven {
    fn may_give_way(&self) -> bool {
        !self.standing.0.load(Relaxed) && !self.task.is_finished()
    }
}

impl Connections {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            tasks: JoinSet::new(),
            unproven: VecDeque::new(),
        }
    }

    /// The next connection for which there is room.
    pub async fn accept(&mut self, listener: &TcpListener) -> (TcpStream, SocketAddr) {
        loop {
            match listener.accept().await {
                Ok((socket, peer)) => {
                    if self.make_room().await {
                        return (socket, peer);
                    }
                    tracing::debug!(%peer, "too many RPC connections");
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept an RPC connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    /// Returns whether there is room for one more.
    async fn make_room(&mut self) -> bool {
        loop {
            while self.tasks.try_join_next().is_some() {}
            if self.tasks.len() < self.limit {
                return true;
            }
            let Some(oldest) = self.unproven.front() else {
                return false;
            };
            if !oldest.may_give_way() {
                self.unproven.pop_front();
            } else if oldest.since.elapsed() < GRACE {
                let _ = timeout_at(oldest.since + GRACE, self.tasks.join_next()).await;
            } else {
                oldest.task.abort();
                self.unproven.pop_front();
                self.tasks.join_next().await;
            }
        }
    }

    pub fn spawn<F>(&mut self, serve: impl FnOnce(Standing) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        if self.unproven.len() / 2 >= self.limit {
            self.unproven.retain(Unproven::may_give_way);
        }
        let standing = Standing::default();
        self.unproven.push_back(Unproven {
            since: Instant::now(),
            task: self.tasks.spawn(serve(standing.clone())),
            standing,
        });
    }
}
