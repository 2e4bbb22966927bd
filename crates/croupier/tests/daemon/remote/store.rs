//! The remote store: its settings, what the daemons say of it, and a worker that is replaced.

use std::fs;
use std::process::Command;

use croupier_stores::testing::{Fault, MockS3};
use serde_json::{Value, json};

use super::support::{FAST_BEATS, assert_readable, unregister, write};
use crate::doctor::{assert_mentions, doctor, found};
use crate::support::{Node, Process, Service, eventually};

const DURABLE: [&str; 2] = ["--conf", "croupier.store.durableCommits=true"];

impl Node {
    /// As [`remote`](Self::remote), with a store in `s3`.
    pub fn with_store(&self, role: &str, s3: &MockS3) -> Command {
        let mut command = self.remote(role);
        command.args(["--store", "s3://bucket/top"]);
        command.envs(s3.variables());
        command
    }
}

/// Waits until writes, reads, listings and deletions are in these conditions.
#[track_caller]
fn requests_are(service: &Service, wanted: [&str; 4]) -> Value {
    let mut store = Value::Null;
    eventually(&wanted.join(", "), || {
        store = service.json("/status/json")["store"].take();
        let operations = store["operations"].as_array().unwrap().iter();
        operations.map(|one| &one["condition"]).eq(&wanted)
    });
    store
}

fn states(service: &Service) -> Vec<Value> {
    let health = service.json("/health");
    let problems = health["problems"].as_array().unwrap().iter();
    problems.map(|one| one["state"].clone()).collect()
}

#[test]
fn a_worker_without_its_disks_and_state_gets_its_ports_and_serves_what_it_had() {
    let (s3, host) = (MockS3::start().unwrap(), Node::new());
    let master = Service::start(&mut host.with_store("master", &s3));
    let command = |node: &Node| {
        let mut command = node.with_store("worker", &s3);
        command.args(["--master", &master.address("master").to_string()]);
        command.args(DURABLE).args(FAST_BEATS);
        command
    };
    let nodes = [Node::new(), Node::new()];
    let worker = Service::start(&mut command(&nodes[0]));
    host.sees(&["available"]);
    let shuffle = write(&master, "app-0", false);
    let store = requests_are(&worker, ["works"; 4]);
    assert_eq!(store["location"], "s3://bucket/top");
    assert!(store["held_bytes"].as_u64() > Some(0), "{store}");
    let series = worker.get("/metrics/prometheus").1;
    assert_mentions(&series, &["_S3FlushSize_Count{", "_FlushS3DataTime_Max{"]);
    assert!(!series.contains("HdfsFlush"));

    let mut twin = Process::spawn(&mut command(&nodes[1]));
    twin.wait_for("croupier.worker.name: the worker of this name has port");
    assert_eq!(twin.wait().code(), Some(1));

    drop(worker);
    let _worker = Service::start(&mut command(&nodes[1]));
    assert_readable(&shuffle, &shuffle.locations[0]);
    unregister(&master, &shuffle);
    eventually("its objects go", || {
        s3.objects().keys().all(|key| key.contains("/holders/"))
    });
}

#[test]
fn health_and_the_page_tell_of_a_store_that_denies_requests_until_it_allows_them() {
    let (s3, node) = (MockS3::start().unwrap(), Node::new());
    s3.interfere(|seen| (seen.method == "PUT").then(|| Fault::refusal(403, "AccessDenied")));
    let worker = Service::start(node.with_store("worker", &s3).args(DURABLE));
    eventually("both problems", || {
        let states = states(&worker);
        states.contains(&json!("store_failing")) && states.contains(&json!("waiting_for_store"))
    });
    let health = worker.get("/health");
    assert_eq!((health.0, worker.get("/ready").0), (200, 503));
    assert_mentions(&health.1, &["s3://bucket/top fail (write)", "AccessDenied"]);
    let store = worker.json("/status/json")["store"].take();
    assert_eq!(store["operations"][0]["condition"], "denied");

    s3.interfere(|_| None);
    eventually("no problem", || states(&worker).is_empty());
}

