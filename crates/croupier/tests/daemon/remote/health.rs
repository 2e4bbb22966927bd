//! Each bad state has a name and a reason, and only `/ready` turns false for it.

use serde_json::Value;

use super::group::{Host, start_group};
use super::support::{FAST_BEATS, push, unregister, write};
use crate::support::{Node, Service, eventually};

/// Waits until the daemon has just these problems, and returns their reasons.
#[track_caller]
fn has(service: &Service, wanted: &[&str]) -> String {
    let mut health = Value::Null;
    let all = |health: &Value, field: &str| {
        let problems = health["problems"].as_array().unwrap().iter();
        Vec::from_iter(problems.map(|one| one[field].as_str().unwrap().to_owned()))
    };
    eventually(&format!("the problems are {wanted:?}"), || {
        health = service.json("/health");
        all(&health, "state") == wanted
    });
    let status = if wanted.is_empty() { "ok" } else { "degraded" };
    assert_eq!(health["status"], status);
    assert_eq!(service.get("/health").0, 200);
    all(&health, "reason").join(" ")
}

#[test]
fn a_master_says_that_no_worker_is_available_and_records_whom_that_hit() {
    let (host, node) = (Node::new(), Node::new());
    let mut command = host.remote("master");
    // A new master waits a quarter of this for its first workers.
    command.args(["--conf", "celeborn.master.heartbeat.worker.timeout=8s"]);
    let master = Service::start(&mut command);
    assert!(has(&master, &["no_available_worker"]).contains("No worker has registered"));
    assert_eq!(master.get("/ready").0, 200);
    let status = String::from_utf8(host.order(&["status"]).stdout).unwrap();
    assert!(status.contains("No worker has registered"), "{status}");

    assert!(push(&master, "early-0", false).is_err());
    let failure = &master.json("/status/json")["failures"][0];
    assert_eq!(
        [&failure["cause"], &failure["last_application"]],
        ["no slots", "early"]
    );

    let worker = node.start_worker(master.address("master"));
    has(&master, &[]);
    drop(worker);
    assert!(has(&master, &["no_available_worker", "workers_lost"]).contains("1 lost"));
    assert!(
        host.order(&["workers", "forget", "127.0.0.1"])
            .status
            .success()
    );
    has(&master, &["no_available_worker"]);
}

#[test]
fn a_worker_says_that_it_has_no_master_or_is_draining() {
    let (host, node) = (Node::new(), Node::new());
    let address = host.start_master(0).address("master");
    let worker = node.start_worker(address);
    eventually("the reason names the master", || {
        let reason = has(&worker, &["no_master"]);
        reason.contains("since it started") && reason.contains(&address.to_string())
    });
    assert_eq!(worker.get("/ready").0, 503);

    let master = host.start_master(address.port());
    has(&worker, &[]);
    let shuffle = write(&master, "app-0", false);
    assert_eq!(node.order(&["drain", "--ask"]).status.code(), Some(3));
    has(&worker, &[]);
    node.order(&["drain"]);
    has(&worker, &["draining"]);
    assert_eq!(worker.get("/ready").0, 503);
    unregister(&master, &shuffle);
    has(&worker, &["drained"]);
    node.order(&["drain", "--cancel"]);
    has(&worker, &[]);

    drop(master);
    assert!(has(&worker, &["no_master"]).contains("any more"));
}

#[test]
fn a_worker_without_room_says_so_and_shows_its_space() {
    let (host, node) = (Node::new(), Node::new());
    let master = host.start_master(0);
    let start = |reserve: &str| {
        let mut command = node.remote("worker");
        command
            .args(["--master", &master.address("master").to_string()])
            .args(FAST_BEATS);
        let reserve = format!("celeborn.worker.storage.disk.reserve.size={reserve}");
        Service::start(command.args(["--conf", &reserve]))
    };
    let worker = start("1000t");
    has(&worker, &["disks_full"]);
    assert_eq!(worker.json("/health")["disks"][0]["free_bytes"], 0);
    assert_eq!(worker.json("/ready")["obstacle"], "its disks are full");
    assert!(has(&master, &["no_available_worker"]).contains("1 excluded"));

    drop(worker);
    let worker = start("0");
    has(&worker, &[]);
    let disk = &worker.json("/health")["disks"][0];
    assert!(disk["free_bytes"].as_u64() > Some(0) && disk["used_bytes"].as_u64() > Some(0));
}

#[test]
fn every_master_of_a_group_knows_of_the_workers_and_of_its_peers() {
    let hosts = [Host::new(), Host::new(), Host::new()];
    let [leader, follower, other] = start_group(hosts.each_ref());
    hosts[0].takes_the_lead();
    has(&follower, &["no_available_worker"]);
    let node = Node::new();
    let _worker = node.start_worker(leader.address("master"));
    has(&follower, &[]);

    drop(other);
    hosts[0].takes_the_lead();
    has(&leader, &["masters_unreachable"]);
    drop(leader);
    has(&follower, &["no_leader"]);
    assert_eq!(follower.get("/ready").0, 503);
}
