//! What Flink's map partitions cost a worker.

use std::time::Duration;

use anyhow::Result;
use croupier_bench::remote::{Batches, MapStage, Traffic};
use xtask::settings::Settings;

use super::cluster::Cluster;
use super::rounds::{Load, Rounds, Store};
use crate::bench::table::{Figure, Goal};
use crate::bench::{Bench, usage};

const BUFFER_BYTES: usize = 32 << 10;
/// The buffers of a region: about what the client's default 64 MiB for sorting hold.
const REGION_BUFFERS: u32 = 2000;
const REGIONS: u32 = 2;

pub fn narrow(bench: &Bench) -> Result<()> {
    compare(bench, 200)
}

pub fn wide(bench: &Bench) -> Result<()> {
    compare(bench, 2000)
}

fn compare(bench: &Bench, subpartitions: u32) -> Result<()> {
    let repeats = REGIONS * REGION_BUFFERS / subpartitions;
    let load = Load::new(
        format!("{subpartitions} subpartitions"),
        Batches::new(bench.flink_tasks, subpartitions, repeats, BUFFER_BYTES),
        Traffic::PIPELINED,
        Goal::TimesLower(2.5),
    );
    let measure = |contender| {
        let job = Job(Cluster::start(bench, contender, 1, &Settings::new())?);
        let rounds = Rounds::warm(bench, &job, &load, bench.warm_up_of(contender))?;
        let mut figures = Vec::from(rounds.cpu_by_phase(&load));
        figures.extend(rounds.figures(&load));
        let (name, peak) = ("Peak resident memory, MiB", job.0.peak_mib()?);
        figures.push(Figure::new(name, peak, Goal::TimesLower(3.0)));
        Ok(figures)
    };
    bench.beside(&bench.of_stock(measure)?, measure)
}

/// A cluster as Flink uses it.
struct Job<'a>(Cluster<'a>);

impl Store for Job<'_> {
    type Shuffle = MapStage;

    async fn write(&self, load: &Load) -> Result<(MapStage, Vec<Duration>)> {
        let Self(cluster) = self;
        let stage = MapStage::reserve(&cluster.driver, cluster.next_key()?, &load.batches).await?;
        stage.write(REGIONS, load.traffic).await?;
        Ok((stage, Vec::new()))
    }

    async fn read(&self, stage: &MapStage, load: &Load) -> Result<()> {
        Ok(stage.read(load.traffic).await?)
    }

    fn delete(&self, stage: &MapStage) -> Result<()> {
        self.0.unregister(&stage.shuffle)
    }

    fn cpu(&self) -> Result<Duration> {
        self.0.cpu()
    }

    fn master_cpu(&self) -> Result<Duration> {
        usage::cpu(&self.0.master)
    }
}
