//! A whole shuffle in HDFS: Croupier's durable commits beside stock Celeborn's HDFS tier.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use croupier_celeborn::client::Shuffle;
use croupier_celeborn::protocol::StorageType;
use xtask::java::Sources;
use xtask::peer::Peer;
use xtask::process::Process;
use xtask::settings::Settings;

use super::load::{READERS, StoreLoad};
use crate::bench::remote::cluster::Cluster;
use crate::bench::table::{Figure, Goal};
use crate::bench::{Bench, Contender, device, usage};
use crate::interop::driver::Driver;
use crate::interop::store::daemons::durable_commits;
use crate::interop::store::hdfs::Hdfs;
use crate::interop::store::server::{Access, Entry, Server};

pub const PEERS: &[Peer] = &[Peer::HDFS];

/// In the mask of the storage types that a client accepts.
const ONLY_HDFS: i32 = 4;

/// What writing or reading the shuffle took.
struct Cost {
    time: Duration,
    worker_cpu: Duration,
    hdfs_cpu: Duration,
    operations: u64,
}

impl Cost {
    /// `work` times itself.
    fn of<T>(
        hdfs: &mut Hdfs,
        worker: &Process,
        work: impl FnOnce() -> Result<(T, Duration)>,
    ) -> Result<(T, Self)> {
        let (worker_cpu, hdfs_cpu) = (usage::cpu(worker)?, usage::cpu_of(hdfs.driver.id())?);
        let operations = hdfs.operations()?;
        let (outcome, time) = work()?;
        let cost = Self {
            time,
            worker_cpu: usage::cpu(worker)? - worker_cpu,
            hdfs_cpu: usage::cpu_of(hdfs.driver.id())? - hdfs_cpu,
            operations: hdfs.operations()? - operations,
        };
        Ok((outcome, cost))
    }

    fn figures(&self, name: &str) -> [Figure; 4] {
        [
            ("time, s", self.time.as_secs_f64()),
            ("worker's CPU, s", self.worker_cpu.as_secs_f64()),
            ("HDFS's CPU, s", self.hdfs_cpu.as_secs_f64()),
            ("NameNode operations", self.operations as f64),
        ]
        .map(|(measure, value)| Figure::new(format!("{name}: {measure}"), value, Goal::None))
    }
}

pub fn run(bench: &Bench) -> Result<()> {
    let load = StoreLoad::new(bench);
    let stock = bench.of_stock(|_| stock(&load))?;
    bench.beside(&stock, |_| ours(&load))
}

fn ours(load: &StoreLoad) -> Result<Vec<Figure>> {
    let mut hdfs = Hdfs::start(&load.bench.sandbox, &[])?;
    let access = Access {
        settings: hdfs.celeborn_settings(),
        ..Access::default()
    };
    let mut daemons = load.start(&access, &durable_commits(), None)?;
    let master = daemons.master.address("master")?;

    // For HDFS's JVM, which each side warms up in its own way.
    let small = StoreLoad::warm_up(load.bench);
    let (stage, _) = small.write(only_hdfs(small.place(master, 0)?), None)?;
    daemons.lose_machine()?;
    daemons.replace_machine()?;
    small.read(&stage)?;
    let earlier = files(&mut hdfs, &[])?;

    let shuffle = only_hdfs(load.place(master, 1)?);
    let worker = &daemons.worker.process;
    let (stage, writing) = Cost::of(&mut hdfs, worker, || load.write(shuffle, None))?;
    let (stored, peak) = (files(&mut hdfs, &earlier)?, usage::peak_mib(worker)?);
    daemons.lose_machine()?;
    daemons.replace_machine()?;
    let worker = &daemons.worker.process;
    let ((), reading) = Cost::of(&mut hdfs, worker, || Ok(((), load.read(&stage)?)))?;
    let peak = peak.max(usage::peak_mib(worker)?);
    figures(load, [writing, reading], &stored, peak)
}

