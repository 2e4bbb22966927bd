//! Shares a saturated worker by holding back the replies of whoever is ahead.
//!
//! A client has a fixed window of pushes under way, so each reply that is held takes one push out of
//! the queues before a thread, a disk or the network. A push is *in the way* if it used one of those
//! while somebody who has had fewer bytes was waiting for it. It then releases less than one reply,
//! and any other push releases more than one. So the window shrinks only while the resource has
//! other work, and no capacity has to be known.

mod connection;
#[cfg(test)]
mod tests;
mod trial;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::thread::ThreadId;

pub use connection::{Connection, Wait};
use parking_lot::{Mutex, RwLock};

use self::trial::NetworkTrial;
use super::queue::{ReplyPermit, ReplyQueue};

/// The cost of a reply in credit, which each push earns: from `DEEP_CUT` to `SLIGHT_CUT` if it is in
/// the way, and otherwise `GROWTH`, or `SLOW_GROWTH` if its share has a queue already.
const REPLY: u64 = 64;
const DEEP_CUT: u64 = 16;
const SLIGHT_CUT: u64 = 58;
const SLOW_GROWTH: u64 = 66;
const GROWTH: u64 = 80;
/// With so many half-received pushes, one that is in the way on the link earns half a reply.
const HALVING_QUEUE: u64 = 64;
/// Fewer are cut only for a rival that has been sending for so many pushes without a break. One
/// that sleeps between its windows would not fill the gaps.
const SHORT_QUEUE: u32 = 16;
const UNBROKEN_PUSHES: u32 = 8 * CLIENT_WINDOW;
/// The pushes that one task of a default client has under way. A shorter queue is left alone,
/// since the resource would soon run out of work.
const CLIENT_WINDOW: u32 = 32;
/// So many of a share's connections or pushes that wait for the same thing are a queue.
const CROWD: u32 = 4;
/// A smaller lead does not count.
const LEAD_BYTES: u64 = 1 << 20;
/// Past bytes count half once all shares together have this many. They do not fade with time, since
/// a slow disk takes pushes in bursts that are seconds apart.
const REMEMBERED_BYTES: u64 = 64 << 20;
/// On each thread a share keeps this part of its rival's bytes, so that no executor starves.
const LEAST_PART_OF_THREAD: u64 = 4;

/// A set of disks, and of replicas, which all count as one. So do disks whose numbers are 63 apart.
#[derive(Clone, Copy, Default)]
pub struct Destinations(u64);

impl Destinations {
    pub fn new(disks: impl IntoIterator<Item = usize>, has_replica: bool) -> Self {
        let add = |set: u64, disk: usize| set | 2_u64 << (disk % 63);
        Self(disks.into_iter().fold(has_replica.into(), add))
    }
}

pub struct Sharing {
    shares: RwLock<BTreeMap<[String; 3], Arc<Share>>>,
    /// Those that wanted more when the last period ended, so that idle ones cost a push nothing.
    rivals: RwLock<Vec<Arc<Share>>>,
    is_shared: AtomicBool,
    threads: Box<[Arc<Thread>]>,
    thread_ids: Mutex<Vec<ThreadId>>,
    trial: Mutex<NetworkTrial>,
    is_network_paused: AtomicBool,
    /// In this period, a push was in the way only on the network.
    has_shared_network: AtomicBool,
}

/// A network thread.
#[derive(Default)]
#[repr(align(64))]
struct Thread {
    /// Connections that wait for it.
    ready: AtomicU32,
    /// Its clock: the pushes that it has taken.
    pushes: AtomicU64,
}

/// One of those between whom the worker is divided.
#[derive(Default)]
pub struct Share {
    recent_bytes: AtomicU64,
    /// Those that it has pushed to in this period, and in the one before.
    destinations: [AtomicU64; 2],
    /// Counts down the periods since one of its connections had pushes queued.
    hunger: AtomicU32,
    /// Connections that wait for the rest of a push.
    receiving: AtomicU32,
    /// Stays set while its replies are held, since that is what ends the crowd.
    crowds_link: AtomicBool,
    /// Pushes that wait for their replica.
    forwards: AtomicU32,
    threads: Box<[OnThread]>,
}

