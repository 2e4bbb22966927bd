//! A worker with S3 behind its disk, 30 ms away.

use anyhow::{Result, ensure};
use croupier_bench::remote::Stage;
use xtask::footprint;
use xtask::settings::Settings;

use super::load::{MIB, StoreLoad, mib_per_second, peak_memory};
use super::plain;
use super::proxy::Proxy;
use crate::bench::table::{self, Figure, Goal, NO_SIDE};
use crate::bench::{Bench, device};
use crate::interop::store::daemons::{Daemons, durable_commits};
use crate::interop::store::minio::Minio;
use crate::interop::store::server::Server;

/// 2 Gbit/s.
const LINK_BYTES_PER_SECOND: f64 = 250e6;
/// The fastest of these passes counts. The first also fills the page cache under the store.
const GETS_AT_ONCE: [usize; 3] = [64, 8, 32];

/// A new store, a proxy in front of it, and new daemons that know only the proxy.
struct Rig<'a> {
    load: &'a StoreLoad<'a>,
    daemons: Daemons<'a>,
    proxy: Proxy,
    store: Minio,
}

impl<'a> Rig<'a> {
    fn start(load: &'a StoreLoad, settings: &Settings, capacity: Option<u64>) -> Result<Self> {
        let store = Minio::start(&load.bench.sandbox)?;
        let proxy = Proxy::start(store.address)?;
        Ok(Self {
            load,
            daemons: load.start(&Minio::access_at(proxy.address), settings, capacity)?,
            proxy,
            store,
        })
    }

    /// Requires that the store has at least `least` bytes afterwards.
    fn write(&mut self, name: &str, least: u64) -> Result<(Stage, Vec<Figure>)> {
        let (load, before) = (self.load, self.proxy.writes());
        let (stage, time) = load.write_to(&self.daemons, None)?;
        let requests = load.per_gib(self.proxy.writes() - before);
        self.require_stored(least)?;
        let rate = mib_per_second(load.bytes(), time);
        let figures = vec![
            figure(name, "push and commit, MiB/s", rate, Goal::None),
            figure(name, "write requests per GiB", requests, Goal::Under(100.0)),
            peak_memory(name, &self.daemons)?,
        ];
        Ok((stage, figures))
    }

    fn require_stored(&mut self, least: u64) -> Result<()> {
        let stored = self.store.shuffle_bytes()?;
        ensure!(stored >= least, "the store has {stored} of {least} bytes");
        Ok(())
    }

    /// The rate of plain GETs of all that the worker has stored, in MiB/s.
    fn plain_gets(&mut self, passes: &[usize]) -> Result<f64> {
        let (bench, objects) = (self.load.bench, self.store.shuffle_data()?);
        device::write_back(bench.sandbox.path())?;
        passes.iter().try_fold(0.0, |best: f64, &at_once| {
            let pass = plain::get(self.proxy.address, &objects, at_once);
            Ok(best.max(bench.runtime.block_on(pass)?))
        })
    }

    /// Reads from a worker that has nothing but the store. Its start counts among the requests.
    fn read_after_loss(&mut self, name: &str, stage: &Stage, plain: f64) -> Result<Vec<Figure>> {
        self.daemons.lose_machine()?;
        let before = self.proxy.reads();
        self.daemons.replace_machine()?;
        self.read(name, stage, before, plain)
    }

    fn read(&self, name: &str, stage: &Stage, before: u64, plain: f64) -> Result<Vec<Figure>> {
        let load = self.load;
        let rate = mib_per_second(load.bytes(), load.read(stage)?);
        let requests = load.per_gib(self.proxy.reads() - before);
        let share = self.daemons.store_bytes("read")? as f64 / load.bytes() as f64;
        let percent = rate * 100.0 / plain;
        Ok(vec![
            figure(name, "plain GETs, MiB/s", plain, Goal::None),
            figure(name, "fetch, MiB/s", rate, Goal::None),
            figure(name, "fetch, % of plain GETs", percent, Goal::AtLeast(80.0)),
            figure(name, "read requests per GiB", requests, Goal::Under(300.0)),
            figure(name, "store bytes read for each byte", share, Goal::None),
            peak_memory(name, &self.daemons)?,
        ])
    }
}

