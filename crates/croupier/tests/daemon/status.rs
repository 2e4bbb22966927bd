//! `/status/json`, and the metrics of applications. `cargo xtask interop` tests the page itself.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::{Executor, Node, Service, chunk_requests, eventually};

const BLOCK: &str = "shuffle_0_0_0";

fn leader(service: &Service, ranking: &str) -> Value {
    service.json("/status/json")["applications"][ranking][0].take()
}

fn seconds(entry: &Value, resource: &str) -> f64 {
    entry[format!("{resource}_wait_seconds")].as_f64().unwrap()
}

#[test]
fn one_application_leads_in_bytes_and_one_that_does_not_read_in_network_wait() {
    let node = Node::new();
    let service = node.start(&["spark.shuffle.io.sendBuffer=65536"]);
    let (heavy, stalled) = (node.executor("heavy", "1"), node.executor("stalled", "1"));
    let block = vec![7; 16 << 20];
    for executor in [&heavy, &stalled] {
        executor.write_map(0, &[&block]);
        service.connect().register(executor);
    }
    assert!(service.connect().fetch(&heavy, BLOCK).unwrap() == block);
    let mut not_reading = service.connect();
    let stream_id = not_reading.open(&stalled, &[BLOCK]);
    not_reading
        .socket
        .write_all(&chunk_requests(stream_id, 1))
        .unwrap();

    eventually("the wait shows while it lasts", || {
        let first = leader(&service, "by_wait");
        first["id"] == "stalled" && seconds(&first, "network") > 2.0 * seconds(&first, "disk")
    });
    let first = leader(&service, "by_bytes");
    assert_eq!(first["id"], "heavy");
    let sent = first["sent_bytes"].as_u64().unwrap();
    assert!((16 << 20..(16 << 20) + 1024).contains(&sent), "{first}");
    assert!(
        seconds(&first, "disk") > 0.0 && first["received_bytes"] != 0,
        "{first}"
    );
    let by_label = &service.json("/metrics/json")["applicationSentBytes"]["application"];
    assert_eq!(by_label["heavy"]["count"], sent);

    eventually("a sample has the waiting connection", || {
        let samples = service.json("/status/json")["samples"].take();
        let waiting = |sample: &Value| sample["waiting_for_network"].as_f64().unwrap();
        samples
            .as_array()
            .unwrap()
            .iter()
            .any(|sample| waiting(sample) > 0.9)
    });
}

#[test]
fn failures_are_grouped_by_cause_with_the_latest_of_each() {
    let node = Node::new();
    let service = node.start(&[]);
    let (known, unknown) = (node.executor("known", "1"), node.executor("unknown", "1"));
    service.connect().register(&known);
    for executor in [&known, &unknown, &known] {
        service.connect().fetch(executor, BLOCK).unwrap_err();
    }
    let status = service.json("/status/json");
    let summary = |failure: &Value| {
        format!(
            "{} {} {}",
            failure["cause"], failure["count"], failure["last_application"]
        )
    };
    let failures = Vec::from_iter(status["failures"].as_array().unwrap().iter().map(summary));
    assert_eq!(
        failures,
        [
            r#""missing file" 2 "known""#,
            r#""bad request" 1 "unknown""#
        ]
    );
    assert_eq!(status["applications"]["count"], 1);
}

#[test]
fn application_labels_are_bounded_escaped_and_end_with_their_application() {
    let node = Node::new();
    let service = node.start(&[]);
    let mut connection = service.connect();
    (0..40).for_each(|number| connection.register(&node.executor(&format!("idle-{number}"), "1")));
    let odd = node.executor("a\"}\nforged 1", "1");
    odd.write_map(0, &[&[0; 100_000]]);
    service.connect().register(&odd);
    service.connect().fetch(&odd, BLOCK).unwrap();

    let series = || {
        let (_, text) = service.get("/metrics");
        let own = text
            .lines()
            .filter(|line| line.starts_with("applicationSentBytes_total{"));
        Vec::from_iter(own.map(str::to_owned))
    };
    let is_odd = |line: &String| line.contains(r#"{application="a\"}\nforged 1"}"#);
    eventually("the busy one has a label", || series().iter().any(is_odd));
    assert!((10..=20).contains(&series().len()), "{:?}", series());

    let mut remove = node.croupier();
    remove.args(["apps", "remove", &odd.app_id, "--state-dir", "state"]);
    assert!(remove.output().unwrap().status.success());
    assert!(!series().iter().any(is_odd));
    assert!(service.metric("sentBytes") > 100_000);
}

#[test]
fn an_ended_application_stays_ranked_for_its_recent_traffic() {
    let node = Node::new();
    let service = node.start(&[]);
    let executor = node.executor("gone", "1");
    executor.write_map(0, &[&[0; 100_000]]);
    service.connect().register(&executor);
    service.connect().fetch(&executor, BLOCK).unwrap();
    assert_eq!(leader(&service, "by_bytes")["has_ended"], false);

    assert!(node.order(&["apps", "remove", "gone"]).status.success());
    let first = leader(&service, "by_bytes");
    assert!(
        first["has_ended"] == true && first["sent_bytes"].as_u64() > Some(100_000),
        "{first}"
    );
    assert_eq!(service.json("/status/json")["applications"]["count"], 0);
    assert_eq!(node.order_json(&["apps"])["applications"], json!([]));
}

#[test]
fn the_files_of_each_application_and_user_are_measured_and_no_link_is_followed() {
    let node = Node::new();
    let service = node.start(&["croupier.usage.interval=100ms"]);
    let of_ann = |app_id, exec_id| {
        Executor::under(&node.path("local/usercache/ann/appcache"), app_id, exec_id)
    };
    let executors = [
        of_ann("a", "1"),
        of_ann("a", "2"),
        of_ann("b", "1"),
        node.executor("c", "1"),
    ];
    for executor in &executors {
        (0..20).for_each(|number| drop(executor.write(&format!("file-{number}"), &[0; 500])));
        service.connect().register(executor);
    }
    symlink(&executors[0].directory, executors[3].directory.join("ff")).unwrap();
    symlink(executors[0].place("file-0"), executors[3].place("link")).unwrap();
    let stored = |list: &str| {
        let listed = node.order_json(&["apps"])[list].take();
        let row = |one: &Value| json!([one["user"], one["bytes"], one["is_unmeasured"]]);
        Value::from_iter(listed.as_array().unwrap().iter().map(row))
    };
    let expected = json!([
        ["ann", 20_000, false],
        ["ann", 10_000, false],
        ["", 10_000, false]
    ]);
    eventually("the sizes", || stored("applications") == expected);
    assert_eq!(stored("users"), json!([["ann", 30_000, false]]));

    fs::remove_dir_all(&executors[0].directory).unwrap();
    eventually("the deletion", || {
        leader(&service, "by_stored")["stored_bytes"] == 10_000
    });
}
