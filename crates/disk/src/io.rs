//! What a job may do on its disk.

use std::cell::{Cell, RefCell};
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use croupier_sys::KEEP_ACCESS_TIME;
use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use tokio::time::Instant;

use crate::grandparent::Grandparent;
use crate::seeks::ReadKind;
use crate::{Disk, FileKey, Identity, Op, OpenFile, Space};

/// How long a job goes on before other tenants get a turn.
const SLICE: Duration = Duration::from_millis(4);
/// The job's user opens what the service writes, and is often another user.
const READABLE_BY_ALL: u32 = 0o644;
const LISTABLE_BY_ALL: rustix::fs::RawMode = 0o755;

/// A job's turn on a disk thread. Paths must come from a [`Dir`](crate::Dir) on this disk; no link
/// in them is followed.
pub struct Io<'a> {
    disk: &'a Disk,
    thread: usize,
    started: Instant,
    last_operation: Cell<Duration>,
    last_read: Cell<ReadKind>,
    seeks: Cell<usize>,
    grandparent: RefCell<Grandparent>,
}

impl<'a> Io<'a> {
    pub(crate) fn begin(disk: &'a Disk, thread: usize) -> Self {
        let started = Instant::now();
        disk.0.reports.set_busy(thread, Some(started));
        Self {
            disk,
            thread,
            started,
            last_operation: Cell::default(),
            last_read: ReadKind::Cached.into(),
            seeks: Cell::default(),
            grandparent: RefCell::default(),
        }
    }

    /// The disk that the job is on.
    pub fn disk(&self) -> &Disk {
        self.disk
    }

    /// A pipe, if one is free.
    pub fn pipe(&self) -> Option<crate::Pipe> {
        self.disk().0.pipes.take()
    }

    /// When the job began.
    pub fn started(&self) -> Instant {
        self.started
    }

    /// Whether the job should hand back what it has, and queue again for the rest.
    pub fn slice_is_over(&self) -> bool {
        self.started.elapsed() >= SLICE
    }

    /// How long the job's last operation took.
    pub fn last_operation(&self) -> Duration {
        self.last_operation.get()
    }

    /// Whether the job's last read went to a block device. A slow one may only have lacked a core.
    pub fn has_missed_cache(&self) -> bool {
        self.last_read.get() != ReadKind::Cached
    }

    /// How many of the job's reads had to wait for a [seeking](Disk::is_seeking) device.
    pub fn seeks(&self) -> usize {
        self.seeks.get()
    }

    /// Whether the job may hold one more file. It may always hold its first two.
    pub fn has_descriptors(&self) -> bool {
        self.disk.0.files.make_room()
    }

    /// The file known as `key` if it was opened in the last seconds, else what `open` gives.
    pub fn cached<E>(
        &self,
        key: FileKey,
        open: impl FnOnce() -> Result<OpenFile, E>,
    ) -> Result<Arc<OpenFile>, E> {
        let files = &self.disk.0.files;
        if let Some(file) = files.get(&key, self.started) {
            return Ok(file);
        }
        let file = Arc::new(open()?);
        files.insert(key, &file, self.started);
        Ok(file)
    }

    /// Makes the next use of `key` open the file again.
    pub fn forget(&self, key: &FileKey) {
        self.disk.0.files.forget(key);
    }

    /// Opens a regular file for reading.
    pub fn open(&self, path: PathBuf) -> io::Result<OpenFile> {
        self.open_with(Op::Open, path, OFlags::RDONLY)
    }

    /// Opens for writing the file that [`create`](Self::create) made, and no other in its place.
    pub fn reopen(&self, path: PathBuf, inode: u64) -> io::Result<OpenFile> {
        let file = self.open_with(Op::Open, path, OFlags::WRONLY)?;
        if file.identity().inode != inode {
            return Err(io::Error::new(
                ErrorKind::InvalidData,
                "the file was replaced",
            ));
        }
        Ok(file)
    }

