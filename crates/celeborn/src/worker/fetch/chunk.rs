//! Turns a chunk into a reply: from memory, from one range of its file, or batch by batch.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use croupier_base::budget::Lease;
use croupier_net::{Buffer, Part};
use croupier_storage::{Assembly, HotBlocks, Scattered};
use tokio::time::Instant;

use super::Reader;
use super::assembling::Replies;
use super::shares::ConnectionResources;
use super::streams::{Chunk, Stream};
use crate::protocol::{Header, Slice};
use crate::rpc::session::Reply;
use crate::worker::error::RequestError;
use crate::worker::settings::RangeRead;
use crate::worker::storage::{Order, Partition, Picker};

const HEADER_BYTES: usize = 64;
/// A fetch has paid for a list of this many.
const UNCOUNTED_EXTENTS: usize = 32;

/// Gathering has a queue of its own at the disk, so that it never waits ahead of a ready chunk.
enum Pace {
    Ready,
    Gathering,
}

/// The slice that was asked for, within its chunk.
struct Fetch {
    slice: Slice,
    partition: Arc<Partition>,
    skipped: u64,
    len: u64,
    resources: ConnectionResources,
}

impl Reader {
    pub(super) async fn fetch(
        self: Arc<Self>,
        stream: Result<(Arc<Stream>, ConnectionResources), RequestError>,
        slice: Slice,
    ) -> Reply {
        let (application, read) = match &stream {
            Ok((stream, resources)) => (
                &*stream.partition.directory().application,
                self.read(stream, slice, resources.clone()).await,
            ),
            Err(error) => ("", Err(error.clone())),
        };
        read.map(Reply::Chunk).unwrap_or_else(|error| {
            let (context, text) = (&self.storage.context, error.to_string());
            match &stream {
                Ok((stream, _)) if stream.partition.content().is_some() => {
                    context.metrics.memory_fetch_failures.add(1);
                }
                _ => context.metrics.fetch_failures.add(1),
            }
            (context.activity).note_failure("fetch failed", application, &text);
            match error {
                RequestError::Io(_) => tracing::warn!("cannot serve a chunk: {text}"),
                _ => tracing::debug!("cannot serve a chunk: {text}"),
            }
            Reply::Short(Header::ChunkFetchFailure(slice, &text).frame(&[]))
        })
    }

    async fn read(
        &self,
        stream: &Stream,
        slice: Slice,
        resources: ConnectionResources,
    ) -> Result<Vec<Part>, RequestError> {
        let (context, partition, began) =
            (&self.storage.context, &stream.partition, Instant::now());
        let (chunk, fetch) =
            Fetch::of(stream, slice, resources).ok_or(RequestError::UnknownChunk)?;
        let chunk_len = chunk.bytes.end - chunk.bytes.start;
        let start = chunk.bytes.start + fetch.skipped;
        let (bytes, len) = (start..start + fetch.len, fetch.len);
        let is_in_memory = partition.content().is_some()
            && chunk_len <= context.memory.replies.largest_lease() as u64 / 4;
        let parts = match chunk.entries {
            _ if fetch.len == 0 => {
                fetch.copy([], fetch.resources.reserve_frame(HEADER_BYTES).await)
            }
            None if is_in_memory => {
                let lease = fetch.resources.reserve_frame(fetch.frame_bytes()).await;
                fetch.copy([bytes], lease)
            }
            None => self.send_range(fetch, bytes).await?,
            Some(_) if partition.has_copy(Order::Maps) && !is_in_memory => {
                let lease = fetch.resources.ranges.empty_lease();
                (fetch
                    .assemble(partition.sorted(bytes), lease, Pace::Ready)
                    .await?)
                    .0
            }
            // A batch by itself can have any size, so it must not need a buffer of its own.
            Some(entries) if entries.len() == 1 && !is_in_memory => {
                let index = self.patiently(self.indexes.batches(partition)).await?;
                let start = index.entries[entries.start].offset + fetch.skipped;
                drop(index);
                let bytes = start..start + fetch.len;
                self.send_range(fetch, bytes).await?
            }
            Some(entries) => Box::pin(self.gather(fetch, entries, is_in_memory)).await?,
        };
        context.metrics.chunk_sizes.record(len);
        if is_in_memory {
            context.metrics.memory_fetch_time.record(began.elapsed());
        } else {
            context.metrics.fetch_time.record(began.elapsed());
            partition
                .directory()
                .volume
                .fetch_time
                .record(began.elapsed());
        }
        Ok(parts)
    }

