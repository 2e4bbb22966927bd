//! A worker's reads from the model of a hard disk.

use std::time::Instant;

use anyhow::Result;
use croupier_bench::remote::{Batches, Traffic};
use xtask::settings::Settings;

use super::cluster::{Cluster, LEFT_OVER_BYTES};
use crate::bench::hard_disk::drive::Drive;
use crate::bench::hard_disk::{MAPS, REDUCERS, WAVE};
use crate::bench::runs::Comparison;
use crate::bench::table::Goal;
use crate::bench::{Bench, Contender};

/// For a stage's time, its device reads and its bytes.
const GOALS: [Goal; 3] = [
    Goal::AtMostTimes(1.0),
    Goal::AtMostTimes(1.0),
    Goal::AtMostTimes(1.2),
];

pub fn run(bench: &Bench) -> Result<()> {
    let loads = bench.chosen([("narrow", (REDUCERS, 16)), ("wide", (2000, 1))])?;
    let drive = Drive::new(&bench.sandbox, "drive")?;
    let mut sides = bench.start_sides(&Contender::BOTH, |contender| {
        let storage = drive.directory(contender.name())?;
        let cluster = Cluster::start_in(bench, contender, 1, &Settings::new(), Some(&storage))?;
        Ok((cluster, storage))
    })?;
    let mut table = Comparison::default();
    for (partitions, kib) in loads {
        let batches = Batches::new(bench.maps.unwrap_or(MAPS), partitions, 1, kib << 10);
        let name = format!("Worker, {partitions} x {kib} KiB");
        table.extend(bench.alternate(&mut sides, |(cluster, storage), _| {
            let stage = cluster.store(&batches, Traffic::merged(8))?;
            let reading = drive.read_cold(|| {
                let start = Instant::now();
                bench.runtime.block_on(stage.read_in_waves(WAVE))?;
                Ok((start.elapsed(), batches.bytes()))
            })?;
            cluster.delete(&stage)?;
            // The deletion must not take the arm from the next measurement.
            bench
                .sandbox
                .wait_until("the worker to delete a shuffle", || {
                    let files = bench.sandbox.walk(storage);
                    let sizes = files.filter_map(|file| Some(file.metadata().ok()?.len()));
                    Ok(sizes.sum::<u64>() < LEFT_OVER_BYTES)
                })?;
            Ok(reading.figures(&name, GOALS))
        })?);
    }
    table.print("Celeborn");
    Ok(())
}
