//! One storage directory: its limits and its condition.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use croupier_base::metrics::Counter;
use croupier_disk::{Dir, Disk, DiskHealth, Io, Tenant};
use croupier_storage::{HotBlocks, WriteBehind};
use tokio::runtime::Handle;

use super::home::Home;
use super::remote::RemoteTier;
use super::{DiskPermits, FileSystem, Room};
use crate::protocol::StorageType;
use crate::worker::context::Context;
use crate::worker::settings::StorageDir;

const USUAL_RESERVE: u64 = 5 << 30;
/// The last hundredth of a directory, up to this, is left to the small files that are open there.
const MOST_HEADROOM: u64 = 256 << 20;
/// With a store: two segments.
const LEAST_ROOM: u64 = 32 << 20;
/// For how many measurements a batch that did not fit keeps new slots away.
const SHORTFALL_MEASUREMENTS: u32 = 20;

/// How far a promise may go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    /// Up to the reserve and the capacity.
    Configured,
    /// Past them, for what is needed to commit or to read data that was accepted.
    FileSystem,
}

pub struct Volume {
    pub setting: StorageDir,
    pub home: Dir,
    /// These three belong to its disk, which it may share with other directories.
    pub write_behind: Arc<WriteBehind>,
    pub hot_blocks: Arc<HotBlocks>,
    pub permits: Arc<DiskPermits>,
    pub open_slots: Counter,
    pub flush_time: Average,
    pub fetch_time: Average,
    pub file_system: Arc<FileSystem>,
    pub remote_tier: Option<Arc<RemoteTier>>,
    pub(super) claim: Home,
    pub(super) background: Handle,
    reserve: Option<u64>,
    reserve_ratio: f64,
    /// How long clients wait for a disk.
    patience: Duration,
    /// What counts against the capacity.
    used: AtomicU64,
    /// The most that was refused lately, and the measurements since.
    shortfall: AtomicU64,
    shortfall_age: AtomicU32,
    /// Measurements in a row that have not found the home in its place.
    absences: AtomicU32,
    outages: AtomicU64,
    is_measuring: AtomicBool,
    is_healthy: AtomicBool,
    is_out_of_service: AtomicBool,
}

impl Volume {
    pub(super) fn new(
        context: &Context,
        setting: StorageDir,
        home: Dir,
        claim: Home,
        file_system: Arc<FileSystem>,
        (write_behind, hot_blocks, permits): (Arc<WriteBehind>, Arc<HotBlocks>, Arc<DiskPermits>),
    ) -> Arc<Self> {
        Arc::new(Self {
            setting,
            write_behind,
            hot_blocks,
            home,
            permits,
            open_slots: Counter::default(),
            flush_time: Average::default(),
            fetch_time: Average::default(),
            file_system,
            remote_tier: (context.remote.as_ref()).map(|remote| RemoteTier::new(context, remote)),
            claim,
            background: context.background.clone(),
            reserve: context.config.disk_reserve,
            reserve_ratio: context.config.disk_reserve_ratio,
            patience: context.config.commit_timeout,
            used: 0.into(),
            shortfall: 0.into(),
            shortfall_age: 0.into(),
            absences: 0.into(),
            outages: 0.into(),
            is_measuring: false.into(),
            is_healthy: true.into(),
            is_out_of_service: false.into(),
        })
    }

    pub fn disk(&self) -> &Disk {
        self.home.disk()
    }

    /// Neither failed nor hung, as of the last [`measure`](Self::measure).
    pub fn is_healthy(&self) -> bool {
        self.is_healthy.load(Relaxed)
    }

    /// Failed, or hung for longer than clients wait, or full though it has a store. Until
    /// then a stall only makes them wait.
    pub fn is_out_of_service(&self) -> bool {
        self.is_out_of_service.load(Relaxed)
            || (self.remote_tier.as_ref()).is_some_and(|remote_tier| remote_tier.spill.is_blocked())
    }

    /// How often it has gone away. Like a reboot, that can lose what was not synced.
    pub(super) fn outages(&self) -> u64 {
        self.outages.load(Relaxed)
    }

    pub fn storage_type(&self) -> StorageType {
        if self.setting.is_ssd {
            StorageType::Ssd
        } else {
            StorageType::Hdd
        }
    }

    pub fn total_bytes(&self) -> u64 {
        self.file_system.total_bytes().min(self.setting.capacity)
    }

    /// What can still be promised, or 0 if it counts as full: it then gets no new slots, and its
    /// large files are split. With a store that is all of its room, since what lies there can move.
    pub fn usable_bytes(&self) -> u64 {
        if let Some(remote_tier) = &self.remote_tier {
            return if remote_tier.spill.is_blocked() {
                0
            } else {
                self.room()
            };
        }
        let (room, bytes) = (self.file_system.available(self.reserve()), self.free());
        let headroom = MOST_HEADROOM.min(self.total_bytes() / 100);
        // A first batch takes two inodes: for a segment and for a record.
        let is_full = bytes <= headroom.max(self.shortfall.load(Relaxed)) || room.inodes < 2;
        if is_full { 0 } else { bytes }
    }

    /// What can be promised within the reserve and the capacity.
    pub(super) fn free(&self) -> u64 {
        let of_capacity = (self.setting.capacity).saturating_sub(self.used.load(Relaxed));
        (self.file_system.available(self.reserve()).bytes).min(of_capacity)
    }

