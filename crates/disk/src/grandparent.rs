//! Spares a job that opens many files the walk down their whole paths.
//!
//! An executor's files lie two levels beneath its directory, which is some eight beneath the root.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use croupier_sys::Opener;
use rustix::fs::{Mode, OFlags};

/// The directory two levels above the last file that a job opened.
#[derive(Default)]
pub(crate) struct Grandparent {
    path: Vec<u8>,
    /// From the second file on, since it would not pay for one.
    directory: Option<OwnedFd>,
}

impl Grandparent {
    /// Opens a file that exists, by its absolute path.
    pub(crate) fn open(
        &mut self,
        opener: Opener,
        path: &Path,
        flags: OFlags,
    ) -> io::Result<OwnedFd> {
        let as_path = |bytes| Path::new(OsStr::from_bytes(bytes));
        let whole = path.as_os_str().as_bytes();
        let above = whole.rsplitn(3, |&byte| byte == b'/').nth(2);
        let above = above.unwrap_or_default();
        if above.is_empty() || above != self.path {
            above.clone_into(&mut self.path);
            self.directory = None;
            return opener.open(path, flags, Mode::empty());
        }
        let directory = match &mut self.directory {
            Some(directory) => directory,
            none => none.insert(opener.directory(as_path(above))?),
        };
        let rest = as_path(&whole[above.len() + 1..]);
        opener.open_at(directory.as_fd(), rest, flags, Mode::empty())
    }
}
