//! 32 readers of map ranges in unsorted files, and an unrelated reader beside them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use croupier_bench::remote::{Batches, Reading, Stage, Traffic};
use croupier_celeborn::client::Connection;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval};
use xtask::settings::Settings;

use super::cluster::Cluster;
use crate::bench::table::{Figure, Goal, millis_at};
use crate::bench::{Bench, Contender};

const FILES: u32 = 4;
const READERS_PER_FILE: u32 = 8;
const MAPS: u32 = 2048;
const BATCH_BYTES: usize = 32 << 10;
/// Makes each file 256 MiB.
const BATCHES_PER_MAP: u32 = 4;
const UNRELATED_INTERVAL: Duration = Duration::from_millis(5);

pub fn run(bench: &Bench) -> Result<()> {
    let stock = bench.of_stock(|stock| measure(bench, stock, &Settings::new(), Goal::None))?;
    for (mode, first_byte) in [("gather", Goal::AtMost(50.0)), ("sort", Goal::None)] {
        println!("With `croupier.worker.rangeRead={mode}`:\n");
        let settings = Settings::new().with("croupier.worker.rangeRead", mode);
        bench.beside(&stock, |ours| measure(bench, ours, &settings, first_byte))?;
    }
    Ok(())
}

fn measure(
    bench: &Bench,
    contender: Contender,
    settings: &Settings,
    first_byte_goal: Goal,
) -> Result<Vec<Figure>> {
    let cluster = Cluster::start(bench, contender, 1, settings)?;
    let trial = Trial {
        bench,
        ready: push(&cluster, &Batches::new(1, 1, 1, BATCH_BYTES))?,
        cluster: &cluster,
        unrelated_thread: croupier_bench::runtime()?,
    };
    trial.rounds(bench.warm_up_of(contender))?;
    let (mut whole, mut ranges) = trial.rounds(bench.length)?;

    let usual = millis_at(&mut whole.unrelated, 99);
    let beside_ranges = millis_at(&mut ranges.unrelated, 99);
    let unrelated = |what, value, goal| Figure::new(format!("Unrelated read: {what}"), value, goal);
    Ok(vec![
        Figure::new(
            "First byte, median, ms",
            millis_at(&mut ranges.first_bytes, 50),
            Goal::None,
        ),
        Figure::new(
            "First byte, latest, ms",
            millis_at(&mut ranges.first_bytes, 100),
            first_byte_goal,
        ),
        Figure::new(
            "All ranges, ms",
            millis_at(&mut ranges.lengths, 50),
            Goal::None,
        ),
        unrelated("99th percentile beside whole files, ms", usual, Goal::None),
        unrelated(
            "99th percentile beside ranges, ms",
            beside_ranges,
            Goal::None,
        ),
        unrelated(
            "ranges over whole files",
            beside_ranges / usual,
            Goal::AtMost(2.0),
        ),
        Figure::new("Peak resident memory, MiB", cluster.peak_mib()?, Goal::None),
    ])
}

fn push(cluster: &Cluster, batches: &Batches) -> Result<Arc<Stage>> {
    cluster.store(batches, Traffic::PIPELINED).map(Arc::new)
}

struct Trial<'a> {
    bench: &'a Bench,
    cluster: &'a Cluster<'a>,
    ready: Arc<Stage>,
    /// So that the unrelated reader does not wait for the other readers' checks.
    unrelated_thread: Runtime,
}

#[derive(Default)]
struct Times {
    first_bytes: Vec<Duration>,
    /// Of each round, until its last reader is done.
    lengths: Vec<Duration>,
    unrelated: Vec<Duration>,
}

impl Trial<'_> {
    /// Whole rounds, at least one, until `length` has passed. Each has new files, which are read
    /// whole and then by range.
    fn rounds(&self, length: Duration) -> Result<(Times, Times)> {
        let batches = Batches::new(MAPS, FILES, BATCHES_PER_MAP, BATCH_BYTES);
        let (start, mut whole, mut ranges) = (Instant::now(), Times::default(), Times::default());
        while ranges.lengths.is_empty() || start.elapsed() < length {
            let stage = push(self.cluster, &batches)?;
            self.read(&stage, false, &mut whole)?;
            self.read(&stage, true, &mut ranges)?;
            self.cluster.delete(&stage)?;
        }
        Ok((whole, ranges))
    }

    fn read(&self, stage: &Arc<Stage>, by_range: bool, times: &mut Times) -> Result<()> {
        let runtime = &self.bench.runtime;
        let connections = (0..FILES * READERS_PER_FILE).map(|_| runtime.block_on(stage.connect()));
        let connections = connections.collect::<Result<Vec<_>, _>>()?;
        let connection = self.unrelated_thread.block_on(self.ready.connect())?;
        let (stop, stopped) = oneshot::channel();
        let unrelated = read_steadily(self.ready.clone(), connection, stopped);
        let unrelated = self.unrelated_thread.spawn(unrelated);

        let (start, mut readers) = (Instant::now(), JoinSet::new());
        for (reader, connection) in (0..).zip(connections) {
            let (stage, share) = (stage.clone(), MAPS / READERS_PER_FILE);
            let maps = by_range.then(|| reader / FILES * share..(reader / FILES + 1) * share);
            let read = async move {
                let file = &stage.primaries()[(reader % FILES) as usize];
                stage.read(&connection, file, maps).await
            };
            readers.spawn_on(read, runtime.handle());
        }
        for reading in runtime.block_on(readers.join_all()) {
            let Reading { first_byte, .. } = reading?;
            times.first_bytes.push(first_byte);
        }
        times.lengths.push(start.elapsed());
        drop(stop);
        times.unrelated.extend(runtime.block_on(unrelated)??);
        Ok(())
    }
}

/// Reads start on time however slow the earlier ones are, so that a stall counts for its length.
async fn read_steadily(
    stage: Arc<Stage>,
    connection: Connection,
    mut stopped: oneshot::Receiver<()>,
) -> Result<Vec<Duration>> {
    let (connection, mut reads) = (Arc::new(connection), JoinSet::new());
    let mut ticks = interval(UNRELATED_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        let (stage, connection) = (stage.clone(), connection.clone());
        reads.spawn(async move { stage.read(&connection, &stage.primaries()[0], None).await });
        tokio::select! {
            _ = ticks.tick() => {}
            _ = &mut stopped => break,
        }
    }
    let readings = reads.join_all().await.into_iter();
    readings.map(|reading| Ok(reading?.whole)).collect()
}
