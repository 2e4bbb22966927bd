//! A Prometheus server with our alert rules, which scrapes both routes every second.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context as _, Result};
use serde_json::{Value, json};
use xtask::croupier::get_json;
use xtask::process::Process;
use xtask::sandbox::Sandbox;

const TARGETS: &str = "targets.json";

pub struct Prometheus<'a> {
    sandbox: &'a Sandbox,
    address: SocketAddr,
    targets: BTreeMap<String, SocketAddr>,
    _process: Process,
}

impl<'a> Prometheus<'a> {
    /// The job `celeborn` leaves out the target named `serve`.
    pub fn start(sandbox: &'a Sandbox) -> Result<Self> {
        let targets = json!([{"files": [TARGETS], "refresh_interval": "1s"}]);
        let configuration = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [xtask::repository().join("deploy/monitoring/alerts.yml")],
            "scrape_configs": [
                {"job_name": "croupier", "file_sd_configs": targets},
                {
                    "job_name": "celeborn",
                    "metrics_path": "/metrics/prometheus",
                    "file_sd_configs": targets,
                    "relabel_configs": [
                        {"source_labels": ["instance"], "regex": "serve", "action": "drop"},
                    ],
                },
            ],
        });
        fs::write(sandbox.path().join(TARGETS), "[]")?;
        fs::write(
            sandbox.path().join("prometheus.yml"),
            configuration.to_string(),
        )?;
        let mut command = Command::new("prometheus");
        command.args([
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=prometheus",
            "--web.listen-address=127.0.0.1:0",
        ]);
        let mut process = sandbox.spawn("prometheus", &mut command)?;
        let listening = process.wait_for_line(r#"msg="Listening on""#)?;
        let mut words = listening.split_whitespace();
        let address = words.find_map(|word| word.strip_prefix("address="));
        let address = address.context("Prometheus logged no address")?.parse()?;
        sandbox.wait_until("Prometheus to be ready", || {
            Ok(process.output()?.contains("Server is ready"))
        })?;
        Ok(Self {
            sandbox,
            address,
            targets: BTreeMap::new(),
            _process: process,
        })
    }

    /// Adds a target, or gives one its new address.
    pub fn scrape(&mut self, instance: &str, http: SocketAddr) -> Result<()> {
        self.targets.insert(instance.to_owned(), http);
        let entry = |(name, http)| json!({"targets": [http], "labels": {"instance": name}});
        let list = Value::from_iter(self.targets.iter().map(entry));
        let draft = self.sandbox.path().join("targets.draft");
        fs::write(&draft, list.to_string())?;
        Ok(fs::rename(draft, self.sandbox.path().join(TARGETS))?)
    }

    /// The labels and the value of each series that `query` gives now.
    fn samples(&self, query: &str) -> Result<Vec<(Value, f64)>> {
        let encoded = String::from_iter(query.bytes().map(|byte| format!("%{byte:02X}")));
        let reply = self
            .get(&format!("query?query={encoded}"))
            .context(query.to_owned())?;
        let sample = |one: &Value| {
            let value = one["value"][1].as_str().context("no value")?;
            Ok((one["metric"].clone(), value.parse()?))
        };
        (reply["result"]
            .as_array()
            .context("no result")?
            .iter()
            .map(sample))
        .collect()
    }

    pub fn values(&self, query: &str) -> Result<Vec<f64>> {
        Ok(self
            .samples(query)?
            .into_iter()
            .map(|(_, value)| value)
            .collect())
    }

    pub fn await_data(&self, query: &str) -> Result<()> {
        (self.sandbox).wait_until(query, || Ok(!self.values(query)?.is_empty()))
    }

    /// The names of those that are pending or firing.
    pub fn alerts(&self) -> Result<BTreeSet<String>> {
        let name = |(labels, _): (Value, f64)| Some(labels["alertname"].as_str()?.to_owned());
        Ok(self
            .samples("ALERTS")?
            .into_iter()
            .filter_map(name)
            .collect())
    }

    pub fn rules(&self) -> Result<Vec<Value>> {
        let reply = self.get("rules")?;
        let groups = reply["groups"].as_array().context("no groups")?.iter();
        let rules = groups.filter_map(|group| group["rules"].as_array());
        Ok(rules.flatten().cloned().collect())
    }

    fn get(&self, path: &str) -> Result<Value> {
        Ok(get_json(&format!("http://{}/api/v1/{path}", self.address))?["data"].take())
    }
}
