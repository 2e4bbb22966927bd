//! Who may connect, and what they may then touch.

mod caller;
mod handshake;
mod received;
mod tls;

use std::sync::Arc;

use croupier_auth::Secret;
use croupier_base::metrics::Metric;
use croupier_base::settings::{Declaration, Setting, SettingError, Settings};
use croupier_net::admission::{self, HandshakeSupervisor};
use croupier_net::{Closed, Link};

pub use caller::{Caller, Unauthorized};
pub(crate) use caller::{ConnectionRef, are_rivals, driver_with};
pub(crate) use handshake::Secrets;
pub use handshake::prove;
pub(crate) use received::Denied;
pub use received::Received;
pub(crate) use tls::Module;
use tls::Tls;

const AUTH: Setting<bool> = Setting::flag(
    "celeborn.auth.enabled",
    "false",
    "Whether applications must register with the master, and authenticate every connection.",
);
const INTERNAL_PORTS: Setting<bool> = Setting::flag(
    "celeborn.internal.port.enabled",
    "",
    "Whether masters and workers talk on ports of their own. By default, with authentication.",
);
const CLUSTER_SECRET_FILE: Setting<String> = Setting::text(
    "croupier.cluster.secretFile",
    "",
    "A file with a secret that every caller of an internal, replicate or Raft port must have. \
     A cluster with authentication needs it; a worker with its own master makes one up.",
);
const STOCK_SERVERS: Setting<bool> = Setting::flag(
    "croupier.cluster.hasStockServers",
    "false",
    "Whether Celeborn's own masters or workers are in the cluster. They cannot use its secret, so \
     internal and replicate ports then admit everybody, and need a firewall.",
);

/// The name under which masters and workers prove the cluster's secret.
const CLUSTER_USER: &str = "croupier-cluster";
const WORKER_MODULES: &[Module] = &[Module::Rpc, Module::Push, Module::Fetch, Module::Replicate];

/// The security of one process's ports and of the connections that it makes.
pub struct Security {
    authenticates: bool,
    has_internal_ports: bool,
    has_stock_servers: bool,
    cluster_secret: Option<ClusterSecret>,
    tls: Tls,
    handshakes: Arc<HandshakeSupervisor>,
}

impl Security {
    /// For a master. Reads key files, so it blocks.
    pub fn for_master(settings: &Settings) -> Result<Arc<Self>, SettingError> {
        Self::open(settings, &[Module::Rpc], ClusterSecret::missing)
    }

    /// For a worker that joins a master. Reads key files, so it blocks.
    pub fn for_worker(settings: &Settings) -> Result<Arc<Self>, SettingError> {
        Self::open(settings, WORKER_MODULES, ClusterSecret::missing)
    }

    /// For a worker and the master embedded in it. Reads key files, so it blocks.
    pub fn for_worker_with_master(settings: &Settings) -> Result<Arc<Self>, SettingError> {
        Self::open(settings, WORKER_MODULES, ClusterSecret::generate)
    }

    /// `without_file` decides when authentication needs a cluster secret and none is given.
    fn open(
        settings: &Settings,
        modules: &[Module],
        without_file: fn() -> Result<ClusterSecret, SettingError>,
    ) -> Result<Arc<Self>, SettingError> {
        let authenticates = settings.get(&AUTH)?;
        let has_internal_ports = wants_internal_ports(settings)?;
        let has_stock_servers = settings.get(&STOCK_SERVERS)?;
        let cluster_secret = match ClusterSecret::read(settings)? {
            None if authenticates && !has_stock_servers => Some(without_file()?),
            given => given,
        };
        Ok(Arc::new(Self {
            authenticates,
            has_internal_ports,
            has_stock_servers,
            cluster_secret,
            tls: Tls::open(settings, modules)?,
            handshakes: HandshakeSupervisor::new(settings, tls::ENABLED.key())?.into(),
        }))
    }

    /// The settings that it reads.
    pub fn declarations() -> Vec<Declaration> {
        let own = [
            AUTH.declaration,
            INTERNAL_PORTS.declaration,
            CLUSTER_SECRET_FILE.declaration,
            STOCK_SERVERS.declaration,
        ];
        [&own, tls::DECLARATIONS, admission::DECLARATIONS].concat()
    }

    /// Refusals, and handshakes under way.
    pub fn metrics(&self) -> Vec<Metric> {
        self.handshakes.metrics().collect()
    }

    /// Whether masters and workers talk on ports of their own.
    pub fn has_internal_ports(&self) -> bool {
        self.has_internal_ports
    }

