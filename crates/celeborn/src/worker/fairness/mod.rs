//! Divides a worker between those who push to it, by holding back replies.
//!
//! Replies wait in place of sockets, so the pushes behind them go on and each wait has a known end.
//! `docs/fair-pushes.md` describes the behaviour.

mod limits;
mod queue;
mod settings;
mod sharing;

use std::sync::Arc;
use std::time::Duration;

use croupier_base::budget::{Account, Lease};
use croupier_base::metrics::{Counted, Counter, Metric, Timer};
pub use settings::{Config, DECLARATIONS};
pub use sharing::{Connection, Destinations, Wait};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use self::limits::{RateLimits, User};
use self::queue::ReplyPermit;
use self::sharing::{Share, Sharing};
use super::memory::Memory;
use crate::dynamic::Levels;

/// Credit is given this often while replies are held.
const TICK: Duration = Duration::from_millis(10);
/// Speeds are measured this often.
const PERIOD: Duration = Duration::from_millis(250);
/// A reply is held for at most this part of its client's time-out, and this long. The rest is for
/// the time that the push has spent in sockets, which nobody here can see.
const PART_OF_TIMEOUT: u32 = 4;
const LONGEST_HOLD: Duration = Duration::from_secs(30);
/// The same for a replica. Its holds can add up over a client's window, since at the primary a push
/// that is streamed waits for the replicas of all earlier ones.
const PART_FOR_REPLICA: u32 = 64;
/// A shorter hold is not worth the sleep of a client that heeds the status.
const CONGESTED_AFTER: Duration = Duration::from_millis(100);
/// A held reply's future, timer and places in the queues.
pub const HELD_REPLY_BYTES: usize = 1024;
/// Each of these also takes memory at its primary, which that needs for other users' pushes.
const MOST_HELD_FOR_REPLICAS: usize = 2048;
/// The tenant and the name of every client that was given none.
const DEFAULT_IDENTITY: &str = "default";
const MOST_USERS_IN_METRICS: usize = 100;

pub struct Fairness {
    config: Config,
    sharing: Sharing,
    limits: RateLimits,
    memory: Arc<Memory>,
    replica_memory: Account,
    held: Counter,
    hold_time: Timer,
    congested: Counter,
    first_held: Notify,
}

/// Whose pushes a slot takes.
pub struct Producer {
    pub share: Arc<Share>,
    user: Arc<User>,
    timeout: Duration,
}

/// A push whose batches have been stored.
#[derive(Clone, Copy)]
pub struct StoredPush {
    pub bytes: u64,
    /// Those of its destinations that have a long backlog.
    pub backed_up: Destinations,
    pub is_replica: bool,
    /// When it was taken up.
    pub began: Instant,
}

/// What is to become of a reply that says that its push was stored.
pub enum Pace {
    Now { is_congested: bool },
    Later(Hold),
}

pub struct Hold {
    for_share: Option<ReplyPermit>,
    for_limit: Option<ReplyPermit>,
    deadline: Instant,
    _memory: Lease,
    _counted: Counted,
}

impl Fairness {
    /// `threads` is the number of those that take pushes, on all ports.
    pub fn new(config: Config, threads: usize, memory: Arc<Memory>) -> Self {
        let replica_bytes = MOST_HELD_FOR_REPLICAS * HELD_REPLY_BYTES;
        Self {
            sharing: Sharing::new(threads),
            limits: RateLimits::new(config.clone()),
            config,
            replica_memory: (memory.held_replies.pool().share(0, replica_bytes)).account(),
            memory,
            held: Counter::default(),
            hold_time: Timer::default(),
            congested: Counter::default(),
            first_held: Notify::new(),
        }
    }

    /// `timeout` is how long the application's clients wait for a reply.
    pub fn producer(&self, tenant: &str, user: &str, app: &str, timeout: Duration) -> Producer {
        let is_unnamed = |name: &str| name.is_empty() || name == DEFAULT_IDENTITY;
        let share = match (self.config.is_fair, is_unnamed(tenant) && is_unnamed(user)) {
            (false, _) => ["", "", ""],
            // Or a cluster that names no users would have nobody to share between.
            (true, true) => [tenant, user, app],
            (true, false) => [tenant, user, ""],
        };
        Producer {
            share: self.sharing.share(share),
            user: self.limits.user(tenant, user),
            timeout,
        }
    }

    /// For a connection that the calling thread serves.
    pub fn connection(&self) -> Connection {
        self.sharing.connection()
    }

