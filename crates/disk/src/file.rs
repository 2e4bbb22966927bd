use std::fs::{File, Metadata};
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use rustix::io::{pwritev, retry_on_intr};

use crate::open_files::Descriptors;
use crate::{Io, Op};

const SCAN_BYTES: u64 = 64 << 10;
/// Longer writes and syncs are done in steps, so that a slow disk shows its progress.
const STEP_BYTES: usize = 4 << 20;

/// What tells a file's content from what the same path held before or after.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    /// Its inode number.
    pub inode: u64,
    /// Its length.
    pub size: u64,
    modified_nanos: i64,
}

impl Identity {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        let seconds_as_nanos = metadata.mtime().wrapping_mul(1_000_000_000);
        Self {
            inode: metadata.ino(),
            size: metadata.len(),
            modified_nanos: seconds_as_nanos.wrapping_add(metadata.mtime_nsec()),
        }
    }

    /// When it was last written.
    pub fn modified(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.modified_nanos.max(0) as u64)
    }
}

/// An open regular file. Any thread may drop it; only its disk's threads close it.
pub struct OpenFile {
    /// `None` only during the drop.
    file: Option<File>,
    path: PathBuf,
    identity: Identity,
    can_send: OnceLock<bool>,
    descriptors: Arc<Descriptors>,
}

