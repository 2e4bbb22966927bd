//! The Helm chart: what it renders, and the daemons started from that.

mod api_server;
mod daemons;
mod draining;
mod pod;
mod release;
mod rendering;
mod schemas;

use super::case::{Case, Suite};

pub fn cases() -> Vec<Case> {
    let with_pods = |name, body: fn(&_) -> _| Case {
        needs_private_network: true,
        ..Case::without_peers(name, Suite::Full, body)
    };
    vec![
        Case::without_peers("helm/values", Suite::Full, rendering::check),
        Case {
            download: || schemas::fetch().map(drop),
            ..Case::without_peers("helm/schemas", Suite::Full, schemas::check)
        },
        with_pods("helm/masters", daemons::masters),
        with_pods("helm/host-paths", daemons::host_paths),
        with_pods("helm/serve", daemons::serve),
        with_pods("helm/drain", draining::check),
    ]
}
