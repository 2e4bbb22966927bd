//! The operations run on a master and three replicating workers.

use std::thread;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use xtask::peer::Peer;
use xtask::process::Signal;
use xtask::remote::{Launch, Node};
use xtask::sandbox::Sandbox;
use xtask::settings::Settings;
use xtask::tpch::Tpch;

use super::carried::Carried;
use super::disk::Disk;
use super::queries::{self, JOIN, MANY_PARTITIONS, PARTITIONS, Queries, Running, WIDE_PARTITIONS};
use crate::interop::case::{Context, Suite};
use crate::interop::celeborn::cluster::{Cluster, WORKERS, finish_restart};
use crate::interop::celeborn::job::{Client, REPLICATE};
use crate::interop::spark::application::{Application, Spark};

const APPLICATION_ID: &str = "nightly";
/// The bytes of acknowledged batches that are not on disk yet.
const BUFFERED: &str = "DiskBuffer";
const STALL: Duration = Duration::from_secs(30);

pub fn run(context: &Context, suite: Suite) -> Result<()> {
    let sandbox = &context.sandbox;
    let (data, other_data) = (queries::data(suite)?, Tpch::at_scale(0.01)?);
    let mut disk = match suite {
        Suite::Short => None,
        Suite::Full => Some(Disk::mount(&sandbox.directory("worker-0/data")?)?),
    };
    let mut cluster = start_cluster(context)?;
    let application = submit_as_documented(&cluster)?;

    // Both runs begin with the same query, so that the first one's files would pass for the
    // second one's, and only the answer would tell.
    let mut queries = Queries::new(sandbox, application, other_data.clone())?;
    join_on_all(&mut queries, &cluster, PARTITIONS).context("the first run")?;
    run_again(&mut queries, &cluster, &data).context("the second run under the same id")?;
    if suite == Suite::Full {
        join_on_all(&mut queries, &cluster, MANY_PARTITIONS)?;
    }

    (queries.run_through(|running| rolling_restart(running, &mut cluster, suite)))
        .context("the rolling restart")?;
    if let Some(disk) = &mut disk {
        (queries.run_through(|running| stall(running, &mut cluster.workers[0], disk)))
            .context("the stall")?;
    }
    kill(&mut queries, &mut cluster, suite).context("the kill")?;
    if suite == Suite::Full {
        queries.run_remaining()?;
    }
    run_again(&mut queries, &cluster, &other_data).context("the third run under the same id")?;
    queries.application.driver.finish()
}

/// The join with 20,000 partitions: in peace, and while a worker is killed and started again.
pub fn run_wide(context: &Context) -> Result<()> {
    let sandbox = &context.sandbox;
    let mut cluster = start_cluster(context)?;
    let mut queries = Queries::new(
        sandbox,
        submit_as_documented(&cluster)?,
        queries::data(Suite::Short)?,
    )?;
    join_on_all(&mut queries, &cluster, WIDE_PARTITIONS)?;
    let victim = &mut cluster.workers[1];
    let kill = |running: &Running| {
        strike(running, victim, Node::kill)?;
        victim.start_again(sandbox)
    };
    (queries.join_beside(WIDE_PARTITIONS, kill)).context("the kill")?;
    queries.application.driver.finish()
}

fn submit_as_documented(cluster: &Cluster) -> Result<Application> {
    let client = Client::V0_5.documented_settings(&[cluster.master.address("master")?])?;
    submit(cluster.sandbox, &client)
}

/// Starts an application that keeps two copies of everything.
pub fn submit(sandbox: &Sandbox, client: &Settings) -> Result<Application> {
    let settings = (queries::spark_settings().and(client))
        .with(REPLICATE, true)
        .with("spark.app.id", APPLICATION_ID);
    Spark::install(sandbox, Peer::SPARK_3_5)?.launch("local[2]", &settings)
}

/// Nothing is set but addresses and directories.
fn start_cluster(context: &Context) -> Result<Cluster<'_>> {
    let (binary, sandbox) = (&context.binary, &context.sandbox);
    let master = Launch::master(binary, sandbox).start(sandbox)?;
    let masters = [master.address("master")?];
    let workers = (0..WORKERS).map(|number| {
        Launch::worker(binary, sandbox, &format!("worker-{number}"), &masters)?.start(sandbox)
    });
    let cluster = Cluster {
        sandbox,
        master,
        workers: workers.collect::<Result<_>>()?,
    };
    cluster.await_available(WORKERS)?;
    Ok(cluster)
}