/// Durable commits, and then reads from a worker that has lost its machine.
pub fn fetch(bench: &Bench) -> Result<()> {
    let load = StoreLoad::new(bench);
    let mut rig = Rig::start(&load, &durable_commits(), None)?;
    let (stage, mut figures) = rig.write("Writing", load.bytes())?;
    let plain = rig.plain_gets(&GETS_AT_ONCE)?;
    figures.extend(rig.read_after_loss("Reading", &stage, plain)?);

    rig.proxy.limit_responses(Some(LINK_BYTES_PER_SECOND));
    let plain = rig.plain_gets(&GETS_AT_ONCE[2..])?;
    figures.extend(rig.read_after_loss("Reading at 2 Gbit/s", &stage, plain)?);
    print(&figures);
    Ok(())
}

/// A disk that holds a fifth of the shuffle: with spills alone, and with durable commits.
pub fn spill(bench: &Bench) -> Result<()> {
    let load = StoreLoad::new(bench);
    let (capacity, mut figures) = (load.bytes() / 5, Vec::new());
    for (name, is_durable) in [("Spilling", false), ("Durable", true)] {
        let (settings, least) = match is_durable {
            true => (durable_commits(), load.bytes()),
            false => (Settings::new(), load.bytes() - capacity),
        };
        let mut rig = Rig::start(&load, &settings, Some(capacity))?;
        let (disk, reading) = (rig.daemons.disk.clone(), format!("{name}, reading"));
        let ((), peak) = footprint::peak_during(&bench.sandbox, &disk, || {
            let (stage, written) = rig.write(&format!("{name}, writing"), least)?;
            let plain = rig.plain_gets(&GETS_AT_ONCE)?;
            figures.extend(written);
            figures.extend(match is_durable {
                true => rig.read_after_loss(&reading, &stage, plain)?,
                false => rig.read(&reading, &stage, rig.proxy.reads(), plain)?,
            });
            Ok(())
        })?;
        let percent = peak.bytes as f64 * 100.0 / capacity as f64;
        let measure = "most on the disk, % of its capacity";
        figures.push(figure(name, measure, percent, Goal::AtMost(100.0)));
    }
    println!("The disk holds {:.0} MiB.\n", capacity as f64 / MIB);
    print(&figures);
    Ok(())
}

/// What durable commits add: to pushes at full speed, and to pushes that the store keeps up with.
pub fn commits(bench: &Bench) -> Result<()> {
    let load = StoreLoad::new(bench);
    let puts = {
        let store = Minio::start(&bench.sandbox)?;
        let proxy = Proxy::start(store.address)?;
        (bench.runtime).block_on(plain::put(proxy.address, load.bytes()))?
    };
    let pace = puts / 2.0;
    let mut figures = vec![
        Figure::new("Plain PUTs, MiB/s", puts, Goal::None),
        Figure::new("Paced: pushes, MiB/s", pace, Goal::None),
    ];
    for (name, pace, goal) in [
        ("Unpaced", None, Goal::None),
        ("Paced", Some(pace), Goal::Under(20.0)),
    ] {
        let seconds = |settings: &Settings, least| -> Result<f64> {
            let mut rig = Rig::start(&load, settings, None)?;
            let (_, time) = load.write_to(&rig.daemons, pace)?;
            rig.require_stored(least)?;
            Ok(time.as_secs_f64())
        };
        let local = seconds(&Settings::new(), 0)?;
        let durable = seconds(&durable_commits(), load.bytes())?;
        let added = (durable / local - 1.0) * 100.0;
        figures.extend([
            figure(name, "push and commit, s", local, Goal::None),
            figure(name, "with durable commits, s", durable, Goal::None),
            figure(name, "time added, %", added, goal),
        ]);
    }
    print(&figures);
    Ok(())
}

fn figure(name: &str, measure: &str, value: f64, goal: Goal) -> Figure {
    Figure::new(format!("{name}: {measure}"), value, goal)
}

fn print(figures: &[Figure]) {
    table::print_sides(NO_SIDE, ("Croupier", figures), NO_SIDE);
}
