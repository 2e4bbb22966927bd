//! Several runs under one application id, each with another number of rows.

use anyhow::{Context as _, Result, ensure};
use xtask::settings::Settings;

use super::cluster::{Cluster, require_rise};
use super::job::{Client, Job};
use super::single::{self, HARD_SPLITS};
use crate::interop::case::Context;

const REFUSAL: &str = "this application id is already registered by another run";

pub fn same_id(context: &Context, client: &Client) -> Result<()> {
    follow_each_other(context, client, Settings::new(), Settings::new())
}

pub fn same_id_authenticated(context: &Context, client: &Client) -> Result<()> {
    let secret = context.sandbox.path().join("cluster-secret");
    std::fs::write(&secret, "known to the servers")?;
    let servers = Settings::new()
        .with("celeborn.auth.enabled", true)
        .with("croupier.cluster.secretFile", secret.display());
    let spark = Settings::new().with("spark.celeborn.auth.enabled", true);
    follow_each_other(context, client, servers, spark)
}

/// On one worker, so that every slot of the next run has a name that the killed one's executors know.
pub fn retired_names(context: &Context, client: &Client) -> Result<()> {
    // Following a split must not need a retry.
    let spark = Settings::new()
        .with("spark.app.id", "nightly")
        .with("spark.celeborn.client.push.revive.maxRetries", 1);
    let (worker, killed) = single::start(context, client, &spark)?;
    killed.kill_while_pushing()?;
    let master = [worker.address("master")?];
    for _ in 0..2 {
        let job = Job::start(&context.sandbox, client, &master, &spark)?;
        require_rise(&worker, &[HARD_SPLITS], || job.kill_while_pushing())?;
    }
    let mut job = Job::start(&context.sandbox, client, &master, &spark)?;
    require_rise(&worker, &[HARD_SPLITS], || shuffle(&mut job, 400))?;
    job.finish()
}

fn follow_each_other(
    context: &Context,
    client: &Client,
    servers: Settings,
    spark: Settings,
) -> Result<()> {
    // The default. Frequent heartbeats would clear one run's files away before the next.
    let servers = servers.with("celeborn.worker.heartbeat.timeout", "120s");
    let cluster = Cluster::start(context, &servers)?;
    let spark = spark.with("spark.app.id", "nightly");
    let mut holder = cluster.submit(client, &spark)?;
    let mut newcomer = cluster.submit(client, &spark)?;
    shuffle(&mut holder, 400).context("the first run")?;

    cluster.await_heartbeats()?;
    holder.renew(&Settings::new())?;
    let written = holder.write_rows(405)?;
    (holder.read(&written)).context("the run after one that ended")?;
    ensure!(
        newcomer.write_rows(410).is_err(),
        "two live runs shared an id"
    );
    ensure!(newcomer.has_logged(REFUSAL)?, "the error has another cause");
    (holder.read(&written)).context("the run beside a refused one")?;

    // Dropping it is a SIGKILL.
    drop(holder);
    newcomer.renew(&Settings::new())?;
    shuffle(&mut newcomer, 415).context("the run after a killed one")?;
    newcomer.finish()
}

fn shuffle(job: &mut Job, rows: u32) -> Result<()> {
    let written = job.write_rows(rows)?;
    job.read(&written)
}
