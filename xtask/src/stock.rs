//! Apache Celeborn 0.7 from its binary archive, as a peer and a yardstick.

use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::croupier::{get_json, post_json};
use crate::masters::MASTERS;
use crate::process::{Process, in_private_network};
use crate::sandbox::Sandbox;
use crate::settings::Settings;

const ISOLATED: &str = "CROUPIER_XTASK_ISOLATED";
const CLIENT_JAR: &str = "celeborn-client-spark-3-shaded_2.12-0.7.";

/// What Celeborn's start scripts give its daemons on Java 17.
const NETTY_FLAGS: [&str; 2] = [
    "-Dio.netty.tryReflectionSetAccessible=true",
    "-Dio.netty.allocator.type=pooled",
];
const OPENED_PACKAGES: [&str; 8] = [
    "java.io",
    "java.lang",
    "java.net",
    "java.nio",
    "java.util",
    "java.util.concurrent",
    "jdk.internal.misc",
    "sun.nio.ch",
];

/// Starts xtask over, with the same arguments, in a network namespace that has only loopback, and
/// returns in that second run. A stock worker listens on every interface, whatever it is told.
/// Whatever needs the network must have been fetched by now.
pub fn isolate() -> Result<()> {
    if env::var_os(ISOLATED).is_some() {
        return Ok(());
    }
    let error = in_private_network(&env::current_exe()?)
        .args(env::args_os().skip(1))
        .env(ISOLATED, "1")
        .exec();
    Err(error).context("cannot run unshare")
}

/// An unpacked archive. Its daemons run only after [`isolate`], so every port is free for them.
#[derive(Clone, Debug)]
pub struct Stock {
    home: PathBuf,
    /// The shaded client for Spark 3.
    pub client_jar: PathBuf,
    /// For the daemons. None by default, so that they are at their best when measured.
    pub jvm_flags: Vec<String>,
}

/// A running master, killed when dropped.
pub struct StockMaster {
    /// The JVM, for its id and its log.
    pub process: Process,
    /// What it was started as.
    pub number: u16,
    /// Where clients and workers reach it.
    pub address: SocketAddr,
    /// Where it serves its REST API.
    pub http: SocketAddr,
}

impl StockMaster {
    /// Waits until one of `masters` says that it leads, and returns its position.
    pub fn await_leader(sandbox: &Sandbox, masters: &[Self]) -> Result<usize> {
        let leads = |master: &Self| {
            let own = master.number.to_string();
            // During an election the request fails.
            master
                .group()
                .is_ok_and(|group| group["leader"]["id"] == own)
        };
        sandbox.wait_for("a leader", || Ok(masters.iter().position(leads)))
    }

    /// Has it give the lead to the master with the number `successor`.
    pub fn hand_over(&self, successor: u16) -> Result<()> {
        // Celeborn takes only its own spelling of the address.
        let (group, id) = (self.group()?, successor.to_string());
        let mut members = group["masterCommitInfo"].as_array().into_iter().flatten();
        let member = (members.find(|member| member["id"] == id)).context("no such master")?;
        let reply = post_json(
            &format!("http://{}/api/v1/ratis/election/transfer", self.http),
            &json!({"peerAddress": member["address"]}),
        )?;
        ensure!(reply["success"] == true, "the handover failed: {reply}");
        Ok(())
    }

    /// How many entries of its Raft log are committed.
    pub fn log_index(&self) -> Result<u64> {
        let group = self.group()?;
        let index = group["logInfo"]["committed"]["index"].as_u64();
        index.with_context(|| format!("no index in {group}"))
    }

    fn group(&self) -> Result<Value> {
        get_json(&format!("http://{}/api/v1/masters", self.http))
    }
}

impl Stock {
    /// Checks that `home` has the parts that are used.
    pub fn open(home: &Path) -> Result<Self> {
        for part in ["master-jars", "worker-jars", "spark"].map(|part| home.join(part)) {
            ensure!(part.is_dir(), "{} is not a directory", part.display());
        }
        let home = home.canonicalize()?;
        Ok(Self {
            client_jar: find_jar(&home.join("spark"), CLIENT_JAR)?,
            home,
            jvm_flags: Vec::new(),
        })
    }

    /// The client in its directory `engine` whose name starts with `prefix`.
    pub fn client(&self, engine: &str, prefix: &str) -> Result<PathBuf> {
        find_jar(&self.home.join(engine), prefix)
    }

