//! Whether each port can be had.

use std::io::ErrorKind;
use std::net::SocketAddr;

use super::finding::Finding;
use super::plan::{Plan, bad_setting};
use crate::control_protocol::StatusResponse;
use crate::listeners::{ListenError, Listeners};

const SUBJECT: &str = "port";

/// Each stays bound until all are tried, so that two with one number are noticed.
pub fn check(plan: &Plan, running: Option<&StatusResponse>) -> Vec<Finding> {
    let is_ours = |port: u16| {
        let listeners = running.iter().flat_map(|status| &status.listeners);
        let mut addresses = listeners.flat_map(|listener| listener.address.parse::<SocketAddr>());
        addresses.any(|address| address.port() == port)
    };
    let mut listeners = Listeners::default();
    let outcomes = Vec::from_iter(
        plan.endpoints
            .iter()
            .map(|endpoint| (endpoint, listeners.open(endpoint, &plan.settings))),
    );
    let mut findings = Vec::new();
    for (endpoint, outcome) in &outcomes {
        let (name, key) = (endpoint.name, endpoint.port.key());
        findings.push(match outcome {
            Ok(_) => Finding::ok(SUBJECT, format!("the one for {name} is free")),
            Err(ListenError::Bind { port, .. }) if is_ours(*port) => {
                Finding::ok(SUBJECT, format!("the daemon has {port}, for {name}"))
            }
            Err(error @ ListenError::Bind { port, cause, .. }) => {
                let fix = match cause.kind() {
                    ErrorKind::AddrInUse => format!("stop what `ss -ltnp 'sport = {port}'` shows, unless it is croupier.socket; or change {key}"),
                    ErrorKind::PermissionDenied => format!("set {key} to 1024 or more"),
                    _ => format!("set {} to an address of this machine", endpoint.bind.key()),
                };
                Finding::problem(SUBJECT, error, fix)
            }
            Err(error) => bad_setting(error),
        });
    }
    findings
}
