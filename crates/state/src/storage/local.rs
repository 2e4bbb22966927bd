//! State directories on the real file system.

use std::fs::{self, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::{Directory, File, Readers, Storage};
use crate::log::LOG;

pub(crate) const LOCK: &str = "lock";
pub(crate) const FSTAB: &str = "/etc/fstab";

pub struct LocalStorage {
    /// The control key's group, if it is not to be the process's own.
    pub control_group: Option<u32>,
    /// The table of the file systems that should be mounted, unless it is to be ignored.
    pub fstab: Option<PathBuf>,
}

impl Storage for LocalStorage {
    fn attach(&self, path: &Path) -> io::Result<Option<Box<dyn Directory>>> {
        if let Some(fstab) = &self.fstab
            && let Some(point) = awaited_mount(path, fstab)
        {
            return Err(io::Error::other(format!(
                "{} lists a file system at {}, which is not mounted: mount it, or pass --start-empty",
                fstab.display(),
                point.display()
            )));
        }
        if create_durably(&std::path::absolute(path)?)? {
            fs::set_permissions(path, Permissions::from_mode(0o750))?;
        }
        let handle = fs::File::open(path)?;
        let lock = open_in(&handle, LOCK, OFlags::CREATE)?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Box::new(LocalDirectory {
                handle,
                lock,
                control_group: self.control_group,
            }))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

/// The mount point of a file system that should hold the directory, if that has no log without it.
/// A new state there would lack what is stored, and be hidden when the file system returns.
pub(crate) fn awaited_mount(path: &Path, fstab: &Path) -> Option<PathBuf> {
    croupier_sys::missing_mount(path, fstab).filter(|_| !path.join(LOG).exists())
}

/// Creates a directory and its ancestors so that a power cut does not undo it.
/// Returns whether it was missing.
fn create_durably(path: &Path) -> io::Result<bool> {
    let (false, Some(parent)) = (path.try_exists()?, path.parent()) else {
        return Ok(false);
    };
    create_durably(parent)?;
    match fs::create_dir(path) {
        // Another copy's thread may be creating a common ancestor.
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
        _ => fs::File::open(parent)?.sync_all()?,
    }
    Ok(true)
}

fn open_in(directory: &fs::File, name: &str, flags: OFlags) -> io::Result<fs::File> {
    let flags = flags | OFlags::RDWR | OFlags::CLOEXEC | OFlags::NOFOLLOW;
    Ok(rustix::fs::openat(directory, name, flags, Mode::RUSR | Mode::WUSR)?.into())
}

/// Works through a handle, so that a disk mounted over the path later is never written unread.
struct LocalDirectory {
    handle: fs::File,
    lock: fs::File,
    control_group: Option<u32>,
}

impl LocalDirectory {
    fn let_group_pass(&self, group: u32) -> io::Result<()> {
        let metadata = self.handle.metadata()?;
        let search_bit = if metadata.gid() == group {
            0o010
        } else {
            0o001
        };
        if metadata.mode() & search_bit != 0 {
            return Ok(());
        }
        fchown(&self.handle, None, Some(group))?;
        let mode = metadata.mode() & 0o7707 | 0o050;
        self.handle.set_permissions(Permissions::from_mode(mode))
    }
}

impl Directory for LocalDirectory {
    fn open(&self, name: &str) -> io::Result<Option<Box<dyn File>>> {
        match open_in(&self.handle, name, OFlags::empty()) {
            Ok(file) => Ok(Some(Box::new(file))),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(io::Error::new(error.kind(), format!("{name}: {error}"))),
        }
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        let file = open_in(&self.handle, name, OFlags::CREATE | OFlags::EXCL)?;
        Ok(Box::new(file))
    }

    fn set_readers(&self, name: &str, readers: Readers) -> io::Result<()> {
        let file = open_in(&self.handle, name, OFlags::empty())?;
        if readers == Readers::Owner {
            return file.set_permissions(Permissions::from_mode(0o600));
        }
        if let Some(group) = self.control_group {
            fchown(&file, None, Some(group))
                .and_then(|()| self.let_group_pass(group))
                .map_err(|error| {
                    let text = format!("cannot give {name} to group {group}: {error}");
                    io::Error::new(error.kind(), text)
                })?;
        }
        file.set_permissions(Permissions::from_mode(0o640))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.handle, from, &self.handle, to)?)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        match rustix::fs::unlinkat(&self.handle, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }
}

impl Drop for LocalDirectory {
    fn drop(&mut self) {
        // Closing is not enough while a child process that is being spawned shares the descriptor.
        let _ = self.lock.unlock();
    }
}

impl File for fs::File {
    fn size(&self) -> io::Result<u64> {
        let metadata = self.metadata()?;
        if metadata.nlink() == 0 {
            return Err(io::Error::other("the log was deleted while in use"));
        }
        Ok(metadata.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn keep_room(&self, bytes: u64) -> io::Result<()> {
        keep_room(self, bytes)
    }
}

/// Has up to `bytes` allocated after the end of a file, without changing its size.
pub fn keep_room(file: &std::fs::File, bytes: u64) -> io::Result<()> {
    let metadata = file.metadata()?;
    let kept = (metadata.blocks() * 512).saturating_sub(metadata.len());
    if kept >= bytes / 2 {
        return Ok(());
    }
    // Never more than it leaves: the directory's other files need room too.
    let space = rustix::fs::fstatvfs(file)?;
    let free = space.f_bavail.saturating_mul(space.f_frsize);
    let wanted = bytes.min(kept.saturating_add(free) / 2);
    if wanted > kept {
        #[cfg(target_os = "linux")]
        rustix::fs::fallocate(
            file,
            rustix::fs::FallocateFlags::KEEP_SIZE,
            metadata.len(),
            wanted,
        )?;
    }
    Ok(())
}
