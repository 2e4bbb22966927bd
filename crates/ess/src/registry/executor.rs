use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use croupier_base::budget::Lease;
use croupier_disk::{Disks, Tenant};
use parking_lot::Mutex;

use super::{HashedDirs, Process};
use crate::Error;
use crate::protocol::{ExecutorInfo, Names};

/// One registration.
pub(crate) struct Executor {
    pub(crate) local_dirs: Names,
    sub_dirs_per_local_dir: i32,
    /// An application's executors name the same one, so they share a copy.
    shuffle_manager: Arc<str>,
    /// For each directory, the mount that it was last known to be on.
    marks: Box<[AtomicU64]>,
    /// Found at first use, so that a start does not work through every registration.
    dirs: OnceLock<Arc<HashedDirs>>,
    /// Changed only with the registry locked for writing.
    pub(super) life: Mutex<Life>,
    /// Whether it may have files to delete, or none left to serve, once it has ended.
    pub(crate) needs_review: AtomicBool,
    is_removed: AtomicBool,
    _lease: Lease,
}

/// What is known of an executor's start and end.
#[derive(Clone, Default)]
pub(crate) struct Life {
    /// `None` if it registered with an earlier process.
    pub(crate) registered_at: Option<Instant>,
    pub(crate) process: Option<Box<Process>>,
    pub(crate) stage: Stage,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// As far as is known.
    #[default]
    Running,
    /// Its files are left to the cluster manager.
    Ended,
    /// It has ended, and the files that are not served are to be deleted.
    CleanedUp,
}

impl Executor {
    /// `sibling` is any other executor of its application.
    pub(super) fn new(
        info: ExecutorInfo,
        sibling: Option<&Self>,
        marks: &[u64],
        life: Life,
        lease: Lease,
    ) -> Arc<Self> {
        let shuffle_manager = sibling
            .map(|sibling| sibling.shuffle_manager.clone())
            .filter(|shared| **shared == info.shuffle_manager)
            .unwrap_or_else(|| info.shuffle_manager.into());
        let marks = marks.iter().map(|&mark| mark.into()).collect();
        Arc::new(Self {
            local_dirs: info.local_dirs,
            sub_dirs_per_local_dir: info.sub_dirs_per_local_dir,
            shuffle_manager,
            marks,
            dirs: OnceLock::new(),
            life: life.into(),
            needs_review: true.into(),
            is_removed: false.into(),
            _lease: lease,
        })
    }

    /// What it registered.
    pub(crate) fn info(&self) -> ExecutorInfo {
        ExecutorInfo {
            local_dirs: self.local_dirs.clone(),
            sub_dirs_per_local_dir: self.sub_dirs_per_local_dir,
            shuffle_manager: self.shuffle_manager.to_string(),
        }
    }

    pub(crate) fn dirs(&self, disks: &Disks) -> Result<Arc<HashedDirs>, Error> {
        if let Some(dirs) = self.dirs.get() {
            return Ok(dirs.clone());
        }
        let dirs = self.locate(disks)?;
        Ok(self.dirs.get_or_init(|| Arc::new(dirs)).clone())
    }

    /// For a single use, which need not take memory from then on.
    pub(crate) fn locate(&self, disks: &Disks) -> Result<HashedDirs, Error> {
        HashedDirs::locate(disks, &self.local_dirs, self.sub_dirs_per_local_dir)
    }

    pub(super) fn marks(&self) -> Vec<u64> {
        self.marks.iter().map(|mark| mark.load(Relaxed)).collect()
    }

    pub(crate) fn life(&self) -> Life {
        self.life.lock().clone()
    }

    /// Whether it was removed, which also ends the streams that are open on it.
    pub(crate) fn is_removed(&self) -> bool {
        self.is_removed.load(Relaxed)
    }

    pub(super) fn mark_removed(&self) {
        self.is_removed.store(true, Relaxed);
    }

    /// True only with proof: each directory is missing from the very mount that had it.
    pub(crate) async fn directories_are_gone(&self, disks: &Disks, tenant: Tenant) -> bool {
        self.each_directory(disks, tenant, |exists| !exists).await
    }

    /// Whether each directory is either there or provably gone, so that a listing misses no file.
    pub(crate) async fn directories_are_known(&self, disks: &Disks) -> bool {
        self.each_directory(disks, Tenant::DELETION, |_| true).await
    }

    /// When it made its directories, if the file system tells.
    pub(crate) async fn directories_made_at(&self, disks: &Disks) -> Option<Instant> {
        let dir = self.locate(disks).ok()?.all().first()?.clone();
        let disk = dir.disk().clone();
        let asked = disk.run(Tenant::UPKEEP, move |io| {
            dir.join(io, ".")?.symlink_metadata()?.created()
        });
        let made_at = asked.await.flatten().ok()?;
        Instant::now().checked_sub(made_at.elapsed().ok()?)
    }

    async fn each_directory(
        &self,
        disks: &Disks,
        tenant: Tenant,
        will_do: fn(bool) -> bool,
    ) -> bool {
        let Ok(dirs) = self.locate(disks) else {
            return false;
        };
        for (dir, mark) in dirs.all().iter().zip(&self.marks) {
            let asked = dir.clone();
            let answer = dir.disk().run(tenant, move |io| asked.exists(io));
            let Ok((exists, mount)) = answer.await.flatten() else {
                return false;
            };
            if exists {
                mark.store(mount.value(), Relaxed);
            }
            if !will_do(exists) || !mount.is(mark.load(Relaxed)) {
                return false;
            }
        }
        !dirs.all().is_empty()
    }
}
