//! Opens a stream. As in Spark, nothing on a disk is looked at yet.

use std::sync::Arc;
use std::time::Instant;

use croupier_base::budget::Lease;

use crate::authorise::unexpected;
use crate::blocks::BlockList;
use crate::protocol::{BlockId, FetchShuffleBlockChunks, FetchShuffleBlocks, Message, OpenBlocks};
use crate::service::Service;
use crate::streams::{Opened, Source};
use crate::{Error, Stream};

/// What a connection keeps about each chunk of a stream.
pub(crate) const BYTES_PER_CHUNK: usize = 13;
/// A stream's allocations, and its slots in the manager's and the connection's tables.
const STREAM_OVERHEAD: usize = 900;

impl Service {
    pub(super) fn open(&self, message: Message, mut lease: Lease) -> Result<Stream, Error> {
        let started = Instant::now();
        let (app_id, exec_id, blocks) = match message {
            Message::OpenBlocks(OpenBlocks {
                app_id,
                exec_id,
                block_ids,
            }) => (app_id, exec_id, BlockList::named(&block_ids)?),
            Message::FetchShuffleBlocks(fetch) => {
                let FetchShuffleBlocks {
                    app_id,
                    exec_id,
                    shuffle_id,
                    map_ids,
                    reduce_ids,
                    batch,
                } = fetch;
                let blocks = match batch {
                    true => BlockList::Batches {
                        shuffle_id,
                        map_ids,
                        ranges: reduce_ids,
                    },
                    false => BlockList::Partitions {
                        shuffle_id,
                        map_ids,
                        reduce_ids,
                    },
                };
                (app_id, exec_id, blocks.checked()?)
            }
            Message::FetchShuffleBlockChunks(fetch) => {
                let FetchShuffleBlockChunks {
                    app_id,
                    exec_id,
                    shuffle_id,
                    shuffle_merge_id,
                    reduce_ids,
                    chunk_ids,
                } = fetch;
                let blocks = BlockList::Chunks {
                    shuffle_id,
                    shuffle_merge_id,
                    reduce_ids,
                    chunk_ids,
                };
                (app_id, exec_id, blocks.checked()?)
            }
            other => return Err(unexpected(&other)),
        };
        let first = (blocks.len() > 0).then(|| blocks.get(0));
        let source = self.source(&app_id, &exec_id, first)?;
        if let Source::Executor(_, files) = &source {
            self.read_ahead.note_request(files.tenant, &blocks, started);
        }
        let ids = 2 * app_id.len() + exec_id.len();
        lease.settle(STREAM_OVERHEAD + ids + blocks.heap_bytes() + BYTES_PER_CHUNK * blocks.len());
        self.metrics.open_blocks.record(started.elapsed());
        Ok(Stream(Arc::new(Opened {
            app_id,
            exec_id,
            blocks,
            source,
            lease,
        })))
    }

    fn source(&self, app_id: &str, exec_id: &str, first: Option<BlockId>) -> Result<Source, Error> {
        if let Some(resolver) = &self.resolver {
            return Ok(Source::Substitute(
                resolver.clone(),
                self.registry.disks.all()[0].clone(),
            ));
        }
        if let Some(BlockId::MergedChunk { .. }) = first {
            return self.merges.source(app_id);
        }
        let Ok(executor) = self.registry.executor(app_id, exec_id) else {
            return Ok(Source::Unregistered);
        };
        let files = self.files(app_id, &executor)?;
        Ok(Source::Executor(executor, files))
    }
}
