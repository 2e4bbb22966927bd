//! Does for the rendered pods what a kubelet would: volumes, users, variables, hooks and probes.
//!
//! A container is a root directory that holds the machine's programs and the pod's volumes. Its
//! user can write nothing else.

use std::fmt::Write as _;
use std::fs::{self, File, Permissions};
use std::io::Write as _;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;
use xtask::croupier::{get_json, read_metric};
use xtask::network::{Host, Network};
use xtask::process::{Process, Signal};

use super::release::{Release, items, named, text};
use crate::interop::case::Context;

/// The `USER` of deploy/Dockerfile.
const IMAGE_USER: u64 = 10001;
/// In the sandbox. It stands in for the cluster's DNS.
const HOSTS: &str = "hosts";
/// In the sandbox: the files of a pod's service account.
pub const ACCOUNT: &str = "account";
const MACHINE: [&str; 7] = ["/usr", "/bin", "/lib", "/lib64", "/dev", "/proc", "/sys"];

/// Lets the pods resolve `name`.
pub fn publish(context: &Context, name: &str, address: Ipv4Addr) -> Result<()> {
    let path = context.sandbox.path().join(HOSTS);
    let mut hosts = File::options().create(true).append(true).open(&path)?;
    writeln!(hosts, "{address} {name}")?;
    set_mode(&path, 0o644)
}

/// A name with its node and its claims, on which one pod after another runs.
pub struct Pod<'a> {
    context: &'a Context,
    pub host: Host,
    role: &'static str,
    name: String,
    /// The operator's own, by name and key.
    pub secrets: Value,
}

impl<'a> Pod<'a> {
    pub fn new(
        context: &'a Context,
        network: &mut Network,
        role: &'static str,
        ordinal: usize,
    ) -> Result<Self> {
        publish(context, "localhost", Ipv4Addr::LOCALHOST)?;
        Ok(Self {
            context,
            host: network.add_host()?,
            role,
            name: format!("shuffle-{role}-{ordinal}"),
            secrets: Value::Null,
        })
    }

