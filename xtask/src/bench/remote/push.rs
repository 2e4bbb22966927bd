//! What pushed and fetched bytes cost a worker, with and without replication.

use std::time::Duration;

use anyhow::Result;
use croupier_bench::remote::{Batches, Traffic};
use xtask::settings::Settings;

use super::cluster::Cluster;
use super::floor::FloorProcess;
use super::rounds::{Load, Rounds, Store};
use super::shapes::{ROUND_BYTES, Shape};
use crate::bench::table::{self, Figure, Goal};
use crate::bench::{Bench, Contender};

const PARTITIONS: u32 = 200;

/// Batches that are pushed by themselves.
fn singles() -> [Load; 3] {
    let load = |name, maps, kib: usize, traffic, times| {
        let batches = Batches::new(maps, PARTITIONS, 1, kib << 10);
        Load::new(name, batches, traffic, Goal::TimesLower(times))
    };
    [
        load("1 KiB", 1280, 1, Traffic::PIPELINED, 10.0),
        load("64 KiB", 40, 64, Traffic::PIPELINED, 3.0),
        load("1 KiB, one at a time", 320, 1, Traffic::TRICKLE, 3.0),
    ]
}

pub fn run(bench: &Bench) -> Result<()> {
    compare(bench, &singles())
}

/// Puts each load on the floor, on a stock worker and on ours.
pub fn compare(bench: &Bench, loads: &[Load]) -> Result<()> {
    let measure = |contender| {
        let cluster = Cluster::start(bench, contender, 1, &Settings::new())?;
        let mut figures = figures(bench, &cluster, loads, bench.warm_up_of(contender))?;
        let (name, peak) = ("Peak resident memory, MiB", cluster.peak_mib()?);
        figures.push(Figure::new(name, peak, Goal::TimesLower(1.0)));
        Ok(figures)
    };
    let stock = bench.of_stock(measure)?;
    let floor = figures(bench, &FloorProcess::start(bench)?, loads, Duration::ZERO)?;
    bench.beside_both(&stock, ("Floor", &floor), measure)
}

fn figures(
    bench: &Bench,
    store: &impl Store,
    loads: &[Load],
    warm_up: Duration,
) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for load in loads {
        // A stock worker settles only after a million pushes.
        let warm_up = if figures.is_empty() {
            warm_up * 2
        } else {
            warm_up / 6
        };
        let mut rounds = Rounds::warm(bench, store, load, warm_up)?;
        figures.extend(rounds.figures(load));
        if load.traffic.merged_bytes.is_none() {
            figures.push(rounds.push_time(load));
        }
    }
    Ok(figures)
}

pub fn replication(bench: &Bench) -> Result<()> {
    let measure = |is_replicated| {
        let cluster = Cluster::start(bench, Contender::Croupier, 2, &Settings::new())?;
        let [small, large, _] = singles();
        let mut figures = Vec::new();
        for mut load in [small, large, Shape::SmallBatches.load(ROUND_BYTES, 8)] {
            (load.is_replicated, load.goal) = (is_replicated, Goal::AtMostTimes(2.1));
            // A job reads one copy, so only the round that warms up reads both.
            let (stage, _) = bench.runtime.block_on(cluster.write(&load))?;
            (bench.runtime).block_on(stage.read_all(&stage.shuffle.locations, load.traffic))?;
            cluster.delete(&stage)?;

            let mut rounds = Rounds::run(bench, &cluster, &load, bench.length)?;
            figures.extend(rounds.figures(&load));
            figures.push(rounds.push_time(&load));
        }
        let name = "Peak resident memory of both workers, MiB";
        figures.push(Figure::new(name, cluster.peak_mib()?, Goal::None));
        anyhow::Ok(figures)
    };
    let (one, two) = (measure(false)?, measure(true)?);
    table::print_sides(("One copy", &one), ("Two copies", &two), table::NO_SIDE);
    Ok(())
}
