//! The master: it knows the workers, places each shuffle on them, and says when data may go.

mod applications;
mod drivers;
mod from_applications;
mod from_workers;
mod metrics;
mod offer;
mod quota;
mod records;
mod settings;
mod slots;
#[cfg(test)]
mod tests;
mod workers;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use croupier_base::budget::Pool;
use croupier_base::metrics::Metric;
use croupier_base::settings::{Declaration, SettingError, Settings};
use croupier_net::{Closed, Link, Options, Server};
use croupier_state::{Commit, Store};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::warn;

use self::applications::Applications;
pub(crate) use self::drivers::DRIVERS_MEMORY;
use self::drivers::Drivers;
use self::metrics::Metrics;
use self::records::{Journal, Stored};
use self::settings::Config;
pub(crate) use self::settings::worker_timeout;
pub use self::workers::Standing;
use self::workers::Workers;
use crate::protocol::{WorkerId, control, pb};
use crate::rpc;
use crate::security::{Module, Security};

const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
/// A longer gap between two sweeps means that the master itself was not running.
const LONGEST_SWEEP_GAP: Duration = Duration::from_secs(2);
/// How long after a start a request may wait for the first workers.
const WARM_UP: Duration = Duration::from_secs(10);
/// Shuffles and workers are learnt again after a restart, so a bad disk need not stop the cluster.
const COMMIT_PATIENCE: Duration = Duration::from_secs(5);
const INPUT_BYTES: usize = 64 << 20;
/// Holds the widest offer while it is made, and leaves room for small replies.
const REPLY_BYTES: usize = 256 << 20;
const FRAME_LIMIT: rpc::FrameLimit = rpc::FrameLimit {
    bytes: 24 << 20,
    origin: "which holds for each control request",
};
const MAX_CONNECTIONS: usize = 1 << 15;

/// A master, by itself or inside a worker. Clones share it.
#[derive(Clone)]
pub struct Master(Arc<Shared>);

/// An application as a master or a worker knows it.
#[derive(Clone, Debug, PartialEq)]
pub struct ApplicationStatus {
    /// Its id.
    pub id: String,
    /// Whose it is, as far as that is known.
    pub user: pb::UserIdentifier,
    /// Its shuffles, in rising order.
    pub shuffle_ids: Vec<i32>,
}

/// A worker as the master knows it.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkerStatus {
    /// Its identity.
    pub id: WorkerId,
    /// Whether it gets slots.
    pub standing: Standing,
    /// Its rack.
    pub rack: String,
    /// As last reported, with the slots offered since.
    pub disks: Vec<pb::DiskInfo>,
    /// The size of the shuffles that it holds.
    pub stored_bytes: u64,
    /// The time since its last heartbeat.
    pub silence: Duration,
}

struct Shared {
    config: Config,
    security: Arc<Security>,
    options: Options,
    cluster: Mutex<Cluster>,
    journal: Journal,
    worker_arrived: Notify,
    workers_expected_by: Instant,
    metrics: Metrics,
}

struct Cluster {
    applications: Applications,
    drivers: Drivers,
    workers: Workers,
    partition_size: u64,
    last_sweep: Instant,
    next_quota_review: Instant,
}

impl Master {
    /// Takes up what an earlier master left in `store`.
    pub fn open(
        settings: &Settings,
        store: Arc<Store>,
        security: Arc<Security>,
    ) -> Result<Self, SettingError> {
        let (config, now) = (Config::new(settings)?, Instant::now());
        let stored = &mut Stored::read(&store);
        let journal = Journal::new(store);
        let applications =
            Applications::recover(stored, journal.clone(), config.application_timeout, now);
        let cluster = Cluster {
            drivers: Drivers::new(&applications, now),
            applications,
            workers: Workers::recover(stored, journal.clone(), config.worker_timeout, now),
            partition_size: config.partition_size,
            last_sweep: now,
            next_quota_review: now,
        };
        let options = Options {
            threads: 2,
            max_connections: MAX_CONNECTIONS,
            // Celeborn's master keeps idle connections too. TCP's probes find the dead ones.
            idle_timeout: Duration::ZERO,
            stall_timeout: settings.get(&croupier_net::STALL_TIMEOUT)?,
            receive_buffer: None,
            send_buffer: None,
            keep_alive: true,
            input: Pool::new(INPUT_BYTES),
            replies: Pool::new(REPLY_BYTES),
            counters: Default::default(),
        };
        Ok(Self(Arc::new(Shared {
            workers_expected_by: now + WARM_UP.min(config.worker_timeout / 4),
            config,
            security,
            options,
            cluster: cluster.into(),
            journal,
            worker_arrived: Notify::new(),
            metrics: Metrics::default(),
        })))
    }

