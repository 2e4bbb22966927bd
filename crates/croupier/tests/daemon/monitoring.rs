//! The dashboard and the alert rules name only metrics that exist.

use std::collections::BTreeSet;
use std::fs;

use croupier_stores::testing::MockS3;

use crate::remote::start_with_every_metric;
use crate::support::{Node, eventually};

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/monitoring");
/// Prometheus adds it.
const UP: &str = "up";

/// The words that come just before a `{job=`, which every selector has.
fn selected(text: &str) -> BTreeSet<&str> {
    let is_apart = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    let names = text
        .match_indices("{job=")
        .filter_map(|(at, _)| text[..at].rsplit(is_apart).next());
    names.filter(|&name| name != UP).collect()
}

#[test]
fn every_metric_in_the_dashboard_and_the_alerts_exists() {
    let (node, remote) = (Node::new(), Node::new());
    let s3 = MockS3::start().unwrap();
    let (service, worker) = (node.start(&[]), start_with_every_metric(&remote, &s3));
    // Some exist only while an application does.
    let executor = node.executor("app", "1");
    executor.write_map(0, &[b"rows"]);
    service.connect().register(&executor);
    service.connect().fetch(&executor, "shuffle_0_0_0").unwrap();
    eventually("the ranking", || {
        service.get("/metrics").1.contains(r#"application="app""#)
    });

    let served = service.get("/metrics").1 + &worker.get("/metrics").1;
    let served = BTreeSet::from_iter(
        served
            .lines()
            .filter_map(|line| line.split(['{', ' ']).next()),
    );
    for (file, least) in [("dashboard.json", 25), ("alerts.yml", 8)] {
        let text = fs::read_to_string(format!("{DIRECTORY}/{file}")).unwrap();
        let named = selected(&text);
        assert!(named.len() >= least, "{file} names only {named:?}");
        let unknown = Vec::from_iter(named.difference(&served));
        assert!(unknown.is_empty(), "{file} names {unknown:?}");
    }
}
