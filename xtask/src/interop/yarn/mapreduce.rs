//! Hadoop's TeraSort on a real YARN, through Celeborn's MapReduce client.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use xtask::croupier::get_json;
use xtask::java::FAST_START;
use xtask::peer::Peer;
use xtask::remote::{Launch, Node};
use xtask::sandbox::Sandbox;
use xtask::settings::Settings;
use xtask::stock::Stock;

use super::cluster::Cluster;
use super::{OLD, Releases};
use crate::interop::case::{Case, Context, Suite};

const CLIENT_JAR: &str = "celeborn-client-mr-shaded_2.12-0.7.";
const SORT: &str = "org.apache.hadoop.examples.terasort.TeraSort";
const RECORD_BYTES: usize = 100;
const MAPS: usize = 2;
const REDUCERS: usize = 2;
/// It fits a map's sort buffer, and gives each reducer a little more than one full push.
const MAP_BYTES: usize = 70_000_000;
const FULL_PUSH_BYTES: f64 = (32 << 20) as f64;
const BYTES: u64 = (MAPS * MAP_BYTES) as u64;

pub fn case(stock: &Stock) -> Case {
    let stock = stock.clone();
    Case::new("sort", Suite::Full, &[Peer::MAPREDUCE], move |context| {
        sort(context, &stock.client("mr", CLIENT_JAR)?)
    })
}

fn sort(context: &Context, client_jar: &Path) -> Result<()> {
    let sandbox = &context.sandbox;
    let releases = Releases {
        hadoop: Peer::MAPREDUCE,
        ..OLD
    };
    let mut yarn = Cluster::start(context, releases)?;
    let _node = yarn.add_node_manager("127.0.0.1", &hadoop_shuffle_service())?;
    // The defaults would have the clean-up take over five minutes.
    let timeout = Settings::new().with("celeborn.master.heartbeat.application.timeout", "30s");
    let heartbeat = Settings::new().with("celeborn.worker.heartbeat.timeout", "4s");
    let master =
        (Launch::master(&context.binary, sandbox).with_settings(&timeout)).start(sandbox)?;
    let address = master.address("master")?;
    let worker = Launch::worker(&context.binary, sandbox, "worker", &[address])?
        .with_settings(&heartbeat)
        .start(sandbox)?;

    let mut input = vec![0; BYTES as usize];
    // Noise, so that the client's compression does not shrink the pushes.
    fastrand::Rng::with_seed(0).fill(&mut input);
    let (from, to) = (sandbox.directory("input")?, sandbox.path().join("output"));
    for (map, part) in input.chunks(MAP_BYTES).enumerate() {
        fs::write(from.join(format!("part-{map}")), part)?;
    }
    let settings = Settings::documented("flink.md", "## MapReduce")?
        .with("mapreduce.celeborn.master.endpoints", address)
        .and(&job_settings(sandbox, client_jar)?);
    let mut command = yarn.client(SORT)?;
    command.args(settings.assignments().map(|text| format!("-D{text}")));
    sandbox.run("terasort", command.arg(from).arg(&to))?;

    require_carried(&worker)?;
    let stored = || -> u64 {
        let files = sandbox.walk(Path::new("worker/data"));
        files
            .filter_map(|file| Some(file.metadata().ok()?.len()))
            .sum()
    };
    let left = stored();
    ensure!(left >= BYTES, "the job left only {left} bytes to clean up");
    require_sorted(&input, &to)?;
    sandbox.wait_until("the silent application's data to go", || {
        Ok(worker.metric("RegisteredShuffleCount")? == 0 && stored() < 64 << 10)
    })
}

/// MapReduce starts no task on a node without this service, even if it never asks it for data.
fn hadoop_shuffle_service() -> Settings {
    let class = "org.apache.hadoop.mapred.ShuffleHandler";
    Settings::new()
        .with("yarn.nodemanager.aux-services", "mapreduce_shuffle")
        .with(
            "yarn.nodemanager.aux-services.mapreduce_shuffle.class",
            class,
        )
        .with("yarn.nodemanager.pmem-check-enabled", false)
}

/// For a small node with no HDFS and no history server. Nothing is tried twice.
fn job_settings(sandbox: &Sandbox, client_jar: &Path) -> Result<Settings> {
    let jars = Peer::MAPREDUCE.jars()?;
    let flags = format!(
        "{} -Xmx400m --add-opens=java.base/java.lang=ALL-UNNAMED",
        FAST_START.join(" ")
    );
    let mut settings = Settings::new()
        .with("mapreduce.framework.name", "yarn")
        .with("mapreduce.jobhistory.address", "")
        .with(
            "mapreduce.application.classpath",
            format!("{}/*,{}", jars.display(), client_jar.display()),
        )
        .with(
            "yarn.app.mapreduce.am.staging-dir",
            sandbox.directory("staging")?.display(),
        )
        .with("yarn.app.mapreduce.am.resource.mb", 512)
        .with("yarn.app.mapreduce.am.admin-command-opts", &flags)
        .with("mapreduce.am.max-attempts", 1)
        .with("mapreduce.input.fileinputformat.split.minsize", MAP_BYTES)
        // Without HDFS the tasks do not find the other partitioner's samples.
        .with("mapreduce.terasort.simplepartitioner", true)
        .with("mapreduce.job.reduces", REDUCERS);
    for task in ["map", "reduce"] {
        settings = settings
            .with(&format!("mapreduce.{task}.memory.mb"), 512)
            .with(&format!("mapreduce.{task}.java.opts"), &flags)
            .with(&format!("mapreduce.{task}.maxattempts"), 1)
            .with(&format!("mapreduce.{task}.speculative"), false);
    }
    Ok(settings)
}

/// Every byte went in and out of the worker, some in pushes of the client's largest size.
fn require_carried(worker: &Node) -> Result<()> {
    for name in ["receivedBytes", "sentBytes"] {
        let bytes = worker.metric(name)?;
        ensure!(bytes >= BYTES, "{name} is {bytes}, of {BYTES} sorted");
    }
    let pushes = worker.metric("PrimaryPushDataTime")?;
    ensure!(pushes == (2 * MAPS * REDUCERS) as u64, "{pushes} pushes");
    // A chunk ends with the batch that fills it.
    let metrics = get_json(&format!("http://{}/metrics/json", worker.address("http")?))?;
    let chunks = &metrics["FetchChunkTransferSize"];
    ensure!(
        chunks["max"].as_f64() >= Some(FULL_PUSH_BYTES),
        "no chunk held a full push: {chunks}"
    );
    Ok(())
}

fn require_sorted(input: &[u8], directory: &Path) -> Result<()> {
    let mut expected = Vec::from_iter(input.chunks(RECORD_BYTES));
    expected.sort_unstable();
    let mut output = Vec::new();
    for reducer in 0..REDUCERS {
        output.append(&mut fs::read(
            directory.join(format!("part-r-{reducer:05}")),
        )?);
    }
    ensure!(
        output.chunks(RECORD_BYTES).eq(expected),
        "the output, of {} bytes, is not the sorted input",
        output.len()
    );
    Ok(())
}
