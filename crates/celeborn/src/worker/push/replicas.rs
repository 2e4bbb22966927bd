//! The connections on which a primary's batches go to their replicas.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::task::Poll;
use std::thread::ThreadId;
use std::time::Duration;

use croupier_base::host::HashMap;
use croupier_net::{Closed, Link, Options, Part};
use futures_util::future::BoxFuture;
use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior, timeout};

use super::outcome::Outcome;
use crate::protocol::{Status, WorkerId};
use crate::rpc::client::{Call, Client, Key, Response};
use crate::worker::context::Context;
use crate::worker::listing::Unreachable;
use crate::worker::storage::Replica;

/// Does the handshakes on a link that was dialled to a replica's worker.
pub type Secure = Arc<dyn Fn(Link) -> BoxFuture<'static, Result<Link, Closed>> + Send + Sync>;

const MAX_PEERS: usize = 4096;
/// Up to these numbers, of all connections to replicas and of one client's, each thread
/// has connections of its own.
const FEW_PEERS: usize = 256;
const FEW_AFFINITIES: usize = 16;
/// Room for the list of splits, or for a stock worker's stack trace.
const LARGEST_ANSWER: usize = 128 << 10;
const TICK: Duration = Duration::from_millis(250);
/// Sooner than a stock worker would close it, so that no push meets that.
const CLOSE_IDLE_AFTER: Duration = Duration::from_secs(60);

pub struct Replicas {
    context: Arc<Context>,
    options: Options,
    secure: Option<Secure>,
    peers: RwLock<HashMap<Route, mpsc::UnboundedSender<Forward>>>,
    next_id: AtomicI64,
    pub(in crate::worker) unreachable: Unreachable,
}

/// A push for a replica.
pub(super) struct Frame {
    pub id: i64,
    pub parts: Vec<Part>,
    pub affinity: Affinity,
}

/// Which of the connections to a replica's worker a push takes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Affinity {
    /// That of the network thread that took it, so that it crosses no threads.
    Local(ThreadId),
    /// The one for all threads, where those would be too many.
    Shared,
    /// That of the disk that it is read back from, which must hold up no other's pushes.
    ReadFrom(usize),
}

/// Which connection one client's pushes take to each replica. It never changes, so they keep their
/// order.
#[derive(Default)]
pub(super) struct Affinities(Vec<(Arc<WorkerId>, Affinity)>);

type Route = (Arc<WorkerId>, Affinity);

/// A push on its way. Its lease is what bounds the queues that it passes through.
type Forward = Call<Waiter>;

struct Waiter {
    batches: usize,
    answer: oneshot::Sender<Outcome>,
}

impl Replicas {
    pub fn new(context: Arc<Context>, options: Options, secure: Option<Secure>) -> Arc<Self> {
        Arc::new(Self {
            context,
            options,
            secure,
            peers: RwLock::default(),
            next_id: 0.into(),
            unreachable: Unreachable::default(),
        })
    }

    pub(super) fn affinity(
        &self,
        Affinities(affinities): &mut Affinities,
        worker: &Arc<WorkerId>,
    ) -> Affinity {
        if let Some(&(_, affinity)) = affinities.iter().find(|(known, _)| known == worker) {
            return affinity;
        } else if affinities.len() == FEW_AFFINITIES {
            return Affinity::Shared;
        }
        let affinity = match self.peers.read().len() < FEW_PEERS {
            true => Affinity::Local(std::thread::current().id()),
            false => Affinity::Shared,
        };
        affinities.push((worker.clone(), affinity));
        affinity
    }

    pub(super) fn new_id(&self) -> i64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    /// Queues the `frame` of so many batches at once. Resolves to what the replica made of them.
    pub(super) fn send(
        self: &Arc<Self>,
        replica: &Replica,
        batches: usize,
        frame: Frame,
    ) -> impl Future<Output = Outcome> + use<> {
        let route = (replica.worker.clone(), frame.affinity);
        let (answer, answered) = oneshot::channel();
        let waiter = Some((Key::Rpc(frame.id), Waiter { batches, answer }));
        let frame = frame.parts;
        self.queue(&route, Forward { frame, waiter });
        let patience = replica.timeout;
        async move {
            match timeout(patience, answered).await {
                Ok(Ok(outcome)) => outcome,
                Ok(Err(_)) => {
                    let reason = "the worker is stopping, or has too many peers";
                    Outcome::Failed(Status::NonCriticalPrimary, reason.to_owned())
                }
                Err(_) => {
                    Outcome::Failed(Status::TimeoutReplica, format!("no answer in {patience:?}"))
                }
            }
        }
    }

