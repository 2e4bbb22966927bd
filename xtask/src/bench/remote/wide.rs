//! What 20,000 partitions do to a worker's writes, commits and reads, and how it grows from there.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use croupier_bench::remote::{Batches, Stage, Traffic};
use xtask::settings::Settings;

use super::cluster::Cluster;
use super::rounds::{Load, Rounds};
use super::shapes::{ROUND_BYTES, Shape};
use crate::bench::table::{self, Figure, Goal, millis_at};
use crate::bench::{Bench, Contender, device, file_writes};

const CONNECTIONS: u16 = 8;
/// The number of partitions from which a range is read.
const RANGES: usize = 200;
const FACTOR: u32 = 10;

pub fn run(bench: &Bench) -> Result<()> {
    let load = Shape::Wide.load(ROUND_BYTES, CONNECTIONS);
    let measure = |contender| {
        let cluster = Cluster::start(bench, contender, 1, &Settings::new())?;
        Rounds::run(bench, &cluster, &load, bench.warm_up_of(contender))?;
        let mut figures = commits_and_cold_fetches(bench, &cluster, &load)?;
        figures.push(cluster.peak_against_budget("Peak resident memory, MiB")?);

        let store = || cluster.store(&load.batches, load.traffic);
        let (stage, sizes) = file_writes::during(&bench.sandbox, &cluster.workers[0], store)?;
        let (written, pushed) = (sizes.iter().sum::<u64>(), load.batches.bytes());
        ensure!(
            written >= pushed,
            "strace saw writes of only {written} of {pushed} bytes"
        );
        let mean_kib = written as f64 / 1024.0 / sizes.len() as f64;
        figures.push(Figure::new(
            "Mean write to a file, KiB",
            mean_kib,
            Goal::AtLeast(1024.0),
        ));
        // Otherwise the reads would meet the write-back.
        device::write_back(bench.sandbox.path())?;
        figures.extend(
            bench
                .runtime
                .block_on(first_bytes(&stage, load.batches.maps()))?,
        );
        Ok(figures)
    };
    bench.beside(&bench.of_stock(measure)?, measure)
}

fn commits_and_cold_fetches(bench: &Bench, cluster: &Cluster, load: &Load) -> Result<Vec<Figure>> {
    let (runtime, directory) = (&bench.runtime, bench.sandbox.path());
    let (mut commits, mut fetches, mut reads, mut bytes) = (Vec::new(), Vec::new(), 0, 0);
    let began = Instant::now();
    while commits.is_empty() || began.elapsed() < bench.length {
        let stage = runtime.block_on(cluster.reserve(&load.batches, false))?;
        runtime.block_on(stage.push(load.traffic))?;
        let start = Instant::now();
        runtime.block_on(stage.commit())?;
        commits.push(start.elapsed());

        device::write_back(directory)?;
        device::evict(cluster.files())?;
        let (start, before) = (Instant::now(), device::reads(directory)?);
        runtime.block_on(stage.read_all(stage.primaries(), load.traffic))?;
        fetches.push(start.elapsed());
        let after = device::reads(directory)?;
        reads += after.0 - before.0;
        bytes += after.1 - before.1;
        cluster.delete(&stage)?;
    }
    let rounds = commits.len() as f64;
    let share = bytes as f64 / rounds / load.batches.bytes() as f64;
    ensure!(
        share >= 0.9,
        "the cache was not cold: the device gave {share:.2} of the data"
    );
    Ok(vec![
        Figure::new(
            "Commit, ms",
            millis_at(&mut commits, 50),
            Goal::TimesLower(10.0),
        ),
        Figure::new(
            "Cold fetch: device reads",
            reads as f64 / rounds,
            Goal::AtMostTimes(1.0),
        ),
        Figure::new("Cold fetch: device bytes for each byte", share, Goal::None),
        Figure::new(
            "Cold fetch: time, ms",
            millis_at(&mut fetches, 50),
            Goal::None,
        ),
    ])
}

/// Reads the second quarter of the maps from partitions that nobody has read, one after another.
async fn first_bytes(stage: &Stage, maps: u32) -> Result<[Figure; 2]> {
    let (worker, partitions) = (stage.connect().await?, stage.primaries());
    let mut times = Vec::new();
    for partition in partitions.iter().step_by(partitions.len() / RANGES) {
        let reading = stage.read(&worker, partition, Some(maps / 4..maps / 2));
        times.push(reading.await?.first_byte);
    }
    let mut figure = |name, percent, goal| {
        Figure::new(
            format!("A range's first byte: {name}, ms"),
            millis_at(&mut times, percent),
            goal,
        )
    };
    Ok([
        figure("median", 50, Goal::None),
        figure("99th percentile", 99, Goal::AtMost(10.0)),
    ])
}

/// Croupier is held against itself, so there is no peer.
pub fn scale(bench: &Bench) -> Result<()> {
    let measure = |name: &str, maps, partitions| -> Result<(f64, [Figure; 2])> {
        let load = |maps, partitions| {
            let batches = Batches::new(maps, partitions, 1, 1 << 10);
            Load::new(
                name,
                batches,
                Traffic::merged(CONNECTIONS.into()),
                Goal::None,
            )
        };
        // A process for each size, so that the peak is that size's own.
        let cluster = Cluster::start(bench, Contender::Croupier, 1, &Settings::new())?;
        Rounds::run(bench, &cluster, &load(20, 2000), Duration::ZERO)?;
        let load = load(maps, partitions);
        let rounds = Rounds::run(bench, &cluster, &load, bench.length).context(name.to_owned())?;
        let seconds = rounds.seconds_each(&load);
        let time = Figure::new(format!("{name}: time, s"), seconds, Goal::None);
        let peak = cluster.peak_against_budget(&format!("{name}: peak resident memory, MiB"))?;
        Ok((seconds, [time, peak]))
    };
    let (maps, partitions) = (20, 20_000);
    let (usual, figures) = measure("20,000 partitions", maps, partitions)?;
    let (mut figures, mut outcome) = (Vec::from(figures), Ok(()));
    for (name, maps, partitions) in [
        (
            "Ten times the partitions",
            maps / FACTOR,
            partitions * FACTOR,
        ),
        ("Ten times the data", maps * FACTOR, partitions),
    ] {
        // A size that the worker refuses fails the run, but does not hide the other one.
        let (seconds, more) = match measure(name, maps, partitions) {
            Ok(measured) => measured,
            Err(error) => {
                eprintln!("{error:#}");
                outcome = Err(error);
                continue;
            }
        };
        let goal = Goal::AtMost(FACTOR.into());
        figures.push(Figure::new(
            format!("{name}: growth of the time"),
            seconds / usual,
            goal,
        ));
        figures.extend(more);
    }
    table::print_sides(table::NO_SIDE, ("Croupier", &figures), table::NO_SIDE);
    outcome
}
