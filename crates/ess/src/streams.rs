//! Open streams, and the table that gives them their ids.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use croupier_base::budget::Lease;
use croupier_disk::{Disk, Tenant};
use parking_lot::Mutex;

use crate::blocks::{BlockList, Files};
use crate::protocol::BlockId;
use crate::registry::{Executor, not_registered};
use crate::{BlockResolver, Error};

/// The blocks that one request named: chunk `i` is block `i`. Clones share it, and its memory.
#[derive(Clone)]
pub struct Stream(pub(crate) Arc<Opened>);

pub(crate) struct Opened {
    /// The one in its files, if it has any.
    pub(crate) app_id: Arc<str>,
    pub(crate) exec_id: Box<str>,
    pub(crate) blocks: BlockList,
    pub(crate) source: Source,
    pub(crate) lease: Lease,
}

/// Where a stream's blocks come from.
pub(crate) enum Source {
    Executor(Arc<Executor>, Files),
    /// Only the partitions that the check passes may be read.
    Merged(
        Box<dyn Fn(BlockId) -> Result<(), Error> + Send + Sync>,
        Files,
    ),
    Substitute(Arc<dyn BlockResolver>, Disk),
    /// As in Spark, opening succeeds and each chunk fails.
    Unregistered,
}

impl Source {
    pub(crate) fn files(&self) -> Option<&Files> {
        match self {
            Self::Executor(_, files) | Self::Merged(_, files) => Some(files),
            Self::Substitute(..) | Self::Unregistered => None,
        }
    }
}

impl Stream {
    /// The application whose blocks these are.
    pub fn app_id(&self) -> &str {
        &self.0.app_id
    }

    /// The executor that wrote them.
    pub fn exec_id(&self) -> &str {
        &self.0.exec_id
    }

    /// The blocks, in the order of their chunks.
    pub fn blocks(&self) -> impl ExactSizeIterator<Item = BlockId> {
        (0..self.0.blocks.len()).map(|chunk| self.0.blocks.get(chunk))
    }

    pub(crate) fn tenant(&self) -> Tenant {
        self.files()
            .map_or_else(|| Tenant::named(self.app_id()), |files| files.tenant)
    }

    pub(crate) fn files(&self) -> Option<&Files> {
        self.0.source.files()
    }

    /// The disk to ask for a block, if it may still be served.
    pub(crate) fn disk(&self, block: BlockId) -> Result<&Disk, Error> {
        match &self.0.source {
            Source::Executor(executor, files) if !executor.is_removed() => files.data_disk(block),
            Source::Merged(check, files) => check(block).and_then(|()| files.data_disk(block)),
            Source::Substitute(_, threads) => Ok(threads),
            Source::Executor(..) | Source::Unregistered => {
                Err(not_registered(self.app_id(), self.exec_id()))
            }
        }
    }

    /// A whole block in memory.
    pub(crate) async fn read(&self, block: BlockId) -> Result<Vec<u8>, Error> {
        let disk = self.disk(block)?;
        match &self.0.source {
            Source::Executor(_, files) | Source::Merged(_, files) => {
                let read = files.with_block(block, |io, file, range| {
                    let mut bytes = Vec::new();
                    file.read(io, range, &mut bytes).map(|()| bytes)
                });
                read.await
            }
            Source::Substitute(resolver, _) => {
                let (stream, resolver) = (self.clone(), resolver.clone());
                let ask = disk.run(self.tenant(), move |_| {
                    resolver.block_data(stream.app_id(), stream.exec_id(), block)
                });
                ask.await?
            }
            Source::Unregistered => Err(not_registered(self.app_id(), self.exec_id())),
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Stream"))
            .field("app_id", &self.app_id())
            .field("exec_id", &self.exec_id())
            .field("chunks", &self.0.blocks.len())
            .finish()
    }
}

/// Keeps the open streams. It is called on network threads, and must not block.
pub trait StreamManager: Send + Sync + 'static {
    /// Takes a new stream, and returns an id that no open one has.
    fn register(&self, stream: Stream) -> i64;

    /// The open stream of this id.
    fn get(&self, stream_id: i64) -> Option<Stream>;

    /// Forgets a stream: its last chunk was served, or its connection has closed.
    fn release(&self, stream_id: i64);

    /// How many are open.
    fn stream_count(&self) -> usize;
}

/// The usual [`StreamManager`]. The memory budget bounds it, since each stream holds its share.
#[derive(Debug)]
pub struct StreamTable(Mutex<(i64, HashMap<i64, Stream>)>);

impl Default for StreamTable {
    /// Ids start at random, so that those of two runs are not mistaken for each other.
    fn default() -> Self {
        Self(Mutex::new((fastrand::i64(0..1 << 41), HashMap::new())))
    }
}

impl StreamManager for StreamTable {
    fn register(&self, stream: Stream) -> i64 {
        let (last_id, streams) = &mut *self.0.lock();
        *last_id += 1;
        streams.insert(*last_id, stream);
        *last_id
    }

    fn get(&self, stream_id: i64) -> Option<Stream> {
        self.0.lock().1.get(&stream_id).cloned()
    }

    fn release(&self, stream_id: i64) {
        let released = self.0.lock().1.remove(&stream_id);
        drop(released);
    }

    fn stream_count(&self) -> usize {
        self.0.lock().1.len()
    }
}

pub(crate) fn no_such_stream(stream_id: i64) -> Error {
    Error::BadArgument(format!(
        "Requested chunk not available since streamId {stream_id} is closed"
    ))
}
