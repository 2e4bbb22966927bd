//! One running application, whose quota and tags change between its shuffles.

use anyhow::{Result, ensure};
use xtask::settings::Settings;

use super::cluster::{Cluster, PUSHES};
use super::job::{Client, Job};
use crate::interop::case::Context;

const USER: &str = "--tenant research --user ada";
const FALLBACK: &str = "spark.celeborn.client.spark.shuffle.fallback.policy";

pub fn quota_and_tags(context: &Context, client: &Client) -> Result<()> {
    let cluster = Cluster::start(context, &Settings::new())?;
    let settings = identity(client).with(FALLBACK, "AUTO");
    let masters = [cluster.master.address("master")?];
    let mut job = Job::start(cluster.sandbox, client, &masters, &settings)?;
    let order = |command: &str| order(&cluster, command);

    let ids = worker_ids(&cluster)?;
    order(&format!("tags add ssd {} {}", ids[0], ids[1]))?;
    order(&format!("tags add new {} {}", ids[1], ids[2]))?;
    order("dynamic set --tenant research celeborn.tags.tagsExpr=ssd,new")?;
    require_placed(&cluster, &mut job, &[1])?;
    order(&format!("dynamic set {USER} celeborn.tags.tagsExpr=gpu"))?;
    require_placed(&cluster, &mut job, &[])?;
    ensure!(job.has_logged("have the tags gpu")?, "Spark gave no reason");
    order(&format!("tags add gpu {}", ids[2]))?;
    require_placed(&cluster, &mut job, &[2])?;

    // Each of its two shuffles here has 6 MB.
    order(&format!("quotas set {USER} --bytes 4m"))?;
    cluster.sandbox.wait_until("the workers' reports", || {
        let quotas = cluster.master.control_json(cluster.sandbox, &["quotas"])?;
        Ok(quotas["quotas"][2]["stored_bytes"].as_u64() >= Some(4 << 20))
    })?;
    require_placed(&cluster, &mut job, &[])?;
    let reason = "the limit is 4194304 by celeborn.quota.user.diskBytesWritten";
    ensure!(job.has_logged(reason)?, "Spark gave no reason");
    order(&format!("quotas set {USER} --bytes 1g"))?;
    require_placed(&cluster, &mut job, &[2])?;

    if let Client::V0_7(_) = client {
        order(&format!(
            "dynamic set {USER} celeborn.tags.preferClientTagsExpr=true"
        ))?;
        order(&format!("tags add own {}", ids[0]))?;
        job.renew(&Settings::new().with("spark.celeborn.tags.tagsExpr", "own"))?;
        require_placed(&cluster, &mut job, &[0])?;
        order("tags remove own --all")?;
        require_placed(&cluster, &mut job, &[])?;
    }
    job.finish()
}

/// As `docs/tenants.md` gives it.
fn identity(client: &Client) -> Settings {
    match client {
        Client::V0_5 => Settings::new().with(
            "spark.driver.extraJavaOptions",
            "-Dceleborn.quota.identity.user-specific.tenant=research \
             -Dceleborn.quota.identity.user-specific.userName=ada",
        ),
        Client::V0_7(_) => Settings::new()
            .with("spark.celeborn.identity.user-specific.tenant", "research")
            .with("spark.celeborn.identity.user-specific.userName", "ada"),
    }
}

fn order(cluster: &Cluster, command: &str) -> Result<()> {
    let arguments = Vec::from_iter(command.split(' '));
    let code = cluster.master.control(cluster.sandbox, &arguments)?;
    ensure!(code == Some(0), "{command} ended with {code:?}");
    Ok(())
}

fn worker_ids(cluster: &Cluster) -> Result<Vec<String>> {
    let ids = cluster.workers.iter().map(|worker| {
        let mut id = worker.address("rpc")?.to_string();
        for listener in ["push", "fetch", "replicate"] {
            id += &format!(":{}", worker.address(listener)?.port());
        }
        Ok(id)
    });
    ids.collect()
}

/// Runs a shuffle, which must go to just these workers, or else to Spark's own files.
fn require_placed(cluster: &Cluster, job: &mut Job, expected: &[usize]) -> Result<()> {
    let pushes = || -> Result<Vec<u64>> {
        (cluster.workers.iter().map(|worker| worker.metric(PUSHES))).collect()
    };
    let before = pushes()?;
    let is_local = job.shuffle_anywhere()?;
    let after = pushes()?;
    let used = Vec::from_iter((0..after.len()).filter(|&worker| after[worker] > before[worker]));
    ensure!(
        used == expected && is_local == expected.is_empty(),
        "expected workers {expected:?}, found {used:?}; Spark wrote files of its own: {is_local}"
    );
    Ok(())
}