impl OpenFile {
    pub(crate) fn new(
        file: File,
        path: PathBuf,
        descriptors: Arc<Descriptors>,
    ) -> io::Result<Self> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "not a regular file",
            ));
        }
        descriptors.count_open();
        let identity = Identity::of(&metadata);
        Ok(Self {
            file: Some(file),
            path,
            identity,
            can_send: OnceLock::new(),
            descriptors,
        })
    }

    pub(crate) fn file(&self) -> &File {
        self.file.as_ref().expect("it is taken only by the drop")
    }

    /// Where it was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What it was when it was opened.
    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// Whether its path still leads to it, unchanged.
    pub fn is_current(&self, io: &Io<'_>) -> bool {
        io.identity(&self.path)
            .is_ok_and(|now| now == self.identity)
    }

    /// Appends exactly these bytes to `buffer`.
    pub fn read(&self, io: &Io<'_>, range: Range<u64>, buffer: &mut Vec<u8>) -> io::Result<()> {
        let len = (range.end - range.start) as usize;
        io.read(&self.path, range.clone(), || {
            croupier_sys::append_at(self.file(), range.start, len, buffer)
        })
    }

    /// Shows `visit` a range of any size, in pieces that are multiples of 8 bytes but for the last.
    pub fn scan(
        &self,
        io: &Io<'_>,
        range: Range<u64>,
        mut visit: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        let mut piece = Vec::new();
        self.announce(io, &range);
        for start in range.clone().step_by(SCAN_BYTES as usize) {
            piece.clear();
            self.read(io, start..range.end.min(start + SCAN_BYTES), &mut piece)?;
            visit(&piece);
        }
        Ok(())
    }

    /// Returns once the range is in the page cache.
    pub fn load(&self, io: &Io<'_>, range: Range<u64>) -> io::Result<()> {
        let len = (range.end - range.start) as usize;
        self.announce(io, &range);
        io.read(&self.path, range.clone(), || {
            io.disk().0.loader.load(self.file(), range.start, len)
        })
    }

    /// Has the device start on a range that will be read soon.
    pub fn will_need(&self, io: &Io<'_>, range: Range<u64>) {
        let step = io.disk().0.device.largest_hint;
        for start in range.clone().step_by(step as usize) {
            croupier_sys::advise_will_need(self.file(), start, step.min(range.end - start));
        }
    }

    /// For a range that is about to be read in pieces, each of which could cost a seek.
    pub(crate) fn announce(&self, io: &Io<'_>, range: &Range<u64>) {
        if range.end - range.start > SCAN_BYTES && io.disk().is_seeking() {
            self.will_need(
                io,
                range.start..range.end.min(range.start + STEP_BYTES as u64),
            );
        }
    }

    /// Whether a range is known to be in the page cache. Of other users' files it is never known.
    pub(crate) fn is_resident(&self, io: &Io<'_>, range: Range<u64>) -> bool {
        let shared = &io.disk().0;
        let faults = shared.options.faults.as_ref();
        let injected = faults.and_then(|faults| faults.is_resident(&self.path, range.clone()));
        injected.unwrap_or_else(|| {
            !shared.has_foreign_files.load(Relaxed) && croupier_sys::is_resident(self.file(), range)
        })
    }

    /// Returns once the device is through with a range that it was [given](Self::will_need).
    /// Touching every page would make the kernel keep them as if they were in demand.
    pub(crate) fn wait_for(&self, io: &Io<'_>, range: &Range<u64>) {
        // The last page may have come earlier, with the next range.
        let places = [range.start.midpoint(range.end - 1), range.end - 1];
        let touch = |&offset| self.file().read_at(&mut [0], offset).map(drop);
        // The range's reader will meet the error again, and report it.
        let _ = io.attempt(Op::Read, &self.path, || places.iter().try_for_each(touch));
    }

    /// Writes all of `bytes`.
    pub fn write(&self, io: &Io<'_>, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut steps = (offset..).step_by(STEP_BYTES).zip(bytes.chunks(STEP_BYTES));
        steps.try_for_each(|(offset, bytes)| self.write_step(io, offset, bytes))
    }

    fn write_step(&self, io: &Io<'_>, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if let Err(injected) = io.inject(Op::Write, &self.path) {
            self.file()
                .write_all_at(&bytes[..bytes.len() / 2], offset)?;
            return Err(injected);
        }
        io.observe(self.file().write_all_at(bytes, offset))
    }

    /// Writes all of `slices`, one after the other, in as few calls as it takes.
    pub fn write_all_of(
        &self,
        io: &Io<'_>,
        mut offset: u64,
        mut slices: &mut [IoSlice<'_>],
    ) -> io::Result<()> {
        if let Err(injected) = io.inject(Op::Write, &self.path) {
            let first = slices
                .first()
                .map_or(&[][..], |first| &first[..first.len() / 2]);
            self.file().write_all_at(first, offset)?;
            return Err(injected);
        }
        // It also passes over empty slices, so that writing nothing means an error.
        IoSlice::advance_slices(&mut slices, 0);
        while !slices.is_empty() {
            let written = retry_on_intr(|| pwritev(self.file(), slices, offset));
            match io.observe(written.map_err(Into::into))? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                count => {
                    IoSlice::advance_slices(&mut slices, count);
                    offset += count as u64;
                }
            }
        }
        Ok(())
    }

    /// Cuts the file to `len` bytes.
    pub fn truncate(&self, io: &Io<'_>, len: u64) -> io::Result<()> {
        io.attempt(Op::Truncate, &self.path, || self.file().set_len(len))
    }

    /// Makes its content survive a power cut. Never tried twice: after a failure the kernel has
    /// dropped the pages, and a second call would report success.
    ///
    /// It vouches only for what was written through this descriptor. The kernel forgets a failed
    /// write-back when it evicts a closed file's inode, so what was written before a
    /// [`reopen`](Io::reopen) has to be read back afterwards and checked.
    pub fn sync(&self, io: &Io<'_>) -> io::Result<()> {
        let (size, step) = (self.file().metadata()?.len(), STEP_BYTES as u64);
        for offset in (0..size.saturating_sub(step)).step_by(STEP_BYTES) {
            io.inject(Op::Sync, &self.path)?;
            io.observe(croupier_sys::write_back(self.file(), offset, step))?;
        }
        io.inject(Op::Sync, &self.path)?;
        io.observe(self.file().sync_data())
    }

    /// Whether [`Pinned::send`] works on its file system.
    pub fn can_send(&self, _: &Io<'_>) -> bool {
        *self
            .can_send
            .get_or_init(|| croupier_sys::can_send_file(self.file()))
    }

    /// Keeps it open for as long as a peer takes to read, if the disk can spare the descriptor.
    pub fn pin(self: &Arc<Self>) -> Option<Pinned> {
        self.descriptors.try_pin().then(|| Pinned(self.clone()))
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        if let Some(file) = self.file.take() {
            self.descriptors.close(file);
        }
    }
}

/// A file that a reply holds open.
pub struct Pinned(Arc<OpenFile>);

impl Pinned {
    /// The file.
    pub fn file(&self) -> &Arc<OpenFile> {
        &self.0
    }

    /// Sends some of a range that was just loaded, so that the caller does not wait for the device.
    pub fn send(&self, socket: BorrowedFd<'_>, range: Range<u64>) -> io::Result<usize> {
        let len = (range.end - range.start) as usize;
        croupier_sys::send_file(socket, self.0.file(), range.start, len)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.0.descriptors.unpin();
    }
}
