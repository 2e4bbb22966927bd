//! Runs `croupier master` and `croupier worker` on loopback, or on the hosts of a private network.

use std::collections::HashMap;
use std::env;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::croupier::{await_listeners, read_metric};
use crate::network::Host;
use crate::process::{Process, Signal};
use crate::sandbox::Sandbox;
use crate::settings::Settings;

/// How to start a master or a worker.
#[derive(Clone, Debug)]
pub struct Launch {
    binary: PathBuf,
    name: String,
    role: Role,
    host: Host,
    /// The `--state-dir`.
    pub state_dir: PathBuf,
    state_copy: Option<PathBuf>,
    /// Each `--conf`.
    pub settings: Settings,
    /// The `--properties-file`.
    pub settings_file: Option<PathBuf>,
    environment: Settings,
    /// The port of its master, if it has one; 0 picks a free one.
    master_port: u16,
}

#[derive(Clone, Debug)]
enum Role {
    Master,
    Worker {
        directories: Vec<PathBuf>,
        masters: Vec<SocketAddr>,
    },
}

impl Launch {
    /// A master with its state in the sandbox's directory `master`.
    pub fn master(binary: &Path, sandbox: &Sandbox) -> Self {
        Self::master_at(binary, sandbox, "master", 0)
    }

    /// A master on `port`, with its state in the sandbox's directory `name`.
    pub fn master_at(binary: &Path, sandbox: &Sandbox, name: &str, port: u16) -> Self {
        Self {
            master_port: port,
            ..Self::new(binary, sandbox, name, Role::Master)
        }
    }

    /// A worker with its files in the sandbox's directory `name`. With no `masters` it embeds one.
    pub fn worker(
        binary: &Path,
        sandbox: &Sandbox,
        name: &str,
        masters: &[SocketAddr],
    ) -> Result<Self> {
        let role = Role::Worker {
            directories: vec![sandbox.directory(&format!("{name}/data"))?],
            masters: masters.to_vec(),
        };
        Ok(Self::new(binary, sandbox, name, role))
    }

    fn new(binary: &Path, sandbox: &Sandbox, name: &str, role: Role) -> Self {
        Self {
            binary: binary.to_owned(),
            name: name.to_owned(),
            role,
            host: Host::LOOPBACK,
            state_dir: sandbox.path().join(name).join("state"),
            state_copy: None,
            settings: Settings::new().with("celeborn.master.internal.port", 0),
            settings_file: None,
            environment: Settings::new(),
            master_port: 0,
        }
    }

    /// Adds `settings`.
    #[must_use]
    pub fn with_settings(mut self, settings: &Settings) -> Self {
        self.settings = self.settings.and(settings);
        self
    }

    /// Adds `variables` to its environment.
    #[must_use]
    pub fn with_environment(mut self, variables: &Settings) -> Self {
        self.environment = self.environment.and(variables);
        self
    }

    /// Makes it run on `host`, and serve HTTP there too.
    #[must_use]
    pub fn on(mut self, host: Host) -> Self {
        self.host = host;
        self.with_settings(&Settings::new().with("croupier.http.bind", host.address))
    }

    /// Makes a worker store in `paths`.
    #[must_use]
    pub fn with_directories(mut self, paths: &[&Path]) -> Self {
        if let Role::Worker { directories, .. } = &mut self.role {
            *directories = paths.iter().map(PathBuf::from).collect();
        }
        self
    }

    /// Makes it keep a second copy of its state in `path`.
    #[must_use]
    pub fn with_state_copy(mut self, path: &Path) -> Self {
        self.state_copy = Some(path.to_owned());
        self
    }

    /// Starts the daemon and waits until it is ready.
    pub fn start(mut self, sandbox: &Sandbox) -> Result<Node> {
        let mut process = sandbox.spawn(&self.name, &mut self.command())?;
        let listeners = await_listeners(&mut process)?;
        // A worker remembers its own ports.
        self.master_port = listeners.get("master").map_or(0, SocketAddr::port);
        Ok(Node {
            launch: self,
            process,
            listeners,
        })
    }

    fn command(&self) -> Command {
        let mut command = self.host.command(&self.binary);
        let master_port = self.master_port.to_string();
        match &self.role {
            Role::Master => {
                command.args(["master", "--port", &master_port]);
            }
            Role::Worker {
                directories,
                masters,
            } => {
                command.arg("worker");
                for directory in directories {
                    command.arg("--dir").arg(directory);
                }
                if masters.is_empty() {
                    command.args(["--master-port", &master_port]);
                }
                for master in masters {
                    command.args(["--master", &master.to_string()]);
                }
            }
        }
        // The user's own settings and credentials have no part in a run.
        for (name, _) in env::vars_os() {
            let is_in = |family| name.to_string_lossy().starts_with(family);
            if ["AWS_", "CELEBORN_", "HADOOP_"].into_iter().any(is_in) {
                command.env_remove(&name);
            }
        }
        command
            .envs(self.environment.iter())
            .args(["--bind", &self.host.address.to_string()])
            .args(["--http-port", "0", "--control-port", "0", "--state-dir"])
            .arg(&self.state_dir)
            .args(self.settings.conf_arguments());
        if let Some(copy) = &self.state_copy {
            command.arg("--state-dir").arg(copy);
        }
        if let Some(file) = &self.settings_file {
            command.arg("--properties-file").arg(file);
        }
        command
    }
}

/// A running master or worker, killed when dropped.
pub struct Node {
    /// What it was started with, and will be started again with.
    pub launch: Launch,
    /// The current process, for its id and its log.
    pub process: Process,
    listeners: HashMap<String, SocketAddr>,
}

impl Node {
    /// The address that it logged for `listener`, such as `master` or `push`.
    pub fn address(&self, listener: &str) -> Result<SocketAddr> {
        let address = self.listeners.get(listener).copied();
        address.with_context(|| format!("{} has no {listener} listener", self.launch.name))
    }

    /// Where a master takes workers.
    pub fn address_for_workers(&self) -> Result<SocketAddr> {
        (self.address("master-internal")).or_else(|_| self.address("master"))
    }

    /// The count of a counter or timer, or the value of a gauge.
    pub fn metric(&self, name: &str) -> Result<u64> {
        read_metric(self.address("http")?, name)
    }

    /// Runs a control command, such as `drain`, against it and returns the exit code.
    pub fn control(&self, sandbox: &Sandbox, arguments: &[&str]) -> Result<Option<i32>> {
        let mut command = self.control_command(arguments);
        Ok(sandbox.spawn("control", &mut command)?.wait()?.code())
    }

    /// What a control command prints with `--json`.
    pub fn control_json(&self, sandbox: &Sandbox, arguments: &[&str]) -> Result<serde_json::Value> {
        let output = sandbox.run("control", self.control_command(arguments).arg("--json"))?;
        Ok(serde_json::from_str(&output)?)
    }

    fn control_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.launch.host.command(&self.launch.binary);
        command
            .args(arguments)
            .arg("--state-dir")
            .arg(&self.launch.state_dir);
        command
    }

    /// Waits until a rolling restart may go on to the next node.
    pub fn await_ready(&self, sandbox: &Sandbox) -> Result<()> {
        let code = self.control(sandbox, &["ready", "--wait"])?;
        ensure!(code == Some(0), "ready --wait ended with {code:?}");
        Ok(())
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

    /// Starts it after [`Self::kill`] or [`Self::stop`], where its clients last found it.
    pub fn start_again(&mut self, sandbox: &Sandbox) -> Result<()> {
        *self = self.launch.clone().start(sandbox)?;
        Ok(())
    }
}
