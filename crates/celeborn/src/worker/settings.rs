//! The settings of a worker's data plane.

use std::path::{Path, PathBuf};
use std::time::Duration;

use croupier_base::budget::default_limit;
use croupier_base::settings::{Declaration, Setting, SettingError, Settings};
use croupier_net::STALL_TIMEOUT;

use super::fairness;
use super::memory::{LEAST_MEMORY, USUAL_MEMORY};

/// Clients hold a chunk in one Java buffer.
const LARGEST_CHUNK: u64 = 1 << 30;
/// A range's chunk is put together in memory, and its first byte waits for its last.
const LARGEST_RANGE_CHUNK: u64 = 512 << 10;

/// A connection's own few kilobytes are not charged to a pool, so their number is held to this.
const MEMORY_PER_CONNECTION: usize = 64 << 10;

const DIRS: Setting<Vec<String>> = Setting::list(
    "celeborn.worker.storage.dirs",
    "",
    "Directories for shuffle data, each as `DIR[:capacity=SIZE][:disktype=HDD or SSD]`. \
     Default: one in the state directory.",
);
const DISK_RESERVE: Setting<u64> = Setting::size(
    "celeborn.worker.storage.disk.reserve.size",
    "",
    "Pushes leave this much of each file system free. Default: 5g, or a tenth of a smaller one.",
);
const DISK_RESERVE_RATIO: Setting<f64> = Setting::new(
    "celeborn.worker.storage.disk.reserve.ratio",
    "fraction",
    "0",
    "The share of each file system that is left free, where that is more than the reserve's size.",
    |text| {
        let ratio = text.parse().ok().filter(|n| (0.0..1.0).contains(n));
        ratio.ok_or_else(|| "a number from 0 to less than 1".to_owned())
    },
);
const MEMORY_LIMIT: Setting<u64> = Setting::size(
    "croupier.memory.limit",
    "",
    "The ceiling for a worker's buffers, indexes and tables. \
     Default: a quarter of the memory of the machine or control group, and at least 1g or half of it.",
);
const MEMORY_FILE_RATIO: Setting<f64> = Setting::new(
    "celeborn.worker.directMemoryRatioForMemoryFileStorage",
    "fraction",
    "0",
    "The share of the memory limit for copies of small committed files, which are then \
     served without their disk.",
    |text| {
        let ratio = text.parse().ok().filter(|n| (0.0..=0.8).contains(n));
        ratio.ok_or_else(|| "a number from 0 to 0.8".to_owned())
    },
);
const MEMORY_FILE_SIZE: Setting<u64> = Setting::size(
    "celeborn.worker.memoryFileStorage.maxFileSize",
    "8m",
    "A larger file is kept on disk alone.",
);
const FLUSH_SIZE: Setting<u64> = Setting::size(
    "celeborn.worker.flusher.buffer.size",
    "256k",
    "How much of each partition is collected, on average, before its shuffle is written.",
);
const CHUNK_SIZE: Setting<u64> = Setting::size(
    "celeborn.shuffle.chunk.size",
    "8m",
    "The size of the chunks that readers fetch. Those of a map range are at most 512k.",
);
const SPLIT_MIN: Setting<u64> = Setting::size(
    "celeborn.worker.shuffle.partitionSplit.min",
    "1m",
    "On a nearly full disk, files above this size are split first.",
);
const SPLIT_MAX: Setting<u64> = Setting::size(
    "celeborn.worker.shuffle.partitionSplit.max",
    "2g",
    "At this size a soft split becomes a hard one. Flink's files get neither.",
);
const FSYNC: Setting<bool> = Setting::flag(
    "celeborn.worker.commitFiles.fsync",
    "false",
    "Answer a commit only once its files would survive a power cut.",
);
/// Whether a worker can lose its disks and no committed file.
pub const DURABLE_COMMITS: Setting<bool> = Setting::flag(
    "croupier.store.durableCommits",
    "false",
    "Answer a commit only once its files are in the remote store, so that they outlast the \
     worker's machine.",
);
const COMMIT_TIMEOUT: Setting<Duration> = Setting::millis(
    "celeborn.worker.commitFiles.timeout",
    "120s",
    "A commit that takes longer is reported as failed. A disk that hangs for longer takes no pushes.",
);
const RANGE_READ: Setting<RangeRead> = Setting::new(
    "croupier.worker.rangeRead",
    "auto, gather or sort",
    "auto",
    "How a range of maps is read: `gather` picks batches through an index, `sort` waits for a \
     sorted copy, `auto` gathers and sorts in the background where that pays.",
    |text| match text.to_ascii_lowercase().as_str() {
        "auto" => Ok(RangeRead::Auto),
        "gather" => Ok(RangeRead::Gather),
        "sort" => Ok(RangeRead::Sort),
        _ => Err("auto, gather or sort".to_owned()),
    },
);
const SORT_TIMEOUT: Setting<Duration> = Setting::millis(
    "celeborn.worker.sortPartition.timeout",
    "220s",
    "How long an open waits for a sort or an index. The work goes on afterwards.",
);
const SORT_THREADS: Setting<usize> = Setting::count(
    "celeborn.worker.sortPartition.threads",
    "2",
    "Most sorts at once on each disk.",
);
const INDEX_THREADS: Setting<usize> = Setting::count(
    "croupier.worker.indexThreads",
    "3",
    "Most batch indexes being loaded at once on each disk.",
);
const NETWORK_THREADS: Setting<usize> = Setting::count(
    "croupier.worker.networkThreads",
    "",
    "Threads for each of the push, replicate and fetch ports. Default: one per core, up to 8.",
);
const CLOSE_IDLE: Setting<bool> = Setting::flag(
    "celeborn.worker.closeIdleConnections",
    "false",
    "Whether a worker closes connections that are idle for celeborn.network.timeout.",
);
const IDLE_TIMEOUT: Setting<Duration> = Setting::millis(
    "celeborn.network.timeout",
    "240s",
    "How long a connection may be idle, with celeborn.worker.closeIdleConnections.",
);
const CONNECT_TIMEOUT: Setting<Duration> = Setting::millis(
    "celeborn.network.connect.timeout",
    "10s",
    "How long a worker tries to reach the holder of a replica.",
);

