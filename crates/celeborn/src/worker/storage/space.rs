//! The room in a file system, and how much of it has been promised.
//!
//! A batch is acknowledged before it is written, so room for it, for its index and for its commit
//! record is promised first. All storage directories on a file system draw on the same count.

use std::io;
use std::ops::Add;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use croupier_disk::Space;

/// Never promised, whatever the reserve: directories and the file system's own trees grow into it.
const SLACK: Room = Room {
    bytes: 1 << 20,
    inodes: 64,
};
/// A file's entry in its directory, and its inode where those take free space, as on XFS.
const FILE_OVERHEAD: u64 = 640;
const USUAL_BLOCK: u64 = 4096;
/// ZFS and NFS report their largest transfer as a block, and store small files in less.
const LARGEST_BLOCK: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Room {
    pub bytes: u64,
    pub inodes: u64,
}

impl Room {
    pub fn of_bytes(bytes: u64) -> Self {
        Self { bytes, inodes: 0 }
    }

    /// What it has more than `other`.
    pub fn beyond(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_sub(other.bytes),
            inodes: self.inodes.saturating_sub(other.inodes),
        }
    }
}

impl Add for Room {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            inodes: self.inodes + other.inodes,
        }
    }
}

pub struct FileSystem {
    /// How many storage directories lie on it.
    pub volumes: u64,
    block: u64,
    total: AtomicU64,
    free: AtomicU64,
    bytes: Ledger,
    inodes: Ledger,
}

impl FileSystem {
    pub fn new(space: Space, volumes: u64) -> Self {
        let is_credible = (1..=LARGEST_BLOCK).contains(&space.block);
        let file_system = Self {
            volumes,
            block: if is_credible {
                space.block
            } else {
                USUAL_BLOCK
            },
            total: 0.into(),
            free: 0.into(),
            bytes: Ledger::default(),
            inodes: Ledger::default(),
        };
        file_system.measure(|| Ok(space));
        file_system
    }

    pub fn total_bytes(&self) -> u64 {
        self.total.load(SeqCst)
    }

    /// As last measured, whatever has been promised.
    pub fn free_bytes(&self) -> u64 {
        self.free.load(SeqCst)
    }

    /// What a file of this length takes. An empty one is never made.
    pub fn room_for(&self, len: u64) -> Room {
        match len {
            0 => Room::default(),
            _ => Room {
                bytes: len.next_multiple_of(self.block) + FILE_OVERHEAD,
                inodes: 1,
            },
        }
    }

    /// What can still be promised, with `reserve` bytes left free.
    pub fn available(&self, reserve: u64) -> Room {
        Room {
            bytes: self.bytes.available(reserve.max(SLACK.bytes)),
            inodes: self.inodes.available(SLACK.inodes),
        }
    }

    /// All of it or nothing.
    pub fn promise(&self, room: Room, reserve: u64) -> bool {
        if !self.bytes.promise(room.bytes, reserve.max(SLACK.bytes)) {
            return false;
        }
        let has_inodes = self.inodes.promise(room.inodes, SLACK.inodes);
        if !has_inodes {
            self.bytes.settle(room.bytes);
        }
        has_inodes
    }

    /// Ends a promise. What was not used of it is available again after the next measurement.
    pub fn settle(&self, room: Room) {
        self.bytes.settle(room.bytes);
        self.inodes.settle(room.inodes);
    }

    pub fn measure(&self, ask: impl FnOnce() -> io::Result<Space>) {
        // Read first, so that a write during the measurement counts twice rather than not at all.
        let [bytes, inodes] = [&self.bytes, &self.inodes].map(|one| one.settled.load(SeqCst));
        if let Ok(space) = ask() {
            let free_inodes = space.free_inodes.unwrap_or(u64::MAX);
            self.total.store(space.total, SeqCst);
            self.free.store(space.free, SeqCst);
            (self.bytes.ceiling).store(bytes.saturating_add(space.free), SeqCst);
            (self.inodes.ceiling).store(inodes.saturating_add(free_inodes), SeqCst);
        }
    }

    /// Promises nothing more until the next measurement.
    pub fn note_full(&self) {
        self.bytes.ceiling.store(0, SeqCst);
    }
}

/// Running totals, so that a measurement never overwrites a promise made meanwhile.
#[derive(Default)]
struct Ledger {
    promised: AtomicU64,
    settled: AtomicU64,
    /// What was free at the last measurement, plus what had been settled by then.
    ceiling: AtomicU64,
}

impl Ledger {
    fn available(&self, kept_free: u64) -> u64 {
        let ceiling = self.ceiling.load(SeqCst).saturating_sub(kept_free);
        ceiling.saturating_sub(self.promised.load(SeqCst))
    }

    fn promise(&self, amount: u64, kept_free: u64) -> bool {
        let ceiling = self.ceiling.load(SeqCst).saturating_sub(kept_free);
        let add = |promised| Some(promised + amount).filter(|&sum| sum <= ceiling);
        amount == 0 || self.promised.fetch_update(SeqCst, SeqCst, add).is_ok()
    }

    fn settle(&self, amount: u64) {
        self.settled.fetch_add(amount, SeqCst);
    }
}
