//! One reduce stage, fetched once, in the order and the requests of Spark's reducers.

use std::cell::RefCell;

use croupier_ess::client::Client;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::{Error, Shuffle, Target};

/// The tasks of an executor share its one connection to a service.
const EXECUTOR_CORES: usize = 4;
/// Spark closes a request at a fifth of `spark.reducer.maxSizeInFlight`.
const REQUESTS_IN_FLIGHT: usize = 5;
const REQUEST_BYTES: usize = (48 << 20) / REQUESTS_IN_FLIGHT;

/// Reducers that fetch from the executor `0`, as registered by [`Target::register`].
pub struct ReduceStage {
    /// Written to the directories of the executor.
    pub shuffle: Shuffle,
    /// One for each reducer, in the order in which they start.
    pub partitions: Vec<u32>,
    /// The reducers that run at a time. When one ends, the next starts.
    pub at_once: usize,
}

impl ReduceStage {
    /// Fetches and checks every block. Returns their bytes.
    pub async fn fetch(&self, target: &Target) -> Result<u64, Error> {
        let executors = self.at_once.div_ceil(EXECUTOR_CORES);
        let clients = target.connect_all(executors).await?;
        let waiting = RefCell::new(self.partitions.iter());
        let next = || waiting.borrow_mut().next();
        let core = async |client| {
            let mut bytes = 0;
            while let Some(&partition) = next() {
                let fetches = stream::iter(self.requests(partition))
                    .map(|maps| self.request(client, maps, partition))
                    .buffer_unordered(REQUESTS_IN_FLIGHT);
                bytes += fetches.try_collect::<Vec<_>>().await?.iter().sum::<u64>();
            }
            Ok::<_, Error>(bytes)
        };
        // Spark deals tasks out to the executors in turn.
        let cores = clients.iter().cycle().take(self.at_once);
        Ok(try_join_all(cores.map(core)).await?.iter().sum())
    }

    /// The maps of each request: runs of neighbours, which are sent in a random order.
    fn requests(&self, partition: u32) -> Vec<Vec<u32>> {
        let (mut requests, mut maps, mut bytes) = (Vec::new(), Vec::new(), 0);
        for map in 0..self.shuffle.maps {
            maps.push(map);
            bytes += self.shuffle.block(map, partition).len();
            if bytes >= REQUEST_BYTES || map + 1 == self.shuffle.maps {
                requests.push(std::mem::take(&mut maps));
                bytes = 0;
            }
        }
        fastrand::Rng::with_seed(partition.into()).shuffle(&mut requests);
        requests
    }

    async fn request(&self, client: &Client, maps: Vec<u32>, partition: u32) -> Result<u64, Error> {
        let id = |&map| self.shuffle.block_id(map, partition);
        let ids = Vec::from_iter(maps.iter().map(id));
        let (mut fetch, mut bytes) = (client.fetch("0", &ids), 0);
        while let Some(piece) = fetch.next().await? {
            if piece.data != self.shuffle.block(maps[piece.block], partition) {
                return Err(Error::WrongBytes(ids[piece.block]));
            }
            bytes += piece.data.len() as u64;
        }
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_hold_every_map_once_and_close_at_sparks_size() {
        let stage = ReduceStage {
            shuffle: Shuffle::new(0, 25, 1, 1 << 20),
            partitions: vec![0],
            at_once: 1,
        };
        let mut requests = stage.requests(0);
        requests.sort();
        assert_eq!(requests, [0..10, 10..20, 20..25].map(Vec::from_iter));
    }
}
