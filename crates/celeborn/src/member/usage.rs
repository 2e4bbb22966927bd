//! What a worker tells its master of each application: what it stores, and its traffic.

use std::collections::BTreeMap;
use std::time::Duration;

use croupier_base::activity::{Activity, ByTenant, Figures, Tenant};
use tokio::time::Instant;

use super::user_of;
use crate::protocol::pb;
use crate::worker::ShuffleStatus;

/// By user, and within that by application.
type Consumption = BTreeMap<String, pb::ResourceConsumption>;

pub(super) fn consumption(shuffles: &[ShuffleStatus]) -> Consumption {
    let mut consumption = Consumption::new();
    for shuffle in shuffles {
        let held = consumption.entry(user_of(shuffle).key()).or_default();
        held.disk_bytes_written += shuffle.bytes as i64;
        held.disk_file_count += shuffle.files as i64;
        held.hdfs_bytes_written += shuffle.store_bytes as i64;
        let part = (held.applications.entry(shuffle.key.app_id.clone())).or_default();
        part.disk_bytes_written += shuffle.bytes as i64;
        part.disk_file_count += shuffle.files as i64;
        part.hdfs_bytes_written += shuffle.store_bytes as i64;
    }
    consumption
}

/// Cuts the worker's traffic into reports, so that a master counts each byte once.
pub(super) struct Reporter {
    activity: Activity,
    /// What the last heartbeat said.
    stored: Consumption,
    /// The totals where the last report ended.
    total: Figures,
    by_tenant: ByTenant,
    /// Since when applications may have had traffic that is in no report.
    since: Instant,
    /// With the start and the end of its span.
    unanswered: Option<(pb::TrafficReport, [Instant; 2])>,
}

impl Reporter {
    pub fn new(activity: Activity) -> Self {
        Self {
            activity,
            stored: Consumption::new(),
            total: Figures::default(),
            by_tenant: Default::default(),
            since: Instant::now(),
            unanswered: None,
        }
    }

    /// The report for a heartbeat that says `stored`. It stays the same until it is answered.
    pub fn report(&mut self, stored: &Consumption) -> pb::TrafficReport {
        let (report, span) = (self.unanswered.take()).unwrap_or_else(|| self.next(stored));
        let [began_millis_ago, ended_millis_ago] = span.map(|at| at.elapsed().as_millis() as u64);
        self.unanswered = Some((report.clone(), span));
        pb::TrafficReport {
            began_millis_ago,
            ended_millis_ago,
            ..report
        }
    }

    pub fn note_answer(&mut self) {
        self.unanswered = None;
    }

    /// Whether an application has done anything since the last report.
    pub fn has_news(&mut self, stored: &Consumption) -> bool {
        let (now, totals) = (Instant::now(), self.activity.by_tenant());
        let has_news = *stored != self.stored || !self.added(stored, &totals).is_empty();
        if !has_news {
            self.since = now;
        }
        has_news
    }

    fn next(&mut self, stored: &Consumption) -> (pb::TrafficReport, [Instant; 2]) {
        let by_tenant = self.activity.by_tenant();
        let (total, now) = (self.activity.total(), Instant::now());
        let report = pb::TrafficReport {
            number: fastrand::u64(..),
            total: Some(total.since(self.total).into()),
            applications: self.added(stored, &by_tenant),
            ..Default::default()
        };
        (self.total, self.by_tenant, self.stored) = (total, by_tenant, stored.clone());
        (report, [std::mem::replace(&mut self.since, now), now])
    }

    /// Between the last report and the totals `now`, also of applications that have left since.
    fn added(&self, stored: &Consumption, now: &ByTenant) -> Vec<pb::ApplicationTraffic> {
        let mut users = BTreeMap::new();
        for (user, held) in self.stored.iter().chain(stored) {
            users.extend(held.applications.keys().map(|id| (id, user)));
        }
        let added = users.into_iter().filter_map(|(id, user)| {
            let read = |all: &ByTenant| all.get(&Tenant::named(id)).copied().unwrap_or_default();
            let figures = read(now).since(read(&self.by_tenant));
            (figures != Figures::default()).then(|| pb::ApplicationTraffic {
                id: id.clone(),
                user: user.clone(),
                traffic: Some(figures.into()),
            })
        });
        added.collect()
    }
}

impl From<Figures> for pb::Traffic {
    fn from(figures: Figures) -> Self {
        Self {
            sent_bytes: figures.sent,
            received_bytes: figures.received,
            disk_wait_micros: figures.disk_wait.as_micros() as u64,
            network_wait_micros: figures.network_wait.as_micros() as u64,
        }
    }
}

impl From<pb::Traffic> for Figures {
    fn from(traffic: pb::Traffic) -> Self {
        Self {
            sent: traffic.sent_bytes,
            received: traffic.received_bytes,
            disk_wait: Duration::from_micros(traffic.disk_wait_micros),
            network_wait: Duration::from_micros(traffic.network_wait_micros),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(id: &str) -> Consumption {
        let held = pb::ResourceConsumption {
            applications: [(id.to_owned(), Default::default())].into(),
            ..Default::default()
        };
        [("user".to_owned(), held)].into()
    }

    fn sent(report: &pb::TrafficReport) -> Vec<(&str, u64)> {
        let all = report.applications.iter();
        Vec::from_iter(all.map(|one| (&*one.id, one.traffic.unwrap().sent_bytes)))
    }

    #[test]
    fn a_report_is_repeated_until_it_is_answered_and_the_next_has_the_rest() {
        let activity = Activity::default();
        let (mut reporter, usage) = (
            Reporter::new(activity.clone()),
            activity.usage(Tenant::named("a")),
        );
        usage.add_sent(5);
        let first = reporter.report(&holding("a"));
        usage.add_sent(7);
        let again = reporter.report(&holding("a"));
        assert_eq!((again.number, sent(&again)), (first.number, vec![("a", 5)]));

        reporter.note_answer();
        assert!(reporter.has_news(&holding("a")));
        let last = reporter.report(&Consumption::new());
        assert_eq!(sent(&last), [("a", 7)], "it has left meanwhile");
        assert_ne!(last.number, first.number);

        reporter.note_answer();
        activity.unattributed().add_sent(100);
        assert!(!reporter.has_news(&Consumption::new()));
    }
}
