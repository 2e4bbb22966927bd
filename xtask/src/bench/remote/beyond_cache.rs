//! One shuffle that the page cache cannot hold, so that fetches come from the device.

use std::time::Duration;

use anyhow::{Result, ensure};
use xtask::settings::Settings;

use super::cluster::Cluster;
use super::floor::FloorProcess;
use super::rounds::{GIB, Rounds, Store};
use super::shapes::{ROUND_BYTES, Shape};
use crate::bench::table::{Figure, Goal};
use crate::bench::{Bench, device, usage};

const SHAPE: Shape = Shape::LargeBatches;
const CONNECTIONS: u16 = 8;

pub fn run(bench: &Bench) -> Result<()> {
    let memory_gib = usage::machine_mib()? / 1024.0;
    let gib = bench.data_gib.map_or(memory_gib * 1.25, f64::from);
    println!("{gib:.1} GiB, on a machine with {memory_gib:.1} GiB of memory.\n");
    let bytes = (gib * GIB) as u64;
    let room = rustix::fs::statvfs(bench.sandbox.path())?;
    ensure!(
        room.f_bavail * room.f_frsize > bytes,
        "TMPDIR has no room for that"
    );

    let measure = |contender| {
        let cluster = Cluster::start(bench, contender, 1, &Settings::new())?;
        let mut figures = figures(bench, &cluster, bytes, bench.warm_up_of(contender))?;
        figures.push(cluster.peak_against_budget("Peak resident memory, MiB")?);
        Ok(figures)
    };
    let stock = bench.of_stock(measure)?;
    let floor = figures(bench, &FloorProcess::start(bench)?, bytes, Duration::ZERO)?;
    bench.beside_both(&stock, ("Floor", &floor), measure)
}

fn figures(
    bench: &Bench,
    store: &impl Store,
    bytes: u64,
    warm_up: Duration,
) -> Result<Vec<Figure>> {
    Rounds::run(bench, store, &SHAPE.load(ROUND_BYTES, CONNECTIONS), warm_up)?;
    let load = SHAPE.load(bytes, CONNECTIONS);
    let (_, before) = device::reads(bench.sandbox.path())?;
    let mut figures = Vec::from(Rounds::run(bench, store, &load, Duration::ZERO)?.figures(&load));
    let (_, after) = device::reads(bench.sandbox.path())?;
    // A miss here says that the data fitted after all, and that the other figures are warm ones.
    let percent = (after - before) as f64 * 100.0 / load.batches.bytes() as f64;
    figures.push(Figure::new(
        "Read from the device, % of the data",
        percent,
        Goal::AtLeast(20.0),
    ));
    Ok(figures)
}
