//! The master: it knows the workers, places each shuffle on them, and says when data may go.
//!
//! Masters form a group, of one or of several. Its leader serves, and the others point to it.

mod applications;
mod census;
mod drivers;
mod dynamic;
mod from_applications;
mod from_masters;
mod from_workers;
mod keyring;
mod leader_state;
mod listing;
mod metrics;
mod migration;
mod names;
mod narrow;
mod offer;
mod operator;
pub mod peers;
mod ports;
mod quota;
mod records;
mod reused_ids;
mod routing;
mod settings;
mod slots;
mod sweeper;
mod tags;
#[cfg(test)]
mod tests;
mod transport;
mod usage;
mod workers;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use croupier_auth::AuthError;
use croupier_base::activity::Activity;
use croupier_base::metrics::Metric;
use croupier_base::settings::{Declaration, SettingError, Settings};
use croupier_net::{Listener, Options, Server};
use croupier_raft::{CallError, Group, LogDirectory};
use croupier_state::Store;
use croupier_storage::remote::RemoteStore;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

pub(crate) use self::drivers::DRIVERS_MEMORY;
use self::keyring::Keyring;
use self::leader_state::LeaderState;
use self::metrics::Metrics;
use self::ports::Port;
use self::settings::Config;
pub(crate) use self::settings::worker_timeout;
use self::sweeper::Sweeper;
use self::transport::Transport;
pub use self::workers::Standing;
use crate::protocol::pb;
use crate::security::Security;

/// How long a start waits for the log to take over from the state store.
const MIGRATION_PATIENCE: Duration = Duration::from_secs(5);
const KEY_INTERVAL: Duration = Duration::from_secs(1);

