//! A connection's chunks on their way to the disks. Each disk has a queue, so none waits for another.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use croupier_base::budget::{Account, ArrivalQueue, Lease};
use croupier_disk::Disk;
use croupier_net::Link;
use croupier_storage::Gather;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::Sleep;

use super::chunks::{Chunk, Queue, Streams};
use super::memory::account_in;
use super::run::{Item, Outcome, Ran, Run};
use crate::blocks::ReadAhead;
use crate::shares::{Route, Shares};

/// No more is read for a peer that has this much to take.
const READ_AHEAD_BYTES: u64 = 1 << 20;
const MAX_BATCH: usize = 256;
const MAX_LOOKUPS: usize = 32;
const MAX_RUNS: usize = 8;
/// A run without its items, or a wait for one.
const RUN_BYTES: usize = 512;
/// Runs at once on a disk that has to read, so that its device has a queue to work on.
const SLOW_WIDTH: usize = 4;
/// A run that takes longer for each block did not find them in the page cache.
const SLOW_BLOCK: Duration = Duration::from_micros(500);
/// After this long a queue starts another run, to get past a file that hangs.
const PATIENCE: Duration = Duration::from_millis(20);

struct DiskQueue {
    route: Route,
    chunks: Queue,
    runs: usize,
    /// While its one run is away, the next batch gathers.
    width: usize,
    /// About what one run gets through.
    batch: usize,
    last_start: Instant,
    /// What pays for its runs, and for their replies.
    payers: Option<(Arc<ArrivalQueue>, Account)>,
    /// The last run found no memory for a reply, so the next takes some along.
    lacks_replies: bool,
    wait: Option<BoxFuture<'static, RunMemory>>,
}

/// The memory that a run starts with.
struct RunMemory {
    items: Lease,
    replies: Lease,
}

/// What a run has brought, and how long its reads took.
type Timed = (Ran, Duration);

pub(super) struct DiskQueues {
    queues: Vec<DiskQueue>,
    runs: FuturesUnordered<BoxFuture<'static, (Route, io::Result<Timed>)>>,
    timer: Option<Pin<Box<Sleep>>>,
    /// Known before the first stream is opened.
    pub(super) shares: Option<Arc<Shares>>,
    /// One for each disk.
    replies: Vec<Account>,
    cipher_batch: Option<usize>,
    read_ahead: Arc<ReadAhead>,
}

impl DiskQueues {
    pub(super) fn new(cipher_batch: Option<usize>, read_ahead: Arc<ReadAhead>) -> Self {
        Self {
            queues: Vec::new(),
            runs: FuturesUnordered::new(),
            timer: None,
            shares: None,
            replies: Vec::new(),
            cipher_batch,
            read_ahead,
        }
    }

    pub(super) fn is_working(&self) -> bool {
        !self.runs.is_empty() || self.queues.iter().any(|queue| queue.wait.is_some())
    }

    pub(super) fn queue(&mut self, route: Route) -> &mut Queue {
        &mut self.of(route).chunks
    }

    fn of(&mut self, route: Route) -> &mut DiskQueue {
        let at = self
            .queues
            .iter()
            .position(|queue| queue.route == route)
            .unwrap_or_else(|| {
                let (chunks, last_start) = (Queue::default(), Instant::now());
                self.queues.push(DiskQueue {
                    route,
                    chunks,
                    runs: 0,
                    width: 1,
                    batch: MAX_BATCH,
                    last_start,
                    payers: None,
                    lacks_replies: false,
                    wait: None,
                });
                self.queues.len() - 1
            });
        &mut self.queues[at]
    }

    /// Starts the runs that are due, and says whether there were any. Those that have queued for
    /// memory go on even if the peer has enough to take, or they would hold up the queue.
    pub(super) fn start_runs(
        &mut self,
        cx: &mut Context<'_>,
        link: &mut Link,
        disks: &[Disk],
        streams: &mut Streams,
        download: Option<Chunk>,
    ) -> bool {
        let Some(shares) = &self.shares else {
            return false;
        };
        // Queues for two disks are many and short-lived.
        self.queues
            .retain(|queue| queue.route.index.is_none() || queue.runs + queue.chunks.len() > 0);
        let has_enough = link.outbox().queued() >= READ_AHEAD_BYTES;
        let (mut has_started, mut is_held_up) = (false, false);
        for queue in self
            .queues
            .iter_mut()
            .filter(|queue| queue.chunks.len() > 0 && queue.runs < MAX_RUNS)
            .filter(|queue| !has_enough || queue.wait.is_some())
        {
            let now = Instant::now();
            if queue.wait.is_none()
                && queue.runs >= queue.width
                && now - queue.last_start < PATIENCE
            {
                is_held_up = true;
                continue;
            }
            let Poll::Ready(memory) = queue.poll_memory(cx, streams, |route| {
                let replies = account_in(&mut self.replies, link, &shares.replies(route.data));
                (shares.reads(route), replies)
            }) else {
                continue;
            };
            let paid_for = (memory.items.bytes() - RUN_BYTES) / size_of::<Item>();
            let items = queue.take_batch(streams, download, paid_for);
            let (route, tenant, has_files) = (
                queue.route,
                items[0].stream.tenant(),
                items[0].stream.files().is_some(),
            );
            let (data, index) = (
                disks[route.data].clone(),
                route.index.map(|index| disks[index].clone()),
            );
            let run = Run {
                items,
                tenant,
                lease: memory.replies,
                cipher_batch: self.cipher_batch,
                read_ahead: self.read_ahead.clone(),
            };
            let ran = async move {
                let ran = if has_files {
                    run.on_disks(data, index).await
                } else {
                    run.on_resolver().await.map(|ran| (ran, now.elapsed()))
                };
                drop(memory.items);
                (route, ran)
            };
            self.runs.push(ran.boxed());
            (queue.runs, queue.last_start, has_started) = (queue.runs + 1, now, true);
        }
        if is_held_up {
            let timer = self
                .timer
                .get_or_insert_with(|| Box::pin(tokio::time::sleep(PATIENCE)));
            if timer.poll_unpin(cx).is_ready() {
                self.timer = None;
                cx.waker().wake_by_ref();
            }
        }
        has_started
    }

