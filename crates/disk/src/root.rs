//! The configured roots, and the directories beneath them.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use croupier_sys::Opener;
use parking_lot::RwLock;

use crate::{Disk, DiskHealth, Io, Op, Space};

/// The reasons why a root has failed, as bits.
const UNREACHABLE: u8 = 1;
const WITHDRAWN: u8 = 2;

/// Where a root really is. The operator chose its path, so links in that are followed.
#[derive(Clone)]
pub(crate) struct Mount {
    path: PathBuf,
    pub(crate) device: u64,
    mark: MountMark,
    space: Option<Space>,
}

/// Differs when another file system or directory is at a root's path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct MountMark {
    lasting: u64,
    /// The same, but on XFS, where it follows the device's number. The first release stored it.
    by_number: u64,
}

impl MountMark {
    /// What to store of it. Never 0.
    pub fn value(self) -> u64 {
        self.lasting
    }

    /// Whether `stored` was taken from this mount.
    pub fn is(self, stored: u64) -> bool {
        stored == self.lasting || stored == self.by_number
    }
}

impl Mount {
    pub(crate) fn find(root: &Path, opener: Opener) -> io::Result<Self> {
        let path = fs::canonicalize(root)?;
        let directory = File::from(opener.directory(&path)?);
        let metadata = directory.metadata()?;
        let mark = |id: u64| (id ^ metadata.ino().rotate_left(32)).max(1);
        let by_number = mark(croupier_sys::filesystem_id(&directory)?);
        let lasting = croupier_sys::xfs_id(&directory).map_or(by_number, mark);
        Ok(Self {
            space: Space::of(&path).ok(),
            path,
            device: metadata.dev(),
            mark: MountMark { lasting, by_number },
        })
    }
}

pub(crate) struct Root {
    pub(crate) configured: PathBuf,
    pub(crate) disk: Disk,
    /// As last seen; `None` until it has been seen.
    mount: RwLock<Option<Mount>>,
    failures: AtomicU8,
}

impl Root {
    pub(crate) fn new(configured: PathBuf, disk: Disk, mount: Option<Mount>) -> Arc<Self> {
        let root = Self {
            configured,
            disk,
            failures: 0.into(),
            mount: mount.clone().into(),
        };
        root.disk.0.reports.roots.fetch_add(1, Relaxed);
        root.set_failure(UNREACHABLE, mount.is_none());
        Arc::new(root)
    }

    /// What is left of `path` below this root, under either of the root's spellings.
    pub(crate) fn strip<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let by_real_path = || path.strip_prefix(&self.mount.read().as_ref()?.path).ok();
        path.strip_prefix(&self.configured)
            .ok()
            .or_else(by_real_path)
    }

    pub(crate) fn probe(&self, io: &Io<'_>) -> io::Result<Mount> {
        let find = || Mount::find(&self.configured, self.disk.0.options.opener);
        let found = io.attempt(Op::Probe, &self.configured, find);
        match &found {
            Ok(mount) => *self.mount.write() = Some(mount.clone()),
            Err(error) if error.kind() == ErrorKind::ResourceBusy => return found,
            Err(error) if !self.has_failed() => {
                tracing::warn!("cannot open {}: {error}", self.configured.display());
            }
            Err(_) => {}
        }
        self.set_failure(UNREACHABLE, found.is_err());
        found
    }

    /// As last seen.
    pub(crate) fn space(&self) -> Option<Space> {
        self.mount.read().as_ref()?.space
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failures.load(Relaxed) != 0
    }

    fn set_failure(&self, reason: u8, applies: bool) {
        let changed = |old: u8| if applies { old | reason } else { old & !reason };
        let (Ok(old) | Err(old)) =
            (self.failures).fetch_update(Relaxed, Relaxed, |old| Some(changed(old)));
        let count = &self.disk.0.reports.failed_roots;
        match (old != 0, changed(old) != 0) {
            (false, true) => count.fetch_add(1, Relaxed),
            (true, false) => count.fetch_sub(1, Relaxed),
            _ => 0,
        };
    }
}

