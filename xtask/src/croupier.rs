//! Builds the `croupier` binary and runs `croupier serve` on loopback.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, mem};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::process::{Process, Signal, run_tool};
use crate::repository;
use crate::sandbox::Sandbox;
use crate::settings::Settings;

const HTTP_TIMEOUT: Duration = Duration::from_secs(60);

/// Returns the binary at `given`, or else builds one with the Cargo profile `profile`.
pub fn binary(given: Option<&Path>, profile: &str) -> Result<PathBuf> {
    if let Some(path) = given {
        return (path.canonicalize()).with_context(|| format!("cannot find {}", path.display()));
    }
    build("croupier", profile)
}

/// Builds the binary of a package in this workspace.
pub fn build(package: &str, profile: &str) -> Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    executable_of(cargo.args(["build", "--profile", profile]), package)
}

/// Runs `cargo build`, or a command that takes its flags, for a package's binary.
pub(crate) fn executable_of(cargo: &mut Command, package: &str) -> Result<PathBuf> {
    // `cargo run` described xtask's package to us. Build scripts that watch those variables
    // would run again if they were passed on.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    let messages = run_tool(
        cargo
            .current_dir(repository())
            .args(["--locked", "--package", package, "--bin", package])
            .arg("--message-format=json-render-diagnostics")
            .stderr(Stdio::inherit()),
    )?;
    for message in messages.lines() {
        if let Some(path) = serde_json::from_str::<Value>(message)?["executable"].as_str() {
            return Ok(path.into());
        }
    }
    bail!("cargo built no executable")
}

/// How to start `croupier serve`.
#[derive(Clone, Debug)]
pub struct Serve {
    /// The `croupier` binary.
    pub binary: PathBuf,
    /// A command to run the binary through, such as `prlimit --nofile=4096`. It must `exec`.
    pub wrapper: Vec<String>,
    /// The loopback address and the shuffle port; 0 picks a free one.
    pub address: SocketAddr,
    /// Each `--local-dir`.
    pub local_dirs: Vec<PathBuf>,
    /// The `--state-dir`.
    pub state_dir: PathBuf,
    /// Each `--conf`.
    pub settings: Settings,
    /// Any other arguments.
    pub arguments: Vec<String>,
}

impl Serve {
    /// Free ports on 127.0.0.1, and the sandbox's directories `local` and `state`.
    pub fn new(binary: &Path, sandbox: &Sandbox) -> Result<Self> {
        Ok(Self {
            binary: binary.to_owned(),
            wrapper: Vec::new(),
            address: ([127, 0, 0, 1], 0).into(),
            local_dirs: vec![sandbox.directory("local")?],
            state_dir: sandbox.path().join("state"),
            settings: Settings::new(),
            arguments: Vec::new(),
        })
    }

    /// Adds `settings`.
    #[must_use]
    pub fn with_settings(mut self, settings: &Settings) -> Self {
        self.settings = self.settings.and(settings);
        self
    }

    /// Starts the service and waits until it listens.
    pub fn start(self, sandbox: &Sandbox) -> Result<Croupier> {
        Croupier::start(self, sandbox, 0, 0)
    }

    fn command(&self, http_port: u16, control_port: u16) -> Command {
        // `env` lets the wrapper be empty.
        let mut command = Command::new("env");
        command
            .env_remove("SPARK_CONF_DIR")
            .args(&self.wrapper)
            .arg(&self.binary)
            .args(["serve", "--bind", &self.address.ip().to_string()])
            .args(["--port", &self.address.port().to_string()])
            .args(["--http-port", &http_port.to_string()])
            .args(["--control-port", &control_port.to_string()])
            .arg("--state-dir")
            .arg(&self.state_dir);
        for directory in &self.local_dirs {
            command.arg("--local-dir").arg(directory);
        }
        command
            .args(self.settings.conf_arguments())
            .args(&self.arguments);
        command
    }
}

/// A running `croupier serve`, killed when dropped.
pub struct Croupier {
    /// What it was started with, and will be started again with; the port is the real one.
    pub serve: Serve,
    /// The current process, for its id and its log.
    pub process: Process,
    http: SocketAddr,
    control: SocketAddr,
}

