//! Flink's batch jobs on a master with three workers.

use std::fs;

use anyhow::{Context as _, Result, ensure};
use xtask::settings::Settings;

use super::session::{Client, Mode, PARALLELISM, PAYLOAD, SUBPARTITIONS, Session};
use super::{endpoints, restart_workers, total};
use crate::interop::case::Context;
use crate::interop::celeborn::cluster::Cluster;

/// Each kind, with the number of its producers.
const JOBS: [(&str, u64); 4] = [
    ("join", 2 * PARALLELISM),
    ("broadcast", 2 * PARALLELISM),
    ("skew", PARALLELISM),
    ("rescale", PARALLELISM),
];
const WRITTEN: &str = "LocalFlushSize";
const SENT: &str = "sentBytes";
const STREAMS: &str = "OpenStreamSuccessCount";

struct Run<'a> {
    cluster: Cluster<'a>,
    flink: Session,
}

/// What the workers saw of one job.
struct Reads {
    streams: u64,
    /// One for each pair of a producer and a consumer.
    channels: u64,
}

impl<'a> Run<'a> {
    fn start(context: &'a Context, client: &Client, settings: &Settings) -> Result<Self> {
        let cluster = Cluster::start(context, &Settings::new())?;
        let settings = endpoints(&cluster)?.and(settings);
        let flink = Session::start(&context.sandbox, client, &settings)?;
        Ok(Self { cluster, flink })
    }

    /// Runs a job in which no task may fail, with `fault` between its write and its read.
    fn job(
        &mut self,
        (kind, producers): (&str, u64),
        fault: fn(&mut Cluster) -> Result<()>,
    ) -> Result<Reads> {
        let before = total(&self.cluster, WRITTEN)?;
        self.flink.write(kind)?;
        let written = total(&self.cluster, WRITTEN)? - before;
        ensure!(written >= PAYLOAD, "the workers wrote {written} bytes");
        fault(&mut self.cluster)?;

        let before = (total(&self.cluster, SENT)?, total(&self.cluster, STREAMS)?);
        let reply = self.flink.read()?;
        let sent = total(&self.cluster, SENT)? - before.0;
        ensure!(sent >= PAYLOAD, "the workers sent {sent} bytes");
        let consumers = reply.number("consumers")?;
        reply.require(&[
            ("producersStarted", producers),
            ("consumersStarted", consumers),
        ])?;
        ensure!(
            (2..SUBPARTITIONS / 2).contains(&consumers),
            "{consumers} consumers do not read ranges of {SUBPARTITIONS} subpartitions"
        );
        Ok(Reads {
            streams: total(&self.cluster, STREAMS)? - before.1,
            channels: producers * consumers,
        })
    }

    fn finish(self) -> Result<()> {
        self.flink.finish()
    }
}

pub fn plain(context: &Context, client: &Client) -> Result<()> {
    unsplit(Run::start(context, client, &Settings::new())?, &JOBS)
}

/// Stands for outputs of gigabytes under default settings.
pub fn large_outputs(context: &Context, client: &Client) -> Result<()> {
    unsplit(Run::start(context, client, &low_threshold())?, &JOBS[..1])
}

fn unsplit(mut run: Run, jobs: &[(&'static str, u64)]) -> Result<()> {
    for &job @ (kind, _) in jobs {
        let Reads { streams, channels } = run.job(job, |_| Ok(())).context(kind)?;
        ensure!(
            streams == channels,
            "{kind}: {streams} streams for {channels} channels"
        );
    }
    run.finish()
}

/// A file is split only between regions, and a blocking region is as large as this memory.
fn low_threshold() -> Settings {
    Settings::new()
        .with("celeborn.client.shuffle.partitionSplit.threshold", "1m")
        .with("celeborn.client.flink.resultPartition.memory", "2m")
}

pub fn splits(context: &Context, client: &Client) -> Result<()> {
    let mut settings = low_threshold().with("celeborn.client.shuffle.partitionSplit.mode", "HARD");
    if matches!(client.mode, Mode::Hybrid) {
        // The reader waits for a next file on the network thread of the last one, so it hangs if
        // they share that, as it does with stock workers. These give each file a thread of its own.
        settings = settings
            .with("celeborn.data.io.numConnectionsPerPeer", 100_000)
            .with("celeborn.data.io.clientThreads", 1024);
    }
    let mut run = Run::start(context, client, &settings)?;
    for job @ (kind, _) in JOBS {
        let Reads { streams, channels } = run.job(job, |_| Ok(())).context(kind)?;
        ensure!(
            streams >= 2 * channels,
            "{kind}: too few splits, with {streams} streams for {channels} channels"
        );
    }
    run.finish()
}

pub fn restart(context: &Context, client: &Client) -> Result<()> {
    let mut run = Run::start(context, client, &Settings::new())?;
    for job @ (kind, _) in JOBS {
        run.job(job, |cluster| restart_workers(cluster, || Ok(())))
            .context(kind)?;
    }
    run.finish()
}

pub fn data_lost(context: &Context, client: &Client) -> Result<()> {
    let mut run = Run::start(context, client, &Settings::new())?;
    let producers = run.flink.write("skew")?;
    let workers = 0..run.cluster.workers.len();
    restart_workers(&mut run.cluster, || {
        let files = |number| context.sandbox.files_in(format!("worker-{number}/data"));
        Ok(workers.flat_map(files).try_for_each(fs::remove_file)?)
    })?;
    let reply = run.flink.read()?;
    ensure!(
        reply.number("producersStarted")? >= 2 * producers,
        "a producer whose data was lost did not run again: {reply:?}"
    );
    run.finish()
}
