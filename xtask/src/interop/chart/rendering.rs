//! Which values the chart takes, and what it makes of them.

use std::fs;
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};
use xtask::sandbox::Sandbox;

use super::release::{self, Release, every_value, items, named, text};
use crate::interop::case::Context;

pub fn check(context: &Context) -> Result<()> {
    let sandbox = &context.sandbox;
    let mut lint = Command::new("helm");
    lint.args(["lint", "--strict"]).arg(release::directory());
    sandbox.run("helm", &mut lint)?;
    mistakes_are_refused_by_name(sandbox)?;
    pods_go_one_at_a_time(sandbox)?;
    the_budget_follows_the_container(sandbox)?;
    masters_and_workers_get_the_store(sandbox)?;
    the_replay_cache_is_writable(sandbox)?;

    let values = every_value()?;
    let release = Release::render(sandbox, &values)?;
    values_reach_every_pod(&values, &release)?;
    passwords_stay_in_a_secret(&release)?;
    the_monitor_matches_the_rules(&release)?;
    clients_reach_only_their_ports(&values, &release)
}

fn mistakes_are_refused_by_name(sandbox: &Sandbox) -> Result<()> {
    let stock = json!({"celeborn.auth.enabled": true, "croupier.cluster.hasStockServers": true});
    let one_master = json!({"settings": stock, "master": {"replicas": 1}});
    Release::render(sandbox, &one_master)?;
    let on_host = json!({"hostPath": {"path": "/mnt"}});
    let mistakes = json!({
        "wroker": {"wroker": {}},
        "afinity": {"worker": {"afinity": {}}},
        "limts": {"master": {"resources": {"limts": {}}}},
        "directories": {"serve": {"directories": []}},
        "sizeLimt": {"worker": {"dataVolumes": [{"emptyDir": {"sizeLimt": "1Gi"}}]}},
        "memory": {"worker": {"resources": {"limits": {"memory": "2GB"}}}},
        "nested": {"settings": {"nested": {"key": 1}}},
        "two.lines": {"settings": {"two.lines": "a\nb"}},
        "replicas": {"master": {"replicas": 0}},
        "must be odd": {"master": {"replicas": 2}},
        "needs a cluster secret": {"settings": {"celeborn.auth.enabled": true}},
        "secretFile": {"settings": stock},
        "must be a fixed port": {"settings": {"celeborn.worker.push.port": 0}},
        "celeborn.master.endpoints": {"master": {"enabled": false}},
        "store.url": {"store": {"durableCommits": true}},
        "serve.localDirs": {"serve": {"enabled": true}},
        "worker.dataVolumes": {"worker": {"disks": 2, "dataVolume": on_host}},
        "networkPolicy.members": {"worker": {"hostNetwork": true}, "networkPolicy": {"enabled": true}},
    });
    for (cause, values) in mistakes.as_object().into_iter().flatten() {
        let refusal = Release::render(sandbox, values).err();
        let refusal = refusal.with_context(|| format!("{values} is taken"))?;
        ensure!(refusal.to_string().contains(cause), "{values}: {refusal}");
    }
    Ok(())
}

fn pods_go_one_at_a_time(sandbox: &Sandbox) -> Result<()> {
    let release = Release::render(sandbox, &json!({}))?;
    for role in ["master", "worker"] {
        let name = format!("shuffle-{role}");
        for (kind, field, expected) in [
            ("StatefulSet", "replicas", json!(3)),
            ("StatefulSet", "podManagementPolicy", json!("Parallel")),
            ("Service", "publishNotReadyAddresses", json!(true)),
            ("PodDisruptionBudget", "maxUnavailable", json!(1)),
        ] {
            let found = &release.object(kind, &name)?["spec"][field];
            ensure!(*found == expected, "the {kind} {name} has {field}: {found}");
        }
        ensure!(release.pod(role)?["spec"]["affinity"]["podAntiAffinity"].is_object());
        ensure!(release.container(role)?["readinessProbe"]["httpGet"]["path"] == "/ready");
    }
    // Kubernetes refuses to change the policy of a release that has always had one master.
    let single = Release::render(sandbox, &json!({"master": {"replicas": 1}}))?;
    let name = "shuffle-master";
    ensure!(single.object("StatefulSet", name)?["spec"]["podManagementPolicy"].is_null());
    ensure!(single.object("PodDisruptionBudget", name).is_err());

    let scaled = Release::render(sandbox, &json!({"worker": {"replicas": 2}}))?;
    let is_same = scaled.pod("worker")? == release.pod("worker")?;
    ensure!(is_same, "scaling restarts the workers that stay");
    Ok(())
}

