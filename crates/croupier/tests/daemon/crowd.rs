//! Default settings keep 20,000 authenticated connections, or all that the descriptors allow.

use std::io::Write;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use croupier_auth::Secret;
use croupier_auth::spark::{ClientHandshake, ClientStep, Options};
use croupier_ess::protocol::Frame;
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::support::{Connection, Node, Service};

const PROMISED: usize = 20_000;
/// The descriptor limit that the docs say is enough for them.
const ENOUGH: u64 = 32_768;
/// The budget's share for them.
const PROMISED_BYTES: usize = 250 << 20;
/// Few enough for any listener's queue.
const AT_ONCE: usize = 100;
const SECRET: &str = "secret";
const IS_ALONE: &str = "CROUPIER_TEST_IS_ALONE";

#[test]
fn all_that_are_promised_authenticate_stay_connected_and_are_served() {
    // The clients need a process's descriptors to themselves.
    if env::var_os(IS_ALONE).is_none() {
        let mut alone = Command::new(env::current_exe().unwrap());
        alone.args(["--nocapture", "crowd::all_that_are_promised"]);
        let output = alone.env(IS_ALONE, "1").output().unwrap();
        let [report, errors] =
            [&output.stdout, &output.stderr].map(|all| String::from_utf8_lossy(all));
        println!("{report}{errors}");
        return assert!(report.contains(" 1 passed"));
    }
    let count = allowed_connections();
    let node = Node::new();
    let secret = format!("spark.authenticate.secret={SECRET}");
    let service = node.start(&["spark.authenticate=true", &secret]);
    let executor = node.executor("app", "1");
    executor.write_map(0, &[b"rows"]);
    let idle_bytes = resident_bytes(&service);

    let mut clients = Vec::new();
    while clients.len() < count {
        clients.extend(log_in(&service, AT_ONCE.min(count - clients.len())));
    }
    clients[0].register(&executor);
    for client in &mut clients {
        assert_eq!(client.fetch(&executor, "shuffle_0_0_0").unwrap(), b"rows");
    }
    assert_eq!(service.metric("numActiveConnections"), count as u64);
    assert_eq!(service.metric("evictedConnections"), 0);

    let each = resident_bytes(&service).saturating_sub(idle_bytes) / count;
    println!("{count} connections take {each} bytes each");
    assert!(count < PROMISED / 4 || each * PROMISED <= PROMISED_BYTES);
}

/// Sets the limit that the daemon inherits, and returns the connections that the docs give for it.
fn allowed_connections() -> usize {
    let enough = Rlimit {
        current: Some(ENOUGH),
        maximum: Some(ENOUGH),
    };
    if setrlimit(Resource::Nofile, enough).is_ok() {
        return PROMISED;
    }
    let limit = croupier_sys::raise_descriptor_limit();
    let rest = limit - (limit / 4).min(512);
    let files = (rest / 2).min(4096).max(rest / 4);
    // Up to eight network threads take three each.
    PROMISED.min(rest - files - 24)
}

/// Opens connections, and takes them through SASL side by side.
fn log_in(service: &Service, count: usize) -> Vec<Connection> {
    let mut clients = Vec::from_iter((0..count).map(|_| service.connect()));
    let first_step = || ClientHandshake::new(Options::default(), "app", &Secret::from(SECRET));
    let mut pending = Vec::from_iter(clients.iter_mut().map(|client| {
        // Or their ports would stay taken for a minute after the test.
        rustix::net::sockopt::set_socket_linger(&client.socket, Some(Duration::ZERO)).unwrap();
        (client, first_step().unwrap())
    }));
    while !pending.is_empty() {
        for (client, step) in &mut pending {
            let (body, mut frame) = (step.request(), Vec::new());
            Frame::RpcRequest {
                request_id: 1,
                body,
            }
            .encode(&mut frame);
            client.socket.write_all(&frame).unwrap();
        }
        pending = Vec::from_iter(pending.into_iter().filter_map(|(client, step)| {
            let outcome = match client.receive().unwrap() {
                Frame::RpcResponse { body, .. } => step.on_reply(body).unwrap(),
                other => panic!("{other:?} is no step of a handshake"),
            };
            match outcome {
                ClientStep::Continue(next) => Some((client, *next)),
                ClientStep::Done(_) => None,
            }
        }));
    }
    clients
}

fn resident_bytes(service: &Service) -> usize {
    let pages = fs::read_to_string(format!("/proc/{}/statm", service.process.id())).unwrap();
    pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * rustix::param::page_size()
}
