//! The manifests of the release `shuffle` in the namespace `spark`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context as _, Result};
use serde_json::Value;
use xtask::sandbox::Sandbox;

/// Gives every value that the chart takes.
const EVERY_VALUE: &str = include_str!("every-value.yaml");

pub fn directory() -> PathBuf {
    xtask::repository().join("deploy/helm/croupier")
}

pub fn every_value() -> Result<Value> {
    Ok(serde_saphyr::from_str(EVERY_VALUE)?)
}

/// The items of a list, which may be absent.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> Result<&str> {
    (value.as_str()).with_context(|| format!("{value} is not text"))
}

/// The item of a list that has this `name`, or else null.
pub fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    let found = items(list).iter().find(|item| item["name"] == name);
    found.unwrap_or(&Value::Null)
}

pub struct Release {
    pub manifests: String,
    pub objects: Vec<Value>,
}

impl Release {
    pub fn render(sandbox: &Sandbox, values: &Value) -> Result<Self> {
        let file = sandbox.path().join("values.json");
        fs::write(&file, values.to_string())?;
        let mut helm = Command::new("helm");
        helm.args(["template", "shuffle", "--namespace=spark", "--values"])
            .args([file, directory()]);
        let manifests = sandbox.run("helm", &mut helm)?;
        let objects = serde_saphyr::from_multiple(&manifests)?;
        Ok(Self { manifests, objects })
    }

    pub fn object(&self, kind: &str, name: &str) -> Result<&Value> {
        let is_it = |object: &&Value| object["kind"] == kind && object["metadata"]["name"] == name;
        (self.objects.iter().find(is_it)).with_context(|| format!("there is no {kind} {name}"))
    }

    /// The template of a role's pods.
    pub fn pod(&self, role: &str) -> Result<&Value> {
        let kind = match role {
            "serve" => "DaemonSet",
            _ => "StatefulSet",
        };
        Ok(&self.object(kind, &format!("shuffle-{role}"))?["spec"]["template"])
    }

    pub fn container(&self, role: &str) -> Result<&Value> {
        Ok(named(&self.pod(role)?["spec"]["containers"], role))
    }
}
