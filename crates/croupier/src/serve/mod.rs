//! `croupier serve`: Spark's shuffle service as a daemon.

mod service;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use croupier_ess::Departures;
use tracing::{info, warn};

use self::service::{POLL_INTERVAL, Ports, Service, Setup, source};
use crate::config::{self, ServeArgs};
use crate::listeners::{self, Listeners};
use crate::runner::{self, CLOSE_DEADLINE, Runner, StartError};
use crate::upgrade::{self, Launcher, Predecessor, Rendezvous, Successor};

pub const OPEN_TO_ALL: &str = "authentication is off: whoever reaches the shuffle port can read and \
                           delete shuffle files (set spark.authenticate=true)";

/// Serves until SIGTERM or SIGINT, or until a new process has taken over.
pub fn run(args: ServeArgs) -> Result<(), StartError> {
    let args = &Arc::new(args);
    runner::with_log(source(args), |_, settings, log| {
        let setup = Setup {
            args,
            settings,
            log,
        };
        Process::start(setup)?.run()
    })
}

struct Process<'a> {
    setup: Setup<'a>,
    ports: Ports,
    service: Service,
    rendezvous: Rendezvous,
    launcher: Launcher,
    runner: Runner,
    /// Those that look after the connections of an upgrade.
    threads: Vec<JoinHandle<()>>,
    reply_deadline: Duration,
    upgrade_timeout: Duration,
}

impl<'a> Process<'a> {
    fn start(setup: Setup<'a>) -> Result<Self, StartError> {
        let settings = setup.settings;
        let reply_deadline = settings.get(&croupier_ess::SHUTDOWN_TIMEOUT)?;
        let upgrade_timeout = settings.get(&upgrade::TIMEOUT)?;
        let mut listeners = Listeners::inherit()?;
        let mut predecessor = None;
        if setup.args.take_over {
            setup.rehearse()?;
            predecessor = Predecessor::find(&config::state_dirs(settings)?, upgrade_timeout)?;
        }
        if let Some(predecessor) = &predecessor {
            listeners.take_over(predecessor.ports()?);
        }
        let ports = Ports([
            listeners.open_port(&listeners::SHUFFLE, settings)?,
            listeners.open_port(&listeners::HTTP, settings)?,
            listeners.open_port(&listeners::CONTROL, settings)?,
        ]);
        let [shuffle, http, control] = ports.copies()?;
        predecessor.iter().try_for_each(Predecessor::claim_state)?;

        let (daemon, opened) = setup.open(predecessor.is_some())?;
        let mut runner = Runner::start(daemon, http, control, listeners)?;
        let launcher = runner.in_context(Launcher::install)?;
        let service = opened.serve(&mut runner, shuffle)?;
        let rendezvous = runner.in_context(|| Rendezvous::open(&service.store));
        if let Some(predecessor) = predecessor {
            service.server.adopt(predecessor.relieve())?;
        }
        runner.announce((!service.handler.authenticates()).then_some(OPEN_TO_ALL));
        Ok(Self {
            setup,
            ports,
            service,
            rendezvous,
            launcher,
            runner,
            threads: Vec::new(),
            reply_deadline,
            upgrade_timeout,
        })
    }

    fn run(mut self) -> Result<(), StartError> {
        let mut has_handed_over = false;
        while !has_handed_over && let Some(successor) = self.next_successor() {
            has_handed_over = self.hand_over(successor)?;
        }
        drop((self.ports, self.rendezvous));
        if has_handed_over {
            info!("the new process serves; this one ends with its last connection");
            let (server, threads) = (&self.service.server, &self.threads);
            self.runner.until_signal(async {
                while !(server.is_idle() && threads.iter().all(JoinHandle::is_finished)) {
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
            });
        }
        (self.runner).stop(self.reply_deadline, move || self.service.stop())
    }

    /// `None` if SIGTERM or SIGINT comes first.
    fn next_successor(&mut self) -> Option<Successor> {
        self.runner.until_signal(async {
            tokio::select! {
                successor = self.rendezvous.accept() => successor,
                never = self.launcher.keep_launching() => match never {},
            }
        })
    }

    /// Returns whether the other process serves now. If not, this one does.
    fn hand_over(&mut self, successor: Successor) -> Result<bool, StartError> {
        let (ports, service, timeout) = (&self.ports.0, &self.service, self.upgrade_timeout);
        let offer = || successor.offer(ports, &service.store, timeout);
        if let Err(error) = self.runner.wait_for(offer) {
            warn!("the upgrade has not begun: {error}");
            return Ok(false);
        }
        info!("handing over to a new process");
        self.rendezvous.close();
        self.runner.suspend();
        let (connections, outcome) = self.runner.wait_for(|| {
            let connections = service.handler.hand_over(&service.server);
            service.store.close(CLOSE_DEADLINE);
            (connections, successor.release())
        });
        match &outcome {
            Ok(()) => {
                self.runner.give_way_to(successor.process());
                self.threads.push(successor.keep_passing(connections)?);
            }
            Err(error) => {
                warn!("the upgrade has failed: {error}");
                self.take_back(connections)?;
            }
        }
        Ok(outcome.is_ok())
    }

    /// The other process may have changed the state, so this one becomes its own successor.
    fn take_back(&mut self, connections: Departures) -> Result<(), StartError> {
        let [shuffle, http, control] = self.ports.copies()?;
        let (daemon, opened) = self.setup.open(true)?;
        self.runner.resume(daemon, http, control)?;
        let service = opened.serve(&mut self.runner, shuffle)?;
        service.server.adopt(connections)?;
        self.rendezvous = self.runner.in_context(|| Rendezvous::open(&service.store));
        let earlier = std::mem::replace(&mut self.service, service);
        self.threads.retain(|thread| !thread.is_finished());
        self.threads.push(earlier.stop_when_idle()?);
        info!("serving again");
        Ok(())
    }
}
