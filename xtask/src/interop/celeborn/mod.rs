//! Real Spark with Celeborn's client against `croupier worker` and `croupier master`.

pub mod cluster;
mod documented;
mod failover;
mod faults;
pub mod job;
mod mixed;
mod runs;
pub mod security;
pub mod single;
mod tenants;

use anyhow::Result;
use xtask::java::FAST_START;
use xtask::peer::Peer;
use xtask::stock::Stock;

use super::case::Suite::{self, Full, Short};
use super::case::{Case, Context};
use job::Client;

/// Each job with each client and, given a `stock` Celeborn, the clusters that mix it with ours.
pub fn cases(stock: Option<&Stock>) -> Vec<Case> {
    let mut cases = Vec::new();
    let newest = stock.map(|stock| Client::V0_7(stock.client_jar.clone()));
    for client in [Client::V0_5].into_iter().chain(newest) {
        let mut add = |name, body: fn(&Context, &Client) -> Result<()>, suite| {
            let own = client.clone();
            cases.push(case(&client, name, suite, move |context| {
                body(context, &own)
            }));
        };
        add("job-plain", single::plain_and_skewed, Short);
        add("job-splits", single::splits, Full);
        add("job-local-reads", single::local_reads, Full);
        add("job-large-record", single::large_record, Full);
        add("job-secure", cluster::secure, Short);
        add("job-same-id", runs::same_id, Short);
        add("job-same-id-secure", runs::same_id_authenticated, Full);
        add("job-retired-names", runs::retired_names, Full);
        add("job-worker-killed", faults::worker_killed, Full);
        add("job-master-killed", faults::master_killed, Full);
        add("job-leader-killed", failover::leader_killed, Short);
        add("job-master-grows", failover::master_grows, Full);
        add("job-master-absent", documented::master_absent, Full);
        add("job-stage-rerun", documented::stage_rerun, Full);
        add("job-rolling-restart", faults::rolling_restart, Full);
        add("job-decommission", faults::decommission, Full);
        add("job-quota-and-tags", tenants::quota_and_tags, Full);
    }
    if let Some(stock) = stock {
        let mut add = |name, body: fn(&Context, &Stock) -> Result<()>| {
            let mut stock = stock.clone();
            stock.jvm_flags = FAST_START.map(String::from).into();
            let client = Client::V0_7(stock.client_jar.clone());
            cases.push(case(&client, name, Full, move |context| {
                body(context, &stock)
            }));
        };
        add("stock-master-and-worker", mixed::replication);
        add("stock-leader-killed", mixed::leader_killed);
        add("stock-worker-failover", failover::stock_worker);
        add(
            "stock-worker-failover-secure",
            failover::stock_worker_authenticated,
        );
    }
    cases
}

fn case(
    client: &Client,
    name: &str,
    suite: Suite,
    body: impl Fn(&Context) -> Result<()> + Send + Sync + 'static,
) -> Case {
    match client {
        Client::V0_5 => Case::new(name, suite, &[Peer::CELEBORN_0_5, Peer::SPARK_3_5], body),
        Client::V0_7(_) => Case {
            name: format!("celeborn-0.7/{name}"),
            ..Case::new(name, suite, &[Peer::SPARK_3_5], body)
        },
    }
}
