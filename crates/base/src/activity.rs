//! What each application costs this process, and what has failed for it.

use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;
use std::iter::Sum;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

/// How far back the recent figures and the plots reach.
pub const WINDOW: Duration = Duration::from_secs(300);
/// What one point of a plot covers.
pub const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);
/// Recent figures leave the window in steps of this length.
pub const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(30);

/// Further tenants count only in the total, until others are forgotten.
const MAX_TENANTS: usize = 1024;
/// Of a failure's application and message, which may quote a peer.
const MAX_TEXT_CHARS: usize = 300;

/// Whose work something is: an application, or the service itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tenant(u64);

impl Tenant {
    /// Probes and the closing of old descriptors.
    pub const UPKEEP: Self = Self(0);
    /// All deletions share one turn, so that many finished applications cannot outvote a live one.
    pub const DELETION: Self = Self(1);
    const ASIDE: u64 = 1 << 63;

    /// The tenant of this name. Two names that collide merely share their turns and figures.
    pub fn named(name: &str) -> Self {
        Self(foldhash::quality::FixedState::default().hash_one(name) & !Self::ASIDE)
    }

    /// Has turns of its own, so that long work does not queue ahead of this tenant's other work,
    /// but counts in this tenant's figures.
    #[must_use]
    pub fn aside(self) -> Self {
        Self(self.0 | Self::ASIDE)
    }
}

/// The figures of each tenant.
pub type ByTenant = HashMap<Tenant, Figures>;

/// The usage of every tenant, and failures by cause. Clones share them.
#[derive(Clone, Default)]
pub struct Activity(Arc<Shared>);

#[derive(Default)]
struct Shared {
    tenants: RwLock<Tenants>,
    unattributed: Usage,
    failures: Mutex<BTreeMap<&'static str, Failures>>,
}

#[derive(Default)]
struct Tenants {
    present: HashMap<Tenant, Usage>,
    forgotten: Figures,
}

/// The failures of one cause.
#[derive(Clone, Debug)]
pub struct Failures {
    /// How many since the start.
    pub count: u64,
    /// When the last one happened.
    pub last_at: Instant,
    /// Whom it hit; empty if that is not known.
    pub last_application: String,
    /// What it said.
    pub last_message: String,
    periods: Periods,
}

impl Failures {
    /// How many in the [`WINDOW`], and up to a [`CHECKPOINT_INTERVAL`] before it.
    pub fn recent(&self) -> u64 {
        self.periods.count(Instant::now())
    }
}

/// When each period of the window began, and how many events it has had.
#[derive(Clone, Debug, Default)]
struct Periods(VecDeque<(Instant, u64)>);

impl Periods {
    const KEPT_FOR: Duration = WINDOW.saturating_add(CHECKPOINT_INTERVAL);

    fn add(&mut self, now: Instant) {
        self.0.retain(|period| now < period.0 + Self::KEPT_FOR);
        match self.0.back_mut() {
            Some((start, count)) if now < *start + CHECKPOINT_INTERVAL => *count += 1,
            _ => self.0.push_back((now, 1)),
        }
    }

    fn count(&self, now: Instant) -> u64 {
        let recent = self
            .0
            .iter()
            .filter(|period| now < period.0 + Self::KEPT_FOR);
        recent.map(|period| period.1).sum()
    }
}

impl Activity {
    /// Where to count for `tenant`.
    pub fn usage(&self, tenant: Tenant) -> Usage {
        let tenant = Tenant(tenant.0 & !Tenant::ASIDE);
        if let Some(usage) = self.0.tenants.read().present.get(&tenant) {
            return usage.clone();
        }
        let present = &mut self.0.tenants.write().present;
        if present.len() >= MAX_TENANTS {
            return self.unattributed();
        }
        present.entry(tenant).or_default().clone()
    }

    /// Where to count what belongs to no tenant.
    pub fn unattributed(&self) -> Usage {
        self.0.unattributed.clone()
    }

