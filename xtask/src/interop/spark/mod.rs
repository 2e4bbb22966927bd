//! Real Spark against `croupier serve`.

pub mod application;
pub mod client;
mod jobs;
pub mod modes;
pub mod push;
mod requests;
mod security;
mod standalone;
mod wiretap;

use anyhow::{Result, ensure};
use xtask::croupier::Croupier;
use xtask::peer::Peer;
use xtask::sandbox::Sandbox;

use super::case::Suite::{Full, Short};
use super::case::{Case, Context};

pub const BYTES_SERVED: &str = "blockTransferRateBytes";

const WHOLE: &[Peer] = &[Peer::SPARK_4_3, Peer::SPARK_3_5];
const NEWEST: &[Peer] = &[Peer::SPARK_4_3];
const CLIENTS: &[Peer] = &[
    Peer::SPARK_4_3,
    Peer::SPARK_3_5,
    Peer::SPARK_3_0,
    Peer::SPARK_2_4,
];

/// Each check with each of its releases. The short suite has the newest release only.
pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    let mut add = |name, body: fn(&Context, Peer) -> Result<()>, suite, peers: &[Peer]| {
        for &peer in peers {
            let suite = if NEWEST.contains(&peer) { suite } else { Full };
            cases.push(Case::new(name, suite, &[peer], move |context| {
                body(context, peer)
            }));
        }
    };
    add("client-requests", requests::all, Short, CLIENTS);
    add("client-large-block", requests::large_block, Full, WHOLE);
    add("client-security", security::all_modes, Short, CLIENTS);
    add("client-new-certificate", security::renewal, Full, NEWEST);
    add("client-merge-comparison", push::comparison, Short, NEWEST);
    add("job-plain", jobs::plain, Short, WHOLE);
    add("job-old-protocol", jobs::old_protocol, Full, WHOLE);
    add("job-sasl", jobs::sasl, Short, WHOLE);
    add("job-aes", jobs::aes, Short, WHOLE);
    add("job-tls", jobs::tls, Short, NEWEST);
    add("job-push", push::job, Short, WHOLE);
    add(
        "job-standalone",
        standalone::restarts_and_cleanup,
        Full,
        WHOLE,
    );
    add(
        "job-worker-page",
        standalone::with_the_workers_page,
        Full,
        WHOLE,
    );
    add("job-two-runs", standalone::same_id, Full, NEWEST);
    cases
}

/// Runs `action`, and requires Croupier to have served exactly the bytes that it returns.
pub fn require_served(croupier: &Croupier, action: impl FnOnce() -> Result<u64>) -> Result<()> {
    let before = croupier.metric(BYTES_SERVED)?;
    let received = action()?;
    let served = croupier.metric(BYTES_SERVED)? - before;
    ensure!(
        served == received,
        "Spark received {received} bytes, but Croupier counted {served}"
    );
    Ok(())
}

fn await_no_executors(sandbox: &Sandbox, croupier: &Croupier) -> Result<()> {
    sandbox.wait_until("the application's end to be noticed", || {
        Ok(croupier.metric("registeredExecutorsSize")? == 0)
    })
}
