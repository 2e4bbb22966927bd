//! The sums of what workers report.

use std::time::Duration;

use croupier_base::activity::WINDOW;
use tokio::time::Instant;

use super::{State, TIMEOUT, disk, worker};
use crate::master::workers::Workers;
use crate::protocol::pb;

const MIB: u64 = 1 << 20;

/// A user's name, an application and bytes.
type Held<'a> = &'a [(&'a str, &'a str, u64)];

struct Leader {
    workers: Workers,
    now: Instant,
}

fn key(name: &str) -> String {
    format!("`t`.`{name}`")
}

fn sent(sent_bytes: u64) -> Option<pb::Traffic> {
    Some(pb::Traffic {
        sent_bytes,
        ..Default::default()
    })
}

/// Of ann's application `a`, over the last `seconds`.
fn report(number: u64, seconds: u64, bytes: u64) -> Option<pb::TrafficReport> {
    Some(pb::TrafficReport {
        number,
        began_millis_ago: seconds.saturating_mul(1000),
        ended_millis_ago: 0,
        total: sent(bytes),
        applications: vec![pb::ApplicationTraffic {
            id: "a".to_owned(),
            user: key("ann"),
            traffic: sent(bytes),
        }],
    })
}

impl Leader {
    fn with(count: i32) -> Self {
        let (state, now) = (State::new(), Instant::now());
        let workers = Workers::recover(&mut state.stored(), state.journal, 10 * TIMEOUT, now);
        let mut leader = Self { workers, now };
        (1..=count).for_each(|number| leader.register(number));
        leader
    }

    fn register(&mut self, number: i32) {
        let request = pb::RegisterWorker::default();
        (self
            .workers
            .register(worker("w", number), request, self.now))
        .unwrap();
    }

    fn beat(&mut self, number: i32, held: Held<'_>, traffic: Option<pb::TrafficReport>) {
        let mut request = pb::HeartbeatFromWorker {
            disks: vec![disk(1)],
            traffic,
            ..Default::default()
        };
        for &(user, id, bytes) in held {
            let user = request.consumption.entry(key(user)).or_default();
            user.disk_bytes_written += bytes as i64;
            let part = user.applications.entry(id.to_owned()).or_default();
            part.disk_bytes_written = bytes as i64;
        }
        (self
            .workers
            .heartbeat(&worker("w", number), request, self.now))
        .unwrap();
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        self.workers.sweep(self.now);
    }

    fn overview(&self) -> pb::Overview {
        let (mut overview, workers) = (pb::Overview::default(), &self.workers);
        let shares = workers.all.values().map(|one| &one.usage);
        (workers.usage).describe(&mut overview, shares, workers.report_interval(), self.now);
        overview
    }

    /// Each application with the bytes that it stores and has sent.
    fn applications(&self) -> Vec<(String, u64, u64)> {
        let row = |one: pb::ApplicationOverview| {
            let usage = one.usage.unwrap();
            (one.id, usage.stored_bytes, usage.recent.unwrap().sent_bytes)
        };
        Vec::from_iter(self.overview().ended_applications.into_iter().map(row))
    }

    fn stored(&self) -> u64 {
        self.overview().usage.unwrap().total.unwrap().stored_bytes
    }
}

#[test]
fn sums_follow_each_worker_s_latest_word_and_leave_with_it() {
    let mut leader = Leader::with(3);
    leader.beat(1, &[("ann", "a", 99 * MIB)], None);
    leader.beat(1, &[("ann", "a", 40 * MIB), ("bob", "b", 8 * MIB)], None);
    leader.beat(2, &[("ann", "a", 8 * MIB), ("ann", "c", MIB)], None);
    let expected = [("a", 48 * MIB), ("b", 8 * MIB), ("c", MIB)];
    let expected = expected.map(|(id, bytes)| (id.to_owned(), bytes, 0));
    assert_eq!(leader.applications(), expected);
    let cluster = leader.overview().usage.unwrap();
    let users = cluster.users.into_iter();
    let users = users.map(|one| (one.user.unwrap().name, one.usage.unwrap().stored_bytes));
    let expected = [("ann".to_owned(), 49 * MIB), ("bob".to_owned(), 8 * MIB)];
    assert_eq!(Vec::from_iter(users), expected);
    assert_eq!(cluster.workers_without_traffic, 2);

    let own = leader.workers.all[&worker("w", 2)].usage.consumption();
    let ann = &own[&key("ann")];
    let figures = [
        ann.disk_bytes_written,
        ann.applications["a"].disk_bytes_written,
    ];
    assert_eq!((own.len(), figures), (1, [9 << 20, 8 << 20]));

    leader.workers.lose(&worker("w", 2));
    assert_eq!(leader.stored(), 48 * MIB);
    leader.register(1);
    assert_eq!((leader.stored(), leader.applications()), (0, Vec::new()));
}