    /// What an operator should know is unprotected.
    pub fn warning(&self) -> Option<&'static str> {
        if !self.authenticates {
            Some(
                "authentication is off: whoever reaches these ports can read and delete shuffle \
                 data (set celeborn.auth.enabled=true)",
            )
        } else if self.has_stock_servers {
            Some(
                "whoever reaches an internal port can learn applications' secrets: firewall the \
                 internal and replicate ports until Celeborn's servers have left, and then set \
                 croupier.cluster.secretFile without croupier.cluster.hasStockServers",
            )
        } else {
            None
        }
    }

    /// Secures a new connection to a port for applications.
    pub(crate) async fn admit_application(
        &self,
        link: &mut Link,
        module: Module,
        secrets: &impl Secrets,
    ) -> Result<Caller, Closed> {
        self.tls.accept(link, module)?;
        let caller = match self.authenticates {
            true => self.authenticate(link, secrets).await?,
            // Workers may use this port too, unless that would be a way round their secret.
            false => Caller::unproven(self.workers_secret().is_none()),
        };
        Ok(caller.seen_by(self.handshakes.clone(), link.peer().ip()))
    }

    /// Secures a new connection to a port for masters and workers.
    pub(crate) async fn admit_peer(
        &self,
        link: &mut Link,
        module: Module,
    ) -> Result<Caller, Closed> {
        (self.admit_holder(link, module, self.workers_secret())).await?;
        Ok(Caller::unrestricted())
    }

    /// Secures a new connection to the Raft port.
    pub(crate) async fn admit_master(&self, link: &mut Link) -> Result<Caller, Closed> {
        (self.admit_holder(link, Module::Rpc, self.cluster_secret.as_ref())).await?;
        Ok(Caller::master())
    }

    /// Secures a connection that was made to a master or a worker.
    pub(crate) async fn introduce(&self, link: &mut Link, module: Module) -> Result<(), Closed> {
        self.present(link, module, self.workers_secret()).await
    }

    /// Secures a connection that was made to a Raft port.
    pub(crate) async fn introduce_master(&self, link: &mut Link) -> Result<(), Closed> {
        (self.present(link, Module::Rpc, self.cluster_secret.as_ref())).await
    }

    pub(crate) fn cluster_secret(&self) -> Option<&Secret> {
        self.cluster_secret.as_ref().map(|secret| &secret.0)
    }

    /// The log holds applications' secrets, so Celeborn's servers are no excuse on the Raft port.
    pub(crate) fn check_for_group(&self) -> Result<(), SettingError> {
        match self.authenticates && self.cluster_secret.is_none() {
            true => Err(CLUSTER_SECRET_FILE.invalid(
                "several masters with authentication need it, also beside Celeborn's servers: \
                 give each master the same file, such as the output of `openssl rand -hex 32`",
            )),
            false => Ok(()),
        }
    }

    /// What guards the ports that Celeborn's servers would use too.
    fn workers_secret(&self) -> Option<&ClusterSecret> {
        self.cluster_secret
            .as_ref()
            .filter(|_| !self.has_stock_servers)
    }

    async fn admit_holder(
        &self,
        link: &mut Link,
        module: Module,
        secret: Option<&ClusterSecret>,
    ) -> Result<(), Closed> {
        self.tls.accept(link, module)?;
        if let Some(secret) = secret {
            self.authenticate(link, secret).await?;
        }
        Ok(())
    }

    async fn present(
        &self,
        link: &mut Link,
        module: Module,
        secret: Option<&ClusterSecret>,
    ) -> Result<(), Closed> {
        self.tls.connect(link, module)?;
        match secret {
            Some(ClusterSecret(secret)) => prove(link, CLUSTER_USER, secret).await,
            None => Ok(()),
        }
    }

    /// Notes how a connection ended, if that was over a TLS record.
    pub(crate) async fn note_end(&self, link: &mut Link, closed: &Closed) {
        self.handshakes.note_end(link, closed).await;
    }

    async fn authenticate(&self, link: &mut Link, known: &impl Secrets) -> Result<Caller, Closed> {
        let peer = link.peer().ip();
        let attempt = (self
            .handshakes
            .supervise(peer, handshake::accept(link, known)))
        .await;
        self.handshakes.conclude(link, attempt).await
    }
}

/// Whether the settings have masters and workers talk on ports of their own.
pub fn wants_internal_ports(settings: &Settings) -> Result<bool, SettingError> {
    let are_needed = settings.get(&AUTH)? || !settings.get(&CLUSTER_SECRET_FILE)?.is_empty();
    match settings.given(&INTERNAL_PORTS)? {
        Some(false) if are_needed => {
            Err(INTERNAL_PORTS.invalid("it must be true with authentication or a cluster secret"))
        }
        given => Ok(given.unwrap_or(are_needed)),
    }
}

struct ClusterSecret(Secret);

impl ClusterSecret {
    /// For a cluster that lies within one process.
    fn generate() -> Result<Self, SettingError> {
        let failed = |error| CLUSTER_SECRET_FILE.invalid(format!("cannot make one up: {error}"));
        Secret::random().map(Self).map_err(failed)
    }

    fn missing() -> Result<Self, SettingError> {
        Err(CLUSTER_SECRET_FILE.invalid(
            "a cluster with authentication needs it, or anybody could ask for applications' \
             secrets: give every master and worker the same file, such as the output of `openssl \
             rand -hex 32`. If Celeborn's own servers are in the cluster, set \
             croupier.cluster.hasStockServers=true instead",
        ))
    }

    fn read(settings: &Settings) -> Result<Option<Self>, SettingError> {
        let path = settings.get(&CLUSTER_SECRET_FILE)?;
        if path.is_empty() {
            return Ok(None);
        }
        let content = Secret::from(read_file(CLUSTER_SECRET_FILE.key(), &path)?);
        // Editors add these on some hosts and not on others.
        let text = content.expose();
        match (text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)).trim_ascii() {
            [] => Err(CLUSTER_SECRET_FILE.invalid(format!("{path} is empty"))),
            secret => Ok(Some(Self(secret.into()))),
        }
    }
}

impl Secrets for ClusterSecret {
    fn known(&self, user: &str) -> Option<Secret> {
        (user == CLUSTER_USER).then(|| self.0.clone())
    }
}

fn read_file(key: &str, path: &str) -> Result<Vec<u8>, SettingError> {
    let unreadable = |cause| SettingError::invalid(key, format!("cannot read {path}: {cause}"));
    std::fs::read(path).map_err(unreadable)
}
