//! Jobs on one `croupier worker` with its embedded master.

use anyhow::{Context as _, Result, ensure};
use xtask::remote::{Launch, Node};
use xtask::settings::Settings;

use super::cluster::{CHUNKS_FETCHED, PUSHES, require_rise, small_files};
use super::job::{Client, Job};
use crate::interop::case::Context;

const SORTED_FILES: &str = "SortedFiles";
pub const HARD_SPLITS: &str = "WriteDataHardSplitCount";
const REDUCERS: u64 = 4;

pub fn start<'a>(
    context: &'a Context,
    client: &Client,
    settings: &Settings,
) -> Result<(Node, Job<'a>)> {
    let worker = Launch::worker(&context.binary, &context.sandbox, "worker", &[])?
        .with_settings(&small_files())
        .start(&context.sandbox)?;
    let job = Job::start(
        &context.sandbox,
        client,
        &[worker.address("master")?],
        settings,
    )?;
    Ok((worker, job))
}

/// A plain shuffle, then a skewed join in each way of reading a range.
pub fn plain_and_skewed(context: &Context, client: &Client) -> Result<()> {
    let (mut worker, mut job) = start(context, client, &Settings::new())?;
    require_rise(&worker, &[PUSHES, CHUNKS_FETCHED], || job.shuffle())?;
    for mode in ["auto", "gather", "sort"] {
        let setting = Settings::new().with("croupier.worker.rangeRead", mode);
        worker.stop()?;
        worker.launch = worker.launch.with_settings(&setting);
        worker.start_again(&context.sandbox)?;
        require_rise(&worker, &[PUSHES, CHUNKS_FETCHED], || job.skewed_join()).context(mode)?;
        let sorted = worker.metric(SORTED_FILES)?;
        ensure!(
            (sorted > 0) == (mode == "sort"),
            "{mode} sorted {sorted} files"
        );
    }
    job.finish()
}

/// Partitions that outgrow a small threshold and go on in further files.
pub fn splits(context: &Context, client: &Client) -> Result<()> {
    let threshold = Settings::new()
        .with(
            "spark.celeborn.client.shuffle.partitionSplit.threshold",
            "128k",
        )
        .with(
            "spark.celeborn.client.shuffle.batchHandleChangePartition.interval",
            "10ms",
        );
    let (worker, mut job) = start(context, client, &threshold)?;
    for mode in ["SOFT", "HARD"] {
        job.renew(
            &Settings::new().with("spark.celeborn.client.shuffle.partitionSplit.mode", mode),
        )?;
        let counts = || {
            Ok::<_, anyhow::Error>((
                worker.metric("OpenStreamSuccessCount")?,
                worker.metric(HARD_SPLITS)?,
            ))
        };
        let (opened, refused) = counts()?;
        job.shuffle().context(mode)?;
        let after = counts()?;
        let (opened, refused) = (after.0 - opened, after.1 - refused);
        ensure!(opened > REDUCERS, "{mode}: only {opened} files were read");
        ensure!(
            (refused > 0) == (mode == "HARD"),
            "{mode}: {refused} hard splits"
        );
        job.skewed_join().context(mode)?;
    }
    job.finish()
}

/// One row that is larger than any push that a worker holds in memory.
pub fn large_record(context: &Context, client: &Client) -> Result<()> {
    const BYTES: u64 = 80 << 20;
    // The client makes several copies of it.
    let settings = Settings::new().with("spark.driver.memory", "2g");
    let (worker, mut job) = start(context, client, &settings)?;
    let workload = job.write_large_row(BYTES)?;
    job.read(&workload)?;
    for name in ["receivedBytes", "sentBytes"] {
        let bytes = worker.metric(name)?;
        ensure!((BYTES..2 * BYTES).contains(&bytes), "{name} is {bytes}");
    }
    job.finish()
}

/// Reducers that open the worker's files themselves, whole and by range.
pub fn local_reads(context: &Context, client: &Client) -> Result<()> {
    let settings = Settings::new()
        .with("spark.celeborn.client.readLocalShuffleFile.enabled", true)
        // The client's local reader can hang between two batches of chunks, so it gets only one.
        .with("spark.celeborn.client.fetch.maxReqsInFlight", 1000);
    let (worker, mut job) = start(context, client, &settings)?;
    require_rise(&worker, &[PUSHES], || job.shuffle())?;
    require_rise(&worker, &[SORTED_FILES], || job.skewed_join())?;
    let fetched = worker.metric(CHUNKS_FETCHED)?;
    ensure!(fetched == 0, "{fetched} chunks came over the network");
    job.finish()
}
