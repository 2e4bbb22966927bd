//! The pages of a master and its three workers, while Spark runs on them.

use std::collections::BTreeMap;
use std::fs::{self, File};

use anyhow::{Context as _, Result, ensure};
use rustix::fs::{FallocateFlags, fallocate, statvfs};
use xtask::croupier::get_json;
use xtask::remote::{Launch, Node};
use xtask::settings::Settings;

use super::browser::Browser;
use super::page::{self, await_no_problem, await_problem};
use crate::interop::case::Context;
use crate::interop::celeborn::cluster::{Cluster, small_files};
use crate::interop::celeborn::job::{Client, Phase};
use crate::interop::operations::disk::Disk;

/// By application.
type Stored = BTreeMap<String, u64>;

pub fn run(context: &Context) -> Result<()> {
    let sandbox = &context.sandbox;
    let _disk = Disk::mount(&sandbox.directory("worker-0/data")?)?;
    let settings = Settings::new()
        // The default, since fresh figures must not depend on frequent heartbeats.
        .with("celeborn.worker.heartbeat.timeout", "120s")
        .with("celeborn.quota.user.diskBytesWritten", "100m");
    let cluster = Cluster::start(context, &settings)?;
    let as_user = |name| {
        // This client takes its identity from the JVM's properties only.
        let option = format!("-Dceleborn.quota.identity.user-specific.userName={name}");
        let settings = Settings::new().with("spark.driver.extraJavaOptions", option);
        cluster.submit(&Client::V0_5, &settings)
    };
    let (mut large, mut small) = (as_user("ann")?, as_user("bob")?);
    let browser = &Browser::start(sandbox)?;
    open(browser, &cluster.master, "master")?;
    await_no_problem(browser)?;
    browser.wait_for("#cluster", "3 of 3 available")?;

    let workload = large.write_rows(4000)?;
    small.shuffle_through(Phase::Fetch, || {
        let stored = await_equal_figures(browser, &cluster)?;
        let most = stored.values().max().context("nothing is stored")?;
        ensure!(
            stored.len() == 2 && *most >= 2 * workload.written,
            "Spark wrote {} bytes twice, and the workers hold {stored:?}",
            workload.written
        );
        println!("stored bytes, on the master's page and on the workers: {stored:?}");
        check_master(browser)?;
        no_available_worker(browser, &cluster)?;
        full_disk(browser, &cluster)?;
        lone_worker(browser, context)
    })?;
    large.read(&workload)?;

    open(browser, &cluster.master, "master")?;
    large.finish()?;
    browser.wait_for("#by-bytes tbody tr:first-child .tag", "ended")?;
    browser.wait_for("#cluster", "1 running")?;
    browser.screenshot("master-after-an-end")?;
    browser.require_quiet_console()?;
    small.finish()
}

fn open(browser: &Browser, node: &Node, role: &str) -> Result<()> {
    page::open(browser, node.address("http")?, role)
}

fn await_equal_figures(browser: &Browser, cluster: &Cluster) -> Result<Stored> {
    let shown = "Object.fromEntries([...document.querySelectorAll('#by-stored tbody tr')].map(row => \
        [row.cells[0].textContent, Number(row.querySelector('.stored data').value)]))";
    let what = "the master's page to show what the workers store";
    cluster.sandbox.wait_for(what, || {
        let mut own = Stored::new();
        for worker in &cluster.workers {
            let status = get_json(&format!("http://{}/status/json", worker.address("http")?))?;
            let applications = status["applications"]["by_stored"].as_array();
            for one in applications.context("no ranking")? {
                let id = one["id"].as_str().context("no id")?;
                *own.entry(id.to_owned()).or_default() +=
                    one["stored_bytes"].as_u64().context("no size")?;
            }
        }
        let shown: Stored = serde_json::from_value(browser.evaluate(shown)?)?;
        Ok((shown == own).then_some(own))
    })
}

