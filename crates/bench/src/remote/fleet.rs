//! Workers that exist only as their messages to the master.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use croupier_celeborn::client::{self, Connection, request_id};
use croupier_celeborn::protocol::control::MASTER;
use croupier_celeborn::protocol::{StorageType, pb};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::task::JoinSet;
use tokio::time::{Instant, Interval, interval_at};

use crate::Error;

const DISKS: usize = 8;
const DISK_BYTES: i64 = 4 << 40;
const WORKERS_PER_RACK: u32 = 20;
/// One at a time, each would wait for a sync of the master's log.
const REGISTERING_AT_ONCE: usize = 32;

/// Simulated workers, each with its own connection. They go silent when this is dropped.
pub struct Fleet {
    heartbeats: JoinSet<Result<(), Error>>,
    answered: Arc<AtomicU64>,
}

impl Fleet {
    /// Registers `count` workers, and then starts their heartbeats. Those name `shuffle_keys`, and
    /// are spread evenly over each `interval`.
    pub async fn join(
        master: SocketAddr,
        count: u32,
        shuffle_keys: &[String],
        interval: Duration,
    ) -> Result<Self, Error> {
        let workers = stream::iter(0..count).map(|number| register(master, number));
        let workers: Vec<_> = workers.buffered(REGISTERING_AT_ONCE).try_collect().await?;
        let mut heartbeats = JoinSet::new();
        let answered = Arc::<AtomicU64>::default();
        for (number, (connection, worker)) in (0..).zip(workers) {
            let first = Instant::now() + interval * number / count;
            let ticks = interval_at(first, interval);
            heartbeats.spawn(beat(
                connection,
                worker,
                shuffle_keys.to_vec(),
                ticks,
                answered.clone(),
            ));
        }
        Ok(Self {
            heartbeats,
            answered,
        })
    }

    /// How many have been answered so far.
    pub fn heartbeats(&self) -> u64 {
        self.answered.load(Ordering::Relaxed)
    }

    /// Fails if a heartbeat has.
    pub fn check(&mut self) -> Result<(), Error> {
        match self.heartbeats.try_join_next() {
            Some(outcome) => outcome.map_err(std::io::Error::from)?,
            None => Ok(()),
        }
    }
}

async fn register(
    master: SocketAddr,
    number: u32,
) -> Result<(Connection, pb::RegisterWorker), Error> {
    let connection = Connection::open(&master.ip().to_string(), master.port()).await?;
    let worker = registration(number);
    let reply: pb::RegisterWorkerResponse = connection.ask(MASTER, &worker).await?;
    if !reply.success {
        return Err(client::Error::Failure(reply.message).into());
    }
    Ok((connection, worker))
}

fn registration(number: u32) -> pb::RegisterWorker {
    let disk = |index| pb::DiskInfo {
        mount_point: format!("/data/{index}"),
        usable_space: DISK_BYTES / 2,
        total_space: DISK_BYTES,
        storage_type: StorageType::Hdd.into(),
        ..Default::default()
    };
    pb::RegisterWorker {
        host: Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + number).to_string(),
        rpc_port: 1,
        push_port: 2,
        fetch_port: 3,
        replicate_port: 4,
        disks: (0..DISKS).map(disk).collect(),
        request_id: request_id(),
        network_location: format!("/rack-{}", number / WORKERS_PER_RACK),
        ..Default::default()
    }
}

async fn beat(
    master: Connection,
    worker: pb::RegisterWorker,
    active_shuffle_keys: Vec<String>,
    mut ticks: Interval,
    answered: Arc<AtomicU64>,
) -> Result<(), Error> {
    let mut heartbeat = pb::HeartbeatFromWorker {
        host: worker.host,
        rpc_port: worker.rpc_port,
        push_port: worker.push_port,
        fetch_port: worker.fetch_port,
        replicate_port: worker.replicate_port,
        disks: worker.disks,
        active_shuffle_keys,
        ..Default::default()
    };
    loop {
        ticks.tick().await;
        heartbeat.request_id = request_id();
        let reply: pb::HeartbeatFromWorkerResponse = master.ask(MASTER, &heartbeat).await?;
        if !reply.registered {
            return Err(Error::Forgotten(heartbeat.host));
        }
        answered.fetch_add(1, Ordering::Relaxed);
    }
}
