//! All disks: which root lies on which, and the thread that watches them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use croupier_base::activity::Activity;
use croupier_base::metrics::Metric;
use croupier_sys::{Device, PageLoader};
use tokio::time::Instant;

use crate::pipes::Pipes;
use crate::root::Root;
use crate::system::{Ticker, find_mounts};
use crate::{Dir, Disk, DiskHealth, Io, Options, Tenant};

const TICK: Duration = Duration::from_millis(250);

/// One disk at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DiskStatus {
    /// The first of its roots.
    pub name: String,
    /// The local directories on it.
    pub roots: Vec<PathBuf>,
    /// Those of them that cannot be used.
    pub failed_roots: Vec<PathBuf>,
    /// Some files and directories on it that are needed, and that this process may not read.
    pub unreadable: Vec<PathBuf>,
    /// Its condition.
    pub health: DiskHealth,
    /// Jobs that wait for one of its threads.
    pub queued: usize,
    /// What is taken of its file system, by anyone. `None` if it has not answered yet.
    pub used_bytes: Option<u64>,
    /// What can still be written there.
    pub free_bytes: Option<u64>,
}

/// The disks under a set of roots. Dropping it stops their threads, without waiting for them.
pub struct Disks {
    roots: Vec<Arc<Root>>,
    disks: Vec<Disk>,
    watch: Ticker,
}

impl Disks {
    /// Finds the roots' devices, briefly blocking. With no roots there is one disk, for work that
    /// only needs threads.
    pub fn open(roots: &[PathBuf], mut options: Options) -> io::Result<Self> {
        let mut paths = Vec::new();
        for path in roots.iter().map(std::path::absolute) {
            let path: PathBuf = path?.components().collect();
            if !paths.contains(&path) {
                paths.push(path);
            }
        }
        let mounts = find_mounts(&paths, &options)?;
        let device = |root: usize| mounts[root].as_ref().map(|mount| mount.device);
        let first_on_same_disk = |root: usize| {
            let is_same = |&other: &usize| device(root).is_some() && device(other) == device(root);
            (0..root)
                .find(is_same)
                .filter(|_| options.group_by_device)
                .unwrap_or(root)
        };
        let firsts: Vec<usize> = (0..paths.len()).map(first_on_same_disk).collect();
        let count = firsts
            .iter()
            .enumerate()
            .filter(|(root, first)| root == *first)
            .count();
        let pipes = Pipes::new(options.descriptors);
        options.descriptors /= count.max(1);

        let loader = Arc::new(PageLoader::new()?);
        let new_disk = |number, name, device: Option<u64>| {
            Disk::new(
                number,
                name,
                device.map(Device::numbered).unwrap_or_default(),
                options.clone(),
                loader.clone(),
                pipes.clone(),
            )
        };
        let (mut roots, mut disks) = (Vec::<Arc<Root>>::new(), Vec::new());
        for (root, path) in paths.into_iter().enumerate() {
            let disk = roots
                .get(firsts[root])
                .map(|first| first.disk.clone())
                .unwrap_or_else(|| {
                    disks.push(new_disk(
                        disks.len(),
                        path.display().to_string(),
                        device(root),
                    ));
                    disks[disks.len() - 1].clone()
                });
            roots.push(Root::new(path, disk, mounts[root].clone()));
        }
        if disks.is_empty() {
            disks.push(new_disk(0, "none".to_owned(), None));
        }

        let interval = options.probe_interval;
        let watch = Ticker::start(TICK.min(interval), watch(roots.clone(), &disks, interval))?;
        Ok(Self {
            roots,
            disks,
            watch,
        })
    }

    /// The directory of this absolute path, if its spelling puts it beneath a root.
    pub fn locate(&self, path: &Path) -> Option<Dir> {
        let below = self
            .roots
            .iter()
            .filter_map(|root| Some((root, root.strip(path)?)));
        let (root, relative) = below.min_by_key(|(_, relative)| relative.as_os_str().len())?;
        Dir::new(root.clone(), relative)
    }

    /// The disks, by [number](Disk::number). There is at least one.
    pub fn all(&self) -> &[Disk] {
        &self.disks
    }

    /// Where the time that jobs take is counted.
    pub fn activity(&self) -> &Activity {
        &self.disks[0].0.options.activity
    }

