//! File ranges in a reply. A disk thread keeps a window ahead of the socket.

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use croupier_base::budget::Lease;
use croupier_disk::{Disk, Identity, Io, OpenFile, Pinned, Task, Tenant};
use croupier_net::{Buffer, Closed, Sink, Source, Step};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::scattered::{PinnedExtents, Scattered};
use crate::{Absent, Hold, Recall};

/// Pages that were loaded longer ago may have been evicted, and sending them would block.
const RESIDENT_FOR: Duration = Duration::from_secs(2);

/// A range that goes from the page cache to the socket without a copy.
pub struct DirectRange {
    pages: Arc<Resident>,
    disk: Disk,
    tenant: Tenant,
    unsent: Range<u64>,
    resident_end: u64,
    /// The older of the two windows that can be resident.
    loaded_at: Instant,
    next: Option<(Range<u64>, Task<io::Result<Instant>>)>,
}

/// What a [`DirectRange`] is a range of.
pub enum Resident {
    File(Pinned),
    Extents(
        PinnedExtents,
        #[expect(dead_code, reason = "it pays for their list")] Lease,
    ),
}

impl Resident {
    fn load(&self, io: &Io<'_>, range: Range<u64>) -> io::Result<()> {
        match self {
            Self::File(pinned) => pinned.file().load(io, range),
            Self::Extents(pinned, _) => pinned.scattered.load(io, range, false).map(drop),
        }
    }

    fn send(&self, socket: BorrowedFd<'_>, range: Range<u64>) -> io::Result<usize> {
        match self {
            Self::File(pinned) => pinned.send(socket, range),
            Self::Extents(pinned, _) => pinned.send(socket, range),
        }
    }
}

impl DirectRange {
    /// How much is loaded at a time. A block up to this size never waits for its disk half sent.
    pub const WINDOW: u64 = 4 << 20;

    /// Loads the first window.
    pub fn load(io: &Io<'_>, tenant: Tenant, file: Pinned, range: Range<u64>) -> io::Result<Self> {
        let pages = Resident::File(file);
        pages.load(io, range.start..range.end.min(range.start + Self::WINDOW))?;
        Ok(Self::loaded(io, tenant, pages, range))
    }

    /// The caller has just loaded the first window.
    pub fn loaded(io: &Io<'_>, tenant: Tenant, pages: Resident, range: Range<u64>) -> Self {
        Self {
            pages: Arc::new(pages),
            disk: io.disk().clone(),
            tenant,
            resident_end: range.end.min(range.start + Self::WINDOW),
            unsent: range,
            loaded_at: Instant::now(),
            next: None,
        }
    }

    /// What can be sent now without waiting for the device.
    fn poll_resident(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Range<u64>>> {
        while !self.is_ready() {
            if self
                .next
                .as_ref()
                .is_none_or(|(window, _)| window.start != self.unsent.start)
            {
                self.load_from(self.unsent.start);
            }
            if let Some((window, task)) = &mut self.next {
                self.loaded_at = ready!(Pin::new(task).poll(cx))??;
                self.resident_end = window.end;
                self.next = None;
            }
        }
        if self.next.is_none() && self.resident_end < self.unsent.end {
            self.load_from(self.resident_end);
        }
        Poll::Ready(Ok(self.unsent.start..self.resident_end))
    }

    fn load_from(&mut self, start: u64) {
        let window = start..self.unsent.end.min(start + Self::WINDOW);
        let (pages, range) = (self.pages.clone(), window.clone());
        let load = move |io: &Io<'_>| pages.load(io, range).map(|()| Instant::now());
        self.next = Some((window, self.disk.run(self.tenant, load)));
    }
}

impl Source for DirectRange {
    fn remaining(&self) -> u64 {
        self.unsent.end - self.unsent.start
    }

    fn is_ready(&self) -> bool {
        self.unsent.start < self.resident_end && self.loaded_at.elapsed() < RESIDENT_FOR
    }

