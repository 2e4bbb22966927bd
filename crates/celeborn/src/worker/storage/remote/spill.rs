//! Keeps room in a storage directory by moving its coldest segments to the store.
//!
//! No room is promised to a batch here. Its write waits for room instead, and while it does the
//! disk's memory for writes fills up and pushes pause, as they do for a slow disk.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use croupier_base::budget::{ArrivalQueue, Lease};
use croupier_base::host::HashMap;
use croupier_base::metrics::{Counted, Counter};
use croupier_disk::{Io, Tenant};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::{Folder, Overflow};
use crate::worker::storage::{Allocation, Directory, Limit, Room, Volume};

/// One request writes an object, from memory. Smaller ones would cost more requests.
const MOST_SEGMENT_BYTES: u64 = 16 << 20;
/// Segments move while less than a quarter of the room is free, or than this.
const MOST_HEADROOM: u64 = 4 << 30;
const MOST_MOVES: u64 = 16;
/// How many of the coldest are picked at each look through all segments.
const PICKED_AT_ONCE: usize = 64;
/// What has been cached for readers goes before any segment once it has been idle this long.
const STALE_AFTER: Duration = Duration::from_secs(5);
/// A segment that can still grow is left alone for this long after its last use.
const OPEN_FOR: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(500);
const LOOK_FOR_WAITERS_EVERY: Duration = Duration::from_millis(100);
/// After a segment could not be read or deleted.
const PAUSE: Duration = Duration::from_secs(5);

/// What room is wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// It leaves half of the headroom, so that readers have room however long pushes wait.
    Write,
    Cache,
}

