//! Usage by application and user, on the master and on its workers.

use croupier_celeborn::client::{Connection, Shuffle};
use serde_json::{Value, json};

use super::support::{connect, run, unregister};
use crate::support::{Node, Service, eventually};

const MIB: u64 = 1 << 20;

/// With the default heartbeat, which comes only every 30 s.
pub fn start_worker(node: &Node, masters: &[&Service]) -> Service {
    let mut command = node.remote("worker");
    for master in masters {
        command.args(["--master", &master.address("master").to_string()]);
    }
    Service::start(&mut command)
}

/// A committed shuffle of so many partitions, with a batch of 1 MiB in each.
pub fn store(master: &Service, key: &str, mebibytes: u32) -> Shuffle {
    let mut batch = [0, 0, 0, MIB as i32 - 16].map(i32::to_ne_bytes).concat();
    batch.resize(MIB as usize, 7);
    let stored = run(async {
        let master = connect(master).await?;
        let shuffle = Shuffle::place(&master, key.parse().unwrap(), mebibytes, false).await?;
        shuffle.reserve().await?;
        for location in &shuffle.locations {
            let worker = Connection::open("127.0.0.1", location.place.worker.push_port).await?;
            assert!(
                worker
                    .push(key, &location.unique_id(), &batch)
                    .await?
                    .is_empty()
            );
        }
        shuffle.commit(1).await?;
        Ok(shuffle)
    });
    stored.unwrap()
}

/// A figure of one application in a daemon's JSON, or 0 if it is not listed.
pub fn figure(daemon: &Service, id: &str, name: &str) -> u64 {
    let status = daemon.json("/status/json");
    let mut listed = status["applications"]["by_stored"]
        .as_array()
        .unwrap()
        .iter();
    (listed.find(|one| one["id"] == id)).map_or(0, |one| one[name].as_u64().unwrap())
}

#[track_caller]
fn await_sum(master: &Service, workers: &[Service], id: &str, name: &str) -> u64 {
    let sum = || workers.iter().map(|worker| figure(worker, id, name)).sum();
    eventually(name, || figure(master, id, name) == sum());
    sum()
}

fn plotted_bytes(status: &Value) -> f64 {
    let samples = status["samples"].as_array().unwrap().iter();
    (samples.map(|one| 2.0 * one["received_bytes_per_second"].as_f64().unwrap())).sum()
}

#[test]
fn the_master_shows_what_its_workers_store_and_move_for_each_application() {
    let (host, nodes) = (Node::new(), [Node::new(), Node::new()]);
    let master = host.start_master(0);
    let workers = nodes.each_ref().map(|node| start_worker(node, &[&master]));
    host.sees(&["available"; 2]);
    let large = store(&master, "large-0", 48);
    store(&master, "small-0", 8);

    for (id, size) in [("large", 48 * MIB), ("small", 8 * MIB)] {
        for name in ["stored_bytes", "received_bytes"] {
            let bytes = await_sum(&master, &workers, id, name);
            assert!(
                (size - size / 20..size + MIB).contains(&bytes),
                "{id}: {name} is {bytes}"
            );
        }
    }
    let status = master.json("/status/json");
    let leaders = ["by_stored", "by_bytes"].map(|name| &status["applications"][name][0]["id"]);
    assert_eq!(leaders, ["large"; 2]);
    assert!(status["applications"]["by_wait"][0]["disk_wait_seconds"].as_f64() > Some(0.0));
    let (user, totals) = (
        &status["users"]["by_stored"][0],
        &status["cluster"]["totals"],
    );
    let stored =
        figure(&master, "large", "stored_bytes") + figure(&master, "small", "stored_bytes");
    assert_eq!(
        [&user["stored_bytes"], &totals["stored_bytes"]],
        [stored; 2]
    );
    assert_eq!(
        (&user["applications"], &totals["workers"]),
        (&json!(2), &json!({"available": 2}))
    );
    eventually("the plot", || {
        (55.0..57.0).contains(&(plotted_bytes(&master.json("/status/json")) / MIB as f64))
    });

    let table = String::from_utf8(host.order(&["apps"]).stdout).unwrap();
    let row = |start: &str| {
        let line = table
            .lines()
            .find(|line| line.starts_with(start))
            .expect(&table);
        Vec::from_iter(line.split_whitespace().skip(1).take(3)).join(" ")
    };
    let name = format!(
        "{}/{}",
        user["tenant"].as_str().unwrap(),
        user["user"].as_str().unwrap()
    );
    assert_eq!(
        [row("large"), row("small"), row(&name)],
        ["1 48.0 MiB", "1 8.0 MiB", "2 56.0 MiB"]
    );

    unregister(&master, &large);
    assert!(
        host.order(&["apps", "remove", "large", "--delete-files"])
            .status
            .success()
    );
    // A worker learns of that from a heartbeat, which more data brings forward.
    store(&master, "small-1", 8);
    eventually("the deletion", || {
        figure(&master, "large", "stored_bytes") == 0
    });
    for daemon in [&master, &workers[0]] {
        let first = daemon.json("/status/json")["applications"]["by_bytes"][0].take();
        assert_eq!(
            (&first["id"], &first["has_ended"]),
            (&json!("large"), &json!(true))
        );
    }
    assert_eq!(
        host.order_json(&["apps"])["applications"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn a_restart_of_the_worker_or_of_the_master_counts_nothing_twice() {
    let (host, node) = (Node::new(), Node::new());
    let master = host.start_master(0);
    let workers = [start_worker(&node, &[&master])];
    store(&master, "app-0", 4);
    let before = await_sum(&master, &workers, "app", "received_bytes");
    assert_eq!(before / MIB, 4);

    drop(workers);
    let workers = [start_worker(&node, &[&master])];
    store(&master, "app-1", 2);
    let since = figure(&workers[0], "app", "received_bytes");
    assert_eq!(since / MIB, 2);
    eventually("the traffic of both lives", || {
        figure(&master, "app", "received_bytes") == before + since
    });
    let stored = await_sum(&master, &workers, "app", "stored_bytes");
    assert_eq!(stored / MIB, 6);

    // A report that was not answered is sent again. This state comes with a later one.
    node.order(&["drain"]);
    host.sees(&["decommissioning"]);
    let port = master.address("master").port();
    drop(master);
    let master = host.start_master(port);
    assert_eq!(await_sum(&master, &workers, "app", "stored_bytes"), stored);
    assert_eq!(figure(&master, "app", "received_bytes"), 0);
}

#[test]
fn a_short_list_of_workers_has_those_that_are_not_available() {
    let (host, nodes) = (Node::new(), [Node::new(), Node::new()]);
    let master = host.start_master(0);
    let _workers = nodes.each_ref().map(|node| start_worker(node, &[&master]));
    for node in &nodes {
        node.order(&["drain"]);
        eventually("the list", || {
            let listed = master.json("/status/json?workers=1")["workers"].take();
            listed.as_array().unwrap().len() == 1 && listed[0]["state"] == "idle"
        });
        node.order(&["drain", "--cancel"]);
        eventually("the return", || {
            master.json("/status/json")["cluster"]["totals"]["workers"] == json!({"available": 2})
        });
    }
    assert_eq!(master.get("/status/json?workers=-1").0, 400);
}
