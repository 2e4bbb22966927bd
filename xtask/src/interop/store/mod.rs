//! Real Spark, with Celeborn's client and no word of a store, on a worker that has S3 or HDFS
//! behind its disk.

pub mod daemons;
mod durable;
pub mod hdfs;
pub mod minio;
pub mod server;
mod spill;

use std::time::Duration;

use anyhow::Result;
use xtask::java::FAST_START;
use xtask::peer::Peer;

use super::case::{Case, Context, Suite};
use hdfs::Hdfs;
use minio::Minio;
use server::Server;

/// For all queries on a busy machine.
const TIME_LIMIT: Duration = Duration::from_secs(1800);

type Start = fn(&Context) -> Result<Box<dyn Server>>;
type Body = fn(&Context, &mut dyn Server) -> Result<()>;

pub fn cases() -> Vec<Case> {
    let hdfs: Start = |context| Ok(Box::new(Hdfs::start(&context.sandbox, &FAST_START)?));
    let s3: Start = |context| Ok(Box::new(Minio::start(&context.sandbox)?));
    let mut cases = Vec::new();
    for (store, start, peer, suite) in [
        ("hdfs", hdfs, Some(Peer::HDFS), Suite::Short),
        ("s3", s3, None, Suite::Full),
    ] {
        let mut peers = vec![Peer::CELEBORN_0_5, Peer::SPARK_3_5, Peer::DUCKDB];
        peers.extend(peer);
        let mut add = |name, body: Body, suite| {
            let name = format!("store-{store}-{name}");
            cases.push(Case::new(&name, suite, &peers, move |context| {
                body(context, &mut *start(context)?)
            }));
        };
        add("spill", spill::some_queries, suite);
        add("all-queries", spill::all_queries, Suite::Full);
        add("machine-lost", durable::machine_lost, suite);
    }
    let peers = [
        Peer::CELEBORN_0_5,
        Peer::SPARK_3_5,
        Peer::DUCKDB,
        Peer::HDFS,
    ];
    cases.push(Case::new(
        "store-hdfs-kerberos",
        Suite::Full,
        &peers,
        |context| spill::some_queries(context, &mut Hdfs::start_secure(&context.sandbox)?),
    ));
    for case in cases.iter_mut().filter(|case| case.suite == Suite::Full) {
        case.limit = TIME_LIMIT;
    }
    cases
}
