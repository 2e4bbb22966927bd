//! Tells whether a driver still listens, by a connection on which nothing is sent.
//!
//! Addresses come only from the command lines of this machine's processes, never from the wire.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;

const URL_PREFIX: &str = "spark://CoarseGrainedScheduler@";
/// A bracketed address or the longest host name, and a port.
const MAX_AUTHORITY_BYTES: usize = 260;
/// For work that no client waits for.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Listening,
    /// A driver listens until its application ends, so this is proof of the end.
    Refusing,
    /// A time-out or an unreachable host, which proves nothing.
    Silent,
}

/// The `host:port` in an executor's `--driver-url`.
pub(crate) fn authority(url: &str) -> Option<&str> {
    let authority = url.strip_prefix(URL_PREFIX);
    authority.filter(|authority| authority.len() <= MAX_AUTHORITY_BYTES)
}

/// The address at which a driver accepts a connection now.
///
/// Only such an address is asked later. Any other may refuse because of a firewall, or because
/// names and loopback mean something else to this process than to the executor.
pub(crate) async fn locate(authority: &str) -> Option<SocketAddr> {
    let connected = timeout(PATIENCE, TcpStream::connect(authority)).await;
    connected.ok()?.ok()?.peer_addr().ok()
}

pub(crate) async fn ask(address: SocketAddr, patience: Duration) -> Answer {
    match timeout(patience, TcpStream::connect(address)).await {
        Ok(Ok(_)) => Answer::Listening,
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => Answer::Refusing,
        _ => Answer::Silent,
    }
}
