//! Several replies in one pipe: their headers copied, and their bodies as pages of the cache.

use std::io;
use std::ops::Range;
use std::task::{Context, Poll};

use croupier_base::budget::Lease;
use croupier_disk::{Io, OpenFile, Pipe};
use croupier_net::{Buffer, Closed, Part, Sink, Source, Step};

/// Replies that go to the socket by `splice`, or to a cipher a window at a time.
///
/// A window is copied out only when the socket is ready for it, so it stays in the processor's cache
/// until the kernel has it. One that a disk thread fills ahead of time would be evicted first.
pub struct Piped {
    pipe: Pipe,
    /// What is to be sent. After a failed block the pipe holds more, and takes nothing further.
    len: usize,
    /// An upper bound, since a header and each end of a range take a page of their own.
    slots_used: usize,
    /// Only under a cipher. The lease covers it throughout, so that the replies can always finish.
    window: Option<usize>,
    lease: Lease,
}

impl Piped {
    /// The longest header that is worth copying in.
    pub const HEADER_BYTES: usize = 4 << 10;

    pub fn new(io: &Io<'_>, lease: Lease) -> Option<Self> {
        Some(Self {
            pipe: io.pipe()?,
            len: 0,
            slots_used: 0,
            window: None,
            lease,
        })
    }

    /// Has it yield windows of the lease's size.
    pub fn for_cipher(mut self, window: Lease) -> Self {
        self.window = Some(window.bytes());
        self.lease.absorb(window);
        self
    }

    /// Whether ranges of so many [`slots`] are sure to fit in one pipe.
    pub fn holds(slots: usize) -> bool {
        slots <= Pipe::BYTES / page_size()
    }

    pub fn is_unused(&self) -> bool {
        self.slots_used == 0
    }

    /// Whether all of the range is sure to fit.
    pub fn has_room_for(&self, range: &Range<u64>) -> bool {
        self.pipe.held() == self.len && Self::holds(self.slots_used + slots(range))
    }

    /// Loads `header` and as much of the range as fits, and returns the rest. None of it is sent
    /// unless it is [kept](Self::keep).
    pub fn load(
        &mut self,
        io: &Io<'_>,
        (header, headers): (&[u8], &mut Headers),
        file: &OpenFile,
        range: Range<u64>,
    ) -> io::Result<Range<u64>> {
        self.slots_used += slots(&range);
        if headers.add(header, &mut self.pipe)? < header.len() {
            return Err(io::ErrorKind::WriteZero.into());
        }
        Ok(self.pipe.load(io, file, range.clone())?..range.end)
    }

    pub fn keep(&mut self, lease: Lease) {
        self.len = self.pipe.held();
        self.lease.absorb(lease);
    }

    /// Gives back what a window cannot need. `None` if there is nothing to send.
    pub fn into_part(mut self) -> Option<Part> {
        drop((self.lease).split(self.window.unwrap_or(0).saturating_sub(self.len)));
        (self.len > 0).then(|| Part::Source(Box::new(self)))
    }
}

impl Source for Piped {
    fn remaining(&self) -> u64 {
        self.len as u64
    }

    fn is_ready(&self) -> bool {
        true
    }

    fn poll_step(&mut self, _: &mut Context<'_>, sink: Sink<'_>) -> Poll<Result<Step, Closed>> {
        if let Some(window) = self.window {
            let bytes = self.pipe.read(self.len.min(window))?;
            self.len -= bytes.len();
            // The last window outlives the pipe, and takes the lease along.
            let lease = self.lease.split(if self.len == 0 { usize::MAX } else { 0 });
            return Poll::Ready(Ok(Step::Loaded(Buffer::new(bytes, lease))));
        }
        let len = self.len.min(sink.most);
        let sent = sink.write(|socket| self.pipe.send(socket, len, sink.more_follows))?;
        self.len -= sent;
        Poll::Ready(Ok(Step::Sent(sent)))
    }
}

/// The headers of the next replies, on one page that their pipes share. A header that is written by
/// itself gets a page of its own, which the kernel has to allocate, clear and account for.
#[derive(Default)]
pub struct Headers {
    pipe: Option<Pipe>,
    /// What was written to the pipe, which still holds the end of it.
    bytes: Vec<u8>,
}

impl Headers {
    /// For fewer, the extra system calls cost more than the pages.
    const FEWEST: usize = 4;

    /// `encode` appends the header of each of `replies`. Without a free pipe it holds none.
    pub fn new<T>(
        io: &Io<'_>,
        replies: impl Iterator<Item = T>,
        encode: impl Fn(T, &mut Vec<u8>),
    ) -> Self {
        let mut bytes = Vec::new();
        let count = replies.map(|reply| encode(reply, &mut bytes)).count();
        let pipe = (count >= Self::FEWEST).then(|| io.pipe()).flatten();
        // A header on two pages would take two slots.
        bytes.truncate(Piped::HEADER_BYTES);
        let pipe = pipe.and_then(|mut pipe| {
            let is_whole = pipe.write(&bytes).is_ok_and(|count| count == bytes.len());
            is_whole.then_some(pipe)
        });
        Self { pipe, bytes }
    }

    /// Adds `header` to `to`, from the page if it is the next one there. Returns how much fitted.
    fn add(&mut self, header: &[u8], to: &mut Pipe) -> io::Result<usize> {
        match &mut self.pipe {
            Some(pipe) if self.bytes[self.bytes.len() - pipe.held()..].starts_with(header) => {
                to.take_from(pipe, header.len())
            }
            _ => to.write(header),
        }
    }
}

impl Drop for Headers {
    fn drop(&mut self) {
        // A pipe that is not empty is closed, and making another costs more than this.
        if let Some(pipe) = self.pipe.as_mut().filter(|pipe| pipe.held() > 0) {
            let _ = pipe.read(pipe.held());
        }
    }
}

/// The most slots of a pipe that a range and its header take.
pub fn slots(range: &Range<u64>) -> usize {
    let page = page_size() as u64;
    (1 + range.end.div_ceil(page) - range.start / page).min(u32::MAX.into()) as usize
}

fn page_size() -> usize {
    rustix::param::page_size()
}
