//! Three master processes: their settings, their commands, and the mistakes that stop one.

use std::net::TcpListener;
use std::process::Command;

use rustix::process::Signal;

use super::support::{FAST_BEATS, assert_readable, push, write};
use super::usage::{figure, start_worker, store};
use crate::support::{Node, Process, Service, eventually};

/// A node, and a Raft address that no other test uses.
pub(super) struct Host {
    pub node: Node,
    pub address: String,
}

impl Host {
    pub fn new() -> Self {
        // Below the ports of outgoing connections, and of workers.
        let free = |_| TcpListener::bind(("127.0.0.1", fastrand::u16(10_000..19_000))).ok();
        let address = (0..100).find_map(free).unwrap().local_addr().unwrap();
        Self {
            node: Node::new(),
            address: address.to_string(),
        }
    }

    fn command(&self, peers: &[&Host]) -> Command {
        let peers = Vec::from_iter(peers.iter().map(|peer| peer.address.as_str()));
        let mut command = self.node.remote("master");
        command.args(["--peers", &peers.join(","), "--node", &self.address]);
        command
    }

    pub fn start(&self, peers: &[&Host]) -> Service {
        Service::start(&mut self.command(peers))
    }

    #[track_caller]
    pub fn becomes_ready(&self) {
        assert!(
            (self
                .node
                .order(&["ready", "--wait", "--timeout", "60"])
                .status)
                .success()
        );
    }

    /// The role of each master that this one knows, by name.
    pub fn roles(&self) -> Vec<(String, String)> {
        let list = self.node.order_json(&["masters"]);
        let role = |one: &serde_json::Value| {
            let text = |field| one[field].as_str().unwrap().to_owned();
            (text("name"), text("role"))
        };
        list["masters"]
            .as_array()
            .unwrap()
            .iter()
            .map(role)
            .collect()
    }

    #[track_caller]
    pub fn takes_the_lead(&self) {
        eventually("it leads", || {
            self.node
                .order(&["masters", "hand-over", &self.address])
                .status
                .success()
        });
    }
}

pub(super) fn start_group(hosts: [&Host; 3]) -> [Service; 3] {
    let masters = hosts.map(|host| host.start(&hosts));
    hosts.into_iter().for_each(Host::becomes_ready);
    masters
}

#[track_caller]
fn assert_stops(mut process: Process, advice: &str) {
    assert_eq!(process.wait().code(), Some(1));
    let line = process.log.last().unwrap();
    assert!(
        line.starts_with("croupier: ") && line.contains(advice),
        "{line}"
    );
}

#[test]
fn one_file_starts_all_three_and_any_of_them_answers_for_the_cluster() {
    let hosts = [Host::new(), Host::new(), Host::new()];
    let mut file = "celeborn.master.ha.enabled true\n".to_owned();
    for (id, host) in hosts.iter().enumerate() {
        let port = host.address.rsplit(':').next().unwrap();
        // Celeborn's former spelling still counts.
        file += &format!("celeborn.ha.master.node.m{id}.host 127.0.0.1\n");
        file += &format!("celeborn.master.ha.node.m{id}.ratis.port {port}\n");
    }
    let masters = [0, 1, 2].map(|id| {
        std::fs::write(hosts[id].node.path("all.conf"), &file).unwrap();
        let mut command = hosts[id].node.remote("master");
        command.args(["--properties-file=all.conf", "--port=0"]);
        Service::start(command.args(["--node", &format!("m{id}")]))
    });
    hosts.iter().for_each(Host::becomes_ready);
    assert!(!masters[0].process.has_logged("no effect"));
    assert!(
        hosts[0]
            .node
            .order(&["masters", "hand-over", "m2"])
            .status
            .success()
    );
    let roles = hosts[1].roles();
    assert_eq!(
        Vec::from_iter(roles.iter().map(|(_, role)| role)),
        ["follower", "follower", "leader"]
    );
    assert_eq!(
        masters.each_ref().map(|one| one.metric("IsActiveMaster")),
        [0, 0, 1]
    );
    assert_eq!(masters[1].metric("RaftVoterCount"), 3);
    assert!(masters[1].metric("RaftLeaderChangeCount") >= 1);

    let machine = Node::new();
    let _worker = machine.start_worker(masters[0].address("master"));
    hosts[1].node.sees(&["available"]);
    write(&masters[2], "app-0", false);
    for route in ["/metrics", "/metrics/prometheus"] {
        let counts_workers = |one: &Service| one.get(route).1.contains("AvailableWorkerCount");
        assert_eq!(masters.each_ref().map(counts_workers), [false, false, true]);
    }
    let follower = &hosts[0].node;
    assert_eq!(
        follower.order_json(&["apps"])["applications"][0]["app_id"],
        "app"
    );
    assert!(
        follower
            .order(&["apps", "remove", "app", "--delete-files"])
            .status
            .success()
    );
    assert_eq!(masters[2].metric("RunningApplicationCount"), 0);
}