fn the_budget_follows_the_container(sandbox: &Sandbox) -> Result<()> {
    let limit = |memory: Value| json!({"worker": {"resources": {"limits": {"memory": memory}}}});
    for (values, expected) in [
        (json!({}), Some("1024m")),
        (limit(json!("16Gi")), Some("8192m")),
        (limit(json!("2.5Gi")), Some("1280m")),
        (limit(json!("4G")), Some("1907m")),
        (limit(json!("4e9")), Some("1907m")),
        (limit(json!(4_u64 << 30)), Some("2048m")),
        (json!({"worker": {"memoryBudget": "3g"}}), Some("3g")),
        (json!({"settings": {"croupier.memory.limit": "3g"}}), None),
        (json!({"worker": {"resources": null}}), None),
    ] {
        let release = Release::render(sandbox, &values)?;
        let mut flags = items(&release.container("worker")?["args"]).iter();
        let budget =
            flags.find_map(|it| it.as_str()?.strip_prefix("--conf=croupier.memory.limit="));
        ensure!(budget == expected, "{values} gives {budget:?}");
    }
    Ok(())
}

fn masters_and_workers_get_the_store(sandbox: &Sandbox) -> Result<()> {
    let store = &every_value()?["store"];
    let worker = json!({"dataVolumes": [{"emptyDir": {}}]});
    let serve = json!({"enabled": true, "localDirs": ["/data"]});
    let values = json!({"store": store, "worker": worker, "serve": serve});
    let release = Release::render(sandbox, &values)?;
    for role in ["master", "worker"] {
        let name = text(&release.pod(role)?["spec"]["serviceAccountName"])?;
        let account = &release.object("ServiceAccount", name)?["metadata"];
        ensure!(account["annotations"] == store["serviceAccountAnnotations"]);
        let source = &release.container(role)?["envFrom"][0];
        ensure!(source["secretRef"]["name"] == store["secretName"]);
    }
    ensure!(release.container("serve")?["envFrom"].is_null());
    for line in ["url s3://bucket/shuffle\n", "durableCommits true\n"] {
        ensure!(release.manifests.matches(line).count() == 1, "{line}");
    }
    let hook = &release.container("worker")?["lifecycle"]["preStop"]["exec"]["command"];
    ensure!(includes(hook, &json!(["auto"])), "an update would drain");
    Ok(())
}

fn the_replay_cache_is_writable(sandbox: &Sandbox) -> Result<()> {
    let serve = json!({"enabled": true, "localDirs": ["/data"]});
    let release = Release::render(sandbox, &json!({"serve": serve}))?;
    for role in ["master", "worker", "serve"] {
        let variables = &release.container(role)?["env"];
        let cache = text(&named(variables, "KRB5RCACHEDIR")["value"])?;
        let state = text(&named(variables, "STATE_DIRECTORY")["value"])?;
        ensure!(cache == state, "a {role}'s replay cache is in {cache}");
    }

    let own = json!({"name": "KRB5RCACHEDIR", "value": "/data0"});
    let release = Release::render(sandbox, &json!({"worker": {"env": [own]}}))?;
    let variables = items(&release.container("worker")?["env"]).iter();
    let found = Vec::from_iter(variables.filter(|it| it["name"] == own["name"]));
    ensure!(found == [&own], "the operator's variable became {found:?}");
    Ok(())
}

