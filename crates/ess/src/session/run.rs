//! One trip to the disks, which turns a batch of chunks into replies.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use croupier_base::budget::Lease;
use croupier_disk::{Disk, Io, OpenFile, Tenant};
use croupier_net::{Buffer, Part};
use croupier_storage::{Gather, Gathered};

use super::chunks::Chunk;
use crate::blocks::{Files, Loads, Located, Lookup, ReadAhead};
use crate::protocol::{BlockId, Frame};
use crate::{Error, Stream};

pub(super) struct Item {
    pub(super) chunk: Chunk,
    pub(super) stream: Stream,
    /// It was asked for by a stream request, and gets that kind of reply.
    pub(super) is_download: bool,
    pub(super) outcome: Outcome,
}

pub(super) enum Outcome {
    /// The trip did not get to it.
    Untouched,
    Served(u64),
    Failed(Box<Error>),
    /// Its files changed meanwhile.
    Changed,
    /// Its index has to be read first, on the disk of this number.
    IndexOn(usize),
}

pub(super) struct Run {
    pub(super) items: Vec<Item>,
    pub(super) tenant: Tenant,
    /// For the replies. It may be empty, since a run that waits for its disk needs none yet.
    pub(super) lease: Lease,
    pub(super) cipher_batch: Option<usize>,
    pub(super) read_ahead: Arc<ReadAhead>,
}

/// The items with their outcomes, and the replies of those that were served.
pub(super) type Ran = (Vec<Item>, Vec<Part>);

impl Item {
    pub(super) fn block(&self) -> BlockId {
        self.stream.0.blocks.get(self.chunk.index as usize)
    }

    fn files(&self) -> Result<&Files, Error> {
        self.stream
            .files()
            .ok_or_else(|| Error::inconsistent("the stream has no files"))
    }

    fn header(&self, len: u64, out: &mut Vec<u8>) {
        let Chunk { stream_id, index } = self.chunk;
        if self.is_download {
            let stream_id = &format!("{stream_id}_{index}");
            Frame::StreamResponse {
                stream_id,
                byte_count: len as i64,
            }
            .encode(out);
        } else {
            Frame::encode_chunk_header(stream_id, index as i32, len, out);
        }
    }

    fn check_len(&self, len: u64) -> Result<(), Error> {
        if len > Frame::MAX_CHUNK_BODY && !self.is_download {
            let problem = "a block over 2 GiB must be fetched to disk (spark.network.maxRemoteBlockSizeFetchToMem)";
            return Err(Error::BadArgument(problem.to_owned()));
        }
        Ok(())
    }

    fn locate(
        &self,
        io: &Io<'_>,
        block: BlockId,
        lookup: Option<Lookup>,
    ) -> Result<(Arc<OpenFile>, std::ops::Range<u64>), Outcome> {
        match self.files()?.locate(io, block, lookup)? {
            Located::Here(file, range) => Ok(self
                .check_len(range.end - range.start)
                .map(|()| (file, range))?),
            Located::IndexOn(disk) => Err(Outcome::IndexOn(disk.number())),
            Located::Changed => Err(Outcome::Changed),
        }
    }
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        Self::Failed(Box::new(error))
    }
}

impl Run {
    /// Fails only when the disks are closed. `index` is the disk to read the indexes on first.
    /// Without memory for a reply, it serves none of the items. It also tells how long the reads
    /// took, without the waits for a thread, which a crowd makes long on the fastest disk.
    pub(super) async fn on_disks(
        mut self,
        data: Disk,
        index: Option<Disk>,
    ) -> io::Result<(Ran, Duration)> {
        let (mut lookups, mut took) = (None, Duration::ZERO);
        if let Some(index) = index {
            let found;
            (self.items, found) = look_up(self.items, self.tenant, &data, &index).await?;
            lookups = Some(found);
        }
        loop {
            let (tenant, read_ahead) = (self.tenant, self.read_ahead.clone());
            let replies = self.lease.account().clone();
            let (items, lease, known) = (self.items, self.lease, lookups.take());
            let trip = data.run(tenant, move |io| {
                let mut loads = Loads::new(&read_ahead, tenant);
                let ran = match Gather::new(tenant, lease, self.cipher_batch) {
                    Some(gather) => read(io, gather, &mut loads, items, known),
                    None => (items, Vec::new()),
                };
                (ran, loads.finish(io), io.started().elapsed())
            });
            let ((items, parts), arrivals, on_thread) = trip.await?;
            took += on_thread;
            let is_untouched = |item: &Item| matches!(item.outcome, Outcome::Untouched);
            if arrivals.is_empty() || !items.iter().all(is_untouched) {
                return Ok(((items, parts), took));
            }
            // Waiting for the elevator takes neither a thread nor memory for replies.
            let since = Instant::now();
            for arrival in arrivals {
                arrival.wait().await;
            }
            took += since.elapsed();
            (self.items, self.lease) = (items, replies.empty_lease());
        }
    }

