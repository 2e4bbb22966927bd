//! `/status/json`: everything that the page shows.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use croupier_base::activity::WINDOW;
use croupier_base::metrics::{Metric, MetricKind};
use croupier_celeborn::protocol::pb;
use serde::Serialize;

use super::cluster::{Answer, Cluster};
use crate::control_protocol::Worker;
use crate::daemon::Daemon;
use crate::health::Health;
use crate::remote_store;
use crate::role::Role;
use crate::usage::{self, Ranking, Sample, Usage, UserRanking};

#[derive(Serialize)]
pub struct Report {
    version: &'static str,
    role: &'static str,
    uptime_seconds: f64,
    window_seconds: u64,
    health: Health,
    memory: Memory,
    store: Option<remote_store::Report>,
    cluster: Option<Cluster>,
    applications: Ranking,
    users: UserRanking,
    failures: Vec<Failure>,
    workers: Option<Vec<Worker>>,
    /// What each timer in the samples measures.
    timers: BTreeMap<String, &'static str>,
    samples: Vec<Sample>,
}

#[derive(Serialize)]
struct Memory {
    used_bytes: u64,
    limit_bytes: u64,
    used_by: BTreeMap<String, u64>,
}

#[derive(Serialize)]
struct Failure {
    cause: String,
    count: u64,
    last_seconds_ago: u64,
    last_application: String,
    last_message: String,
}

impl Report {
    /// `answer` is the leader's, where there is a master.
    pub fn of(daemon: &Daemon, answer: Option<&Answer>, worker_limit: Option<usize>) -> Self {
        let (role, history) = (&*daemon.role, &daemon.history);
        let metrics = role.metrics();
        let timers = metrics
            .iter()
            .filter(|metric| metric.kind() == MetricKind::Timer);
        let overview = answer.and_then(|answer| answer.overview.as_ref().ok());
        let (usage, samples) = match (usage::source(role), overview) {
            (None, _) => (Usage::of_node(role, history), None),
            (Some(_), None) => (Usage::default(), None),
            (Some(_), Some(overview)) => (
                Usage::of_cluster(overview),
                overview.usage.as_ref().map(|all| history.samples_of(all)),
            ),
        };
        Self {
            version: env!("CARGO_PKG_VERSION"),
            role: role.name(),
            uptime_seconds: history.uptime().as_secs_f64(),
            window_seconds: WINDOW.as_secs(),
            health: daemon.health(),
            memory: Memory::from(&metrics),
            store: (role.remote_store()).map(|store| remote_store::Report::of(store, &metrics)),
            cluster: answer.map(Answer::cluster),
            applications: usage.rank_applications(),
            users: usage.rank_users(),
            failures: recent_failures(role, overview),
            workers: answer.and_then(|answer| answer.workers(worker_limit)),
            timers: timers
                .map(|timer| (timer.name().to_owned(), timer.help()))
                .collect(),
            samples: samples.unwrap_or_else(|| history.samples()),
        }
    }
}

impl Memory {
    fn from(metrics: &[Metric]) -> Self {
        let named = |name| metrics.iter().filter(move |metric| metric.name() == name);
        let bytes = |metric: &Metric| metric.read().value() as u64;
        let share = |metric: &Metric| metric.label().map_or("all", |(_, share)| share).to_owned();
        let used = named("memoryUsedBytes").map(|metric| (share(metric), bytes(metric)));
        let used_by = BTreeMap::from_iter(used);
        Self {
            used_bytes: used_by.values().sum(),
            limit_bytes: named("memoryLimitBytes").map(bytes).sum(),
            used_by,
        }
    }
}

/// The daemon's own, and the refusals of its master and of the leader. The most frequent first.
fn recent_failures(role: &dyn Role, overview: Option<&pb::Overview>) -> Vec<Failure> {
    let own = [role.activity()].into_iter();
    let own = own.chain(role.master().map(|master| master.activity().clone()));
    let own = own.flat_map(|activity| pb::RecentFailures::of(&activity));
    let all = overview
        .iter()
        .flat_map(|all| all.refusals.clone())
        .chain(own);
    let mut by_cause = BTreeMap::new();
    for one in all {
        // On a leader, the sources overlap.
        by_cause.entry(one.cause.clone()).or_insert(Failure {
            cause: one.cause,
            count: one.count,
            last_seconds_ago: one.last_seconds_ago,
            last_application: one.last_application,
            last_message: one.last_message,
        });
    }
    let mut recent = Vec::from_iter(by_cause.into_values());
    recent.sort_by_key(|failure| Reverse(failure.count));
    recent
}
