//! The driver's wait for a wide merge to be finalized, on a machine that is busy with other work.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use croupier_bench::Shuffle;
use rustix::process::{Resource, getrlimit};
use xtask::network::Host;

use super::push::Merger;
use super::runs::Comparison;
use super::table::{Figure, Goal};
use super::{Bench, Contender};

const MAPS: u32 = 2;
const BLOCK_BYTES: usize = 1 << 10;
const BUSY_THREADS_PER_CORE: usize = 2;
/// The partitions that are read back.
const CHECKED: usize = 500;

pub fn run(bench: &Bench) -> Result<()> {
    let mut table = Comparison::default();
    for (name, partitions) in
        bench.chosen([("5000", ("5,000", 5000)), ("20000", ("20,000", 20_000))])?
    {
        // Spark keeps three files open for each partition.
        let (needed, limit) = (
            3 * u64::from(partitions) + 1000,
            getrlimit(Resource::Nofile),
        );
        let mut contenders = Vec::from(Contender::BOTH);
        if let Some(limit) = limit.maximum.filter(|&limit| limit < needed) {
            println!(
                "Spark is not run with {name} partitions: it needs {needed} descriptors, and the limit is {limit}.\n"
            );
            contenders.retain(|&side| side != Contender::Peer);
        }
        let mut sides = bench.start_sides(&contenders, |contender| {
            let mut merger = Merger::start(bench, contender, Host::LOOPBACK)?;
            let length = merger.service.take_warm_up();
            let narrow = Shuffle::new(0, MAPS, 200, BLOCK_BYTES);
            merger.rounds(&merger.connect(Host::LOOPBACK)?, &narrow, length)?;
            merger.await_removal()?;
            Ok(merger)
        })?;
        let shape = Shuffle::new(0, MAPS, partitions, BLOCK_BYTES);
        table
            .extend(bench.alternate(&mut sides, |merger, _| measure(bench, merger, name, &shape))?);
    }
    table.print("Spark");
    Ok(())
}

fn measure(bench: &Bench, merger: &Merger, name: &str, shape: &Shuffle) -> Result<Vec<Figure>> {
    let (pushers, shuffle) = (merger.connect(Host::LOOPBACK)?, merger.next_shuffle(shape));
    let runtime = &bench.runtime;
    let (pushing, finalizing, mut statuses) = on_busy_machine(|| {
        let start = Instant::now();
        runtime.block_on(pushers.push_blocks(&shuffle))?;
        let pushed = Instant::now();
        let statuses = runtime.block_on(pushers.finalize(&shuffle))?;
        Ok((pushed - start, pushed.elapsed(), statuses))
    })?;
    let merged: u64 = statuses.maps.iter().map(|maps| maps.len()).sum();
    statuses.maps.truncate(CHECKED);
    let checked = runtime.block_on(pushers.verify(&shuffle, &statuses))?;
    ensure!(checked > 0, "nothing was merged");
    runtime.block_on(pushers.remove(&shuffle))?;
    merger.await_removal()?;

    let name = |measure| format!("{name} partitions: {measure}");
    let percent = merged as f64 * 100.0 / shuffle.blocks() as f64;
    Ok(vec![
        Figure::new(
            name("finalize, s"),
            finalizing.as_secs_f64(),
            Goal::Under(2.0),
        ),
        Figure::new(name("pushes, s"), pushing.as_secs_f64(), Goal::None),
        Figure::new(name("blocks merged, %"), percent, Goal::AtLeast(99.0)),
    ])
}

fn on_busy_machine<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let threads = BUSY_THREADS_PER_CORE * thread::available_parallelism()?.get();
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    std::hint::black_box(fastrand::u64(..));
                }
            });
        }
        let outcome = work();
        is_over.store(true, Relaxed);
        outcome
    })
}