/// The settings of the data plane, beside those of its disks.
pub const DECLARATIONS: &[Declaration] = &[
    DIRS.declaration,
    DISK_RESERVE.declaration,
    DISK_RESERVE_RATIO.declaration,
    MEMORY_LIMIT.declaration,
    MEMORY_FILE_RATIO.declaration,
    MEMORY_FILE_SIZE.declaration,
    FLUSH_SIZE.declaration,
    CHUNK_SIZE.declaration,
    SPLIT_MIN.declaration,
    SPLIT_MAX.declaration,
    FSYNC.declaration,
    DURABLE_COMMITS.declaration,
    COMMIT_TIMEOUT.declaration,
    RANGE_READ.declaration,
    SORT_TIMEOUT.declaration,
    SORT_THREADS.declaration,
    INDEX_THREADS.declaration,
    NETWORK_THREADS.declaration,
    CLOSE_IDLE.declaration,
    IDLE_TIMEOUT.declaration,
    STALL_TIMEOUT.declaration,
    CONNECT_TIMEOUT.declaration,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RangeRead {
    Auto,
    Gather,
    Sort,
}

/// One entry of `celeborn.worker.storage.dirs`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct StorageDir {
    pub path: PathBuf,
    pub capacity: u64,
    pub is_ssd: bool,
}

pub(super) struct Config {
    pub dirs: Vec<StorageDir>,
    pub disk_reserve: Option<u64>,
    pub disk_reserve_ratio: f64,
    /// What is left of the limit beside `memory_for_files`.
    pub working_memory: usize,
    pub memory_for_files: usize,
    pub memory_file_size: usize,
    pub flush_size: usize,
    pub chunk_size: u64,
    pub range_chunk_size: u64,
    pub split_min: u64,
    pub split_max: u64,
    pub fsync: bool,
    pub is_durable: bool,
    pub commit_timeout: Duration,
    pub range_read: RangeRead,
    pub sort_timeout: Duration,
    pub sort_threads: usize,
    pub index_threads: usize,
    pub network_threads: usize,
    /// Zero for never.
    pub idle_timeout: Duration,
    pub stall_timeout: Duration,
    pub connect_timeout: Duration,
    pub file_descriptors: usize,
    pub connections_per_port: usize,
    pub fairness: fairness::Config,
}

