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
        let mut add = |name, body: fn(&Context, &Client) -> Result<()>| {
            let name = format!("{mode:?}-{name}").to_lowercase();
            let stock = stock.clone();
            cases.push(Case::new(
                &name,
                Full,
                &[Peer::FLINK_1_20],
                move |context| body(context, &Client::of(&stock, mode)?),
            ));
        };
        add("jobs", jobs::plain);
        add("splits", jobs::splits);
        add("faults", jobs::faults);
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
