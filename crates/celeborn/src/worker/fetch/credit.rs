//! Streams of map partitions, which send a batch for each credit that their reader grants.
//!
//! They belong to their connection. One that waits for its reader is only an entry in a table: it
//! holds no thread, no buffer and no file.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock, Weak};

use croupier_base::budget::{Account, Lease};
use croupier_base::host::HashMap;
use croupier_disk::Io;
use croupier_net::Part;
use croupier_storage::{Assembly, ExtentMap, Scattered};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::CUT_IN_PLACE_UP_TO;
use super::Reader;
use super::assembling::Replies;
use super::shares::ConnectionResources;
use crate::protocol::{Header, Typed, pb};
use crate::rpc::session::Reply;
use crate::worker::error::RequestError;
use crate::worker::metrics::Counted;
use crate::worker::storage::{Commit, Cursor, FileName, Index, Partition};

/// How many batches are announced ahead. A reader sets a buffer aside for each, which its other
/// streams then lack.
const WINDOW: usize = 32;
/// So many batches share a turn at the disk, if they have credit and memory is free.
const SENT_AT_ONCE: usize = 16;
/// A stream with its place in the table and its work under way, and a batch that is announced.
const STREAM_BYTES: usize = 768;
const BATCH_BYTES: usize = 2 * size_of::<Batch>() + 4 * ExtentMap::EXTENT_BYTES;

/// Those of one connection. Clones share them.
#[derive(Clone)]
pub struct CreditStreams {
    memory: Account,
    table: Arc<Mutex<HashMap<i64, Arc<CreditStream>>>>,
}

pub struct CreditStream {
    pub id: i64,
    /// Weak, so that a reader that has stopped keeps no expired shuffle on the disk.
    pub commit: Weak<Commit>,
    name: FileName,
    subpartitions: RangeInclusive<u32>,
    /// From its reader's first grant.
    resources: OnceLock<ConnectionResources>,
    state: Mutex<State>,
    _counted: Counted,
}

struct State {
    cursor: Cursor,
    /// Announced, and not sent yet.
    batches: VecDeque<Batch>,
    ahead: Ahead,
    /// In hybrid shuffle: the segment that the reader has named for each subpartition, or -1.
    required: Vec<i32>,
    credit: u64,
    /// A future is at work for it.
    is_busy: bool,
    is_over: bool,
    lease: Lease,
}

/// A look for the next batches to announce.
struct Search {
    cursor: Cursor,
    /// The reader has named the segment that the first batch begins.
    may_begin: bool,
    found: Vec<Batch>,
    ahead: Ahead,
}

/// What follows the announced batches.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ahead {
    More,
    /// The first batch of a segment, which waits until the reader has named that.
    Segment {
        subpartition: u32,
        id: u32,
    },
    Nothing,
}

struct Batch {
    subpartition: u32,
    extents: ExtentMap,
}

/// What a reader can tell a stream.
#[derive(Clone, Copy)]
pub enum Grant {
    Credit(i32),
    Segment { subpartition: i32, segment: i32 },
}

enum Work {
    Announce,
    Send(Batch),
    End,
}

impl CreditStreams {
    pub fn new(memory: Account) -> Self {
        let table = Arc::default();
        Self { memory, table }
    }

    pub fn get(&self, id: i64) -> Option<Arc<CreditStream>> {
        self.table.lock().get(&id).cloned()
    }

    /// Says whether there was such a stream.
    pub fn end(&self, id: i64) -> bool {
        let mut table = self.table.lock();
        let stream = table.remove(&id);
        if table.len() < table.capacity() / 8 {
            table.shrink_to_fit();
        }
        drop(table);
        stream
            .inspect(|stream| stream.state.lock().is_over = true)
            .is_some()
    }
}

impl CreditStream {
    /// Says whether the caller has to [advance](Reader::advance) it.
    pub fn grant(&self, grant: Grant) -> Result<bool, RequestError> {
        let state = &mut *self.state.lock();
        match grant {
            Grant::Credit(credit) => {
                let credit =
                    u64::try_from(credit).map_err(|_| RequestError::NegativeCredit(credit))?;
                state.credit = state.credit.saturating_add(credit);
            }
            Grant::Segment {
                subpartition,
                segment,
            } => {
                let place = (subpartition as u32).checked_sub(*self.subpartitions.start());
                let required = place.and_then(|place| state.required.get_mut(place as usize));
                *required.ok_or(RequestError::NoSegments(subpartition))? = segment;
            }
        }
        Ok(!std::mem::replace(&mut state.is_busy, true))
    }

    /// Gives it the way that its batches take, unless it has one.
    pub fn connect(&self, resources: impl FnOnce() -> ConnectionResources) {
        self.resources.get_or_init(resources);
    }