impl Config {
    pub fn new(settings: &Settings, default_dir: &Path) -> Result<Self, SettingError> {
        let limit = settings.given(&MEMORY_LIMIT)?;
        let limit = limit.unwrap_or_else(|| default_limit(4, USUAL_MEMORY as u64)) as usize;
        let memory_for_files = (limit as f64 * settings.get(&MEMORY_FILE_RATIO)?) as usize;
        let working_memory = limit.saturating_sub(memory_for_files);
        if working_memory < LEAST_MEMORY {
            let least = LEAST_MEMORY >> 20;
            let problem = format!("a worker needs at least {least}m, beside files in memory");
            return Err(MEMORY_LIMIT.invalid(problem));
        }
        let chunk_size = settings.get(&CHUNK_SIZE)?;
        if !(1..=LARGEST_CHUNK).contains(&chunk_size) {
            return Err(CHUNK_SIZE.invalid("expected a size from 1 to 1g"));
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // A quarter for files, an eighth for each port, and the rest for replicas and the process.
        let descriptors = croupier_sys::descriptor_limit();
        Ok(Self {
            // Open files take memory too, and the limit may be huge.
            file_descriptors: (descriptors / 4).min(16_384),
            connections_per_port: (descriptors / 8)
                .clamp(1, working_memory / MEMORY_PER_CONNECTION),
            dirs: storage_dirs(settings, default_dir)?,
            disk_reserve: settings.given(&DISK_RESERVE)?,
            disk_reserve_ratio: settings.get(&DISK_RESERVE_RATIO)?,
            working_memory,
            memory_for_files,
            memory_file_size: settings.get(&MEMORY_FILE_SIZE)? as usize,
            flush_size: settings.get(&FLUSH_SIZE)? as usize,
            chunk_size,
            range_chunk_size: chunk_size.min(LARGEST_RANGE_CHUNK),
            split_min: settings.get(&SPLIT_MIN)?,
            split_max: settings.get(&SPLIT_MAX)?,
            // The store then vouches for the files, and no start looks at the disks.
            fsync: settings.get(&FSYNC)? && !settings.get(&DURABLE_COMMITS)?,
            is_durable: settings.get(&DURABLE_COMMITS)?,
            commit_timeout: settings.get(&COMMIT_TIMEOUT)?,
            range_read: settings.get(&RANGE_READ)?,
            sort_timeout: settings.get(&SORT_TIMEOUT)?,
            sort_threads: settings.get(&SORT_THREADS)?,
            index_threads: settings.get(&INDEX_THREADS)?,
            network_threads: settings.given(&NETWORK_THREADS)?.unwrap_or(cores.min(8)),
            idle_timeout: match settings.get(&CLOSE_IDLE)? {
                true => settings.get(&IDLE_TIMEOUT)?,
                false => Duration::ZERO,
            },
            stall_timeout: settings.get(&STALL_TIMEOUT)?,
            connect_timeout: settings.get(&CONNECT_TIMEOUT)?,
            fairness: fairness::Config::new(settings)?,
        })
    }
}

fn storage_dirs(settings: &Settings, default: &Path) -> Result<Vec<StorageDir>, SettingError> {
    let mut dirs = Vec::new();
    for entry in settings.get(&DIRS)? {
        let dir = StorageDir::parse(&entry)?;
        if dirs.iter().all(|other: &StorageDir| other.path != dir.path) {
            dirs.push(dir);
        }
    }
    if dirs.is_empty() {
        dirs.push(StorageDir::at(default)?);
    }
    Ok(dirs)
}

impl StorageDir {
    fn at(path: &Path) -> Result<Self, SettingError> {
        let path = std::path::absolute(path).map_err(|error| DIRS.invalid(error.to_string()))?;
        Ok(Self {
            path: path.components().collect(),
            capacity: u64::MAX,
            is_ssd: false,
        })
    }

    fn parse(entry: &str) -> Result<Self, SettingError> {
        let invalid = |problem: String| DIRS.invalid(format!("in {entry:?}: {problem}"));
        if let Some((scheme, _)) = entry.split_once("://") {
            return Err(invalid(format!(
                "a directory must be local: {scheme} storage goes in croupier.store.url"
            )));
        }
        let mut parts = entry.split(':').map(str::trim);
        let mut dir = Self::at(parts.next().unwrap_or_default().as_ref())?;
        for option in parts {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            let value = value.trim().to_ascii_uppercase();
            match (name.trim().to_ascii_lowercase().as_str(), value.as_str()) {
                ("capacity", size) => {
                    let capacity = Setting::size(DIRS.key(), "", "");
                    dir.capacity = Settings::new().with(DIRS.key(), size).get(&capacity)?;
                }
                ("disktype", "HDD") => dir.is_ssd = false,
                ("disktype", "SSD") => dir.is_ssd = true,
                ("disktype", other) => {
                    return Err(invalid(format!("{other} storage is not served")));
                }
                // Celeborn's flusher threads have no counterpart; see `croupier.disk.threads`.
                ("flushthread", _) => {}
                _ => return Err(invalid(format!("unknown option {option:?}"))),
            }
        }
        Ok(dir)
    }
}
