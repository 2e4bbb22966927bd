//! The LifecycleManager of Celeborn's client in map-partition mode, with tasks that act as Flink's.

use anyhow::{Result, ensure};
use xtask::java::Sources;
use xtask::peer::Peer;
use xtask::settings::Settings;

use super::{endpoints, restart_workers, total};
use crate::interop::case::Context;
use crate::interop::celeborn::cluster::Cluster;
use crate::interop::driver::{Driver, Reply};

const MAPS: u64 = 3;
/// Each map with an attempt. The manager itself reserves a partition for the second attempt.
const TASKS: [(u64, u64); 4] = [(0, 0), (1, 0), (2, 0), (1, 1)];
/// Inclusive, of `MapTask.SUBPARTITIONS`.
const RANGES: [(u64, u64); 4] = [(0, 0), (1, 3), (4, 4), (0, 4)];
/// What makes Flink run a producer again.
const DATA_IS_GONE: &str = "org.apache.celeborn.common.exception.PartitionUnRetryAbleException";

pub fn run(context: &Context) -> Result<()> {
    let mut cluster = Cluster::start(context, &Settings::new())?;
    let settings = endpoints(&cluster)?
        .with("celeborn.client.shuffle.mapPartition.split.enabled", true)
        .with("celeborn.client.shuffle.partitionSplit.mode", "HARD")
        .with("celeborn.client.shuffle.partitionSplit.threshold", "256k")
        // Otherwise a release is sent up to five seconds later.
        .with(
            "celeborn.client.shuffle.batchHandleReleasePartition.enabled",
            false,
        );
    let mut command = Sources::FLINK_LIFECYCLE
        .compile(Peer::CELEBORN_0_5)?
        .command("croupier.interop.MapPartitions");
    command
        .env("CELEBORN_LOCAL_HOSTNAME", "127.0.0.1")
        .args(settings.assignments());
    let mut client = Driver::new(context.sandbox.spawn("client", &mut command)?);

    // Each task is read as soon as it ends, while the later ones have not begun.
    let mut tasks = Vec::new();
    let mut pushed = 0;
    for (map, attempt) in TASKS {
        let task = Settings::new()
            .with("maps", MAPS)
            .with("map", map)
            .with("attempt", attempt);
        let task = client.call("write", &task)?;
        ensure!(task.number("revives")? > 0, "no split in {task:?}");
        pushed += task.number("bytes")?;
        require_exact(&mut client, &task)?;
        tasks.push(task);
    }
    let stored = total(&cluster, "ActiveShuffleSize")?;
    ensure!(stored == pushed, "{pushed} bytes pushed, {stored} stored");

    restart_workers(&mut cluster, || Ok(()))?;
    // Flink releases each output once it has been read, and the others must stay.
    for task in &tasks {
        require_exact(&mut client, task)?;
        client.call("release", &partition_of(task)?)?;
        let gone = require_exact(&mut client, task).map_err(|error| format!("{error:#}"));
        ensure!(
            gone.as_ref().is_err_and(|text| text.contains(DATA_IS_GONE)),
            "reading a released partition gave {gone:?}"
        );
    }
    context.sandbox.wait_until("the deletion of the data", || {
        Ok(total(&cluster, "ActiveShuffleSize")? == 0)
    })?;
    client.finish()
}

fn require_exact(client: &mut Driver, task: &Reply) -> Result<()> {
    for (first, last) in RANGES {
        let range = partition_of(task)?.with("first", first).with("last", last);
        let files = task.number("revives")? + 1;
        (client.call("read", &range)?).require(&[("exact", 1), ("files", files)])?;
    }
    Ok(())
}

fn partition_of(task: &Reply) -> Result<Settings> {
    Ok(Settings::new().with("partition", task.number("partition")?))
}
