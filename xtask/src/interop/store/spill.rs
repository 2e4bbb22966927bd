//! TPC-H on a worker whose disk holds at most a fifth of a query's shuffles.

use anyhow::{Context as _, Result, ensure};
use xtask::footprint;
use xtask::peer::Peer;
use xtask::settings::Settings;
use xtask::tpch::{QUERIES, Tpch};

use super::daemons::Daemons;
use super::server::Server;
use crate::interop::case::Context;
use crate::interop::celeborn::job::Client;
use crate::interop::celeborn::single::HARD_SPLITS;
use crate::interop::operations::queries::{JOIN, PARTITIONS, Queries, Running, spark_settings};
use crate::interop::spark::application::{Spark, count_files};

const CAPACITY: u64 = 3 << 20;
const SCALE: f64 = 0.1;
/// It shuffles 21 MB at that scale.
const LARGE: u32 = 9;

pub fn some_queries(context: &Context, store: &mut dyn Server) -> Result<()> {
    run(context, store, &[])
}

pub fn all_queries(context: &Context, store: &mut dyn Server) -> Result<()> {
    run(context, store, &Vec::from_iter(1..=QUERIES))
}

fn run(context: &Context, store: &mut dyn Server, further: &[u32]) -> Result<()> {
    let sandbox = &context.sandbox;
    // A worker learns what to delete from the reply to its heartbeat.
    let settings = Settings::new().with("celeborn.worker.heartbeat.timeout", "4s");
    let place = (&*context.binary, sandbox);
    let daemons = Daemons::start(place, &store.access(), &settings, Some(CAPACITY))?;
    let client = Client::V0_5.documented_settings(&[daemons.master.address("master")?])?;
    let spark = Spark::install(sandbox, Peer::SPARK_3_5)?;
    let application = spark.launch("local[2]", &spark_settings().and(&client))?;
    let mut queries = Queries::new(sandbox, application, Tpch::at_scale(SCALE)?)?;

    let ((), peak) = footprint::peak_during(sandbox, &daemons.disk, || {
        outgrow_the_disk(&mut queries, &daemons, store)?;
        for &query in further {
            queries.run(query, PARTITIONS)?;
        }
        ask_only_for_hdfs(&mut queries).context("a client that asks only for HDFS")
    })?;
    ensure!(
        (1..=CAPACITY).contains(&peak.bytes),
        "a directory with a capacity of {CAPACITY} bytes held {peak:?}"
    );
    require_carried(&queries, &daemons)?;

    queries.application.driver.finish()?;
    sandbox.wait_until("the store to be empty", || {
        Ok(store.shuffle_data()?.is_empty())
    })
}

/// The first query, during which a store that can fail over does so.
fn outgrow_the_disk(
    queries: &mut Queries,
    daemons: &Daemons,
    store: &mut dyn Server,
) -> Result<()> {
    let (mut written_before, mut most_held, mut most_stored) = (0, 0, 0);
    let operation = |running: &Running| {
        running.wait_until("a spill", || Ok(daemons.store_bytes("write")? > CAPACITY))?;
        running.paused(|| {
            store.fail_over()?;
            written_before = daemons.store_bytes("write")?;
            Ok(())
        })?;
        let held = running.wait_until("five times the disk to be held", || {
            most_held = most_held.max(daemons.worker.metric("ActiveShuffleSize")?);
            if most_held >= 5 * CAPACITY {
                most_stored = most_stored.max(store.shuffle_bytes()?);
            }
            Ok(most_stored >= 4 * CAPACITY)
        });
        held.with_context(|| format!("{most_held} bytes were held, {most_stored} in the store"))
    };
    queries.beside(operation, |queries, _| {
        queries.run(LARGE, PARTITIONS).map(drop)
    })?;

    let (written, read) = (daemons.store_bytes("write")?, daemons.store_bytes("read")?);
    ensure!(
        written > written_before && read >= 4 * CAPACITY,
        "the worker read {read} bytes from the store, and wrote {written}, \
         {written_before} of them before any failover"
    );
    Ok(())
}

/// Version 0.5 has no name for S3. Whichever store the worker has, it serves such a client.
fn ask_only_for_hdfs(queries: &mut Queries) -> Result<()> {
    let settings = Settings::new().with("spark.celeborn.storage.availableTypes", "HDFS");
    queries.application.driver.call("renew", &settings)?;
    queries.open(queries.tpch.clone())?;
    queries.run(JOIN, PARTITIONS).map(drop)
}

/// Everything went through the worker, which never sent a push away.
fn require_carried(queries: &Queries, daemons: &Daemons) -> Result<()> {
    let (worker, written, fetched) = (&daemons.worker, queries.written, queries.fetched);
    let (received, sent) = (worker.metric("receivedBytes")?, worker.metric("sentBytes")?);
    ensure!(
        fetched > 0 && received >= written && sent >= fetched,
        "the worker received {received} bytes and sent {sent}, \
         where Spark wrote {written} and fetched {fetched}"
    );
    let splits = worker.metric(HARD_SPLITS)?;
    ensure!(splits == 0, "{splits} pushes got a hard split");
    let own = count_files(queries.sandbox, "shuffle_");
    ensure!(own == 0, "Spark wrote {own} shuffle files of its own");
    Ok(())
}
