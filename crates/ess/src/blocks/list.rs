//! The blocks that a request names, kept about as compactly as they were sent.

use std::mem::discriminant;
use std::ops::Range;

use crate::Error;
use crate::protocol::{BlockId, IdLists, Names};

const MAX_BLOCKS: usize = 1 << 20;

pub(crate) enum BlockList {
    Named(Box<[BlockId]>),
    Partitions {
        shuffle_id: i32,
        map_ids: Vec<i64>,
        reduce_ids: IdLists,
    },
    Batches {
        shuffle_id: i32,
        map_ids: Vec<i64>,
        ranges: IdLists,
    },
    Chunks {
        shuffle_id: i32,
        shuffle_merge_id: i32,
        reduce_ids: Vec<i32>,
        chunk_ids: IdLists,
    },
}

impl BlockList {
    /// The first id fixes the kind and the shuffle of all, as in Spark.
    pub(crate) fn named(ids: &Names) -> Result<Self, Error> {
        let family = |block: &BlockId| match *block {
            BlockId::Shuffle { shuffle_id, .. } => (discriminant(block), shuffle_id, 0),
            BlockId::MergedChunk {
                shuffle_id,
                shuffle_merge_id,
                ..
            } => (discriminant(block), shuffle_id, shuffle_merge_id),
            _ => (discriminant(block), 0, 0),
        };
        let parse = |id: &str| match id.parse() {
            Ok(BlockId::ShuffleBatch { .. }) | Err(_) => Err(Error::BadArgument(format!(
                "Unexpected block id format: {id:.100}"
            ))),
            Ok(block) => Ok(block),
        };
        // Checked first, so that only real ids size the list.
        let mut families = ids.iter().map(|id| parse(id).map(|block| family(&block)));
        let first = families.next().ok_or_else(|| bad("no block ids"))??;
        for family in families {
            if family? != first {
                return Err(bad("the block ids are not all of one kind and one shuffle"));
            }
        }
        let mut blocks = Vec::with_capacity(ids.len());
        blocks.extend(ids.iter().flat_map(parse));
        Self::Named(blocks.into()).checked()
    }

    pub(crate) fn checked(self) -> Result<Self, Error> {
        let (groups, lists) = match &self {
            Self::Named(_) => (0, 0),
            Self::Partitions {
                map_ids,
                reduce_ids,
                ..
            } => (map_ids.len(), reduce_ids.len()),
            Self::Batches { ranges, .. } if ranges.iter().any(|range| range.len() != 2) => {
                return Err(bad("a batch needs a start and an end for each map"));
            }
            Self::Batches {
                map_ids, ranges, ..
            } => (map_ids.len(), ranges.len()),
            Self::Chunks {
                reduce_ids,
                chunk_ids,
                ..
            } => (reduce_ids.len(), chunk_ids.len()),
        };
        if groups != lists {
            return Err(bad("the request's two lists differ in length"));
        }
        if self.len() > MAX_BLOCKS {
            return Err(bad(&format!(
                "a request may name at most {MAX_BLOCKS} blocks"
            )));
        }
        Ok(self)
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Named(blocks) => blocks.len(),
            Self::Batches { map_ids, .. } => map_ids.len(),
            Self::Partitions {
                reduce_ids: ids, ..
            }
            | Self::Chunks { chunk_ids: ids, .. } => ids.flat().len(),
        }
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        match self {
            Self::Named(blocks) => size_of_val(&**blocks),
            Self::Partitions {
                reduce_ids: ids, ..
            }
            | Self::Batches { ranges: ids, .. }
            | Self::Chunks { chunk_ids: ids, .. } => 12 * ids.len() + 4 * ids.flat().len(),
        }
    }

    /// The partitions in each block of a map's output, as far as they make sense.
    pub(super) fn partitions(&self) -> impl Iterator<Item = Range<u64>> {
        let of_chunk = |chunk: usize| match self {
            // Finding its map takes a search.
            Self::Partitions { reduce_ids, .. } => {
                let id = i64::from(reduce_ids.flat()[chunk]);
                id..id + 1
            }
            _ => partitions(self.get(chunk)),
        };
        ((0..self.len()).map(of_chunk))
            .filter(|ids| ids.start >= 0 && !ids.is_empty())
            .map(|ids| ids.start as u64..ids.end as u64)
    }

    /// The block of a chunk below [`len`](Self::len).
    pub(crate) fn get(&self, chunk: usize) -> BlockId {
        match self {
            Self::Named(blocks) => blocks[chunk],
            Self::Partitions {
                shuffle_id,
                map_ids,
                reduce_ids,
            } => BlockId::Shuffle {
                shuffle_id: *shuffle_id,
                map_id: map_ids[reduce_ids.list_of(chunk)],
                reduce_id: reduce_ids.flat()[chunk],
            },
            Self::Batches {
                shuffle_id,
                map_ids,
                ranges,
            } => BlockId::ShuffleBatch {
                shuffle_id: *shuffle_id,
                map_id: map_ids[chunk],
                start_reduce_id: ranges.flat()[2 * chunk],
                end_reduce_id: ranges.flat()[2 * chunk + 1],
            },
            Self::Chunks {
                shuffle_id,
                shuffle_merge_id,
                reduce_ids,
                chunk_ids,
            } => BlockId::MergedChunk {
                shuffle_id: *shuffle_id,
                shuffle_merge_id: *shuffle_merge_id,
                reduce_id: reduce_ids[chunk_ids.list_of(chunk)],
                chunk_id: chunk_ids.flat()[chunk],
            },
        }
    }
}

pub(super) fn partitions(block: BlockId) -> Range<i64> {
    match block {
        BlockId::Shuffle { reduce_id, .. } => reduce_id.into()..i64::from(reduce_id) + 1,
        BlockId::ShuffleBatch {
            start_reduce_id,
            end_reduce_id,
            ..
        } => start_reduce_id.into()..end_reduce_id.into(),
        BlockId::Rdd { .. } | BlockId::MergedChunk { .. } => 0..0,
    }
}

fn bad(problem: &str) -> Error {
    Error::BadArgument(problem.to_owned())
}
