//! The same work at the usual size and at ten times that.

use anyhow::Result;
use croupier_bench::{Fixture, Reducers, Shuffle, Target};

use super::cost::Cost;
use super::routes::Routes;
use super::runs::Comparison;
use super::service::{Service, Setup};
use super::table::{Figure, Goal};
use super::{Bench, Contender, device};

/// The usual number of executors, and of connections.
const USUAL: u32 = 1000;
/// Each connection holds this many streams open, and makes as many other fetches.
const STREAMS: usize = 10;
const FACTOR: u32 = 10;

pub fn run(bench: &Bench) -> Result<()> {
    let shuffle = Shuffle::new(0, 1000, 10, 1 << 10);
    let fixture = bench.write([&shuffle])?;
    let routes = Routes::new(bench)?;
    let setup = Setup {
        host: routes.server,
        ..Setup::default()
    };
    // Each size has its own process, and so its own peak of memory.
    let mut sides = bench.start_sides(&Contender::BOTH, |contender| {
        let start = || {
            let mut service = bench.serve(contender, &setup, &fixture)?;
            service.warm(Reducers::new(&shuffle, 10))?;
            anyhow::Ok(service)
        };
        Ok([start()?, start()?])
    })?;
    let mut table = Comparison::default();
    for route in &routes.all {
        table.extend(bench.alternate(&mut sides, |[usual, large], run| {
            let app_id = format!("{}-{run}", route.name);
            let measure = |service: &Service, count| {
                device::touch(fixture.all_paths(&shuffle))?;
                let work = || application(bench, service, &app_id, count, &fixture, &shuffle);
                let cost = route.client.enter(|| Cost::of(&service.process, work))?;
                anyhow::Ok([cost.elapsed, cost.cpu, cost.machine_cpu].map(|it| it.as_secs_f64()))
            };
            let both = (measure(usual, USUAL)?.into_iter()).zip(measure(large, USUAL * FACTOR)?);
            let names = ["Time", "CPU", "Machine's CPU"].map(|it| format!("{it}, {}", route.name));
            let rows = names.iter().zip(both);
            Ok(rows
                .flat_map(|(name, values)| growth(name, "s", values))
                .collect())
        })?);
    }
    table.extend(sides.once(|[usual, large]| {
        let peaks = (usual.peak_mib()?, large.peak_mib()?);
        Ok(growth("Peak resident memory", "MiB", peaks).into())
    })?);
    table.print("Spark");
    Ok(())
}

/// Registers `count` executors, and fetches on as many connections. Returns the number of blocks.
fn application(
    bench: &Bench,
    service: &Service,
    app_id: &str,
    count: u32,
    fixture: &Fixture,
    shuffle: &Shuffle,
) -> Result<u64> {
    let target = Target {
        app_id: app_id.to_owned(),
        ..service.target.clone()
    };
    (bench.runtime).block_on(target.register(count, &fixture.info()))?;
    let reducers = Reducers {
        executors: count,
        connections: count as usize,
        in_flight: 1,
        idle_streams: STREAMS,
        requests: u64::from(count) * STREAMS as u64,
        ..Reducers::new(shuffle, 10)
    };
    Ok(reducers.start(&target)?.finish()?.blocks)
}

fn growth(name: &str, unit: &str, (usual, large): (f64, f64)) -> [Figure; 3] {
    let goal = Goal::AtMost(FACTOR.into());
    [
        Figure::new(format!("{name}: usual, {unit}"), usual, Goal::None),
        Figure::new(format!("{name}: ten times, {unit}"), large, Goal::None),
        Figure::new(format!("{name}: growth"), large / usual, goal),
    ]
}