    /// For the first item, whose bytes a substitute resolver has.
    pub(super) async fn on_resolver(mut self) -> io::Result<Ran> {
        let item = &mut self.items[0];
        let replies = self.lease.account().clone();
        drop(self.lease);
        let most = replies.pool().largest_lease() / 2;
        let mut parts = Vec::new();
        item.outcome = match item.stream.read(item.block()).await {
            Ok(block) => {
                let mut header = Vec::new();
                item.header(block.len() as u64, &mut header);
                // The block is in memory already, so one beyond the share is charged after the fact.
                let len = header.len() + block.len();
                let mut lease = replies.reserve(len.min(most)).await;
                lease.settle(len);
                let pieces = [&header[..]]
                    .into_iter()
                    .chain(block.chunks(self.cipher_batch.unwrap_or(most)));
                parts.extend(pieces.map(|piece| {
                    Part::Bytes(Buffer::new(piece.to_vec(), lease.split(piece.len())))
                }));
                Outcome::Served(block.len() as u64)
            }
            Err(error) => error.into(),
        };
        Ok((self.items, parts))
    }
}

/// The lookups of as many of the first items as the disks had time for; `None` for one that failed.
async fn look_up(
    mut items: Vec<Item>,
    tenant: Tenant,
    data: &Disk,
    index: &Disk,
) -> io::Result<(Vec<Item>, Vec<Option<Lookup>>)> {
    let identified = data.run(tenant, move |io| {
        let mut identities = Vec::new();
        for item in &mut items {
            let identity = item
                .files()
                .and_then(|files| Ok(files.open_data(io, item.block())?.identity()));
            identities.push(identity.map_err(|error| item.outcome = error.into()).ok());
            if io.slice_is_over() {
                break;
            }
        }
        (items, identities)
    });
    let (items, identities) = identified.await?;
    let looked_up = index.run(tenant, move |io| {
        let mut lookups = Vec::new();
        for (item, identity) in items.iter().zip(identities) {
            let known = item.stream.files().zip(identity);
            lookups.push(known.map(|(files, data)| files.look_up(io, item.block(), data)));
            if io.slice_is_over() {
                break;
            }
        }
        (items, lookups)
    });
    looked_up.await
}

fn read(
    io: &Io<'_>,
    mut gather: Gather<usize>,
    loads: &mut Loads<'_>,
    mut items: Vec<Item>,
    lookups: Option<Vec<Option<Lookup>>>,
) -> Ran {
    // Asking the clock costs as much as a tenth of a warm block.
    const BETWEEN_CLOCK_READS: usize = 4;
    let ready = lookups.as_ref().map_or(items.len(), Vec::len);
    let mut lookups = lookups.into_iter().flatten();
    for (at, item) in items[..ready].iter_mut().enumerate() {
        let lookup = lookups.next().flatten();
        if at > 0 && (!io.has_descriptors() || at % BETWEEN_CLOCK_READS == 1 && io.slice_is_over())
        {
            break;
        }
        if !matches!(item.outcome, Outcome::Untouched) {
            continue;
        }
        let block = item.block();
        match item.locate(io, block, lookup) {
            Ok((file, range)) => {
                let len = range.end - range.start;
                if loads.is_ready(io, block, &file, &range) {
                    if !gather.add(io, at, file, range) {
                        break;
                    }
                    loads.note_served(len);
                }
                if loads.is_full() {
                    break;
                }
            }
            Err(outcome) => item.outcome = outcome,
        }
    }
    let mut outcomes = Vec::with_capacity(ready);
    let parts = gather.finish(
        io,
        |&at, len, out| items[at].header(len, out),
        |at, len, gathered| outcomes.push((at, len, gathered)),
    );
    for (at, len, gathered) in outcomes {
        items[at].outcome = match gathered {
            Gathered::Done => Outcome::Served(len),
            Gathered::Failed(error) => Error::reading("data file")(error).into(),
            Gathered::Deferred => Outcome::Untouched,
        };
    }
    (items, parts)
}