    /// Moves received bytes from [`unattributed`](Self::unattributed) to their owner.
    pub fn claim_received(&self, owner: &Usage, bytes: u64) {
        // So that the total is never read in between.
        let _tenants = self.0.tenants.write();
        self.0.unattributed.0.received.fetch_sub(bytes, Relaxed);
        owner.add_received(bytes);
    }

    /// The figures of each tenant now.
    pub fn by_tenant(&self) -> ByTenant {
        let tenants = self.0.tenants.read();
        let read = |(tenant, usage): (&Tenant, &Usage)| (*tenant, usage.read());
        tenants.present.iter().map(read).collect()
    }

    /// Everything since the start. It never goes down.
    pub fn total(&self) -> Figures {
        let tenants = self.0.tenants.read();
        let usages = tenants.present.values().chain([&self.0.unattributed]);
        usages.map(Usage::read).chain([tenants.forgotten]).sum()
    }

    /// Makes room by forgetting the tenants that have ended and that nothing counts for any more.
    pub fn forget(&self, has_ended: impl Fn(Tenant) -> bool) {
        let Tenants { present, forgotten } = &mut *self.0.tenants.write();
        let gone = present
            .extract_if(|tenant, usage| Arc::strong_count(&usage.0) == 1 && has_ended(*tenant));
        *forgotten = gone
            .map(|(_, usage)| usage.read())
            .chain([*forgotten])
            .sum();
    }

    /// Counts a failure, and keeps it as the latest of its cause.
    pub fn note_failure(&self, cause: &'static str, application: &str, message: &str) {
        let shorten = |text: &str| text.chars().take(MAX_TEXT_CHARS).collect();
        let (last_application, last_message) = (shorten(application), shorten(message));
        let mut failures = self.0.failures.lock();
        let earlier = failures.remove(cause).map(|one| (one.count, one.periods));
        let ((count, mut periods), now) = (earlier.unwrap_or_default(), Instant::now());
        periods.add(now);
        let latest = Failures {
            count: count + 1,
            last_at: now,
            last_application,
            last_message,
            periods,
        };
        failures.insert(cause, latest);
    }

    /// The failures so far, by cause.
    pub fn failures(&self) -> BTreeMap<&'static str, Failures> {
        self.0.failures.lock().clone()
    }
}

/// One tenant's counters. Clones share them.
#[derive(Clone, Default)]
pub struct Usage(Arc<Counts>);

#[derive(Default)]
struct Counts {
    sent: AtomicU64,
    received: AtomicU64,
    waits: [Mutex<Stopwatch>; 2],
}

/// What can be waited for.
#[derive(Clone, Copy, Debug)]
pub enum Resource {
    /// From when a job is queued until it is done.
    Disk,
    /// While a socket is too full to take a reply that is ready.
    Network,
}

impl Usage {
    /// Counts bytes written to a socket.
    pub fn add_sent(&self, bytes: u64) {
        self.0.sent.fetch_add(bytes, Relaxed);
    }

    /// Counts bytes read from a socket.
    pub fn add_received(&self, bytes: u64) {
        self.0.received.fetch_add(bytes, Relaxed);
    }

    /// Counts time until the result is dropped. Waits at the same time add up.
    pub fn wait_for(&self, resource: Resource) -> Waiting {
        self.stopwatch(resource)
            .lock()
            .advance(Instant::now())
            .waits += 1;
        Waiting {
            usage: self.clone(),
            resource,
        }
    }

    fn stopwatch(&self, resource: Resource) -> &Mutex<Stopwatch> {
        &self.0.waits[resource as usize]
    }

    fn read(&self) -> Figures {
        let waited = |resource| {
            self.stopwatch(resource)
                .lock()
                .advance(Instant::now())
                .total
        };
        Figures {
            sent: self.0.sent.load(Relaxed),
            received: self.0.received.load(Relaxed),
            disk_wait: waited(Resource::Disk),
            network_wait: waited(Resource::Network),
        }
    }
}

