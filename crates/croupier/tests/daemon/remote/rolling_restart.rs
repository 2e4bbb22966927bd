//! When the next worker may go.

use croupier_celeborn::protocol::control::MASTER;
use croupier_celeborn::protocol::pb;

use super::support::{commit, connect, push, run, write};
use crate::support::{Node, Process, Service, eventually};

/// Sends a driver's heartbeat, and returns the workers that it is told to avoid.
fn beat(master: &Service, avoided: &[pb::WorkerInfo]) -> Vec<pb::WorkerInfo> {
    let request = pb::HeartbeatFromApplication {
        app_id: "nightly".to_owned(),
        workers_to_check: avoided.to_vec(),
        should_response: true,
        ..Default::default()
    };
    let asking = async { connect(master).await?.ask(MASTER, &request).await };
    let reply = run::<pb::HeartbeatFromApplicationResponse>(asking);
    reply.unwrap().shutting_workers
}

#[test]
fn a_restarted_worker_is_ready_only_when_drivers_have_forgotten_its_stop() {
    let (host, node) = (Node::new(), Node::new());
    let master = host.start_master(0);
    let worker = node.start_worker(master.address("master"));
    assert!(node.order(&["ready", "--wait"]).status.success());
    beat(&master, &[]);
    worker.stop();
    let avoided = beat(&master, &[]);
    assert_eq!(avoided.len(), 1);

    let wait = ["ready", "--wait", "--state-dir", "state"];
    let mut waiter = Process::spawn(node.croupier().args(wait));
    waiter.wait_for("cannot reach the daemon");
    let worker = node.start_worker(master.address("master"));
    host.sees(&["available"]);
    for _ in 0..3 {
        beat(&master, &avoided);
    }
    waiter.wait_for("such as that of nightly");
    assert_eq!(node.order(&["ready"]).status.code(), Some(3));
    assert_eq!(
        (worker.get("/ready").0, worker.get("/health").0),
        (503, 200)
    );

    beat(&master, &[]);
    beat(&master, &[]);
    assert!(waiter.wait().success());
    assert_eq!(worker.get("/ready").0, 200);
}

#[test]
fn a_worker_is_not_ready_while_a_shuffle_from_its_absence_needs_all_the_others() {
    let (host, nodes) = (Node::new(), [Node::new(), Node::new(), Node::new()]);
    let master = host.start_master(0);
    let start = |node: &Node| node.start_worker(master.address("master"));
    let _others = [start(&nodes[0]), start(&nodes[1])];
    host.sees(&["available"; 2]);
    let open = push(&master, "nightly-1", true).unwrap();
    // The master names this one first, and drops it no sooner than it could drop the open one.
    write(&master, "nightly-0", true);

    let worker = start(&nodes[2]);
    eventually("only the open shuffle is in the way", || {
        beat(&master, &[]);
        (worker.json("/ready")["obstacle"].as_str())
            .is_some_and(|it| it.starts_with("shuffle nightly-1 is being written"))
    });
    commit(&open);
    assert!(nodes[2].order(&["ready", "--wait"]).status.success());
}

#[test]
fn a_worker_is_not_ready_while_it_is_drained_or_has_no_master() {
    let (host, node) = (Node::new(), Node::new());
    let master = host.start_master(0);
    let worker = node.start_worker(master.address("master"));
    node.order(&["drain"]);
    assert_eq!(node.order(&["ready"]).status.code(), Some(3));
    node.order(&["drain", "--cancel"]);
    assert!(node.order(&["ready", "--wait"]).status.success());
    assert!(host.order(&["ready"]).status.success());
    drop(master);
    eventually("the master is missed", || {
        (worker.json("/ready")["obstacle"].as_str())
            .is_some_and(|it| it.starts_with("no master answers"))
    });
}