#[test]
fn a_leader_that_is_told_to_stop_hands_over_first() {
    let (a, b, c) = (Host::new(), Host::new(), Host::new());
    let [mut first, _second, _third] = start_group([&a, &b, &c]);
    a.takes_the_lead();
    first
        .process
        .wait_for(&format!("master {} leads", a.address));
    first.process.signal(Signal::TERM);
    first.process.wait_for("stopping");
    first.process.wait_for("leads in term");
    assert!(first.process.wait().success());
    eventually("it is missed", || {
        b.roles()
            .contains(&(a.address.clone(), "unreachable".into()))
    });
}

#[test]
fn a_master_joins_once_it_is_added_and_stops_when_it_is_removed() {
    let (a, b, c, d) = (Host::new(), Host::new(), Host::new(), Host::new());
    let [first, _second, _third] = start_group([&a, &b, &c]);
    let all = [&a, &b, &c, &d];
    let advice = format!("run `croupier masters add {0} {0}`", d.address);
    assert_stops(Process::spawn(&mut d.command(&all)), &advice);

    assert!(
        b.node
            .order(&["masters", "add", &d.address])
            .status
            .success()
    );
    let _fourth = d.start(&all);
    d.becomes_ready();
    a.takes_the_lead();
    assert!(
        d.node
            .order(&["masters", "remove", &a.address])
            .status
            .success()
    );
    assert_stops(first.process, "it was removed");
    assert_stops(Process::spawn(&mut a.command(&all)), "it was removed");
    assert_eq!(d.roles().len(), 3);
}

#[test]
fn a_wrong_peer_list_stops_that_master_alone() {
    let (a, b, c, typo) = (Host::new(), Host::new(), Host::new(), Host::new());
    let (right, wrong) = ([&a, &b, &c], [&a, &typo, &c]);
    let _others = [a.start(&right), b.start(&right)];
    assert_stops(
        Process::spawn(&mut c.command(&wrong)),
        "give it the same list",
    );
    let third = c.start(&right);
    right.into_iter().for_each(Host::becomes_ready);

    drop(third);
    std::fs::remove_dir_all(c.node.path("state")).unwrap();
    assert_stops(Process::spawn(&mut c.command(&wrong)), "Correct the list");
    assert_stops(Process::spawn(&mut c.command(&[&c])), "another cluster");
    let line = Process::refusal(&mut c.command(&[&a, &b]));
    assert!(
        line.contains("expected one of the listed masters"),
        "{line}"
    );
    let line = Process::refusal(&mut c.command(&[&a, &c, &c]));
    assert!(line.contains("two masters are listed at"), "{line}");
    [&a, &b].into_iter().for_each(Host::becomes_ready);
}

#[test]
fn a_master_of_another_cluster_or_with_a_damaged_log_stops_until_it_starts_empty() {
    let (a, b, c) = (Host::new(), Host::new(), Host::new());
    let (all, log) = ([&a, &b, &c], c.node.path("state/raft.redb"));
    let [_first, _second, third] = start_group(all);
    third.stop();
    let line = Process::refusal(&mut c.node.remote("master"));
    assert!(line.contains("List them again"), "{line}");

    std::fs::remove_file(&log).unwrap();
    c.node.start_master(0).stop();
    assert_stops(
        Process::spawn(&mut c.command(&all)),
        "belongs to another cluster",
    );

    std::fs::write(&log, [1; 9000]).unwrap();
    let line = Process::refusal(&mut c.command(&all));
    assert!(
        line.contains("raft.redb") && line.contains("--start-empty"),
        "{line}"
    );
    let inspection = c
        .node
        .croupier()
        .args(["inspect", "state"])
        .output()
        .unwrap();
    assert!(
        String::from_utf8(inspection.stdout)
            .unwrap()
            .contains("problem: raft.redb")
    );
    let _third = Service::start(c.command(&all).arg("--start-empty"));
    all.into_iter().for_each(Host::becomes_ready);
    assert_eq!(a.roles().len(), 3);
}

