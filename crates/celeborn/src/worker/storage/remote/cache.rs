//! Brings spans of remote segments to a storage directory for their readers.
//!
//! A file has a short extent in each run, beside those of its neighbours, and reducers come in waves
//! of neighbours. So one request for a wide span serves many readers, if the cache can hold a span
//! of every run until they have come. The window is as wide as that allows.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use croupier_base::budget::ArrivalQueue;
use croupier_base::host::HashMap;
use croupier_base::metrics::{Counted, Counter};
use croupier_disk::{Io, OpenFile};
use croupier_storage::remote::{Spans, object};
use croupier_storage::{Absent, Extent, Hold};
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};
use tokio::time::{Instant, timeout};

use super::span::SpanFile;
use super::{Folder, RemoteTier};
use crate::worker::storage::Directory;

/// The size that S3's guide to performance gives for ranged requests.
const WIDEST_WINDOW: u64 = 8 << 20;
/// For each run: the span that the wave is in, and the one that it has left or comes to next.
const SPANS_PER_RUN: u64 = 2;
/// A shuffle that nobody has read for this long no longer narrows the others' windows.
const READ_FOR: Duration = Duration::from_secs(10);

pub struct SpanCache {
    pub(super) memory: ArrivalQueue,
    table: Mutex<Table>,
    /// Held by the first of those who wait until spans are no longer in use.
    queue: tokio::sync::Mutex<()>,
    waiting: Counter,
    released: Arc<Notify>,
    /// Readers that have spans in use, and loads.
    users: Counter,
}

#[derive(Default)]
struct Table {
    spans: Spans<SpanFile>,
    /// By directory: when it was last read, and how many runs it has.
    reading: HashMap<u64, (Instant, u64)>,
    next_number: u64,
}

/// Keeps spans from being evicted.
struct InUse {
    spans: Vec<Arc<SpanFile>>,
    user: Option<Counted>,
    released: Arc<Notify>,
}

/// What a reader lacks.
pub struct MissingSpans {
    pub extents: Vec<Extent>,
    /// Otherwise it can go on with the first of them.
    pub needs_all: bool,
}

/// One look at the table for one reader.
struct Plan<'a> {
    directory: &'a Arc<Directory>,
    folder: &'a Folder,
    table: &'a mut Table,
    capacity: u64,
    window: u32,
    longest: u32,
    may_add: bool,
    new: Vec<Arc<SpanFile>>,
    evicted: Vec<Arc<SpanFile>>,
}