#[test]
fn a_repeated_report_counts_once_and_outlasts_its_application_by_a_window() {
    let mut leader = Leader::with(2);
    leader.pass(Duration::from_secs(60));
    leader.beat(1, &[("ann", "a", 5)], report(7, 30, 1000));
    leader.register(1);
    leader.beat(1, &[("ann", "a", 5)], report(7, 30, 1000));
    leader.beat(2, &[], report(7, 2, 1));
    assert_eq!(leader.applications(), [("a".to_owned(), 5, 1001)]);

    leader.beat(1, &[], report(8, 0, 0));
    leader.pass(WINDOW - Duration::from_secs(1));
    assert_eq!(leader.applications(), [("a".to_owned(), 0, 1001)]);
    leader.pass(Duration::from_secs(1));
    assert_eq!(leader.applications(), []);
    assert_eq!(leader.overview().usage.unwrap().users, []);
}

#[test]
fn a_report_is_plotted_over_its_span_and_the_plot_ends_where_reports_are_complete() {
    let mut leader = Leader::with(2);
    leader.pass(Duration::from_secs(10));
    leader.beat(1, &[], report(1, 6, 3000));
    // Half of this lies before the term.
    leader.beat(2, &[], report(1, 20, 100));
    let plotted = |leader: &Leader| {
        let cluster = leader.overview().usage.unwrap();
        let samples = cluster.samples.iter().map(|one| one.sent_bytes);
        (
            Vec::from_iter(samples),
            cluster.last_sample_ended_millis_ago,
        )
    };
    assert_eq!(plotted(&leader), (vec![10, 10, 1010], 4000));
    leader.pass(Duration::from_secs(5));
    assert_eq!(plotted(&leader), (vec![10, 10, 1010, 1010, 1010, 0], 3000));
}

#[test]
fn beyond_the_bounds_the_largest_applications_are_named_and_the_total_stays_right() {
    let mut leader = Leader::with(1);
    let names = Vec::from_iter((0..5000).map(|number| number.to_string()));
    let held = names
        .iter()
        .zip(1..)
        .map(|(id, bytes)| (&**id, &**id, bytes));
    leader.beat(1, &Vec::from_iter(held), None);
    assert_eq!(leader.stored(), 5000 * 5001 / 2);
    let sizes = Vec::from_iter(leader.applications().into_iter().map(|row| row.1));
    assert_eq!((sizes.len(), sizes.iter().min()), (4096, Some(&905)));

    let absurd = [("ann", "a", i64::MAX as u64), ("bob", "b", u64::MAX)];
    for number in 0..3 {
        leader.beat(1, &absurd, report(number, u64::MAX, u64::MAX));
        leader.beat(1, &absurd, report(number + 9, 0, u64::MAX));
    }
    assert_eq!(leader.stored(), 1 << 50);
    leader.workers.lose(&worker("w", 1));
    assert_eq!(leader.workers.usage.part_count(), 0);
}

#[test]
fn ten_thousand_workers_report_no_sooner_than_they_would_anyway() {
    let (state, now) = (State::new(), Instant::now());
    let timeout = Duration::from_secs(120);
    let workers = Workers::recover(&mut state.stored(), state.journal, timeout, now);
    let mut leader = Leader { workers, now };
    let mut intervals = Vec::new();
    for number in 1..=10_000 {
        leader.register(number);
        leader.beat(number, &[("ann", "a", 1), ("ann", "b", 2)], None);
        intervals.push(leader.workers.report_interval().as_secs());
    }
    assert_eq!([2, 999, 9999].map(|index| intervals[index]), [2, 10, 30]);
    assert_eq!(leader.stored(), 30_000);
    assert_eq!(leader.workers.usage.users().count(), 1);
}