    /// The address of the master with this number.
    pub fn master_address(number: u16) -> SocketAddr {
        ([127, 0, 0, 1], 9100 + number).into()
    }

    /// Starts a master. It serves once its log says `Master started`.
    pub fn master(
        &self,
        sandbox: &Sandbox,
        number: u16,
        settings: &Settings,
    ) -> Result<StockMaster> {
        let address = Self::master_address(number);
        let http = SocketAddr::new(address.ip(), 9200 + number);
        let settings = Settings::new()
            .with("celeborn.master.port", address.port())
            .with("celeborn.master.http.host", http.ip())
            .with("celeborn.master.http.port", http.port())
            .and(settings);
        let name = format!("stock-master-{number}");
        Ok(StockMaster {
            process: self.spawn(sandbox, &name, "master", "Master", &settings)?,
            number,
            address,
            http,
        })
    }

    /// Starts three masters as one group, and waits until they serve.
    pub fn group(&self, sandbox: &Sandbox) -> Result<Vec<StockMaster>> {
        let masters = (0..MASTERS as u16).map(|number| self.member(sandbox, number));
        let mut masters = masters.collect::<Result<Vec<_>>>()?;
        for master in &mut masters {
            master.process.wait_for_line("Master started")?;
        }
        Ok(masters)
    }

    /// Starts one master of [`Self::group`], with what it stored before in the sandbox's `ratis`.
    pub fn member(&self, sandbox: &Sandbox, number: u16) -> Result<StockMaster> {
        let log = sandbox.directory(&format!("ratis/{number}"))?;
        let mut settings = Settings::new()
            .with("celeborn.master.ha.enabled", true)
            .with("celeborn.master.ha.node.id", number)
            .with(
                "celeborn.master.ha.ratis.raft.server.storage.dir",
                log.display(),
            );
        for member in 0..MASTERS as u16 {
            let key = |name| format!("celeborn.master.ha.node.{member}.{name}");
            let address = Self::master_address(member);
            settings = settings
                .with(&key("host"), address.ip())
                .with(&key("port"), address.port())
                .with(&key("ratis.port"), 9300 + member);
        }
        self.master(sandbox, number, &settings)
    }

    /// Starts the only worker, with its files in the sandbox's `stock-worker`, and waits until it
    /// has registered with one of `masters`: their internal ports, if they have any.
    pub fn worker(
        &self,
        sandbox: &Sandbox,
        masters: &[SocketAddr],
        settings: &Settings,
    ) -> Result<Process> {
        let directory = sandbox.directory("stock-worker")?;
        let masters = Vec::from_iter(masters.iter().map(SocketAddr::to_string)).join(",");
        let settings = Settings::new()
            .with("celeborn.master.endpoints", &masters)
            .with("celeborn.master.internal.endpoints", &masters)
            .with("celeborn.worker.storage.dirs", directory.display())
            .with("celeborn.worker.http.host", "127.0.0.1")
            .and(settings);
        let mut process = self.spawn(sandbox, "stock-worker", "worker", "Worker", &settings)?;
        process.wait_for_line("Worker started")?;
        Ok(process)
    }

    fn spawn(
        &self,
        sandbox: &Sandbox,
        name: &str,
        role: &str,
        class: &str,
        settings: &Settings,
    ) -> Result<Process> {
        ensure!(
            env::var_os(ISOLATED).is_some(),
            "stock Celeborn runs only in a network namespace of its own"
        );
        let file = sandbox.path().join(format!("{name}.conf"));
        fs::write(&file, settings.assignments().collect::<Vec<_>>().join("\n"))?;
        let mut command = Command::new("java");
        command
            .env("CELEBORN_LOCAL_HOSTNAME", "127.0.0.1")
            .args(&self.jvm_flags)
            .args(NETTY_FLAGS)
            .args(OPENED_PACKAGES.map(|name| format!("--add-opens=java.base/{name}=ALL-UNNAMED")))
            .args(["-Dorg.apache.logging.log4j.level=INFO", "-cp"])
            .arg(self.home.join(format!("{role}-jars/*")))
            .arg(format!("org.apache.celeborn.service.deploy.{role}.{class}"))
            .arg("--properties-file")
            .arg(file);
        sandbox.spawn(name, &mut command)
    }
}

fn find_jar(directory: &Path, prefix: &str) -> Result<PathBuf> {
    let mut entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let jar = entries.find(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let jar = jar.with_context(|| format!("no {prefix}*.jar in {}", directory.display()))?;
    Ok(jar.path())
}
