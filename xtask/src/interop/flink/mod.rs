//! Map partitions: real Flink with Celeborn's client, and the part of that client that CI can get.

mod jobs;
mod lifecycle;
mod session;

use anyhow::Result;
use xtask::peer::Peer;
use xtask::settings::Settings;
use xtask::stock::Stock;

use super::case::Suite::{Full, Short};
use super::case::{Case, Context};
use super::celeborn::cluster::Cluster;
use session::{Client, Mode};

pub fn cases(stock: Option<&Stock>) -> Vec<Case> {
    let peers = [Peer::CELEBORN_0_5, Peer::SPARK_3_5];
    let mut cases = vec![Case::new("map-partitions", Short, &peers, lifecycle::run)];
    let Some(stock) = stock else {
        return cases;
    };
    for mode in [Mode::Blocking, Mode::Hybrid] {
        let mut add = |name, release: &'static str, body: fn(&Context, &Client) -> Result<()>| {
            let name = format!("{mode:?}-{name}").to_lowercase();
            let stock = stock.clone();
            cases.push(Case::new(
                &name,
                Full,
                &[Peer::FLINK_1_20],
                move |context| body(context, &Client::of(&stock, release, mode)?),
            ));
        };
        add("jobs", "0.7", jobs::plain);
        add("large-outputs", "0.7", jobs::large_outputs);
        // Client 0.7.0 fails on its own LifecycleManager's answer to a split.
        add("splits", "0.6", jobs::splits);
        add("restart", "0.7", jobs::restart);
        // Flink 1.20 cannot deploy a hybrid shuffle's consumers after it has rerun a producer,
        // whichever workers it has.
        if matches!(mode, Mode::Blocking) {
            add("data-lost", "0.7", jobs::data_lost);
        }
    }
    cases
}

/// A metric, summed over the workers.
fn total(cluster: &Cluster, metric: &str) -> Result<u64> {
    let workers = cluster.workers.iter();
    workers.map(|worker| worker.metric(metric)).sum()
}

fn endpoints(cluster: &Cluster) -> Result<Settings> {
    let master = cluster.master.address("master")?;
    Ok(Settings::new().with("celeborn.master.endpoints", master))
}

/// Kills every worker, and starts it again after `meanwhile`.
fn restart_workers(cluster: &mut Cluster, meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
    for worker in &mut cluster.workers {
        worker.kill()?;
    }
    meanwhile()?;
    for worker in &mut cluster.workers {
        worker.start_again(cluster.sandbox)?;
    }
    Ok(())
}