    /// What would be free without the worker's own files.
    pub(super) fn room(&self) -> u64 {
        (self.free().saturating_add(self.used.load(Relaxed))).min(self.setting.capacity)
    }

    /// Whether it would have no room to work in even if all of its files moved away.
    pub(super) fn is_crowded_out(&self) -> bool {
        self.room() < LEAST_ROOM.min(self.total_bytes() / 4)
            || self.file_system.available(self.reserve()).inodes < 2
    }

    /// Its part of the usable and of the total bytes, so that the directories of one file system
    /// do not add up to more than that has.
    pub fn share(&self) -> (u64, u64) {
        let file_system = &self.file_system;
        let part = |bytes: u64| bytes.div_ceil(file_system.volumes);
        let available = file_system.available(self.reserve()).bytes;
        let movable = (self.remote_tier.as_ref()).map_or(0, |_| self.used.load(Relaxed));
        (
            self.usable_bytes().min(part(available) + movable),
            self.total_bytes().min(part(file_system.total_bytes())),
        )
    }

    fn reserve(&self) -> u64 {
        let total = self.file_system.total_bytes();
        let size = self.reserve.unwrap_or(USUAL_RESERVE.min(total / 10));
        size.max((total as f64 * self.reserve_ratio) as u64)
    }

    pub(super) fn promise(&self, room: Room, limit: Limit) -> bool {
        let (capacity, reserve) = match limit {
            Limit::Configured => (self.setting.capacity, self.reserve()),
            Limit::FileSystem => (u64::MAX, 0),
        };
        let add = |used| Some(used + room.bytes).filter(|&sum| sum <= capacity);
        if self.used.fetch_update(Relaxed, Relaxed, add).is_ok() {
            if self.file_system.promise(room, reserve) {
                return true;
            }
            self.give_back(room.bytes);
        }
        if limit == Limit::Configured {
            // Or the client that is split would get its next slot here, again and again.
            self.shortfall_age.store(0, Relaxed);
            self.shortfall.fetch_max(room.bytes, Relaxed);
        }
        false
    }

    pub(super) fn occupy(&self, bytes: u64) {
        self.used.fetch_add(bytes, Relaxed);
    }

    /// The file system's own figure follows at the next measurement.
    pub(super) fn give_back(&self, bytes: u64) {
        self.used.fetch_sub(bytes, Relaxed);
    }

    /// Learns from a failed write, so that other files are split before theirs fail too.
    pub fn note_error(&self, error: &io::Error) {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        if matches!(error.kind(), StorageFull | QuotaExceeded) {
            self.file_system.note_full();
        }
    }

    /// Sends new slots to the other directories until the next measurement.
    pub(super) fn note_refusal(&self) {
        self.is_healthy.store(false, Relaxed);
    }

    /// Updates its condition. Has its home and its space looked at too, unless the last look is
    /// still waiting for the disk.
    pub fn measure(self: &Arc<Self>) {
        let health = self.home.health();
        let is_out = match health {
            DiskHealth::Healthy => false,
            DiskHealth::Hung => self.disk().stalled_for() >= self.patience,
            _ => true,
        };
        self.is_healthy
            .store(health == DiskHealth::Healthy, Relaxed);
        self.is_out_of_service.store(is_out, Relaxed);
        if self.shortfall_age.fetch_add(1, Relaxed) >= SHORTFALL_MEASUREMENTS {
            self.shortfall.store(0, Relaxed);
        }
        if self.is_measuring.swap(true, Relaxed) {
            return;
        }
        let volume = self.clone();
        self.disk().spawn(Tenant::UPKEEP, move |io| {
            if volume.keep_home(io) {
                volume.measure_space(io);
            }
            volume.is_measuring.store(false, Relaxed);
        });
    }

    pub(super) fn measure_space(&self, io: &Io<'_>) {
        (self.file_system).measure(|| io.space(&self.home.join(io, "")?));
    }

    /// Says whether the home is in its place.
    fn keep_home(&self, io: &Io<'_>) -> bool {
        let Ok(mut is_in_place) = self.claim.is_in_place(io) else {
            return false;
        };
        let (path, absences) = (self.claim.path().display(), self.absences.load(Relaxed));
        if !is_in_place && absences == 0 {
            // It is not made again at once, since its deletion may still be under way.
            tracing::warn!("{path} or its lock is gone, so it takes no files for now");
            self.outages.fetch_add(1, Relaxed);
        } else if !is_in_place {
            match self.claim.reclaim(io) {
                Ok(()) => is_in_place = true,
                Err(cause) if absences == 1 => tracing::warn!("cannot make {path} again: {cause}"),
                Err(_) => {}
            }
        }
        if is_in_place && absences > 0 {
            tracing::info!("{path} takes files again");
        }
        let absences = if is_in_place {
            0
        } else {
            absences.saturating_add(1)
        };
        self.absences.store(absences, Relaxed);
        self.home.set_withdrawn(!is_in_place);
        is_in_place
    }
}

/// A moving average of durations. A sample that is lost to a race does not matter.
#[derive(Default)]
pub struct Average(AtomicU64);

impl Average {
    pub fn record(&self, took: Duration) {
        let old = self.nanos();
        let new = old - old / 64 + took.as_nanos() as u64 / 64;
        self.0.store(new, Relaxed);
    }

    pub fn nanos(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