/// Why a master did not start.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum StartError {
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error(transparent)]
    Group(#[from] croupier_raft::Error),
    #[error("cannot make the key for applications' secrets: {0}")]
    Key(#[from] AuthError),
}

/// What a master needs beside its settings.
pub struct Setup {
    /// Keeps the key to the secrets in the log.
    pub store: Arc<Store>,
    /// That of its ports, and of its calls to other masters.
    pub security: Arc<Security>,
    /// Each gets a copy of the log.
    pub directories: Vec<Arc<dyn LogDirectory>>,
    /// The port for applications, to which other masters send them.
    pub port: u16,
    /// The same for workers.
    pub internal_port: u16,
    /// If no copy of the log can be read, start without it.
    pub start_empty: bool,
    /// Keep the state, and go on without the other masters.
    pub leave_group: bool,
    /// The workers' store, which it then sweeps.
    pub remote: Option<Arc<RemoteStore>>,
}

/// A master, by itself or inside a worker. Clones share it.
#[derive(Clone)]
pub struct Master(Arc<Shared>);

struct Shared {
    config: Arc<Config>,
    security: Arc<Security>,
    options: Options,
    /// Apart from the others, so that no crowd of clients holds up an election.
    raft_options: Options,
    group: Group,
    keyring: Keyring,
    sweeper: Option<Sweeper>,
    /// Present while this master leads.
    leader_state: watch::Sender<Option<Arc<LeaderState>>>,
    metrics: Arc<Metrics>,
    leader_s_census: Mutex<Option<pb::Census>>,
}

impl Master {
    /// Reads the log, and starts Raft on the caller's runtime. Then [`run`](Self::run) is due.
    pub async fn start(settings: &Settings, setup: Setup) -> Result<Self, StartError> {
        let Setup {
            store, security, ..
        } = setup;
        let config = Config::new(settings, &security)?;
        let (mut options, raft_options) = ports::options(settings)?;
        let metrics = Metrics::default();
        options.counters.activity = metrics.refusals.clone();
        let keyring = Keyring::open(store.clone(), security.cluster_secret()).await?;
        let imported = migration::read(&store, &keyring.kept());
        let migrates = !imported.is_empty();
        let group = Group::start(croupier_raft::Options {
            profile: config.peers.profile(setup.port, setup.internal_port),
            peers: config.peers.for_raft(),
            directories: setup.directories,
            dialer: Arc::new(Transport::new(security.clone(), raft_options.clone())),
            election_timeout: config.election_timeout,
            start_empty: setup.start_empty,
            leave_group: setup.leave_group,
            imported,
        });
        let group = group.await?;
        if migrates {
            let group = group.clone();
            let finish = tokio::spawn(async move {
                group.durable().await;
                migration::finish(&store).await;
            });
            let _ = timeout(MIGRATION_PATIENCE, finish).await;
        }
        Ok(Self(Arc::new(Shared {
            config: config.into(),
            security,
            metrics: metrics.into(),
            options,
            raft_options,
            group,
            keyring,
            sweeper: setup.remote.map(Sweeper::new),
            leader_state: watch::Sender::new(None),
            leader_s_census: Mutex::default(),
        })))
    }

    /// Checks its settings, without starting.
    pub fn check(settings: &Settings, security: &Security) -> Result<(), SettingError> {
        ports::options(settings)?;
        Config::new(settings, security).map(drop)
    }

    /// The settings that it reads, beside those of [`Security`].
    pub fn declarations() -> Vec<Declaration> {
        settings::declarations()
    }

    /// Serves the port for applications.
    pub fn serve(&self, listener: Listener) -> io::Result<Server> {
        self.0.serve(listener, Port::Public)
    }

    /// Serves the port for workers.
    pub fn serve_internal(&self, listener: Listener) -> io::Result<Server> {
        self.0.serve(listener, Port::Internal)
    }

    /// Serves the port for other masters.
    pub fn serve_raft(&self, listener: Listener) -> io::Result<Server> {
        self.0.serve(listener, Port::Raft)
    }

    /// Takes part in its group, and leads when elected. Resolves if this master has to stop.
    /// It waits for locks that requests hold, so give it another thread than that of the start.
    pub async fn run(self) -> croupier_raft::Error {
        tokio::select! {
            error = self.0.group.run() => error,
            never = self.0.keep_leading() => match never {},
            never = self.0.config.sources.keep_reading() => match never {},
            never = self.0.keep_key() => match never {},
        }
    }

    /// Resolves once it serves as the leader.
    pub async fn leads(&self) {
        let _ = self
            .0
            .leader_state
            .subscribe()
            .wait_for(Option::is_some)
            .await;
    }

    /// Its group, for commands and for a stop.
    pub fn group(&self) -> &Group {
        &self.0.group
    }

    /// What it has refused, and why connections to it have failed.
    pub fn activity(&self) -> &Activity {
        &self.0.metrics.refusals
    }

    /// Its metrics.
    pub fn metrics(&self) -> Vec<Metric> {
        metrics::list(&self.0)
    }

    /// The applications that have not ended and the workers, by id. `None` unless it leads.
    pub fn own_overview(&self) -> Option<pb::Overview> {
        Some(self.0.leader_state()?.overview())
    }

    /// The same, from whichever master leads.
    pub async fn overview(&self) -> Result<pb::Overview, CallError> {
        self.0.ask_leader(&pb::OverviewRequest {}).await
    }

    /// Ends an application, so that workers delete its data.
    pub async fn end_application(
        &self,
        app_id: &str,
    ) -> Result<pb::EndApplicationResponse, CallError> {
        let app_id = app_id.to_owned();
        self.0.ask_leader(&pb::EndApplication { app_id }).await
    }
}

impl Shared {
    fn leader_state(&self) -> Option<Arc<LeaderState>> {
        self.leader_state.borrow().clone()
    }

    async fn keep_leading(&self) -> std::convert::Infallible {
        loop {
            let term = self.group.lead().await;
            let (config, metrics) = (self.config.clone(), self.metrics.clone());
            let leader_state = Arc::new(LeaderState::begin(
                &self.group,
                &self.keyring,
                config,
                metrics,
            ));
            self.leader_state.send_replace(Some(leader_state.clone()));
            let sweeping = async {
                match &self.sweeper {
                    Some(sweeper) => sweeper.keep_sweeping(&leader_state).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                () = leader_state.serve(&self.group, term) => {}
                never = sweeping => match never {},
            }
            self.leader_state.send_replace(None);
            leader_state.end();
        }
    }

    /// A follower has to learn the key while the cluster's secret still opens it.
    async fn keep_key(&self) -> std::convert::Infallible {
        loop {
            self.keyring.current(&self.group);
            sleep(KEY_INTERVAL).await;
        }
    }
}
