//! A few pipes that carry cached pages from the disks' threads to the sockets.
//!
//! They spare a second walk over the page cache, and many small sends. Nothing waits for one: when
//! all are taken, ranges go by `sendfile`, or under a cipher are copied by the disks' threads.

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use croupier_sys::PagePipe;
use parking_lot::Mutex;

use crate::{Io, OpenFile};

/// Under half of a user's default quota, which Spark's processes may share with us.
const MOST_PIPES: usize = 24;
const DESCRIPTORS_PER_PIPE: usize = 64;

pub(crate) struct Pipes(Mutex<Stock>);

struct Stock {
    idle: Vec<PagePipe>,
    unmade: usize,
}

impl Pipes {
    /// They take a thirty-second as many descriptors as the files get, from the process's reserve.
    pub(crate) fn new(file_descriptors: usize) -> Arc<Self> {
        let unmade = MOST_PIPES.min(file_descriptors / DESCRIPTORS_PER_PIPE);
        Arc::new(Self(Mutex::new(Stock {
            idle: Vec::new(),
            unmade,
        })))
    }

    pub(crate) fn take(self: &Arc<Self>) -> Option<Pipe> {
        let mut stock = self.0.lock();
        let pipe = match stock.idle.pop() {
            Some(pipe) => pipe,
            None => {
                // One that the kernel refuses is not asked for again.
                stock.unmade = stock.unmade.checked_sub(1)?;
                drop(stock);
                PagePipe::new().ok()?
            }
        };
        Some(Pipe {
            pipe: Some(pipe),
            held: 0,
            home: self.clone(),
        })
    }
}

/// A borrowed pipe.
pub struct Pipe {
    /// `None` only during the drop.
    pipe: Option<PagePipe>,
    held: usize,
    home: Arc<Pipes>,
}

impl Pipe {
    /// What it holds at most, in whole pages.
    pub const BYTES: usize = PagePipe::BYTES;

    /// The bytes in it.
    pub fn held(&self) -> usize {
        self.held
    }

    /// Copies in as much of `bytes` as fits.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.pipe().write(bytes)?;
        self.held += count;
        Ok(count)
    }

    /// Moves up to `len` bytes here from `other`, without a copy.
    pub fn take_from(&mut self, other: &mut Self, len: usize) -> io::Result<usize> {
        let count = self.pipe().take_from(other.pipe(), len)?;
        self.held += count;
        other.held -= count;
        Ok(count)
    }

    /// Copies out up to `len` bytes, and never waits for a device.
    pub fn read(&mut self, len: usize) -> io::Result<Vec<u8>> {
        let bytes = self.pipe().read(len)?;
        self.held -= bytes.len();
        Ok(bytes)
    }

    /// Adds as much of a range as fits, once it is in the page cache. Returns where that ends.
    pub fn load(&mut self, io: &Io<'_>, file: &OpenFile, mut range: Range<u64>) -> io::Result<u64> {
        file.announce(io, &range);
        io.read(file.path(), range.clone(), || {
            while !range.is_empty() {
                let len = (range.end - range.start).min(Self::BYTES as u64) as usize;
                match self.pipe().load(file.file(), range.start, len)? {
                    0 => break,
                    count => {
                        self.held += count;
                        range.start += count as u64;
                    }
                }
            }
            Ok(range.start)
        })
    }

    /// Sends up to `len` bytes, and never waits for a device. `more` says that more follows at once.
    pub fn send(&mut self, socket: BorrowedFd<'_>, len: usize, more: bool) -> io::Result<usize> {
        let sent = self.pipe().send(socket, len, more)?;
        self.held -= sent;
        Ok(sent)
    }

    fn pipe(&self) -> &PagePipe {
        self.pipe.as_ref().expect("it is taken only by the drop")
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        // What is left in it must never reach another peer.
        let empty = self.pipe.take().filter(|_| self.held == 0);
        let mut stock = self.home.0.lock();
        match empty {
            Some(pipe) => stock.idle.push(pipe),
            None => stock.unmade += 1,
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::Read;
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn pipes_are_bounded_and_one_s_leftovers_reach_nobody() {
        let pipes = Pipes::new(DESCRIPTORS_PER_PIPE);
        let mut first = pipes.take().unwrap();
        assert!(pipes.take().is_none());
        first.write(b"secret").unwrap();
        drop(first);

        let (ours, mut theirs) = UnixStream::pair().unwrap();
        let mut second = pipes.take().unwrap();
        second.write(b"public").unwrap();
        assert_eq!(second.send(ours.as_fd(), 100, false).unwrap(), 6);
        drop(ours);
        let mut received = String::new();
        theirs.read_to_string(&mut received).unwrap();
        assert_eq!(received, "public");
    }

    #[test]
    fn pipes_that_share_a_page_each_have_only_their_own_bytes() {
        let pipes = Pipes::new(3 * DESCRIPTORS_PER_PIPE);
        let [mut shared, mut first, mut second] = [(); 3].map(|()| pipes.take().unwrap());
        shared.write(b"onetworest").unwrap();
        assert_eq!(first.take_from(&mut shared, 3).unwrap(), 3);
        assert_eq!(second.take_from(&mut shared, 3).unwrap(), 3);
        first.write(b"!").unwrap();
        let drain = |pipe: &mut Pipe| {
            let bytes = pipe.read(100).unwrap();
            assert_eq!(pipe.held(), 0);
            String::from_utf8(bytes).unwrap()
        };
        assert_eq!(drain(&mut shared), "rest");
        shared.write(b"for another peer").unwrap();
        assert_eq!([drain(&mut first), drain(&mut second)], ["one!", "two"]);
    }
}
