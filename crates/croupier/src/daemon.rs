//! The running service, as HTTP and the control plane see it.

use std::sync::Arc;
use std::time::Duration;

use croupier_base::metrics::{Counter, Metric};
use croupier_base::settings::{Declaration, Remark, SettingError, Settings};
use croupier_state::{Condition, Store};
use parking_lot::Mutex;
use tokio::sync::watch;
use tracing::warn;

use crate::health::{Health, Readiness};
use crate::http_access::{Access, MASTER_KEYS, WORKER_KEYS};
use crate::kerberos::Operators;
use crate::logging::{self, Log};
use crate::metrics::{REPORT_INTERVAL, celeborn, process};
use crate::role::Role;
use crate::usage::{self, History};
use crate::yarn::bridge::BridgeContact;
use crate::{effective, remote_store};

pub struct Daemon {
    pub role: Box<dyn Role>,
    pub store: Arc<Store>,
    pub history: History,
    pub log: Log,
    pub report_interval: watch::Sender<Duration>,
    pub evicted_http_connections: Counter,
    pub refused_http_requests: Counter,
    pub access: Access,
    pub operators: Option<Operators>,
    pub bridge: BridgeContact,
    extra_labels: celeborn::Labels,
    source: SettingsSource,
    /// Held while files are read, which the lock on the settings must not be.
    reloading: Mutex<()>,
    /// The values in force.
    settings: Mutex<Settings>,
}

/// Where a role's settings come from, at the start and at each reload.
pub struct SettingsSource {
    declarations: Vec<Declaration>,
    /// The one flag that is no setting, lest it be left in a file.
    pub start_empty: bool,
    read: Box<dyn Fn() -> Result<Settings, SettingError> + Send + Sync>,
}

impl SettingsSource {
    pub fn new(
        declarations: Vec<Declaration>,
        start_empty: bool,
        read: impl Fn() -> Result<Settings, SettingError> + Send + Sync + 'static,
    ) -> Self {
        let read = Box::new(read);
        Self {
            declarations,
            start_empty,
            read,
        }
    }

    pub fn read(&self) -> Result<Settings, SettingError> {
        (self.read)()
    }
}

/// The keys that a reload found changed.
#[derive(Default)]
pub struct Reloaded {
    pub applied: Vec<String>,
    pub need_restart: Vec<String>,
}

impl Daemon {
    pub fn new(
        role: impl Role + 'static,
        store: Arc<Store>,
        source: SettingsSource,
        settings: &Settings,
        log: &Log,
    ) -> Result<Self, SettingError> {
        let access = match (role.member(), role.master()) {
            (Some(_), _) => Access::new(&WORKER_KEYS, settings)?,
            (None, Some(_)) => Access::new(&MASTER_KEYS, settings)?,
            (None, None) => Access::default(),
        };
        Ok(Self {
            role: Box::new(role),
            store,
            history: History::default(),
            log: log.clone(),
            report_interval: watch::Sender::new(settings.get(&REPORT_INTERVAL)?),
            evicted_http_connections: Counter::default(),
            refused_http_requests: Counter::default(),
            access,
            operators: Operators::new(settings)?,
            bridge: BridgeContact::default(),
            extra_labels: settings.get(&celeborn::EXTRA_LABELS)?,
            source,
            reloading: Mutex::default(),
            settings: settings.clone().into(),
        })
    }

    pub fn health(&self) -> Health {
        Health::of(&*self.role, &self.store)
    }

    pub fn readiness(&self) -> Readiness {
        Readiness::of(&*self.role, &self.health())
    }

    /// The role's metrics and the daemon's own.
    pub fn metrics(&self) -> Vec<Metric> {
        let mut metrics = self.role.metrics();
        metrics.extend(self.own_metrics());
        metrics
    }

    /// The same as Celeborn's series, unless the role is none of Celeborn's.
    pub fn celeborn_series(&self, instance: &str) -> Option<String> {
        let mut sources = self.role.celeborn_metrics();
        let own = &mut sources.first_mut()?.metrics;
        own.extend(self.own_metrics());
        if let Some(store) = self.role.member().and(self.role.remote_store()) {
            own.extend(remote_store::celeborn_series(store));
        }
        Some(celeborn::encode(&sources, instance, &self.extra_labels))
    }

    fn own_metrics(&self) -> Vec<Metric> {
        let mut metrics = usage::metrics(&*self.role, &self.history);
        metrics.extend(process::metrics());
        metrics.extend(self.health().metrics());
        metrics.push(self.log.metric());
        metrics.push(Metric::counter(
            "evictedHttpConnections",
            "HTTP connections closed to make room for newer ones.",
            &self.evicted_http_connections,
        ));
        metrics.push(Metric::counter(
            "refusedHttpRequests",
            "HTTP requests that lacked the right credentials, and changes that came from a browser.",
            &self.refused_http_requests,
        ));
        let store = self.store.clone();
        metrics.push(Metric::gauge(
            "stateUnwrittenChanges",
            "Changes that no state directory could take in time, and that a restart would lose.",
            move || store.unwritten() as f64,
        ));
        for (index, copy) in self.store.copies().into_iter().enumerate() {
            let store = self.store.clone();
            let is_good = move || f64::from(store.copies()[index].condition == Condition::Good);
            let help = "1 while a state directory is complete and takes writes, else 0.";
            let gauge = Metric::gauge("stateCopyGood", help, is_good);
            metrics.push(gauge.labelled("directory", copy.directory.to_string_lossy()));
        }
        metrics
    }

    /// What was found at the start among the settings.
    pub fn remarks(&self) -> Vec<Remark> {
        self.settings.lock().remarks().to_vec()
    }

    /// The settings in force, by key and without secrets.
    pub fn effective_settings(&self) -> Vec<effective::Entry> {
        effective::list(&self.settings.lock(), &self.source.declarations)
    }

    /// Reads the settings file again, and applies what can change without a restart.
    /// After an error nothing has changed. Blocks.
    pub fn reload(&self) -> Result<Reloaded, SettingError> {
        let _turn = self.reloading.lock();
        let new = self.source.read()?;
        let (level, interval) = (new.get(&logging::LEVEL)?, new.get(&REPORT_INTERVAL)?);
        self.access.read_users_again()?;
        let mut current = self.settings.lock();
        for remark in (new.remarks().iter()).filter(|one| !current.remarks().contains(one)) {
            warn!("{}", remark.finding);
        }
        let mut reloaded = Reloaded::default();
        for declaration in &self.source.declarations {
            let key = declaration.key;
            let text = new.text(key).unwrap_or(declaration.default);
            if text == current.text(key).unwrap_or(declaration.default) {
                continue;
            }
            if key == logging::LEVEL.key() {
                self.log.set_level(level);
            } else if key == REPORT_INTERVAL.key() {
                self.report_interval.send_replace(interval);
            } else {
                reloaded.need_restart.push(key.to_owned());
                continue;
            }
            current.set(key, text);
            reloaded.applied.push(key.to_owned());
        }
        Ok(reloaded)
    }
}
