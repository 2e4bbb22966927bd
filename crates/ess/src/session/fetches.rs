//! A connection's open streams, from the request for a chunk to its reply.
//!
//! Chunks are answered as they become ready, with two exceptions. Downloads keep their order, since
//! the client matches their replies by it. A failure follows the chunks before it, since the
//! client then gives up the rest.

use std::sync::Arc;
use std::task::Context;

use croupier_net::{Closed, Link, Outbox};

use super::chunks::{Chunk, OpenStream, Sequencer, Streams};
use super::disk_queues::DiskQueues;
use super::run::{Item, Outcome};
use crate::blocks::Files;
use crate::metrics::blocks_in;
use crate::protocol::{Frame, StreamHandle};
use crate::service::Service;
use crate::shares::{Route, Shares};
use crate::streams::no_such_stream;
use crate::{Caller, Error, Stream};

const MAX_STREAMS: usize = 65_536;

pub(super) struct Fetches {
    service: Arc<Service>,
    streams: Streams,
    queues: DiskQueues,
    downloads: Sequencer,
    /// Streams that may have a failure to send, or be finished.
    changed: Vec<i64>,
    /// A failure that the client had better retry, which it does if the connection closes.
    setback: Option<Error>,
}

impl Fetches {
    pub(super) fn new(service: Arc<Service>, link: &Link) -> Self {
        let queues = DiskQueues::new(link.cipher_batch_bytes(), service.read_ahead.clone());
        let (streams, downloads) = (Streams::default(), Sequencer::default());
        Self {
            service,
            streams,
            queues,
            downloads,
            changed: Vec::new(),
            setback: None,
        }
    }

    pub(super) fn has_streams(&self) -> bool {
        !self.streams.0.is_empty()
    }

    pub(super) fn charge_to(&mut self, shares: Arc<Shares>) {
        self.queues.shares = Some(shares);
    }

    pub(super) fn has_unasked_chunks(&self, stream_id: i64) -> bool {
        (self.streams.0.get(&stream_id)).is_some_and(|open| open.requested < open.len())
    }

    pub(super) fn has_downloads(&self) -> bool {
        self.downloads.current.is_some()
    }

    pub(super) fn is_working(&self) -> bool {
        self.queues.is_working()
    }

    pub(super) fn open(&mut self, stream: Stream) -> Result<StreamHandle, Error> {
        if self.streams.0.len() >= MAX_STREAMS {
            return Err(Error::BadArgument(format!(
                "a connection may have {MAX_STREAMS} streams open"
            )));
        }
        let open = Box::new(OpenStream::new(stream.clone()));
        let handle = StreamHandle {
            num_chunks: open.len() as i32,
            stream_id: self.service.streams.register(stream),
        };
        if self.streams.0.contains_key(&handle.stream_id) {
            return Err(Error::inconsistent(
                "the stream manager gave out an id twice",
            ));
        }
        match handle.num_chunks {
            0 => self.service.streams.release(handle.stream_id),
            _ => drop(self.streams.0.insert(handle.stream_id, open)),
        }
        Ok(handle)
    }

    /// An error changes nothing, and is the caller's to send.
    pub(super) fn request(
        &mut self,
        caller: &Caller,
        stream_id: i64,
        index: i32,
        is_download: bool,
    ) -> Result<(), Error> {
        let Some(open) = self.streams.0.get_mut(&stream_id) else {
            let foreign = self
                .service
                .streams
                .get(stream_id)
                .ok_or_else(|| no_such_stream(stream_id))?;
            caller.may_use(foreign.app_id())?;
            return Err(Error::Security(format!(
                "stream {stream_id} was opened by another connection"
            )));
        };
        let chunk = Chunk {
            stream_id,
            index: open.requested,
        };
        if i64::from(index) != i64::from(open.requested) {
            let problem = format!(
                "Received out-of-order chunk index {index} (expected {})",
                open.requested
            );
            return Err(Error::BadArgument(problem));
        }
        if open.requested == open.len() {
            return Err(Error::BadArgument(format!(
                "Requested chunk index beyond end {index}"
            )));
        }
        open.requested += 1;
        if !is_download || self.downloads.enter(&mut self.streams, chunk) {
            self.admit(chunk);
        }
        Ok(())
    }

    fn admit(&mut self, chunk: Chunk) {
        if self
            .with_sequencer(chunk, |sequencer, streams| sequencer.enter(streams, chunk))
            .unwrap_or(true)
        {
            self.route(chunk);
        }
    }

    fn with_sequencer<T>(
        &mut self,
        chunk: Chunk,
        change: impl FnOnce(&mut Sequencer, &mut Streams) -> T,
    ) -> Option<T> {
        let mut sequencer = self.streams.of(chunk).sequencer?;
        let outcome = change(&mut sequencer, &mut self.streams);
        self.streams.of(chunk).sequencer = Some(sequencer);
        Some(outcome)
    }

