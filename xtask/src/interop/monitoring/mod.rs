//! What operators look at: the status page in Chromium, and our queries in Prometheus.

mod browser;
mod cluster_page;
mod page;
mod prometheus;
mod queries;
mod status_page;

use xtask::peer::Peer;

use super::case::{Case, Suite};

pub fn cases() -> Vec<Case> {
    vec![
        Case::without_peers("chromium/status-page", Suite::Short, status_page::serve),
        Case::without_peers(
            "chromium/status-page-remote",
            Suite::Short,
            status_page::remote,
        ),
        Case {
            peers: vec![Peer::CELEBORN_0_5, Peer::SPARK_3_5],
            ..Case::without_peers("chromium/cluster-pages", Suite::Full, cluster_page::run)
        },
        Case::without_peers("promtool/queries", Suite::Full, queries::check),
        Case::new(
            "prometheus",
            Suite::Full,
            &[Peer::CELEBORN_0_5, Peer::SPARK_3_5],
            queries::on_a_cluster,
        ),
    ]
}
