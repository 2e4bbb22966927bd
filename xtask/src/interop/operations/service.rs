//! The operations run on `croupier serve`, with two executors on one host and a third on another.

use std::fs;

use anyhow::{Context as _, Result, ensure};
use xtask::croupier::Croupier;
use xtask::peer::Peer;
use xtask::sandbox::Sandbox;

use super::queries::{self, JOIN, MANY_PARTITIONS, PARTITIONS, Queries, Running};
use crate::interop::case::{Context, Suite};
use crate::interop::spark::application::Spark;
use crate::interop::spark::{BYTES_SERVED, require_served};

pub fn run(context: &Context, peer: Peer, suite: Suite) -> Result<()> {
    let sandbox = &context.sandbox;
    let data = queries::data(suite)?;
    let mut croupier = context.serve()?.start(sandbox)?;
    let spark = Spark::install(sandbox, peer)?;
    let settings = queries::spark_settings()
        .with("spark.executor.cores", 1)
        .with("spark.executor.memory", "1g");
    let port = croupier.address().port();
    let mut application = spark.submit("local-cluster[2,1,1024]", port, &settings)?;
    let _worker = spark.add_host(&application, 1)?;
    application.await_executors(3)?;
    let mut queries = Queries::new(sandbox, application, data)?;

    (queries.run_through(|running| upgrade_until_read_locally(running, &mut croupier)))
        .context("the upgrades before the first host-local read")?;
    upgrade_between_fetches(sandbox, &mut queries, &mut croupier)
        .context("the upgrade between fetches")?;
    join(&mut queries, &croupier, PARTITIONS)?;
    if suite == Suite::Full {
        join(&mut queries, &croupier, MANY_PARTITIONS)?;
        queries.run_remaining()?;
    }
    queries.application.driver.finish()
}

/// An executor asks only once where its neighbour's files are, and never retries. To meet that
/// moment, one upgrade follows another until an executor has read such files. That can take
/// several queries, since Spark may give all of a query's few reducers to the other host.
fn upgrade_until_read_locally(running: &Running, croupier: &mut Croupier) -> Result<()> {
    running.wait_until("a host-local read", || {
        croupier.upgrade(running.sandbox)?;
        has_read_host_locally(running.sandbox)
    })
}

/// Tries until the old process and the new one have both served blocks of the same query.
fn upgrade_between_fetches(
    sandbox: &Sandbox,
    queries: &mut Queries,
    croupier: &mut Croupier,
) -> Result<()> {
    sandbox.wait_until("an upgrade in the middle of a query", || {
        let before = croupier.metric(BYTES_SERVED)?;
        queries.join_beside(PARTITIONS, |running| {
            running.wait_until("a fetch", || Ok(croupier.metric(BYTES_SERVED)? > before))?;
            croupier.upgrade(sandbox)
        })?;
        Ok(croupier.metric(BYTES_SERVED)? > 0)
    })
}

/// Spark's totals do not tell an executor's own blocks from its neighbour's, but its log does.
fn has_read_host_locally(sandbox: &Sandbox) -> Result<bool> {
    let files = sandbox.files_in("spark/work");
    for log in files.iter().filter(|file| file.ends_with("stderr")) {
        let text = fs::read(log)?;
        let text = String::from_utf8_lossy(&text);
        let mut lines = text.lines().skip_while(|line| {
            !line.contains(" host-local ") || line.contains(" 0 (0.0 B) host-local ")
        });
        if lines.any(|line| line.contains("Finished task")) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Runs a join, and requires every byte that crossed between the hosts to have come from Croupier.
fn join(queries: &mut Queries, croupier: &Croupier, partitions: u32) -> Result<()> {
    require_served(croupier, || {
        let totals = queries.run(JOIN, partitions)?;
        let fetched = totals.number("remoteBytes")?;
        ensure!(fetched > 0, "nothing was fetched");
        Ok(fetched)
    })
}
