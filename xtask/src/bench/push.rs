//! What a merged block costs the service, over rounds of push, finalize and removal.

use std::cell::Cell;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use croupier_bench::{Pushers, Shuffle};
use xtask::network::Host;

use super::cost::Cost;
use super::routes::Routes;
use super::runs::Comparison;
use super::service::{Service, Setup};
use super::table::{Figure, Goal};
use super::{Bench, Contender};

const PUSHERS: usize = 16;
const PARTITIONS: u32 = 200;

pub fn run(bench: &Bench) -> Result<()> {
    let loads = bench.chosen([("4k", (4, 160, 3.0)), ("64k", (64, 32, 2.0))])?;
    let routes = Routes::new(bench)?;
    let start = |contender| Merger::start(bench, contender, routes.server);
    let mut sides = bench.start_sides(&Contender::BOTH, start)?;
    let mut table = Comparison::default();
    for (kib, maps, times) in loads {
        let shape = Shuffle::new(0, maps, PARTITIONS, kib << 10);
        for merger in sides.iter_mut() {
            let length = merger.service.take_warm_up();
            let pushers = merger.connect(routes.server)?;
            merger.rounds(&pushers, &shape, length)?;
        }
        for route in &routes.all {
            table.extend(bench.alternate(&mut sides, |merger, _| {
                let (pushers, mut pushed) = (merger.connect(route.client)?, 0);
                let cost = Cost::of(&merger.service.process, || {
                    let (offered, merged) = merger.rounds(&pushers, &shape, bench.length)?;
                    pushed = offered;
                    Ok(merged)
                })?;
                merger.verify(&pushers, &shape)?;

                let name = |measure| format!("Pushes of {kib} KiB, {}: {measure}", route.name);
                let [cpu, machine_cpu] = cost.micros_per_block();
                let percent = cost.blocks as f64 * 100.0 / pushed as f64;
                Ok(vec![
                    Figure::new(name("CPU per block, µs"), cpu, Goal::TimesLower(times)),
                    Figure::new(name("machine's CPU per block, µs"), machine_cpu, Goal::None),
                    Figure::new(name("blocks/s"), cost.blocks_per_second(), Goal::None),
                    Figure::new(name("blocks merged, %"), percent, Goal::AtLeast(99.0)),
                ])
            })?);
        }
    }
    table.extend(sides.once(|merger| {
        let mib = merger.service.peak_mib()?;
        Ok(vec![Figure::new(
            "Peak resident memory, MiB",
            mib,
            Goal::None,
        )])
    })?);
    table.print("Spark");
    Ok(())
}

/// A service that merges pushed blocks.
pub struct Merger<'a> {
    bench: &'a Bench,
    pub service: Service,
    app_dir: PathBuf,
    last_shuffle: Cell<i32>,
}

impl<'a> Merger<'a> {
    pub fn start(bench: &'a Bench, contender: Contender, host: Host) -> Result<Self> {
        let setup = Setup {
            host,
            push: true,
            ..Setup::default()
        };
        Ok(Self {
            bench,
            service: bench.start(contender, &setup)?,
            app_dir: tempfile::tempdir_in(bench.sandbox.directory("local")?)?.keep(),
            last_shuffle: Cell::new(0),
        })
    }

    pub fn connect(&self, from: Host) -> Result<Pushers> {
        let (runtime, target, dir) = (&self.bench.runtime, &self.service.target, &self.app_dir);
        from.enter(|| Ok(runtime.block_on(Pushers::connect(target, dir, PUSHERS))?))
    }

    /// The same blocks, under a new id.
    pub fn next_shuffle(&self, shape: &Shuffle) -> Shuffle {
        self.last_shuffle.update(|id| id + 1);
        let id = self.last_shuffle.get();
        Shuffle::new(id, shape.maps, shape.partitions, shape.block_bytes())
    }

    /// Whole rounds until `length` has passed. Returns the blocks pushed and the blocks merged.
    pub fn rounds(
        &self,
        pushers: &Pushers,
        shape: &Shuffle,
        length: Duration,
    ) -> Result<(u64, u64)> {
        self.bench.runtime.block_on(async {
            let (start, mut pushed, mut merged) = (Instant::now(), 0, 0);
            while start.elapsed() < length {
                let shuffle = self.next_shuffle(shape);
                let statuses = pushers.push(&shuffle).await?;
                pushers.remove(&shuffle).await?;
                pushed += shuffle.blocks();
                merged += statuses.maps.iter().map(|maps| maps.len()).sum::<u64>();
            }
            Ok((pushed, merged))
        })
    }

    /// One more round, which is read back.
    fn verify(&self, pushers: &Pushers, shape: &Shuffle) -> Result<()> {
        let shuffle = self.next_shuffle(shape);
        self.bench.runtime.block_on(async {
            let statuses = pushers.push(&shuffle).await?;
            let merged = pushers.verify(&shuffle, &statuses).await?;
            ensure!(merged > 0, "nothing was merged");
            Ok(pushers.remove(&shuffle).await?)
        })
    }

    /// Waits until the files of removed shuffles are gone.
    pub fn await_removal(&self) -> Result<()> {
        let sandbox = &self.bench.sandbox;
        sandbox.wait_until("the merged files to be removed", || {
            Ok(sandbox.walk(&self.app_dir).next().is_none())
        })
    }
}
