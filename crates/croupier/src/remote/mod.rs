//! `croupier worker` and `croupier master`: remote shuffle for Celeborn's clients.

mod flags;
mod group;
mod hosts;
pub mod master;
pub mod ports;
mod running_master;
mod translation;
pub mod worker;

use std::time::Duration;

use croupier_base::settings::Declaration;
use croupier_celeborn::master::Master;
use croupier_celeborn::member::Member;
use croupier_celeborn::security::Security;
use croupier_net::Server;

pub use self::flags::{MasterArgs, WorkerArgs};
use crate::compat::Known;
use crate::metrics::celeborn;
use crate::{config, effective, http_access, kerberos, remote_store};

/// What replies under way get when a process stops. Clients retry the rest.
const REPLY_DEADLINE: Duration = Duration::from_secs(5);

/// Every setting that either command reads, since they usually share a file.
pub fn declarations() -> Vec<Declaration> {
    let parts = [
        Master::declarations(),
        Member::declarations(),
        Security::declarations(),
        ports::declarations(),
        hosts::DECLARATIONS.to_vec(),
        translation::DECLARATIONS.to_vec(),
        remote_store::DECLARATIONS.to_vec(),
        http_access::DECLARATIONS.to_vec(),
        vec![effective::REDACTION.declaration],
        config::COMMON.to_vec(),
        kerberos::DECLARATIONS.to_vec(),
        vec![celeborn::EXTRA_LABELS.declaration],
    ];
    parts.concat()
}

/// `open_keys` are those of the listed masters and of Hadoop, which no declaration can list.
fn known(open_keys: Vec<String>) -> Known {
    let declarations = declarations();
    let tls = (declarations.iter()).filter_map(|one| one.key.strip_prefix("celeborn.ssl."));
    let by_module = tls.flat_map(|name| {
        ["rpc_service", "rpc", "push", "fetch", "replicate"]
            .map(|module| format!("celeborn.ssl.{module}.{name}"))
    });
    Known {
        variants: by_module.chain(open_keys).collect(),
        declarations,
    }
}

/// Stops all at once, so that they share the deadline.
fn stop_all(servers: Vec<Server>) {
    std::thread::scope(|scope| {
        for server in servers {
            scope.spawn(|| server.stop(REPLY_DEADLINE));
        }
    });
}
