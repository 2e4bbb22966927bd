//! Celeborn's keys and variables, apart from those for hosts.

use std::fs;
use std::process::Command;

use super::{assert_refused, start_warning_of, with};
use crate::support::{Node, Service};

/// With nothing set but what keeps it on free loopback ports.
fn worker(node: &Node) -> Command {
    let mut command = node.croupier();
    command.args(["worker", "--bind=127.0.0.1", "--http-port=0"]);
    command.args(["--master-port=0", "--state-dir=state"]);
    command
}

fn conf_dir(node: &Node, file: &str, text: &str) {
    fs::create_dir_all(node.path("conf")).unwrap();
    fs::write(node.path("conf").join(file), text).unwrap();
}

#[test]
fn each_key_of_a_cluster_s_file_is_honoured_or_named() {
    let (host, node) = (Node::new(), Node::new());
    let master = host.start_master(0);
    let text = format!(
        "celeborn.master.endpoints={}
         celeborn.master.ha.enabled=true
         celeborn.master.ha.node.0.host=master-0
         celeborn.master.ha.ratis.raft.rpc.type=grpc
         celeborn.master.heartbeat.worker.timeout=120s
         celeborn.worker.heartbeat.timeout=120s
         celeborn.worker.fetch.io.threads=32
         celeborn.worker.flusher.buffer.size=256K
         celeborn.worker.monitor.disk.enabled=false
         celeborn.worker.graceful.shutdown.enabled=true
         celeborn.client.push.stageEnd.timeout=120s
         celeborn.ssl.push.enabled=false
         celeborn.metrics.enabled=true
         celeborn.of.a.later.release=1",
        master.address("master")
    );
    conf_dir(&node, "celeborn-defaults.conf", &text);
    let mut command = node.remote("worker");
    command.env("CELEBORN_HOME", node.path(""));
    command.env("CELEBORN_WORKER_MEMORY", "2g");
    let warnings = [
        "celeborn.master.ha.ratis.raft.rpc.type has no effect",
        "celeborn.worker.fetch.io.threads has no effect here: threads are set by",
        "celeborn.worker.monitor.disk.enabled has no effect",
        "celeborn.client.push.stageEnd.timeout has no effect here: only clients read it",
        "celeborn.of.a.later.release has no effect",
        "CELEBORN_WORKER_MEMORY has no effect",
    ];
    let _worker = start_warning_of(&node, &mut command, &warnings);
    host.sees(&["available"]);
}

#[test]
fn a_near_miss_is_pointed_out() {
    for (written, meant) in [
        ("celeborn.auth.enabeld", "celeborn.auth.enabled"),
        ("celborn.auth.enabled", "celeborn.auth.enabled"),
        ("spark.celeborn.auth.enabled", "celeborn.auth.enabled"),
        ("celeborn.ssl.Push.enable", "celeborn.ssl.push.enabled"),
    ] {
        let node = Node::new();
        let mut command = with(node.remote("master"), &[&format!("{written}=true")]);
        let warning = format!("{written} has no effect here: did you mean {meant}?");
        start_warning_of(&node, &mut command, &[&warning]);
    }
    let node = Node::new();
    let mut command = node.remote("worker");
    command.env("CELEBORN_LOCAL_HOST_NAME", "localhost");
    let warning = "NAME has no effect here: did you mean CELEBORN_LOCAL_HOSTNAME?";
    start_warning_of(&node, &mut command, &[warning]);
}

#[test]
fn a_protection_that_is_not_given_stops_the_role_that_is_asked_for_it() {
    for (role, key, value) in [
        ("master", "master.http.auth.supportedSchemes", "BASIC"),
        ("worker", "master.http.auth.supportedSchemes", "BASIC"),
        ("worker", "worker.http.auth.supportedSchemes", "NEGOTIATE"),
        ("master", "master.http.ssl.enabled", "TRUE"),
        ("worker", "worker.http.ssl.enabled", "true"),
        ("master", "master.allowWorkerHostPattern", "worker-.*"),
        ("worker", "master.denyWorkerHostPattern", "guest-.*"),
    ] {
        let node = Node::new();
        let mut command = with(node.remote(role), &[&format!("celeborn.{key}={value}")]);
        assert_refused(&node, &mut command, &[key, "does not give this protection"]);
    }
    let node = Node::new();
    let of_masters = ["celeborn.master.http.ssl.enabled=true"];
    let mut command = with(node.remote("worker"), &of_masters);
    start_warning_of(&node, &mut command, &["ssl.enabled has no effect"]);
}

#[test]
fn an_older_name_is_read_and_is_named_in_errors() {
    for (older, current) in [
        ("worker.disk.reserve.size", "storage.disk.reserve.size"),
        ("worker.shuffle.commit.timeout", "commitFiles.timeout"),
        ("worker.partitionSorter.threads", "sortPartition.threads"),
        ("application.heartbeat.timeout", "application.timeout"),
    ] {
        let node = Node::new();
        let mut command = with(worker(&node), &[&format!("celeborn.{older}=much")]);
        assert_refused(&node, &mut command, &[current, older]);
    }
    let node = Node::new();
    let reserve = ["celeborn.worker.disk.reserve.size=1p"];
    let _worker = Service::start(&mut with(worker(&node), &reserve));
    node.sees(&["excluded"]);
}

