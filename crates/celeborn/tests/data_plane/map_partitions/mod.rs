//! Flink's files: written in regions, and read by subpartition with credit.

mod model;
mod reads;
mod stored;
mod writes;

use std::ops::RangeInclusive;

use bytes::Bytes;
use croupier_celeborn::client::{Connection, CreditConnection, Error, Event, map_batch};
use croupier_celeborn::protocol::{Location, Typed, pb};

use crate::support::*;

const GONE: &str = "org.apache.celeborn.common.exception.PartitionUnRetryAbleException";

/// The writer of one file of shuffle 0.
struct Task {
    connection: Connection,
    id: String,
}

impl Task {
    /// With splits, and hybrid shuffle's if it `has_segments`.
    fn reservation(location: Location, has_segments: bool) -> pb::ReserveSlots {
        pb::ReserveSlots {
            partition_type: 1,
            partition_split_enabled: true,
            is_segment_granularity_visible: has_segments,
            ..Worker::reservation(&[location])
        }
    }

    async fn reserve(worker: &Worker, task: i32, has_segments: bool) -> Self {
        (worker.reserve_with(Self::reservation(worker.location(task), has_segments))).await;
        Self::connect(worker, task).await
    }

    async fn connect(worker: &Worker, task: i32) -> Self {
        let (connection, id) = (worker.pusher().await, format!("{task}-0"));
        Self { connection, id }
    }

    /// Writes and commits one region with these batches of each subpartition.
    async fn store(worker: &Worker, task: i32, batches: &[Vec<Vec<u8>>]) {
        let task = Self::reserve(worker, task, false).await;
        done(task.handshake(batches.len() as i32).await);
        done(task.start(0, false).await);
        for batch in batches.iter().flatten() {
            done(task.push(batch).await);
        }
        done(task.finish().await);
        assert_eq!(
            worker.commit(&[&task.id]).await.committed_primary_ids,
            [task.id]
        );
    }

    async fn say(&self, message: impl Typed) -> Result<Bytes, Error> {
        soon(self.connection.rpc(&message.to_bare().encode())).await
    }

    async fn handshake(&self, subpartitions: i32) -> Result<Bytes, Error> {
        let handshake = pb::PushDataHandShake {
            shuffle_key: KEY.to_owned(),
            partition_unique_id: self.id.clone(),
            num_partitions: subpartitions,
            buffer_size: 32 << 10,
            ..Default::default()
        };
        self.say(handshake).await
    }

    async fn start(&self, index: i32, is_broadcast: bool) -> Result<Bytes, Error> {
        let start = pb::RegionStart {
            shuffle_key: KEY.to_owned(),
            partition_unique_id: self.id.clone(),
            current_region_index: index,
            is_broadcast,
            ..Default::default()
        };
        self.say(start).await
    }

    async fn finish(&self) -> Result<Bytes, Error> {
        let finish = pb::RegionFinish {
            shuffle_key: KEY.to_owned(),
            partition_unique_id: self.id.clone(),
            ..Default::default()
        };
        self.say(finish).await
    }

    async fn segment(&self, subpartition: i32, segment: i32) -> Result<Bytes, Error> {
        let start = pb::SegmentStart {
            shuffle_key: KEY.to_owned(),
            partition_unique_id: self.id.clone(),
            sub_partition_id: subpartition,
            segment_id: segment,
            ..Default::default()
        };
        self.say(start).await
    }

    async fn push(&self, batch: &[u8]) -> Result<Bytes, Error> {
        soon(self.connection.push(KEY, &self.id, batch)).await
    }
}

#[track_caller]
fn done(reply: Result<Bytes, Error>) {
    assert_eq!(reply.unwrap()[..], []);
}

/// Its payload follows from its id.
fn buffer(subpartition: i32, id: i32, len: usize) -> Vec<u8> {
    map_batch(
        subpartition,
        0,
        id,
        &large_batch(subpartition, id, len).0[16..],
    )
}

/// So many batches for each subpartition.
fn buffers(subpartitions: i32, each: i32, len: usize) -> Vec<Vec<Vec<u8>>> {
    let of = |subpartition| (0..each).map(|id| buffer(subpartition, id, len)).collect();
    (0..subpartitions).map(of).collect()
}

async fn connect(worker: &Worker) -> CreditConnection {
    (CreditConnection::connect(&worker.id.host, worker.id.fetch_port).await).unwrap()
}

async fn next(reader: &mut CreditConnection) -> Event {
    soon(reader.next()).await.unwrap()
}

/// Its stream's id, or why there is none. No other stream may have anything to say meanwhile.
async fn open(
    reader: &mut CreditConnection,
    task: i32,
    subpartitions: RangeInclusive<i32>,
) -> Result<i64, String> {
    reader.open(KEY, &format!("{task}-0-0"), subpartitions);
    match next(reader).await {
        Event::Opened { stream, .. } => Ok(stream),
        Event::Refused { error, .. } => Err(error),
        other => panic!("{other:?}"),
    }
}

/// Reads as Flink does, with credit only for what is announced.
async fn read_all(
    reader: &mut CreditConnection,
    task: i32,
    subpartitions: RangeInclusive<i32>,
) -> Result<Vec<Vec<u8>>, String> {
    let (own, mut all) = (open(reader, task, subpartitions).await?, Vec::new());
    loop {
        match next(reader).await {
            Event::Backlog { stream, batches } if stream == own => {
                _ = reader.add_credit(own, batches)
            }
            Event::Data {
                stream,
                subpartition: None,
                batch,
            } if stream == own => all.push(batch.into()),
            Event::End { stream } if stream == own => return Ok(all),
            Event::Failed { stream, error } if stream == own => return Err(error),
            other => panic!("{other:?}"),
        }
    }
}