impl Croupier {
    fn start(mut serve: Serve, sandbox: &Sandbox, http: u16, control: u16) -> Result<Self> {
        let mut process = sandbox.spawn("croupier", &mut serve.command(http, control))?;
        let mut listeners = await_listeners(&mut process)?;
        let mut listener = |name| (listeners.remove(name)).context(format!("no {name} listener"));
        serve.address = listener("shuffle")?;
        Ok(Self {
            serve,
            process,
            http: listener("http")?,
            control: listener("control")?,
        })
    }

    /// Where it serves Spark's shuffle protocol.
    pub fn address(&self) -> SocketAddr {
        self.serve.address
    }

    /// Where it serves HTTP.
    pub fn http_address(&self) -> SocketAddr {
        self.http
    }

    /// Where it serves the control RPC.
    pub fn control_address(&self) -> SocketAddr {
        self.control
    }

    /// Sends SIGKILL and waits until the process is gone.
    pub fn kill(&mut self) -> Result<()> {
        self.process.signal(Signal::KILL)?;
        self.process.wait().map(drop)
    }

    /// Sends SIGTERM and requires a clean exit.
    pub fn stop(&mut self) -> Result<()> {
        self.process.signal(Signal::TERM)?;
        self.process.finish().map(drop)
    }

    /// Starts it on the same ports after [`Self::kill`] or [`Self::stop`].
    pub fn start_again(&mut self, sandbox: &Sandbox) -> Result<()> {
        let serve = self.serve.clone();
        *self = Self::start(serve, sandbox, self.http.port(), self.control.port())?;
        Ok(())
    }

    /// Has a new process take over, and requires the old one to exit cleanly.
    pub fn upgrade(&mut self, sandbox: &Sandbox) -> Result<()> {
        let mut command = self.serve.command(self.http.port(), self.control.port());
        let mut successor = sandbox.spawn("croupier", command.arg("--take-over"))?;
        await_listeners(&mut successor)?;
        mem::replace(&mut self.process, successor)
            .finish()
            .map(drop)
    }

    /// All of `/metrics/json`.
    pub fn metrics(&self) -> Result<Value> {
        get_json(&format!("http://{}/metrics/json", self.http))
    }

    /// The count of a counter, meter or timer, or the value of a gauge.
    pub fn metric(&self, name: &str) -> Result<u64> {
        read_metric(self.http, name)
    }
}

/// Waits until a daemon is ready, and returns the addresses that it logged, by name.
pub(crate) fn await_listeners(process: &mut Process) -> Result<HashMap<String, SocketAddr>> {
    process.wait_for_line("INFO ready")?;
    let output = process.output()?;
    let lines = output.lines();
    let listeners =
        lines.filter_map(|line| line.split_once("listening for ")?.1.split_once(" on "));
    listeners
        .map(|(name, address)| Ok((name.to_owned(), address.parse()?)))
        .collect()
}

/// The count of a counter or timer, or the value of a gauge, of the daemon that serves `http`.
pub fn read_metric(http: SocketAddr, name: &str) -> Result<u64> {
    let metrics = get_json(&format!("http://{http}/metrics/json"))?;
    let total = total(&metrics[name]).with_context(|| format!("there is no metric {name}"))?;
    Ok(total as u64)
}

/// Over all its labels, if it has any.
fn total(metric: &Value) -> Option<f64> {
    let own = metric["count"].as_f64().or(metric["value"].as_f64());
    own.or_else(|| metric.as_object()?.values().map(total).sum())
}

/// Sends a JSON document to a server on this machine, and returns the reply.
pub fn post_json(url: &str, document: &Value) -> Result<Value> {
    let request = ureq::post(url).content_type("application/json").config();
    let request = request.proxy(None).timeout_global(Some(HTTP_TIMEOUT));
    let response = (request.http_status_as_error(false).build()).send(document.to_string());
    let mut response = response.with_context(|| format!("cannot post to {url}"))?;
    let reply = response.body_mut().read_to_string()?;
    ensure!(response.status().is_success(), "{url} answered {reply}");
    Ok(serde_json::from_str(&reply)?)
}

/// Fetches a JSON document from a server on this machine.
pub fn get_json(url: &str) -> Result<Value> {
    let request = ureq::get(url).config();
    let request = request.proxy(None).timeout_global(Some(HTTP_TIMEOUT));
    let mut response = (request.build().call()).with_context(|| format!("cannot get {url}"))?;
    Ok(serde_json::from_reader(response.body_mut().as_reader())?)
}
