//! A stage as Flink runs it: a map partition for each task, written in regions and read by credit.

use std::cell::RefCell;
use std::collections::HashMap;

use croupier_celeborn::client::{self, Connection, CreditConnection, Event};
use croupier_celeborn::protocol::{Location, Mode, ShuffleKey, Typed, pb};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::task::unconstrained;

use super::{Batches, Traffic};
use crate::Error;

/// Reserved map partitions, all on one worker. The partitions of its batches are subpartitions.
pub struct MapStage {
    /// Where it lies.
    pub shuffle: client::Shuffle,
    batches: Batches,
}

impl MapStage {
    /// Gets a slot for each map from the master, and reserves them.
    pub async fn reserve(
        master: &Connection,
        key: ShuffleKey,
        batches: &Batches,
    ) -> Result<Self, Error> {
        let shuffle = client::Shuffle::place(master, key, batches.maps(), false).await?;
        shuffle.reserve_map_partitions().await?;
        Ok(Self {
            shuffle,
            batches: batches.clone(),
        })
    }

    /// Runs a task at a time on each connection. Each spreads its batches over so many regions, and
    /// is committed when it ends.
    pub async fn write(&self, regions: u32, traffic: Traffic) -> Result<(), Error> {
        let waiting = RefCell::new(self.shuffle.locations.iter());
        let next = || waiting.borrow_mut().next();
        let worker = &self.shuffle.locations[0].place.worker;
        let slot = async |connection: Connection| {
            while let Some(file) = next() {
                // If Tokio made a push yield before it is queued, a later one could overtake it.
                unconstrained(self.write_file(&connection, file, regions, traffic)).await?;
                self.shuffle.commit_map_partition(file).await?;
            }
            Ok::<_, Error>(())
        };
        let connections = traffic.connect(&worker.host, worker.push_port).await?;
        try_join_all(connections.into_iter().map(slot)).await?;
        Ok(())
    }

    async fn write_file(
        &self,
        worker: &Connection,
        file: &Location,
        regions: u32,
        traffic: Traffic,
    ) -> Result<(), Error> {
        let (batches, mode) = (&self.batches, Mode::Primary as i32);
        let (key, id) = (&self.shuffle.key.to_string(), &file.unique_id());
        let handshake = pb::PushDataHandShake {
            mode,
            shuffle_key: key.clone(),
            partition_unique_id: id.clone(),
            attempt_id: 0,
            num_partitions: batches.partitions as i32,
            buffer_size: batches.batch_bytes() as i32,
        };
        require_empty(&worker.rpc(&handshake.to_bare().encode()).await?)?;
        for region in 0..regions {
            let start = pb::RegionStart {
                mode,
                shuffle_key: key.clone(),
                partition_unique_id: id.clone(),
                attempt_id: 0,
                current_region_index: region as i32,
                is_broadcast: false,
            };
            require_empty(&worker.rpc(&start.to_bare().encode()).await?)?;

            let finish = &pb::RegionFinish {
                mode,
                shuffle_key: key.clone(),
                partition_unique_id: id.clone(),
                attempt_id: 0,
            };
            let [first, end] = [region, region + 1].map(|at| at * batches.repeats / regions);
            let places = (0..batches.partitions)
                .flat_map(|subpartition| (first..end).map(move |repeat| (subpartition, repeat)));
            // As in Flink's client, the finish does not wait for the replies to the pushes.
            let send = async |place| {
                require_empty(&match place {
                    Some((subpartition, repeat)) => {
                        let batch = batches.map_batch(file.id as u32, subpartition, repeat);
                        worker.push(key, id, &batch).await?
                    }
                    None => worker.rpc(&finish.to_bare().encode()).await?,
                })
            };
            let replies = stream::iter(places.map(Some).chain([None])).map(send);
            (replies.buffered(traffic.in_flight).try_collect::<()>()).await?;
        }
        Ok(())
    }