pub struct Spill {
    memory: ArrivalQueue,
    directories: Mutex<HashMap<u64, Weak<Directory>>>,
    /// By [`Purpose`]: held by the first of those who wait.
    queues: [tokio::sync::Mutex<()>; 2],
    pub waiting: [Counter; 2],
    /// The most that one of them has wanted since the last look.
    wanted: AtomicU64,
    is_short: Notify,
    has_changed: Notify,
    moves: Counter,
    moving_bytes: Counter,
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
    ) -> Option<Allocation> {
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
    ) -> Option<Allocation> {
        if let Some(room) = self.try_room(directory, bytes, purpose) {
            return Some(room);
        }
        let _waiting = Counted::new(&self.waiting[purpose as usize]);
        let in_turn = async {
            let _first = self.queues[purpose as usize].lock().await;
            loop {
                let has_changed = self.has_changed.notified();
                if let Some(room) = self.grant(directory, bytes, purpose) {
                    return Some(room);
                } else if self.is_blocked() || self.has_exception.swap(false, Relaxed) {
                    let room = Allocation::empty(directory);
                    return room
                        .grow(room_for(directory, bytes), Limit::FileSystem)
                        .then_some(room);
                }
                if self.wanted.fetch_max(bytes, Relaxed) == 0 {
                    self.is_short.notify_one();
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
    ) -> Option<Allocation> {
        let (volume, wanted) = (&directory.volume, room_for(directory, bytes));
        let (left, headroom) = (volume.free().checked_sub(wanted.bytes)?, headroom(volume));
        let room = Allocation::empty(directory);
        let is_granted = (purpose == Purpose::Cache || left >= headroom / 2)
            && room.grow(wanted, Limit::Configured);
        if is_granted && left < headroom {
            self.is_short.notify_one();
        }
        is_granted.then_some(room)
    }

    /// Those that are in the store already come first, and those that are growing come last.
    fn coldest(&self) -> Vec<Candidate> {
        let directories: Vec<_> = self.directories.lock().values().cloned().collect();
        let mut all = Vec::new();
        for directory in directories.iter().filter_map(Weak::upgrade) {
            let Some(folder) = directory
                .folder
                .as_ref()
                .filter(|_| !directory.expired.is_raised())
            else {
                continue;
            };
            let places = folder.places.lock();
            let staying = places.on_disk.iter().filter(|(_, local)| !local.is_leaving);
            all.extend(staying.map(|(&segment, local)| Candidate {
                rank: (
                    !local.upload.initialized(),
                    local.is_open && local.last_use.elapsed() < OPEN_FOR,
                    local.last_use,
                    segment,
                ),
                directory: Arc::downgrade(&directory),
            }));
        }
        all.sort_by_key(|one| one.rank);
        all.truncate(PICKED_AT_ONCE);
        all.reverse();
        all
    }

    /// Returns the bytes that will be free for it.
    fn start_move(&self, directory: Arc<Directory>, segment: u32) -> Option<u64> {
        let folder = directory.folder.as_ref()?;
        let mut places = folder.places.lock();
        let local = places
            .on_disk
            .get_mut(&segment)
            .filter(|one| !one.is_leaving)?;
        local.is_leaving = true;
        let (bytes, overflow) = (local.occupied, folder.overflow.clone());
        drop(places);
        self.moving_bytes.add(bytes);
        let moving = Counted::new(&self.moves);
        directory.volume.background.clone().spawn(async move {
            let Some(folder) = &directory.folder else {
                return;
            };
            let has_moved = move_out(&directory, folder, segment).await;
            overflow.spill.moving_bytes.sub(bytes);
            drop(moving);
            overflow.spill.is_short.notify_one();
            if !has_moved && !directory.expired.is_raised() {
                sleep(PAUSE).await;
                if let Some(local) = folder.places.lock().on_disk.get_mut(&segment) {
                    (local.is_leaving, local.last_use) = (false, Instant::now());
                }
            }
        });
        Some(bytes)
    }
}

struct Candidate {
    /// Whether it needs an upload, whether it is growing, its last use, and its number.
    rank: (bool, bool, Instant, u32),
    directory: Weak<Directory>,
}

async fn move_out(directory: &Arc<Directory>, folder: &Folder, segment: u32) -> bool {
    if !folder.start_upload(directory, segment).await {
        return false;
    }
    folder.is_partly_away.store(true, Relaxed);
    let Some((len, occupied)) = folder.places.lock().on_disk.get_mut(&segment).map(|local| {
        local.is_gone = true;
        (local.len, local.occupied)
    }) else {
        return true;
    };
    let (held, overflow) = (directory.clone(), folder.overflow.clone());
    let delete = move |io: &Io<'_>| {
        io.forget(&held.file_key(segment));
        (overflow.spill).vacate(io, &held, &Directory::segment_name(segment), occupied)
    };
    let is_deleted = directory
        .volume
        .disk()
        .run(Tenant::UPKEEP, delete)
        .await
        .flatten()
        .is_ok();
    if is_deleted {
        folder.places.lock().on_disk.remove(&segment);
        folder.remote().spilled_bytes.add(len);
    }
    is_deleted
}

/// Runs for as long as the worker does.
pub async fn keep_room(volume: Arc<Volume>, overflow: Arc<Overflow>) {
    let Overflow {
        remote,
        spill,
        cache,
    } = &*overflow;
    let (mut coldest, mut picked_at) = (Vec::new(), Instant::now());
    let has_waiters = || spill.waiting.iter().any(|count| count.get() > 0);
    loop {
        let pause = if has_waiters() {
            LOOK_FOR_WAITERS_EVERY
        } else {
            LOOK_EVERY
        };
        let is_still = timeout(pause, spill.is_short.notified()).await.is_err();
        let (free, headroom) = (volume.free(), headroom(&volume));
        let goal = match has_waiters() {
            // More at once, since the store is what they wait for.
            true => 2 * headroom + spill.wanted.load(Relaxed),
            false => {
                spill.wanted.store(0, Relaxed);
                headroom
            }
        };
        let mut lacking = goal.saturating_sub(free + spill.moving_bytes.get());
        lacking = lacking.saturating_sub(cache.shed(lacking, STALE_AFTER));
        if spill.waiting[Purpose::Cache as usize].get() > 0 {
            // Uploads may take long, so readers make their own room.
            let idle = if is_still { Duration::ZERO } else { OPEN_FOR };
            cache.shed(spill.wanted.load(Relaxed), idle);
        }
        if picked_at.elapsed() >= LOOK_EVERY {
            coldest.clear();
        }
        let mut has_looked = false;
        while lacking > 0 && spill.moves.get() < MOST_MOVES {
            if coldest.is_empty() && !std::mem::replace(&mut has_looked, true) {
                (coldest, picked_at) = (spill.coldest(), Instant::now());
            }
            let Some(Candidate {
                rank: (_, is_growing, _, segment),
                directory,
            }) = coldest.pop()
            else {
                break;
            };
            let is_last_resort = has_waiters() && spill.moves.get() == 0;
            if !is_growing || is_last_resort {
                let moved = directory
                    .upgrade()
                    .and_then(|one| spill.start_move(one, segment));
                lacking = lacking.saturating_sub(moved.unwrap_or(0));
            }
        }
        let is_stuck = is_still && has_waiters() && spill.moves.get() == 0;
        let is_exhausted = is_stuck && cache.shed(lacking, Duration::ZERO) == 0;
        spill.has_exception.store(is_exhausted, Relaxed);
        let is_short = free < headroom || has_waiters();
        let is_blocked = volume.is_crowded_out() || (is_short && remote.refuses_writes());
        spill.is_blocked.store(is_blocked, Relaxed);
        spill.has_changed.notify_waiters();
    }
}

fn headroom(volume: &Volume) -> u64 {
    MOST_HEADROOM.min(volume.room() / 4)
}

fn room_for(directory: &Directory, bytes: u64) -> Room {
    directory.volume.file_system.room_for(bytes)
}