/// A share's connections on one thread. A reply brings a push only on its own connection, so each
/// thread has its own queue of them.
#[derive(Default)]
#[repr(align(64))]
struct OnThread {
    recent_bytes: AtomicU64,
    /// For the thread.
    ready: Waiters,
    /// For the rest of a push.
    receiving: Waiters,
    /// Connections that wait for memory.
    paused: AtomicU32,
    is_holding: AtomicBool,
    held: Mutex<Held>,
}

/// Connections that wait for the same thing.
#[derive(Default)]
struct Waiters {
    count: AtomicU32,
    /// Since when there has been one, on the thread's clock.
    since: AtomicU64,
}

#[derive(Default)]
struct Held {
    replies: ReplyQueue,
    /// Since the last tick.
    was_in_the_way: bool,
    /// In this period.
    was_opened: bool,
    /// What the last tick granted. It grows for as long as no push is in the way.
    step: u64,
}

/// A push that waits for its replica.
pub struct ReplicaWait(Arc<Share>);

impl Sharing {
    pub fn new(threads: usize) -> Self {
        Self {
            shares: RwLock::default(),
            rivals: RwLock::default(),
            is_shared: false.into(),
            threads: (0..threads).map(|_| Arc::default()).collect(),
            thread_ids: Mutex::default(),
            trial: Mutex::default(),
            is_network_paused: false.into(),
            has_shared_network: false.into(),
        }
    }

    /// It lasts while a slot or a connection refers to it, so those bound the table.
    pub fn share(&self, name: [&str; 3]) -> Arc<Share> {
        let mut shares = self.shares.write();
        let share = shares.entry(name.map(str::to_owned)).or_insert_with(|| {
            Arc::new(Share {
                threads: self.threads.iter().map(|_| OnThread::default()).collect(),
                ..Share::default()
            })
        });
        let share = share.clone();
        self.is_shared.store(shares.len() > 1, Relaxed);
        share
    }

    /// For a connection that the calling thread serves.
    pub fn connection(&self) -> Connection {
        let (own, mut ids) = (std::thread::current().id(), self.thread_ids.lock());
        if !ids.contains(&own) && ids.len() < self.threads.len() {
            ids.push(own);
        }
        self.connection_on(ids.iter().position(|&id| id == own).unwrap_or(0))
    }

    fn connection_on(&self, thread: usize) -> Connection {
        Connection::new(thread, self.threads[thread].clone())
    }

    /// Whether there is anybody to be in the way of.
    pub fn is_shared(&self) -> bool {
        self.is_shared.load(Relaxed)
    }

    /// Counts a push whose reply is ready, and says what that waits for. `backed_up` are those of
    /// its destinations that have a long backlog.
    pub fn note_push(
        &self,
        connection: &Connection,
        share: &Share,
        bytes: u64,
        backed_up: Destinations,
    ) -> Option<ReplyPermit> {
        let thread = connection.thread_number();
        let own = &share.threads[thread];
        self.threads[thread].pushes.fetch_add(1, Relaxed);
        share.recent_bytes.fetch_add(bytes, Relaxed);
        own.recent_bytes.fetch_add(bytes, Relaxed);
        let cut = (self.is_shared()).then(|| self.judge(share, thread, backed_up));
        let earned = match cut.flatten() {
            Some(earned) => earned,
            None if !own.is_holding.load(Relaxed) => return None,
            None if self.has_queue(share, own) => SLOW_GROWTH,
            None => GROWTH,
        };
        let held = &mut *own.held.lock();
        held.was_in_the_way |= earned < REPLY;
        held.replies.grant(earned, 2 * REPLY);
        let ticket = held.replies.enter(REPLY);
        own.is_holding.store(!held.replies.is_empty(), Relaxed);
        ticket
    }

