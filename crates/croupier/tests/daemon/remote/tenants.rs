//! The commands for dynamic settings, quotas and tags, and Celeborn's file of them.

use std::fs;

use serde_json::json;

use super::commands::assert_refused;
use super::support::{batch, write};
use crate::support::{Node, Process, Service, eventually};

const TENANT_FILES: &str = "celeborn.quota.tenant.diskFileCount";

/// What the command prints, with one blank between its words.
#[track_caller]
fn lines(node: &Node, command: &str) -> Vec<String> {
    let output = node.order(&Vec::from_iter(command.split(' ')));
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    let words = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    text.lines().map(words).collect()
}

#[test]
fn a_quota_is_set_shown_with_its_use_and_kept_through_a_crash() {
    let (host, node) = (Node::new(), Node::new());
    let master = host.start_master(0);
    let _worker = node.start_worker(master.address("master"));
    let bytes = batch(&write(&master, "app-0", false)).len();
    let quotas = || host.order_json(&["quotas"])["quotas"].take();
    eventually("the report", || quotas()[0]["stored_bytes"] == bytes);
    let [tenant, user] = ["tenant", "user"].map(|name| quotas()[2][name].take());
    let (tenant, user) = (tenant.as_str().unwrap(), user.as_str().unwrap());

    lines(&host, "quotas set --bytes 2g");
    lines(&host, &format!("quotas set --tenant {tenant} --files 5"));
    let own = format!("--tenant {tenant} --user {user}");
    lines(&host, &format!("quotas set {own} --bytes 100 --files 9"));
    let expected = [
        "TENANT USER STORED LIMIT FILES LIMIT STATE".to_owned(),
        format!("* * {bytes} B 2.0 GiB 1 none ok"),
        format!("{tenant} * {bytes} B none 1 5 ok"),
        format!("{tenant} {user} {bytes} B 100 B 1 9 reached"),
    ];
    assert_eq!(lines(&host, "quotas"), expected);

    lines(&host, &format!("quotas unset {own}"));
    lines(
        &host,
        "dynamic unset celeborn.quota.cluster.diskBytesWritten",
    );
    drop(master);
    let _master = host.start_master(0);
    let kept = format!("{tenant} * {TENANT_FILES} 5 log");
    assert_eq!(lines(&host, "dynamic")[1..], [kept]);

    assert_refused(&host, &["quotas", "set", "--bytes=1.5g"], "whole units");
    assert_refused(&host, &["dynamic", "set", "a=b"], "\"a\" is not a setting");
    assert_refused(&node, &["quotas"], "ask the master");
    for mistake in ["--tenant=", "--user=a"] {
        let output = host.order(&["quotas", "set", "--bytes=1", mistake]);
        assert_eq!(output.status.code(), Some(2));
    }
}

#[test]
fn tags_are_given_listed_and_taken() {
    let (host, node) = (Node::new(), Node::new());
    let master = host.start_master(0);
    let _worker = node.start_worker(master.address("master"));
    host.sees(&["available"]);
    assert_eq!(lines(&host, "tags"), ["No tags."]);
    assert_eq!(lines(&host, "tags add ssd other")[1..], ["ssd 0 other log"]);
    lines(&host, "tags add ssd 127.0.0.1");
    let left = lines(&host, "tags remove ssd other");
    assert_eq!(left[1..], ["ssd 1 127.0.0.1 log"]);
    assert_eq!(
        host.order(&["tags", "remove", "ssd"]).status.code(),
        Some(2)
    );
    let none = lines(&host, "tags remove ssd --all");
    assert_eq!(none, ["No worker has the tag ssd."]);
}

#[test]
fn the_file_is_found_where_celeborn_keeps_it_and_its_faults_are_shown() {
    let node = Node::new();
    let mut master = node.remote("master");
    master.env("CELEBORN_HOME", node.path("")).args([
        "--conf=celeborn.dynamicConfig.store.backend=FS",
        "--conf=celeborn.dynamicConfig.refresh.interval=100ms",
    ]);
    let refusal = Process::refusal(&mut master);
    assert!(refusal.contains("conf/dynamicConfig.yaml"), "{refusal}");

    let path = node.path("conf/dynamicConfig.yaml");
    fs::create_dir(node.path("conf")).unwrap();
    let text = format!(
        "\u{feff}- tenantId: données\r\n  config:\r\n    {TENANT_FILES}: 7\r\n    other: 1\r\n"
    );
    let utf_16 = text.encode_utf16().flat_map(u16::to_le_bytes);
    fs::write(&path, Vec::from_iter(utf_16)).unwrap();
    let mut service = Service::start(&mut master);
    let expected = json!([
        {"tenant": "données", "user": "", "key": TENANT_FILES, "value": "7", "is_from_file": true}
    ]);
    assert_eq!(node.order_json(&["dynamic"])["settings"], expected);
    assert!(lines(&node, "dynamic")[2].contains("\"other\" is not a setting"));

    fs::write(&path, "- tenant: données\n").unwrap();
    service.process.wait_for("unknown field `tenant`");
    eventually("the command says why", || {
        lines(&node, "dynamic")[2].contains("unknown field `tenant`")
    });
    assert_eq!(node.order_json(&["dynamic"])["settings"], expected);
}

#[test]
fn a_store_that_is_not_read_is_named() {
    for (setting, key) in [("backend=DB", "backend"), ("fs.path=absent", "fs.path")] {
        let node = Node::new();
        let setting = format!("--conf=celeborn.dynamicConfig.store.{setting}");
        let service = Service::start(node.remote("master").arg(setting));
        let remark = format!("celeborn.dynamicConfig.store.{key} has no effect");
        assert!(service.process.has_logged(&remark));
    }
}