/// Ends the application, and at once starts another under its id, with other data. That is repeated
/// if the workers happen to have deleted the earlier run's files in between.
fn run_again(queries: &mut Queries, cluster: &Cluster, data: &Tpch) -> Result<()> {
    let earlier = queries.tpch.clone();
    let mut meets_files = |data: &Tpch| -> Result<bool> {
        cluster.await_heartbeats()?;
        queries.application.driver.call("renew", &Settings::new())?;
        queries.open(data.clone())?;
        let met = has_files(cluster);
        join_on_all(queries, cluster, PARTITIONS)?;
        Ok(met)
    };
    while !meets_files(data)? {
        meets_files(&earlier)?;
    }
    Ok(())
}

/// Whether the first worker has any under the application's id.
fn has_files(cluster: &Cluster) -> bool {
    let files = cluster.sandbox.files_in("worker-0/data");
    (files.iter()).any(|file| file.to_string_lossy().contains(APPLICATION_ID))
}

/// Runs a join, and requires that every worker took part and that all its bytes went through them.
fn join_on_all(queries: &mut Queries, cluster: &Cluster, partitions: u32) -> Result<()> {
    let before = Carried::now(queries, &cluster.workers)?;
    queries.run(JOIN, partitions)?;
    before.require_all_since(queries, &cluster.workers)?;
    ensure!(has_files(cluster), "no file belongs to {APPLICATION_ID}");
    Ok(())
}

/// Two workers are the fewest with which a driver could be left without a pair.
fn rolling_restart(running: &Running, cluster: &mut Cluster, suite: Suite) -> Result<()> {
    let count = match suite {
        Suite::Short => 2,
        Suite::Full => cluster.workers.len(),
    };
    for worker in &mut cluster.workers[..count] {
        strike(running, worker, |it| it.process.signal(Signal::TERM))?;
        finish_restart(running.sandbox, worker)?;
    }
    Ok(())
}

/// Holds up all writes of the worker that has `disk`.
fn stall(running: &Running, worker: &mut Node, disk: &mut Disk) -> Result<()> {
    strike(running, worker, |_| disk.freeze())?;
    thread::sleep(STALL);
    let buffered = worker.metric(BUFFERED);
    disk.thaw()?;
    ensure!(buffered? > 0, "no batch was waiting for the disk");
    (running.sandbox).wait_until("the disk to recover", || {
        Ok(worker.metric("diskHealthy")? == 1)
    })
}

/// In the full run the worker stays away until the query has done without it, which takes the
/// client minutes. In the short one it is started again at once.
fn kill(queries: &mut Queries, cluster: &mut Cluster, suite: Suite) -> Result<()> {
    let (sandbox, victim) = (cluster.sandbox, &mut cluster.workers[1]);
    queries.run_through(|running| {
        strike(running, victim, Node::kill)?;
        match suite {
            Suite::Short => victim.start_again(sandbox),
            Suite::Full => Ok(()),
        }
    })?;
    if suite == Suite::Full {
        victim.start_again(sandbox)?;
    }
    cluster.await_available(WORKERS)?;
    queries.run_next()
}

/// Brings `fault` about while `worker` has acknowledged batches of open files only in its memory.
/// Spark is paused from the look at the worker until the fault, so its stage cannot end in between.
pub fn strike(
    running: &Running,
    worker: &mut Node,
    mut fault: impl FnMut(&mut Node) -> Result<()>,
) -> Result<()> {
    let is_in_flight = |worker: &Node| -> Result<bool> {
        Ok(worker.metric(BUFFERED)? > 0 && worker.metric("ActiveSlotsCount")? > 0)
    };
    running.wait_until("a shuffle in flight", || {
        Ok(is_in_flight(worker)?
            && running.paused(|| {
                let still = is_in_flight(worker)?;
                if still {
                    fault(worker)?;
                }
                Ok(still)
            })?)
    })
}
