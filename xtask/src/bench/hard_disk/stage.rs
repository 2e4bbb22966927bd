//! The load generator's reducers, beside Spark's service.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use croupier_bench::{Fixture, ReduceStage, Shuffle};

use super::cgroup::Cgroup;
use super::drive::Drive;
use super::{FEWER_SEEKS, MAPS, REDUCERS, WAVE};
use crate::bench::runs::{Comparison, Sides};
use crate::bench::service::{Service, Setup};
use crate::bench::table::{Figure, Goal};
use crate::bench::{Bench, Contender, device};

#[derive(Clone, Copy)]
struct Load {
    name: &'static str,
    block_kib: usize,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Whole,
    /// 5% of the reducers, chosen at random.
    Sparse,
    /// The page cache holds a quarter of the data.
    SmallCache,
}

const NO_WORSE: [Goal; 3] = [Goal::AtMostTimes(1.0); 3];

pub fn run(bench: &Bench) -> Result<()> {
    let loads = [
        ("4k", "4 KiB", 4, Kind::Whole),
        ("16k", "16 KiB", 16, Kind::Whole),
        ("64k", "64 KiB", 64, Kind::Whole),
        ("sparse", "5% of reducers", 16, Kind::Sparse),
        ("small-cache", "Small page cache", 16, Kind::SmallCache),
    ];
    let loads = bench.chosen(loads.map(|(key, name, block_kib, kind)| {
        let load = Load {
            name,
            block_kib,
            kind,
        };
        (key, load)
    }))?;
    let trials = loads.into_iter().map(|load| Trial::prepare(bench, load));
    let trials = trials.collect::<Result<Vec<_>>>()?;
    // The loads mostly wait, each for its own disk, so they run at the same time.
    let outcomes = thread::scope(|scope| {
        let start = |trial| scope.spawn(|| Trial::compare(trial, bench));
        let threads = Vec::from_iter(trials.into_iter().map(start));
        let ended = threads.into_iter().map(|thread| thread.join());
        Vec::from_iter(ended.map(|outcome| outcome.expect("a load panicked")))
    });
    let mut table = Comparison::default();
    let added = (outcomes.into_iter()).map(|outcome| outcome.map(|rows| table.extend(rows)));
    let added = Vec::from_iter(added);
    table.print("Spark");
    added.into_iter().collect()
}

/// One load with its own disk and services.
struct Trial<'a> {
    load: Load,
    services: Sides<(Service, Option<Cgroup>)>,
    files: Files,
    drive: Drive<'a>,
}

struct Files {
    fixture: Fixture,
    shuffle: Shuffle,
}

impl<'a> Trial<'a> {
    fn prepare(bench: &'a Bench, load: Load) -> Result<Self> {
        let drive = Drive::new(&bench.sandbox, load.name)?;
        // Spark takes about five minutes for 200 maps of the largest blocks.
        let usual_maps = if load.block_kib < 64 { MAPS } else { MAPS / 2 };
        let maps = bench.maps.unwrap_or(usual_maps);
        let mut files = Files {
            fixture: Fixture::new([drive.path.join("blockmgr")]),
            shuffle: Shuffle::varied(0, maps, REDUCERS, load.block_kib << 10),
        };
        files.fixture.write(&files.shuffle)?;
        device::write_back(&drive.path)?;
        let services = bench.start_sides(&Contender::BOTH, |contender| {
            let cgroup = (load.kind == Kind::SmallCache).then(|| Cgroup::new(contender.name()));
            let cgroup = cgroup.transpose()?;
            let setup = Setup {
                wrapper: cgroup.as_ref().map(Cgroup::wrapper).unwrap_or_default(),
                other_disks: vec![drive.path.clone()],
                ..Setup::default()
            };
            let service = bench.serve(contender, &setup, &files.fixture)?;
            // One stage from the page cache warms up a JVM that will then mostly wait.
            files.renew()?;
            files.fetch(&service, (0..REDUCERS).collect())?;
            Ok((service, cgroup))
        })?;
        Ok(Self {
            load,
            services,
            files,
            drive,
        })
    }

    fn compare(mut self, bench: &Bench) -> Result<Comparison> {
        let Load { name, kind, .. } = self.load;
        let goals = match kind {
            Kind::Whole => FEWER_SEEKS,
            Kind::Sparse | Kind::SmallCache => NO_WORSE,
        };
        let (files, drive) = (&mut self.files, &self.drive);
        let comparison = bench.alternate(&mut self.services, |(service, cgroup), run| {
            files.renew()?;
            let stage = || files.fetch(service, reducers(kind, run));
            let Some(cgroup) = cgroup else {
                return Ok(drive.read_cold(stage)?.figures(name, goals));
            };
            let room = files.shuffle.blocks() * files.shuffle.block_bytes() as u64 / 4;
            let (reading, most) = cgroup.with_page_cache(room, || drive.read_cold(stage))?;
            let mut figures = reading?.figures(name, goals);
            let (name, mib) = (format!("{name}: its peak, MiB"), (most >> 20) as f64);
            figures.push(Figure::new(name, mib, Goal::None));
            Ok(figures)
        });
        comparison.context(name)
    }
}

/// Both services get the same ones in each run.
fn reducers(kind: Kind, run: u32) -> Vec<u32> {
    let mut reducers = Vec::from_iter(0..REDUCERS);
    if kind == Kind::Sparse {
        fastrand::Rng::with_seed(run.into()).shuffle(&mut reducers);
        reducers.truncate(REDUCERS.div_ceil(20) as usize);
        reducers.sort_unstable();
    }
    reducers
}

impl Files {
    /// Gives the shuffle a new id, of which no service has learnt anything. The files are renamed,
    /// so that every measurement finds them in the same places on the disk.
    fn renew(&mut self) -> Result<()> {
        let old = self.shuffle.clone();
        self.shuffle.id += 1;
        for map in 0..old.maps {
            let [from, to] = [&old, &self.shuffle].map(|shuffle| self.fixture.paths(shuffle, map));
            for (from, to) in from.iter().zip(to) {
                fs::rename(from, to)?;
            }
        }
        Ok(())
    }

    fn fetch(&self, service: &Service, partitions: Vec<u32>) -> Result<(Duration, u64)> {
        let stage = ReduceStage {
            shuffle: self.shuffle.clone(),
            partitions,
            at_once: WAVE,
        };
        let (runtime, start) = (croupier_bench::runtime()?, Instant::now());
        let bytes = runtime.block_on(stage.fetch(&service.target))?;
        Ok((start.elapsed(), bytes))
    }
}