    fn queue(self: &Arc<Self>, route: &Route, forward: Forward) {
        if let Some(peer) = self.peers.read().get(route) {
            return drop(peer.send(forward));
        }
        let mut peers = self.peers.write();
        if peers.len() < MAX_PEERS {
            let peer = peers.entry(route.clone()).or_insert_with(|| {
                let (sender, arrivals) = mpsc::unbounded_channel();
                let peer = Peer {
                    replicas: self.clone(),
                    route: route.clone(),
                    arrivals,
                    client: Client::new(LARGEST_ANSWER),
                };
                match route.1 {
                    Affinity::Local(_) => tokio::spawn(peer.run()),
                    _ => self.context.background.spawn(peer.run()),
                };
                sender
            });
            drop(peer.send(forward));
        }
    }
}

struct Peer {
    replicas: Arc<Replicas>,
    route: Route,
    arrivals: mpsc::UnboundedReceiver<Forward>,
    client: Client<Waiter>,
}

impl Peer {
    async fn run(mut self) {
        loop {
            let dialled = self.dial().await;
            (self.replicas.unreachable).note(&self.route.0, dialled.is_ok());
            let (status, ended) = match dialled {
                Ok(link) => (
                    Status::ConnectionExceptionReplica,
                    self.converse(link).await,
                ),
                Err(error) => {
                    while let Ok(forward) = self.arrivals.try_recv() {
                        self.client.queue(forward);
                    }
                    (Status::CreateConnectionFailReplica, Err(error))
                }
            };
            if let Err(error) = ended {
                self.fail_all(status, &error);
            }
            // Senders hold this lock, so nothing arrives between the look and the removal.
            let mut peers = self.replicas.peers.write();
            if self.arrivals.is_empty() {
                peers.remove(&self.route);
                return;
            }
        }
    }

    async fn dial(&self) -> Result<Link, Closed> {
        let Replicas {
            context,
            options,
            secure,
            ..
        } = &*self.replicas;
        let host = self.route.0.host.trim_matches(['[', ']']);
        let dialling = async {
            let link = Link::dial((host, self.route.0.replicate_port), options).await?;
            match secure {
                Some(secure) => secure(link).await,
                None => Ok(link),
            }
        };
        let dialled = timeout(context.config.connect_timeout, dialling).await;
        dialled.map_err(std::io::Error::from)?
    }

    fn fail_all(&mut self, status: Status, error: &Closed) {
        let reason = format!("{}: {error}", self.route.0);
        for waiter in self.client.abandon() {
            let _ = waiter.answer.send(Outcome::Failed(status, reason.clone()));
        }
        tracing::debug!("lost the connection to {reason}");
    }

    /// Ends without an error when nobody has been waiting for a while.
    async fn converse(&mut self, mut link: Link) -> Result<(), Closed> {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut last_answer = Instant::now();
        poll_fn(|cx| {
            while self.client.poll_response(cx, &mut link, answer)?.is_ready() {
                last_answer = Instant::now();
            }
            while let Poll::Ready(Some(forward)) = self.arrivals.poll_recv(cx) {
                self.client.queue(forward);
            }
            let _ = self.client.poll_send(cx, &mut link)?;
            while ticks.poll_tick(cx).is_ready() {
                self.client.retain(|waiter| !waiter.answer.is_closed());
                let is_idle = self.client.is_idle();
                // What is still queued then belongs to pushes that have timed out.
                let is_stuck = link.outbox().queued() > 0;
                if is_idle && (is_stuck || last_answer.elapsed() >= CLOSE_IDLE_AFTER) {
                    return Poll::Ready(Ok(()));
                }
            }
            Poll::Pending
        })
        .await
    }
}

fn answer(response: Response<'_, Waiter>) {
    if let Some(waiter) = response.waiter {
        let _ = waiter.answer.send(match response.outcome {
            Ok(body) => Outcome::of_replica(body, waiter.batches),
            Err(error) => Outcome::of_replica_failure(error),
        });
    }
}