    /// Returns once the startup probe passes. As in Kubernetes, the DNS name exists only some time
    /// after the first start.
    pub fn start(&'a self, release: &'a Release) -> Result<Running<'a>> {
        let sandbox = &self.context.sandbox;
        let spec = &release.pod(self.role)?["spec"];
        self.provide_volumes(release, spec)?;
        for init in items(&spec["initContainers"]) {
            sandbox.run("init", &mut self.main_command(spec, init)?)?;
        }
        let container = release.container(self.role)?;
        let mut process = sandbox.spawn(&self.name, &mut self.main_command(spec, container)?)?;
        let hook = self.begin_hook(spec, container, "postStart")?;
        process.wait_for_line("INFO ready")?;
        hook.map(|mut hook| hook.finish()).transpose()?;
        let name = format!("{}.shuffle-{}.spark.svc", self.name, self.role);
        publish(self.context, &name, self.host.address)?;
        let running = Running {
            pod: self,
            spec,
            container,
            process,
        };
        running.probe("startupProbe")?;
        Ok(running)
    }

    /// Where the node's `path` is.
    pub fn host_path(&self, path: &str) -> Result<PathBuf> {
        self.directory(&format!("node{path}"))
    }

    fn directory(&self, name: &str) -> Result<PathBuf> {
        let path = format!("{}/{name}", self.name);
        self.context.sandbox.directory(&path)
    }

    fn volume(&self, spec: &Value, name: &str) -> Result<PathBuf> {
        match named(&spec["volumes"], name)["hostPath"]["path"].as_str() {
            Some(path) => self.host_path(path),
            None => self.directory(&format!("volumes/{name}")),
        }
    }

    /// Only claims and host paths outlast a pod, and only host paths stay closed to its group.
    fn provide_volumes(&self, release: &Release, spec: &Value) -> Result<()> {
        let group = spec["securityContext"]["fsGroup"].as_u64();
        let open = |path: &Path, mode| {
            chown(path, None, group.map(|group| group as u32))?;
            set_mode(path, mode)
        };
        let set = release.object("StatefulSet", &format!("shuffle-{}", self.role));
        for claim in set.map_or(&[][..], |set| items(&set["spec"]["volumeClaimTemplates"])) {
            open(
                &self.volume(spec, text(&claim["metadata"]["name"])?)?,
                0o2775,
            )?;
        }
        for volume in items(&spec["volumes"]) {
            if volume["hostPath"].is_object() {
                continue;
            }
            let name = text(&volume["name"])?;
            fs::remove_dir_all(self.volume(spec, name)?)?;
            let directory = self.volume(spec, name)?;
            open(&directory, 0o2775)?;
            let Some(secret) = volume["secret"]["secretName"].as_str() else {
                continue;
            };
            let rendered = release.object("Secret", secret);
            let files = rendered.map_or(&self.secrets[secret], |it| &it["stringData"]);
            let mode = volume["secret"]["defaultMode"].as_u64().unwrap_or(0o644);
            for (key, content) in files.as_object().context("no such secret")? {
                fs::write(directory.join(key), text(content)?)?;
                open(&directory.join(key), mode as u32)?;
            }
        }
        Ok(())
    }

    fn variables<'c>(&self, container: &'c Value) -> Result<Vec<(&'c str, String)>> {
        let mut variables = Vec::new();
        for variable in items(&container["env"]) {
            let source = &variable["valueFrom"];
            let value = if source["fieldRef"]["fieldPath"] == "metadata.name" {
                self.name.clone()
            } else if let Some(secret) = source["secretKeyRef"]["name"].as_str() {
                text(&self.secrets[secret][text(&source["secretKeyRef"]["key"])?])?.to_owned()
            } else {
                expand(text(&variable["value"])?, &variables)
            };
            variables.push((text(&variable["name"])?, value));
        }
        Ok(variables)
    }

    fn main_command(&self, spec: &Value, container: &Value) -> Result<Command> {
        let variables = self.variables(container)?;
        let mut command = self.enter(spec, container)?;
        command.args(container["command"].is_null().then_some("croupier"));
        for word in ["command", "args"]
            .iter()
            .flat_map(|it| items(&container[it]))
        {
            command.arg(expand(text(word)?, &variables));
        }
        Ok(command)
    }

    fn begin_hook(&self, spec: &Value, container: &Value, hook: &str) -> Result<Option<Process>> {
        let Some(words) = container["lifecycle"][hook]["exec"]["command"].as_array() else {
            return Ok(None);
        };
        let mut command = self.enter(spec, container)?;
        command.args(words.iter().filter_map(Value::as_str));
        self.context.sandbox.spawn(hook, &mut command).map(Some)
    }

    /// Runs the arguments that are added to it inside the container.
    fn enter(&self, spec: &Value, container: &Value) -> Result<Command> {
        let sandbox = &self.context.sandbox;
        let exists = |path: &&str| Path::new(path).exists();
        let machine = MACHINE.into_iter().filter(exists);
        let mut mounts = Vec::from_iter(machine.map(|path| (PathBuf::from(path), path)));
        mounts.push((self.context.binary.canonicalize()?, "/opt/croupier"));
        mounts.push((sandbox.path().join(HOSTS), "/etc/hosts"));
        if spec["automountServiceAccountToken"] == true {
            let path = "/var/run/secrets/kubernetes.io/serviceaccount";
            mounts.push((sandbox.directory(ACCOUNT)?, path));
        }
        for mount in items(&container["volumeMounts"]) {
            let volume = self.volume(spec, text(&mount["name"])?)?;
            mounts.push((volume, text(&mount["mountPath"])?));
        }
        let (root, mut script) = (self.directory("root")?, "set -e\n".to_owned());
        for (source, path) in mounts {
            let target = root.join(&path[1..]);
            fs::create_dir_all(target.parent().context("no parent")?)?;
            match source.is_dir() {
                true => fs::create_dir_all(&target)?,
                false if target.exists() => {}
                false => fs::write(&target, "")?,
            }
            writeln!(script, "mount --rbind {source:?} {target:?}")?;
        }
        script.push_str(r#"PATH=$PATH:/usr/sbin:/sbin exec chroot "$0" "$@""#);

        let (own, shared) = (&container["securityContext"], &spec["securityContext"]);
        let id = |key: &str| (own[key].as_u64().or(shared[key].as_u64())).unwrap_or(IMAGE_USER);
        let mut capabilities = "--bounding-set=-all".to_owned();
        for added in items(&own["capabilities"]["add"]) {
            write!(capabilities, ",+{}", text(added)?.to_lowercase())?;
        }
        let variables = self.variables(container)?.into_iter();
        let mut command = self.host.command("unshare");
        command
            .args(["--mount", "sh", "-c", &script])
            .arg(root)
            .args(["setpriv", &capabilities])
            .arg(format!("--reuid={}", id("runAsUser")))
            .arg(format!("--regid={}", id("runAsGroup")))
            .arg(format!("--groups={}", id("fsGroup")))
            .args(["env", "-i", "PATH=/opt:/usr/bin:/bin"])
            .args(variables.map(|(name, value)| format!("{name}={value}")));
        Ok(command)
    }
}