impl SpanCache {
    pub(super) fn new(memory: ArrivalQueue) -> Self {
        Self {
            memory,
            table: Mutex::default(),
            queue: tokio::sync::Mutex::default(),
            waiting: Counter::default(),
            released: Arc::default(),
            users: Counter::default(),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.table.lock().spans.bytes()
    }

    /// Drops the spans of a directory that is gone.
    pub fn forget(&self, directory: u64) {
        let mut table = self.table.lock();
        table.reading.remove(&directory);
        let _dropped_unlocked = (table.spans.remove_all_of(directory), drop(table));
    }

    /// Evicts about so many bytes that have been `idle`, and returns how many.
    pub(super) fn shed(&self, bytes: u64, idle: Duration) -> u64 {
        let mut shed = 0;
        while shed < bytes {
            let Some(span) = self.table.lock().spans.evict(idle) else {
                break;
            };
            shed += span.range.len() as u64;
        }
        shed
    }

    /// See [`Segments::locate`](croupier_storage::Segments::locate).
    pub fn locate(
        &self,
        io: &Io<'_>,
        directory: &Directory,
        extent: Extent,
    ) -> io::Result<(Arc<OpenFile>, Range<u64>)> {
        let id = (directory.serial, extent.segment);
        let span =
            (self.table.lock().spans.find(id, extent.offset)).map(|span| span.content.clone());
        let Some((span, &Ok(end))) = span
            .as_ref()
            .and_then(|span| Some((span, span.loaded.get()?)))
        else {
            return Err(Absent(extent).into());
        };
        if extent.offset >= end {
            let key = directory
                .folder
                .as_ref()
                .map(|folder| folder.key_of(extent.segment));
            let (key, needed) = (key.unwrap_or_default(), extent.offset + extent.len);
            let problem = format!("{key} has {end} of its {needed} bytes in the store");
            return Err(io::Error::new(ErrorKind::InvalidData, problem));
        }
        let (start, len) = (span.range.start, u64::from(end - span.range.start));
        let open = || io.open(directory.path(io, &span.name())?);
        match io.cached(span.file_key(directory), open) {
            Ok(file)
                if file.identity().size == len && span.outages == directory.volume.outages() =>
            {
                let end = end.min(extent.offset + extent.len);
                Ok((file, (extent.offset - start).into()..(end - start).into()))
            }
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            // Its disk has lost it, or may have.
            _ => {
                self.table.lock().spans.remove(id, start, span);
                Err(Absent(extent).into())
            }
        }
    }

    /// See [`Segments::recall`](croupier_storage::Segments::recall). A reader holds nothing while it
    /// waits for room, and holds its spans only until it has read them.
    pub async fn recall(
        &self,
        directory: &Arc<Directory>,
        folder: &Folder,
        wanted: &MissingSpans,
    ) -> io::Result<Hold> {
        let in_use = match self.plan(directory, folder, wanted, self.waiting.get() == 0) {
            Some(in_use) => in_use,
            None => tokio::select! {
                in_use = self.plan_in_turn(directory, folder, wanted) => in_use?,
                cause = folder.remote().refusal_of_reads() => return Err(cause.into()),
            },
        };
        for span in &in_use.spans {
            let failure = |error: &Arc<io::Error>| io::Error::new(error.kind(), error.clone());
            span.loaded.wait().await.as_ref().map_err(failure)?;
        }
        Ok(Some(Box::new(in_use)))
    }

    async fn plan_in_turn(
        &self,
        directory: &Arc<Directory>,
        folder: &Folder,
        wanted: &MissingSpans,
    ) -> io::Result<InUse> {
        let _waiting = Counted::new(&self.waiting);
        let _first = self.queue.lock().await;
        loop {
            let released = self.released.notified();
            if let Some(in_use) = self.plan(directory, folder, wanted, true) {
                return Ok(in_use);
            }
            let full = |_| io::Error::other("all of the cache waits for the store or for its disk");
            (timeout(2 * folder.remote().patience, released).await).map_err(full)?;
        }
    }

    /// Takes the spans of as many extents as fit, and starts to load those that are new. `None` if
    /// too few fit.
    fn plan(
        &self,
        directory: &Arc<Directory>,
        folder: &Folder,
        wanted: &MissingSpans,
        may_add: bool,
    ) -> Option<InUse> {
        let (capacity, extents) = (capacity_of(directory), &wanted.extents);
        let of_memory = self.memory.account().pool().largest_lease() as u64 / 2;
        let longest = in_blocks(WIDEST_WINDOW.min(of_memory).min(capacity / 4));
        let mut table = self.table.lock();
        let window = in_blocks(capacity / SPANS_PER_RUN / table.runs_being_read(directory, folder));
        let window = window.min(longest);
        // A reply that begins with all its bytes here need not stop half sent.
        let bytes: u64 = extents
            .iter()
            .map(|extent| u64::from(extent.len + window))
            .sum();
        let needed = if wanted.needs_all || bytes <= capacity / 2 {
            extents.len()
        } else {
            1
        };
        let mut plan = Plan {
            directory,
            folder,
            table: &mut table,
            // However small the cache is, a reader that is alone gets what it needs.
            capacity: if self.users.get() == 0 {
                u64::MAX
            } else {
                capacity
            },
            window,
            longest,
            may_add,
            new: Vec::new(),
            evicted: Vec::new(),
        };
        let (mut spans, mut taken) = (Vec::new(), 0);
        while extents
            .get(taken)
            .is_some_and(|&extent| plan.take(extent, &mut spans))
        {
            taken += 1;
            if taken == needed {
                plan.capacity = capacity;
            }
        }
        let Plan {
            new, mut evicted, ..
        } = plan;
        table.spans.make_room(0, capacity, &mut evicted);
        let in_use = (taken >= needed).then(|| self.use_spans(std::mem::take(&mut spans)));
        let loads = Vec::from_iter(new.into_iter().map(|span| self.use_spans(vec![span])));
        drop((table, evicted, spans));
        for load in loads {
            let (directory, remote_tier) = (directory.clone(), folder.remote_tier.clone());
            (directory.volume.background.clone())
                .spawn(async move { load_span(&remote_tier, &directory, &load.spans[0]).await });
        }
        in_use
    }

    fn use_spans(&self, spans: Vec<Arc<SpanFile>>) -> InUse {
        InUse {
            spans,
            user: Some(Counted::new(&self.users)),
            released: self.released.clone(),
        }
    }
}

impl Table {
    fn runs_being_read(&mut self, directory: &Directory, folder: &Folder) -> u64 {
        let (now, runs) = (
            Instant::now(),
            folder.spread.load(std::sync::atomic::Ordering::Relaxed),
        );
        self.reading
            .insert(directory.serial, (now, runs.max(1).into()));
        self.reading.retain(|_, (last, _)| now - *last < READ_FOR);
        self.reading.values().map(|&(_, runs)| runs).sum()
    }
}

impl Plan<'_> {
    /// Adds the extent's spans to `spans`, and says whether it has them all.
    fn take(&mut self, extent: Extent, spans: &mut Vec<Arc<SpanFile>>) -> bool {
        let (id, end) = (
            (self.directory.serial, extent.segment),
            extent.offset + extent.len,
        );
        let mut offset = extent.offset;
        while offset < end {
            if self.table.spans.find(id, offset).is_none() && !self.add(extent.segment, offset..end)
            {
                return false;
            }
            let Some(span) = self.table.spans.touch(id, offset) else {
                return false;
            };
            let (quarter, before) = (span.range.len() as u32 / 4, span.wanted);
            span.wanted = before.saturating_add(end.min(span.range.end) - offset);
            offset = span.range.end;
            if spans
                .last()
                .is_none_or(|last| !Arc::ptr_eq(last, &span.content))
            {
                spans.push(span.content.clone());
            }
            if before <= quarter && span.wanted > quarter {
                self.read_ahead(extent.segment, offset);
            }
        }
        true
    }

