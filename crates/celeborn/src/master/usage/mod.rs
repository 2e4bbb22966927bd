//! What each user and application stores on the workers, and their recent traffic.
//!
//! The sums change with each heartbeat, so reading them costs the same with any number of workers.
//! None of it is in the log: a new leader learns it from the next heartbeats.

mod overview;
mod share;
mod traffic;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

pub(super) use self::share::{Amount, Share};
use self::share::{Subject, Tally};
use self::traffic::{Recent, Span, Timeline};
use crate::protocol::pb;

const MAX_USERS: usize = 1 << 16;
const MAX_APPLICATIONS: usize = 1 << 17;
/// What one worker holds of one user or application is a part, and takes 24 bytes.
const MAX_PARTS: usize = 1 << 21;
/// Of users, and again of applications.
const MAX_PARTS_OF_A_WORKER: usize = 4096;
const MAX_NAME_BYTES: usize = 600;
/// Stands for the users beyond the bounds, so that the cluster's total stays right.
const OTHER_USERS: &str = "";
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// All workers together send at most one early heartbeat in this time.
const EARLY_HEARTBEAT_GAP: Duration = Duration::from_millis(10);
const SHORTEST_REPORT_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Usage {
    /// By [`pb::UserIdentifier::key`].
    users: BTreeMap<String, UserUsage>,
    application_count: usize,
    parts: Arc<Tally>,
    timeline: Timeline,
    next_sweep: Instant,
}

pub(super) struct UserUsage {
    stored: Arc<Tally>,
    applications: BTreeMap<String, ApplicationUsage>,
}

/// One that is beyond the bounds counts only for its user, and is never interrupted.
struct ApplicationUsage {
    stored: Arc<Tally>,
    recent: Recent,
}

impl UserUsage {
    fn new(key: &str) -> Self {
        Self {
            stored: Tally::new(Subject::User(key.to_owned())),
            applications: BTreeMap::new(),
        }
    }

    pub fn stored(&self) -> Amount {
        self.stored.get()
    }

    /// Those of which a worker holds something, by id.
    pub fn applications(&self) -> impl Iterator<Item = (&str, Amount)> {
        let held = (self.applications.iter()).filter(|(_, one)| share::is_held(&one.stored));
        held.map(|(id, one)| (id.as_str(), one.stored.get()))
    }
}

impl Usage {
    pub fn new(now: Instant) -> Self {
        Self {
            users: BTreeMap::new(),
            application_count: 0,
            parts: Tally::new(Subject::Parts),
            timeline: Timeline::new(now),
            next_sweep: now,
        }
    }

    /// Those of whom a worker holds something, by key.
    pub fn users(&self) -> impl Iterator<Item = (&str, &UserUsage)> + Clone {
        let held = (self.users.iter()).filter(|(_, user)| share::is_held(&user.stored));
        held.map(|(key, user)| (key.as_str(), user))
    }

    /// Those whose keys begin so.
    pub fn users_with_prefix(&self, prefix: &str) -> impl Iterator<Item = &UserUsage> {
        let from = (self.users).range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        from.map_while(move |(key, user)| key.starts_with(prefix).then_some(user))
    }

    /// How near the table is to its bound.
    pub fn part_count(&self) -> usize {
        self.parts.get()[0] as usize
    }

