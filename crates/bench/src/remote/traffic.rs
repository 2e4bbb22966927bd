//! How batches travel to the workers: in which messages, and how many at a time.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use croupier_celeborn::client::{self, Connection};
use croupier_celeborn::protocol::{Header, Mode, Status};
use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::sleep_until;

use super::Batches;
use crate::Error;

/// The connections and messages of a load.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    /// To each worker, for pushing and again for fetching.
    pub connections: usize,
    /// Pushes under way, for each of those connections.
    pub in_flight: usize,
    /// The size of merged pushes. Without one, each batch is pushed by itself.
    pub merged_bytes: Option<usize>,
    /// The rate to which a stage's pushes are held, if any.
    pub bytes_per_second: Option<f64>,
}

/// The way to one worker.
pub(super) struct Route {
    pub connections: Vec<Connection>,
    /// Those of which it holds the primary.
    pub partitions: Vec<u32>,
}

impl Traffic {
    /// Single pushes from eight executors, each with as many under way as Celeborn's client allows.
    pub const PIPELINED: Self = Self {
        connections: 8,
        in_flight: 32,
        merged_bytes: None,
        bytes_per_second: None,
    };

    /// Single pushes, one at a time, so that each has to wake the worker.
    pub const TRICKLE: Self = Self {
        connections: 1,
        in_flight: 1,
        merged_bytes: None,
        bytes_per_second: None,
    };

    /// Merged pushes of the size that Celeborn's client makes.
    pub fn merged(connections: usize) -> Self {
        Self {
            connections,
            // With 32 on each of hundreds of connections, a whole round would be under way at once.
            in_flight: (800 / connections).clamp(1, Self::PIPELINED.in_flight),
            merged_bytes: Some(64 << 10),
            bytes_per_second: None,
        }
    }

    pub(super) async fn connect(self, host: &str, port: u16) -> Result<Vec<Connection>, Error> {
        let mut connections = Vec::new();
        for _ in 0..self.connections {
            connections.push(Connection::open(host, port).await?);
        }
        Ok(connections)
    }

    /// Pushes every batch to the partitions with these `ids`. Returns how long each push took.
    pub(super) async fn push(
        self,
        batches: &Batches,
        shuffle_key: &str,
        ids: &[String],
        routes: &[Route],
    ) -> Result<Vec<Duration>, Error> {
        let size = batches.batch_bytes();
        let per_push = self.merged_bytes.map_or(1, |bytes| bytes.div_ceil(size));
        let mut groups = Vec::new();
        for route in routes {
            groups.extend(
                route
                    .partitions
                    .chunks(per_push)
                    .map(|group| (group, route)),
            );
        }
        // The workers take turns.
        groups.sort_by_key(|(group, _)| group[0]);
        let work =
            (batches.unsorted()).flat_map(|map| groups.iter().map(move |group| (map, group)));
        let (work, times) = (RefCell::new(work), RefCell::new(Vec::new()));
        let next = || work.borrow_mut().next();
        let due = Cell::new(Instant::now());

        let pusher = async |number: usize| {
            while let Some(((map, first_id), &(group, route))) = next() {
                if let Some(rate) = self.bytes_per_second {
                    let time = Duration::from_secs_f64((group.len() * size) as f64 / rate);
                    sleep_until(due.replace(due.get() + time).into()).await;
                }
                let worker = &route.connections[number % self.connections];
                let body = batches.encode(map, group.iter().map(|partition| first_id + partition));
                let id_of = |partition: &u32| ids[*partition as usize].as_str();
                let merged = |id| Header::PushMergedData {
                    id,
                    mode: Mode::Primary,
                    shuffle_key,
                    unique_ids: group.iter().map(id_of).collect(),
                    offsets: (0..body.len() as i32).step_by(size).collect(),
                };
                let start = Instant::now();
                let reply = match self.merged_bytes {
                    Some(_) => worker.request(merged, &body).await?,
                    None => worker.push(shuffle_key, id_of(&group[0]), &body).await?,
                };
                if let Some(&status) = reply.first().filter(|&&it| it != Status::Success as u8) {
                    let (request, status) = ("a push", status.into());
                    return Err(client::Error::Status { request, status });
                }
                times.borrow_mut().push(start.elapsed());
            }
            Ok(())
        };
        let numbers = 0..self.connections * self.in_flight;
        let pushers: FuturesUnordered<_> = numbers.map(pusher).collect();
        pushers.try_collect::<()>().await?;
        Ok(times.take())
    }
}
