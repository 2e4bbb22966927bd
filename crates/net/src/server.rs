//! The listener, the network threads and the table of connections.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use croupier_base::activity::Activity;
use croupier_base::budget::Pool;
use croupier_base::metrics::Counter;
use futures_util::future::OptionFuture;
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, Id, JoinSet};
use tokio::time::Instant;

use crate::control::{Order, Orders, ServerControl};
use crate::overdraft::Overdraft;
use crate::status::Status;
use crate::system::{self, AcceptThread, Detached, Incoming, Listener, NetworkThread, Socket};
use crate::{Closed, Link, reaper};

const TICK: Duration = Duration::from_millis(100);
/// A stop waits this long for a request on a connection that is owed nothing.
const QUIET_AT_STOP: Duration = Duration::from_secs(1);

/// How a server runs.
#[derive(Clone)]
pub struct Options {
    /// Network threads.
    pub threads: usize,
    /// Further peers wait in the listener's backlog.
    pub max_connections: usize,
    /// A connection whose peer moves no byte for this long is closed. Zero means never. Time in
    /// which the peer waits for the service does not count.
    pub idle_timeout: Duration,
    /// After this much of the same, it is closed if others wait for its memory or its place.
    pub stall_timeout: Duration,
    /// `SO_RCVBUF`, if not the system's.
    pub receive_buffer: Option<usize>,
    /// `SO_SNDBUF`, if not the system's.
    pub send_buffer: Option<usize>,
    /// `SO_KEEPALIVE`.
    pub keep_alive: bool,
    /// Pays for input.
    pub input: Arc<Pool>,
    /// Pays for replies.
    pub replies: Arc<Pool>,
    /// Where events are counted.
    pub counters: Counters,
}

/// What happened to connections. Clones share the counts.
#[derive(Clone, Default)]
pub struct Counters {
    /// Open now.
    pub open: Counter,
    /// Ended by an error.
    pub failed: Counter,
    /// Closed after the idle time-out.
    pub timed_out: Counter,
    /// Closed because others needed their memory or their place.
    pub evicted: Counter,
    /// Their traffic and waits by application, and why they failed.
    pub activity: Activity,
}

/// A port being served. Dropping it closes every connection at once.
pub struct Server {
    address: SocketAddr,
    remote: ServerControl,
    stop: Option<oneshot::Sender<Duration>>,
    thread: Option<AcceptThread>,
}

impl Server {
    /// Starts its threads, and runs `serve` as a task for each connection.
    pub fn start<F>(
        listener: Listener,
        options: Options,
        serve: impl Fn(Link) -> F + Send + Sync + 'static,
    ) -> io::Result<Self>
    where
        F: Future<Output = Result<(), Closed>> + Send + 'static,
    {
        let address = listener.local_addr()?;
        let mut acceptor = Acceptor {
            workers: (0..options.threads)
                .map(|_| Worker::start())
                .collect::<io::Result<_>>()?,
            options: Arc::new(options.clone()),
            serve: Arc::new(serve),
            tasks: JoinSet::new(),
            connections: BTreeMap::new(),
            overdraft: Overdraft::default(),
        };
        let (stop, stopped) = oneshot::channel();
        let (remote, orders) = ServerControl::new();
        let thread = AcceptThread::start(listener, &options, |listener| async move {
            let deadline = acceptor.accept(listener, stopped, orders).await;
            acceptor.stop(deadline).await;
        })?;
        Ok(Self {
            address,
            remote,
            stop: Some(stop),
            thread: Some(thread),
        })
    }

    /// Where it listens.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Moves connections to and from it.
    pub fn remote(&self) -> &ServerControl {
        &self.remote
    }

