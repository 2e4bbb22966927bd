//! The last minutes: samples for the plots, and the totals that recent figures are taken from.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use croupier_base::activity::{Activity, ByTenant, CHECKPOINT_INTERVAL, Figures, Tenant, WINDOW};
use croupier_base::metrics::{Metric, Reading};
use croupier_celeborn::protocol::pb;
use parking_lot::Mutex;
use serde::Serialize;

use crate::control_protocol::Application;
use crate::role::Role;

/// Each keeps its place in the [`Activity`], where running applications must find room.
const MAX_ENDED: usize = 256;

pub struct History {
    started: Instant,
    records: Mutex<Records>,
    /// The names behind the tenants of the [`Activity`], as they are listed once they have ended.
    names: Mutex<HashMap<Tenant, Application>>,
}

struct Records {
    samples: VecDeque<Sample>,
    /// Never empty, and the first is the latest that is a whole window old.
    checkpoints: VecDeque<Arc<Checkpoint>>,
    previous: Totals,
}

/// What happened in one interval.
#[derive(Clone, Serialize)]
pub struct Sample {
    /// At its end.
    uptime_seconds: f64,
    sent_bytes_per_second: f64,
    received_bytes_per_second: f64,
    /// Seconds of waiting in each second, which is how many wait on average.
    waiting_for_disk: f64,
    waiting_for_network: f64,
    /// Of each timer that had an event in the interval.
    latency: BTreeMap<String, Latency>,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Latency {
    events: u64,
    p50_millis: f64,
    p99_millis: f64,
}

#[derive(Default)]
struct Totals {
    uptime: Duration,
    figures: Figures,
    events: HashMap<String, u64>,
}

/// The totals at one moment.
#[derive(Default)]
pub struct Checkpoint {
    uptime: Duration,
    by_tenant: ByTenant,
}

impl Checkpoint {
    /// What has been added since, for a tenant that has reached `total`.
    pub fn added(&self, tenant: Tenant, total: Figures) -> Figures {
        total.since(self.by_tenant.get(&tenant).copied().unwrap_or_default())
    }
}

impl Default for History {
    fn default() -> Self {
        let records = Records {
            samples: VecDeque::new(),
            checkpoints: [Arc::default()].into(),
            previous: Totals::default(),
        };
        Self {
            started: Instant::now(),
            records: records.into(),
            names: Mutex::default(),
        }
    }
}

impl History {
    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn samples(&self) -> Vec<Sample> {
        self.records.lock().samples.iter().cloned().collect()
    }

    /// The totals when the window began.
    pub fn baseline(&self) -> Arc<Checkpoint> {
        self.records.lock().checkpoints[0].clone()
    }

    /// The traffic of a master's cluster, with the latencies of the master itself.
    pub fn samples_of(&self, cluster: &pb::ClusterUsage) -> Vec<Sample> {
        let length = Duration::from_millis(cluster.sample_millis.max(1)).as_secs_f64();
        let lag = Duration::from_millis(cluster.last_sample_ended_millis_ago);
        let last_end = self.uptime().as_secs_f64() - lag.as_secs_f64();
        let start = last_end - length * cluster.samples.len() as f64;
        let ends = (1_u32..).map(|number| start + length * f64::from(number));
        let sample = |(&traffic, end): (&pb::Traffic, _)| Sample::new(end, length, traffic.into());
        let mut samples = Vec::from_iter(cluster.samples.iter().zip(ends).map(sample));
        for own in self.samples() {
            let place = (own.uptime_seconds - start) / length;
            if let Some(sample) = samples.get_mut(place as usize).filter(|_| place >= 0.0) {
                sample.latency = own.latency;
            }
        }
        samples
    }

    pub fn sample(&self, role: &dyn Role) {
        let activity = role.activity();
        let is_checkpoint = (self.records.lock()).add(self.uptime(), &activity, &role.metrics());
        let totals = activity.by_tenant();
        if totals.is_empty() {
            return;
        }
        let present = role.applications();
        let ended = self.note_applications(&present, &totals);
        if is_checkpoint {
            let kept = self.worth_keeping(&present, &ended, &totals);
            self.names.lock().retain(|tenant, _| kept.contains(tenant));
            activity.forget(|tenant| !kept.contains(&tenant));
        }
    }

    /// Remembers those of the `present` applications that are in `totals`, and returns the
    /// remembered ones that are not present any more.
    pub(super) fn note_applications(
        &self,
        present: &[Application],
        totals: &ByTenant,
    ) -> Vec<Application> {
        let (mut names, mut tenants) = (self.names.lock(), HashSet::new());
        for one in present {
            let tenant = Tenant::named(&one.app_id);
            if totals.contains_key(&tenant) && tenants.insert(tenant) {
                let name = Application {
                    app_id: one.app_id.clone(),
                    tenant: one.tenant.clone(),
                    user: one.user.clone(),
                    ..Application::default()
                };
                names.insert(tenant, name);
            }
        }
        let ended = names.iter().filter(|(tenant, _)| !tenants.contains(tenant));
        ended.map(|(_, name)| name.clone()).collect()
    }

