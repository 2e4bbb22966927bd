//! Jobs under three of our masters. The client keeps its own retries and time-outs.

use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use xtask::croupier::get_json;
use xtask::masters::{MASTERS, Masters, Member};
use xtask::network::Host;
use xtask::sandbox::Sandbox;
use xtask::settings::Settings;
use xtask::stock::Stock;

use super::cluster::{OFFERS, PUSHES, eager_worker, require_rise, start_worker};
use super::job::{Client, Job, Phase};
use super::security::Security;
use crate::interop::case::Context;

const ON_LOOPBACK: [Host; MASTERS] = [Host::LOOPBACK; MASTERS];

pub fn leader_killed(context: &Context, client: &Client) -> Result<()> {
    let (sandbox, plain) = (&context.sandbox, Settings::new());
    let mut masters = Masters::start(&context.binary, sandbox, ON_LOOPBACK, &plain)?;
    let worker = start_worker(context, 0, &masters.internal_addresses()?, &plain)?;
    masters.await_available(sandbox, 1)?;
    let job = Job::start_with_default_waits(sandbox, client, &masters.addresses()?, &plain)?;
    require_rise(&worker, &[PUSHES], || {
        outlive_leader(sandbox, &mut masters, job, "worker-0/data")
    })
}

pub fn stock_worker(context: &Context, stock: &Stock) -> Result<()> {
    with_stock_worker(context, stock, Security::default())
}

pub fn stock_worker_authenticated(context: &Context, stock: &Stock) -> Result<()> {
    with_stock_worker(context, stock, Security::authenticated(&context.sandbox)?)
}

/// The only worker is Celeborn's, so every row goes through it.
fn with_stock_worker(context: &Context, stock: &Stock, security: Security) -> Result<()> {
    let sandbox = &context.sandbox;
    let servers = (security.servers).with("croupier.cluster.hasStockServers", true);
    let mut masters = Masters::start(&context.binary, sandbox, ON_LOOPBACK, &servers)?;
    // With the leader last, a worker that goes by the order meets a follower first.
    let mut addresses = masters.internal_addresses()?;
    addresses.swap(masters.await_leader(sandbox)?, MASTERS - 1);
    let _worker = stock.worker(sandbox, &addresses, &eager_worker().and(&servers))?;
    masters.await_available(sandbox, 1)?;
    let client = Client::V0_7(stock.client_jar.clone());
    let addresses = masters.addresses()?;
    let job = Job::start_with_default_waits(sandbox, &client, &addresses, &security.spark)?;
    outlive_leader(sandbox, &mut masters, job, "stock-worker")
}

/// Kills the leader in the middle of a map stage, and leaves it dead. The only worker stores in
/// the sandbox's directory `storage`.
fn outlive_leader(
    sandbox: &Sandbox,
    masters: &mut Masters,
    mut job: Job,
    storage: &str,
) -> Result<()> {
    let former = masters.await_leader(sandbox)?;
    job.shuffle_through(Phase::Push, || masters.nodes[former].kill())?;
    let leader = &masters.nodes[masters.await_successor(sandbox, former)?];
    require_rise(leader, &[OFFERS], || job.shuffle()).context("under the new leader")?;
    let status = format!("http://{}/status/json", leader.address("http")?);
    sandbox.wait_until("the new leader to know what the job stores", || {
        let largest = get_json(&status)?["applications"]["by_stored"][0].take();
        Ok(largest["stored_bytes"].as_u64() > Some(4 << 20))
    })?;

    // A worker deletes only what a leader names in its reply to a heartbeat.
    let files = sandbox.files_in(storage);
    let files = Vec::from_iter(files.into_iter().filter(|file| is_of_a_job(file)));
    ensure!(!files.is_empty(), "the worker has no file of the job");
    job.renew(&Settings::new())?;
    sandbox.wait_until("the worker to delete the job's files", || {
        Ok(!files.iter().any(|file| file.exists()))
    })?;
    require_rise(leader, &[OFFERS], || job.shuffle()).context("as a new application")?;
    job.finish()
}

/// Spark begins the id of an application in local mode like this.
fn is_of_a_job(file: &Path) -> bool {
    file.to_string_lossy().contains("/local-")
}

/// A single master becomes one of three in the middle of a map stage. The job and its worker were
/// told of the first one only.
pub fn master_grows(context: &Context, client: &Client) -> Result<()> {
    let (binary, sandbox, plain) = (&context.binary, &context.sandbox, Settings::new());
    let group = Member::on(ON_LOOPBACK)?;
    let mut masters = Masters {
        nodes: vec![group[0].launch(binary, sandbox).start(sandbox)?],
    };
    let addresses = masters.addresses()?;
    let _worker = start_worker(context, 0, &addresses, &plain)?;
    masters.await_available(sandbox, 1)?;
    let mut job = Job::start_with_default_waits(sandbox, client, &addresses, &plain)?;
    let earlier = job.write()?;

    job.shuffle_through(Phase::Push, || {
        masters.nodes[0].stop()?;
        masters.nodes.clear();
        for member in &group {
            let launch = member.launch(binary, sandbox);
            let launch = launch.with_settings(&member.settings(&group));
            masters.nodes.push(launch.start(sandbox)?);
        }
        (masters.nodes.iter()).try_for_each(|node| node.await_ready(sandbox))
    })?;

    // Without its disk, the first one cannot be the source of what the group knows.
    masters.nodes[0].stop()?;
    fs::remove_dir_all(&masters.nodes[0].launch.state_dir)?;
    masters.rejoin(sandbox, 0)?;
    let leader = &masters.nodes[masters.await_successor(sandbox, 0)?];
    for (metric, expected) in [("RaftVoterCount", 3), ("RegisteredShuffleCount", 2)] {
        let actual = leader.metric(metric)?;
        ensure!(actual == expected, "the leader's {metric} is {actual}");
    }
    require_rise(leader, &[OFFERS], || job.shuffle()).context("under a new master")?;
    job.read(&earlier).context("from before the growth")?;
    job.finish()
}
