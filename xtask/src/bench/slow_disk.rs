//! Readers of a healthy disk while another disk is slow.

use std::path::{Path, PathBuf};
use std::thread::sleep;

use anyhow::{Result, ensure};
use croupier_bench::{Fixture, Load, Reducers, Sample, Shuffle, Target};
use xtask::settings::Settings;

use super::service::Setup;
use super::slow_fs::{IMAGE, LoopMount, QUEUE_DEPTH, SlowMount};
use super::table::{Figure, Goal};
use super::{Bench, fetch};

const BLOCK_BYTES: usize = 32 << 10;
const BLOCKS_PER_REQUEST: u32 = 20;
const SLOW_READERS: usize = 32;

pub fn plain(bench: &Bench) -> Result<()> {
    run(bench, &Settings::new())
}

pub fn encrypted(bench: &Bench) -> Result<()> {
    run(bench, &fetch::tls(bench)?)
}

fn run(bench: &Bench, settings: &Settings) -> Result<()> {
    let dir = |name| bench.sandbox.directory(name);
    let (source, contents) = (dir("fuse-source")?, dir("ext4-contents")?);
    let (fuse, ext4, local) = (dir("fuse")?, dir("ext4")?, dir("local")?);
    // No slow block is read twice, so there are more than the disk can give in the time.
    let maps = (bench.length.as_secs() as u32 + 20) * QUEUE_DEPTH as u32 * 20;
    let slow = Shuffle::new(0, maps / 2, 1, BLOCK_BYTES);
    let split = [1, 2].map(|id| Shuffle::new(id, maps, 1, BLOCK_BYTES));
    let healthy = Shuffle::new(3, 1000, 1, BLOCK_BYTES);

    executor("slow", &[&source]).write(&slow)?;
    executor("slow", &[&contents]).write(&slow)?;
    LoopMount::make_image(
        &contents,
        &source.join(IMAGE),
        (32 << 20) + 2 * slow.blocks() * BLOCK_BYTES as u64,
    )?;
    for shuffle in &split {
        executor("split", &[&local, &source]).write(shuffle)?;
    }
    let fixture = bench.write([&healthy])?;
    let healthy = Reducers {
        connections: 1,
        in_flight: 1,
        ..Reducers::new(&healthy, BLOCKS_PER_REQUEST)
    };

    bench.compare("Spark", |contender| {
        // Mounting afresh empties the caches.
        let disk = SlowMount::new(&source, &fuse)?;
        let _ext4 = LoopMount::new(&fuse.join(IMAGE), &ext4, "ro")?;
        let setup = Setup {
            other_disks: vec![fuse.clone(), ext4.clone()],
            settings: settings.clone(),
            ..Setup::default()
        };
        let mut service = bench.serve(contender, &setup, &fixture)?;
        service.warm(healthy.clone())?;
        let trial = Trial {
            bench,
            disk: &disk,
            target: &service.target,
        };

        let mut figures = Vec::new();
        for (name, mount) in [("FUSE", &fuse), ("ext4", &ext4)] {
            let neighbour = trial.register(name, &executor("slow", &[mount]))?;
            figures.extend(trial.beside_slow_readers(name, &healthy, &slow, &neighbour)?);
        }
        figures.extend(trial.on_both_disks(&split, &local, &fuse)?);
        Ok(figures)
    })?;
    Ok(())
}

fn executor(name: &str, disks: &[&Path]) -> Fixture {
    Fixture::new(disks.iter().map(|disk| disk.join(name)))
}

struct Trial<'a> {
    bench: &'a Bench,
    disk: &'a SlowMount,
    target: &'a Target,
}

impl Trial<'_> {
    /// Registers another application, with one executor.
    fn register(&self, app_id: &str, fixture: &Fixture) -> Result<Target> {
        let target = Target {
            app_id: app_id.to_owned(),
            ..self.target.clone()
        };
        self.bench
            .runtime
            .block_on(target.register(1, &fixture.info()))?;
        Ok(target)
    }

    fn beside_slow_readers(
        &self,
        name: &str,
        healthy: &Reducers,
        slow: &Shuffle,
        neighbour: &Target,
    ) -> Result<[Figure; 5]> {
        let mut reader = healthy.clone().start(self.target)?;
        sleep(self.bench.length / 2);
        let unloaded = reader.sample()?;

        self.disk.slow_down();
        let slow = Reducers {
            connections: SLOW_READERS,
            in_flight: 1,
            ..Reducers::new(slow, 2)
        };
        let slow_readers = slow.once().start(neighbour)?;
        sleep(self.bench.length);
        // The disk stays slow until the last request is in, however long that has waited.
        let loaded = reader.stop()?;
        let (_, slow_reads) = self.end(slow_readers)?;
        figures(name, &unloaded, &loaded, slow_reads)
    }

    /// Times the blocks whose two files lie on the healthy disk, in requests that need both disks.
    fn on_both_disks(
        &self,
        [first, second]: &[Shuffle; 2],
        local: &Path,
        fuse: &Path,
    ) -> Result<[Figure; 5]> {
        let fixture = executor("split", &[local, fuse]);
        let target = self.register("split", &fixture)?;
        let reducers = |shuffle: &Shuffle| {
            let is_local = |path: &PathBuf| path.starts_with(local);
            let is_healthy = |map| fixture.paths(shuffle, map).iter().all(is_local);
            let timed_maps = Some((0..shuffle.maps).map(is_healthy).collect());
            Reducers {
                connections: 1,
                timed_maps,
                ..Reducers::new(shuffle, BLOCKS_PER_REQUEST).once()
            }
        };
        let unloaded = reducers(first).start(&target)?.finish()?;

        self.disk.slow_down();
        let reader = reducers(second).start(&target)?;
        sleep(self.bench.length);
        let (loaded, slow_reads) = self.end(reader)?;
        figures("Executor on both", &unloaded, &loaded, slow_reads)
    }

    /// Ends a load on the slow disk. Returns its sample and the number of slow reads.
    fn end(&self, mut load: Load) -> Result<(Sample, u64)> {
        ensure!(load.check()?, "the slow files were used up too early");
        load.end_requests();
        let slow_reads = self.disk.speed_up();
        Ok((load.finish()?, slow_reads))
    }
}

fn figures(name: &str, unloaded: &Sample, loaded: &Sample, slow_reads: u64) -> Result<[Figure; 5]> {
    ensure!(slow_reads > 0, "{name}: the slow disk was not read");
    ensure!(
        unloaded.timings().min(loaded.timings()) > 0,
        "{name}: no healthy block was read"
    );
    let (before, after) = (unloaded.latency_ms(0.99), loaded.latency_ms(0.99));
    let figure = |what, value, goal| Figure::new(format!("{name}: {what}"), value, goal);
    Ok([
        figure("99th percentile unloaded, ms", before, Goal::None),
        figure("99th percentile loaded, ms", after, Goal::None),
        figure("loaded over unloaded", after / before, Goal::AtMost(2.0)),
        figure(
            "longest wait loaded, ms",
            loaded.latency_ms(1.0),
            Goal::AtMost(50.0),
        ),
        figure("slow reads", slow_reads as f64, Goal::None),
    ])
}
