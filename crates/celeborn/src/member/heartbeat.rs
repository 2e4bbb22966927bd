//! Keeps the master up to date, and does what it answers.

use std::collections::HashSet;
use std::time::Duration;

use croupier_base::planted::Bug;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::Shared;
use super::masters::{AskError, Masters};
use super::name::inquiry;
use super::readiness::Readiness;
use super::usage::{self, Reporter};
use crate::master::Standing;
use crate::protocol::pb::{self, WorkerState};
use crate::rpc::request_id;
use crate::worker::ShuffleStatus;

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// While an operator may be waiting for the master to call the worker ready.
const EAGER_INTERVAL: Duration = Duration::from_secs(2);
const WORKLOAD_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Heartbeat<'a> {
    shared: &'a Shared,
    masters: &'a mut Masters,
    /// What the master was last told; `None` while the worker is not registered.
    announced: Option<Standing>,
    usage: Reporter,
    /// How soon the master wants to hear of a change in usage; zero if it does not.
    report_interval: Duration,
}

impl<'a> Heartbeat<'a> {
    pub fn new(shared: &'a Shared, masters: &'a mut Masters) -> Self {
        Self {
            shared,
            masters,
            announced: None,
            usage: Reporter::new(shared.data.activity().clone()),
            report_interval: Duration::ZERO,
        }
    }

    /// Never gives up: committed files are worth serving without a master.
    pub async fn keep_beating(&mut self) -> std::convert::Infallible {
        let (shared, mut pause) = (self.shared, SHORTEST_PAUSE);
        let mut changes = shared.lifecycle.subscribe();
        loop {
            changes.mark_unchanged();
            let was_overloaded = is_overloaded(shared);
            let outcome = self.beat().await;
            match &outcome {
                Ok(()) => shared.absence.lock().was_in_touch = true,
                Err(error) => shared.absence.lock().cause = Some(error.to_string()),
            }
            let was_in_touch = shared.in_touch.send_replace(Some(outcome.is_ok()));
            match outcome {
                Ok(()) => {
                    if was_in_touch != Some(true) {
                        info!("in touch with master {}", self.masters.name());
                    }
                    pause = SHORTEST_PAUSE;
                    let is_awaited = self.announced == Some(Standing::Available)
                        && matches!(*shared.readiness.lock(), Readiness::Refused(_));
                    let interval = match is_awaited {
                        true => shared.config.beat_interval.min(EAGER_INTERVAL),
                        false => shared.config.beat_interval,
                    };
                    tokio::select! {
                        () = sleep(interval) => continue,
                        _ = changes.changed() => continue,
                        () = workload_changed(shared, was_overloaded) => continue,
                        () = usage_changed(shared, &mut self.usage, self.report_interval) => continue,
                        () = self.masters.hung_up() => {}
                    }
                }
                Err(error) if was_in_touch != Some(false) => warn!("{error}; trying again"),
                Err(error) => tracing::debug!("{error}"),
            }
            // Random, so that a master that comes back is not met by all workers at once.
            sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = (2 * pause)
                .min(LONGEST_PAUSE)
                .min(shared.config.beat_interval);
        }
    }

    async fn beat(&mut self) -> Result<(), AskError> {
        for _ in 0..2 {
            self.announce().await?;
            let held = self.shared.data.shuffles();
            self.shared.epochs.sweep(&held, Instant::now());
            self.shared.successions.sweep(&held, Instant::now());
            let mut report = self.report(&held);
            report.traffic = Some(self.usage.report(&report.consumption));
            let reply: pb::HeartbeatFromWorkerResponse = self.masters.ask(&report).await?;
            self.shared.runs.note(&reply);
            self.shared.note_settings(&reply);
            self.shared.note_cluster(&reply);
            // Celeborn's master calls everything expired that it does not know, even this worker.
            if !reply.registered && !Bug::NoRejoin.is_planted() {
                self.announced = None;
                continue;
            }
            self.usage.note_answer();
            self.report_interval = Duration::from_millis(reply.report_interval_millis.into());
            let expired: HashSet<_> = reply.expired_shuffle_keys.iter().collect();
            for shuffle in held
                .iter()
                .filter(|one| expired.contains(&one.key.to_string()))
            {
                self.shared.data.expire_reported(shuffle);
            }
            drop(self.shared.obey(reply.event()));
            (self.shared.readiness.lock()).note(reply.readiness, Instant::now());
            return Ok(());
        }
        Err(AskError::Refused("it forgets this worker".to_owned()))
    }

    async fn announce(&mut self) -> Result<(), AskError> {
        let standing = Standing::from(self.shared.lifecycle.borrow().state);
        if self.announced == Some(standing) {
            return Ok(());
        }
        *self.shared.readiness.lock() = Readiness::Unknown;
        // Only a registration takes a worker off Celeborn's list of the decommissioned.
        if self.announced.is_none() || standing == Standing::Available {
            let failures = &self.shared.metrics.failed_registrations;
            self.register().await.inspect_err(|_| failures.add(1))?;
        }
        match standing {
            Standing::Available => {}
            Standing::Stopping => self.report_unavailable().await?,
            _ => self.report_decommission().await?,
        }
        self.announced = Some(standing);
        Ok(())
    }

