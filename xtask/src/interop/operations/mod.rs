//! The operations run: real Spark answers TPC-H queries while Croupier, with its default settings,
//! is restarted, upgraded, killed and stalled. Every answer must be DuckDB's, and no task may fail.

mod carried;
pub mod disk;
mod masters;
pub mod queries;
mod remote;
mod service;

use std::time::Duration;

use xtask::peer::Peer;

use super::case::{Case, Suite};

/// Most of a run is spent waiting out the pauses of clients and servers that nobody has hurried.
const TIME_LIMIT: Duration = Duration::from_secs(1800);

pub fn cases() -> Vec<Case> {
    let remote_peers = [Peer::CELEBORN_0_5, Peer::SPARK_3_5, Peer::DUCKDB];
    let service_peers = [Peer::SPARK_4_3, Peer::DUCKDB];
    let mut cases = Vec::new();
    for (name, suite) in [
        ("operations-short", Suite::Short),
        ("operations-full", Suite::Full),
    ] {
        cases.push(Case::new(name, suite, &remote_peers, move |context| {
            remote::run(context, suite)
        }));
        cases.push(Case::new(name, suite, &service_peers, move |context| {
            service::run(context, service_peers[0], suite)
        }));
    }
    cases.push(Case::new(
        "operations-wide",
        Suite::Full,
        &remote_peers,
        remote::run_wide,
    ));
    for (name, body) in [
        ("operations-masters-plain", masters::plain as fn(&_) -> _),
        ("operations-masters-secure", masters::secure),
    ] {
        cases.push(Case {
            needs_private_network: true,
            ..Case::new(name, Suite::Full, &remote_peers, body)
        });
    }
    for case in &mut cases {
        case.limit = TIME_LIMIT;
    }
    cases
}
