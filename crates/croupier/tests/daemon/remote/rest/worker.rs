//! A worker's routes, and those of a master inside it.

use croupier_celeborn::client::Connection;
use serde_json::json;

use super::{Api, Pair, id_of, name_of};
use crate::remote::support::{batch, commit, push, run, unregister, write};
use crate::support::{Node, Service, eventually};

/// Registered, shutting down and decommissioning, on which the older routes must agree.
#[track_caller]
fn flags(api: &Api) -> [bool; 3] {
    ["isRegistered", "isShutdown", "isDecommissioning"].map(|name| {
        let flag = api.get("workers")[name].as_bool().unwrap();
        assert_eq!(api.lines(&format!("/{name}")), [flag.to_string()]);
        flag
    })
}

#[test]
fn a_worker_lists_its_open_slots_and_a_peer_that_it_cannot_reach() {
    let (pair, node) = (Pair::start(), Node::new());
    let other = node.start_worker(pair.master.address("master"));
    pair.nodes[0].sees(&["available", "available"]);
    let (mut primary, mut replica) = (&pair.at_worker, &Api::of(&node, &other));
    let mut peer = other;
    let shuffle = push(&pair.master, "app-0", true).unwrap();
    let mut own = pair.worker;
    if own.address("push").port() != shuffle.locations[0].place.worker.push_port {
        (primary, replica, own, peer) = (replica, primary, peer, own);
    }
    assert_eq!(flags(primary), [true, false, false]);
    assert_eq!(primary.get("applications")["applications"], json!(["app"]));
    assert_eq!(primary.lines("/applications"), ["app"]);
    assert_eq!(primary.lines("/shuffle"), ["app-0"]);
    assert!(
        primary
            .lines("/workerInfo")
            .contains(&"SlotsUsed: 1".to_owned())
    );
    let slot = &primary.get("shuffles/partitions")["primaryPartitions"]["app-0"]["0-0"];
    let copy = &replica.get("shuffles/partitions")["replicaPartitions"]["app-0"]["0-0"];
    assert!(slot["mode"] == "PRIMARY" && copy["mode"] == "REPLICA" && slot["storage"] == "HDD");
    assert_eq!(slot["peer"], copy["hostAndPorts"]);
    assert!(primary.lines("/listPartitionLocationInfo")[0].starts_with("app-0 id-epoch:0-0 "));
    assert_eq!(primary.get("workers/unavailable_peers")["peers"], json!([]));

    let gone = id_of(&replica.get("workers"));
    drop(peer);
    eventually("the peer is dialled in vain", || {
        let _ = run(async {
            let worker = Connection::open("127.0.0.1", own.address("push").port()).await?;
            worker.push("app-0", "0-0", &batch(&shuffle)).await
        });
        id_of(&primary.get("workers/unavailable_peers")["peers"][0]["worker"]) == gone
    });
    assert!(primary.lines("/unavailablePeers")[0].starts_with(&name_of(&gone)));
}

#[test]
fn a_decommissioned_worker_exits_when_its_shuffles_have_gone() {
    let mut pair = Pair::start();
    let (api, shuffle) = (&pair.at_worker, write(&pair.master, "app-0", false));
    api.refuses(
        "workers/exit",
        json!({"type": "Recommission"}),
        "expected one of Decommission",
    );
    api.post("workers/exit", json!({"type": "Decommission"}));
    assert_eq!(flags(api), [true, true, true]);
    assert_eq!(api.get("workers")["workerState"], "InDecommission");
    unregister(&pair.master, &shuffle);
    assert!(pair.worker.process.wait().success());
}

#[test]
fn a_graceful_exit_waits_for_open_files() {
    let mut pair = Pair::start();
    let (name, shuffle) = (
        name_of(&pair.worker_id()),
        push(&pair.master, "app-0", false).unwrap(),
    );
    pair.at_worker.post("workers/exit", json!({}));
    assert_eq!(flags(&pair.at_worker), [true, true, false]);
    pair.nodes[0].sees(&["stopping"]);
    assert_eq!(pair.at_master.lines("/shutdownWorkers"), [name]);
    commit(&shuffle);
    assert!(pair.worker.process.wait().success());
}

#[test]
fn an_order_to_exit_at_once_is_still_answered() {
    let mut pair = Pair::start();
    push(&pair.master, "app-0", false).unwrap();
    let text = pair.at_worker.form("/exit", "type=IMMEDIATELY").expect(200);
    assert!(
        text.contains("Exit worker by Immediately triggered"),
        "{text}"
    );
    assert!(pair.worker.process.wait().success());
}

#[test]
fn a_master_inside_a_worker_answers_under_its_own_path() {
    let node = Node::new();
    let worker = Service::start(&mut node.remote("worker"));
    let own = Api::of(&node, &worker);
    let (master, id) = (own.embedded(), id_of(&own.get("workers")));
    write(&worker, "app-0", false);
    assert_eq!(own.get("applications")["applications"][0], "app");
    assert_eq!(
        master.get("applications")["applications"][0]["appId"],
        "app"
    );
    let exclusion = json!({"add": [id]});
    (own.attempt("POST", "workers/exclude", exclusion.clone()))
        .expect_failure(404, "under /master");
    master.post("workers/exclude", exclusion);
    node.sees(&["excluded"]);
}
