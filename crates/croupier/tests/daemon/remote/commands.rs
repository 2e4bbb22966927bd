//! The control commands, beside a master and beside a worker.

use super::support::{assert_readable, batch, push, unregister, write};
use crate::support::{Node, Process, eventually};

#[track_caller]
pub fn assert_refused(node: &Node, arguments: &[&str], cause: &str) {
    let output = node.order(arguments);
    assert_eq!(output.status.code(), Some(1));
    assert!(
        String::from_utf8_lossy(&output.stderr).contains(cause),
        "{output:?}"
    );
}

#[test]
fn status_apps_and_workers_describe_both_roles() {
    let (host, node) = (Node::new(), Node::new());
    let master = host.start_master(0);
    let _worker = node.start_worker(master.address("master"));
    let shuffles = ["app-0", "app-1"].map(|key| write(&master, key, false));
    for (node, role) in [(&host, "master"), (&node, "worker")] {
        let status = node.order_json(&["status"]);
        assert_eq!([&status["role"], &status["health"]], [role, "ok"]);
        let application = &node.order_json(&["apps"])["applications"][0];
        assert_eq!(
            (&application["app_id"], &application["shuffles"]),
            (&"app".into(), &2.into())
        );
    }
    let stored = node.order_json(&["apps"])["applications"][0]["bytes"].as_u64();
    assert!(
        stored >= Some(2 * batch(&shuffles[0]).len() as u64),
        "{stored:?}"
    );

    let table = String::from_utf8(host.order(&["workers"]).stdout).unwrap();
    let id = shuffles[0].locations[0].place.worker.to_string();
    assert!(
        table.contains(&id) && table.contains("available"),
        "{table}"
    );
    assert_refused(&node, &["workers"], "ask the master");
    assert_refused(&host, &["drain"], "does not drain");
}

#[test]
fn removing_an_application_at_the_master_deletes_its_files() {
    let (host, node) = (Node::new(), Node::new());
    let master = host.start_master(0);
    let _worker = node.start_worker(master.address("master"));
    let [kept, _] = ["kept-0", "gone-0"].map(|key| write(&master, key, false));
    let remove = ["apps", "remove", "gone", "--delete-files"];
    assert_refused(&node, &remove, "ask the master");
    assert_refused(&host, &remove[..3], "--delete-files");
    assert!(host.order(&remove).status.success());
    assert_refused(&host, &remove, "knows no application");
    eventually("the expiry", || {
        node.order_json(&["status"])["applications"] == 1
    });
    assert_readable(&kept, &kept.locations[0]);
}

#[test]
fn drain_decommissions_a_worker_across_restarts_until_it_is_cancelled() {
    let (host, node) = (Node::new(), Node::new());
    let master = host.start_master(0);
    let worker = node.start_worker(master.address("master"));
    let shuffle = write(&master, "app-0", false);
    assert_eq!(node.order(&["drain"]).status.code(), Some(3));
    drop(worker);

    let _worker = node.start_worker(master.address("master"));
    host.sees(&["decommissioning"]);
    assert!(push(&master, "other-0", false).is_err());
    assert_readable(&shuffle, &shuffle.locations[0]);
    let mut waiter =
        Process::spawn(
            node.croupier()
                .args(["drain", "--wait", "--state-dir", "state"]),
        );
    waiter.wait_for("waiting for app");
    unregister(&master, &shuffle);
    assert!(waiter.wait().success());
    host.sees(&["idle"]);

    assert!(node.order(&["drain", "--cancel"]).status.success());
    host.sees(&["available"]);
    write(&master, "app-1", false);
}

#[test]
fn removing_an_application_whose_driver_is_not_known_to_have_exited_says_so() {
    let (host, node) = (Node::new(), Node::new());
    let master = host.start_master(0);
    let _worker = node.start_worker(master.address("master"));
    write(&master, "app-0", false);
    let output = host.order(&["apps", "remove", "app", "--delete-files"]);
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(
        text.contains("has not exited") && !text.contains("Removed"),
        "{text}"
    );
}

#[test]
fn a_master_on_another_machine_drains_excludes_and_forgets_workers() {
    let (host, node, laptop) = (Node::new(), Node::new(), Node::new());
    let master = host.start_master(0);
    let worker = node.start_worker(master.address("master"));
    let shuffle = write(&master, "app-7", false);
    let id = &shuffle.locations[0].place.worker.to_string();
    let address = &master.address("control").to_string();
    let ask = |arguments: &[&str], code| {
        let mut command = laptop.croupier();
        command
            .args(arguments)
            .args(["--remote", address, "--key-file", "key"]);
        let output = command.output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{output:?}");
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    std::fs::copy(node.path("state/control.key"), laptop.path("key")).unwrap();
    assert!(ask(&["workers"], 1).contains("another control key"));
    std::fs::copy(host.path("state/control.key"), laptop.path("key")).unwrap();

    assert_eq!(
        ask(&["shuffles"], 0),
        "APPLICATION  SHUFFLE\napp          7\n"
    );
    assert_eq!(node.order_json(&["shuffles"])["shuffles"][0]["files"], 1);
    let (given, all) = (ask(&["settings"], 0), ask(&["settings", "--all"], 0));
    assert!(
        given.contains("croupier.state.dir") && !given.contains("croupier.log.level"),
        "{given}"
    );
    assert!(all.contains("croupier.log.level"), "{all}");

    assert!(ask(&["workers", "exclude", id, "nowhere"], 1).contains("\"nowhere\" names no worker"));
    assert!(ask(&["workers", "forget", id], 1).contains("no lost or decommissioned worker"));
    host.sees(&["available"]);
    assert!(ask(&["workers", "exclude", "127.0.0.1"], 0).contains(id));
    host.sees(&["excluded"]);
    ask(&["workers", "exclude", "--cancel", id], 0);
    host.sees(&["available"]);

    assert!(ask(&["workers", "drain", id], 3).contains("Not safe to remove"));
    ask(&["workers", "drain", "--cancel", id], 0);
    host.sees(&["available"]);
    unregister(&master, &shuffle);
    assert!(ask(&["workers", "drain", "--wait", "--timeout=60", id], 0).contains("Safe to remove"));
    worker.stop();
    host.sees(&["decommissioned"]);
    ask(&["workers", "forget", id], 0);
    host.sees(&[]);
}