/// A wait under way.
pub struct Waiting {
    usage: Usage,
    resource: Resource,
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.usage
            .stopwatch(self.resource)
            .lock()
            .advance(Instant::now())
            .waits -= 1;
    }
}

/// Includes the waits under way, since those that never end matter most.
#[derive(Default)]
struct Stopwatch {
    total: Duration,
    waits: u32,
    counted_until: Option<Instant>,
}

impl Stopwatch {
    fn advance(&mut self, now: Instant) -> &mut Self {
        if let Some(earlier) = self.counted_until.replace(now) {
            self.total += now.duration_since(earlier) * self.waits;
        }
        self
    }
}

/// Usage up to one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Figures {
    /// Bytes written to sockets.
    pub sent: u64,
    /// Bytes read from sockets.
    pub received: u64,
    /// See [`Resource::Disk`].
    pub disk_wait: Duration,
    /// See [`Resource::Network`].
    pub network_wait: Duration,
}

impl Figures {
    /// What was added after `earlier`.
    #[must_use]
    pub fn since(self, earlier: Self) -> Self {
        Self {
            sent: self.sent.saturating_sub(earlier.sent),
            received: self.received.saturating_sub(earlier.received),
            disk_wait: self.disk_wait.saturating_sub(earlier.disk_wait),
            network_wait: self.network_wait.saturating_sub(earlier.network_wait),
        }
    }
}

impl Sum for Figures {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, one| Self {
            sent: sum.sent + one.sent,
            received: sum.received + one.received,
            disk_wait: sum.disk_wait + one.disk_wait,
            network_wait: sum.network_wait + one.network_wait,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_add_up_while_they_last() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut stopwatch = Stopwatch::default();
        stopwatch.advance(at(0)).waits += 1;
        stopwatch.advance(at(1)).waits += 1;
        assert_eq!(stopwatch.advance(at(3)).total.as_secs(), 5);
        stopwatch.advance(at(4)).waits -= 2;
        assert_eq!(stopwatch.advance(at(100)).total.as_secs(), 7);
    }

    #[test]
    fn tenants_are_bounded_and_forgotten_without_changing_the_total() {
        let activity = Activity::default();
        let tenant = |number: usize| Tenant::named(&number.to_string());
        (0..2 * MAX_TENANTS).for_each(|number| activity.usage(tenant(number)).add_sent(1));
        assert_eq!(activity.by_tenant().len(), MAX_TENANTS);

        let _still_counting = activity.usage(tenant(1));
        activity.forget(|other| other != tenant(0));
        let left = activity.by_tenant();
        assert_eq!(
            (left.len(), left[&tenant(0)].sent, left[&tenant(1)].sent),
            (2, 1, 1)
        );
        assert_eq!(activity.total().sent, 2 * MAX_TENANTS as u64);
    }

    #[test]
    fn a_cause_keeps_its_count_and_a_short_form_of_its_last_failure() {
        let activity = Activity::default();
        activity.note_failure("io", "first", "old");
        activity.note_failure("io", "second", &"é".repeat(10_000));
        let failures = &activity.failures()["io"];
        assert_eq!((failures.count, &*failures.last_application), (2, "second"));
        assert_eq!(failures.last_message.chars().count(), MAX_TEXT_CHARS);
    }

    #[test]
    fn an_hour_of_failures_leaves_one_window_of_them() {
        let (mut periods, start) = (Periods::default(), Instant::now());
        (1..=1800).for_each(|step| periods.add(start + step * SAMPLE_INTERVAL));
        let end = start + 1800 * SAMPLE_INTERVAL;
        assert_eq!((periods.count(end), periods.0.len()), (165, 11));
        assert_eq!(periods.count(end + Periods::KEPT_FOR), 0);
    }
}
