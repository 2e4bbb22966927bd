//! Opens the state and starts the service on it: at the start, and again after a failed upgrade.

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use croupier_base::settings::Settings;
use croupier_ess::{Handler, MEASURING_PAUSE, Server};
use croupier_state::{OpenError, Store};

use crate::config::{self, ServeArgs};
use crate::daemon::{Daemon, SettingsSource};
use crate::kerberos::Operators;
use crate::listeners::Port;
use crate::logging::Log;
use crate::role::ShuffleService;
use crate::runner::{self, Runner, StartError};
use crate::yarn::bridge::BridgeContact;
use crate::yarn::resource_manager::{Counters, Watcher};

pub const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How long the state's lock may outlast a process's use of it, since a write may be under way.
const LOCK_PATIENCE: Duration = Duration::from_secs(120);

pub fn source(args: &Arc<ServeArgs>) -> SettingsSource {
    let args = args.clone();
    SettingsSource::new(config::declarations(), args.start_empty, move || {
        args.settings()
    })
}

/// What stays the same for the life of the process.
pub struct Setup<'a> {
    pub args: &'a Arc<ServeArgs>,
    pub settings: &'a Settings,
    pub log: &'a Log,
}

impl Setup<'_> {
    /// Finds what is wrong with the settings or the key files, and leaves the state alone.
    pub fn rehearse(&self) -> Result<(), StartError> {
        Watcher::new(self.settings, Counters::default())?;
        Operators::new(self.settings)?;
        self.settings.get(&MEASURING_PAUSE)?;
        Handler::with_store(self.settings, Arc::new(Store::volatile()))?.close();
        Ok(())
    }

    /// `was_released` says that another process has just given the state up.
    pub fn open(&self, was_released: bool) -> Result<(Daemon, Opened), StartError> {
        let resource_manager = Counters::default();
        let watcher = Watcher::new(self.settings, resource_manager.clone())?;
        let measuring_pause = self.settings.get(&MEASURING_PAUSE)?;
        let store = self.open_store(was_released)?;
        let handler = Handler::with_store(self.settings, store.clone())?;
        let role = ShuffleService {
            handler: handler.clone(),
            resource_manager,
        };
        let source = source(self.args);
        let daemon = Daemon::new(role, store.clone(), source, self.settings, self.log)?;
        let opened = Opened {
            store,
            handler,
            watcher,
            bridge: daemon.bridge.clone(),
            measuring_pause,
        };
        Ok((daemon, opened))
    }

    fn open_store(&self, was_released: bool) -> Result<Arc<Store>, StartError> {
        let (directories, began) = (config::state_dirs(self.settings)?, Instant::now());
        loop {
            let outcome = runner::open_store(&directories, self.settings, self.args.start_empty);
            let is_locked = matches!(outcome, Err(StartError::State(OpenError::InUse(_))));
            if !(is_locked && was_released && began.elapsed() < LOCK_PATIENCE) {
                return outcome;
            }
            thread::sleep(POLL_INTERVAL);
        }
    }
}

/// The shuffle, HTTP and control ports. Servers get copies, so these outlast a failed upgrade.
pub struct Ports(pub [Port; 3]);

impl Ports {
    pub fn copies(&self) -> io::Result<[TcpListener; 3]> {
        let [shuffle, http, control] = self.0.each_ref().map(|port| port.listener.try_clone());
        Ok([shuffle?, http?, control?])
    }
}

/// A service that has its state, and does not accept yet.
pub struct Opened {
    store: Arc<Store>,
    handler: Handler,
    watcher: Option<Watcher>,
    bridge: BridgeContact,
    measuring_pause: Duration,
}

impl Opened {
    pub fn serve(self, runner: &mut Runner, shuffle: TcpListener) -> Result<Service, StartError> {
        let server = self.handler.serve(shuffle)?;
        if let Some(watcher) = self.watcher {
            runner.spawn(watcher.keep_watching(self.handler.clone(), self.bridge));
        }
        if !self.measuring_pause.is_zero() {
            let measuring = self.handler.clone().keep_measuring(self.measuring_pause);
            runner.spawn(async { match measuring.await {} });
        }
        Ok(Service {
            store: self.store,
            handler: self.handler,
            server,
        })
    }
}

pub struct Service {
    pub store: Arc<Store>,
    pub handler: Handler,
    pub server: Server,
}

impl Service {
    /// Blocks while replies are under way.
    pub fn stop(self) {
        self.server.stop();
        self.handler.close();
    }

    /// For one that has handed over.
    pub fn stop_when_idle(self) -> io::Result<JoinHandle<()>> {
        let thread = thread::Builder::new().name("earlier-service".to_owned());
        thread.spawn(move || {
            while !self.server.is_idle() {
                thread::sleep(POLL_INTERVAL);
            }
            self.stop();
        })
    }
}