    /// For a range of the original. It waits for its disk without memory, unless its list of
    /// extents is long.
    async fn send_range(&self, fetch: Fetch, bytes: Range<u64>) -> Result<Vec<Part>, RequestError> {
        let (partition, account) = (&fetch.partition, &fetch.resources.ranges);
        let mut extents = self.indexes.extents(partition).await?;
        let (count, mut lease) = (extents.within(bytes.clone()).len(), account.empty_lease());
        if count > UNCOUNTED_EXTENTS && !lease.try_grow_to(Assembly::least_bytes(count)) {
            // A reader that is slow to take its replies must not keep an index in use.
            drop(extents);
            let least = Assembly::least_bytes(count).min(account.pool().largest_lease());
            lease = account.reserve(least).await;
            extents = self.indexes.extents(partition).await?;
        }
        let content = partition.original(extents.select([bytes]));
        drop(extents);
        if HotBlocks::suits(&content)
            && let Some(lease) = account.try_reserve(fetch.frame_bytes())
        {
            let mut frame = fetch.header();
            if partition.copy_read_ahead(&content, &mut frame) {
                return Ok(vec![Part::Bytes(Buffer::new(frame, lease))]);
            }
        }
        Ok(fetch.assemble(content, lease, Pace::Ready).await?.0)
    }

    async fn gather(
        &self,
        fetch: Fetch,
        entries: Range<usize>,
        is_in_memory: bool,
    ) -> Result<Vec<Part>, RequestError> {
        let partition = &fetch.partition;
        // Memory first: a reader that is slow to take its replies must not keep an index in use.
        let (_turn, lease) = if is_in_memory {
            (
                None,
                fetch.resources.reserve_frame(fetch.frame_bytes()).await,
            )
        } else {
            let bytes = fetch.frame_bytes() + Assembly::least_bytes(entries.len());
            let (turn, lease) = fetch.resources.begin_gathering(bytes).await;
            (Some(turn), lease)
        };
        let index = self.patiently(self.indexes.batches(partition)).await?;
        let mut picker = Picker::new(entries);
        picker.take(&index, fetch.skipped).for_each(drop);
        let runs = picker.take(&index, fetch.len);
        if is_in_memory {
            return Ok(fetch.copy(runs, lease));
        }
        let content = partition.original(index.extents.select(runs));
        drop(index);
        let (parts, took) = fetch.assemble(content, lease, Pace::Gathering).await?;
        if let Some(index) = self.indexes.cached_batches(partition) {
            index.note_gathering(took);
            if self.storage.context.config.range_read == RangeRead::Auto {
                self.copier.sort_if_it_pays(partition, &index);
            }
        }
        Ok(parts)
    }
}

impl Fetch {
    fn of(stream: &Stream, slice: Slice, resources: ConnectionResources) -> Option<(Chunk, Self)> {
        let chunk = stream.chunk(slice.chunk_index.try_into().ok()?)?;
        let skipped = u64::try_from(slice.offset).ok()?;
        let rest = (chunk.bytes.end - chunk.bytes.start).checked_sub(skipped)?;
        let len = rest.min(slice.len.try_into().ok()?);
        let partition = stream.partition.clone();
        Some((
            chunk,
            Self {
                slice,
                partition,
                skipped,
                len,
                resources,
            },
        ))
    }

    fn frame_bytes(&self) -> usize {
        HEADER_BYTES + self.len as usize
    }

    fn header(&self) -> Vec<u8> {
        let mut header = Vec::with_capacity(HEADER_BYTES);
        Header::ChunkFetchSuccess(self.slice).encode(self.len as usize, &mut header);
        header
    }

    /// For a slice that is made of these runs of a file in memory.
    fn copy(&self, runs: impl IntoIterator<Item = Range<u64>>, lease: Lease) -> Vec<Part> {
        let (content, mut frame) = (self.partition.content().unwrap_or_default(), self.header());
        frame.reserve_exact(self.len as usize);
        for run in runs {
            frame.extend_from_slice(&content[run.start as usize..run.end as usize]);
        }
        vec![Part::Bytes(Buffer::new(frame, lease))]
    }

    /// Returns the reply, and the disk's time that has gone into it.
    async fn assemble(
        &self,
        content: Scattered,
        lease: Lease,
        pace: Pace,
    ) -> io::Result<(Vec<Part>, Duration)> {
        if content.extents.size() != self.len {
            return Err(io::Error::other("the index has fewer bytes than the chunk"));
        }
        let directory = self.partition.directory();
        let tenant = match pace {
            Pace::Ready => directory.tenant,
            Pace::Gathering => directory.range_tenant,
        };
        let mut reply = Replies::default();
        reply.add(
            &self.resources,
            directory.tenant,
            self.header(),
            content,
            lease,
        );
        reply.assemble(&self.resources, directory, tenant).await
    }
}