    /// The next run that is back.
    pub(super) fn poll_ran(&mut self, cx: &mut Context<'_>) -> io::Result<Option<(Route, Ran)>> {
        let Poll::Ready(Some((route, ran))) = self.runs.poll_next_unpin(cx) else {
            return Ok(None);
        };
        let ((items, parts), took) = ran?;
        let done = items
            .iter()
            .filter(|item| !matches!(item.outcome, Outcome::Untouched))
            .count();
        let queue = self.of(route);
        queue.runs -= 1;
        if done == 0 {
            queue.lacks_replies = true;
            return Ok(Some((route, (items, parts))));
        }
        queue.batch = if done < items.len() {
            done + 2
        } else {
            queue.batch.max(2 * done)
        }
        .min(MAX_BATCH);
        queue.width = if took > SLOW_BLOCK * (done as u32 + 2) {
            SLOW_WIDTH
        } else {
            1
        };
        Ok(Some((route, (items, parts))))
    }
}

impl DiskQueue {
    fn poll_memory(
        &mut self,
        cx: &mut Context<'_>,
        streams: &mut Streams,
        find_payers: impl FnOnce(Route) -> (Arc<ArrivalQueue>, Account),
    ) -> Poll<RunMemory> {
        let bytes = RUN_BYTES + self.next_batch() * size_of::<Item>();
        let (reads, replies) = self.payers.get_or_insert_with(|| find_payers(self.route));
        let wait = match &mut self.wait {
            Some(wait) => wait,
            None => {
                if !self.lacks_replies
                    && let Some(items) = reads.try_reserve(bytes)
                {
                    let replies = replies.empty_lease();
                    return Poll::Ready(RunMemory { items, replies });
                }
                let mut own = self
                    .chunks
                    .first()
                    .map(|chunk| streams.of(chunk).empty_lease());
                own.iter_mut().for_each(|own| own.settle(RUN_BYTES));
                let least = usize::from(self.lacks_replies) * Gather::<usize>::LEAST_BYTES;
                let (reads, replies) = (reads.clone(), replies.clone());
                // In this order, since a peer that does not read must keep no place on the disk.
                self.wait.insert(Box::pin(async move {
                    let (_own, replies) = (own, replies.reserve(least).await);
                    let items = reads.reserve(bytes).await;
                    RunMemory { items, replies }
                }))
            }
        };
        let memory = ready!(wait.poll_unpin(cx));
        (self.wait, self.lacks_replies) = (None, false);
        Poll::Ready(memory)
    }

    fn next_batch(&self) -> usize {
        let most = match self.route.index {
            Some(_) => self.batch.min(MAX_LOOKUPS),
            None => self.batch,
        };
        let idle = self.width.saturating_sub(self.runs).max(1);
        self.chunks.len().div_ceil(idle).min(most)
    }

    /// From one chunk to `most`, all of one application.
    fn take_batch(
        &mut self,
        streams: &mut Streams,
        download: Option<Chunk>,
        most: usize,
    ) -> Vec<Item> {
        let share = self.chunks.len().min(most);
        let mut items = Vec::<Item>::with_capacity(share);
        while let Some(chunk) = self.chunks.first().filter(|_| items.len() < share) {
            let stream = &streams.of(chunk).stream;
            if items.first().is_some_and(|first| {
                stream.files().is_none() || first.stream.tenant() != stream.tenant()
            }) {
                break;
            }
            let (stream, is_download) = (stream.clone(), download == Some(chunk));
            items.push(Item {
                chunk,
                stream,
                is_download,
                outcome: Outcome::Untouched,
            });
            self.chunks.pop(streams);
        }
        items
    }
}