#[test]
fn doctor_tries_each_request_and_leaves_nothing() {
    let (s3, node) = (MockS3::start().unwrap(), Node::new());
    for role in ["worker", "master"] {
        let well = found(&mut doctor(&node, &node.with_store(role, &s3)), "ok");
        let verbs = [
            "can write in s3://bucket/top",
            "can read",
            "can list",
            "can delete",
        ];
        assert_mentions(&well, &verbs);
    }
    assert!(s3.objects().is_empty());

    let daemon = node.with_store("worker", &s3);
    s3.interfere(|seen| (seen.method == "POST").then(|| Fault::refusal(403, "AccessDenied")));
    let problems = found(&mut doctor(&node, &daemon), "problem");
    assert_mentions(&problems, &["cannot delete", "AccessDenied", "may delete"]);
    assert!(!problems.contains("cannot write"), "{problems}");

    let empty = || Fault::Answer(200, "<ListBucketResult/>".to_owned());
    s3.interfere(move |seen| seen.target.contains("list-type").then(empty));
    assert_mentions(
        &found(&mut doctor(&node, &daemon), "problem"),
        &["a listing lacks"],
    );
}

#[test]
fn celeborns_keys_and_hadoops_files_set_up_the_store_and_no_secret_is_shown() {
    let (s3, node) = (MockS3::start().unwrap(), Node::new());
    let site = format!(
        r#"<configuration>
             <property><name>mock</name><value>{}</value></property>
             <property><name>fs.s3a.endpoint</name><value>${{mock}}</value></property>
             <property><name>fs.s3a.access.key</name><value>of-the-file</value></property>
           </configuration>"#,
        s3.endpoint()
    );
    fs::create_dir(node.path("hadoop")).unwrap();
    fs::write(node.path("hadoop/core-site.xml"), site).unwrap();
    let other = MockS3::start().unwrap();
    let mut command = node.remote("worker");
    command.envs(other.variables()).env("KEY_ID", "hunter1");
    command.env("HADOOP_CONF_DIR", node.path("hadoop"));
    for setting in [
        "celeborn.storage.activeTypes=hdd,s3",
        "celeborn.storage.s3.dir=s3a://bucket/celeborn",
        "celeborn.storage.s3.endpoint.region=north",
        "celeborn.storage.hdfs.dir=hdfs://127.0.0.1/unused",
        "celeborn.hadoop.fs.s3a.access.key=${env:KEY_ID}",
        "celeborn.hadoop.fs.s3a.secret.key=hunter2",
        "celeborn.hadoop.fs.s3a.fast.upload=true",
    ] {
        command.args(["--conf", setting]);
    }
    let worker = Service::start(&mut command);
    let store = requests_are(&worker, ["works"; 4]);
    assert_eq!(store["location"], "s3a://bucket/celeborn");
    let signed = &s3.take_seen()[0].headers["authorization"];
    assert_mentions(signed, &["=hunter1/", "/north/s3/"]);
    assert!(other.take_seen().is_empty());

    let log = worker.process.log.join("\n");
    assert_mentions(
        &log,
        &["hdfs.dir has no effect", "fast.upload has no effect"],
    );
    assert_eq!(log.matches("no effect").count(), 2, "{log}");
    let settings = node.order_json(&["settings", "--all"]).to_string();
    assert!(settings.contains("s3a://bucket/celeborn"));
    for text in [log, settings, worker.get("/api/v1/conf").1] {
        assert!(!text.contains("hunter"), "{text}");
    }
}

#[test]
fn a_mistake_stops_the_start_and_doctor_finds_it() {
    let (s3, node) = (MockS3::start().unwrap(), Node::new());
    for (setting, cause) in [
        ("croupier.store.url=/mnt/shared", "expected s3://"),
        ("croupier.store.url=s3://id:hunter2@bucket", "credentials"),
        ("croupier.store.url=hdfs:///shuffle", "HADOOP_CONF_DIR"),
        ("croupier.store.durableCommits=true", "needs a remote store"),
    ] {
        let mut command = node.remote("worker");
        command.envs(s3.variables()).args(["--conf", setting]);
        let diagnosis = found(&mut doctor(&node, &command), "problem");
        for text in [diagnosis, Process::refusal(&mut command)] {
            assert!(text.contains(cause) && !text.contains("hunter2"), "{text}");
        }
    }
}

#[test]
fn without_a_url_there_is_no_store() {
    let (s3, node) = (MockS3::start().unwrap(), Node::new());
    let mut command = node.remote("worker");
    command
        .envs(s3.variables())
        .env("HADOOP_CONF_DIR", "absent");
    let worker = Service::start(command.args(["--conf", "celeborn.storage.availableTypes=S3"]));
    write(&worker, "app-0", false);
    assert!(worker.process.has_logged("no store is named"));
    assert_eq!(worker.json("/status/json")["store"], Value::Null);
    assert!(s3.take_seen().is_empty());
}