    /// A span that many have wanted is followed by the next, before they ask for it.
    fn read_ahead(&mut self, segment: u32, end: u32) {
        let mut places = self.folder.places.lock();
        let next = places.after(segment, end);
        let next = next.filter(|&(next, _)| {
            places
                .readable(next, self.directory.volume.outages())
                .is_none()
        });
        drop(places);
        if let Some((segment, start)) = next
            && (self
                .table
                .spans
                .find((self.directory.serial, segment), start))
            .is_none()
        {
            let for_first = std::mem::replace(&mut self.capacity, capacity_of(self.directory));
            self.add(segment, start..start + 1);
            self.capacity = for_first;
        }
    }

    /// Says whether there was room for a span with the first of these bytes.
    fn add(&mut self, segment: u32, bytes: Range<u32>) -> bool {
        let (id, spans) = ((self.directory.serial, segment), &mut self.table.spans);
        let mut range = spans.gap(id, bytes.clone(), self.window, self.longest);
        let len = self.folder.places.lock().in_store.get(&segment).copied();
        range.end = len
            .filter(|&len| len >= bytes.end)
            .map_or(range.end, |len| len.min(range.end));
        if !(self.may_add && spans.make_room(range.len() as u64, self.capacity, &mut self.evicted))
        {
            return false;
        }
        self.table.next_number += 1;
        let span = Arc::new(SpanFile {
            directory: Arc::downgrade(self.directory),
            segment,
            range: range.clone(),
            is_exact: len.is_some_and(|len| len >= range.end),
            number: self.table.next_number,
            outages: self.directory.volume.outages(),
            occupied: OnceLock::new(),
            loaded: SetOnce::new(),
        });
        self.new.push(span.clone());
        self.table.spans.insert(id, range, span);
        true
    }
}

async fn load_span(remote_tier: &RemoteTier, directory: &Arc<Directory>, span: &Arc<SpanFile>) {
    let outcome = tokio::select! {
        outcome = span.load(remote_tier, directory) => outcome,
        () = directory.expired.raised() => Err(io::Error::other("the shuffle has expired")),
    };
    if outcome.is_err() {
        let id = (directory.serial, span.segment);
        (remote_tier.cache.table.lock().spans).remove(id, span.range.start, span);
    }
    let _ = span.loaded.set(outcome.map_err(Arc::new));
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.spans.clear();
        self.user = None;
        self.released.notify_waiters();
    }
}

/// All but the headroom of a small disk.
fn capacity_of(directory: &Directory) -> u64 {
    directory.volume.room() / 4 * 3
}

/// The power of two below `bytes`, from one block to the widest window.
fn in_blocks(bytes: u64) -> u32 {
    1 << bytes
        .clamp(object::BLOCK_BYTES.into(), WIDEST_WINDOW)
        .ilog2()
}