/// A directory beneath a root, known by its spelling alone: making one touches no disk.
#[derive(Clone)]
pub struct Dir {
    root: Arc<Root>,
    relative: Arc<Path>,
}

impl Dir {
    pub(crate) fn new(root: Arc<Root>, relative: &Path) -> Option<Self> {
        let names = relative.components().map(|component| match component {
            Component::Normal(name) if !name.as_encoded_bytes().contains(&0) => Some(name),
            _ => None,
        });
        Some(Self {
            root,
            relative: names.collect::<Option<PathBuf>>()?.into(),
        })
    }

    /// The disk it lies on.
    pub fn disk(&self) -> &Disk {
        &self.root.disk
    }

    /// The condition of its root and of the device, whatever has become of other roots there.
    pub fn health(&self) -> DiskHealth {
        match self.disk().0.reports.device_health() {
            DiskHealth::Healthy if self.root.has_failed() => DiskHealth::Failed,
            other => other,
        }
    }

    /// Has its root reported as failed, for a reason that a probe cannot see, or ends that.
    pub fn set_withdrawn(&self, is_withdrawn: bool) {
        self.root.set_failure(WITHDRAWN, is_withdrawn);
    }

    /// The directory of this name in it, unless the name leads elsewhere.
    pub fn child(&self, name: &str) -> Option<Self> {
        Self::new(self.root.clone(), &self.relative.join(name))
    }

    /// Its path below the root; empty for the root itself.
    pub fn relative(&self) -> &Path {
        &self.relative
    }

    /// Its path, spelled the same however it was given.
    pub fn spelling(&self) -> PathBuf {
        self.root.configured.join(&self.relative)
    }

    /// Tells what is mounted at its root from anything mounted there at another time; 0 if unknown.
    pub fn mount_mark(&self) -> u64 {
        self.root
            .mount
            .read()
            .as_ref()
            .map_or(0, |mount| mount.mark.value())
    }

    /// The path of something in it. The caller has made `name` free of `..`.
    pub fn join(&self, io: &Io<'_>, name: &str) -> io::Result<PathBuf> {
        let below = |root: &Path| {
            let parts = [root, &self.relative, name.as_ref()];
            let bytes = parts.iter().map(|part| part.as_os_str().len() + 1).sum();
            let mut path = PathBuf::with_capacity(bytes);
            path.extend(
                parts
                    .into_iter()
                    .filter(|part| !part.as_os_str().is_empty()),
            );
            path
        };
        if let Some(mount) = &*self.root.mount.read() {
            return Ok(below(&mount.path));
        }
        Ok(below(&self.root.probe(io)?.path))
    }

    /// Has it [reported](crate::DiskStatus::unreadable) if this process may not look into it.
    pub fn check_access(&self, io: &Io<'_>) {
        // Looking up any name needs the right, whether or not the name is there.
        if let Ok(path) = self.join(io, "00") {
            io.disk().0.denials.check_directory(io, path);
        }
    }

    /// Ends the reports about what is in it, once nobody needs that.
    pub fn forget_denials(&self) {
        if let Some(mount) = &*self.root.mount.read() {
            (self.disk().0.denials).forget_beneath(&mount.path.join(&self.relative));
        }
    }

    /// Whether it exists, and the [mark](Self::mount_mark) of the mount that was asked.
    pub fn exists(&self, io: &Io<'_>) -> io::Result<(bool, MountMark)> {
        let mark = self.root.probe(io)?.mark;
        let path = self.join(io, "")?;
        let exists = match io.attempt(Op::Stat, &path, || io.directory(&path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => false,
            other => other.map(|_| true)?,
        };
        if self.root.probe(io)?.mark != mark {
            return Err(io::Error::other("the mount changed meanwhile"));
        }
        Ok((exists, mark))
    }
}
