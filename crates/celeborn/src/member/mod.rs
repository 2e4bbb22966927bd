//! A worker as a member of a cluster: its identity, its ports, its master and its leaving.

mod dynamic;
mod epochs;
mod heartbeat;
mod identity;
mod lifecycle;
mod masters;
mod metrics;
mod name;
mod ports;
mod readiness;
mod run_records;
mod runs;
mod secrets;
mod settings;
mod successions;
mod usage;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use croupier_base::metrics::Metric;
use croupier_base::settings::{Declaration, SettingError, Settings};
use croupier_net::{Link, Listener, Server};
use croupier_state::{CommitError, Store};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::warn;

use self::dynamic::Dynamic;
use self::epochs::Epochs;
use self::heartbeat::Heartbeat;
pub use self::identity::{Identity, interface_addresses};
use self::lifecycle::Lifecycle;
use self::masters::Masters;
use self::metrics::Metrics;
use self::name::SUPERSEDED;
pub use self::name::{former_identity, name_is_taken};
pub use self::ports::Listeners;
use self::readiness::{Absence, Readiness};
use self::runs::Runs;
use self::secrets::SecretCache;
use self::settings::Config;
pub use self::settings::{ADVERTISE, INTERNAL_MASTERS, MASTERS, NAME, RPC_PORT, masters};
use self::successions::Successions;
use crate::master::Standing;
use crate::protocol::{Address, WorkerId, pb};
use crate::security::{Module, Security, wants_internal_ports};
use crate::worker::{self, Backends, DataPlane, Port, Secure, ShuffleStatus};

/// One master gets at least this long to answer, however short the beat.
const LEAST_PATIENCE: Duration = Duration::from_secs(5);
const GOODBYE_PATIENCE: Duration = Duration::from_secs(3);

/// Why a worker did not start.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum StartError {
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error(transparent)]
    Storage(#[from] worker::OpenError),
    #[error("cannot store the worker's identity: {0}")]
    Identity(#[from] CommitError),
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
}

/// A running worker. Clones share it.
#[derive(Clone)]
pub struct Member(Arc<Shared>);

struct Shared {
    config: Config,
    id: WorkerId,
    name: String,
    stock_cluster: String,
    internal_port: i32,
    identity: Mutex<Identity>,
    store: Arc<Store>,
    security: Arc<Security>,
    secrets: SecretCache,
    runs: Runs,
    epochs: Epochs,
    dynamic: Dynamic,
    successions: Successions,
    masters: tokio::sync::Mutex<Masters>,
    data: DataPlane,
    lifecycle: watch::Sender<Lifecycle>,
    absence: Mutex<Absence>,
    /// Whether the last heartbeat was answered; `None` until the first has ended.
    in_touch: watch::Sender<Option<bool>>,
    readiness: Mutex<Readiness>,
    metrics: Metrics,
}

impl Member {
    /// Recovers committed files and serves the ports. Blocks, so not for a runtime's thread.
    pub fn start(
        settings: &Settings,
        store: Arc<Store>,
        security: Arc<Security>,
        default_dir: &Path,
        listeners: Listeners,
        masters: Vec<Address>,
        backing: Backends,
    ) -> Result<(Self, Vec<Server>), StartError> {
        let config = Config::new(settings)?;
        let data = DataPlane::open_on(settings, default_dir, Some(secure(&security)), backing)?;
        let (id, identity) = identify(&store, &config, &listeners)?;
        identity.store(&store).wait()?;
        let connection = || {
            let (options, patience) = (data.net_options(Port::Rpc), config.beat_interval);
            Masters::new(
                masters.clone(),
                security.clone(),
                options,
                patience.max(LEAST_PATIENCE),
            )
            .ok_or_else(|| MASTERS.invalid("a worker needs a master"))
        };
        let state = match identity.is_decommissioned {
            true => pb::WorkerState::InDecommissionThenIdle,
            false => pb::WorkerState::Normal,
        };
        data.set_draining(identity.is_decommissioned);
        let shared = Arc::new(Shared {
            secrets: SecretCache::new(connection()?),
            dynamic: Dynamic::new(settings)?,
            runs: Runs::new(connection()?),
            epochs: Epochs::recall(store.clone(), Instant::now()),
            successions: Successions::recall(store.clone(), &data, Instant::now()),
            masters: connection()?.into(),
            name: config.name_at(&id.host),
            stock_cluster: name::stock_cluster(&masters),
            config,
            // Without one, Celeborn's own workers give their RPC port.
            internal_port: match listeners.internal {
                Some(_) => identity.internal_port,
                None => id.rpc_port.into(),
            },
            id,
            identity: identity.into(),
            store,
            security,
            data,
            lifecycle: watch::Sender::new(Lifecycle::new(state)),
            absence: Mutex::default(),
            in_touch: watch::Sender::new(None),
            readiness: Readiness::Unknown.into(),
            metrics: Metrics::default(),
        });
        shared.move_back_in();
        let servers = listeners.serve(&shared)?;
        Ok((Self(shared), servers))
    }

    /// Checks its own settings and those of its disks, without starting.
    pub fn check(settings: &Settings) -> Result<(), StartError> {
        Config::new(settings)?;
        Dynamic::new(settings)?;
        croupier_disk::Options::new(settings, croupier_sys::descriptor_limit())?;
        Ok(())
    }

    /// The settings that it reads, beside those of [`Security`].
    pub fn declarations() -> Vec<Declaration> {
        [
            settings::DECLARATIONS,
            worker::DECLARATIONS,
            worker::FAIRNESS_DECLARATIONS,
            croupier_disk::DECLARATIONS,
        ]
        .concat()
    }

    /// Takes part in the cluster, until it was told to exit and is ready to.
    pub async fn run(self) {
        let mut masters = self.0.masters.lock().await;
        let mut heartbeat = Heartbeat::new(&self.0, &mut masters);
        tokio::select! {
            () = self.0.finished() => {}
            never = self.0.until_superseded(heartbeat.keep_beating()) => match never {},
            never = self.0.keep_reading_settings() => match never {},
        }
        match tokio::time::timeout(GOODBYE_PATIENCE, heartbeat.say_goodbye()).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => warn!("leaving unannounced: {error}"),
            Err(_) => warn!("leaving unannounced: no master answers"),
        }
    }

    /// Resolves when the first attempt to join has ended, either way.
    pub async fn first_contact(&self) {
        let _ = self.0.in_touch.subscribe().wait_for(Option::is_some).await;
    }

    /// Whether a master answered the last heartbeat.
    pub fn is_in_touch(&self) -> bool {
        *self.0.in_touch.borrow() == Some(true)
    }

    /// Why it is not in touch, if it is not.
    pub fn absence(&self) -> Option<String> {
        if self.0.data.is_superseded() {
            return Some(SUPERSEDED.to_owned());
        }
        (!self.is_in_touch()).then(|| self.0.absence.lock().to_string())
    }

    /// What keeps another worker from going: `None` once every driver uses this one.
    pub fn obstacle(&self) -> Option<String> {
        match self.standing() {
            Standing::Available => {
                let is_waiting = self.0.data.is_waiting_for_store();
                (self.absence())
                    .or_else(|| is_waiting.then(|| "it waits for its store".to_owned()))
                    .or_else(|| self.0.readiness.lock().obstacle(Instant::now()))
            }
            standing => Some(format!("it is {}", standing.name())),
        }
    }

    /// Does what a master's event would. Decommissioning until idle outlasts a restart.
    pub async fn order(&self, event: pb::WorkerEvent) -> Result<(), CommitError> {
        match self.0.obey(event) {
            Some(commit) => commit.await,
            None => Ok(()),
        }
    }

    /// Its identity.
    pub fn id(&self) -> &WorkerId {
        &self.0.id
    }

    /// Its name in the store.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its cluster's id in the store, once a master has told it.
    pub fn cluster(&self) -> Option<String> {
        self.0.identity.lock().clusters.last().cloned()
    }

    /// Whether it takes new files, by its own choice.
    pub fn standing(&self) -> Standing {
        self.0.lifecycle.borrow().state.into()
    }

    /// What its next heartbeat would tell a master.
    pub fn details(&self) -> pb::WorkerDetails {
        let Shared {
            id, config, data, ..
        } = &*self.0;
        pb::WorkerDetails {
            id: Some(id.to_info()),
            standing: self.standing().name().to_owned(),
            rack: config.rack.clone(),
            internal_port: self.0.internal_port,
            disks: data.disks(),
            consumption: usage::consumption(&data.shuffles()),
            status: Some(self.0.lifecycle.borrow().status()),
            ..Default::default()
        }
    }

    /// What holds its files.
    pub fn data(&self) -> &DataPlane {
        &self.0.data
    }

    /// Its metrics, with those of the data plane.
    pub fn metrics(&self) -> Vec<Metric> {
        metrics::list(self)
    }
}

