//! Keeps the table of `docs/metrics.md` equal to what the binary serves.

use std::collections::HashSet;
use std::fmt::Write;
use std::{env, fs};

use croupier_stores::testing::MockS3;
use serde_json::Value;

use crate::remote::start_with_every_metric;
use crate::support::{Node, Service};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/metrics.md");
const MARKER: &str =
    "<!-- The rest is generated: CROUPIER_UPDATE_DOCS=1 cargo test -p croupier -->\n";

/// The metrics of `service` that are not yet `listed`.
fn table(title: &str, service: &Service, listed: &mut HashSet<String>) -> String {
    let (all, (_, text)) = (service.json("/metrics/json"), service.get("/metrics"));
    let mut metrics = Vec::from_iter(all.as_object().unwrap());
    metrics.retain(|(name, _)| listed.insert(name.to_string()));
    metrics.sort_by_key(|(name, _)| *name);
    let mut table =
        format!("\n### {title}\n\n| Name | Kind | Labels | Meaning |\n|---|---|---|---|\n");
    for (name, entry) in metrics {
        let (mut labels, mut figures) = (Vec::new(), entry);
        while let Some((label, Value::Object(values))) = figures.as_object().unwrap().iter().next()
        {
            labels.push(format!("`{label}`"));
            figures = values.values().next().unwrap();
        }
        let label = labels.join(", ");
        let exported = name.replace(['.', '-'], "_");
        let comment = |word| {
            let prefix = format!("# {word} {exported} ");
            let found = text.lines().find_map(|line| line.strip_prefix(&prefix));
            found.unwrap_or_else(|| panic!("{name} is not in /metrics"))
        };
        let kind = match comment("TYPE") {
            "histogram" if figures.get("m1_rate").is_some() => "timer",
            _ if figures.get("m1_rate").is_some() => "meter",
            "gauge" if figures.get("count").is_some() => "level",
            other => other,
        };
        writeln!(
            table,
            "| `{name}` | {kind} | {label} | {} |",
            comment("HELP")
        )
        .unwrap();
    }
    table
}

#[test]
fn every_metric_is_listed() {
    let node = Node::new();
    let page = fs::read_to_string(PAGE).unwrap();
    let (introduction, _) = page.split_once(MARKER).unwrap();
    let (listed, worker) = (&mut HashSet::new(), Node::new());
    let tables = [
        table("`serve`", &node.start(&[]), listed),
        table(
            "Only `worker` and `master`",
            &start_with_every_metric(&worker, &MockS3::start().unwrap()),
            listed,
        ),
    ];
    let current = format!("{introduction}{MARKER}{}", tables.concat());
    if env::var_os("CROUPIER_UPDATE_DOCS").is_some() {
        fs::write(PAGE, current).unwrap();
    } else {
        assert!(page == current, "docs/metrics.md is out of date. {MARKER}");
    }
}
