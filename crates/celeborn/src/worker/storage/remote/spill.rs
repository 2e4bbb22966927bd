//! Keeps room in a storage directory by moving its coldest segments to the store.
//!
//! No room is promised to a batch here. Its write waits for room instead, and while it does the
//! disk's memory for writes fills up and pushes pause, as they do for a slow disk.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use croupier_base::budget::{ArrivalQueue, Lease};
use croupier_base::metrics::{Counted, Counter};
use croupier_disk::Io;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::RemoteTier;
use super::moves::Coldest;
use crate::worker::storage::{Allocation, Directory, Limit, Room, Volume};

/// One request writes an object, from memory. Smaller ones would cost more requests.
const MOST_SEGMENT_BYTES: u64 = 16 << 20;
/// Segments move while less than a quarter of the room is free, or than this.
const MOST_HEADROOM: u64 = 4 << 30;
/// What has been cached for readers goes before any segment once it has been idle this long.
const STALE_AFTER: Duration = Duration::from_secs(5);
/// A segment that can still grow is left alone for this long after its last use.
pub(super) const OPEN_FOR: Duration = Duration::from_secs(1);
pub(super) const LOOK_EVERY: Duration = Duration::from_millis(500);
const LOOK_FOR_WAITERS_EVERY: Duration = Duration::from_millis(100);
/// The file system shows a deleted shuffle's room only after a while.
const CROWDED_FOR: Duration = Duration::from_secs(2);
/// After a segment could not be read or deleted. Nobody waits longer for such a one.
pub(super) const PAUSE: Duration = Duration::from_secs(5);

/// What room is wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// It leaves half of the headroom, so that readers have room however long pushes wait.
    Write,
    Cache,
}

/// Room for one file, until it is written.
pub struct SpillPermit {
    room: Allocation,
    _passing: Counted,
}

impl SpillPermit {
    pub(super) fn note_written(&self, room: Room) {
        self.room.note_written(room);
    }
}

pub struct Spill {
    memory: ArrivalQueue,
    pub(super) directories: Mutex<BTreeMap<u64, Weak<Directory>>>,
    /// By [`Purpose`]: held by the first of those who wait.
    queues: [tokio::sync::Mutex<()>; 2],
    pub waiting: [Counter; 2],
    /// The most that one of them has wanted since the last look.
    wanted: AtomicU64,
    pub(super) is_short: Notify,
    has_changed: Notify,
    pub(super) moves: Counter,
    pub(super) moving_bytes: Counter,
    /// Segments on the disk, room that is granted and spans that are being deleted. Each will
    /// free some room in time.
    pub(super) passing: Counter,
    /// The disk is short and the store takes nothing, or others have filled its file system.
    is_blocked: AtomicBool,
    /// Nothing can move, so the next who waits may go past the limits.
    has_exception: AtomicBool,
}

impl Spill {
    pub(super) fn new(memory: ArrivalQueue) -> Self {
        Self {
            memory,
            directories: Mutex::default(),
            queues: Default::default(),
            waiting: Default::default(),
            wanted: 0.into(),
            is_short: Notify::new(),
            has_changed: Notify::new(),
            moves: Counter::default(),
            moving_bytes: Counter::default(),
            passing: Counter::default(),
            is_blocked: false.into(),
            has_exception: false.into(),
        }
    }

    pub fn enrol(&self, directory: &Arc<Directory>) {
        (self.directories.lock()).insert(directory.serial, Arc::downgrade(directory));
    }

    pub fn forget(&self, directory: u64) {
        self.directories.lock().remove(&directory);
    }

    /// Whether pushes must go elsewhere. What was acknowledged is written all the same.
    pub fn is_blocked(&self) -> bool {
        self.is_blocked.load(Relaxed)
    }

    /// The size that a segment should not pass.
    pub(super) fn segment_bytes(&self, volume: &Volume) -> u64 {
        let of_memory = self.memory.account().pool().largest_lease() as u64 / 2;
        MOST_SEGMENT_BYTES.min(of_memory).min(volume.room() / 8)
    }

    /// For an object on its way to the store.
    pub(super) async fn memory_for(&self, bytes: u64) -> Lease {
        let largest = self.memory.account().pool().largest_lease();
        let mut lease = self.memory.reserve(largest.min(bytes as usize)).await;
        lease.settle(bytes as usize);
        lease
    }

    /// Room on the disk, if there is some and nobody waits for it.
    pub fn try_room(
        &self,
        directory: &Arc<Directory>,
        bytes: u64,
        purpose: Purpose,
    ) -> Option<SpillPermit> {
        (self.waiting[purpose as usize].get() == 0)
            .then(|| self.grant(directory, bytes, purpose))?
    }

