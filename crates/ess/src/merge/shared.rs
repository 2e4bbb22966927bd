//! The settings, memory and metrics that all merges share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use croupier_base::budget::{Account, Lease, Pool};
use croupier_base::metrics::{Counter, Meter, Metric};
use croupier_base::settings::{Declaration, Setting, SettingError, Settings};
use croupier_disk::{Disk, Disks};
use croupier_state::Store;
use croupier_storage::WriteBehind;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use crate::blocks::Indexes;
use crate::budget::Budget;
use crate::metrics::WARNING_INTERVAL;
use crate::registry::Deletions;

/// How long a hung disk may hold up an upgrade.
const LAST_WRITES_PATIENCE: Duration = Duration::from_secs(2);
/// Partitions whose files one disk has yet to make. Pushers wait for a place, or they would outrun
/// the disk and leave the work to finalize.
const QUEUED_CREATIONS: usize = 128;

const MANAGER: Setting<String> = Setting::text(
    "spark.shuffle.push.server.mergedShuffleFileManagerImpl",
    "org.apache.spark.network.shuffle.RemoteBlockPushResolver",
    "org.apache.spark.network.shuffle.NoOpMergedShuffleFileManager turns merging off.",
);
const CHUNK_BYTES: Setting<u64> = Setting::size(
    "spark.shuffle.push.server.minChunkSizeInMergedShuffleFile",
    "2m",
    "A merged chunk ends with the block that brings it to this size.",
);
const WRITE_ERRORS: Setting<usize> = Setting::count(
    "spark.shuffle.push.server.ioExceptionsThresholdDuringMerge",
    "4",
    "A partition with more write errors than this is not merged.",
);

pub(crate) const DECLARATIONS: &[Declaration] = &[
    MANAGER.declaration,
    CHUNK_BYTES.declaration,
    WRITE_ERRORS.declaration,
];

pub(crate) struct Shared {
    pub(super) is_on: bool,
    pub(super) chunk_bytes: u64,
    pub(super) write_errors: usize,
    pub(super) disks: Arc<Disks>,
    pub(super) deletions: Arc<Deletions>,
    pub(super) indexes: Arc<Indexes>,
    pub(super) store: Arc<Store>,
    /// By disk number.
    pub(super) write_behind: Vec<WriteBehind>,
    /// The places for [`QUEUED_CREATIONS`], as pools of one byte each, by disk number.
    pub(super) creations: Vec<Account>,
    /// For blocks that wait for their partition. Peers decide how long, so it is no disk's.
    pub(super) waiting: Account,
    pub(super) tables: Account,
    pub(super) counts: Counts,
    has_stopped: AtomicBool,
    /// Read-locked by each write under way.
    writes: RwLock<()>,
    last_warning: Mutex<Option<Instant>>,
}

#[derive(Default)]
pub(super) struct Counts {
    pub(super) collisions: Meter,
    pub(super) late: Meter,
    pub(super) stale: Meter,
    pub(super) written_bytes: Meter,
    pub(super) ignored_bytes: Meter,
    pub(super) deferred: Meter,
    pub(super) deferred_bytes: Counter,
    pub(super) lost_partitions: Counter,
}