#[test]
fn the_last_master_can_go_on_alone_with_every_shuffle() {
    let (a, b, c, machine) = (Host::new(), Host::new(), Host::new(), Node::new());
    let masters = start_group([&a, &b, &c]);
    a.takes_the_lead();
    let mut worker = machine.remote("worker");
    worker.args(["--master", &masters[0].address("master").to_string()]);
    let _worker = Service::start(worker.args(FAST_BEATS));
    let shuffle = write(&masters[0], "app-0", false);
    drop(masters);

    let alone = Service::start(a.node.remote("master").arg("--leave-group"));
    assert_eq!(alone.metric("RegisteredShuffleCount"), 1);
    assert_readable(&shuffle, &shuffle.locations[0]);
    alone.stop();
    assert_eq!(a.node.start_master(0).metric("RegisteredShuffleCount"), 1);
}

#[test]
fn a_single_master_keeps_its_shuffles_when_either_state_directory_is_lost() {
    let (host, machine) = (Node::new(), Node::new());
    let start = || Service::start(host.remote("master").args(["--state-dir", "other"]));
    let master = start();
    let _worker = machine.start_worker(master.address("master"));
    write(&master, "app-0", false);
    drop(master);
    for lost in ["state", "other"] {
        std::fs::remove_dir_all(host.path(lost)).unwrap();
        let master = start();
        assert_eq!(master.metric("RegisteredShuffleCount"), 1);
        master.stop();
    }
}

#[test]
fn of_two_masters_with_state_of_their_own_the_later_one_stops() {
    let (a, b) = (Host::new(), Host::new());
    [&a, &b]
        .into_iter()
        .for_each(|host| host.node.start_master(0).stop());
    let _first = a.start(&[&a, &b]);
    a.node.sees(&[]);
    assert_stops(
        Process::spawn(&mut b.command(&[&a, &b])),
        "belongs to another cluster",
    );
    a.becomes_ready();
}

#[test]
fn a_copy_of_a_running_master_s_state_does_not_take_its_place() {
    let (a, b, c, clone) = (Host::new(), Host::new(), Host::new(), Host::new());
    let [_first, _second, third] = start_group([&a, &b, &c]);
    third.stop();
    std::fs::create_dir(clone.node.path("state")).unwrap();
    let log = "state/raft.redb";
    std::fs::copy(c.node.path(log), clone.node.path(log)).unwrap();
    let third = c.start(&[&a, &b, &c]);
    c.becomes_ready();
    assert_stops(
        Process::spawn(&mut clone.command(&[&a, &b, &clone])),
        "is a copy",
    );

    // With the original gone, it is a move.
    third.stop();
    let _moved = clone.start(&[&a, &b, &clone]);
    clone.becomes_ready();
    assert!(a.roles().iter().all(|(name, _)| *name != c.address));
}

#[test]
fn every_master_s_page_shows_the_cluster_for_as_long_as_one_leads() {
    let (hosts, node) = ([Host::new(), Host::new(), Host::new()], Node::new());
    let masters = start_group(hosts.each_ref());
    hosts[0].takes_the_lead();
    let _worker = start_worker(&node, &masters.each_ref());
    store(&masters[0], "app-0", 3);
    let shows_the_cluster = |master: &Service| {
        let status = master.json("/status/json");
        figure(master, "app", "stored_bytes") >> 20 == 3
            && status["workers"][0]["state"] == "available"
            && status["cluster"]["masters"].as_array().unwrap().len() == 3
    };
    eventually("the figures", || masters.iter().all(shows_the_cluster));
    assert!(push(&masters[0], "replicated-0", true).is_err());
    eventually("the leader's refusal", || {
        let hit = |master: &Service| {
            master.json("/status/json")["failures"][0]["last_application"].take()
        };
        masters.iter().all(|master| hit(master) == "replicated")
    });

    let [first, second, third] = masters;
    drop(first);
    eventually("the next leader's", || {
        [&second, &third].into_iter().all(shows_the_cluster)
    });
    drop(second);
    eventually("the admission that they are unknown", || {
        let cluster = third.json("/status/json")["cluster"].take();
        cluster["totals"].is_null() && cluster["unknown_because"].is_string()
    });
}