    /// Room on the disk, in order of arrival. `None` once the shuffle has expired, or if even the
    /// file system's reserve cannot help.
    pub async fn room(
        &self,
        directory: &Arc<Directory>,
        bytes: u64,
        purpose: Purpose,
    ) -> Option<SpillPermit> {
        if let Some(room) = self.try_room(directory, bytes, purpose) {
            return Some(room);
        }
        let _waiting = Counted::new(&self.waiting[purpose as usize]);
        let in_turn = async {
            let _first = self.queues[purpose as usize].lock().await;
            self.wanted.fetch_max(bytes, Relaxed);
            self.is_short.notify_one();
            loop {
                let has_changed = self.has_changed.notified();
                let has_exception = self.has_exception.swap(false, Relaxed);
                if let Some(room) = self.grant(directory, bytes, purpose) {
                    return Some(room);
                } else if has_exception || self.is_blocked() {
                    return self.allocate(directory, room_for(directory, bytes), Limit::FileSystem);
                }
                has_changed.await;
            }
        };
        tokio::select! {
            room = in_turn => room,
            () = directory.expired.raised() => None,
        }
    }

    /// Deletes a file of `occupied` bytes, and offers its room.
    pub(super) fn vacate(
        &self,
        io: &Io<'_>,
        directory: &Directory,
        name: &str,
        occupied: u64,
    ) -> std::io::Result<()> {
        io.remove(&directory.path(io, name)?)?;
        directory.vacate(occupied);
        directory.volume.measure_space(io);
        self.has_changed.notify_waiters();
        Ok(())
    }

    fn grant(
        &self,
        directory: &Arc<Directory>,
        bytes: u64,
        purpose: Purpose,
    ) -> Option<SpillPermit> {
        let (volume, wanted) = (&directory.volume, room_for(directory, bytes));
        let (left, headroom) = (volume.free().checked_sub(wanted.bytes)?, headroom(volume));
        if purpose == Purpose::Write && left < headroom / 2 {
            return None;
        }
        let granted = self.allocate(directory, wanted, Limit::Configured)?;
        if left < headroom {
            self.is_short.notify_one();
        }
        Some(granted)
    }

    fn allocate(
        &self,
        directory: &Arc<Directory>,
        wanted: Room,
        limit: Limit,
    ) -> Option<SpillPermit> {
        let (room, _passing) = (Allocation::empty(directory), Counted::new(&self.passing));
        room.grow(wanted, limit)
            .then_some(SpillPermit { room, _passing })
    }

    pub(super) fn has_waiters(&self) -> bool {
        self.waiting.iter().any(|count| count.get() > 0)
    }
}

/// Runs for as long as the worker does.
pub async fn keep_room(volume: Arc<Volume>, remote_tier: Arc<RemoteTier>) {
    let RemoteTier {
        remote,
        spill,
        cache,
    } = &*remote_tier;
    let mut coldest = Coldest::default();
    // When it last had no waiter that was stuck, and last had room to work in.
    let (mut moved_at, mut roomy_at) = (Instant::now(), Instant::now());
    loop {
        let pause = if spill.has_waiters() {
            LOOK_FOR_WAITERS_EVERY
        } else {
            LOOK_EVERY
        };
        let is_still = timeout(pause, spill.is_short.notified()).await.is_err();
        let (free, headroom, has_waiters) = (volume.free(), headroom(&volume), spill.has_waiters());
        let goal = match has_waiters {
            // More at once, since the store is what they wait for.
            true => 2 * headroom + spill.wanted.load(Relaxed),
            false => {
                spill.wanted.store(0, Relaxed);
                headroom
            }
        };
        let lacking = goal.saturating_sub(free + spill.moving_bytes.get());
        coldest.move_out(
            spill,
            lacking.saturating_sub(cache.shed(lacking, STALE_AFTER)),
        );
        let readers_wait = spill.waiting[Purpose::Cache as usize].get() > 0;
        // Uploads may take long, so readers make their own room.
        if readers_wait || (has_waiters && spill.moves.get() == 0) {
            cache.shed(
                spill.wanted.load(Relaxed),
                if is_still { Duration::ZERO } else { OPEN_FOR },
            );
        }
        // Spans in use are soon free, unless their reader needs more of them at once.
        let is_exhausted =
            spill.passing.get() == 0 && (cache.bytes() == 0 || (readers_wait && is_still));
        let has_exception = has_waiters && (is_exhausted || moved_at.elapsed() >= PAUSE);
        if has_exception || !(has_waiters && is_still && spill.moves.get() == 0) {
            moved_at = Instant::now();
        }
        if !volume.is_crowded_out() {
            roomy_at = Instant::now();
        }
        let is_refused = (free < headroom || has_waiters) && remote.refuses_writes();
        spill.has_exception.store(has_exception, Relaxed);
        (spill.is_blocked).store(is_refused || roomy_at.elapsed() >= CROWDED_FOR, Relaxed);
        spill.has_changed.notify_waiters();
    }
}

fn headroom(volume: &Volume) -> u64 {
    MOST_HEADROOM.min(volume.room() / 4)
}

fn room_for(directory: &Directory, bytes: u64) -> Room {
    directory.volume.file_system.room_for(bytes)
}