    /// The present applications, and the ended ones with the most traffic in the window.
    fn worth_keeping(
        &self,
        present: &[Application],
        ended: &[Application],
        totals: &ByTenant,
    ) -> HashSet<Tenant> {
        let (baseline, tenant) = (self.baseline(), |one: &Application| {
            Tenant::named(&one.app_id)
        });
        let mut ended = Vec::from_iter(ended.iter().map(tenant).filter_map(|tenant| {
            let recent = baseline.added(tenant, *totals.get(&tenant)?);
            (recent != Figures::default()).then_some((tenant, recent.sent + recent.received))
        }));
        ended.sort_unstable_by_key(|&(_, bytes)| Reverse(bytes));
        let ended = ended.into_iter().take(MAX_ENDED).map(|(tenant, _)| tenant);
        present.iter().map(tenant).chain(ended).collect()
    }
}

impl Sample {
    /// Of what was `added` in so many `seconds`.
    fn new(uptime_seconds: f64, seconds: f64, added: Figures) -> Self {
        Self {
            uptime_seconds,
            sent_bytes_per_second: added.sent as f64 / seconds,
            received_bytes_per_second: added.received as f64 / seconds,
            waiting_for_disk: added.disk_wait.as_secs_f64() / seconds,
            waiting_for_network: added.network_wait.as_secs_f64() / seconds,
            latency: BTreeMap::new(),
        }
    }
}

impl Records {
    /// Returns whether it was time for a checkpoint too.
    fn add(&mut self, uptime: Duration, activity: &Activity, metrics: &[Metric]) -> bool {
        let start = uptime.saturating_sub(WINDOW);
        let sample = self.previous.advance(uptime, activity.total(), metrics);
        self.samples.push_back(sample);
        self.samples
            .retain(|sample| sample.uptime_seconds >= start.as_secs_f64());

        let is_due = |last: &Arc<Checkpoint>| uptime >= last.uptime + CHECKPOINT_INTERVAL;
        if !self.checkpoints.back().is_some_and(is_due) {
            return false;
        }
        self.checkpoints.push_back(Arc::new(Checkpoint {
            uptime,
            by_tenant: activity.by_tenant(),
        }));
        while self
            .checkpoints
            .get(1)
            .is_some_and(|second| second.uptime <= start)
        {
            self.checkpoints.pop_front();
        }
        true
    }
}

impl Totals {
    fn advance(&mut self, uptime: Duration, figures: Figures, metrics: &[Metric]) -> Sample {
        let mut latency = timers(metrics);
        let events = latency
            .iter()
            .map(|(name, all)| (name.clone(), all.events))
            .collect();
        let earlier = std::mem::replace(
            self,
            Self {
                uptime,
                figures,
                events,
            },
        );
        latency.retain(|name, latency| {
            let before = earlier.events.get(name).copied().unwrap_or(0);
            latency.events = latency.events.saturating_sub(before);
            latency.events > 0
        });
        let seconds = (uptime - earlier.uptime).as_secs_f64();
        let added = figures.since(earlier.figures);
        Sample {
            latency,
            ..Sample::new(uptime.as_secs_f64(), seconds, added)
        }
    }
}

/// A timer with labels, such as one for each disk, is as slow as the slowest.
fn timers(metrics: &[Metric]) -> BTreeMap<String, Latency> {
    let mut timers = BTreeMap::<_, Latency>::new();
    for metric in metrics {
        if let Reading::Timer(timings) = metric.read() {
            let latency = timers.entry(metric.name().to_owned()).or_default();
            latency.events += timings.rates.count;
            latency.p50_millis = latency.p50_millis.max(timings.quantile(0.5));
            latency.p99_millis = latency.p99_millis.max(timings.quantile(0.99));
        }
    }
    timers
}

#[cfg(test)]
mod tests {
    use croupier_base::activity::SAMPLE_INTERVAL;
    use croupier_base::metrics::Timer;

    use super::*;

    #[test]
    fn an_hour_of_steady_load_leaves_one_window_of_it() {
        let (activity, timer, tenant) = (Activity::default(), Timer::default(), Tenant::named("a"));
        let metrics = [
            Metric::timer("open", "", &timer),
            Metric::timer("idle", "", &Timer::default()),
        ];
        let mut records = History::default().records.into_inner();
        for step in 1..=1800 {
            activity.usage(tenant).add_sent(1000);
            timer.record(Duration::from_millis(8));
            records.add(SAMPLE_INTERVAL * step, &activity, &metrics);
        }
        assert_eq!(
            (records.samples.len(), records.checkpoints.len()),
            (151, 11)
        );
        let baseline = &records.checkpoints[0];
        assert_eq!(baseline.by_tenant[&tenant].sent, 1_650_000);
        let last = &records.samples[150];
        assert_eq!((last.sent_bytes_per_second, last.latency.len()), (500.0, 1));
        let open = last.latency["open"];
        assert!(open.events == 1 && (open.p99_millis - 8.0).abs() < 0.8);
    }

    #[test]
    fn ended_applications_are_kept_for_their_recent_traffic_and_the_heaviest_first() {
        let (activity, history) = (Activity::default(), History::default());
        let application = |number: u64| Application {
            app_id: number.to_string(),
            ..Application::default()
        };
        let tenant = |number: u64| Tenant::named(&number.to_string());
        (0..300).for_each(|number| activity.usage(tenant(number)).add_sent(number));
        let totals = activity.by_tenant();
        history.note_applications(&Vec::from_iter((0..400).map(application)), &totals);
        let present = [application(0)];
        let ended = history.note_applications(&present, &totals);
        assert_eq!(ended.len(), 299);
        let kept = history.worth_keeping(&present, &ended, &totals);
        assert_eq!(kept, (44..300).chain([0]).map(tenant).collect());

        for uptime in [CHECKPOINT_INTERVAL, CHECKPOINT_INTERVAL + WINDOW] {
            history.records.lock().add(uptime, &activity, &[]);
        }
        let kept = history.worth_keeping(&present, &ended, &totals);
        assert_eq!(kept, [tenant(0)].into());
    }
}