    /// The condition of each disk. Never waits for one.
    pub fn status(&self) -> Vec<DiskStatus> {
        let roots = |disk: &Disk, is_wanted: fn(&Root) -> bool| {
            (self
                .roots
                .iter()
                .filter(|root| root.disk == *disk && is_wanted(root)))
            .map(|root| root.configured.clone())
            .collect()
        };
        let space = |disk: &Disk| {
            let on_it = self.roots.iter().filter(|root| root.disk == *disk);
            on_it
                .filter(|root| !root.has_failed())
                .find_map(|root| root.space())
        };
        let status = |disk: &Disk| DiskStatus {
            used_bytes: space(disk).map(|space| space.total.saturating_sub(space.free)),
            free_bytes: space(disk).map(|space| space.free),
            name: disk.name().to_owned(),
            roots: roots(disk, |_| true),
            failed_roots: roots(disk, Root::has_failed),
            unreadable: disk.0.denials.paths(),
            health: disk.health(),
            queued: disk.queued(),
        };
        self.disks.iter().map(status).collect()
    }

    /// Metrics of each disk, labelled with its name.
    pub fn metrics(&self) -> Vec<Metric> {
        let of_disk = |disk: &Disk| {
            let gauge = |name, help, read: fn(&Disk) -> usize| {
                let disk = disk.clone();
                Metric::gauge(name, help, move || read(&disk) as f64)
            };
            let wait = "Time that jobs waited for one of a disk's threads.";
            [
                gauge(
                    "diskHealthy",
                    "1 while a disk is not hung, and neither it nor one of its directories has failed.",
                    |disk| usize::from(disk.health() == DiskHealth::Healthy),
                ),
                gauge(
                    "diskQueuedJobs",
                    "Jobs that wait for one of a disk's threads.",
                    Disk::queued,
                ),
                gauge("diskOpenFiles", "Files open on a disk.", |disk| {
                    disk.0.files.open_count()
                }),
                gauge(
                    "diskSeeking",
                    "1 while a disk takes as long for reads as a hard disk does.",
                    |disk| usize::from(disk.is_seeking()),
                ),
                Metric::counter(
                    "diskSortedReads",
                    "Reads that were sorted, joined or widened to spare a disk seeks.",
                    &disk.0.elevator.reads,
                ),
                Metric::counter(
                    "diskSortedReadBytes",
                    "The bytes of those reads, with what was read ahead.",
                    &disk.0.elevator.bytes,
                ),
                Metric::timer("diskQueueWaitMillis", wait, &disk.0.queue_wait),
            ]
            .map(|metric| metric.labelled("disk", disk.name()))
        };
        self.disks.iter().flat_map(of_disk).collect()
    }

    /// Drops what is queued, and lets the threads end.
    pub fn close(&self) {
        self.watch.stop();
        self.disks.iter().for_each(Disk::close);
    }
}

impl Drop for Disks {
    fn drop(&mut self) {
        self.close();
    }
}

/// Work that recurs, but is not queued again before its last round has ended.
#[derive(Default)]
struct RecurringJob(Arc<()>);

impl RecurringJob {
    fn queue(&self, disk: &Disk, work: impl FnOnce(&Io<'_>) + Send + 'static) {
        if Arc::strong_count(&self.0) == 1 {
            let unfinished = self.0.clone();
            disk.spawn(Tenant::UPKEEP, move |io| {
                work(io);
                drop(unfinished);
            });
        }
    }
}

/// Touches no disk itself, so that it can report one that hangs.
fn watch(roots: Vec<Arc<Root>>, disks: &[Disk], interval: Duration) -> impl FnMut() + use<> {
    let probes: Vec<RecurringJob> = roots.iter().map(|_| RecurringJob::default()).collect();
    let mut watched: Vec<_> = disks
        .iter()
        .map(|disk| (disk.clone(), RecurringJob::default(), DiskHealth::Healthy))
        .collect();
    let mut last_probe = Instant::now();
    move || {
        if last_probe.elapsed() >= interval {
            last_probe = Instant::now();
            for (root, recurring) in roots.iter().zip(&probes) {
                let probed = root.clone();
                recurring.queue(&root.disk, move |io| {
                    drop(probed.probe(io));
                    io.disk().0.denials.check_again(io);
                });
            }
        }
        for (disk, closing, reported) in &mut watched {
            if disk.0.files.open_count() > 0 {
                closing.queue(disk, |io| io.disk().0.files.close_old(io.started()));
            }
            disk.0.seeks.expire(Instant::now());
            disk.0.elevator.expire(Instant::now());
            if disk.longest_operation() >= TICK {
                disk.drop_abandoned_jobs();
            }
            let health = disk.health();
            match (std::mem::replace(reported, health) == health, health) {
                (true, _) => {}
                (_, DiskHealth::Healthy) => tracing::info!("disk {} works again", disk.name()),
                (_, DiskHealth::Hung) => tracing::warn!("disk {} is hung", disk.name()),
                // The directory has been named, with the cause.
                (_, DiskHealth::Degraded) => {}
                (_, DiskHealth::Failed) => tracing::warn!("disk {} has failed", disk.name()),
            }
        }
    }
}
