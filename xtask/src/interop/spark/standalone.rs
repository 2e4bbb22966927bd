//! A job on a real Master and Worker, through restarts of the service and the clean-up after it.

use std::fs;
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use xtask::croupier::Croupier;
use xtask::peer::Peer;
use xtask::process::Process;
use xtask::sandbox::Sandbox;
use xtask::settings::Settings;

use super::application::{Application, OTHER_HOST, Spark, Workload, count_files};
use super::{BYTES_SERVED, await_no_executors};
use crate::interop::case::Context;

const REDUCE_TASKS: usize = 4;
const MAP_TASKS: usize = 6;

pub fn restarts_and_cleanup(context: &Context, peer: Peer) -> Result<()> {
    run(context, peer, false)
}

pub fn with_the_workers_page(context: &Context, peer: Peer) -> Result<()> {
    run(context, peer, true)
}

fn run(context: &Context, peer: Peer, reads_pages: bool) -> Result<()> {
    let sandbox = &context.sandbox;
    let spark = Spark::install(sandbox, peer)?;
    let mut master = start_master(sandbox, &spark, "")?;
    let master_url = master.wait_for_line("Starting Spark master at ")?;
    let start_worker =
        |host, cores| start_worker(sandbox, &spark, &master_url, host, cores, "work");
    let mut worker = start_worker("127.0.0.1", "1")?;
    let mut settings = Settings::new().with("croupier.cleanup.interval", "1s");
    if reads_pages {
        settings = settings
            .with("croupier.standalone.masterUrls", web_address(&mut master)?)
            .with("croupier.standalone.workerUrls", web_address(&mut worker)?);
    }
    let mut croupier = context.serve()?.with_settings(&settings).start(sandbox)?;

    let settings = Settings::new()
        // A task then fetches each block as it gets to it, and not all at its start.
        .with("spark.reducer.maxReqsInFlight", 1)
        .with("spark.reducer.maxBlocksInFlightPerAddress", 1)
        .with("spark.cores.max", 1);
    let mut application = spark.submit(&master_url, croupier.address().port(), &settings)?;
    let gates = Settings::new().with("reduceGates", sandbox.directory("gates")?.display());
    let shuffle = application.shuffle("gated", 400, gates)?;

    // Only the service deletes a dead executor's checksum files.
    ensure!(count_files(sandbox, ".checksum.") == MAP_TASKS);
    // With more free cores, the other host gets the next executor, which then has to fetch.
    let mut other_worker = start_worker(OTHER_HOST, "2")?;
    other_worker.wait_for_line("Successfully registered with master")?;
    application.kill_executor()?;
    sandbox.wait_until("the executor's exit to be noticed", || {
        Ok(count_files(sandbox, ".checksum.") == 0)
    })?;

    ensure!(croupier.metric("standalonePollFailures")? == 0);

    reduce_through_restarts(sandbox, &mut application, &shuffle, &mut croupier)?;

    // With the Workers killed the directories stay, so only the Master or the driver can tell of the end.
    drop((worker, other_worker));
    ensure!(croupier.metric("registeredExecutorsSize")? == 2);
    ensure!(count_files(sandbox, ".data") == MAP_TASKS);
    application.driver.finish()?;
    await_no_executors(sandbox, &croupier)?;
    let sign = match reads_pages {
        true => "applicationsFinishedAtMaster",
        false => "applicationsWithoutDriver",
    };
    sandbox.wait_until(sign, || Ok(croupier.metric(sign)? == 1))?;
    sandbox.wait_until("its files to be deleted", || {
        Ok(count_files(sandbox, "shuffle_") == 0)
    })
}