    /// Replaces what a worker holds.
    pub fn note_stored(
        &mut self,
        share: &mut Share,
        consumption: &BTreeMap<String, pb::ResourceConsumption>,
    ) {
        share.clear();
        let room = MAX_PARTS.saturating_sub(self.part_count());
        let (mut parts, mut others) = (Vec::new(), None);
        for (key, held) in consumption {
            let amount = share::amount(
                held.disk_bytes_written,
                held.disk_file_count,
                held.hdfs_bytes_written,
            );
            let has_room = parts.len() < room.min(MAX_PARTS_OF_A_WORKER);
            match has_room.then(|| self.user(key)).flatten() {
                Some(user) => parts.push((user.stored.clone(), amount)),
                None => others = Some(share::sum(others.into_iter().chain([amount]))),
            }
        }
        if let Some(amount) = others {
            let user = (self.users.entry(OTHER_USERS.to_owned()))
                .or_insert_with_key(|key| UserUsage::new(key));
            parts.push((user.stored.clone(), amount));
        }
        let stored = share::sum(parts.iter().map(|(_, amount)| *amount));

        let room = room.saturating_sub(parts.len()).min(MAX_PARTS_OF_A_WORKER);
        let mut applications = Vec::from_iter(consumption.iter().flat_map(|(key, held)| {
            held.applications.iter().map(move |(id, part)| {
                let amount = share::amount(
                    part.disk_bytes_written,
                    part.disk_file_count,
                    part.hdfs_bytes_written,
                );
                (amount, key, id)
            })
        }));
        if applications.len() > room {
            applications.select_nth_unstable_by(room, |one, other| other.cmp(one));
            applications.truncate(room);
        }
        parts.extend(applications.into_iter().filter_map(|(amount, key, id)| {
            Some((self.application(key, id)?.stored.clone(), amount))
        }));
        parts.push((self.parts.clone(), [parts.len() as u64 + 1, 0, 0]));
        share.fill(parts, stored);
    }

    /// Counts a heartbeat's report, unless it has been counted.
    pub fn note_traffic(
        &mut self,
        share: &mut Share,
        report: Option<&pb::TrafficReport>,
        now: Instant,
    ) {
        share.lacks_traffic = report.is_none();
        let Some(report) = report else { return };
        if share.last_report.replace(report.number) == Some(report.number) {
            return;
        }
        let span = self.timeline.span(report, now);
        self.timeline.add(&span, report.total.unwrap_or_default());
        for one in report.applications.iter().take(MAX_PARTS_OF_A_WORKER) {
            self.add_traffic(one, &span);
        }
    }

    /// Forgets those that store nothing and have no recent traffic.
    pub fn sweep(&mut self, now: Instant) {
        if now < self.next_sweep {
            return;
        }
        self.next_sweep = now + SWEEP_INTERVAL;
        let window_start = self.timeline.window_start(now);
        self.application_count = 0;
        self.users.retain(|_, user| {
            user.applications.retain(|_, one| {
                one.recent.forget_before(window_start);
                share::is_held(&one.stored) || !one.recent.is_empty()
            });
            self.application_count += user.applications.len();
            share::is_held(&user.stored) || !user.applications.is_empty()
        });
    }

    fn add_traffic(&mut self, one: &pb::ApplicationTraffic, span: &Span) {
        if let Some(application) = self.application(&one.user, &one.id) {
            (application.recent).add(span, one.traffic.unwrap_or_default());
        }
    }

    fn user(&mut self, key: &str) -> Option<&mut UserUsage> {
        let has_room = self.users.len() < MAX_USERS;
        admit(&mut self.users, key, has_room, UserUsage::new)
    }

    fn application(&mut self, user: &str, id: &str) -> Option<&mut ApplicationUsage> {
        let has_room = self.users.len() < MAX_USERS;
        let applications =
            &mut admit(&mut self.users, user, has_room, UserUsage::new)?.applications;
        let (is_new, count) = (!applications.contains_key(id), &mut self.application_count);
        let new = |id: &str| ApplicationUsage {
            stored: Tally::new(Subject::Application(user.to_owned(), id.to_owned())),
            recent: Recent::default(),
        };
        let application = admit(applications, id, *count < MAX_APPLICATIONS, new)?;
        *count += usize::from(is_new);
        Some(application)
    }
}

/// How soon each of so many workers may report a change, ahead of its regular heartbeat.
pub(super) fn report_interval(workers: usize) -> Duration {
    (EARLY_HEARTBEAT_GAP * workers as u32).max(SHORTEST_REPORT_INTERVAL)
}

fn admit<'a, V>(
    table: &'a mut BTreeMap<String, V>,
    name: &str,
    has_room: bool,
    new: impl FnOnce(&str) -> V,
) -> Option<&'a mut V> {
    if has_room && name.len() <= MAX_NAME_BYTES && !table.contains_key(name) {
        table.insert(name.to_owned(), new(name));
    }
    table.get_mut(name)
}
