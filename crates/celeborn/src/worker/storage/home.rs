//! The worker's own directory in a storage directory: its lock, and making it again.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use croupier_disk::{Io, Op};
use parking_lot::Mutex;

const LOCK: &str = "lock";

/// A claim on the directory, which keeps other workers out.
pub struct Home {
    path: PathBuf,
    /// The device that it lay on at the start.
    pub device: u64,
    /// Of the mount that it lay in at the start.
    pub mount_id: u64,
    file_system_id: u64,
    /// `None` once it is released. Never held across I/O.
    lock: Mutex<Option<Arc<Lock>>>,
}

struct Lock {
    file: File,
    /// Its device and its inode.
    place: (u64, u64),
}

/// Why the directory is not taken again.
#[derive(Debug, thiserror::Error)]
pub enum ReclaimError {
    #[error("another file system is in its place, so its disk may be unmounted")]
    OtherFileSystem,
    #[error("it was moved, and may come back")]
    Moved,
    #[error("another worker is using it")]
    InUse,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Home {
    /// Makes the directory if it is missing, blocking.
    pub fn claim(path: PathBuf) -> Result<Self, TryLockError> {
        let lock = Lock::take(&path)?;
        Ok(Self {
            path,
            device: lock.place.0,
            mount_id: croupier_sys::mount_id(&lock.file),
            file_system_id: croupier_sys::filesystem_id(&lock.file).map_err(TryLockError::Error)?,
            lock: Some(lock.into()).into(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether its path still leads to the directory that was claimed.
    pub fn is_in_place(&self, io: &Io<'_>) -> io::Result<bool> {
        let path = self.path.join(LOCK);
        let found = match io.attempt(Op::Probe, &path, || fs::metadata(&path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            found => place_of(&found?),
        };
        Ok((self.lock.lock().as_ref()).is_none_or(|lock| lock.place == found))
    }

    /// Makes it again after a deletion, or locks it again on a disk that has come back. The mount
    /// point of an absent disk is left alone, since shuffle data would fill the disk beneath it.
    pub fn reclaim(&self, io: &Io<'_>) -> Result<(), ReclaimError> {
        let Some(old) = self.lock.lock().clone() else {
            return Ok(());
        };
        let nearest = self.path.ancestors().find(|path| path.exists());
        let nearest = File::open(nearest.unwrap_or(&self.path))?;
        if croupier_sys::filesystem_id(&nearest)? != self.file_system_id {
            return Err(ReclaimError::OtherFileSystem);
        }
        if !self.path.exists() && old.file.metadata()?.nlink() > 0 {
            return Err(ReclaimError::Moved);
        }
        let taken = io.attempt(Op::Create, &self.path, || match Lock::take(&self.path) {
            Err(TryLockError::WouldBlock) => Ok(None),
            taken => Ok(Some(taken?)),
        });
        let new = Arc::new(taken?.ok_or(ReclaimError::InUse)?);
        if let Some(held) = &mut *self.lock.lock() {
            *held = new;
        }
        Ok(())
    }

    pub fn release(&self) {
        let lock = self.lock.lock().take();
        // Closing would not do, since a disk thread may still have the file.
        let _ = lock.map(|lock| lock.file.unlock());
    }
}

impl Lock {
    fn take(home: &Path) -> Result<Self, TryLockError> {
        let open = || {
            fs::create_dir_all(home)?;
            let file = File::create(home.join(LOCK))?;
            let place = place_of(&file.metadata()?);
            Ok(Self { file, place })
        };
        let lock = open().map_err(TryLockError::Error)?;
        lock.file.try_lock()?;
        Ok(lock)
    }
}

fn place_of(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}
