use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Component, Path};

use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;

/// Passing through a directory must not need the right to list it, as on secure YARN.
#[cfg(target_os = "linux")]
const PASS_THROUGH: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const PASS_THROUGH: OFlags = OFlags::RDONLY;

/// Keeps reads from updating a file's access time, which costs a write. Only its owner may ask.
#[cfg(target_os = "linux")]
pub const KEEP_ACCESS_TIME: OFlags = OFlags::NOATIME;
/// Only Linux has it.
#[cfg(not(target_os = "linux"))]
pub const KEEP_ACCESS_TIME: OFlags = OFlags::empty();

/// Opens paths without following a link in any component.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opener {
    /// One `openat2` call, from Linux 5.6.
    #[cfg(target_os = "linux")]
    Openat2,
    /// One `openat` call per component.
    Walk,
}

impl Opener {
    /// The fastest way that this kernel and its system call filter allow.
    pub fn detect() -> Self {
        #[cfg(target_os = "linux")]
        if Self::Openat2.directory(Path::new("/")).is_ok() {
            return Self::Openat2;
        }
        Self::Walk
    }

    /// Opens a directory only to name files relative to it.
    pub fn directory(self, path: &Path) -> io::Result<OwnedFd> {
        self.open(path, PASS_THROUGH | OFlags::DIRECTORY, Mode::empty())
    }

    /// Opens `path`, which the caller has made free of `..`. A link gives `ELOOP` or `ENOTDIR`.
    pub fn open(self, path: &Path, flags: OFlags, mode: Mode) -> io::Result<OwnedFd> {
        self.open_at(CWD, path, flags, mode)
    }

    /// As [`open`](Self::open), where a relative path begins at `base`.
    pub fn open_at(
        self,
        base: BorrowedFd<'_>,
        path: &Path,
        flags: OFlags,
        mode: Mode,
    ) -> io::Result<OwnedFd> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW;
        Ok(match self {
            #[cfg(target_os = "linux")]
            Self::Openat2 => rustix::fs::openat2(
                base,
                path,
                flags,
                mode,
                rustix::fs::ResolveFlags::NO_SYMLINKS,
            )?,
            Self::Walk => walk(base, path, flags, mode)?,
        })
    }
}

fn walk(base: BorrowedFd<'_>, path: &Path, flags: OFlags, mode: Mode) -> Result<OwnedFd, Errno> {
    let through = PASS_THROUGH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut parent = None::<OwnedFd>;
    for component in path.parent().into_iter().flat_map(Path::components) {
        let (Component::RootDir | Component::Normal(_)) = component else {
            return Err(Errno::INVAL);
        };
        let (from, name) = (
            parent.as_ref().map_or(base, AsFd::as_fd),
            component.as_os_str(),
        );
        parent = Some(rustix::fs::openat(from, name, through, Mode::empty())?);
    }
    let name = path.file_name().unwrap_or(path.as_os_str());
    rustix::fs::openat(parent.as_ref().map_or(base, AsFd::as_fd), name, flags, mode)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn neither_way_follows_a_link() {
        let temp = tempfile::tempdir().unwrap();
        let root = temp.path().canonicalize().unwrap();
        fs::create_dir(root.join("real")).unwrap();
        fs::write(root.join("real/file"), "x").unwrap();
        symlink("real", root.join("dir-link")).unwrap();
        symlink("file", root.join("real/file-link")).unwrap();
        for opener in [Opener::detect(), Opener::Walk] {
            let open = |name| opener.open(&root.join(name), OFlags::RDONLY, Mode::empty());
            assert!(open("real/file").is_ok());
            assert!(open("dir-link/file").is_err());
            assert!(open("real/file-link").is_err());
            let base = opener.directory(&root).unwrap();
            let open_at =
                |name| opener.open_at(base.as_fd(), Path::new(name), OFlags::RDONLY, Mode::empty());
            assert!(open_at("real/file").is_ok());
            assert!(open_at("dir-link/file").is_err());
            assert!(open_at("real/file-link").is_err());
            assert!(opener.directory(&root.join("real")).is_ok());
            assert!(opener.directory(&root.join("dir-link")).is_err());
        }
    }
}