/// A worker's security, which depends on whether it joins a cluster. Blocks.
pub fn security(settings: &Settings) -> Result<Arc<Security>, SettingError> {
    match masters(settings, wants_internal_ports(settings)?)?.is_empty() {
        true => Security::for_worker_with_master(settings),
        false => Security::for_worker(settings),
    }
}

fn identify(
    store: &Store,
    config: &Config,
    listeners: &Listeners,
) -> io::Result<(WorkerId, Identity)> {
    let mut identity = Identity::recall(store);
    let before = identity.clone();
    let port = |listener: &Listener| listener.local_addr().map(|at| at.port().into());
    let ports = [
        port(&listeners.rpc)?,
        port(&listeners.push)?,
        port(&listeners.fetch)?,
        port(&listeners.replicate)?,
    ];
    identity.ports = ports.into();
    if let Some(listener) = &listeners.internal {
        identity.internal_port = port(listener)?;
    }
    identity.choose_host(
        config.advertise.as_deref(),
        config.remembers_advertised,
        listeners.rpc.local_addr()?.ip(),
    )?;
    let id = WorkerId::new(&identity.host, ports).map_err(io::Error::other)?;
    if !before.ports.is_empty() && (&before.host, &before.ports) != (&id.host, &identity.ports) {
        let (host, ports) = (before.host, before.ports);
        warn!("this worker was {host} with ports {ports:?}; readers will not find its older files");
    }
    Ok((id, identity))
}

fn secure(security: &Arc<Security>) -> Secure {
    let security = security.clone();
    Arc::new(move |mut link: Link| {
        let security = security.clone();
        Box::pin(async move {
            security.introduce(&mut link, Module::Replicate).await?;
            Ok(link)
        })
    })
}

fn user_of(shuffle: &ShuffleStatus) -> pb::UserIdentifier {
    pb::UserIdentifier {
        tenant_id: shuffle.tenant.clone(),
        name: shuffle.user.clone(),
    }
}