    /// Runs a reader at a time on each connection, until each subpartition has had one.
    pub async fn read(&self, traffic: Traffic) -> Result<(), Error> {
        let waiting = RefCell::new(0..self.batches.partitions);
        let next = || waiting.borrow_mut().next();
        let worker = &self.shuffle.locations[0].place.worker;
        let slot = async |_| {
            let mut connection = CreditConnection::connect(&worker.host, worker.fetch_port).await?;
            while let Some(subpartition) = next() {
                self.read_subpartition(&mut connection, subpartition)
                    .await?;
            }
            Ok::<_, Error>(())
        };
        try_join_all((0..traffic.connections).map(slot)).await?;
        Ok(())
    }

    /// Opens every file at once, and grants the credit that each backlog asks for.
    async fn read_subpartition(
        &self,
        worker: &mut CreditConnection,
        subpartition: u32,
    ) -> Result<(), Error> {
        let (key, range) = (self.shuffle.key.to_string(), subpartition as i32);
        let (mut opening, mut streams) = (HashMap::new(), HashMap::new());
        for file in &self.shuffle.locations {
            let request = worker.open(&key, &file.file_name(), range..=range);
            opening.insert(request, Progress::new(file.id as u32, subpartition));
        }
        let wrong = || Error::WrongBatches(format!("subpartition {subpartition}"));
        while !(opening.is_empty() && streams.is_empty()) {
            match worker.next().await? {
                Event::Opened { request, stream } => {
                    let progress = opening.remove(&request).ok_or_else(wrong)?;
                    if streams.insert(stream, progress).is_some() {
                        return Err(wrong());
                    }
                }
                Event::Backlog { stream, batches } => {
                    streams.get_mut(&stream).ok_or_else(wrong)?.credit += i64::from(batches);
                    worker.add_credit(stream, batches);
                }
                Event::Data { stream, batch, .. } => {
                    let progress = streams.get_mut(&stream).ok_or_else(wrong)?;
                    if !progress.accepts(&self.batches, &batch) {
                        return Err(wrong());
                    }
                }
                Event::End { stream } => {
                    let progress = streams.remove(&stream).ok_or_else(wrong)?;
                    if progress.received != self.batches.repeats {
                        return Err(wrong());
                    }
                    worker.end(stream);
                }
                Event::Refused { error, .. } | Event::Failed { error, .. } => {
                    return Err(client::Error::Failure(error).into());
                }
            }
        }
        Ok(())
    }
}

/// Anything else asks for a split, which no file of this size should need.
fn require_empty(reply: &[u8]) -> Result<(), client::Error> {
    match *reply {
        [] => Ok(()),
        [status, ..] => Err(client::Error::Status {
            request: "a write to a map partition",
            status: status.into(),
        }),
    }
}

/// How far one stream has come.
struct Progress {
    map: u32,
    subpartition: u32,
    received: u32,
    credit: i64,
}

impl Progress {
    fn new(map: u32, subpartition: u32) -> Self {
        Self {
            map,
            subpartition,
            received: 0,
            credit: 0,
        }
    }

    /// Whether it is the next batch, whole, and there was credit for it.
    fn accepts(&mut self, batches: &Batches, batch: &[u8]) -> bool {
        let repeat = self.received;
        (self.received, self.credit) = (repeat + 1, self.credit - 1);
        self.credit >= 0 && batch == batches.map_batch(self.map, self.subpartition, repeat)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_must_send_its_own_batches_in_order_and_within_its_credit() {
        let batches = Batches::new(2, 2, 2, 100);
        let passes = |credit, sent: &[(u32, u32, u32)]| {
            let mut progress = Progress {
                credit,
                ..Progress::new(1, 1)
            };
            sent.iter().all(|&(map, subpartition, repeat)| {
                progress.accepts(&batches, &batches.map_batch(map, subpartition, repeat))
            })
        };
        assert!(passes(2, &[(1, 1, 0), (1, 1, 1)]));
        assert!(!passes(1, &[(1, 1, 0), (1, 1, 1)]));
        for second in [(1, 1, 0), (0, 1, 1), (1, 0, 1)] {
            assert!(!passes(2, &[(1, 1, 0), second]), "{second:?}");
        }
    }
}