    /// `None` leaves it idle until its next grant.
    fn next_work(&self) -> Option<Work> {
        let may_send = self.resources.get().is_some();
        let state = &mut *self.state.lock();
        let has_more = match state.ahead {
            Ahead::More => true,
            Ahead::Segment { subpartition, id } => {
                let named = state
                    .required
                    .get((subpartition - self.subpartitions.start()) as usize);
                named.is_none_or(|&named| named >= id as i32)
            }
            Ahead::Nothing => false,
        };
        let work = if state.is_over {
            None
        } else if has_more && state.batches.len() <= state.window() / 2 {
            Some(Work::Announce)
        } else if state.ahead == Ahead::Nothing && state.batches.is_empty() {
            Some(Work::End)
        } else {
            let batch = state.batches.pop_front_if(|_| may_send && state.credit > 0);
            batch.inspect(|_| state.credit -= 1).map(Work::Send)
        };
        state.is_busy = work.is_some();
        work
    }

    /// The next batch that has credit, with its memory, if that is free.
    fn next_paid(&self, memory: &Account) -> Option<(Batch, Lease)> {
        let state = &mut *self.state.lock();
        let lease = state
            .batches
            .front()
            .filter(|_| state.credit > 0)?
            .try_pay(memory)?;
        state.credit -= 1;
        Some((state.batches.pop_front()?, lease))
    }

    /// Also returns how many batches to look for. Short memory only makes the window short.
    fn begin_search(&self) -> (Search, usize) {
        let state = &mut *self.state.lock();
        let share = state.lease.account().pool();
        // The rest of the share is left to new streams, which cannot wait.
        if share.spare() > 2 * share.used() {
            (state.lease).try_grow_to(bytes_for(state.required.len(), WINDOW));
        }
        let search = Search {
            cursor: state.cursor.clone(),
            may_begin: state.ahead != Ahead::More,
            found: Vec::new(),
            ahead: Ahead::More,
        };
        (search, state.window() - state.batches.len())
    }

    /// Returns how many batches it has gained.
    fn take_in(&self, search: Search) -> usize {
        let (state, count) = (&mut *self.state.lock(), search.found.len());
        (state.cursor, state.ahead) = (search.cursor, search.ahead);
        state.batches.extend(search.found);
        if state.ahead != Ahead::More {
            state
                .lease
                .settle(bytes_for(state.required.len(), state.batches.len().max(1)));
        }
        count
    }
}

impl Batch {
    fn try_pay(&self, memory: &Account) -> Option<Lease> {
        memory.try_reserve(Assembly::least_bytes(self.extents.count()))
    }
}

impl State {
    /// How many batches it has paid for, which is one at least.
    fn window(&self) -> usize {
        (self.lease.bytes() - bytes_for(self.required.len(), 0)) / BATCH_BYTES
    }
}

impl Search {
    fn run(&mut self, index: &Index, most: usize) {
        self.ahead = loop {
            let Some(next) = self.cursor.peek(index) else {
                break Ahead::Nothing;
            };
            let (subpartition, may_begin) =
                (next.subpartition, self.may_begin && self.found.is_empty());
            if let Some(id) = next.begins_segment.filter(|_| !may_begin) {
                break Ahead::Segment { subpartition, id };
            } else if self.found.len() == most {
                break Ahead::More;
            }
            self.cursor.pass();
            let extents = index.extents.select([next.bytes]);
            self.found.push(Batch {
                subpartition,
                extents,
            });
        };
    }
}

fn bytes_for(required: usize, batches: usize) -> usize {
    STREAM_BYTES + required * size_of::<i32>() + batches * BATCH_BYTES
}

impl Reader {
    /// The caller answers the open, and then advances it.
    pub(super) fn add_credit_stream(
        &self,
        streams: &CreditStreams,
        partition: &Partition,
        request: &pb::OpenStream,
    ) -> Result<Arc<CreditStream>, RequestError> {
        let (first, last) = (request.start_index, request.end_index);
        // An empty file has no layout, and nothing for anybody.
        let (count, has_segments) = partition.map.map_or((u32::MAX, false), |map| {
            (map.subpartitions, map.has_segments)
        });
        if first < 0 || last < first || last as u32 >= count {
            return Err(RequestError::Subpartitions(first, last));
        }
        let credit = u64::try_from(request.initial_credit);
        let credit = credit.map_err(|_| RequestError::NegativeCredit(request.initial_credit))?;
        let required = if has_segments {
            (last - first) as usize + 1
        } else {
            0
        };
        // It cannot wait, since the credit that would end other streams comes on the same connection.
        let lease = streams.memory.try_reserve(bytes_for(required, 1));
        let subpartitions = first as u32..=last as u32;
        let state = State {
            lease: lease.ok_or(RequestError::TooLarge("one more stream"))?,
            cursor: Cursor::new(subpartitions.clone()),
            batches: VecDeque::new(),
            ahead: if partition.map.is_some() {
                Ahead::More
            } else {
                Ahead::Nothing
            },
            required: vec![-1; required],
            credit,
            is_busy: true,
            is_over: false,
        };
        let stream = Arc::new(CreditStream {
            id: self.streams.new_id(),
            commit: Arc::downgrade(&partition.commit),
            name: partition.name,
            subpartitions,
            resources: OnceLock::new(),
            state: state.into(),
            _counted: Counted::new(&self.storage.context.metrics.credit_streams),
        });
        streams.table.lock().insert(stream.id, stream.clone());
        Ok(stream)
    }