fn stock(load: &StoreLoad) -> Result<Vec<Figure>> {
    let bench = load.bench;
    let mut hdfs = Hdfs::start(&bench.sandbox, &[])?;
    let settings = (hdfs.celeborn_settings())
        .with("celeborn.worker.hdfs.replication.factor", 1)
        // On a small machine, closing 6,000 files can take longer than its usual two minutes.
        .with("celeborn.worker.commitFiles.timeout", "30m");
    let cluster = Cluster::start(bench, Contender::Peer, 1, &settings)?;
    let (worker, mut reader) = (&cluster.workers[0], DirectReader::start(bench, &hdfs)?);

    let small = StoreLoad::warm_up(bench);
    small.write(only_hdfs(small.place(cluster.address, 0)?), None)?;
    let earlier = files(&mut hdfs, &[])?;
    reader.read(&small, &earlier)?;

    let shuffle = only_hdfs(load.place(cluster.address, 1)?);
    let (_, writing) = Cost::of(&mut hdfs, worker, || load.write(shuffle, None))?;
    let stored = files(&mut hdfs, &earlier)?;
    let ((), reading) = Cost::of(&mut hdfs, worker, || Ok(((), reader.read(load, &stored)?)))?;
    figures(load, [writing, reading], &stored, cluster.peak_mib()?)
}

/// As a master places it for a client that accepts nothing else.
fn only_hdfs(mut shuffle: Shuffle) -> Shuffle {
    for location in &mut shuffle.locations {
        location.place.storage_type = StorageType::Hdfs.into();
        location.place.available_storage_types = ONLY_HDFS;
        location.place.mount_point = "".into();
    }
    shuffle
}

/// The files in HDFS, less the `earlier` ones.
fn files(hdfs: &mut Hdfs, earlier: &[Entry]) -> Result<Vec<Entry>> {
    let mut files = hdfs.list()?;
    files.retain(|file| !file.path.ends_with('/') && !earlier.contains(file));
    Ok(files)
}

fn figures(load: &StoreLoad, costs: [Cost; 2], files: &[Entry], peak: f64) -> Result<Vec<Figure>> {
    let (stored, pushed) = (
        files.iter().map(|file| file.bytes).sum::<u64>(),
        load.bytes(),
    );
    ensure!(stored >= pushed, "HDFS has {stored} of {pushed} bytes");
    let mut figures = Vec::from(costs[0].figures("Push and commit"));
    figures.extend(costs[1].figures("Fetch"));
    figures.extend([
        Figure::new("Files in HDFS", files.len() as f64, Goal::None),
        Figure::new("Worker's peak resident memory, MiB", peak, Goal::None),
    ]);
    Ok(figures)
}

/// A stock worker serves nothing from HDFS: its clients read the files themselves.
struct DirectReader(Driver);

impl DirectReader {
    fn start(bench: &Bench, hdfs: &Hdfs) -> Result<Self> {
        let program = Sources::HDFS.compile(Peer::HDFS)?;
        let mut command = program.command_with(&bench.jvm_flags, "croupier.interop.DirectReader");
        command.arg(format!("url={}", hdfs.first_name_node));
        Ok(Self(Driver::new(
            bench.sandbox.spawn("reader", &mut command)?,
        )))
    }

    fn read(&mut self, load: &StoreLoad, files: &[Entry]) -> Result<Duration> {
        let sandbox = &load.bench.sandbox;
        let partitions = files.iter().filter_map(|it| it.path.strip_suffix(".index"));
        let list = sandbox.path().join("partitions");
        fs::write(&list, Vec::from_iter(partitions).join("\n"))?;
        let arguments = Settings::new()
            .with("list", list.display())
            .with("readers", READERS);
        device::write_back(sandbox.path())?;
        let start = Instant::now();
        let reply = self.0.call("read", &arguments)?;
        let time = start.elapsed();
        reply.require(&[("bytes", load.bytes())])?;
        Ok(time)
    }
}
