//! The control plane, on Hadoop RPC. docs/control.md describes it.

mod address;
pub mod client;
mod cluster;
pub mod commands;
mod methods;
mod metrics;
mod options;
mod refresh;
mod report;
mod tenant_answers;
mod tenants;
mod worker_changes;
mod workers;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use hadoop_rpc::refresh::GenericRefresh;
use hadoop_rpc::{Authorization, Protection, Router, Server};

use crate::control_key::ControlKey;
use crate::control_protocol::{self as protocol, Control};
use crate::daemon::Daemon;
use crate::kerberos::Operators;
use methods::Methods;
use refresh::Refresh;

const CONTROL_PROTOCOL: &str = "croupier.Control";
const REFRESH_PROTOCOL: &str = "org.apache.hadoop.ipc.GenericRefreshProtocol";
/// With the other limits, this keeps all that callers can send to a few dozen MiB.
const MAX_REQUEST_BYTES: usize = 64 << 10;
const MAX_CONNECTIONS: usize = 256;
const MAX_WAITING_CALLS: usize = 256;

/// The control port, and the files that lead to it.
pub struct Serving {
    _server: Server,
    _address: address::Publication,
}

/// Serves on the current runtime until the result is dropped, and tells commands where.
pub fn serve(
    listener: TcpListener,
    daemon: &Arc<Daemon>,
    listeners: &[(&'static str, SocketAddr)],
) -> io::Result<Serving> {
    let key = ControlKey::new(daemon.store.control_key());
    let methods = Methods::new(daemon.clone(), key.clone(), listeners);
    let router = Router::new()
        .with(methods.into_service().require_authentication())
        .with(Refresh::new(daemon.clone()).into_service());
    let protections = [
        Protection::Privacy,
        Protection::Integrity,
        Protection::Authentication,
    ];
    listener.set_nonblocking(true)?;
    let mut builder = Server::builder();
    if let Some(Operators { acceptor, acl }) = daemon.operators.clone() {
        // A proven caller keeps its connection, so nobody else's ticket is good for anything.
        let authorization = (Authorization::new().for_kerberos_only())
            .allow(CONTROL_PROTOCOL, acl.clone())
            .allow(REFRESH_PROTOCOL, acl);
        builder = (builder.kerberos(&protections, acceptor)).authorization(authorization);
    }
    let server = builder
        .max_request_bytes(MAX_REQUEST_BYTES)
        .max_connections(MAX_CONNECTIONS)
        .queue_capacity(MAX_WAITING_CALLS)
        .tokens(&protections, move |identifier| key.owner_of(identifier))
        .allow_simple()
        .serve(tokio::net::TcpListener::from_std(listener)?, router)?;
    Ok(Serving {
        _address: address::publish(&daemon.store, server.local_addr())?,
        _server: server,
    })
}
