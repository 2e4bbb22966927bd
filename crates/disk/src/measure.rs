//! Adds up the sizes of files, a slice at a time, never through a link.

use std::io;
use std::time::Duration;

use rustix::fs::{AtFlags, FileType, Mode, OFlags};

use crate::delete::{LISTING, is_absent, is_self_or_parent};
use crate::{Dir, Io, Op};

/// The walk of a directory and of those directly in it, which is where Spark hashes its files to.
pub struct Measurement {
    dir: Dir,
    /// The listing of `dir`, and then that of a directory in it.
    listings: Vec<rustix::fs::Dir>,
    /// The size of the files so far.
    pub bytes: u64,
    /// How long it has kept a disk thread since this was last taken.
    pub effort: Duration,
}

impl Measurement {
    /// Touches no disk.
    pub fn new(dir: Dir) -> Self {
        Self {
            dir,
            listings: Vec::new(),
            bytes: 0,
            effort: Duration::ZERO,
        }
    }

    /// Goes on for one slice, and returns whether it is complete. What is deleted meanwhile counts
    /// as empty. Unless it is to go on, it holds no descriptor afterwards.
    pub fn advance(&mut self, io: &Io<'_>) -> io::Result<bool> {
        let outcome = self.walk(io);
        self.effort += io.started().elapsed();
        if outcome.is_err() {
            self.listings.clear();
        }
        outcome
    }

    fn walk(&mut self, io: &Io<'_>) -> io::Result<bool> {
        let (path, opener) = (self.dir.join(io, "")?, io.disk().0.options.opener);
        if self.listings.is_empty() {
            let open = || opener.open(&path, LISTING, Mode::empty());
            if let Some(directory) = if_present(io.attempt(Op::List, &path, open))? {
                self.listings.push(rustix::fs::Dir::new(directory)?);
            }
        }
        loop {
            let is_top = self.listings.len() == 1;
            let Some(listing) = self.listings.last_mut() else {
                return Ok(true);
            };
            let next = io.observe(listing.read().transpose().map_err(Into::into));
            let Some(entry) = if_present(next)?.flatten() else {
                self.listings.pop();
                continue;
            };
            let (parent, name) = (listing.fd()?, entry.file_name());
            if is_self_or_parent(name) {
                continue;
            }
            let stat = || Ok(rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?);
            let found = if_present(io.attempt(Op::Stat, &path, stat))?;
            match found.map(|stat| (FileType::from_raw_mode(stat.st_mode), stat.st_size)) {
                Some((FileType::RegularFile, size)) => {
                    self.bytes = self.bytes.saturating_add(size as u64);
                }
                Some((FileType::Directory, _)) if is_top => {
                    let flags = LISTING | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                    let open = || Ok(rustix::fs::openat(parent, name, flags, Mode::empty())?);
                    if let Some(directory) = if_present(io.attempt(Op::List, &path, open))? {
                        self.listings.push(rustix::fs::Dir::new(directory)?);
                    }
                }
                _ => {}
            }
            if io.slice_is_over() {
                return Ok(false);
            }
        }
    }
}

fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if is_absent(&error) => Ok(None),
        other => other.map(Some),
    }
}
