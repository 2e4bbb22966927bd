//! Kerberos against a real KDC. The cases with YARN and HDFS are beside the others of their kind.

pub mod daemon;
mod failures;
pub mod kdc;
pub mod peers;
mod rpc;

use anyhow::{Result, ensure};
use xtask::peer::Peer;

use super::case::{Case, Context, Suite};

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (peer, suite) in [
        (Peer::HADOOP_3_5, Suite::Short),
        (Peer::HADOOP_3_3, Suite::Full),
    ] {
        let body = move |context: &Context| rpc::both_directions(context, peer);
        cases.push(Case::new("kerberos-rpc", suite, &[peer], body));
    }
    let peers = [Peer::HADOOP_3_5];
    let operators = move |context: &Context| daemon::operators(context, peers[0]);
    cases.extend([
        Case::new("kerberos-operators", Suite::Full, &peers, operators),
        Case::without_peers(
            "kerberos/client-failures",
            Suite::Full,
            failures::of_clients,
        ),
        Case::without_peers("kerberos/doctor", Suite::Full, daemon::doctor),
    ]);
    cases
}

pub fn require_mention(text: &str, expected: &str) -> Result<()> {
    ensure!(text.contains(expected), "expected {expected:?} in: {text}");
    Ok(())
}
