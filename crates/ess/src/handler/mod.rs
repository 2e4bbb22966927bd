//! The service's API: making a handler, serving it and closing it.

mod applications;
mod cleanup;
mod footprints;
mod messages;
mod upgrade;

use std::fmt;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use croupier_base::activity::Activity;
use croupier_base::host::Background;
use croupier_base::metrics::Metric;
use croupier_base::settings::{Declaration, Settings};
use croupier_disk::{DiskStatus, Disks};
use croupier_state::Store;

pub use self::applications::{Application, Removal};
use self::footprints::Footprints;
use crate::blocks::{Indexes, READ_AHEAD, ReadAhead};
use crate::budget::{Budget, Descriptors, memory_limit};
use crate::lifecycle::{self, Watchers};
use crate::merge::{self, Merges};
use crate::metrics::Metrics;
use crate::registry::{Deletions, Registry};
use crate::security::Security;
use crate::service::Service;
use crate::settings::{self, CONFINE_TO_APPCACHE, SERVES_RDD_BLOCKS, SHUTDOWN_TIMEOUT};
use crate::{BlockResolver, Error, StreamManager, StreamTable, session};

/// The shuffle service. Clones share it.
#[derive(Clone)]
pub struct Handler {
    service: Arc<Service>,
    server_options: croupier_net::Options,
    shutdown_timeout: Duration,
    footprints: Footprints,
    /// Only one that the handler opened itself.
    own_store: Option<Arc<Store>>,
    /// `None` in the clone that the watchers hold, which must not keep them alive.
    watchers: Option<Arc<Watchers>>,
}

/// A port being served. Dropping it closes every connection at once.
pub struct Server {
    service: Arc<Service>,
    server: croupier_net::Server,
    shutdown_timeout: Duration,
}

type Substitutes = (Arc<dyn StreamManager>, Option<Arc<dyn BlockResolver>>);

/// The settings that a handler reads.
#[doc(hidden)]
pub fn declarations() -> Vec<Declaration> {
    let own = settings::DECLARATIONS
        .iter()
        .chain(merge::DECLARATIONS)
        .chain(croupier_disk::DECLARATIONS);
    let others = lifecycle::declarations()
        .into_iter()
        .chain(Security::declarations());
    own.copied().chain(others).collect()
}

impl Handler {
    /// The local directories and the memory budget that these settings give.
    #[doc(hidden)]
    pub fn needs(
        settings: &Settings,
    ) -> Result<(Vec<std::path::PathBuf>, u64), crate::SettingError> {
        Ok((crate::settings::roots(settings)?, memory_limit(settings)?))
    }

    /// Serves Spark's files, and keeps registrations in `state_dir`, which it creates and locks.
    /// Blocks while it reads them.
    pub fn open(settings: &Settings, state_dir: impl AsRef<Path>) -> Result<Self, Error> {
        let store = Store::open(&[state_dir.as_ref().to_owned()], Default::default());
        let store = Arc::new(store.map_err(std::io::Error::other)?);
        Ok(Self {
            own_store: Some(store.clone()),
            ..Self::with_store(settings, store)?
        })
    }

    /// Serves what `resolver` has, and stores nothing.
    pub fn from_parts(
        settings: &Settings,
        streams: Arc<dyn StreamManager>,
        resolver: Arc<dyn BlockResolver>,
    ) -> Result<Self, Error> {
        Self::new(
            settings,
            Arc::new(Store::volatile()),
            (streams, Some(resolver)),
            |_| {},
        )
    }

    /// The caller closes the store.
    #[doc(hidden)]
    pub fn with_store(settings: &Settings, store: Arc<Store>) -> Result<Self, Error> {
        Self::with_disk_options(settings, store, |_| {})
    }

    #[doc(hidden)]
    pub fn with_disk_options(
        settings: &Settings,
        store: Arc<Store>,
        adjust: impl FnOnce(&mut croupier_disk::Options),
    ) -> Result<Self, Error> {
        Self::new(
            settings,
            store,
            (Arc::new(StreamTable::default()), None),
            adjust,
        )
    }

