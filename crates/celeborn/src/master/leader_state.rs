//! One term of this master's leadership, and all that it knows of the cluster meanwhile.
//!
//! It is built from the committed records, and dropped with the term. Requests change it at once,
//! but none is answered before [`LeaderState::settle`], so nobody learns what the next leader may not know.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use croupier_raft::{Deposed, Group, Term};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::applications::Applications;
use super::drivers::Drivers;
use super::dynamic::Dynamic;
use super::keyring::Keyring;
use super::metrics::Metrics;
use super::names::StoreNames;
use super::records::{Journal, StoredRecords};
use super::settings::Config;
use super::workers::Workers;

const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
/// A longer gap between two sweeps means that the master was paused, or cut off from the others.
const LONGEST_SWEEP_GAP: Duration = Duration::from_secs(2);
/// How long after an election a request may wait for the first workers.
const WARM_UP: Duration = Duration::from_secs(10);

pub(super) struct LeaderState {
    pub config: Arc<Config>,
    pub metrics: Arc<Metrics>,
    pub cluster: Mutex<Cluster>,
    pub worker_arrived: Notify,
    pub workers_expected_by: Instant,
    journal: Journal,
    /// A round commits all changes so far or, if there are none, confirms the lead.
    round_is_wanted: Notify,
    rounds_begun: AtomicU64,
    rounds_ended: watch::Sender<Result<u64, Deposed>>,
}

pub(super) struct Cluster {
    pub applications: Applications,
    pub drivers: Drivers,
    pub dynamic: Dynamic,
    pub names: StoreNames,
    pub workers: Workers,
    pub partition_size: u64,
    pub next_quota_review: Instant,
    last_sweep: Instant,
}

impl LeaderState {
    /// Every time-out starts again, since this master has heard from nobody yet.
    pub fn begin(
        group: &Group,
        keyring: &Keyring,
        config: Arc<Config>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let (secrets_key, stored) = (keyring.current(group), &mut StoredRecords::default());
        group.scan("", |key, value| stored.read(key, value, &secrets_key));
        let (journal, now) = (Journal::new(secrets_key), Instant::now());
        keyring.share(group, &journal);
        let applications =
            Applications::recover(stored, journal.clone(), config.application_timeout, now);
        // Masters without state adopt applications for one time-out.
        let retention = (config.application_timeout).saturating_add(config.worker_timeout);
        let cluster = Cluster {
            drivers: Drivers::new(&applications, now),
            applications,
            dynamic: Dynamic::recover(stored, journal.clone(), config.sources.clone()),
            names: StoreNames::recover(stored, journal.clone(), retention),
            workers: Workers::recover(stored, journal.clone(), config.worker_timeout, now),
            partition_size: config.partition_size,
            last_sweep: now,
            next_quota_review: now,
        };
        Self {
            workers_expected_by: Instant::now() + WARM_UP.min(config.worker_timeout / 4),
            config,
            metrics,
            cluster: cluster.into(),
            worker_arrived: Notify::new(),
            journal,
            round_is_wanted: Notify::new(),
            rounds_begun: AtomicU64::new(0),
            rounds_ended: watch::Sender::new(Ok(0)),
        }
    }

    /// Commits changes and gives up silent workers and applications, until the term ends.
    pub async fn serve(&self, group: &Group, term: Term) {
        tokio::select! {
            Err(Deposed) = self.keep_committing(group, term) => {}
            () = group.deposed(term) => {}
            () = self.keep_time() => {}
            () = self.keep_clearing_reused_ids(group) => {}
        }
    }

    /// Fails all that wait for it to settle.
    pub fn end(&self) {
        self.rounds_ended.send_modify(|ended| *ended = Err(Deposed));
    }

    /// Reads or changes the cluster. The next round commits the change.
    pub fn apply<T>(&self, change: impl FnOnce(&mut Cluster, Instant) -> T) -> T {
        change(&mut self.cluster.lock(), Instant::now())
    }

    /// Waits until all changes so far are committed, and a majority has shown that this master
    /// still led at the call.
    pub async fn settle(&self) -> Result<(), Deposed> {
        let (round, mut ended) = (
            self.rounds_begun.load(SeqCst) + 1,
            self.rounds_ended.subscribe(),
        );
        self.round_is_wanted.notify_one();
        let ended = ended.wait_for(|ended| !matches!(ended, Ok(last) if *last < round));
        ended.await.map_or(Err(Deposed), |ended| ended.map(drop))
    }

    async fn keep_committing(&self, group: &Group, term: Term) -> Result<(), Deposed> {
        loop {
            self.round_is_wanted.notified().await;
            let round = self.rounds_begun.fetch_add(1, SeqCst) + 1;
            // Under the lock, so that no request is taken in part.
            let changes = self.apply(|_, _| self.journal.take());
            match changes.is_empty() {
                true => group.confirm(term).await?,
                false => group.commit(term, changes).await?,
            }
            self.rounds_ended.send_modify(|ended| *ended = Ok(round));
        }
    }

    /// Whether a crash could bring back an earlier use of this id, unless the log is written first.
    pub fn is_reused(&self, app_id: &str) -> bool {
        self.journal.reused_ids.contains(app_id)
    }

    async fn keep_clearing_reused_ids(&self, group: &Group) {
        loop {
            sleep(SWEEP_INTERVAL).await;
            if let Some(latest) = self.journal.reused_ids.latest() {
                let Ok(()) = self.settle().await else { return };
                group.durable().await;
                self.journal.reused_ids.clear_through(latest);
            }
        }
    }

    /// Only while a majority answers, so that time in which nobody could be served is excused.
    async fn keep_time(&self) {
        while self.settle().await.is_ok() {
            self.apply(Cluster::sweep);
            sleep(SWEEP_INTERVAL).await;
        }
    }
}

impl Cluster {
    fn sweep(&mut self, now: Instant) {
        let gap = now.saturating_duration_since(std::mem::replace(&mut self.last_sweep, now));
        if gap > LONGEST_SWEEP_GAP {
            self.applications.excuse(gap, now);
            self.workers.excuse(gap, now);
        }
        for app_id in self.applications.sweep(now) {
            warn!("application {app_id} has timed out, and its shuffles expire");
        }
        self.workers.sweep(now);
        self.names.sweep(&self.applications, &self.workers, now);
        self.change_dynamic(now, Dynamic::follow_file);
        self.drivers.sweep(&self.applications, &self.workers);
    }
}