    /// Sends a stream's frames, one after the other, until it has to wait for its reader.
    pub(super) fn advance(
        self: Arc<Self>,
        streams: CreditStreams,
        stream: Arc<CreditStream>,
    ) -> BoxFuture<'static, Reply> {
        let advance = async move {
            let stream_id = stream.id;
            let frames = match (stream.next_work(), stream.resources.get()) {
                (Some(Work::Announce), _) => Box::pin(self.announce(&stream)).await,
                (Some(Work::Send(batch)), Some(resources)) => {
                    Box::pin(self.send(&stream, batch, resources))
                        .await
                        .map(Reply::Chunk)
                }
                (Some(Work::End), _) => {
                    streams.end(stream_id);
                    let end = pb::BufferStreamEnd::of_credit_stream(stream_id)
                        .to_bare()
                        .encode();
                    return Reply::Short(Header::RpcRequest { id: stream_id }.frame(&end));
                }
                _ => return Reply::Several(Vec::new()),
            };
            match frames {
                Ok(frames) => {
                    Reply::Several(vec![frames, Reply::Later(self.advance(streams, stream))])
                }
                Err(error) => self.fail(&streams, &stream, &error),
            }
        };
        advance.boxed()
    }

    /// Ends a stream, and returns the frame that tells its reader why.
    pub(super) fn fail(
        &self,
        streams: &CreditStreams,
        stream: &CreditStream,
        error: &RequestError,
    ) -> Reply {
        streams.end(stream.id);
        let (context, error) = (&self.storage.context, &error.for_reader());
        context.metrics.fetch_failures.add(1);
        if let Some(commit) = stream.commit.upgrade() {
            (context.activity).note_failure("fetch failed", &commit.directory.application, error);
        }
        Reply::Short(
            Header::TransportableError {
                stream_id: stream.id,
                error,
            }
            .frame(&[]),
        )
    }

    async fn announce(&self, stream: &Arc<CreditStream>) -> Result<Reply, RequestError> {
        let commit = stream.commit.upgrade().ok_or(RequestError::Expired)?;
        let partition = self.indexes.partition(&commit, stream.name).await?;
        let (index, directory) = (
            self.patiently(self.indexes.batches(&partition)).await?,
            &commit.directory,
        );
        // The search may be long, so it does not hold the stream's lock.
        let (mut search, most) = stream.begin_search();
        let search = if index.stretches.count() <= CUT_IN_PLACE_UP_TO {
            search.run(&index, most);
            search
        } else {
            let run = move |_: &Io<'_>| {
                search.run(&index, most);
                search
            };
            directory
                .volume
                .disk()
                .run(directory.range_tenant, run)
                .await?
        };
        let backlog = stream.take_in(search);
        Ok(match backlog as i32 {
            0 => Reply::Several(Vec::new()),
            backlog => Reply::Short(
                Header::BacklogAnnouncement {
                    stream_id: stream.id,
                    backlog,
                }
                .frame(&[]),
            ),
        })
    }

    async fn send(
        &self,
        stream: &CreditStream,
        first: Batch,
        resources: &ConnectionResources,
    ) -> Result<Vec<Part>, RequestError> {
        let (metrics, began) = (&self.storage.context.metrics, Instant::now());
        let commit = stream.commit.upgrade().ok_or(RequestError::Expired)?;
        let (stream_id, directory, memory) = (stream.id, &commit.directory, &resources.ranges);
        let has_segments = !stream.state.lock().required.is_empty();
        let paid = first.try_pay(memory);
        let more = if paid.is_some() { SENT_AT_ONCE - 1 } else { 0 };
        let first = (first, paid.unwrap_or_else(|| memory.empty_lease()));
        let others = std::iter::from_fn(|| stream.next_paid(memory)).take(more);
        let (mut replies, mut lens) = (Replies::default(), Vec::new());
        for (
            Batch {
                subpartition,
                extents,
            },
            lease,
        ) in std::iter::once(first).chain(others)
        {
            let (subpartition, mut head) = (subpartition as i32, Vec::with_capacity(32));
            let header = match has_segments {
                true => Header::SubPartitionReadData {
                    stream_id,
                    subpartition,
                },
                false => Header::ReadData { stream_id },
            };
            header.encode(extents.size() as usize, &mut head);
            lens.push(extents.size());
            let segments = directory.clone();
            replies.add(
                resources,
                directory.tenant,
                head,
                Scattered { segments, extents },
                lease,
            );
        }
        let (parts, _) = replies
            .assemble(resources, directory, directory.tenant)
            .await?;
        for len in lens {
            metrics.chunk_sizes.record(len);
            metrics.fetch_time.record(began.elapsed());
        }
        directory.volume.fetch_time.record(began.elapsed());
        Ok(parts)
    }
}
