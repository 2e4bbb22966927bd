//! The Helm chart: what it renders, and the daemons started from that.

use std::fs::{self, File};
use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use xtask::croupier::read_metric;
use xtask::masters::MASTERS;
use xtask::network::{Host, Network};
use xtask::process::{Process, Signal};
use xtask::sandbox::Sandbox;

use super::case::{Case, Context, Suite};

const AUTHENTICATION: &str = r"settings.celeborn\.auth\.enabled=true";
const STOCK_SERVERS: &str = r"settings.croupier\.cluster\.hasStockServers=true";
const CLUSTER_SECRET: &str = r"settings.croupier\.cluster\.secretFile=/etc/croupier/secret/cluster";
const ONE_MASTER: &str = "master.replicas=1";
/// In the sandbox. It stands in for `/etc/hosts`.
const HOSTS: &str = "hosts";
const MASTER_HTTP_PORT: u16 = 9098;

pub fn cases() -> Vec<Case> {
    let pods = Case {
        needs_private_network: true,
        ..Case::without_peers("helm/pods", Suite::Full, pods)
    };
    vec![Case::without_peers("helm/chart", Suite::Full, chart), pods]
}

/// Lints and renders the chart, and has the doctor check the worker's flags and settings.
fn chart(context: &Context) -> Result<()> {
    let sandbox = &context.sandbox;
    let mut lint = Command::new("helm");
    sandbox.run("helm", lint.args(["lint", "--strict"]).arg(directory()))?;
    for (values, is_valid) in [
        (&[AUTHENTICATION][..], false),
        (&[AUTHENTICATION, CLUSTER_SECRET], true),
        (&[AUTHENTICATION, STOCK_SERVERS], false),
        (&[AUTHENTICATION, STOCK_SERVERS, ONE_MASTER], true),
        (&["master.replicas=0"], false),
        (&["master.replicas=2"], false),
    ] {
        let is_taken = Release::render(sandbox, values).is_ok();
        ensure!(is_taken == is_valid, "{values:?} is taken: {is_taken}");
    }

    let values = [
        "worker.disks=2,podMonitor.enabled=true,secretName=keys",
        r"settings.celeborn\.ssl\.keyStorePassword=hush",
    ];
    let release = Release::render(sandbox, &values)?;
    let holders = Vec::from_iter(release.objects().filter(|one| one.contains("hush")));
    ensure!(
        matches!(holders[..], [only] if only.contains("\nkind: Secret\n")),
        "the password is in {holders:?}"
    );
    release.object("PodMonitor", "shuffle")?;
    for name in ["shuffle-master", "shuffle-worker"] {
        for (kind, line) in [
            ("StatefulSet", "replicas: 3"),
            ("StatefulSet", "podManagementPolicy: Parallel"),
            ("StatefulSet", "podAntiAffinity:"),
            ("StatefulSet", "path: /ready"),
            ("Service", "publishNotReadyAddresses: true"),
            ("PodDisruptionBudget", "maxUnavailable: 1"),
        ] {
            let object = release.object(kind, name)?;
            ensure!(object.contains(line), "the {kind} {name} lacks `{line}`");
        }
    }
    // Kubernetes refuses to change the policy of a release that has always had one master.
    let single = Release::render(sandbox, &[ONE_MASTER])?;
    ensure!(!(single.object("StatefulSet", "shuffle-master")?).contains("podManagementPolicy"));
    ensure!(
        single
            .object("PodDisruptionBudget", "shuffle-master")
            .is_err()
    );

    let arguments = release.arguments("worker", 0)?;
    ensure!(arguments.len() == 5, "the worker is run with {arguments:?}");
    let mut doctor = Command::new(&context.binary);
    doctor
        .env("CELEBORN_CONF_DIR", release.write_settings(sandbox, "pod")?)
        .arg("doctor")
        .args(arguments)
        .args(["--state-dir=state", "--bind=127.0.0.1"])
        .arg("--conf=croupier.http.bind=127.0.0.1");
    sandbox.run("doctor", &mut doctor).map(drop)
}

/// Runs the pods' commands on hosts with the pods' names. A release with one master is upgraded to
/// three as `docs/install.md` says, and then loses its leader.
fn pods(context: &Context) -> Result<()> {
    let sandbox = &context.sandbox;
    fs::write(sandbox.path().join(HOSTS), "127.0.0.1 localhost\n")?;
    let mut network = Network::new(sandbox)?;
    let mut add = |role, ordinal| Ok(Pod::new(context, network.add_host()?, role, ordinal));
    let masters = (0..MASTERS).map(|ordinal| add("master", ordinal));
    let masters = masters.collect::<Result<Vec<_>>>()?;
    let worker = add("worker", 0)?;
    let await_worker = |masters: &[&Pod]| {
        sandbox.wait_for("a leader with the worker", || {
            // Only the leader has this metric.
            let mut counts = masters.iter().map(|it| it.metric("AvailableWorkerCount"));
            Ok(counts.position(|count| count.ok() == Some(1)))
        })
    };

    let single = Release::render(sandbox, &[ONE_MASTER])?;
    let mut first = masters[0].start(&single)?;
    let old_worker = worker.start(&single)?;
    await_worker(&[&masters[0]])?;

    let three = Release::render(sandbox, &[])?;
    let mut running = vec![masters[1].start(&three)?, masters[2].start(&three)?];
    // With the worker gone, the group can know of it only from the first master's state.
    drop(old_worker);
    first.signal(Signal::TERM)?;
    first.finish()?;
    running.insert(0, masters[0].start(&three)?);
    masters.iter().try_for_each(Pod::await_ready)?;
    let mut alive = Vec::from_iter(&masters);
    let leader = await_worker(&alive)?;

    drop(running.remove(leader));
    alive.remove(leader);
    let _worker = worker.start(&three)?;
    worker.await_ready()?;
    await_worker(&alive).map(drop)
}

