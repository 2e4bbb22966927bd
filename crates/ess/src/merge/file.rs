//! One of a partition's files, as its disk's threads write it.

use std::io::{self, ErrorKind, IoSlice};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use croupier_base::budget::Lease;
use croupier_disk::{FileKey, Io, OpenFile};

use crate::blocks::Sums;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Data,
    Meta,
    Index,
    Sums,
}

impl Kind {
    pub(super) const ALL: [Self; 4] = [Self::Data, Self::Meta, Self::Index, Self::Sums];

    pub(super) fn suffix(self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::Meta => "meta",
            Self::Index => "index",
            Self::Sums => Sums::SUFFIX,
        }
    }
}

/// Bytes and their place in the data file.
pub(super) struct Piece {
    pub(super) offset: u64,
    pub(super) bytes: Vec<u8>,
    pub(super) lease: Lease,
}

impl Piece {
    /// Its allocation, and its slots in two queues that grow by doubling.
    pub(super) const OVERHEAD: usize = 192;

    fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }
}

/// It holds no descriptor. The disk's cache keeps a data file open while it has room.
pub(super) struct MergedFile {
    serial: u64,
    /// `None` while it does not exist.
    inode: Option<u64>,
    /// The end of what has been appended.
    len: u64,
}

impl MergedFile {
    pub(super) fn new() -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        Self {
            serial: SERIALS.fetch_add(1, Relaxed),
            inode: None,
            len: 0,
        }
    }

    /// Makes it, empty. What is in its way stays until the first write, since that may be the file
    /// of a merge that has started again.
    pub(super) fn create_ahead(&mut self, io: &Io<'_>, path: PathBuf) -> io::Result<()> {
        if self.inode.is_none() {
            self.inode = Some(io.create_new(path)?.identity().inode);
        }
        Ok(())
    }

    /// For one of many writes.
    pub(super) fn open_cached(
        &mut self,
        io: &Io<'_>,
        path: impl FnOnce() -> io::Result<PathBuf>,
    ) -> io::Result<Arc<OpenFile>> {
        io.cached(self.key(), || self.open(io, path()?))
    }

    /// For the last write. It sees that the path still leads to all that was written.
    pub(super) fn open_afresh(&mut self, io: &Io<'_>, path: PathBuf) -> io::Result<OpenFile> {
        io.forget(&self.key());
        self.open(io, path)
    }

    /// In order, so that a later piece overwrites what a broken-off block left.
    pub(super) fn write(
        &mut self,
        io: &Io<'_>,
        file: &OpenFile,
        pieces: &[Piece],
    ) -> io::Result<()> {
        for run in pieces.chunk_by(|a, b| a.end() == b.offset) {
            let mut slices: Vec<_> = run.iter().map(|piece| IoSlice::new(&piece.bytes)).collect();
            file.write_all_of(io, run[0].offset, &mut slices)?;
            self.len = self.len.max(run[run.len() - 1].end());
        }
        Ok(())
    }

    /// Cuts off what follows the whole blocks, which end at `len`.
    pub(super) fn cut(&self, io: &Io<'_>, file: &OpenFile, len: u64) -> io::Result<()> {
        if self.len.max(file.identity().size) > len {
            file.truncate(io, len)?;
        }
        Ok(())
    }

    /// Gives it all of its content, in a new file unless the one that was made for it is as it was.
    pub(super) fn write_whole(
        &mut self,
        io: &Io<'_>,
        path: PathBuf,
        content: &[u8],
    ) -> io::Result<()> {
        let made = self.inode.map(|inode| io.reopen(path.clone(), inode));
        let file = match made {
            Some(Ok(file)) if file.identity().size == 0 => file,
            _ => io.create(path)?,
        };
        self.inode = Some(file.identity().inode);
        file.write(io, 0, content)
    }

    pub(super) fn remove(
        &mut self,
        io: &Io<'_>,
        path: impl FnOnce() -> io::Result<PathBuf>,
    ) -> io::Result<()> {
        let Some(inode) = self.inode.take() else {
            return Ok(());
        };
        io.forget(&self.key());
        let path = path()?;
        // A later merge may have the name by now.
        if io.identity(&path)?.inode == inode {
            io.remove(&path)?;
        }
        Ok(())
    }

    fn open(&mut self, io: &Io<'_>, path: PathBuf) -> io::Result<OpenFile> {
        let file = match self.inode {
            Some(inode) => io.reopen(path, inode),
            None => io.create(path),
        }?;
        self.inode = Some(file.identity().inode);
        if file.identity().size < self.len {
            let cause = "the file was cut short";
            return Err(io::Error::new(ErrorKind::InvalidData, cause));
        }
        Ok(file)
    }

    fn key(&self) -> FileKey {
        [u64::MAX, self.serial, 0]
    }
}
