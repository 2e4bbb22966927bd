//! A machine: the process that it keeps running, and the state that outlasts that process.

mod device;
mod log_directory;
mod master;
mod stray;
mod unsynced;
mod worker;

use std::error::Error;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::task::JoinHandle;
use tracing::info;

pub use self::device::{CrashPoint, Device};
pub use self::master::{MASTER_PORT, MasterService};
pub use self::stray::Stray;
pub use self::worker::WorkerService;
use crate::Violation;
use crate::history::{self, Event, Millis};
use crate::host::Host;
use crate::ledger::Ledger;
use crate::network::Network;
use crate::process::Process;

/// How long a service manager waits before it starts a process that has exited.
const RESTART_AFTER: Millis = 500;

pub type Failure = Box<dyn Error + Send + Sync>;
/// The task whose end is the end of its process.
pub type Main = JoinHandle<Result<(), Failure>>;

/// What runs on a machine. Each method is called inside its process.
pub trait Service {
    fn start(&mut self) -> Result<Main, Failure>;
    /// Follows a task that has only prepared the start.
    fn go_on(&mut self) -> Option<Result<Main, Failure>> {
        None
    }
    /// Does what SIGTERM does.
    fn terminate(&self) {}
    /// Lets go of what a killed process held.
    fn clean_up(&mut self) {}
    /// Loses what was not synced.
    fn lose_power(&mut self) {}
}

/// How a process is ended.
#[derive(Clone, Copy)]
pub struct Outage {
    pub is_power_cut: bool,
    /// When it is started again.
    pub until: Millis,
}

pub struct Machine<S: ?Sized> {
    pub host: Host,
    pub device: Arc<Device>,
    network: Arc<Network>,
    ledger: Ledger,
    state: State,
    pub service: S,
}

enum State {
    Down { until: Millis },
    Up { process: Process, main: Main },
}

impl<S: Service> Machine<S> {
    pub fn new(device: Arc<Device>, ledger: Ledger, service: S) -> Self {
        Self {
            host: device.host,
            network: device.network.clone(),
            device,
            ledger,
            state: State::Down {
                until: fastrand::u64(1..300),
            },
            service,
        }
    }

    /// For one that is down.
    pub fn starting_at(self, until: Millis) -> Self {
        let state = State::Down { until };
        Self { state, ..self }
    }
}

impl<S: Service + ?Sized> Machine<S> {
    pub fn next_step(&self) -> Millis {
        let own = match &self.state {
            State::Down { until } => *until,
            State::Up { process, .. } => process.next_step(),
        };
        own.min((self.network.wires().next_arrival(self.host)).unwrap_or(own))
    }

    pub fn step(&mut self) {
        let (now, deliver) = (history::now(), || self.network.deliver(self.host));
        match &mut self.state {
            State::Down { until } if *until <= now => self.start(),
            State::Up { process, main } if !process.is_paused() || process.next_step() <= now => {
                process.step(deliver);
                if let Some(outage) = self.device.take_outage() {
                    self.kill(outage);
                } else if main.is_finished() {
                    self.exit();
                }
            }
            _ => deliver(),
        }
    }

    pub fn is_up(&self) -> bool {
        matches!(self.state, State::Up { .. })
    }

    /// Runs `work` inside the process, unless that is dead or paused.
    pub fn visit<T>(&self, work: impl FnOnce(&S) -> T) -> Option<T> {
        match &self.state {
            State::Up { process, .. } if !process.is_paused() => {
                Some(process.enter(|| work(&self.service)))
            }
            _ => None,
        }
    }

    pub fn pause(&mut self, until: Millis) {
        if let State::Up { process, .. } = &mut self.state {
            process.pause(until);
        }
    }

    pub fn kill(&mut self, outage: Outage) {
        self.stop(outage);
        history::count(match outage.is_power_cut {
            true => Event::PowerCut,
            false => Event::Kill,
        });
    }

    pub fn stop(&mut self, outage: Outage) {
        let until = match self.state {
            State::Down { until } => until.max(outage.until),
            State::Up { .. } => outage.until.max(history::now() + 1),
        };
        history::run_as(self.host, || {
            info!("stops until {until} ms, power cut: {}", outage.is_power_cut);
        });
        self.device.end_process(outage);
        if let State::Up { process, .. } = std::mem::replace(&mut self.state, State::Down { until })
        {
            process.enter(|| self.service.clean_up());
        }
        self.ledger.note_stop(self.host, until);
        if outage.is_power_cut {
            self.network.wires().switch_off(self.host, until);
            history::run_as(self.host, || self.service.lose_power());
        }
    }

    fn start(&mut self) {
        self.device.begin_process();
        let started = Process::start(self.host).map_err(Failure::from);
        let started = started.and_then(|process| {
            let main = process.enter(|| self.service.start())?;
            Ok(State::Up { process, main })
        });
        match started {
            Ok(state) => self.state = state,
            Err(error) => self.fail(&error),
        }
    }

    fn exit(&mut self) {
        if let State::Up { main, .. } = &mut self.state
            && let Some(Ok(Err(error))) = main.now_or_never()
        {
            return self.fail(&error);
        }
        if let State::Up { process, main } = &mut self.state
            && let Some(next) = process.enter(|| self.service.go_on())
        {
            return match next {
                Ok(next) => *main = next,
                Err(error) => self.fail(&error),
            };
        }
        history::count(Event::Restart);
        self.stop(Outage {
            is_power_cut: false,
            until: history::now() + RESTART_AFTER,
        });
    }

    /// No fault is a reason for a process to give up.
    fn fail(&self, error: &Failure) {
        history::fail(Violation::Crash(format!("{}: {error}", self.host)));
    }
}
