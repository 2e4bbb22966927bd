//! All storage directories, and which one gets a new file.

use std::fs::TryLockError;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use croupier_base::host::HashMap;
use croupier_disk::{Disk, Disks, Options, Space};
use croupier_storage::{HotBlocks, WriteBehind};

use super::home::Home;
use super::{DiskPermits, FileSystem, Volume};
use crate::worker::context::Context;
use crate::worker::error::OpenError;
use crate::worker::settings::StorageDir;

/// What the worker owns in a storage directory lies beneath this name.
const HOME: &str = "croupier-worker";
/// On each disk.
const READ_AHEAD_BYTES: usize = 32 << 20;

/// All storage directories that could be opened.
pub struct Volumes {
    pub all: Vec<Arc<Volume>>,
    pub disks: Disks,
    next: AtomicUsize,
}

impl Volumes {
    /// Blocks. One dead disk does not keep a worker from starting; another worker's lock does.
    pub fn open(context: &Context, options: Options) -> Result<Self, OpenError> {
        let claimed = claim_all(&context.config.dirs, &options)?;
        let homes: Vec<PathBuf> = claimed
            .iter()
            .map(|(_, home, _)| home.path().into())
            .collect();
        let devices: Vec<u64> = claimed.iter().map(|(_, home, _)| home.device).collect();
        let disks = Disks::open(&homes, options)?;
        let shares = |disk: &Disk| {
            let share = (context.memory.writes).share(0, context.memory.writes.limit());
            let write_behind = Arc::new(WriteBehind::new(disk.clone(), &share));
            let share = context.memory.read_ahead.share(0, READ_AHEAD_BYTES);
            let hot_blocks = HotBlocks::new(disk.clone(), &share);
            (write_behind, hot_blocks, DiskPermits::new(context))
        };
        let shares: Vec<_> = disks.all().iter().map(shares).collect();
        let mut file_systems = HashMap::<u64, Arc<FileSystem>>::default();
        let volume = |(setting, claim, space): (StorageDir, Home, Space)| {
            let home = disks.locate(claim.path())?;
            let file_system = file_systems.entry(claim.device).or_insert_with(|| {
                let volumes = devices.iter().filter(|&&other| other == claim.device);
                FileSystem::new(space, volumes.count() as u64).into()
            });
            let (file_system, shares) = (file_system.clone(), shares[home.disk().number()].clone());
            Some(Volume::new(
                context,
                setting,
                home,
                claim,
                file_system,
                shares,
            ))
        };
        Ok(Self {
            all: claimed.into_iter().filter_map(volume).collect(),
            disks,
            next: 0.into(),
        })
    }

    /// Those that get new files: the healthy ones with space, or else those whose stall clients
    /// would still wait out.
    pub fn fit(&self) -> Vec<&Arc<Volume>> {
        let with_space = || self.all.iter().filter(|one| one.usable_bytes() > 0);
        let mut fit: Vec<_> = with_space().filter(|one| one.is_healthy()).collect();
        if fit.is_empty() {
            fit.extend(with_space().filter(|one| !one.is_out_of_service()));
        }
        fit
    }

    /// The one that the master chose if it can take a file, else each that can in turn.
    pub fn choose(&self, mount_point: &str) -> Option<&Arc<Volume>> {
        let fit = self.fit();
        let chosen = (fit.iter()).find(|volume| volume.setting.path == Path::new(mount_point));
        (chosen.or_else(|| fit.get(self.next.fetch_add(1, Relaxed) % fit.len().max(1)))).copied()
    }

    pub fn close(&self) {
        self.disks.close();
        self.all.iter().for_each(|volume| volume.claim.release());
    }
}

fn claim_all(
    settings: &[StorageDir],
    options: &Options,
) -> Result<Vec<(StorageDir, Home, Space)>, OpenError> {
    let (mut claimed, mut last_error) = (Vec::new(), None);
    for setting in settings {
        let path = setting.path.clone();
        let claim = || {
            let home = Home::claim(path.join(HOME))?;
            let space = options.space(home.path()).map_err(TryLockError::Error)?;
            Ok((setting.clone(), home, space))
        };
        match claim() {
            Ok(one) => claimed.push(one),
            Err(TryLockError::WouldBlock) => return Err(OpenError::InUse(path)),
            Err(TryLockError::Error(source)) => {
                tracing::warn!("cannot store shuffle data in {}: {source}", path.display());
                last_error = Some(OpenError::Directory { path, source });
            }
        }
    }
    match last_error {
        Some(error) if claimed.is_empty() => Err(error),
        _ => Ok(claimed),
    }
}