fn check_master(browser: &Browser) -> Result<()> {
    browser.wait_for("#users tbody tr:first-child", "default/ann")?;
    browser.wait_for("#users tbody tr:last-child", "default/bob")?;
    browser.wait_for("#by-stored tbody tr:first-child", "% of the user’s 100 MiB")?;
    browser.wait_for("#quotas tbody tr:first-child", "user default/ann")?;
    browser.wait_for("#by-bytes tbody tr:first-child", "MiB")?;
    for line in ["#throughput path.series-0", "#throughput path.series-1"] {
        browser.wait_until(&format!(
            "document.querySelector('{line}').getBBox().height > 0"
        ))?;
    }
    page::check_layout(browser, "master")?;
    page::keep_selected(browser, "#workers tbody", || Ok(()))
}

/// Drains every worker, which the master's page and their own have to say.
fn no_available_worker(browser: &Browser, cluster: &Cluster) -> Result<()> {
    let order_all = |arguments: &[&str], code| {
        cluster.workers.iter().try_for_each(|worker| {
            let found = worker.control(cluster.sandbox, arguments)?;
            ensure!(found == Some(code), "{arguments:?} ended with {found:?}");
            Ok(())
        })
    };
    // That code says that applications still hold the worker.
    let held = 3;
    order_all(&["drain"], held)?;
    await_problem(browser, "no available worker")?;
    browser.screenshot("master-without-workers")?;
    order_all(&["drain", "--cancel"], 0)?;
    await_no_problem(browser)?;

    open(browser, &cluster.workers[1], "worker")?;
    await_no_problem(browser)?;
    order_all(&["drain"], held)?;
    await_problem(browser, "draining")?;
    page::check_layout(browser, "worker")?;
    order_all(&["drain", "--cancel"], 0)?;
    await_no_problem(browser)
}

fn full_disk(browser: &Browser, cluster: &Cluster) -> Result<()> {
    open(browser, &cluster.workers[0], "worker")?;
    await_no_problem(browser)?;
    let path = cluster.sandbox.path().join("worker-0/data/ballast");
    let (ballast, space) = (File::create(&path)?, statvfs(&path)?);
    // What is left is less than the worker keeps free.
    let bytes = space.f_bavail * space.f_frsize - (8 << 20);
    fallocate(ballast, FallocateFlags::empty(), 0, bytes)?;
    await_problem(browser, "disks full")?;
    browser.wait_until("document.querySelector('#disks .used data')?.value > 2 ** 34")?;
    browser.wait_until("document.querySelector('#disks .free data')?.value < 2 ** 24")?;
    browser.screenshot("worker-full")?;
    fs::remove_file(path)?;
    await_no_problem(browser)
}

/// A worker that starts before its master, and later with one of two copies of its state damaged.
fn lone_worker(browser: &Browser, context: &Context) -> Result<()> {
    let sandbox = &context.sandbox;
    let mut master =
        Launch::master_at(&context.binary, sandbox, "late-master", 0).start(sandbox)?;
    let masters = [master.address("master")?];
    master.stop()?;
    let copy = sandbox.directory("lone/copy")?;
    let mut worker = Launch::worker(&context.binary, sandbox, "lone", &masters)?
        .with_settings(&small_files())
        .with_state_copy(&copy)
        .start(sandbox)?;
    open(browser, &worker, "worker")?;
    await_problem(browser, "no master")?;
    master.start_again(sandbox)?;
    await_no_problem(browser)?;

    worker.stop()?;
    fs::write(copy.join("state.log"), "overwritten")?;
    worker.start_again(sandbox)?;
    open(browser, &worker, "worker")?;
    await_problem(browser, "state damaged")?;
    browser.wait_for("#disks tr", &format!("{}statedamaged", copy.display()))?;
    page::check_layout(browser, "worker-damaged")?;
    // The copy has been rebuilt, which the next start finds.
    worker.stop()?;
    worker.start_again(sandbox)?;
    open(browser, &worker, "worker")?;
    await_no_problem(browser)?;
    // Its last page would go on asking a worker that has gone.
    browser.open("about:blank")
}