    fn poll_step(&mut self, cx: &mut Context<'_>, sink: Sink<'_>) -> Poll<Result<Step, Closed>> {
        let Range { start, end } = ready!(self.poll_resident(cx)).map_err(unfinished)?;
        let resident = start..end.min(start + sink.most as u64);
        let sent = sink.write(|socket| self.pages.send(socket, resident))?;
        self.unsent.start += sent as u64;
        Poll::Ready(Ok(Step::Sent(sent)))
    }
}

/// A range that passes through memory: for a cipher, or where `sendfile` could block.
pub struct CopiedRange {
    origin: Arc<Origin>,
    disk: Disk,
    tenant: Tenant,
    untaken: Range<u64>,
    window: u64,
    /// For two windows, held throughout, so that a reply that has begun can always finish.
    lease: Lease,
    next: Option<Task<io::Result<Vec<u8>>>>,
    /// In place of `next`, while its bytes come from a remote store. The lock only makes it `Sync`.
    recall: Option<Mutex<Recall>>,
}

/// What a [`CopiedRange`] is a range of.
pub enum Origin {
    Open(Pinned),
    /// Descriptors are short, so it is opened for each window.
    Closed(PathBuf, Identity),
    Extents(Scattered),
}

impl CopiedRange {
    /// The rest of a block, in windows of half the lease.
    pub fn new(
        io: &Io<'_>,
        tenant: Tenant,
        file: &Arc<OpenFile>,
        range: Range<u64>,
        lease: Lease,
    ) -> Self {
        let closed = || Origin::Closed(file.path().to_owned(), file.identity());
        let origin = file.pin().map_or_else(closed, Origin::Open);
        let window = lease.bytes() as u64 / 2;
        Self::of(io.disk(), tenant, origin, (range, window), lease)
    }

    /// `lease` covers two windows.
    pub fn of(
        disk: &Disk,
        tenant: Tenant,
        origin: Origin,
        (range, window): (Range<u64>, u64),
        lease: Lease,
    ) -> Self {
        Self {
            origin: Arc::new(origin),
            disk: disk.clone(),
            tenant,
            untaken: range,
            window: window.max(1),
            lease,
            next: None,
            recall: None,
        }
    }

    fn next_window(&mut self, hold: Hold) -> &mut Task<io::Result<Vec<u8>>> {
        self.next.get_or_insert_with(|| {
            let (origin, start) = (self.origin.clone(), self.untaken.start);
            let window = start..self.untaken.end.min(start + self.window);
            self.disk.run(self.tenant, move |io| {
                let _until_read = hold;
                origin.read(io, window)
            })
        })
    }

    fn poll_window(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Buffer>> {
        let bytes = loop {
            let hold = match &mut self.recall {
                Some(recall) => ready!(recall.get_mut().as_mut().poll(cx))?,
                None => None,
            };
            self.recall = None;
            let read = ready!(Pin::new(self.next_window(hold)).poll(cx))?;
            self.next = None;
            match (read, &*self.origin) {
                (Err(error), Origin::Extents(content)) if Absent::extent(&error).is_some() => {
                    // More would be evicted again before its turn, as this was.
                    let end = self.untaken.end.min(self.untaken.start + 4 * self.window);
                    self.recall =
                        Some(content.recall(self.untaken.start..end).ok_or(error)?.into());
                }
                (read, _) => break read?,
            }
        };
        self.untaken.start += bytes.len() as u64;
        // The last window outlives the range, and takes the lease along.
        let share = if self.untaken.is_empty() {
            usize::MAX
        } else {
            0
        };
        Poll::Ready(Ok(Buffer::new(bytes, self.lease.split(share))))
    }
}

impl Source for CopiedRange {
    fn remaining(&self) -> u64 {
        self.untaken.end - self.untaken.start
    }

    fn is_ready(&self) -> bool {
        false
    }

    fn read_ahead(&mut self) {
        if self.recall.is_none() {
            self.next_window(None);
        }
    }

    fn poll_step(&mut self, cx: &mut Context<'_>, _: Sink<'_>) -> Poll<Result<Step, Closed>> {
        self.poll_window(cx)
            .map_ok(Step::Loaded)
            .map_err(unfinished)
    }
}

impl Origin {
    fn read(&self, io: &Io<'_>, range: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match self {
            Self::Open(pinned) => pinned.file().read(io, range, &mut bytes)?,
            Self::Extents(content) => match content.read(io, range, false, &mut bytes) {
                // A short window will do.
                Err(error) if !bytes.is_empty() && Absent::extent(&error).is_some() => {}
                read => drop(read?),
            },
            Self::Closed(path, identity) => {
                let file = io.open(path.clone())?;
                if file.identity() != *identity {
                    return Err(io::Error::other("the file was replaced"));
                }
                file.read(io, range, &mut bytes)?;
            }
        }
        Ok(bytes)
    }
}

fn unfinished(error: io::Error) -> Closed {
    Closed::Service(format!("cannot finish a reply: {error}"))
}