    /// What a push earns, if it is in the way.
    fn judge(
        &self,
        share: &Share,
        number: usize,
        Destinations(backed_up): Destinations,
    ) -> Option<u64> {
        let (thread, own) = (&self.threads[number], &share.threads[number]);
        let is_thread_wanted = thread.ready.load(Relaxed) > own.ready.count.load(Relaxed);
        let receiving = share.receiving.load(Relaxed);
        if receiving >= CROWD {
            share.crowds_link.store(true, Relaxed);
        }
        let shares_network = !self.is_network_paused.load(Relaxed);
        let crowds_link = shares_network && share.crowds_link.load(Relaxed);
        let crowds_replicas = shares_network && share.forwards.load(Relaxed) >= CLIENT_WINDOW;
        if !(is_thread_wanted || backed_up != 0 || crowds_link || crowds_replicas) {
            return None;
        }
        let waits_for_thread = |rival: &OnThread| {
            rival.ready.have_waited(thread, CLIENT_WINDOW)
                && own.recent_bytes.load(Relaxed) * LEAST_PART_OF_THREAD
                    > rival.recent_bytes.load(Relaxed)
        };
        let (bytes, rivals) = (share.recent_bytes.load(Relaxed), self.rivals.read());
        let is_behind = |rival: &&Arc<Share>| rival.recent_bytes.load(Relaxed) + LEAD_BYTES < bytes;
        let (mut is_link_wanted, mut are_replicas_wanted) = (false, false);
        for rival in rivals.iter().filter(is_behind) {
            let waits_for_memory = rival.destinations() & backed_up != 0 && rival.is_hungry();
            if waits_for_memory || waits_for_thread(&rival.threads[number]) {
                return Some(DEEP_CUT);
            }
            is_link_wanted |= crowds_link && self.waits_for_link(rival, receiving);
            are_replicas_wanted |= crowds_replicas && rival.forwards.load(Relaxed) >= CROWD;
        }
        if !(is_link_wanted || are_replicas_wanted) {
            return None;
        }
        self.has_shared_network.store(true, Relaxed);
        // A link has no buffer here to last while the window grows again, so it is cut with care.
        let careful =
            REPLY * HALVING_QUEUE.pow(2) / (HALVING_QUEUE.pow(2) + u64::from(receiving).pow(2));
        Some(match are_replicas_wanted {
            true => DEEP_CUT,
            false => careful.clamp(DEEP_CUT, SLIGHT_CUT),
        })
    }

    /// Whether it does so beside a `queue` of another share's half-received pushes.
    fn waits_for_link(&self, share: &Share, queue: u32) -> bool {
        let pushes = match queue < SHORT_QUEUE {
            true => UNBROKEN_PUSHES,
            false => CLIENT_WINDOW,
        };
        let waits =
            |(thread, own): (&Arc<Thread>, &OnThread)| own.receiving.have_waited(thread, pushes);
        // One whose peer is stuck in the middle of a push is soon hungry no more.
        share.is_hungry() && self.threads.iter().zip(&share.threads).any(waits)
    }

    /// Widens the windows that are not in the way, of which some have no push left to do that.
    pub fn tick(&self, ends_period: bool) {
        let is_holding = |share: &&Arc<Share>| share.is_holding();
        let holding = Vec::from_iter(self.shares.read().values().filter(is_holding).cloned());
        for share in &holding {
            (0..self.threads.len()).for_each(|thread| self.widen(share, thread, ends_period));
        }
    }

    fn widen(&self, share: &Share, thread: usize, ends_period: bool) {
        let own = &share.threads[thread];
        if !own.is_holding.load(Relaxed) {
            return;
        }
        let is_wide_enough = self.has_queue(share, own)
            || self.judge(share, thread, Destinations::default()).is_some();
        let held = &mut *own.held.lock();
        if std::mem::take(&mut held.was_in_the_way) {
            held.step = 0;
        } else if !is_wide_enough || ends_period {
            held.step = REPLY.max(held.step.saturating_add(held.step / 4));
            // Two users who meet by chance on a quiet worker lose no more than a tick.
            if held.replies.len() <= CLIENT_WINDOW as usize && !held.was_opened {
                held.replies.open();
                held.was_opened = true;
            }
            held.replies.grant(held.step, 0);
        }
        own.is_holding.store(!held.replies.is_empty(), Relaxed);
    }

