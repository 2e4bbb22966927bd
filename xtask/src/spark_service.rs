//! Spark's own shuffle service, as the yardstick for behaviour and speed.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::Result;

use crate::java::Sources;
use crate::peer::Peer;
use crate::process::Process;
use crate::sandbox::Sandbox;
use crate::settings::Settings;

/// How to start the service of Spark 4.3.
#[derive(Clone, Debug)]
pub struct SparkServe {
    /// A command to run `java` through, such as `prlimit --nofile=4096`. It must `exec`.
    pub wrapper: Vec<String>,
    /// Where it listens.
    pub bind: Ipv4Addr,
    /// None by default, so that the JVM is at its best when measured.
    pub jvm_flags: Vec<String>,
    /// The roots that registered directories must lie under.
    pub local_dirs: Vec<PathBuf>,
    /// Where registrations are stored, as they are in a real deployment.
    pub state_dir: PathBuf,
    /// Spark's settings, including those for authentication, AES, TLS and the merge manager.
    pub settings: Settings,
}

impl SparkServe {
    /// Spark's defaults, and the sandbox's directories `local` and `spark-state`.
    pub fn new(sandbox: &Sandbox) -> Result<Self> {
        Ok(Self {
            wrapper: Vec::new(),
            bind: Ipv4Addr::LOCALHOST,
            jvm_flags: Vec::new(),
            local_dirs: vec![sandbox.directory("local")?],
            state_dir: sandbox.directory("spark-state")?,
            settings: Settings::new(),
        })
    }

    /// Adds `settings`.
    #[must_use]
    pub fn with_settings(mut self, settings: &Settings) -> Self {
        self.settings = self.settings.and(settings);
        self
    }

    /// Turns on merging of pushed blocks, as on YARN.
    #[must_use]
    pub fn with_push(self) -> Self {
        self.with_settings(&Settings::new().with(
            "spark.shuffle.push.server.mergedShuffleFileManagerImpl",
            "org.apache.spark.network.shuffle.RemoteBlockPushResolver",
        ))
    }

    /// Starts the service on a free port and waits until it listens.
    pub fn start(&self, sandbox: &Sandbox) -> Result<SparkService> {
        let java = Sources::SPARK_SERVICE
            .compile(Peer::SPARK_4_3)?
            .command_with(&self.jvm_flags, "croupier.interop.SparkService");
        let mut command = std::process::Command::new("env");
        command
            .args(&self.wrapper)
            .arg(java.get_program())
            .args(java.get_args())
            .arg(format!("bind={}", self.bind))
            .arg(format!("state.dir={}", self.state_dir.display()))
            .arg(format!(
                "local.dirs={}",
                std::env::join_paths(&self.local_dirs)?.display()
            ))
            .args(self.settings.assignments());
        let mut process = sandbox.spawn("spark-service", &mut command)?;
        let address = process.wait_for_line("listening on ")?.parse()?;
        Ok(SparkService { process, address })
    }
}

/// Spark's running service, killed when dropped.
pub struct SparkService {
    /// The JVM, for its id and its log.
    pub process: Process,
    address: SocketAddr,
}

impl SparkService {
    /// Where it serves Spark's shuffle protocol.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The count of a counter, meter or timer, or the value of a gauge.
    pub fn metric(&mut self, name: &str) -> Result<u64> {
        self.process.send_line(name)?;
        let value = self.process.wait_for_line(&format!("metric {name} is "))?;
        Ok(value.parse()?)
    }
}
