//! A real NodeManager.

use std::fs;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::{Context as _, Result};
use rustix::process::{Pid, kill_process_group};
use serde_json::Value;
use xtask::croupier::get_json;
use xtask::peer::Peer;
use xtask::process::{Process, Signal};
use xtask::sandbox::Sandbox;
use xtask::settings::Settings;
use xtask::shipped;

use super::site::{BRIDGE_CLASS, Site};

const MAIN_CLASS: &str = "org.apache.hadoop.yarn.server.nodemanager.NodeManager";

/// The settings that make `class` the shuffle service.
pub fn shuffle_service(class: &str, class_path: impl ToString) -> Settings {
    let key = |part| format!("yarn.nodemanager.aux-services.spark_shuffle.{part}");
    Settings::new()
        .with(&key("class"), class)
        .with(&key("classpath"), class_path)
}

pub fn bridge() -> Result<Settings> {
    let jar = shipped::YARN_BRIDGE.jar()?;
    Ok(shuffle_service(BRIDGE_CLASS, jar.display()))
}

pub struct NodeManager<'a> {
    pub site: Site,
    sandbox: &'a Sandbox,
    settings: Settings,
    web: SocketAddr,
    command: Command,
    process: Process,
    /// Their process groups hold the shells that record how surviving containers end.
    predecessors: Vec<Process>,
}

impl<'a> NodeManager<'a> {
    pub fn start(sandbox: &'a Sandbox, hadoop: Peer, host: &str, given: &Settings) -> Result<Self> {
        let web = free_address(host)?;
        let logs = sandbox.directory(&format!("logs/{host}"))?;
        let own = Settings::new()
            .with("hostname", host)
            .with("address", free_address(host)?)
            .with("localizer.address", free_address(host)?)
            .with("webapp.address", web)
            .with("log-dirs", logs.display())
            .with("recovery.enabled", true)
            .with("recovery.supervised", true)
            .with("recovery.dir", "${hadoop.tmp.dir}/recovery")
            .with("resource.memory-mb", 1536)
            .with("vmem-check-enabled", false)
            // However full the machine's disk is, the node is to stay in use.
            .with(
                "disk-health-checker.max-disk-utilization-per-disk-percentage",
                100,
            )
            .with("aux-services", "spark_shuffle");
        let settings = own.iter().fold(Settings::new(), |all, (key, value)| {
            all.with(&format!("yarn.nodemanager.{key}"), value)
        });
        let settings = settings.and(given);
        let site = Site::create(sandbox, host, &settings)?;
        let mut command = site.command(hadoop, MAIN_CLASS)?;
        Ok(Self {
            process: sandbox.spawn("nodemanager", &mut command)?,
            predecessors: Vec::new(),
            command,
            settings,
            sandbox,
            site,
            web,
        })
    }

    pub fn host(&self) -> IpAddr {
        self.web.ip()
    }

    /// Ends the NodeManager. Its containers live on.
    pub fn end(&mut self, signal: Signal) -> Result<()> {
        self.process.signal(signal)?;
        self.process.wait().map(drop)
    }

    /// Changes `yarn-site.xml`.
    pub fn reconfigure(&mut self, changes: &Settings) -> Result<()> {
        self.settings = self.settings.clone().and(changes);
        self.site.configure(&self.settings)
    }

    pub fn start_again(&mut self) -> Result<()> {
        let successor = self.sandbox.spawn("nodemanager", &mut self.command)?;
        self.predecessors
            .push(std::mem::replace(&mut self.process, successor));
        self.await_registration()
    }

    /// Fails if the NodeManager ends instead.
    pub fn await_registration(&mut self) -> Result<()> {
        self.process
            .wait_for_line("Registered with ResourceManager")
            .map(drop)
    }

    /// What the NodeManager publishes under the name of Spark's service.
    pub fn published_metrics(&self) -> Result<Value> {
        let bean = "Hadoop:service=NodeManager,name=sparkShuffleService";
        Ok(get_json(&format!("http://{}/jmx?qry={bean}", self.web))?["beans"][0].take())
    }
}

/// Each container leads a process group of its own, which outlives the NodeManager's.
impl Drop for NodeManager<'_> {
    fn drop(&mut self) {
        let _ = self.end(Signal::KILL);
        let files = self.sandbox.files_in(self.site.path("local/nmPrivate"));
        let pid_files = files
            .iter()
            .filter(|file| file.extension().is_some_and(|end| end == "pid"));
        for text in pid_files.filter_map(|file| fs::read_to_string(file).ok()) {
            // The id may be stale, and someone else's by now.
            let directory = fs::read_link(format!("/proc/{}/cwd", text.trim()));
            if directory.is_ok_and(|directory| directory.starts_with(self.site.path("local")))
                && let Some(group) = text.trim().parse().ok().and_then(Pid::from_raw)
            {
                let _ = kill_process_group(group, Signal::KILL);
            }
        }
    }
}

/// Hadoop's daemons must be told their ports. These lie below the range that the kernel hands out.
pub fn free_address(host: &str) -> Result<SocketAddr> {
    const FIRST: u16 = 20_000;
    const COUNT: u16 = 12_000;
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let host: IpAddr = host.parse()?;
    let offset = (std::process::id() % 120 * 100) as u16;
    let mut ports = (0..COUNT)
        .map(|_| FIRST + (offset + TAKEN.fetch_add(1, Ordering::Relaxed) % COUNT) % COUNT);
    let listener = ports.find_map(|port| TcpListener::bind((host, port)).ok());
    Ok(listener.context("no port is free")?.local_addr()?)
}
