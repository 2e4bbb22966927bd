//! Pushing as map tasks do, and reading the merged partitions back.

use std::cell::Cell;
use std::path::Path;

use croupier_ess::client::{Client, MergeId};
use croupier_ess::protocol::{BlockId, MergeStatuses, RoaringBitmap};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::{Error, Fixture, Shuffle, Target};

const MERGE_DIR: &str = "merge_manager";
/// Spark's `spark.shuffle.push.maxBlockBatchSize`: it pushes runs of neighbouring partitions of
/// this size, in a random order.
const BATCH_BYTES: usize = 3 << 20;

/// Map tasks that each have a connection to one merger.
pub struct Pushers {
    clients: Vec<Client>,
}

impl Pushers {
    /// Makes an executor's directories in `app_dir`, registers it, and connects `count` pushers.
    pub async fn connect(target: &Target, app_dir: &Path, count: usize) -> Result<Self, Error> {
        let executor = Fixture::new([app_dir.join("blockmgr")]);
        executor.create()?;
        Fixture::new([app_dir.join(MERGE_DIR)]).create()?;
        let mut info = executor.info();
        info.shuffle_manager += &format!(r#":{{"mergeDir":"{MERGE_DIR}"}}"#);
        target.register(1, &info).await?;
        Ok(Self {
            clients: target.connect_all(count).await?,
        })
    }

    /// Pushes every block once, and finalizes. A block that the service declines stays unmerged.
    pub async fn push(&self, shuffle: &Shuffle) -> Result<MergeStatuses, Error> {
        self.push_blocks(shuffle).await?;
        self.finalize(shuffle).await
    }

    /// The first half of [`Self::push`].
    pub async fn push_blocks(&self, shuffle: &Shuffle) -> Result<(), Error> {
        let next_map = Cell::new(0);
        let pusher = async |client| {
            while next_map.get() < shuffle.maps {
                push_map(client, shuffle, next_map.replace(next_map.get() + 1)).await?;
            }
            Ok::<(), Error>(())
        };
        try_join_all(self.clients.iter().map(pusher))
            .await
            .map(drop)
    }

    /// The second half of [`Self::push`].
    pub async fn finalize(&self, shuffle: &Shuffle) -> Result<MergeStatuses, Error> {
        Ok(self.clients[0].finalize_merge(merge_id(shuffle)).await?)
    }

    /// Requires that the maps in `statuses` are exactly those that can be read back, each once and
    /// whole. Returns the number of merged blocks.
    pub async fn verify(&self, shuffle: &Shuffle, statuses: &MergeStatuses) -> Result<u64, Error> {
        let client = &self.clients[0];
        let mut merged = 0;
        for (reported, &reduce_id) in statuses.maps.iter().zip(&statuses.reduce_ids) {
            let chunks = client.merged_meta(merge_id(shuffle), reduce_id).await?;
            let chunk_id = |chunk_id| BlockId::MergedChunk {
                shuffle_id: shuffle.id,
                shuffle_merge_id: 0,
                reduce_id,
                chunk_id,
            };
            let ids: Vec<_> = (0..chunks.len() as i32).map(chunk_id).collect();
            let fetched = client.fetch("shuffle-push-merger", &ids).collect().await?;
            let mut seen = RoaringBitmap::new();
            for ((maps, data), id) in chunks.iter().zip(fetched).zip(ids) {
                if !seen.is_disjoint(maps) || !holds(shuffle, reduce_id as u32, maps, &data) {
                    return Err(Error::WrongBytes(id));
                }
                seen |= maps;
            }
            if seen != *reported {
                return Err(Error::WrongMaps(reduce_id));
            }
            merged += seen.len();
        }
        Ok(merged)
    }

    /// Asks for the merged files to be deleted.
    pub async fn remove(&self, shuffle: &Shuffle) -> Result<(), Error> {
        Ok(self.clients[0].remove_merge(merge_id(shuffle)).await?)
    }
}

fn merge_id(shuffle: &Shuffle) -> MergeId {
    MergeId {
        attempt_id: -1,
        shuffle_id: shuffle.id,
        shuffle_merge_id: 0,
    }
}

async fn push_map(client: &Client, shuffle: &Shuffle, map: u32) -> Result<(), Error> {
    let batch_blocks = (BATCH_BYTES / shuffle.block_bytes().max(1)).max(1);
    let partitions: Vec<_> = (0..shuffle.partitions).collect();
    let mut batches: Vec<_> = partitions.chunks(batch_blocks).collect();
    fastrand::Rng::with_seed(map.into()).shuffle(&mut batches);
    let push = |partition: u32| async move {
        let block = shuffle.block(map, partition);
        client
            .push(merge_id(shuffle), map as i32, partition as i32, block)
            .await
            .map(drop)
    };
    let pushes = stream::iter(batches.concat()).map(Ok);
    Ok(pushes.try_for_each_concurrent(batch_blocks, push).await?)
}

/// Whether `data` is the blocks of `maps` and nothing else, in any order.
fn holds(shuffle: &Shuffle, partition: u32, maps: &RoaringBitmap, data: &[u8]) -> bool {
    let mut expected: Vec<_> = maps
        .iter()
        .map(|map| shuffle.block(map, partition))
        .collect();
    let mut found: Vec<_> = data.chunks(shuffle.block_bytes().max(1)).collect();
    expected.sort_unstable();
    found.sort_unstable();
    expected == found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_must_hold_each_of_its_maps_once_and_whole() {
        let shuffle = Shuffle::new(0, 4, 2, 100);
        let chunk = |maps: &[u32]| {
            maps.iter()
                .flat_map(|&map| shuffle.block(map, 1))
                .collect::<Vec<_>>()
        };
        let holds = |data: &[u8]| holds(&shuffle, 1, &[0, 3].into(), data);
        assert!(holds(&chunk(&[3, 0])));
        assert!(!holds(&chunk(&[3, 0])[..199]));
        for wrong in [&[0][..], &[0, 0], &[0, 2], &[0, 3, 3]] {
            assert!(!holds(&chunk(wrong)), "{wrong:?}");
        }
    }
}