/// Dropping it kills the daemon.
pub struct Running<'a> {
    pod: &'a Pod<'a>,
    spec: &'a Value,
    container: &'a Value,
    process: Process,
}

impl Running<'_> {
    /// The address of a port that the container declares.
    pub fn address(&self, port: &str) -> Result<SocketAddr> {
        let number = named(&self.container["ports"], port)["containerPort"].as_u64();
        let number = number.with_context(|| format!("there is no port {port}"))?;
        Ok((self.pod.host.address, u16::try_from(number)?).into())
    }

    /// Fails if the probe does.
    pub fn probe(&self, kind: &str) -> Result<()> {
        let request = &self.container[kind]["httpGet"];
        let (address, path) = (
            self.address(text(&request["port"])?)?,
            text(&request["path"])?,
        );
        get_json(&format!("http://{address}{path}")).map(drop)
    }

    pub fn await_ready(&self) -> Result<()> {
        let what = format!("{} to be ready", self.pod.name);
        (self.pod.context.sandbox).wait_until(&what, || Ok(self.probe("readinessProbe").is_ok()))
    }

    /// A pod that waits for others must not be restarted for it.
    pub fn require_alive_but_not_ready(&self) -> Result<()> {
        let name = &self.pod.name;
        ensure!(self.probe("readinessProbe").is_err(), "{name} is ready");
        self.probe("livenessProbe")
    }

    /// From where Prometheus would ask.
    pub fn metric(&self, name: &str) -> Result<u64> {
        read_metric(self.address("http")?, name)
    }

    /// As `kubectl exec POD -- croupier`.
    pub fn croupier(&self, arguments: &[&str]) -> Result<String> {
        let mut command = self.pod.enter(self.spec, self.container)?;
        (self.pod.context.sandbox).run("exec", command.arg("croupier").args(arguments))
    }

    /// The first step of a pod's deletion.
    pub fn begin_pre_stop(&self) -> Result<Process> {
        let hook = self.pod.begin_hook(self.spec, self.container, "preStop")?;
        hook.context("there is no preStop hook")
    }

    /// The second.
    pub fn terminate(mut self) -> Result<()> {
        self.process.signal(Signal::TERM)?;
        self.process.finish().map(drop)
    }
}

fn expand(word: &str, variables: &[(&str, String)]) -> String {
    let replace =
        |word: String, (name, value): &(_, String)| word.replace(&format!("$({name})"), value);
    variables.iter().fold(word.to_owned(), replace)
}

fn set_mode(path: &Path, mode: u32) -> Result<()> {
    Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
}