    fn route(&mut self, chunk: Chunk) {
        let stream = &self.streams.of(chunk).stream;
        match stream
            .disk(stream.0.blocks.get(chunk.index as usize))
            .map(|disk| disk.number())
        {
            Ok(data) => self
                .queues
                .queue(Route { data, index: None })
                .push_back(&mut self.streams, chunk),
            Err(error) => self.fail(chunk, error),
        }
    }

    fn fail(&mut self, chunk: Chunk, error: Error) {
        if error.is_transient() {
            self.setback = Some(error);
            return;
        }
        let open = self.streams.of(chunk);
        if open.mark_failed(chunk.index, error.reply_text()) {
            self.service
                .metrics
                .note_failure(open.stream.app_id(), &error);
        }
        self.note_change(chunk);
    }

    fn note_change(&mut self, chunk: Chunk) {
        if !std::mem::replace(&mut self.streams.of(chunk).is_changed, true) {
            self.changed.push(chunk.stream_id);
        }
    }

    /// The chunk's reply is in the outbox.
    fn conclude(&mut self, chunk: Chunk) {
        self.streams.of(chunk).mark_answered(chunk.index);
        self.note_change(chunk);
        if let Some(next) = self
            .with_sequencer(chunk, |sequencer, streams| sequencer.leave(streams, chunk))
            .flatten()
        {
            self.route(next);
        }
        if let Some(next) = self.downloads.leave(&mut self.streams, chunk) {
            self.admit(next);
        }
    }

    /// Queues what the disks have brought, and sends them for more. Says whether anything moved.
    pub(super) fn advance(
        &mut self,
        cx: &mut Context<'_>,
        link: &mut Link,
    ) -> Result<bool, Closed> {
        let outbox = link.outbox();
        let queued = outbox.queued();
        while let Some((route, (items, parts))) = self.queues.poll_ran(cx)? {
            parts.into_iter().for_each(|part| outbox.push(part));
            self.take_outcomes(route, items);
        }
        self.send_failures(outbox);
        if let Some(error) = self.setback.take() {
            return Err(Closed::Service(error.to_string()));
        }
        let disks = self.service.registry.disks.all();
        let has_queued = outbox.queued() > queued;
        let download = self.downloads.current;
        Ok((self.queues).start_runs(cx, link, disks, &mut self.streams, download) || has_queued)
    }

    fn take_outcomes(&mut self, route: Route, items: Vec<Item>) {
        let (mut messages, mut blocks, mut bytes) = (0, 0, 0);
        // Backwards, so that those that go to the front of a queue keep their order.
        for item in items.into_iter().rev() {
            let route = match item.outcome {
                Outcome::Untouched => route,
                Outcome::IndexOn(index) => Route {
                    index: Some(index),
                    ..route
                },
                Outcome::Changed if self.streams.of(item.chunk).mark_changed(item.chunk.index) => {
                    route
                }
                Outcome::Changed => {
                    self.fail(item.chunk, Files::keeps_changing());
                    continue;
                }
                Outcome::Failed(error) => {
                    self.fail(item.chunk, *error);
                    continue;
                }
                Outcome::Served(len) => {
                    (messages, blocks, bytes) =
                        (messages + 1, blocks + blocks_in(item.block()), bytes + len);
                    self.conclude(item.chunk);
                    continue;
                }
            };
            self.queues
                .queue(route)
                .push_front(&mut self.streams, item.chunk);
        }
        self.service.metrics.note_served(messages, blocks, bytes);
    }

    /// Also ends the streams that are served.
    fn send_failures(&mut self, outbox: &mut Outbox) {
        while let Some(&stream_id) = self.changed.last() {
            let Some(open) = self.streams.0.get_mut(&stream_id) else {
                break;
            };
            let first = open.first_unanswered();
            let Some((index, error)) = first.and_then(|index| Some((index, open.failure(index)?)))
            else {
                open.is_changed = false;
                self.changed.pop();
                if first.is_none() {
                    self.streams.0.remove(&stream_id);
                    self.service.streams.release(stream_id);
                }
                continue;
            };
            if !outbox.has_room() {
                return;
            }
            let chunk = Chunk { stream_id, index };
            outbox.push_short(|out| match self.downloads.current == Some(chunk) {
                true => Frame::StreamFailure {
                    stream_id: &format!("{stream_id}_{index}"),
                    error,
                }
                .encode(out),
                false => Frame::ChunkFetchFailure {
                    stream_id,
                    chunk_index: index as i32,
                    error,
                }
                .encode(out),
            });
            self.conclude(chunk);
        }
        // A table that once held many streams would keep memory that nobody pays for.
        if self.streams.0.capacity() > 4 * self.streams.0.len() + 16 {
            self.streams.0.shrink_to_fit();
            self.changed.shrink_to_fit();
        }
    }
}

impl Drop for Fetches {
    fn drop(&mut self) {
        self.streams
            .0
            .keys()
            .for_each(|&stream_id| self.service.streams.release(stream_id));
    }
}
