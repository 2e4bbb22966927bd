//! A driver's calls to masters and workers, and its heartbeats.

use std::sync::Arc;
use std::time::Duration;

use croupier_celeborn::client::{Connection, request_id};
use croupier_celeborn::protocol::control::{Content, MASTER, Request, WORKER};
use croupier_celeborn::protocol::{DecodeError, Typed, WorkerId, pb};
use parking_lot::Mutex;
use tokio::time::sleep;
use tracing::debug;

use super::connections::{CallError, Connections};
use crate::Violation;
use crate::history;
use crate::host::Host;
use crate::ledger::{Ledger, RunNumber, driver_port};
use crate::machine::MASTER_PORT;
use crate::scenario::{HEARTBEAT_TIMEOUT, Scenario};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// Longer than a follower holds a call.
const MASTER_PATIENCE: Duration = Duration::from_millis(3500);
const MASTER_TRIES: u32 = 8;

/// Its connections close when it is dropped, as a killed process's do.
pub struct Driver {
    pub app_id: String,
    pub run: RunNumber,
    pub scenario: Arc<Scenario>,
    pub ledger: Ledger,
    /// Those of its executors, which can outlive it.
    pub executors: Arc<Connections>,
    host: Host,
    connections: Connections,
    /// The master that it stays with until a call fails.
    master: Mutex<Host>,
    /// Every worker that it was offered.
    pub known_workers: Mutex<Vec<Arc<WorkerId>>>,
}

impl Driver {
    pub fn new(app_id: String, host: Host, ledger: Ledger, scenario: Arc<Scenario>) -> Self {
        Self {
            app_id,
            run: ledger.begin_run(host),
            executors: Connections::new(scenario.repeats_requests).into(),
            connections: Connections::new(scenario.repeats_requests),
            master: Host::Master(fastrand::u8(1..=scenario.masters().len() as u8)).into(),
            known_workers: Mutex::default(),
            scenario,
            ledger,
            host,
        }
    }

    /// Follows redirects, and otherwise tries the masters in turn, with ever longer pauses.
    pub async fn ask_master<R: Typed>(&self, message: &impl Typed) -> Result<R, CallError> {
        let mut tries = 0;
        loop {
            let (master, sent_at) = (*self.master.lock(), history::now());
            let address = (&*master.ip().to_string(), MASTER_PORT);
            let error = match self.ask(address, MASTER, MASTER_PATIENCE, message).await {
                Ok(reply) => {
                    self.ledger.note_heard(self.run, sent_at);
                    return Ok(reply);
                }
                Err(error) => error,
            };
            debug!("run {}: {master}: {error}", self.run);
            let next = match &error {
                CallError::Refused(_) | CallError::Unreadable(_) => return Err(error),
                CallError::NotLeader(leader) if let Some((host, _)) = leader.rsplit_once(':') => {
                    Host::named(host)
                }
                _ => {
                    (self.scenario.masters().find(|&next| next > master)).unwrap_or(Host::Master(1))
                }
            };
            self.leave(master, next);
            tries += 1;
            if tries == MASTER_TRIES {
                return Err(error);
            }
            sleep(Duration::from_millis(50) * tries).await;
        }
    }

    /// Unless another call has moved on already.
    fn leave(&self, master: Host, next: Host) {
        let mut current = self.master.lock();
        if *current == master {
            *current = next;
        }
    }

    pub async fn ask_worker<R: Typed>(
        &self,
        worker: &WorkerId,
        patience: Duration,
        message: &impl Typed,
    ) -> Result<R, CallError> {
        let address = (&*worker.host, worker.rpc_port);
        let outcome = self.ask(address, WORKER, patience, message).await;
        outcome
            .inspect_err(|error| debug!("run {}: {}: {error}", self.run, Host::named(&worker.host)))
    }

    async fn ask<R: Typed>(
        &self,
        address: (&str, u16),
        endpoint: &str,
        patience: Duration,
        message: &impl Typed,
    ) -> Result<R, CallError> {
        let content = Content::Message(message.to_bare());
        let (host, port) = (self.host.ip().to_string(), driver_port(self.run));
        let body = &Request { endpoint, content }.encode_from(&host, port);
        let call = |connection: Arc<Connection>| async move { connection.rpc(body).await };
        match Content::decode(&self.connections.call(address, patience, call).await?)? {
            Content::Message(reply) => Ok(reply.parse()?),
            Content::Failure(exception) => Err(match exception.leader {
                Some(leader) => CallError::NotLeader(leader.peer),
                None => CallError::Refused(exception.message),
            }),
            _ => Err(DecodeError::Invalid("class of a reply").into()),
        }
    }

    pub async fn keep_beating(&self) -> std::convert::Infallible {
        loop {
            let known = self.known_workers.lock().clone();
            let heartbeat = pb::HeartbeatFromApplication {
                app_id: self.app_id.clone(),
                request_id: request_id(),
                workers_to_check: known.iter().map(|worker| worker.to_info()).collect(),
                should_response: true,
                ..Default::default()
            };
            let sent_at = history::now();
            if let Ok(reply) = self.ask_master(&heartbeat).await {
                self.check_unknown_workers(reply, sent_at);
            }
            sleep(HEARTBEAT_INTERVAL).await;
        }
    }

    /// A driver stops using a worker that is called unknown, and Flink discards what it holds.
    fn check_unknown_workers(&self, reply: pb::HeartbeatFromApplicationResponse, sent_at: u64) {
        let since = sent_at.saturating_sub(HEARTBEAT_TIMEOUT);
        for unknown in &reply.unknown_workers {
            let worker = Host::named(&unknown.host);
            if self.ledger.has_rpc_port(worker, unknown.rpc_port)
                && !self.ledger.has_had_trouble(worker, since)
            {
                history::fail(Violation::HealthyUnknown(format!(
                    "{worker}, to run {}",
                    self.run
                )));
            }
        }
    }

    /// If no master hears of it, the application times out.
    pub async fn say_goodbye(&self) {
        self.ledger.end_run(self.run);
        let goodbye = pb::ApplicationLost {
            app_id: self.app_id.clone(),
            request_id: request_id(),
        };
        let _: Result<pb::ApplicationLostResponse, _> = self.ask_master(&goodbye).await;
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.ledger.end_run(self.run);
    }
}
