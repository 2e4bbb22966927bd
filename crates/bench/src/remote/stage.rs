//! Pushing a stage's batches, and reading them back.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use croupier_celeborn::client::{self, Connection};
use croupier_celeborn::protocol::{Location, ShuffleKey, WorkerId};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::batches::{Batches, Expected};
use super::traffic::{Route, Traffic};
use crate::Error;

/// The default of Celeborn's client.
pub(super) const FETCHES_IN_FLIGHT: usize = 3;

/// A shuffle with reserved slots, and what goes into it.
pub struct Stage {
    /// Where it lies.
    pub shuffle: client::Shuffle,
    batches: Batches,
}

/// The times of one read, from before its stream was opened.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// Until the first chunk began to arrive.
    pub first_byte: Duration,
    /// Until the last chunk was checked.
    pub whole: Duration,
}

impl Stage {
    /// Gets slots from the master, and reserves them.
    pub async fn reserve(
        master: &Connection,
        key: ShuffleKey,
        batches: &Batches,
        is_replicated: bool,
    ) -> Result<Self, Error> {
        let shuffle =
            client::Shuffle::place(master, key, batches.partitions, is_replicated).await?;
        Self::reserve_placed(shuffle, batches).await
    }

    /// Reserves slots that are already chosen.
    pub async fn reserve_placed(
        shuffle: client::Shuffle,
        batches: &Batches,
    ) -> Result<Self, Error> {
        shuffle.reserve().await?;
        Ok(Self {
            shuffle,
            batches: batches.clone(),
        })
    }

    /// The primary of each partition.
    pub fn primaries(&self) -> &[Location] {
        &self.shuffle.locations[..self.batches.partitions as usize]
    }

    /// Pushes every batch. Returns how long each push took.
    pub async fn push(&self, traffic: Traffic) -> Result<Vec<Duration>, Error> {
        let mut routes = Vec::new();
        for (worker, partitions) in by_worker(self.primaries()) {
            routes.push(Route {
                connections: traffic.connect(&worker.host, worker.push_port).await?,
                partitions: partitions.iter().map(|copy| copy.id as u32).collect(),
            });
        }
        let ids: Vec<_> = self.primaries().iter().map(Location::unique_id).collect();
        let key = self.shuffle.key.to_string();
        traffic.push(&self.batches, &key, &ids, &routes).await
    }

    /// Commits every copy.
    pub async fn commit(&self) -> Result<(), Error> {
        Ok(self.shuffle.commit(self.batches.maps()).await?)
    }

    /// Reads each of `copies` whole, one at a time on each connection.
    pub async fn read_all(&self, copies: &[Location], traffic: Traffic) -> Result<(), Error> {
        for (worker, copies) in by_worker(copies) {
            let connections = traffic.connect(&worker.host, worker.fetch_port).await?;
            let read_share = async |(index, connection)| {
                for copy in copies.iter().skip(index).step_by(connections.len()) {
                    self.read(connection, copy, None).await?;
                }
                Ok::<_, Error>(())
            };
            try_join_all(connections.iter().enumerate().map(read_share)).await?;
        }
        Ok(())
    }

    /// Reads every partition as Spark's reducers do: in order, with the next one going to whichever
    /// of `readers` is free. All must lie on one worker.
    pub async fn read_in_waves(&self, readers: usize) -> Result<(), Error> {
        let waiting = RefCell::new(self.primaries().iter());
        let next = || waiting.borrow_mut().next();
        let reader = async |_| {
            let connection = self.connect().await?;
            while let Some(copy) = next() {
                self.read(&connection, copy, None).await?;
            }
            Ok::<_, Error>(())
        };
        try_join_all((0..readers).map(reader)).await.map(drop)
    }

    /// Connects to the fetch port of the first partition's worker.
    pub async fn connect(&self) -> Result<Connection, Error> {
        let worker = &self.primaries()[0].place.worker;
        Ok(Connection::open(&worker.host, worker.fetch_port).await?)
    }

    /// Reads a range of maps, or else the whole file, over a connection to the fetch port.
    pub async fn read(
        &self,
        worker: &Connection,
        copy: &Location,
        maps: Option<Range<u32>>,
    ) -> Result<Reading, Error> {
        let asked = (maps.as_ref()).map_or(0..i32::MAX, |maps| maps.start as i32..maps.end as i32);
        let maps = maps.unwrap_or(0..self.batches.maps());
        let partition = copy.id as u32;
        let mut expected = Expected::new(&self.batches, partition..partition + 1, maps);
        let wrong = || Error::WrongBatches(copy.file_name());

        let start = Instant::now();
        let opened = self.shuffle.open(worker, copy, asked).await?;
        let mut chunks = stream::iter(0..opened.num_chunks)
            .map(|index| worker.fetch_chunk(opened.stream_id, index))
            .buffer_unordered(FETCHES_IN_FLIGHT);
        let mut first_byte = Duration::MAX;
        while let Some(chunk) = chunks.try_next().await? {
            first_byte = first_byte.min(chunk.began - start);
            if !expected.accepts(&chunk.body) {
                return Err(wrong());
            }
        }
        let whole = start.elapsed();
        worker.end_stream(opened.stream_id).await?;
        let reading = Reading { first_byte, whole };
        expected.is_complete().then_some(reading).ok_or_else(wrong)
    }
}

fn by_worker(copies: &[Location]) -> BTreeMap<&WorkerId, Vec<&Location>> {
    let mut workers = BTreeMap::<_, Vec<_>>::new();
    for copy in copies {
        workers.entry(&*copy.place.worker).or_default().push(copy);
    }
    workers
}
