//! The YARN bridge and `croupier serve --hadoop-conf-dir`, with real Hadoop.

pub mod cluster;
mod events;
mod host;
mod jobs;
mod kerberos;
pub mod mapreduce;
pub mod node;
pub mod site;
mod users;

use anyhow::Result;
use xtask::peer::Peer;

use super::case::Suite::{Full, Short};
use super::case::{Case, Context, Suite};

/// A Hadoop release, and the Spark release that bundles its client.
#[derive(Clone, Copy)]
pub struct Releases {
    pub hadoop: Peer,
    pub spark: Peer,
}

pub const NEW: Releases = Releases {
    hadoop: Peer::HADOOP_3_5,
    spark: Peer::SPARK_4_3,
};
pub const OLD: Releases = Releases {
    hadoop: Peer::HADOOP_3_3,
    spark: Peer::SPARK_3_5,
};

type Body = fn(&Context, Releases) -> Result<()>;

const CASES: &[(&str, Body, Releases, Suite)] = &[
    ("yarn-job", jobs::daemon_restart, NEW, Short),
    ("yarn-job", jobs::daemon_restart, OLD, Full),
    ("yarn-node-restart", jobs::node_restart, NEW, Full),
    ("yarn-push", jobs::push, NEW, Full),
    ("yarn-health", jobs::health_script, OLD, Full),
    ("yarn-events", events::all, NEW, Full),
    ("yarn-events", events::all, OLD, Full),
    ("yarn-users", users::secure_node, NEW, Full),
    ("yarn-users", users::secure_node, OLD, Full),
    ("yarn-kerberos", kerberos::resource_manager, NEW, Full),
    ("yarn-kerberos", kerberos::resource_manager, OLD, Full),
];

pub fn cases() -> impl Iterator<Item = Case> {
    CASES.iter().map(|&(name, body, releases, suite)| {
        let peers = [releases.hadoop, releases.spark];
        Case::new(name, suite, &peers, move |context| body(context, releases))
    })
}