    /// Whether anybody could be in another's way.
    pub fn is_shared(&self) -> bool {
        self.sharing.is_shared()
    }

    /// Counts a push whose reply is ready.
    pub fn pace(&self, connection: &Connection, producer: &Producer, push: StoredPush) -> Pace {
        let (bytes, backed_up) = (push.bytes, push.backed_up);
        let for_share = (self.sharing).note_push(connection, &producer.share, bytes, backed_up);
        let for_limit = producer.user.note_push(bytes);
        if for_share.is_none() && for_limit.is_none() {
            let is_congested = producer.user.is_congested();
            return Pace::Now { is_congested };
        }
        let (account, part) = match push.is_replica {
            true => (&self.replica_memory, PART_FOR_REPLICA),
            false => (&self.memory.held_replies, PART_OF_TIMEOUT),
        };
        let Some(memory) = account.try_reserve(HELD_REPLY_BYTES) else {
            let is_congested = self.config.controls_congestion;
            return Pace::Now { is_congested };
        };
        let counted = Counted::new(&self.held);
        self.first_held.notify_one();
        Pace::Later(Hold {
            for_share,
            for_limit,
            deadline: push.began + LONGEST_HOLD.min(producer.timeout / part),
            _memory: memory,
            _counted: counted,
        })
    }

    /// Waits until the reply may go, and says whether it should tell its client to slow down.
    pub async fn wait(&self, producer: &Producer, mut hold: Hold) -> bool {
        let (began, was_over_limit) = (Instant::now(), hold.for_limit.is_some());
        for ticket in [&mut hold.for_share, &mut hold.for_limit]
            .into_iter()
            .flatten()
        {
            let _ = timeout_at(hold.deadline, ticket).await;
        }
        let held_for = began.elapsed();
        self.hold_time.record(held_for);
        self.config.controls_congestion
            && (was_over_limit || held_for >= CONGESTED_AFTER || producer.user.is_congested())
    }

    /// Counts a reply that tells its client to slow down.
    pub fn note_congested(&self) {
        self.congested.add(1);
    }

    pub fn set_dynamic(&self, dynamic: Arc<Levels>) {
        self.limits.set_dynamic(dynamic);
    }

    /// Never ends. `written` counts the bytes that the disks take.
    pub async fn run(&self, written: &Counter, is_draining: impl Fn() -> bool) {
        let (mut last_tick, mut period_began) = (Instant::now(), Instant::now());
        loop {
            if self.held.get() == 0 {
                let _ = timeout_at(period_began + PERIOD, self.first_held.notified()).await;
            }
            if self.held.get() > 0 {
                sleep(TICK).await;
            }
            let now = Instant::now();
            let period = now - period_began;
            (self.limits).tick(now - std::mem::replace(&mut last_tick, now));
            self.sharing.tick(period >= PERIOD);
            if period >= PERIOD {
                let buffered = self.memory.writes.used();
                let rate = self.limits.end_period(period, written.get(), buffered);
                self.sharing.end_period(rate);
                period_began = now;
            }
            // A worker that stops answers what it has taken, and must not wait for credit.
            if is_draining() {
                self.sharing.release_all();
                self.limits.release_all();
            }
        }
    }

    pub fn metrics(&self) -> Vec<Metric> {
        let speeds = self.limits.speeds();
        let is_paused = u8::from(self.sharing.is_network_paused());
        let held = self.held.clone();
        #[rustfmt::skip]
        let mut all = vec![
            Metric::gauge("HeldPushReplies", "Replies held back now, for fairness or a rate limit.", move || held.get() as f64),
            Metric::timer("HeldPushTime", "Time that a reply was held back, of those that were.", &self.hold_time),
            Metric::counter("CongestedPushCount", "Replies in which this worker told a client to slow down.", &self.congested),
            Metric::value("NetworkSharingPaused", "1 while the network is not shared, because that has cost throughput.", is_paused.into()),
            Metric::value("WorkerConsumeSpeed", "Bytes a second written to disks.", speeds.written),
            Metric::value("PotentialConsumeSpeed", "Bytes a second written to disks, for each active user.", speeds.written_for_each),
        ];
        for ((tenant, name), speed) in speeds.users.into_iter().take(MOST_USERS_IN_METRICS) {
            let help = "Bytes a second that a user pushes, for the 100 fastest.";
            let metric = Metric::value("UserProduceSpeed", help, speed);
            all.push(metric.labelled("tenantId", tenant).labelled("name", name));
        }
        all
    }
}
