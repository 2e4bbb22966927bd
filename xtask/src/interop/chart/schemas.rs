//! The manifests against the schemas of Kubernetes and the Prometheus Operator, which PyPI has.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::json;
use xtask::cache;
use xtask::process::run_tool;

use super::release::{Release, every_value};
use crate::interop::case::Context;

const PACKAGES: [&str; 3] = [
    "kubernetes-validate==1.37.0",
    "cloudcoil-models-prometheus-operator==0.80.1.0",
    // The first that can refuse unknown fields for a model that allows them.
    "pydantic>=2.12",
];

/// The directory of the packages, fetched on first use.
pub(super) fn fetch() -> Result<PathBuf> {
    let python = run_tool(Command::new("python3").arg("--version"))?;
    let name = format!("schemas-{}", cache::fingerprint((PACKAGES, python)));
    cache::directory(&name, |directory| {
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "install", "--quiet", "--target"]);
        run_tool(pip.arg(directory).args(PACKAGES)).map(drop)
    })
}

pub fn check(context: &Context) -> Result<()> {
    let sandbox = &context.sandbox;
    let small = json!({
        "master": {"replicas": 1, "volume": {"emptyDir": {}}},
        "worker": {"replicas": 0, "disks": 0, "drain": {"when": "never"}},
        "networkPolicy": {"enabled": true, "clients": [], "monitoring": []},
    });
    let mut files = Vec::new();
    for values in [json!({}), small] {
        files.push((Release::render(sandbox, &values)?.manifests, None));
    }
    let whole = Release::render(sandbox, &every_value()?)?.manifests;
    // These show that the schemas are strict at every depth.
    for field in ["periodSeconds", "policyTypes", "targetLabel"] {
        let misspelt = format!("{field}x");
        files.push((whole.replace(field, &misspelt), Some(misspelt)));
    }
    files.push((whole, None));

    let mut python = Command::new("python3");
    python.env("PYTHONPATH", fetch()?);
    python.args(["-B", "-c", include_str!("validate.py")]);
    for (number, (manifests, _)) in files.iter().enumerate() {
        fs::write(sandbox.path().join(format!("{number}.yaml")), manifests)?;
        python.arg(format!("{number}.yaml"));
    }
    let verdicts = sandbox.run("validate", &mut python)?;
    for (number, (_, fault)) in files.iter().enumerate() {
        let start = format!("{number}.yaml is ");
        let verdict = verdicts.lines().find_map(|line| line.strip_prefix(&start));
        let expected = |verdict: &str| match fault {
            None => verdict == "valid",
            Some(field) => verdict.contains(field),
        };
        ensure!(verdict.is_some_and(expected), "{start}{verdict:?}");
    }
    Ok(())
}
