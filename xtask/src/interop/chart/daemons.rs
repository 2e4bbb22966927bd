//! Each role, started from its rendered pod.

use std::net::TcpStream;
use std::os::unix::fs::chown;

use anyhow::{Context as _, Result, ensure};
use serde_json::json;
use xtask::masters::MASTERS;
use xtask::network::Network;

use super::pod::{Pod, Running};
use super::release::Release;
use crate::interop::case::Context;

/// In Spark's images.
const SPARK_USER: u32 = 185;

/// A release with one master is upgraded to three as `docs/kubernetes.md` says, and then loses its
/// leader.
pub fn masters(context: &Context) -> Result<()> {
    let sandbox = &context.sandbox;
    let mut network = Network::new(sandbox)?;
    let masters = (0..MASTERS).map(|ordinal| Pod::new(context, &mut network, "master", ordinal));
    let masters = masters.collect::<Result<Vec<_>>>()?;
    let worker = Pod::new(context, &mut network, "worker", 0)?;
    let await_worker = |masters: &[Running]| {
        sandbox.wait_for("a leader with the worker", || {
            // Only the leader has this metric.
            let has_worker = |it: &Running| it.metric("AvailableWorkerCount").ok() == Some(1);
            Ok(masters.iter().position(has_worker))
        })
    };

    let single = Release::render(sandbox, &json!({"master": {"replicas": 1}}))?;
    let old_worker = worker.start(&single)?;
    old_worker.require_alive_but_not_ready()?;
    let first = [masters[0].start(&single)?];
    await_worker(&first)?;

    let three = Release::render(sandbox, &json!({}))?;
    let mut running = vec![masters[1].start(&three)?, masters[2].start(&three)?];
    (running.iter()).try_for_each(Running::require_alive_but_not_ready)?;
    // With the worker gone, the group can know of it only from the first master's state.
    drop(old_worker);
    first.into_iter().try_for_each(Running::terminate)?;
    running.insert(0, masters[0].start(&three)?);
    running.iter().try_for_each(Running::await_ready)?;
    let leader = await_worker(&running)?;

    drop(running.remove(leader));
    let worker = worker.start(&three)?;
    worker.await_ready()?;
    await_worker(&running).map(drop)
}

/// With directories that belong to root, ports of the operator's choice, and secrets by reference.
pub fn host_paths(context: &Context) -> Result<()> {
    let on_host = |path| json!({"hostPath": {"path": path}});
    let values = json!({
        "master": {"hostNetwork": true, "volume": on_host("/mnt/master")},
        "worker": {
            "hostNetwork": true,
            "resources": {"limits": {"memory": "3Gi"}},
            "volume": on_host("/mnt/worker"),
            "dataVolumes": [on_host("/mnt/disk1"), {"emptyDir": {"sizeLimit": "20Gi"}}],
        },
        "secretName": "keys",
        "secretSettings": {"croupier.log.level": {"name": "keys", "key": "level"}},
        "settings": {
            "celeborn.auth.enabled": true,
            "croupier.cluster.secretFile": "/etc/croupier/secret/cluster",
            "celeborn.master.port": 19097,
            "celeborn.master.internal.port": 18097,
            "celeborn.master.http.port": 19098,
            "celeborn.worker.fetch.port": 19093,
        },
    });
    let release = Release::render(&context.sandbox, &values)?;
    let mut network = Network::new(&context.sandbox)?;
    let mut add = |role, ordinal| {
        let mut pod = Pod::new(context, &mut network, role, ordinal)?;
        pod.secrets = json!({"keys": {"cluster": "known to the cluster", "level": "debug\n"}});
        anyhow::Ok(pod)
    };
    let masters = (0..MASTERS).map(|ordinal| add("master", ordinal));
    let (masters, worker) = (masters.collect::<Result<Vec<_>>>()?, add("worker", 0)?);

    let masters = masters.iter().map(|master| master.start(&release));
    let masters = masters.collect::<Result<Vec<_>>>()?;
    // Otherwise a cluster whose workers are full or scaled away could not update its masters.
    masters.iter().try_for_each(Running::await_ready)?;
    let worker = worker.start(&release)?;
    worker.await_ready()?;

    require_ports(&masters[0], &["rpc", "internal"])?;
    require_ports(&worker, &["rpc", "push", "fetch", "replicate", "internal"])?;
    require_budget(&worker, 1536)?;
    let level = worker.croupier(&["log-level"])?;
    ensure!(level.trim() == "debug", "the secret's value became {level}");
    Ok(())
}

/// The DaemonSet serves the private files of Spark's user to a client that knows the secret.
pub fn serve(context: &Context) -> Result<()> {
    let values = json!({
        "master": {"enabled": false},
        "worker": {"enabled": false},
        "serve": {
            "enabled": true,
            "localDirs": ["/data1/spark"],
            "settings": {"spark.authenticate": true, "spark.shuffle.service.port": 7447},
            "secretSettings": {"spark.authenticate.secret": {"name": "keys", "key": "spark"}},
        },
    });
    let release = Release::render(&context.sandbox, &values)?;
    let kinds = Vec::from_iter(release.objects.iter().map(|object| &object["kind"]));
    ensure!(kinds == ["Secret", "DaemonSet"], "it renders {kinds:?}");
    let mut network = Network::new(&context.sandbox)?;
    let mut pod = Pod::new(context, &mut network, "serve", 0)?;
    pod.secrets = json!({"keys": {"spark": "hush"}});
    chown(pod.host_path("/data1/spark")?, Some(SPARK_USER), None)?;

    let service = pod.start(&release)?;
    service.await_ready()?;
    require_budget(&service, 512)?;
    let address = format!("--address={}", service.address("shuffle")?);
    let bench = [
        "bench",
        &address,
        "--dir=/data1/spark",
        "--maps=2",
        "--seconds=1",
    ];
    // There it has the pod's variables, and so the secret.
    service.croupier(&[&bench[..], &["--conf=spark.authenticate=true"]].concat())?;
    let stranger = service.croupier(&[&bench[..], &["--conf=spark.authenticate=false"]].concat());
    ensure!(stranger.is_err(), "it serves a client without the secret");
    service.terminate()
}

fn require_ports(running: &Running, names: &[&str]) -> Result<()> {
    for name in names {
        let address = running.address(name)?;
        TcpStream::connect(address).with_context(|| format!("{name} is not at {address}"))?;
    }
    Ok(())
}

fn require_budget(running: &Running, mebibytes: u64) -> Result<()> {
    // The pools' parts are rounded.
    let found = running.metric("memoryLimitBytes")?.div_ceil(1 << 20);
    ensure!(found == mebibytes, "the budget is {found} MiB");
    Ok(())
}
