//! The alert rules and the dashboard's queries: as `promtool` judges them, and as Prometheus
//! evaluates them on a cluster.

use std::fs;
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};
use xtask::sandbox::Sandbox;
use xtask::settings::Settings;

use super::prometheus::Prometheus;
use crate::interop::case::Context;
use crate::interop::celeborn::cluster::{Cluster, WORKERS};
use crate::interop::celeborn::job::{Client, Phase};

/// The daemon of this row is idle, so its latencies are not numbers.
const IDLE_ROW: &str = "Node-local shuffle";
/// These follow the machine's own disk and load.
const OF_THE_MACHINE: [&str; 3] = [
    "CroupierClusterSpaceLow",
    "CroupierDiskSpaceLow",
    "CroupierDiskSlow",
];

struct Query {
    row: String,
    text: String,
}

/// With the values that Grafana would give its variables.
fn dashboard_queries() -> Result<Vec<Query>> {
    let path = xtask::repository().join("deploy/monitoring/dashboard.json");
    let dashboard: Value = serde_json::from_slice(&fs::read(path)?)?;
    let (mut row, mut queries) = ("", Vec::new());
    for panel in dashboard["panels"].as_array().context("no panels")? {
        if panel["type"] == "row" {
            row = panel["title"].as_str().context("a row has no title")?;
        }
        for target in panel["targets"].as_array().into_iter().flatten() {
            let text = target["expr"].as_str().context("a target has no query")?;
            queries.push(Query {
                row: row.to_owned(),
                text: (text.replace("$__rate_interval", "10m")).replace("$instance", ".*"),
            });
        }
    }
    ensure!(!queries.is_empty(), "the dashboard has no queries");
    Ok(queries)
}

pub fn check(context: &Context) -> Result<()> {
    let as_rule = |(number, query): (usize, Query)| json!({"record": format!("query_{number}"), "expr": query.text});
    let rules = Vec::from_iter(dashboard_queries()?.into_iter().enumerate().map(as_rule));
    let queries = context.sandbox.path().join("queries.json");
    fs::write(
        &queries,
        json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string(),
    )?;

    let tests = xtask::repository().join("deploy/monitoring/alerts.test.yml");
    for (verb, file) in [("check", queries), ("test", tests)] {
        let mut promtool = Command::new("promtool");
        context
            .sandbox
            .run("promtool", promtool.args([verb, "rules"]).arg(file))?;
    }
    Ok(())
}

/// A job fills its user's quota. Then a worker dies, the others' disks fill, and the master dies.
pub fn on_a_cluster(context: &Context) -> Result<()> {
    let sandbox = &context.sandbox;
    let settings = Settings::new()
        .with("celeborn.worker.heartbeat.timeout", "30s")
        .with("celeborn.quota.user.diskBytesWritten", "10m");
    let mut cluster = Cluster::start(context, &settings)?;
    let serve = context.serve()?.start(sandbox)?;
    let mut prometheus = Prometheus::start(sandbox)?;
    prometheus.scrape("serve", serve.http_address())?;
    prometheus.scrape("master", cluster.master.address("http")?)?;
    for (number, worker) in cluster.workers.iter().enumerate() {
        prometheus.scrape(&format!("worker-{number}"), worker.address("http")?)?;
    }
    prometheus.await_data(&format!("sum(up) == {}", 2 * (WORKERS + 1) + 1))?;
    await_alerts(sandbox, &prometheus, &[])?;

    let mut job = cluster.submit(&Client::V0_5, &Settings::new())?;
    job.shuffle_through(Phase::Fetch, || {
        require_true_figures(&prometheus)?;
        await_alerts(sandbox, &prometheus, &["CroupierQuotaReached"])?;
        await_every_panel(sandbox, &prometheus)
    })?;
    job.finish()?;
    await_alerts(sandbox, &prometheus, &[])?;

    cluster.workers[0].kill()?;
    let mut alerts = vec!["CroupierDown", "CroupierWorkerLost"];
    await_alerts(sandbox, &prometheus, &alerts)?;

    let no_room = Settings::new().with("celeborn.worker.storage.disk.reserve.size", "1000t");
    for (number, worker) in cluster.workers.iter_mut().enumerate().skip(1) {
        worker.kill()?;
        worker.launch = worker.launch.clone().with_settings(&no_room);
        worker.start_again(sandbox)?;
        prometheus.scrape(&format!("worker-{number}"), worker.address("http")?)?;
    }
    alerts.extend([
        "CroupierClusterSpaceLow",
        "CroupierDiskSpaceLow",
        "CroupierNoWorkerAvailable",
    ]);
    await_alerts(sandbox, &prometheus, &alerts)?;

    cluster.master.kill()?;
    await_alerts(
        sandbox,
        &prometheus,
        &["CroupierDown", "CroupierWorkerHasNoMaster"],
    )
}

/// The job has stored two copies of 6 MB, and both routes of both roles agree on that.
fn require_true_figures(prometheus: &Prometheus) -> Result<()> {
    prometheus.await_data("ClusterStoredBytes > 12e6 < 13e6")?;
    for same in [
        "ActiveShuffleSize",
        "ClusterUserBytes",
        "diskBytesWritten",
        r#"QuotaUsed{resource="bytes"}"#,
        r#"metrics_ActiveShuffleSize_Value{role="Master"}"#,
        r#"metrics_ActiveShuffleSize_Value{role="Worker"}"#,
        r#"metrics_diskBytesWritten_Value{role="Master",tenantId="default",name="default"}"#,
    ] {
        prometheus.await_data(&format!("sum({same}) == sum(ClusterStoredBytes)"))?;
    }
    prometheus.await_data(&format!("metrics_AvailableWorkerCount_Value == {WORKERS}"))?;
    // Celeborn's dashboard makes its list of instances from this.
    prometheus.await_data(&format!(
        "count(metrics_JVMCPUTime_Value > 0) == {WORKERS} + 1"
    ))
}

fn await_every_panel(sandbox: &Sandbox, prometheus: &Prometheus) -> Result<()> {
    dashboard_queries()?
        .iter()
        .try_for_each(|Query { row, text }| {
            let is_data = |value: &f64| value.is_finite() || row == IDLE_ROW;
            sandbox.wait_until(text, || Ok(prometheus.values(text)?.iter().any(is_data)))
        })
}

/// Waits until every rule evaluates, and just the `wanted` alerts are pending or firing.
fn await_alerts(sandbox: &Sandbox, prometheus: &Prometheus, wanted: &[&str]) -> Result<()> {
    let mut found = Default::default();
    let outcome = sandbox.wait_until(&format!("the alerts {wanted:?}"), || {
        let rules = prometheus.rules()?;
        let broken = rules.iter().find(|rule| rule["health"] == "err");
        ensure!(broken.is_none(), "a rule does not evaluate: {broken:?}");
        found = prometheus.alerts()?;
        let is_allowed =
            |name: &String| wanted.contains(&&**name) || OF_THE_MACHINE.contains(&&**name);
        Ok(!rules.is_empty()
            && rules.iter().all(|rule| rule["health"] == "ok")
            && wanted.iter().all(|&name| found.contains(name))
            && found.iter().all(is_allowed))
    });
    outcome.with_context(|| format!("the alerts are {found:?}"))
}