    /// Stops accepting, and blocks until connections have finished or `deadline` has passed.
    pub fn stop(mut self, deadline: Duration) {
        if let Some(stop) = self.stop.take() {
            let _ = stop.send(deadline);
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop = None;
        if let Some(thread) = self.thread.take() {
            thread.join();
        }
    }
}

struct Worker {
    thread: NetworkThread,
    connections: usize,
}

impl Worker {
    fn start() -> io::Result<Self> {
        Ok(Self {
            thread: NetworkThread::start()?,
            connections: 0,
        })
    }
}

struct Connection {
    status: Arc<Status>,
    task: AbortHandle,
    worker: usize,
}

struct Acceptor<S> {
    options: Arc<Options>,
    serve: Arc<S>,
    workers: Vec<Worker>,
    tasks: JoinSet<()>,
    connections: BTreeMap<Id, Connection>,
    overdraft: Overdraft,
}

impl<S, F> Acceptor<S>
where
    S: Fn(Link) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), Closed>> + Send + 'static,
{
    /// Returns the time that connections get to finish.
    async fn accept(
        &mut self,
        listener: Incoming,
        mut stopped: oneshot::Receiver<Duration>,
        mut orders: Orders,
    ) -> Duration {
        let mut listener = Some(listener);
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        // Accepted, but without a place yet: the sign that places are wanted.
        let mut newcomer = None;
        let mut is_paused = false;
        loop {
            if self.tasks.len() < self.options.max_connections
                && let Some((socket, peer)) = newcomer.take()
            {
                self.spawn(socket, peer);
            }
            tokio::select! {
                biased;
                deadline = &mut stopped => {
                    if let Some((socket, peer)) = newcomer {
                        self.spawn(socket, peer);
                    }
                    return deadline.unwrap_or_default();
                }
                _ = ticks.tick() => {
                    self.reap(newcomer.is_some() || is_paused);
                    is_paused = false;
                }
                Some(ended) = self.tasks.join_next_with_id() => self.forget(ended),
                Some((order, _done)) = orders.recv() => match order {
                    Order::Adopt(socket, peer, serve) => self.run(socket, peer, serve),
                    Order::StopAccepting => {
                        listener = None;
                        if let Some((socket, peer)) = newcomer.take() {
                            self.spawn(socket, peer);
                        }
                    }
                    Order::WakeAll => {
                        (self.connections.values()).for_each(|one| one.status.waker.wake());
                    }
                },
                Some(accepted) = OptionFuture::from(listener.as_ref().map(Incoming::accept)),
                    if newcomer.is_none() && !is_paused => match accepted {
                    Ok(accepted) => newcomer = Some(accepted),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        is_paused = true;
                    }
                },
            }
        }
    }

    fn spawn(&mut self, socket: Socket, peer: SocketAddr) {
        if let Ok(socket) = system::detach(socket) {
            let serve = self.serve.clone();
            self.run(socket, peer, move |link| serve(link));
        }
    }

    fn run<G>(
        &mut self,
        socket: Detached,
        peer: SocketAddr,
        serve: impl FnOnce(Link) -> G + Send + 'static,
    ) where
        G: Future<Output = Result<(), Closed>> + Send + 'static,
    {
        let least_busy = self
            .workers
            .iter_mut()
            .enumerate()
            .min_by_key(|(_, worker)| worker.connections);
        let Some((number, worker)) = least_busy else {
            return;
        };
        let status = Arc::new(Status::new());
        let (options, own_status) = (self.options.clone(), status.clone());
        let overdraft = self.overdraft.clone();
        let connection = async move {
            let Ok(socket) = system::attach(socket) else {
                return;
            };
            let link = Link::new(socket, peer, own_status, &options, overdraft);
            let served = Box::pin(serve(link));
            if let Err(closed) = served.await
                && !closed.is_ordinary()
            {
                options.counters.failed.add(1);
                let message = format!("closed the connection from {peer}: {closed}");
                (options.counters.activity).note_failure("connection error", "", &message);
                tracing::debug!("{}", message.escape_debug());
            }
        };
        worker.connections += 1;
        self.options.counters.open.add(1);
        let task = self.tasks.spawn_on(connection, &worker.thread.handle);
        self.connections.insert(
            task.id(),
            Connection {
                status,
                task,
                worker: number,
            },
        );
    }

    fn forget(&mut self, ended: Result<(Id, ()), tokio::task::JoinError>) {
        let id = ended.map_or_else(|error| error.id(), |(id, ())| id);
        if let Some(connection) = self.connections.remove(&id) {
            self.workers[connection.worker].connections -= 1;
            self.options.counters.open.sub(1);
        }
    }

    fn reap(&self, is_crowded: bool) {
        let (options, now) = (&*self.options, Instant::now());
        let all = || {
            self.connections
                .values()
                .map(|connection| (&connection.task, &*connection.status))
        };
        let close = |tasks: Vec<&AbortHandle>, counter: &Counter| {
            tasks.iter().for_each(|task| task.abort());
            counter.add(tasks.len() as u64);
        };
        let evict = |tasks: Vec<&AbortHandle>, reason| {
            for _ in &tasks {
                (options.counters.activity).note_failure("connection evicted", "", reason);
            }
            close(tasks, &options.counters.evicted);
        };
        if !options.idle_timeout.is_zero() {
            let idle = all().filter(|(_, status)| status.stalled_for(now) >= options.idle_timeout);
            close(
                idle.map(|(task, _)| task).collect(),
                &options.counters.timed_out,
            );
        }
        evict(
            reaper::hoarders(all(), options.stall_timeout, now),
            "it held memory that others waited for",
        );
        if is_crowded {
            let count = options.max_connections.div_ceil(8);
            evict(
                reaper::idlers(all(), count, options.stall_timeout, now),
                "it was idle while others waited to connect",
            );
        }
    }

    async fn stop(&mut self, deadline: Duration) {
        for connection in self.connections.values() {
            connection.status.is_stopping.store(true, SeqCst);
            connection.status.waker.wake();
        }
        let began = Instant::now();
        let mut ticks = tokio::time::interval(TICK);
        while !self.tasks.is_empty() {
            tokio::select! {
                Some(ended) = self.tasks.join_next_with_id() => self.forget(ended),
                _ = ticks.tick() => {
                    // One that holds nothing is owed nothing; it may be in a handshake.
                    let now = Instant::now();
                    let is_done = |status: &Status| {
                        !status.holds_memory() && !status.is_sending.load(SeqCst) && status.stalled_for(now) >= QUIET_AT_STOP
                    };
                    (self.connections.values())
                        .filter(|connection| began.elapsed() >= deadline || is_done(&connection.status))
                        .for_each(|connection| connection.task.abort());
                }
            }
        }
    }
}