fn directory() -> PathBuf {
    xtask::repository().join("deploy/helm/croupier")
}

/// The manifests of the release `shuffle` in the namespace `spark`.
struct Release(String);

impl Release {
    fn render(sandbox: &Sandbox, values: &[&str]) -> Result<Self> {
        let mut helm = Command::new("helm");
        helm.args(["template", "shuffle", "--namespace=spark"])
            .arg(directory())
            .args(values.iter().map(|value| format!("--set={value}")));
        sandbox.run("helm", &mut helm).map(Self)
    }

    fn objects(&self) -> impl Iterator<Item = &str> {
        self.0.split("\n---")
    }

    fn object(&self, kind: &str, name: &str) -> Result<&str> {
        let head = format!("\nkind: {kind}\nmetadata:\n  name: {name}\n");
        let found = self.objects().find(|object| object.contains(&head));
        found.with_context(|| format!("there is no {kind} {name}"))
    }

    /// Of a pod's container, with its paths made relative.
    fn arguments(&self, role: &str, ordinal: usize) -> Result<Vec<String>> {
        let set = format!("shuffle-{role}");
        let object = self.object("StatefulSet", &set)?;
        let (_, list) = object.split_once(" args:\n").context("no arguments")?;
        let items = list.lines().map_while(|it| it.trim().strip_prefix("- "));
        let pod = format!("{set}-{ordinal}");
        let expand = |item: &str| item.replace("$(POD_NAME)", &pod).replace("=/", "=");
        Ok(items.map(expand).collect())
    }

    /// Puts the settings file into the sandbox's directory `name`, and returns that.
    fn write_settings(&self, sandbox: &Sandbox, name: &str) -> Result<PathBuf> {
        let secret = self.object("Secret", "shuffle-settings")?;
        let (_, file) =
            (secret.split_once("celeborn-defaults.conf: |\n")).context("no settings")?;
        let directory = sandbox.directory(name)?;
        fs::write(directory.join("celeborn-defaults.conf"), file)?;
        Ok(directory)
    }
}

/// A host and a volume, on which one container after another runs.
struct Pod<'a> {
    context: &'a Context,
    host: Host,
    role: &'static str,
    ordinal: usize,
    name: String,
}

impl<'a> Pod<'a> {
    fn new(context: &'a Context, host: Host, role: &'static str, ordinal: usize) -> Self {
        Self {
            context,
            host,
            role,
            ordinal,
            name: format!("shuffle-{role}-{ordinal}"),
        }
    }

    /// As in Kubernetes, its DNS name exists only some time after it has first started.
    fn start(&self, release: &Release) -> Result<Process> {
        let sandbox = &self.context.sandbox;
        let mut command = self.croupier()?;
        command
            .env(
                "CELEBORN_CONF_DIR",
                release.write_settings(sandbox, &self.name)?,
            )
            .args(release.arguments(self.role, self.ordinal)?);
        let mut process = sandbox.spawn(&self.name, &mut command)?;
        process.wait_for_line("INFO ready")?;
        let mut hosts = File::options()
            .append(true)
            .open(sandbox.path().join(HOSTS))?;
        let (address, name, role) = (self.host.address, &self.name, self.role);
        writeln!(hosts, "{address} {name}.shuffle-{role}.spark.svc")?;
        Ok(process)
    }

    fn await_ready(&self) -> Result<()> {
        let mut command = self.croupier()?;
        (self.context.sandbox).run("ready", command.args(["ready", "--wait"]))?;
        Ok(())
    }

    /// Of a master, from where Prometheus would ask.
    fn metric(&self, name: &str) -> Result<u64> {
        read_metric(
            SocketAddr::from((self.host.address, MASTER_HTTP_PORT)),
            name,
        )
    }

    /// Runs the binary in a mount namespace of its own, which has the pods' names.
    fn croupier(&self) -> Result<Command> {
        let sandbox = &self.context.sandbox;
        let volume = sandbox.directory(&self.name)?;
        let mut command = self.host.command("unshare");
        command
            .args(["--mount", "sh", "-c"])
            .arg(r#"mount --bind "$0" /etc/hosts && exec "$@""#)
            .arg(sandbox.path().join(HOSTS))
            .arg(&self.context.binary)
            .env("STATE_DIRECTORY", volume.join("state"))
            .current_dir(volume);
        Ok(command)
    }
}
