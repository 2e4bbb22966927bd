//! What the leader of three masters gets done, with 1,000 simulated workers and with 10,000.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use croupier_bench::remote::Fleet;
use croupier_celeborn::client::Connection;
use croupier_celeborn::protocol::ShuffleKey;
use tokio::task::JoinSet;

use super::group::{Group, connect, new_application};
use super::slots::{LIVE_SHUFFLES, place};
use crate::bench::table::{Figure, Goal};
use crate::bench::{Bench, Contender, usage};

const WORKERS: u32 = 1000;
const GROWTH: u32 = 10;
const DRIVERS: usize = 16;
/// Spark's default.
const PARTITIONS: u32 = 200;
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);

/// Of one size of cluster.
struct Sample {
    registering_seconds: f64,
    entries_per_heartbeat: f64,
    requests_per_second: f64,
    peak_mib: f64,
}

pub fn run(bench: &Bench) -> Result<()> {
    let measure = |contender| {
        let small = sample(bench, contender, WORKERS)?;
        let mut figures = figures(&small);
        // Celeborn logs every heartbeat, and on two cores it would take many minutes.
        if contender == Contender::Croupier {
            let large = sample(bench, contender, GROWTH * WORKERS)?;
            figures.extend(growth(&small, &large));
        }
        Ok(figures)
    };
    bench.beside(&bench.of_stock(measure)?, measure)
}

#[rustfmt::skip]
fn figures(small: &Sample) -> Vec<Figure> {
    vec![
        Figure::new("1,000 workers: slot requests/s", small.requests_per_second, Goal::TimesHigher(3.0)),
        Figure::new("1,000 workers: peak resident memory, MiB", small.peak_mib, Goal::AtMost(64.0)),
        Figure::new("1,000 workers: registering, s", small.registering_seconds, Goal::None),
        Figure::new("1,000 workers: log entries per 1,000 heartbeats", 1e3 * small.entries_per_heartbeat, Goal::AtMost(0.0)),
    ]
}

#[rustfmt::skip]
fn growth(small: &Sample, large: &Sample) -> Vec<Figure> {
    let linear = Goal::AtMost(GROWTH.into());
    vec![
        Figure::new("10,000 workers: slot requests/s", large.requests_per_second, Goal::None),
        Figure::new("10,000 workers: peak resident memory, MiB", large.peak_mib, Goal::None),
        Figure::new("10,000 workers: registering, s", large.registering_seconds, Goal::None),
        Figure::new("Time of a request, growth", small.requests_per_second / large.requests_per_second, linear),
        Figure::new("Time to register, growth", large.registering_seconds / small.registering_seconds, linear),
        Figure::new("Peak resident memory, growth", large.peak_mib / small.peak_mib, linear),
    ]
}

fn sample(bench: &Bench, contender: Contender, workers: u32) -> Result<Sample> {
    let runtime = &bench.runtime;
    let mut group = Group::start(bench, contender)?;
    let leader = group.await_leader()?;
    let address = group.addresses[leader];

    let names = runtime.block_on(place_live_shuffles(address))?;
    let start = Instant::now();
    let mut fleet = runtime.block_on(Fleet::join(address, workers, &names, HEARTBEAT_INTERVAL))?;
    let registering_seconds = start.elapsed().as_secs_f64();

    let (entries, heartbeats) = (group.log_index(leader)?, fleet.heartbeats());
    thread::sleep(HEARTBEAT_INTERVAL);
    let entries = group.log_index(leader)? - entries;
    let heartbeats = fleet.heartbeats() - heartbeats;
    ensure!(heartbeats > 0, "no heartbeat was answered");

    runtime.block_on(request_rate(address, bench.warm_up_of(contender)))?;
    let requests_per_second = runtime.block_on(request_rate(address, bench.length))?;
    fleet.check()?;
    Ok(Sample {
        registering_seconds,
        entries_per_heartbeat: entries as f64 / heartbeats as f64,
        requests_per_second,
        peak_mib: usage::peak_mib(group.process(leader))?,
    })
}

/// Returns their keys. They come before the fleet, since a master does extra work for a heartbeat
/// that names shuffles which it does not know.
async fn place_live_shuffles(master: SocketAddr) -> Result<Vec<String>> {
    let _first_workers = Fleet::join(master, 2, &[], HEARTBEAT_INTERVAL).await?;
    let (driver, application) = (connect(master).await?, new_application());
    let mut keys = Vec::new();
    for id in 0..LIVE_SHUFFLES as i32 {
        let key = ShuffleKey::new(&application, id)?;
        keys.push(place(&driver, key, PARTITIONS).await?.key.to_string());
    }
    Ok(keys)
}

/// How many shuffles a second all drivers together get placed, over `length`.
async fn request_rate(master: SocketAddr, length: Duration) -> Result<f64> {
    let (start, mut drivers) = (Instant::now(), JoinSet::new());
    for _ in 0..DRIVERS {
        drivers.spawn(drive(connect(master).await?, start + length));
    }
    let counts = drivers.join_all().await.into_iter();
    Ok(f64::from(counts.sum::<Result<i32>>()?) / start.elapsed().as_secs_f64())
}

/// Places and unregisters one shuffle after another, at least one, and returns how many.
async fn drive(master: Connection, end: Instant) -> Result<i32> {
    let (application, mut count) = (new_application(), 0);
    while count == 0 || Instant::now() < end {
        let key = ShuffleKey::new(&application, count)?;
        (place(&master, key, PARTITIONS).await?.unregister(&master)).await?;
        count += 1;
    }
    Ok(count)
}