fn values_reach_every_pod(values: &Value, release: &Release) -> Result<()> {
    for role in ["master", "worker", "serve"] {
        for (value, place) in [
            ("annotations", "/metadata/annotations"),
            ("labels", "/metadata/labels"),
            ("affinity", "/spec/affinity"),
            ("nodeSelector", "/spec/nodeSelector"),
            ("tolerations", "/spec/tolerations"),
            (
                "topologySpreadConstraints",
                "/spec/topologySpreadConstraints",
            ),
            ("priorityClassName", "/spec/priorityClassName"),
            ("serviceAccountName", "/spec/serviceAccountName"),
            ("podSecurityContext", "/spec/securityContext"),
            ("extraVolumes", "/spec/volumes"),
            ("extraVolumeMounts", "/spec/containers/0/volumeMounts"),
            ("env", "/spec/containers/0/env"),
            ("envFrom", "/spec/containers/0/envFrom"),
            ("resources", "/spec/containers/0/resources"),
        ] {
            let found = release.pod(role)?.pointer(place);
            let has_it = found.is_some_and(|found| includes(found, &values[role][value]));
            ensure!(has_it, "{role}.{value} became {found:?}");
        }
        let pod = &release.pod(role)?["spec"];
        ensure!(pod["hostNetwork"] == true && pod["dnsPolicy"] == "ClusterFirstWithHostNet");
        let apart = &pod["affinity"]["podAntiAffinity"];
        let is_alone = apart["requiredDuringSchedulingIgnoredDuringExecution"].is_array();
        ensure!(is_alone || role == "serve", "{role}s can share a host path");
    }
    let worker = release.container("worker")?;
    let disks = json!([
        "--dir=/data0/shuffle:capacity=1t:disktype=SSD",
        "--dir=/data1/shuffle:capacity=92160m",
        "--dir=/data2/shuffle",
    ]);
    ensure!(includes(&worker["args"], &disks), "{}", worker["args"]);
    ensure!(worker["image"] == "example/croupier:20260101");
    ensure!(release.pod("worker")?["spec"]["terminationGracePeriodSeconds"] == 1_000_500);
    ensure!(release.manifests.contains("diskFileCount 1000000\n"));
    Ok(())
}

fn includes(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(fields) => fields.iter().all(|(key, it)| includes(&whole[key], it)),
        Value::Array(list) => list.iter().all(|item| items(whole).contains(item)),
        _ => whole == part,
    }
}

fn passwords_stay_in_a_secret(release: &Release) -> Result<()> {
    let holders = (release.objects.iter()).filter(|one| one.to_string().contains("hush"));
    let kinds = Vec::from_iter(holders.map(|one| &one["kind"]));
    ensure!(kinds == ["Secret"], "the password is in {kinds:?}");
    Ok(())
}

fn the_monitor_matches_the_rules(release: &Release) -> Result<()> {
    let monitor = &release.object("PodMonitor", "shuffle")?["spec"];
    let mut endpoints = items(&monitor["podMetricsEndpoints"]).iter();
    let endpoint = (endpoints.find(|it| it["path"] == "/metrics")).context("no /metrics")?;
    let mut relabelings = items(&endpoint["relabelings"]).iter();
    let job = (relabelings.find(|it| it["targetLabel"] == "job")).context("no job")?;
    let rules = fs::read_to_string(xtask::repository().join("deploy/monitoring/alerts.yml"))?;
    let selector = format!("up{{job={}}}", job["replacement"]);
    ensure!(rules.contains(&selector), "no rule has {selector}");
    for role in ["master", "worker", "serve"] {
        let labels = &release.pod(role)?["metadata"]["labels"];
        ensure!(includes(labels, &monitor["selector"]["matchLabels"]));
        let ports = &release.container(role)?["ports"];
        ensure!(named(ports, text(&endpoint["port"])?).is_object());
    }
    Ok(())
}

fn clients_reach_only_their_ports(values: &Value, release: &Release) -> Result<()> {
    for (role, peers, expected) in [
        ("master", "clients", &[9097][..]),
        ("master", "monitoring", &[9098]),
        ("worker", "clients", &[9091, 9092, 19093]),
        ("worker", "monitoring", &[9096]),
    ] {
        let policy = &release.object("NetworkPolicy", &format!("shuffle-{role}"))?["spec"];
        let labels = &release.pod(role)?["metadata"]["labels"];
        ensure!(includes(labels, &policy["podSelector"]["matchLabels"]));
        let rules = items(&policy["ingress"]).iter();
        let own = rules.filter(|rule| includes(&rule["from"], &values["networkPolicy"][peers]));
        let ports = own.flat_map(|rule| items(&rule["ports"]));
        let ports = Vec::from_iter(ports.filter_map(|port| port["port"].as_u64()));
        ensure!(ports == expected, "{peers} reach a {role} at {ports:?}");
    }
    Ok(())
}