#[test]
fn a_stronger_source_wins_under_either_name() {
    let node = Node::new();
    let text = "celeborn.worker.storage.disk.reserve.size 1p";
    conf_dir(&node, "celeborn-defaults.conf", text);
    let mut command = with(worker(&node), &["celeborn.worker.disk.reserve.size=0"]);
    let _worker = start_warning_of(&node, command.env("CELEBORN_HOME", node.path("")), &[]);
    node.sees(&["available"]);
}

#[test]
fn off_heap_memory_is_the_limit_unless_croupier_s_key_is_set() {
    let node = Node::new();
    let mut command = worker(&node);
    command.env("CELEBORN_WORKER_OFFHEAP_MEMORY", "96M");
    let limits = |worker: Service| {
        let (_, text) = worker.get("/metrics");
        let limits = text
            .lines()
            .filter(|line| line.contains("memoryLimitBytes"));
        Vec::from_iter(limits.map(str::to_owned))
    };
    let exported = limits(start_warning_of(&node, &mut command, &[]));
    let mut set = with(worker(&node), &["croupier.memory.limit=96m"]);
    assert_eq!(exported, limits(Service::start(&mut set)));

    let mut command = with(command, &["croupier.memory.limit=80m"]);
    let warning = "CELEBORN_WORKER_OFFHEAP_MEMORY has no effect on croupier.memory.limit";
    assert_ne!(
        exported,
        limits(start_warning_of(&node, &mut command, &[warning]))
    );

    let mut command = worker(&node);
    command.env("CELEBORN_WORKER_OFFHEAP_MEMORY", "lots");
    assert_refused(&node, &mut command, &["CELEBORN_WORKER_OFFHEAP_MEMORY"]);
}

#[test]
fn java_options_beat_the_file_and_references_are_replaced() {
    let node = Node::new();
    let text = "celeborn.worker.storage.baseDir.prefix ${env:DISKS}/${system:kind}
                celeborn.worker.storage.baseDir.number 5";
    conf_dir(&node, "celeborn-defaults.conf", text);
    let mut command = node.remote("worker");
    command
        .env("CELEBORN_HOME", node.path(""))
        .env("DISKS", "mnt")
        .env(
            "CELEBORN_WORKER_JAVA_OPTS",
            "-XX:+UseG1GC -Dkind=ssd '-Dceleborn.worker.storage.baseDir.number=2'",
        );
    let warning = "part of CELEBORN_WORKER_JAVA_OPTS has no effect";
    let _worker = start_warning_of(&node, &mut command, &[warning]);
    let exists = ["ssd1", "ssd2", "ssd3"].map(|name| node.path("mnt").join(name).exists());
    assert_eq!(exists, [true, true, false]);
}

#[test]
fn what_the_start_script_would_set_is_named_and_its_protection_is_not_lost() {
    let node = Node::new();
    let script = "# CELEBORN_LOCAL_IP=10.0.0.1\nexport CELEBORN_WORKER_OFFHEAP_MEMORY=\"4g\"\n";
    conf_dir(&node, "celeborn-env.sh", script);
    let mut command = node.remote("worker");
    command.env("CELEBORN_CONF_DIR", node.path("conf"));
    let warnings = ["OFFHEAP_MEMORY in ", "celeborn-env.sh has no effect"];
    start_warning_of(&node, &mut command, &warnings);

    let script = "CELEBORN_WORKER_JAVA_OPTS=\"-Xss1m \\\n  -Dceleborn.auth.enabled=true\"\n";
    conf_dir(&node, "celeborn-env.sh", script);
    assert_refused(&node, &mut command, &["celeborn.auth.enabled", "env.sh"]);
}

#[test]
fn a_storage_directory_that_would_be_misread_is_refused() {
    for value in [
        &b"\"one,two\""[..],
        b"one  # fast disk",
        b"~/one",
        b"one/${env:UNSET}",
        b"one;/two",
        b"one /two",
        b"one,:disktype=SSD",
        b"donn\xe9es",
    ] {
        let node = Node::new();
        let text = [b"celeborn.worker.storage.dirs ", value].concat();
        fs::write(node.path("file"), text).unwrap();
        let mut command = node.remote("worker");
        command.arg("--properties-file=file");
        assert_refused(&node, &mut command, &["storage.dirs: expected a path"]);
    }
}

#[test]
fn a_line_in_another_format_is_pointed_out() {
    let node = Node::new();
    let text = "--conf celeborn.auth.enabled=true
                - celeborn.ssl.enabled: true
                <property><name>celeborn.quota.enabled</name><value>false</value></property>
                export CELEBORN_LOCAL_IP=127.0.0.2
                CELEBORN_WORKER_OFFHEAP_MEMORY=4g
                croupier.worker.rack /r7 # by the door";
    fs::write(node.path("file"), text).unwrap();
    let warnings = [
        "celeborn.auth.enabled has no effect here: its line has to start with it",
        "celeborn.ssl.enabled has no effect",
        "celeborn.quota.enabled has no effect",
        "CELEBORN_LOCAL_IP has no effect here: it is a variable",
        "CELEBORN_WORKER_OFFHEAP_MEMORY has no effect",
        "croupier.worker.rack has quotes or a comment",
    ];
    start_warning_of(
        &node,
        node.remote("worker").arg("--properties-file=file"),
        &warnings,
    );
}
