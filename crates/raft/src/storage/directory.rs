//! The seam between the log and the file system, where tests put faults and power cuts.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use croupier_state::{keep_room, unmounted_disk};
use redb::{BackendError, StorageBackend};
use tokio::sync::oneshot;

/// Allocated after a file's end, so that it can grow on a disk that others have filled.
const ROOM_BYTES: u64 = 8 << 20;

/// A directory that holds one copy of the log. Files are touched only inside [`run`](Self::run).
pub trait LogDirectory: Send + Sync {
    /// What messages call it.
    fn path(&self) -> &Path;

    /// Starts a job that may block.
    fn run(&self, job: Box<dyn FnOnce() + Send>);

    /// Opens a file, or fails with [`io::ErrorKind::NotFound`].
    fn open(&self, name: &str) -> io::Result<Box<dyn StorageBackend>>;

    /// Makes an empty file, in the place of any that has the name.
    fn create(&self, name: &str) -> io::Result<Box<dyn StorageBackend>>;

    /// Durably gives a file another name, in the place of any that has it.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
}

/// Runs `work` as a job of the directory.
pub(super) async fn on<T: Send + 'static>(
    directory: &Arc<dyn LogDirectory>,
    work: impl FnOnce(&dyn LogDirectory) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let ((done, outcome), own) = (oneshot::channel(), directory.clone());
    directory.run(Box::new(move || drop(done.send(work(&*own)))));
    outcome.await.map_err(io::Error::other)?
}

/// A state directory, which the caller has made and locked.
pub struct LocalDirectory {
    path: PathBuf,
    heeds_mounts: bool,
}

impl LocalDirectory {
    /// With `start_empty` it is used also while the disk that belongs there is not mounted.
    pub fn new(path: PathBuf, start_empty: bool) -> Self {
        let heeds_mounts = !start_empty;
        Self { path, heeds_mounts }
    }

    fn file(&self, name: &str, is_new: bool) -> io::Result<Box<dyn StorageBackend>> {
        let mut options = File::options();
        options
            .read(true)
            .write(true)
            .create_new(is_new)
            .mode(0o600);
        let file = options.open(self.path.join(name))?;
        Ok(Box::new(LocalFile(file)))
    }
}

impl LogDirectory for LocalDirectory {
    fn path(&self) -> &Path {
        &self.path
    }

    fn run(&self, job: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(job);
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn StorageBackend>> {
        self.file(name, false)
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn StorageBackend>> {
        if self.heeds_mounts
            && let Some(mount) = unmounted_disk(&self.path)
        {
            let problem = format!("{} is not mounted", mount.display());
            return Err(io::Error::other(problem));
        }
        match fs::remove_file(self.path.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => self.file(name, true),
        }
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))?;
        File::open(&self.path)?.sync_all()
    }
}

#[derive(Debug)]
struct LocalFile(File);

impl StorageBackend for LocalFile {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.metadata()?.len())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.0.read_exact_at(out, offset)?)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        // Before, so that it grows into blocks that it has, and after, since a cut frees the rest.
        // Without the room it still works for as long as the disk has any.
        let _ = keep_room(&self.0, ROOM_BYTES);
        self.0.set_len(len)?;
        let _ = keep_room(&self.0, ROOM_BYTES);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.0.sync_data()?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        Ok(self.0.write_all_at(data, offset)?)
    }
}
