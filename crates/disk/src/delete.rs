//! Deletion in the background, a slice at a time, never through a link.

use std::ffi::CStr;
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;
use tokio::sync::mpsc;

use crate::{Dir, Io, Op, Tenant};

/// Each level holds a descriptor. Spark makes no directories in its hashed ones.
const MAX_DEPTH: usize = 4;
pub(crate) const LISTING: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY);

type Filter = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// Deletions under way. They go on if this is dropped.
pub struct Deletion {
    /// Each sweep has a clone, and sends on it if it leaves something undone.
    unfinished: mpsc::Sender<()>,
    finished: mpsc::Receiver<()>,
}

impl Default for Deletion {
    fn default() -> Self {
        let (unfinished, finished) = mpsc::channel(1);
        Self {
            unfinished,
            finished,
        }
    }
}

impl Deletion {
    /// Deletes what `is_unwanted` names in the `hashed` subdirectories `00`, `01`, ... of `dir`.
    /// With `prune`, they and `dir` go as well if that leaves them empty.
    pub fn start(&self, dir: &Dir, hashed: u32, prune: bool, is_unwanted: Filter) {
        self.sweep(dir, Some(hashed), prune, is_unwanted);
    }

    /// Deletes `dir` with all that is in it.
    pub fn start_whole(&self, dir: &Dir) {
        self.sweep(dir, None, true, Arc::new(|_| true));
    }

    fn sweep(&self, dir: &Dir, hashed: Option<u32>, prune: bool, is_unwanted: Filter) {
        Sweep {
            dir: dir.clone(),
            next: 0,
            hashed,
            prune,
            is_unwanted,
            has_begun: false,
            has_failed: false,
            unfinished: self.unfinished.clone(),
        }
        .queue();
    }

    /// Resolves when all that was started has ended, and says whether all of it succeeded.
    pub async fn finished(mut self) -> bool {
        drop(self.unfinished);
        let mut has_succeeded = true;
        while self.finished.recv().await.is_some() {
            has_succeeded = false;
        }
        has_succeeded
    }
}

struct Sweep {
    dir: Dir,
    next: u32,
    /// `None` if the files lie in `dir` itself.
    hashed: Option<u32>,
    prune: bool,
    is_unwanted: Filter,
    has_begun: bool,
    has_failed: bool,
    unfinished: mpsc::Sender<()>,
}

impl Drop for Sweep {
    fn drop(&mut self) {
        if self.has_failed || self.next < self.hashed.unwrap_or(1) {
            let _ = self.unfinished.try_send(());
        }
    }
}

impl Sweep {
    fn queue(self) {
        self.dir
            .disk()
            .clone()
            .spawn(Tenant::DELETION, |io| self.run(io));
    }

    fn run(mut self, io: &Io<'_>) {
        if !std::mem::replace(&mut self.has_begun, true)
            && let Ok(dir) = self.dir.join(io, "")
        {
            // A deleted file keeps its space and its pages for as long as it is open.
            io.disk().0.files.close_beneath(&dir, &*self.is_unwanted);
        }
        while self.next < self.hashed.unwrap_or(1) {
            let below = self.hashed.map(|_| format!("{:02x}", self.next));
            match self.clear(io, &below.unwrap_or_default()) {
                Ok(false) => return self.queue(),
                Err(error) if !is_absent(&error) && !self.has_failed => {
                    self.has_failed = true;
                    tracing::warn!("cannot clean {:?}: {error}", self.dir.spelling());
                }
                _ => {}
            }
            self.next += 1;
            if io.slice_is_over() {
                return self.queue();
            }
        }
        if self.prune
            && self.dir.relative().file_name().is_some()
            && let Ok(path) = self.dir.join(io, "")
        {
            remove_if_empty(io, &path);
        }
    }

    /// Returns false if the slice ended first.
    fn clear(&self, io: &Io<'_>, hashed: &str) -> io::Result<bool> {
        let path = self.dir.join(io, hashed)?;
        let opener = io.disk().0.options.opener;
        let directory = io.attempt(Op::List, &path, || {
            opener.open(&path, LISTING, Mode::empty())
        })?;
        let mut first_error = None;
        let mut entries = rustix::fs::Dir::new(directory)?;
        while let Some(entry) = entries.read().transpose()? {
            let name = entry.file_name().to_string_lossy();
            if is_self_or_parent(entry.file_name()) || !(self.is_unwanted)(&name) {
                continue;
            }
            io.note_progress();
            let remove = || Ok(remove_tree(entries.fd()?, entry.file_name(), MAX_DEPTH)?);
            match io.attempt(Op::Unlink, &path.join(&*name), remove) {
                // Only after a success, since the next slice lists the directory from its start.
                Ok(()) if io.slice_is_over() => return Ok(false),
                Err(error) if !is_absent(&error) => first_error = first_error.or(Some(error)),
                _ => {}
            }
        }
        if self.prune {
            remove_if_empty(io, &path);
        }
        first_error.map_or(Ok(true), Err)
    }
}

fn remove_tree(parent: BorrowedFd<'_>, name: &CStr, depth: usize) -> Result<(), Errno> {
    match rustix::fs::unlinkat(parent, name, AtFlags::empty()) {
        Err(Errno::ISDIR) if depth > 0 => {}
        other => return other,
    }
    let flags = LISTING | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let directory = rustix::fs::openat(parent, name, flags, Mode::empty())?;
    let mut entries = rustix::fs::Dir::new(directory)?;
    while let Some(entry) = entries.read().transpose()? {
        if !is_self_or_parent(entry.file_name()) {
            remove_tree(entries.fd()?, entry.file_name(), depth - 1)?;
        }
    }
    rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR)
}

fn remove_if_empty(io: &Io<'_>, path: &Path) {
    if let (Some(Ok(parent)), Some(name)) =
        (path.parent().map(|up| io.directory(up)), path.file_name())
    {
        // It fails, as it should, where something that is not ours is left.
        let _ = rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR);
    }
}

pub(crate) fn is_self_or_parent(name: &CStr) -> bool {
    name == c"." || name == c".."
}

pub(crate) fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}