    /// Makes a new file. One that is in the way is removed first and never written to, since it
    /// may be a hard link to somebody else's.
    pub fn create(&self, path: PathBuf) -> io::Result<OpenFile> {
        match self.create_new(path.clone()) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                self.remove(&path)?;
                self.create_new(path)
            }
            first => first,
        }
    }

    /// Makes a new file, unless something has that name.
    pub fn create_new(&self, path: PathBuf) -> io::Result<OpenFile> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let file = self.open_with(Op::Create, path, flags)?;
        file.file()
            .set_permissions(Permissions::from_mode(READABLE_BY_ALL))?;
        Ok(file)
    }

    fn open_with(&self, op: Op, path: PathBuf, flags: OFlags) -> io::Result<OpenFile> {
        let shared = &self.disk.0;
        shared.files.make_room();
        // Without `NONBLOCK`, a pipe under a block's name would keep the thread for ever.
        let flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY;
        let (opener, mode) = (shared.options.opener, Mode::RUSR | Mode::WUSR);
        let fd = self.attempt(op, &path, || match flags {
            _ if flags.contains(OFlags::CREATE) => opener.open(&path, flags, mode),
            _ if flags.contains(OFlags::WRONLY) => opener.open(&path, flags, Mode::empty()),
            _ => self.open_to_read(&path, flags),
        });
        let is_denied = |error: &io::Error| error.kind() == ErrorKind::PermissionDenied;
        if fd.as_ref().is_err_and(is_denied) && !flags.contains(OFlags::WRONLY) {
            shared.denials.note_file(&path);
        }
        OpenFile::new(File::from(fd?), path, shared.files.descriptors.clone())
    }

    fn open_to_read(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let (shared, mut grandparent) = (&self.disk.0, self.grandparent.borrow_mut());
        let mut open = |flags| grandparent.open(shared.options.opener, path, flags);
        if !shared.has_foreign_files.load(Relaxed) {
            match open(flags | KEEP_ACCESS_TIME) {
                Err(error) if Errno::from_io_error(&error) == Some(Errno::PERM) => {
                    shared.has_foreign_files.store(true, Relaxed);
                }
                opened => return opened,
            }
        }
        open(flags)
    }

    /// What the path leads to now. Only good for comparing with a file that was opened.
    pub fn identity(&self, path: &Path) -> io::Result<Identity> {
        self.attempt(Op::Stat, path, || {
            Ok(Identity::of(&fs::symlink_metadata(path)?))
        })
    }

    /// Deletes a regular file, and says whether there was one.
    pub fn remove(&self, path: &Path) -> io::Result<bool> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Ok(false);
        };
        let removed = self.attempt(Op::Unlink, path, || {
            let parent = self.directory(parent)?;
            let mode = rustix::fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode;
            if FileType::from_raw_mode(mode) != FileType::RegularFile {
                return Ok(false);
            }
            rustix::fs::unlinkat(&parent, name, AtFlags::empty())?;
            Ok(true)
        });
        match removed {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            other => other,
        }
    }

    /// Makes a directory in one that exists. One that is there already is no error.
    pub fn create_directory(&self, path: &Path) -> io::Result<()> {
        let (parent, name) = split(path)?;
        self.attempt(Op::Create, path, || {
            let mode = Mode::from_raw_mode(LISTABLE_BY_ALL);
            match rustix::fs::mkdirat(self.directory(parent)?, name, mode) {
                Ok(()) | Err(Errno::EXIST) => Ok(()),
                Err(error) => Err(error.into()),
            }
        })
    }

    /// Gives a file another name in its directory, replacing what had that name.
    pub fn rename(&self, path: &Path, new_name: &str) -> io::Result<()> {
        let (parent, name) = split(path)?;
        self.attempt(Op::Rename, path, || {
            let parent = self.directory(parent)?;
            Ok(rustix::fs::renameat(&parent, name, &parent, new_name)?)
        })
    }

    /// Makes the names in a directory survive a power cut.
    pub fn sync_directory(&self, path: &Path) -> io::Result<()> {
        self.inject(Op::Sync, path)?;
        let flags = OFlags::RDONLY | OFlags::DIRECTORY;
        let opened = self.disk.0.options.opener.open(path, flags, Mode::empty());
        self.observe(opened.and_then(|directory| File::from(directory).sync_all()))
    }

    /// The size of the file system that holds a directory, and what is left of it.
    pub fn space(&self, directory: &Path) -> io::Result<Space> {
        self.attempt(Op::Probe, directory, || {
            self.disk.0.options.space(directory)
        })
    }

    pub(crate) fn directory(&self, path: &Path) -> io::Result<OwnedFd> {
        self.disk.0.options.opener.directory(path)
    }

    /// Keeps a long job of many operations from counting as hung.
    pub(crate) fn note_progress(&self) {
        let took = self.disk.0.reports.note_progress(self.thread);
        self.last_operation.set(took);
    }

    /// [Attempts](Self::attempt) to read a range, and notes whether the device sought for it.
    pub(crate) fn read<T>(
        &self,
        path: &Path,
        range: Range<u64>,
        operation: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        let outcome = self.attempt(Op::Read, path, operation);
        self.note_reads(self.last_operation.get(), [(path, range)]);
        outcome
    }

    /// Notes reads that were under way together.
    pub(crate) fn note_reads<'p>(
        &self,
        took: Duration,
        reads: impl IntoIterator<Item = (&'p Path, Range<u64>)>,
    ) {
        let injected = self.disk.0.options.faults.as_ref().and_then(|faults| {
            let reads = reads.into_iter();
            (reads.filter_map(|(path, range)| faults.has_sought(path, range))).max()
        });
        let kind = match injected {
            Some(true) => ReadKind::Slow,
            Some(false) => ReadKind::Cached,
            None => ReadKind::of_last(took),
        };
        self.last_read.set(kind);
        if self.disk.0.seeks.note(kind) {
            self.seeks.update(|seeks| seeks + 1);
        }
    }

    pub(crate) fn inject(&self, op: Op, path: &Path) -> io::Result<()> {
        match &self.disk.0.options.faults {
            Some(faults) => faults.before(op, path),
            None => Ok(()),
        }
    }

    /// Does an operation, twice where the trouble may pass, since an error reply costs Spark a stage.
    pub fn attempt<T>(
        &self,
        op: Op,
        path: &Path,
        mut operation: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        let mut once = || self.inject(op, path).and_then(|()| operation());
        let outcome = once().or_else(|error| match Errno::from_io_error(&error) {
            Some(Errno::IO) => once(),
            Some(Errno::MFILE | Errno::NFILE) => {
                self.disk.0.files.close_all();
                once()
            }
            _ => Err(error),
        });
        self.observe(outcome)
    }

    /// Ends an operation: notes the device's errors, and gives errors the kinds that callers tell apart.
    pub(crate) fn observe<T>(&self, outcome: io::Result<T>) -> io::Result<T> {
        self.note_progress();
        outcome.map_err(|error| match Errno::from_io_error(&error) {
            Some(Errno::IO) => {
                self.disk.0.reports.note_device_error();
                error
            }
            Some(Errno::MFILE | Errno::NFILE) => io::Error::new(ErrorKind::ResourceBusy, error),
            Some(Errno::LOOP | Errno::NOTDIR) => io::Error::new(
                ErrorKind::NotADirectory,
                "its path has a symbolic link, or a file where a directory belongs",
            ),
            _ => error,
        })
    }
}

fn split(path: &Path) -> io::Result<(&Path, &OsStr)> {
    let parts = path.parent().zip(path.file_name());
    parts.ok_or_else(|| ErrorKind::InvalidInput.into())
}

impl Drop for Io<'_> {
    fn drop(&mut self) {
        self.disk.0.reports.set_busy(self.thread, None);
    }
}