impl Shared {
    pub(crate) fn new(
        settings: &Settings,
        budget: &Budget,
        disks: Arc<Disks>,
        deletions: Arc<Deletions>,
        indexes: Arc<Indexes>,
        store: Arc<Store>,
    ) -> Result<Self, SettingError> {
        let is_on = match settings.get(&MANAGER)?.rsplit(['.', '$']).next() {
            Some("RemoteBlockPushResolver") => true,
            Some("NoOpMergedShuffleFileManager") => false,
            _ => {
                let expected = "expected RemoteBlockPushResolver or NoOpMergedShuffleFileManager";
                return Err(MANAGER.invalid(expected));
            }
        };
        let waiting_bytes = budget.push_bytes / 4;
        let disk_bytes = (budget.push_bytes - waiting_bytes) / disks.all().len();
        let write_behind = |disk: &Disk| WriteBehind::new(disk.clone(), &Pool::new(disk_bytes));
        let creations = |_| Pool::new(QUEUED_CREATIONS).account();
        Ok(Self {
            is_on,
            chunk_bytes: settings.get(&CHUNK_BYTES)?.max(1),
            write_errors: settings.get(&WRITE_ERRORS)?,
            write_behind: disks.all().iter().map(write_behind).collect(),
            creations: disks.all().iter().map(creations).collect(),
            waiting: Pool::new(waiting_bytes).account(),
            tables: budget.tables.account(),
            disks,
            deletions,
            indexes,
            store,
            counts: Counts::default(),
            last_warning: None.into(),
            has_stopped: false.into(),
            writes: RwLock::default(),
        })
    }

    /// Grows a lease of the tables, unless that would take the room kept for registrations: a job
    /// survives a lost merge, and not a lost registration.
    pub(super) fn grow(&self, lease: &mut Lease, bytes: usize) -> bool {
        let (pool, more) = (self.tables.pool(), bytes.saturating_sub(lease.bytes()));
        if more == 0 {
            return true;
        }
        let has_room = pool.used() + more + pool.guaranteed() / 8 <= pool.largest_lease();
        let has_grown = has_room && lease.try_grow_to(bytes);
        self.indexes.fit();
        has_grown
    }

    pub(super) fn boot_id(&self) -> Option<u128> {
        self.disks.all()[0].boot_id()
    }

    /// Must be held to change a merged file. `None` once the files are another process's.
    pub(super) fn permit_write(&self) -> Option<RwLockReadGuard<'_, ()>> {
        Some(self.writes.read_recursive()).filter(|_| !self.has_stopped.load(SeqCst))
    }

    pub(super) fn stop_writing(&self) {
        self.has_stopped.store(true, SeqCst);
        drop(self.writes.try_write_for(LAST_WRITES_PATIENCE));
    }

    pub(super) fn warn_of(&self, file: &str, error: &std::io::Error) {
        let mut last = self.last_warning.lock();
        if last.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            *last = Some(Instant::now());
            tracing::warn!("giving up the merge of {file:?}: {error}");
        }
    }

    pub(super) fn metrics(self: &Arc<Self>) -> Vec<Metric> {
        let (counts, shared) = (&self.counts, self.clone());
        let used = move || {
            let accounts = shared.write_behind.iter().map(|disk| &disk.memory);
            let held = accounts.chain([&shared.waiting]).map(Account::held);
            held.sum::<usize>() as f64
        };
        let meters = [
            (
                "blockAppendCollisions",
                "Pushed blocks dropped for want of memory or of their partition.",
                &counts.collisions,
            ),
            (
                "lateBlockPushes",
                "Blocks pushed twice, or after finalize.",
                &counts.late,
            ),
            (
                "staleBlockPushes",
                "Blocks pushed for a superseded merge.",
                &counts.stale,
            ),
            (
                "blockBytesWritten",
                "Pushed bytes written.",
                &counts.written_bytes,
            ),
            (
                "ignoredBlockBytes",
                "Pushed bytes that were passed over.",
                &counts.ignored_bytes,
            ),
            (
                "deferredBlocks",
                "Blocks that waited in memory for their partition.",
                &counts.deferred,
            ),
        ];
        let others = [
            Metric::level(
                "deferredBlockBytes",
                "Bytes that wait in memory for their partition.",
                &counts.deferred_bytes,
            ),
            Metric::counter(
                "lostMergedPartitions",
                "Partitions that finalize left out; reducers read the original blocks.",
                &counts.lost_partitions,
            ),
            Metric::gauge(
                "memoryUsedBytes",
                "Memory in use, by share of the budget.",
                used,
            )
            .labelled("share", "push"),
        ];
        let meters = meters.map(|(name, help, meter)| Metric::meter(name, help, meter));
        meters.into_iter().chain(others).collect()
    }
}