    fn new(
        settings: &Settings,
        store: Arc<Store>,
        (streams, resolver): Substitutes,
        adjust: impl FnOnce(&mut croupier_disk::Options),
    ) -> Result<Self, Error> {
        let descriptors = Descriptors::new(settings)?;
        let cleanup = lifecycle::Options::new(settings)?;
        let security = Security::new(settings, store.clone())?;
        let metrics = Metrics::default();
        let read_ahead = Arc::new(ReadAhead::new(settings.get(&READ_AHEAD)?));
        let shutdown_timeout = settings.get(&SHUTDOWN_TIMEOUT)?;
        let (serves_rdd_blocks, confine) = (
            settings.get(&SERVES_RDD_BLOCKS)?,
            settings.get(&CONFINE_TO_APPCACHE)?,
        );
        let mut disk_options = croupier_disk::Options::new(settings, descriptors.files)?;
        disk_options.activity = metrics.connections.activity.clone();
        adjust(&mut disk_options);
        let roots = if resolver.is_some() {
            Vec::new()
        } else {
            settings::roots(settings)?
        };
        let disks = Arc::new(Disks::open(&roots, disk_options)?);
        let (disk_count, has_ciphers) = (disks.all().len(), security.has_ciphers());
        let budget = Budget::new(settings, &descriptors, disk_count, has_ciphers)?;
        let counters = metrics.connections.clone();
        let server_options = settings::server_options(settings, &budget, &descriptors, counters)?;
        let background = Background::start("upkeep", 1)?;
        let deletions = Deletions::recover(&disks, store.clone(), &budget.tables, &background);
        let registry = Arc::new(Registry::recover(
            disks.clone(),
            deletions.clone(),
            store.clone(),
            budget.tables.clone(),
            confine,
        ));
        let indexes = Indexes::new(budget.index_cache_bytes, budget.tables.clone());
        let merges =
            merge::Shared::new(settings, &budget, disks, deletions, indexes.clone(), store)?;
        let merges = Merges::recover(merges, &background);
        let service = Service {
            background,
            merges,
            budget,
            security,
            registry,
            indexes,
            read_ahead,
            streams,
            resolver,
            handover: Arc::default(),
            metrics,
            serves_rdd_blocks,
        };
        let mut handler = Self {
            service: Arc::new(service),
            server_options,
            shutdown_timeout,
            footprints: Footprints::default(),
            own_store: None,
            watchers: None,
        };
        let registry = handler.service.registry.clone();
        handler.watchers = Some(Arc::new(Watchers::start(
            &cleanup,
            handler.clone(),
            registry,
        )?));
        Ok(handler)
    }

    /// Serves Spark's clients on threads of its own.
    pub fn serve(&self, listener: TcpListener) -> Result<Server, Error> {
        let service = self.service.clone();
        let serve = move |link| session::serve(service.clone(), link);
        let server = croupier_net::Server::start(listener, self.server_options.clone(), serve)?;
        Ok(Server {
            service: self.service.clone(),
            server,
            shutdown_timeout: self.shutdown_timeout,
        })
    }

    /// What keeps the open streams.
    pub fn stream_manager(&self) -> &Arc<dyn StreamManager> {
        &self.service.streams
    }

    /// Whether clients must prove that they know their application's secret.
    pub fn authenticates(&self) -> bool {
        self.service.security.authenticates()
    }

    /// The condition of each disk. Never waits for one.
    pub fn disks(&self) -> Vec<DiskStatus> {
        self.service.registry.disks.status()
    }

    /// Bytes, waits and failures by application.
    #[doc(hidden)]
    pub fn activity(&self) -> &Activity {
        &self.service.metrics.connections.activity
    }

    /// Every metric. Each stays live, so register them once.
    pub fn metrics(&self) -> Vec<Metric> {
        let Service {
            budget,
            registry,
            indexes,
            security,
            metrics,
            streams,
            ..
        } = &*self.service;
        let (streams, executors) = (streams.clone(), registry.executor_count.clone());
        let mut all = metrics.list();
        all.extend([
            Metric::gauge(
                "registeredExecutorsSize",
                "Registered executors.",
                move || executors.get() as f64,
            ),
            Metric::gauge(
                "openStreams",
                "Streams with chunks left to serve.",
                move || streams.stream_count() as f64,
            ),
        ]);
        all.extend(budget.metrics());
        all.extend(indexes.metrics());
        all.push(self.service.read_ahead.metric());
        all.extend(self.service.merges.metrics());
        all.extend(registry.disks.metrics());
        all.extend(security.metrics());
        all.extend(self.watchers.iter().flat_map(|watchers| watchers.metrics()));
        all
    }

    /// Stops the disks' threads and unlocks the state directory, for all clones. Stop the servers
    /// first. Blocks while the state is written out.
    pub fn close(&self) {
        self.stop_upkeep();
        self.service.registry.disks.close();
        if let Some(store) = &self.own_store {
            store.close(self.shutdown_timeout);
        }
    }

    fn stop_upkeep(&self) {
        self.watchers.iter().for_each(|watchers| watchers.stop());
        self.service.background.stop();
    }
}

impl Server {
    /// Where it listens.
    pub fn local_addr(&self) -> SocketAddr {
        self.server.local_addr()
    }

    /// Stops accepting, and blocks until open streams are served or `croupier.shutdown.timeout`
    /// has passed.
    pub fn stop(self) {
        self.server.stop(self.shutdown_timeout);
    }
}

impl fmt::Debug for Handler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let executors = self.service.registry.executor_count.get();
        f.debug_struct("Handler")
            .field("executors", &executors)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Server").field(&self.local_addr()).finish()
    }
}
