//! A master's answers to requests for slots, in clusters of simulated workers.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use croupier_bench::remote::Fleet;
use croupier_celeborn::client::{Connection, Shuffle};
use croupier_celeborn::protocol::ShuffleKey;
use xtask::settings::Settings;

use super::cluster::{APP_ID, Cluster};
use crate::bench::table::{Figure, Goal, millis_at};
use crate::bench::{Bench, usage};

const PARTITIONS: u32 = 2000;
/// Stay registered, and are named in every heartbeat.
pub const LIVE_SHUFFLES: u32 = 50;
/// Ten times as often as real workers, so that a short run meets many.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(3);

pub fn run(bench: &Bench) -> Result<()> {
    let measure = |contender| {
        let mut figures = Vec::new();
        for workers in [100, 1000] {
            let cluster = Cluster::start(bench, contender, 0, &Settings::new())?;
            let keys: Vec<_> = (1..=LIVE_SHUFFLES)
                .map(|id| format!("{APP_ID}-{id}"))
                .collect();
            let mut times = bench.runtime.block_on(async {
                let mut fleet =
                    Fleet::join(cluster.address, workers, &keys, HEARTBEAT_INTERVAL).await?;
                for _ in 0..LIVE_SHUFFLES {
                    place(&cluster.driver, cluster.next_key()?, PARTITIONS).await?;
                }
                time_requests(&cluster, bench.warm_up_of(contender) / 2).await?;
                let times = time_requests(&cluster, bench.length).await?;
                fleet.check()?;
                anyhow::Ok(times)
            })?;
            let figure =
                |name, value| Figure::new(format!("{workers} workers: {name}"), value, Goal::None);
            figures.extend([
                figure("slots, median, ms", millis_at(&mut times, 50)),
                figure("slots, 99th percentile, ms", millis_at(&mut times, 99)),
                figure(
                    "peak resident memory, MiB",
                    usage::peak_mib(&cluster.master)?,
                ),
            ]);
        }
        Ok(figures)
    };
    bench.beside(&bench.of_stock(measure)?, measure)
}

/// One request after another, at least one, for `length`.
async fn time_requests(cluster: &Cluster<'_>, length: Duration) -> Result<Vec<Duration>> {
    let (first, mut times) = (Instant::now(), Vec::new());
    while times.is_empty() || first.elapsed() < length {
        let start = Instant::now();
        let shuffle = place(&cluster.driver, cluster.next_key()?, PARTITIONS).await?;
        times.push(start.elapsed());
        shuffle.unregister(&cluster.driver).await?;
    }
    Ok(times)
}

/// Asks for two copies of each partition, and requires them all.
pub async fn place(master: &Connection, key: ShuffleKey, partitions: u32) -> Result<Shuffle> {
    let shuffle = Shuffle::place(master, key, partitions, true).await?;
    let copies = shuffle.locations.len() as u32;
    ensure!(
        copies == 2 * partitions,
        "{copies} copies of {partitions} partitions were placed"
    );
    Ok(shuffle)
}
