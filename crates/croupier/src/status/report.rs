//! `/status/json`: everything that the page shows.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use croupier_base::activity::Activity;
use croupier_base::metrics::{Metric, MetricKind};
use croupier_celeborn::master::Master;
use serde::Serialize;

use crate::control::protocol::Worker;
use crate::daemon::Daemon;
use crate::health::Health;
use crate::usage::{Checkpoint, Ranking, Sample, WINDOW};

#[derive(Serialize)]
pub struct Report {
    version: &'static str,
    role: &'static str,
    uptime_seconds: f64,
    window_seconds: u64,
    health: Health,
    memory: Memory,
    applications: Ranking,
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
    cause: &'static str,
    count: u64,
    last_seconds_ago: u64,
    last_application: String,
    last_message: String,
}

impl Report {
    pub fn of(daemon: &Daemon) -> Self {
        let (role, history) = (&*daemon.role, &daemon.history);
        let (metrics, baseline) = (role.metrics(), history.baseline());
        let timers = metrics
            .iter()
            .filter(|metric| metric.kind() == MetricKind::Timer);
        let overview = role.master().and_then(Master::own_overview);
        let mut workers =
            overview.map(|all| Vec::from_iter(all.workers.into_iter().map(Worker::from)));
        if let Some(workers) = &mut workers {
            workers.sort_unstable_by(|left, right| left.id.cmp(&right.id));
        }
        Self {
            version: env!("CARGO_PKG_VERSION"),
            role: role.name(),
            uptime_seconds: history.uptime().as_secs_f64(),
            window_seconds: WINDOW.as_secs(),
            health: Health::of(daemon),
            memory: Memory::from(&metrics),
            applications: Ranking::of(role, &baseline),
            failures: recent_failures(&role.activity(), &baseline),
            workers,
            timers: timers
                .map(|timer| (timer.name().to_owned(), timer.help()))
                .collect(),
            samples: history.samples(),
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

/// The most frequent first.
fn recent_failures(activity: &Activity, baseline: &Checkpoint) -> Vec<Failure> {
    let all = activity
        .failures()
        .into_iter()
        .map(|(cause, failures)| Failure {
            cause,
            count: failures.count - baseline.failures.get(cause).unwrap_or(&0),
            last_seconds_ago: failures.last_at.elapsed().as_secs(),
            last_application: failures.last_application,
            last_message: failures.last_message,
        });
    let mut recent = Vec::from_iter(all.filter(|failure| failure.count > 0));
    recent.sort_by_key(|failure| Reverse(failure.count));
    recent
}
