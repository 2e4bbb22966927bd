//! What the whole life of a shuffle costs: push, commit, fetch, write-back and deletion.

use std::time::{Duration, Instant};

use anyhow::Result;
use croupier_bench::remote::{Batches, Stage, Traffic};

use super::cluster::Cluster;
use crate::bench::table::{Figure, Goal, millis_at};
use crate::bench::usage::{self, MachineCpu};
use crate::bench::{Bench, device};

pub const GIB: f64 = (1 << 30) as f64;

/// What each round sends.
#[derive(Clone)]
pub struct Load {
    pub name: String,
    pub batches: Batches,
    pub traffic: Traffic,
    pub is_replicated: bool,
    /// For the CPU time.
    pub goal: Goal,
}

impl Load {
    /// With one copy.
    pub fn new(name: impl Into<String>, batches: Batches, traffic: Traffic, goal: Goal) -> Self {
        Self {
            name: name.into(),
            batches,
            traffic,
            is_replicated: false,
            goal,
        }
    }
}

/// Whatever takes a shuffle and gives it back: a cluster, or the floor.
pub trait Store {
    type Shuffle;

    /// Pushes and commits. Also returns how long each push took.
    async fn write(&self, load: &Load) -> Result<(Self::Shuffle, Vec<Duration>)>;
    /// Fetches and checks one copy of everything.
    async fn read(&self, shuffle: &Self::Shuffle, load: &Load) -> Result<()>;
    /// Returns once the bytes are gone.
    fn delete(&self, shuffle: &Self::Shuffle) -> Result<()>;
    /// Of the processes that store.
    fn cpu(&self) -> Result<Duration>;
    /// Of the processes that only direct them.
    fn master_cpu(&self) -> Result<Duration>;
}

impl Store for Cluster<'_> {
    type Shuffle = Stage;

    async fn write(&self, load: &Load) -> Result<(Stage, Vec<Duration>)> {
        let stage = self.reserve(&load.batches, load.is_replicated).await?;
        let times = stage.push(load.traffic).await?;
        stage.commit().await?;
        Ok((stage, times))
    }

    async fn read(&self, stage: &Stage, load: &Load) -> Result<()> {
        Ok(stage.read_all(stage.primaries(), load.traffic).await?)
    }

    fn delete(&self, stage: &Stage) -> Result<()> {
        self.delete(stage)
    }

    fn cpu(&self) -> Result<Duration> {
        self.cpu()
    }

    fn master_cpu(&self) -> Result<Duration> {
        usage::cpu(&self.master)
    }
}

/// Sums over rounds.
#[derive(Default)]
pub struct Rounds {
    gib: f64,
    cpu: Duration,
    pushing_cpu: Duration,
    fetching_cpu: Duration,
    machine_cpu: Duration,
    pushing: Duration,
    fetching: Duration,
    push_times: Vec<Duration>,
}

impl Rounds {
    /// Warms `store` up for `warm_up`, and then measures it.
    pub fn warm(bench: &Bench, store: &impl Store, load: &Load, warm_up: Duration) -> Result<Self> {
        Self::run(bench, store, load, warm_up)?;
        Self::run(bench, store, load, bench.length)
    }

    /// Whole rounds, at least one, until `length` has passed.
    pub fn run(bench: &Bench, store: &impl Store, load: &Load, length: Duration) -> Result<Self> {
        let write_back = || device::write_back(bench.sandbox.path());
        write_back()?;
        let mut sums = Self::default();
        let (machine_before, master_before) = (MachineCpu::now()?, store.master_cpu()?);
        let (began, cpu_before) = (Instant::now(), store.cpu()?);
        while sums.gib == 0.0 || began.elapsed() < length {
            let (cpu_at_start, start) = (store.cpu()?, Instant::now());
            let (shuffle, times) = bench.runtime.block_on(store.write(load))?;
            let (pushed, cpu_when_pushed) = (Instant::now(), store.cpu()?);
            bench.runtime.block_on(store.read(&shuffle, load))?;
            sums.fetching += pushed.elapsed();
            sums.pushing += pushed - start;
            sums.fetching_cpu += store.cpu()? - cpu_when_pushed;
            sums.pushing_cpu += cpu_when_pushed - cpu_at_start;
            sums.push_times.extend(times);
            sums.gib += load.batches.bytes() as f64 / GIB;
            // A real shuffle lives long enough to be written, where a deletion now would spare that.
            write_back()?;
            store.delete(&shuffle)?;
        }
        write_back()?;
        sums.cpu = store.cpu()? - cpu_before;
        let master = store.master_cpu()? - master_before;
        sums.machine_cpu = (MachineCpu::now()?.since(&machine_before)).saturating_sub(master);
        Ok(sums)
    }

    pub fn figures(&self, load: &Load) -> [Figure; 4] {
        let figure = |name, value, goal| Figure::new(format!("{}: {name}", load.name), value, goal);
        let rate = |time: Duration| self.gib * 1024.0 / time.as_secs_f64();
        [
            figure(
                "CPU per GiB, s",
                self.cpu.as_secs_f64() / self.gib,
                load.goal,
            ),
            figure(
                "machine's CPU per GiB, s",
                self.machine_cpu.as_secs_f64() / self.gib,
                load.goal,
            ),
            figure("push and commit, MiB/s", rate(self.pushing), Goal::None),
            figure("fetch, MiB/s", rate(self.fetching), Goal::None),
        ]
    }

    /// The two parts of the CPU time that leave out write-back and deletion.
    pub fn cpu_by_phase(&self, load: &Load) -> [Figure; 2] {
        [
            ("push and commit", self.pushing_cpu),
            ("fetch", self.fetching_cpu),
        ]
        .map(|(phase, cpu)| {
            let name = format!("{}: {phase}, CPU per GiB, s", load.name);
            Figure::new(name, cpu.as_secs_f64() / self.gib, Goal::None)
        })
    }

    /// The mean time of a round's reservation, pushes, commit and fetches.
    pub fn seconds_each(&self, load: &Load) -> f64 {
        let rounds = self.gib * GIB / load.batches.bytes() as f64;
        (self.pushing + self.fetching).as_secs_f64() / rounds
    }

    pub fn push_time(&mut self, load: &Load) -> Figure {
        let name = format!("{}: 99th percentile of a push, ms", load.name);
        Figure::new(name, millis_at(&mut self.push_times, 99), Goal::None)
    }
}
