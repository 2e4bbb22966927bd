//! Flags, settings files, and what a worker remembers.

use std::fs;
use std::net::TcpListener;

use super::support::{assert_readable, write};
use crate::support::{Node, Process, Service};

const OWN_PORTS: [&str; 4] = ["rpc", "push", "fetch", "replicate"];

fn only_worker(node: &Node) -> String {
    node.order_json(&["workers"])["workers"][0]["id"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[test]
fn a_worker_by_itself_is_enough_for_a_shuffle() {
    let node = Node::new();
    let worker = Service::start(&mut node.remote("worker"));
    let shuffle = write(&worker, "app-0", false);
    assert_readable(&shuffle, &shuffle.locations[0]);
    assert!(node.path("state/data").is_dir());
    assert!(worker.process.has_logged("WARN authentication is off"));
    assert_eq!(worker.json("/health")["status"], "ok");
    assert_eq!(
        (
            worker.metric("WorkerCount"),
            worker.metric("IsRegisteredWorker")
        ),
        (1, 1)
    );

    let (_, text) = worker.get("/metrics");
    let mut types = Vec::from_iter(text.lines().filter(|line| line.starts_with("# TYPE")));
    types.sort_unstable();
    assert_eq!(types.windows(2).find(|pair| pair[0] == pair[1]), None);
    worker.stop();
}

#[test]
fn a_worker_remembers_its_advertised_host_and_its_ports() {
    let node = Node::new();
    let worker = Service::start(node.remote("worker").args(["--advertise", "localhost"]));
    let ports = OWN_PORTS.map(|name| worker.address(name).port().to_string());
    let id = format!("localhost:{}", ports.join(":"));
    assert_eq!(only_worker(&node), id);
    drop(worker);

    let _worker = Service::start(&mut node.remote("worker"));
    node.sees(&["available"]);
    assert_eq!(only_worker(&node), id);
}

#[test]
fn a_remembered_port_that_is_taken_stops_the_start_until_another_is_set() {
    let node = Node::new();
    let fetch = Service::start(&mut node.remote("worker")).address("fetch");
    let _squatter = TcpListener::bind(fetch).unwrap();
    let line = Process::refusal(&mut node.remote("worker"));
    assert!(line.contains("celeborn.worker.fetch.port"), "{line}");
    assert!(
        line.contains(&format!("port {} is taken", fetch.port())),
        "{line}"
    );

    let free = Service::start(&mut Node::new().remote("worker")).address("fetch");
    let setting = format!("celeborn.worker.fetch.port={}", free.port());
    let worker = Service::start(node.remote("worker").args(["--conf", &setting]));
    assert_eq!(worker.address("fetch"), free);
    assert!(
        worker
            .process
            .has_logged("readers will not find its older files")
    );
}

#[test]
fn celeborn_s_own_file_is_read_as_an_editor_saves_it() {
    let (host, node) = (Node::new(), Node::new());
    let master = host.start_master(0);
    let text = format!(
        "\u{feff}celeborn.master.endpoints   {}  \r\n# Disks\r\n\
         celeborn.worker.storage.dirs = one:disktype=SSD, two\r\n\
         celeborn.metrics.enabled true\r\ncroupier.worker.rack /r7",
        master.address("master")
    );
    fs::write(node.path("celeborn-defaults.conf"), text).unwrap();
    let _worker = Service::start(
        node.remote("worker")
            .env("CELEBORN_CONF_DIR", node.path("")),
    );
    host.sees(&["available"]);
    let listed = &host.order_json(&["workers"])["workers"][0];
    assert_eq!(
        (&listed["rack"], &listed["disks"]),
        (&"/r7".into(), &2.into())
    );
}

#[test]
fn with_authentication_a_worker_joins_at_the_internal_port_and_strangers_are_refused() {
    let (host, node) = (Node::new(), Node::new());
    fs::write(host.path("secret"), "between us\n").unwrap();
    let secret = format!(
        "croupier.cluster.secretFile={}",
        host.path("secret").display()
    );
    let secure = ["--conf", "celeborn.auth.enabled=true", "--conf", &secret];
    let master = Service::start(host.remote("master").args(secure));
    let internal = master.address("master-internal").to_string();
    let worker = Service::start(
        node.remote("worker")
            .args(secure)
            .args(["--master", &internal]),
    );
    host.sees(&["available"]);
    assert!(!worker.process.has_logged("WARN"));
    let error = super::support::push(&master, "app-0", false).err().unwrap();
    assert!(
        error.to_string().contains("needs authentication"),
        "{error}"
    );
}

#[test]
fn a_worker_at_the_port_for_applications_is_told_of_the_internal_port() {
    let (host, node) = (Node::new(), Node::new());
    let path = host.path("secret");
    fs::write(&path, "between us\n").unwrap();
    let secret = format!("croupier.cluster.secretFile={}", path.display());
    let secure = ["--conf", "celeborn.auth.enabled=true", "--conf", &secret];
    let master = Service::start(host.remote("master").args(secure));
    let public = master.address("master").to_string();
    let mut command = node.remote("worker");
    let mut worker = Process::spawn(command.args(secure).args(["--master", &public]));
    let warning = worker.wait_for("; trying again");
    assert!(warning.contains("master's internal port"), "{warning}");
}

#[test]
fn a_mistake_is_one_line_that_names_its_cause() {
    for (role, flag, value, cause) in [
        ("worker", "--master", "host:port", "expected HOST:PORT"),
        ("worker", "--advertise", "host:1", "no port"),
        (
            "worker",
            "--dir",
            "hdfs://name/shuffle",
            "hdfs storage goes in croupier.store.url",
        ),
        (
            "worker",
            "--conf",
            "croupier.worker.rangeread=sort",
            "croupier.worker.rangeRead",
        ),
        (
            "worker",
            "--conf",
            "celeborn.ssl.enabled=true",
            "celeborn.ssl.keyStore",
        ),
        (
            "master",
            "--conf",
            "celeborn.master.heartbeat.application.timeout=300",
            "at least 1s",
        ),
        (
            "master",
            "--conf",
            "celeborn.master.ha.enabled=true",
            "no master is listed",
        ),
        ("master", "--properties-file", "absent.conf", "absent.conf"),
    ] {
        let line = Process::refusal(Node::new().remote(role).args([flag, value]));
        assert!(line.contains(cause), "{line}");
    }
}