    /// Whether pushes of the share's own are waiting, so that a wider window would gain it nothing.
    fn has_queue(&self, share: &Share, own: &OnThread) -> bool {
        let crowds_network = share.receiving.load(Relaxed) >= CROWD
            || share.forwards.load(Relaxed) >= 2 * CLIENT_WINDOW;
        own.paused.load(Relaxed) > 0
            || own.ready.count.load(Relaxed) >= CROWD
            || (crowds_network && !self.is_network_paused())
    }

    /// Ends a period in which the worker took `rate` bytes a second.
    pub fn end_period(&self, rate: f64) {
        let was_shared = self.has_shared_network.swap(false, Relaxed);
        let is_paused = self.trial.lock().end_period(rate, was_shared);
        self.is_network_paused.store(is_paused, Relaxed);

        let (mut shares, mut rivals) = (self.shares.write(), self.rivals.write());
        rivals.clear();
        shares.retain(|_, share| Arc::strong_count(share) > 1 || share.is_holding());
        self.is_shared.store(shares.len() > 1, Relaxed);
        let recent = shares.values().map(|one| one.recent_bytes.load(Relaxed));
        let forgets = recent.sum::<u64>() > REMEMBERED_BYTES;
        shares.values().for_each(|share| share.end_period(forgets));
        rivals.extend(shares.values().filter(|share| share.wants_more()).cloned());
    }

    /// Whether it has left the network alone for now, because sharing it cost throughput.
    pub fn is_network_paused(&self) -> bool {
        self.is_network_paused.load(Relaxed)
    }

    pub fn release_all(&self) {
        for share in self.shares.read().values() {
            (share.threads.iter()).for_each(|own| own.held.lock().replies.open());
        }
    }
}

impl Share {
    /// Call it before the push waits for them.
    pub fn note_destinations(&self, Destinations(destinations): Destinations) {
        if self.destinations[0].load(Relaxed) & destinations != destinations {
            self.destinations[0].fetch_or(destinations, Relaxed);
        }
    }

    pub fn forward(self: &Arc<Self>) -> ReplicaWait {
        self.forwards.fetch_add(1, Relaxed);
        ReplicaWait(self.clone())
    }

    fn destinations(&self) -> u64 {
        self.destinations[0].load(Relaxed) | self.destinations[1].load(Relaxed)
    }

    /// Whether it would push more if it waited less.
    fn is_hungry(&self) -> bool {
        self.hunger.load(Relaxed) > 0
    }

    fn wants_more(&self) -> bool {
        self.is_hungry()
            || self.forwards.load(Relaxed) > 0
            || (self.threads.iter()).any(|own| own.ready.count.load(Relaxed) > 0)
    }

    fn is_holding(&self) -> bool {
        self.threads.iter().any(|own| own.is_holding.load(Relaxed))
    }

    fn end_period(&self, forgets: bool) {
        if self.threads.iter().all(|own| own.paused.load(Relaxed) == 0) {
            self.destinations[1].store(self.destinations[0].swap(0, Relaxed), Relaxed);
            let _ = (self.hunger).fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
        }
        for mut held in self.threads.iter().map(|own| own.held.lock()) {
            held.replies.tidy();
            held.was_opened = false;
        }
        if !self.is_holding() {
            self.crowds_link.store(false, Relaxed);
        }
        if forgets {
            let on_threads = self.threads.iter().map(|own| &own.recent_bytes);
            for bytes in on_threads.chain([&self.recent_bytes]) {
                bytes.fetch_sub(bytes.load(Relaxed) / 2, Relaxed);
            }
        }
    }
}

impl Waiters {
    /// Call it before counting one that has waited `since` then, if it waits.
    fn begin(&self, since: Option<u64>) {
        if let Some(since) = since.filter(|_| self.count.load(Relaxed) == 0) {
            self.since.store(since, Relaxed);
        }
    }

    fn have_waited(&self, thread: &Thread, pushes: u32) -> bool {
        self.count.load(Relaxed) > 0
            && thread.pushes.load(Relaxed) >= self.since.load(Relaxed) + u64::from(pushes)
    }
}

impl Drop for ReplicaWait {
    fn drop(&mut self) {
        self.0.forwards.fetch_sub(1, Relaxed);
    }
}