/// Two runs under one id, each with a Master and a Worker that know nothing of the other.
pub fn same_id(context: &Context, peer: Peer) -> Result<()> {
    let sandbox = &context.sandbox;
    let spark = Spark::install(sandbox, peer)?;
    let croupier = context.serve()?.start(sandbox)?;
    let submit = |work_dir| -> Result<_> {
        let option = "-Dspark.master.useAppNameAsAppId.enabled=true";
        let mut master = start_master(sandbox, &spark, option)?;
        let url = master.wait_for_line("Starting Spark master at ")?;
        let worker = start_worker(sandbox, &spark, &url, "127.0.0.1", "1", work_dir)?;
        let application = spark.submit(&url, croupier.address().port(), &Settings::new())?;
        Ok((master, worker, application))
    };
    let (_master, worker, mut first) = submit("first")?;
    first.shuffle("rows", 100, Settings::new())?;
    drop(worker);
    first.await_executors(0)?;

    let (_master, _worker, mut second) = submit("second")?;
    sandbox.wait_until("the second run's executor to be refused", || {
        Ok(count_logged(sandbox, "second", "another run with the id")? > 0)
    })?;
    first.driver.finish()?;
    let shuffle = second.shuffle("rows", 150, Settings::new())?;
    // The next executor has to ask the service where the files are.
    second.kill_executor()?;
    second.read_host_locally(&shuffle, &croupier)?;
    second.driver.finish()
}

/// How often executors have logged `text`.
fn count_logged(sandbox: &Sandbox, work_dir: &str, text: &str) -> Result<usize> {
    let files = sandbox.files_in(work_dir).into_iter();
    let logs = files.filter(|path| path.ends_with("stderr"));
    logs.map(|log| Ok(fs::read_to_string(log)?.matches(text).count()))
        .sum()
}

/// Takes the service down in the middle of each reduce task, until that task has found it gone.
fn reduce_through_restarts(
    sandbox: &Sandbox,
    application: &mut Application,
    shuffle: &Workload,
    croupier: &mut Croupier,
) -> Result<()> {
    let gates = sandbox.directory("gates")?;
    let retries = || count_logged(sandbox, "work", "Retrying fetch");
    application.start_consuming(shuffle)?;
    for task in 0..REDUCE_TASKS {
        sandbox.wait_until(&format!("reduce task {task}"), || {
            Ok(gates.join(format!("reached-{task}")).exists())
        })?;
        ensure!(croupier.metric(BYTES_SERVED)? > 0);
        let earlier = retries()?;
        if task % 2 == 0 {
            croupier.kill()?;
        } else {
            croupier.stop()?;
        }
        fs::write(gates.join(format!("open-{task}")), "")?;
        sandbox.wait_until("a fetch to fail", || Ok(retries()? > earlier))?;
        croupier.start_again(sandbox)?;
    }
    let totals = application.finish_consuming()?;
    totals.require(&[("localBytes", 0), ("remoteBytes", shuffle.written)])
}

fn start_master(sandbox: &Sandbox, spark: &Spark, java_options: &str) -> Result<Process> {
    let mut command = daemon(spark, "master.Master", "127.0.0.1")?;
    let java_options = format!("-Dspark.master.rest.enabled=false {java_options}");
    sandbox.spawn(
        "master",
        command.env("SPARK_DAEMON_JAVA_OPTS", java_options),
    )
}

fn start_worker(
    sandbox: &Sandbox,
    spark: &Spark,
    master_url: &str,
    host: &str,
    cores: &str,
    work_dir: &str,
) -> Result<Process> {
    let mut command = daemon(spark, "worker.Worker", host)?;
    command
        .args(["--cores", cores, "--memory", "512m"])
        .args(["--work-dir", work_dir, master_url]);
    sandbox.spawn("worker", &mut command)
}

fn daemon(spark: &Spark, class: &str, host: &str) -> Result<Command> {
    let mut command = spark.command("spark-class")?;
    command
        .arg(format!("org.apache.spark.deploy.{class}"))
        .args(["--host", host, "--port", "0", "--webui-port", "0"]);
    Ok(command)
}

fn web_address(daemon: &mut Process) -> Result<String> {
    daemon.wait_for_line("and started at ").context("no web UI")
}
