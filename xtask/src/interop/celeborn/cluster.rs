//! A master with three workers, and the job that runs on it with authentication and TLS.

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use xtask::croupier::get_json;
use xtask::remote::{Launch, Node};
use xtask::sandbox::Sandbox;
use xtask::settings::Settings;

use super::job::{Client, Job, REPLICATE};
use super::security::Security;
use crate::interop::case::Context;

pub const PUSHES: &str = "PrimaryPushDataTime";
pub const REPLICAS: &str = "ReplicaPushDataTime";
pub const CHUNKS_FETCHED: &str = "FetchLocalChunkTime";
pub const OFFERS: &str = "OfferSlotsTime";
pub const WORKERS: u64 = 3;

/// Gives a partition of a megabyte many chunks, and lets it lie on a nearly full disk.
pub fn small_files() -> Settings {
    Settings::new()
        .with("celeborn.shuffle.chunk.size", "64k")
        .with("celeborn.worker.flusher.buffer.size", "64k")
        .with("celeborn.worker.storage.disk.reserve.size", "100m")
}

/// A heartbeat every second. The master still waits its usual time for one.
pub fn eager_worker() -> Settings {
    small_files().with("celeborn.worker.heartbeat.timeout", "4s")
}

/// Runs `action`, and requires each of these metrics of `node` to have risen.
pub fn require_rise(
    node: &Node,
    metrics: &[&str],
    action: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let before: Vec<_> = metrics.iter().map(|name| node.metric(name)).collect();
    action()?;
    for (name, before) in metrics.iter().zip(before) {
        ensure!(node.metric(name)? > before?, "{name} did not rise");
    }
    Ok(())
}

pub fn start_worker(
    context: &Context,
    number: u64,
    masters: &[SocketAddr],
    settings: &Settings,
) -> Result<Node> {
    let name = format!("worker-{number}");
    Launch::worker(&context.binary, &context.sandbox, &name, masters)?
        .with_settings(&eager_worker().and(settings))
        .start(&context.sandbox)
}

/// The rest of one worker's turn in a rolling restart, as `docs/remote-cluster.md` describes it,
/// once it has been sent SIGTERM.
pub fn finish_restart(sandbox: &Sandbox, worker: &mut Node) -> Result<()> {
    worker.process.finish()?;
    worker.start_again(sandbox)?;
    worker.await_ready(sandbox)
}

pub struct Cluster<'a> {
    pub sandbox: &'a Sandbox,
    pub master: Node,
    pub workers: Vec<Node>,
}

impl<'a> Cluster<'a> {
    pub fn start(context: &'a Context, settings: &Settings) -> Result<Self> {
        let sandbox = &context.sandbox;
        let master = Launch::master(&context.binary, sandbox)
            .with_settings(settings)
            .start(sandbox)?;
        let address = master.address_for_workers()?;
        let workers =
            (0..WORKERS).map(|number| start_worker(context, number, &[address], settings));
        let cluster = Self {
            sandbox,
            master,
            workers: workers.collect::<Result<_>>()?,
        };
        cluster.await_available(WORKERS)?;
        Ok(cluster)
    }

    /// Starts a job that keeps two copies of everything.
    pub fn submit(&self, client: &Client, settings: &Settings) -> Result<Job<'a>> {
        let settings = settings.clone().with(REPLICATE, true);
        Job::start(
            self.sandbox,
            client,
            &[self.master.address("master")?],
            &settings,
        )
    }

    /// Waits until the master hands out slots on exactly `count` workers.
    pub fn await_available(&self, count: u64) -> Result<()> {
        self.sandbox
            .wait_until(&format!("{count} available workers"), || {
                Ok(self.master.metric("AvailableWorkerCount")? == count)
            })
    }

    /// Waits for the next heartbeat of every worker. Traffic brings one forward, and its reply says
    /// what to delete. After it, an application that ends keeps its files for a whole interval.
    pub fn await_heartbeats(&self) -> Result<()> {
        let url = format!("http://{}/status/json", self.master.address("http")?);
        let started = Instant::now();
        self.sandbox.wait_until("a heartbeat of every worker", || {
            let waited = started.elapsed().as_secs();
            let status = get_json(&url)?;
            let workers = status["workers"].as_array().context("no list of workers")?;
            Ok(workers.iter().all(|worker| {
                (worker["seconds_since_heartbeat"].as_u64()).is_some_and(|age| age < waited)
            }))
        })
    }
}

pub fn secure(context: &Context, client: &Client) -> Result<()> {
    let security = Security::encrypted(&context.sandbox)?;
    let cluster = Cluster::start(context, &security.servers)?;
    let mut job = cluster.submit(client, &security.spark)?;
    job.shuffle()?;
    for worker in &cluster.workers {
        for metric in [PUSHES, REPLICAS, CHUNKS_FETCHED] {
            ensure!(worker.metric(metric)? > 0, "a worker's {metric} is 0");
        }
    }

    // Otherwise the job above would pass on a cluster that checks nothing.
    let unauthenticated = Settings::new()
        .with("spark.celeborn.auth.enabled", false)
        .with("spark.celeborn.masterClient.maxRetries", 1);
    job.renew(&unauthenticated)?;
    require_rise(&cluster.master, &["securityRefusals"], || {
        ensure!(
            job.write().is_err(),
            "a client got in without authenticating"
        );
        Ok(())
    })?;
    job.finish()
}