    /// The settings that it reads, beside those of [`Security`].
    pub fn declarations() -> Vec<Declaration> {
        settings::declarations()
    }

    /// Serves the port for applications.
    pub fn serve(&self, listener: TcpListener) -> io::Result<Server> {
        self.serve_port(listener, false)
    }

    /// Serves the port for workers.
    pub fn serve_internal(&self, listener: TcpListener) -> io::Result<Server> {
        self.serve_port(listener, true)
    }

    fn serve_port(&self, listener: TcpListener, is_internal: bool) -> io::Result<Server> {
        let shared = self.0.clone();
        Server::start(listener, shared.options.clone(), move |mut link| {
            let shared = shared.clone();
            async move {
                let outcome = shared.converse(&mut link, is_internal).await;
                if let Err(closed) = &outcome {
                    shared.security.note_end(&mut link, closed).await;
                }
                outcome
            }
        })
    }

    /// Gives up silent workers and applications, for as long as it is polled.
    pub async fn keep_time(self) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            self.0.apply(Cluster::sweep);
        }
    }

    /// Its metrics.
    pub fn metrics(&self) -> Vec<Metric> {
        metrics::list(&self.0)
    }

    /// The applications that have not ended, by id.
    pub fn applications(&self) -> Vec<ApplicationStatus> {
        let cluster = self.0.cluster.lock();
        let status = cluster
            .applications
            .live()
            .map(|(id, one)| ApplicationStatus {
                id: id.clone(),
                user: one.user.clone(),
                shuffle_ids: one.shuffle_ids(),
            });
        status.collect()
    }

    /// Ends an application, so that workers delete its data. Returns whether it was running.
    pub async fn end_application(&self, app_id: &str) -> bool {
        let end = |Cluster { applications, .. }: &mut Cluster, now| {
            let is_live = applications.live().any(|(id, _)| id == app_id);
            is_live && applications.end(app_id, now).is_ok()
        };
        self.0.change(end).await
    }

    /// The workers, by id.
    pub fn workers(&self) -> Vec<WorkerStatus> {
        let cluster = self.0.cluster.lock();
        let status = cluster.workers.all.iter().map(|(id, one)| WorkerStatus {
            id: WorkerId::clone(id),
            standing: one.standing(),
            rack: one.record.rack.clone(),
            disks: one.record.disks.clone(),
            stored_bytes: (one.usage.values())
                .map(|held| held.disk_bytes_written.max(0) as u64)
                .fold(0, u64::saturating_add),
            silence: one.last_seen.elapsed(),
        });
        status.collect()
    }

    /// Tells a worker what to do, at its next heartbeat. Returns whether there is such a worker.
    pub async fn order(&self, worker: WorkerId, event: pb::WorkerEvent) -> bool {
        self.0.order(&[worker], event).await.is_none()
    }
}

impl Shared {
    async fn converse(self: &Arc<Self>, link: &mut Link, is_internal: bool) -> Result<(), Closed> {
        let security = &self.security;
        if is_internal {
            let caller = security.admit_peer(link, Module::Rpc).await?;
            let answer = |message, _| self.answer_worker(&caller, message);
            rpc::serve(
                link,
                &self.options,
                control::MASTER_INTERNAL,
                FRAME_LIMIT,
                answer,
            )
            .await
        } else {
            let caller = security
                .admit_application(link, Module::Rpc, &**self)
                .await?;
            self.serve_application(link, caller).await
        }
    }

    /// Makes a change, and starts to store it.
    fn apply<T>(&self, change: impl FnOnce(&mut Cluster, Instant) -> T) -> (T, Option<Commit>) {
        let mut cluster = self.cluster.lock();
        (change(&mut cluster, Instant::now()), self.journal.commit())
    }

    /// Makes a change, and waits until it is durable.
    async fn change<T>(&self, change: impl FnOnce(&mut Cluster, Instant) -> T) -> T {
        let (outcome, commit) = self.apply(change);
        if let Some(commit) = commit {
            match tokio::time::timeout(COMMIT_PATIENCE, commit).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => warn!("a change is only in memory: {error}"),
                Err(_) => warn!("a change is only in memory after {COMMIT_PATIENCE:?}"),
            }
        }
        outcome
    }
}

impl Cluster {
    fn sweep(&mut self, now: Instant) {
        let gap = now.saturating_duration_since(std::mem::replace(&mut self.last_sweep, now));
        if gap > LONGEST_SWEEP_GAP {
            self.applications.excuse(gap, now);
            self.workers.excuse(gap, now);
        }
        for app_id in self.applications.sweep(now) {
            warn!("application {app_id} has timed out, and its shuffles expire");
        }
        self.workers.sweep(now);
        self.drivers.sweep(&self.applications, &self.workers);
    }
}
