//! A pipe as a list of pages: filling it waits for the device, and emptying it never does.

use std::fs::File;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::buffer::spare_capacity;
use rustix::io::{Errno, retry_on_intr};

/// A pipe that never blocks on being full.
pub struct PagePipe {
    output: OwnedFd,
    input: OwnedFd,
}

impl PagePipe {
    /// The most that Linux grants without privileges, by default.
    pub const BYTES: usize = 1 << 20;

    /// Copies in as much of `bytes` as fits.
    pub fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        unless_full(retry_on_intr(|| rustix::io::write(&self.input, bytes)))
    }

    /// Copies out up to `len` bytes.
    pub fn read(&self, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(len);
        retry_on_intr(|| rustix::io::read(&self.output, spare_capacity(&mut bytes)))?;
        Ok(bytes)
    }
}

#[cfg(target_os = "linux")]
impl PagePipe {
    /// Fails once the user's pipes have their quota, `fs.pipe-user-pages-soft`.
    pub fn new() -> io::Result<Self> {
        use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};
        let (output, input) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        fcntl_setpipe_size(&input, Self::BYTES)?;
        Ok(Self { output, input })
    }

    /// Adds references to the pages of up to `len` bytes of `file`, or returns 0 if it is full.
    pub fn load(&self, file: &File, offset: u64, len: usize) -> io::Result<usize> {
        use rustix::pipe::{SpliceFlags, splice};
        let load = || {
            splice(
                file,
                Some(&mut { offset }),
                &self.input,
                None,
                len,
                SpliceFlags::NONBLOCK,
            )
        };
        match retry_on_intr(load) {
            Ok(0) if len > 0 => Err(io::ErrorKind::UnexpectedEof.into()),
            other => unless_full(other),
        }
    }

    /// Moves up to `len` bytes here from `other`, as references to its pages.
    pub fn take_from(&self, other: &Self, len: usize) -> io::Result<usize> {
        use rustix::pipe::{SpliceFlags, splice};
        let flags = SpliceFlags::NONBLOCK;
        unless_full(retry_on_intr(|| {
            splice(&other.output, None, &self.input, None, len, flags)
        }))
    }

    /// Moves up to `len` bytes to a socket. `more` says that more follows at once.
    pub fn send(&self, socket: BorrowedFd<'_>, len: usize, more: bool) -> io::Result<usize> {
        use rustix::pipe::{SpliceFlags, splice};
        let mut flags = SpliceFlags::NONBLOCK;
        flags.set(SpliceFlags::MORE, more);
        Ok(retry_on_intr(|| {
            splice(&self.output, None, socket, None, len, flags)
        })?)
    }
}

#[cfg(not(target_os = "linux"))]
#[allow(missing_docs, reason = "only Linux has `splice`")]
impl PagePipe {
    pub fn new() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn load(&self, _: &File, _: u64, _: usize) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn take_from(&self, _: &Self, _: usize) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn send(&self, _: BorrowedFd<'_>, _: usize, _: bool) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

fn unless_full(outcome: Result<usize, Errno>) -> io::Result<usize> {
    match outcome {
        Err(Errno::AGAIN) => Ok(0),
        other => Ok(other?),
    }
}
