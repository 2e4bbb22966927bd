//! Our workers in a cluster of stock Celeborn.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context as _, Result, ensure};
use xtask::croupier::get_json;
use xtask::sandbox::Sandbox;
use xtask::settings::Settings;
use xtask::stock::{Stock, StockMaster};

use super::cluster::{CHUNKS_FETCHED, PUSHES, REPLICAS, eager_worker, require_rise, start_worker};
use super::job::{Client, Job, Phase, REPLICATE};
use crate::interop::case::Context;

/// Our worker and a stock one copy to each other, and then each serves the whole shuffle alone.
pub fn replication(context: &Context, stock: &Stock) -> Result<()> {
    let sandbox = &context.sandbox;
    let mut master = stock.master(sandbox, 0, &Settings::new())?;
    master.process.wait_for_line("Master started")?;
    let mut ours = start_worker(context, 0, &[master.address], &Settings::new())?;
    let theirs = stock.worker(sandbox, &[master.address], &eager_worker())?;
    await_heartbeats(sandbox, &master, 2)?;
    let mut job = submit(sandbox, stock, &[&master])?;

    let workload = job.write()?;
    for metric in [PUSHES, REPLICAS] {
        ensure!(ours.metric(metric)? > 0, "our worker's {metric} is 0");
    }
    // Also waits for the commit, which follows the map stage.
    require_rise(&ours, &[CHUNKS_FETCHED], || job.read(&workload))?;
    ours.kill()?;
    job.read(&workload).context("from the stock worker")?;
    ours.start_again(sandbox)?;
    drop(theirs);
    require_rise(&ours, &[CHUNKS_FETCHED], || job.read(&workload)).context("from our worker")?;
    job.finish()
}

/// Our workers find the leader among three stock masters, and the next one when it is killed.
pub fn leader_killed(context: &Context, stock: &Stock) -> Result<()> {
    let sandbox = &context.sandbox;
    let mut masters = stock.group(sandbox)?;
    // With the leader last, a worker's first try goes to a follower.
    let leader = StockMaster::await_leader(sandbox, &masters)?;
    masters.swap(leader, 2);
    let addresses: Vec<_> = masters.iter().map(|master| master.address).collect();
    let workers = [0, 1].map(|number| start_worker(context, number, &addresses, &Settings::new()));
    let workers = workers.into_iter().collect::<Result<Vec<_>>>()?;
    await_heartbeats(
        sandbox,
        &masters[StockMaster::await_leader(sandbox, &masters)?],
        workers.len(),
    )?;
    let mut job = submit(sandbox, stock, &masters.iter().collect::<Vec<_>>())?;

    job.shuffle_through(Phase::Push, || {
        drop(masters.remove(StockMaster::await_leader(sandbox, &masters)?));
        await_heartbeats(
            sandbox,
            &masters[StockMaster::await_leader(sandbox, &masters)?],
            workers.len(),
        )
    })?;
    require_rise(&workers[0], &[PUSHES, REPLICAS], || job.shuffle())
        .context("under the new leader")?;
    job.finish()
}

fn submit<'a>(sandbox: &'a Sandbox, stock: &Stock, masters: &[&StockMaster]) -> Result<Job<'a>> {
    let addresses: Vec<_> = masters.iter().map(|master| master.address).collect();
    let client = Client::V0_7(stock.client_jar.clone());
    Job::start(
        sandbox,
        &client,
        &addresses,
        &Settings::new().with(REPLICATE, true),
    )
}

/// Waits until `master` has heard from `count` workers, counting from now.
fn await_heartbeats(sandbox: &Sandbox, master: &StockMaster, count: usize) -> Result<()> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as u64;
    sandbox.wait_until(&format!("heartbeats from {count} workers"), || {
        let reply = get_json(&format!("http://{}/api/v1/workers", master.http))?;
        let workers = reply["workers"].as_array().context("no list of workers")?;
        let times = workers
            .iter()
            .map(|worker| worker["lastHeartbeatTimestamp"].as_u64());
        Ok(times.filter(|&time| time > Some(now)).count() == count)
    })
}
