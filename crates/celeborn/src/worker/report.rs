//! What a worker tells its master and its operator about its disks and its load.

use std::collections::BTreeMap;
use std::sync::Arc;

use croupier_base::metrics::Metric;
use croupier_disk::DiskHealth;

use super::shuffles::ShuffleStatus;
use super::storage::remote::Purpose;
use super::storage::{Volume, Volumes};
use super::worker_storage::WorkerStorage;
use crate::protocol::pb::{self, DiskStatus};

pub(super) fn disk_info(volumes: &Volumes, volume: &Arc<Volume>) -> pb::DiskInfo {
    let (usable, total) = volume.share();
    let is_fit = || volumes.fit().iter().any(|fit| Arc::ptr_eq(fit, volume));
    let status = match volume.home.health() {
        DiskHealth::Healthy if usable == 0 => DiskStatus::HighDiskUsage,
        DiskHealth::Healthy => DiskStatus::Healthy,
        // A master excludes a worker that has no healthy disk, and a passing stall must not do that.
        DiskHealth::Hung if is_fit() => DiskStatus::Healthy,
        DiskHealth::Hung => DiskStatus::IoHang,
        _ => DiskStatus::ReadOrWriteFailure,
    };
    let signed = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);
    pb::DiskInfo {
        mount_point: volume.setting.path.display().to_string(),
        usable_space: signed(usable),
        total_space: signed(total),
        used_slots: signed(volume.open_slots.get()),
        avg_flush_time: signed(volume.flush_time.nanos()),
        avg_fetch_time: signed(volume.fetch_time.nanos()),
        status: status.into(),
        storage_type: volume.storage_type().into(),
    }
}

pub(super) fn disk_statuses(volumes: &Volumes) -> Vec<croupier_disk::DiskStatus> {
    let mut statuses = volumes.disks.status();
    for (status, disk) in statuses.iter_mut().zip(volumes.disks.all()) {
        let on_it = volumes.all.iter().filter(|volume| volume.disk() == disk);
        status.free_bytes = Some(on_it.map(|volume| volume.share().0).sum());
    }
    statuses
}

pub(super) fn metrics(storage: &Arc<WorkerStorage>) -> Vec<Metric> {
    let gauge = |name, help, read: fn(&WorkerStorage) -> f64| {
        let storage = Arc::downgrade(storage);
        Metric::gauge(name, help, move || {
            storage.upgrade().map_or(0.0, |storage| read(&storage))
        })
    };
    let mut all = storage.context.metrics.list();
    all.extend([
        gauge(
            "RegisteredShuffleCount",
            "Shuffles with slots or files here.",
            |storage| storage.shuffles.all().len() as f64,
        ),
        gauge("ActiveShuffleSize", "Bytes in shuffle files.", |storage| {
            total(storage, |one| one.bytes)
        }),
        gauge("ActiveShuffleFileCount", "Shuffle files.", |storage| {
            total(storage, |one| one.files)
        }),
        gauge(
            "DiskBuffer",
            "Memory of batches that are not on disk yet.",
            |storage| storage.context.memory.writes.used() as f64,
        ),
        gauge(
            "PausedConnectionCount",
            "Connections whose pushes wait for memory now.",
            |storage| storage.context.memory.paused_connections() as f64,
        ),
        gauge("SortMemory", "Memory of sorts under way.", |storage| {
            storage.context.memory.sorts.held() as f64
        }),
        gauge(
            "SorterCacheHitRate",
            "The share of uses that found a batch index cached.",
            |storage| {
                let metrics = &storage.context.metrics;
                let (hits, misses) = (metrics.index_hits.get(), metrics.index_misses.get());
                hits as f64 / (hits + misses).max(1) as f64
            },
        ),
    ]);
    for volume in &storage.volumes.all {
        let gauge = |name, help, read: fn(&Volume) -> u64| {
            let (held, path) = (volume.clone(), volume.setting.path.display().to_string());
            Metric::gauge(name, help, move || read(&held) as f64).labelled("directory", &path)
        };
        all.extend([
            gauge(
                "DeviceCelebornFreeBytes",
                "What a storage directory can still take.",
                Volume::usable_bytes,
            ),
            gauge(
                "DeviceCelebornTotalBytes",
                "The capacity of a storage directory.",
                Volume::total_bytes,
            ),
        ]);
    }
    all.extend(devices(&storage.volumes));
    all.extend(of_store(storage));
    all.extend(storage.context.memory.metrics());
    all.extend(storage.context.fairness.metrics());
    all.extend(storage.volumes.disks.metrics());
    all
}

/// Celeborn's figures for each device, which several directories may share.
fn devices(volumes: &Volumes) -> Vec<Metric> {
    let mut devices = BTreeMap::<_, Vec<&Volume>>::new();
    for volume in &volumes.all {
        devices
            .entry(volume.disk().name())
            .or_default()
            .push(volume);
    }
    let mut all = Vec::new();
    for (device, volumes) in devices {
        let sum = |of: fn(&Volume) -> u64| volumes.iter().map(|one| of(one)).sum::<u64>() as f64;
        let (first, file_system) = (volumes[0], &volumes[0].file_system);
        #[rustfmt::skip]
        let space = [
            Metric::value("DeviceUsableBytes", "What the storage directories of a device can still take.", sum(|one| one.share().0)),
            Metric::value("DeviceCapacityBytes", "The capacity of the storage directories of a device.", sum(|one| one.share().1)),
            Metric::value("DeviceOSFreeBytes", "The free space of a device's file system.", file_system.free_bytes() as f64),
            Metric::value("DeviceOSTotalBytes", "The size of a device's file system.", file_system.total_bytes() as f64),
        ];
        all.extend(space.map(|metric| metric.labelled("device", device)));
        let help = "Writes that wait for a device or are under way, by its first directory.";
        let queued = first.write_behind.queued_runs.get() as f64;
        let path = first.setting.path.display().to_string();
        all.push(Metric::value("FlushWorkingQueueSize", help, queued).labelled("mountpoint", path));
    }
    all
}

fn of_store(storage: &WorkerStorage) -> Vec<Metric> {
    let Some(remote) = &storage.context.remote else {
        return Vec::new();
    };
    let overflows =
        || (storage.volumes.all.iter()).filter_map(|volume| volume.remote_tier.as_ref());
    let cached: u64 = overflows().map(|one| one.cache.bytes()).sum();
    let waiting: u64 = overflows()
        .map(|one| one.spill.waiting[Purpose::Write as usize].get())
        .sum();
    let mut all = remote.store.metrics();
    #[rustfmt::skip]
    all.extend([
        Metric::value("storeHeldBytes", "Bytes of this worker's shuffles in the remote store.", total(storage, |one| one.store_bytes)),
        Metric::counter("storeSpilledBytes", "Bytes that have left the disks for the remote store.", &remote.spilled_bytes),
        Metric::value("storeCacheBytes", "Bytes of the remote store that are cached on the disks.", cached as f64),
        Metric::value("storeWritesWaiting", "Writes that wait until segments have moved to the remote store.", waiting as f64),
    ]);
    all
}

fn total(storage: &WorkerStorage, of: fn(&ShuffleStatus) -> u64) -> f64 {
    storage
        .shuffles
        .all()
        .iter()
        .map(|one| of(&one.status()))
        .sum::<u64>() as f64
}
