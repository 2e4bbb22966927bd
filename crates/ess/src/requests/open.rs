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

/// What a connection keeps about each of its streams, and about each chunk.
pub(crate) const BYTES_PER_STREAM: usize = 96;
pub(crate) const BYTES_PER_CHUNK: usize = 13;
/// A stream's slots in the manager's and the connection's tables, when those are at their emptiest.
const SLOT_BYTES: usize = 128;
/// The allocator's part of a stream's eight allocations, and the counts of the two that are shared.
const ALLOCATION_BYTES: usize = 10 * 16;

/// The memory of an open stream whose two ids have `id_bytes` together.
fn stream_bytes(id_bytes: usize, blocks: &BlockList) -> usize {
    let fixed = size_of::<Opened>() + BYTES_PER_STREAM + SLOT_BYTES + ALLOCATION_BYTES;
    fixed + id_bytes + blocks.heap_bytes() + BYTES_PER_CHUNK * blocks.len()
}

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
        lease.settle(stream_bytes(app_id.len() + exec_id.len(), &blocks));
        self.metrics.open_blocks.record(started.elapsed());
        Ok(Stream(Arc::new(Opened {
            app_id: (source.files()).map_or_else(|| app_id.into(), |files| files.app_id.clone()),
            exec_id: exec_id.into(),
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

#[cfg(test)]
mod tests {
    use croupier_base::budget::Account;
    use croupier_base::settings::Settings;
    use croupier_disk::Tenant;

    use super::*;
    use crate::budget::{Budget, Descriptors, MEMORY};

    /// Many disks, ciphers and descriptors leave the requests the least to borrow.
    #[test]
    fn in_1g_an_application_can_leave_100_000_streams_open_and_takes_no_more_than_it_leaves() {
        let settings = Settings::new().with(MEMORY.key(), "1g");
        let descriptors = Descriptors {
            files: 4096,
            sockets: 1 << 20,
        };
        let budget = Budget::new(&settings, &descriptors, 12, true).unwrap();
        let blocks = BlockList::Partitions {
            shuffle_id: 0,
            map_ids: (0..10).collect(),
            reduce_ids: (0..10).map(|_| [0]).collect(),
        };
        let bytes = stream_bytes("application_1767225600000_0001".len() + 5, &blocks);
        let [crowd, other] = ["crowd", "other"].map(|app_id| {
            let shares = budget.shares(Tenant::named(app_id));
            let connections = std::iter::repeat_with(|| shares.streams.account());
            let ten_streams = |account: Account| account.try_reserve(10 * bytes);
            Vec::from_iter(connections.map_while(ten_streams))
        });
        assert!(crowd.len() >= 10_000, "{}", crowd.len());
        assert!(other.len() >= crowd.len() / 3, "{}", other.len());
    }
}