    async fn register(&mut self) -> Result<(), AskError> {
        let shared = self.shared;
        if shared.has_store() {
            shared.note_cluster(&self.masters.ask(&inquiry(&shared.id.host, "")).await?);
            shared.settle_in().await;
        }
        let report = self.report(&shared.data.shuffles());
        let request = pb::RegisterWorker {
            host: report.host,
            rpc_port: report.rpc_port,
            push_port: report.push_port,
            fetch_port: report.fetch_port,
            replicate_port: report.replicate_port,
            disks: report.disks,
            consumption: report.consumption,
            request_id: report.request_id,
            internal_port: self.shared.internal_port,
            network_location: self.shared.config.rack.clone(),
            has_store: report.has_store,
            durable_name: match shared.config.is_durable && shared.has_store() {
                true => shared.name.clone(),
                false => String::new(),
            },
        };
        let reply: pb::RegisterWorkerResponse = self.masters.ask(&request).await?;
        reply
            .success
            .then_some(())
            .ok_or(AskError::Refused(reply.message))
    }

    async fn report_decommission(&mut self) -> Result<(), AskError> {
        let request = pb::ReportWorkerDecommission {
            workers: vec![self.shared.id.to_info()],
            request_id: request_id(),
        };
        match self.masters.ask(&request).await {
            Ok(pb::OneWayMessageResponse {}) => Ok(()),
            // Celeborn 0.5 does not have that message.
            Err(_) => self.report_unavailable().await,
        }
    }

    async fn report_unavailable(&mut self) -> Result<(), AskError> {
        let request = pb::ReportWorkerUnavailable {
            workers: vec![self.shared.id.to_info()],
            request_id: request_id(),
        };
        let pb::OneWayMessageResponse {} = self.masters.ask(&request).await?;
        Ok(())
    }

    /// A worker that is reported lost has its files given up, so one that will be back is not.
    pub async fn say_goodbye(&mut self) -> Result<(), AskError> {
        if self.shared.data.is_superseded() {
            return Ok(());
        }
        let (state, held) = (
            self.shared.lifecycle.borrow().state,
            self.shared.data.shuffles(),
        );
        let was_draining =
            state == WorkerState::InDecommission || self.shared.identity.lock().is_decommissioned;
        if was_draining && self.shared.holds_nothing() {
            // A worker that held nothing may be done before a heartbeat has said so.
            self.report_decommission().await?;
        } else if state == WorkerState::InGraceful {
            return self.report_unavailable().await;
        }
        // What it holds as it exits tells the master whether data is lost.
        let mut report = self.report(&held);
        (report.worker_status.get_or_insert_default()).set_state(WorkerState::InExit);
        let _: pb::HeartbeatFromWorkerResponse = self.masters.ask(&report).await?;
        let info = self.shared.id.to_info();
        let request = pb::WorkerLost {
            host: info.host,
            rpc_port: info.rpc_port,
            push_port: info.push_port,
            fetch_port: info.fetch_port,
            replicate_port: info.replicate_port,
            request_id: request_id(),
        };
        let _: pb::WorkerLostResponse = self.masters.ask(&request).await?;
        Ok(())
    }

    fn report(&self, shuffles: &[ShuffleStatus]) -> pb::HeartbeatFromWorker {
        let shared = self.shared;
        let info = shared.id.to_info();
        let holders = shuffles.iter().map(|one| one.key.app_id.as_str());
        shared.secrets.forget_unused(&holders.collect());
        pb::HeartbeatFromWorker {
            host: info.host,
            rpc_port: info.rpc_port,
            push_port: info.push_port,
            fetch_port: info.fetch_port,
            replicate_port: info.replicate_port,
            disks: shared.data.disks(),
            active_shuffle_keys: shuffles.iter().map(|one| one.key.to_string()).collect(),
            open_shuffle_keys: (shuffles.iter().filter(|one| one.has_open_files))
                .map(|one| one.key.to_string())
                .collect(),
            placements: (shuffles.iter().filter(|one| one.placement != 0))
                .map(|one| (one.key.to_string(), one.placement))
                .collect(),
            request_id: request_id(),
            consumption: usage::consumption(shuffles),
            traffic: None,
            settings_fingerprint: Some(shared.dynamic.fingerprint()),
            high_workload: is_overloaded(shared),
            has_store: shared.has_store(),
            asked_name: String::new(),
            worker_status: Some(shared.lifecycle.borrow().status()),
        }
    }
}

/// Reservations would fail, or wait.
fn is_overloaded(shared: &Shared) -> bool {
    shared.data.is_near_a_limit() || shared.data.is_waiting_for_store()
}

/// A table can fill between two heartbeats, and Spark can fall back only before it has slots.
async fn workload_changed(shared: &Shared, was_overloaded: bool) {
    while is_overloaded(shared) == was_overloaded {
        sleep(WORKLOAD_INTERVAL).await;
    }
}

/// Keeps the master's figures and quotas fresh while applications are at work.
async fn usage_changed(shared: &Shared, reporter: &mut Reporter, interval: Duration) {
    if interval.is_zero() {
        return std::future::pending().await;
    }
    loop {
        sleep(interval).await;
        if reporter.has_news(&usage::consumption(&shared.data.shuffles())) {
            return;
        }
    }
}
