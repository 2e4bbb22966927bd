//! The HDFS of `jvm/interop/hdfs`: two NameNodes and a DataNode, on loopback.

use anyhow::{Context, Result};
use tempfile::TempDir;
use xtask::java::Sources;
use xtask::peer::Peer;
use xtask::sandbox::Sandbox;
use xtask::settings::Settings;

use super::server::{Access, Entry, Server};
use crate::interop::driver::Driver;

/// There is one DataNode.
const REPLICATION: &str = "celeborn.hadoop.dfs.replication";

/// Killed, and its files deleted, when dropped.
pub struct Hdfs {
    pub driver: Driver,
    directory: TempDir,
    /// The URL of the pair of NameNodes.
    name_service: String,
    /// The URL of the one that is active at first.
    pub first_name_node: String,
}

impl Hdfs {
    pub fn start(sandbox: &Sandbox, jvm_flags: &[&str]) -> Result<Self> {
        let directory = TempDir::with_prefix_in("hdfs-", sandbox.path())?;
        let temporary = format!("-Djava.io.tmpdir={}", directory.path().display());
        let flags = jvm_flags.iter().copied().chain([&*temporary]);
        let program = Sources::HDFS.compile(Peer::HDFS)?;
        let mut command = program.command_with(flags, "croupier.interop.Hdfs");
        command.arg(format!("directory={}", directory.path().display()));
        let mut process = sandbox.spawn("hdfs", &mut command)?;
        let urls = process.wait_for_line("serving ")?;
        let (name_service, first) = urls.split_once(" from ").context("no NameNode")?;
        Ok(Self {
            driver: Driver::new(process),
            directory,
            name_service: name_service.to_owned(),
            first_name_node: first.to_owned(),
        })
    }

    /// Celeborn's own keys, which a stock worker takes too. They name only the first NameNode.
    pub fn celeborn_settings(&self) -> Settings {
        let directory = format!("{}/spark", self.first_name_node);
        Settings::new()
            .with("celeborn.storage.availableTypes", "HDD,HDFS")
            .with("celeborn.storage.hdfs.dir", directory)
            .with(REPLICATION, 1)
    }

    /// How many operations on paths the NameNodes have been asked for.
    pub fn operations(&mut self) -> Result<u64> {
        (self.driver.call("operations", &Settings::new())?).number("count")
    }
}

impl Server for Hdfs {
    fn access(&self) -> Access {
        Access {
            settings: Settings::new()
                .with("croupier.store.url", format!("{}/spark", self.name_service))
                .with(REPLICATION, 1),
            environment: Settings::new().with("HADOOP_CONF_DIR", self.directory.path().display()),
        }
    }

    fn list(&mut self) -> Result<Vec<Entry>> {
        let reply = self.driver.call("list", &Settings::new())?;
        let entries = reply.text("paths")?.split_whitespace().map(|entry| {
            let (path, bytes) = entry.rsplit_once(':').context("no size")?;
            Ok(Entry {
                path: path.to_owned(),
                bytes: bytes.parse()?,
            })
        });
        entries.collect()
    }

    fn fail_over(&mut self) -> Result<()> {
        self.driver.call("fail-over", &Settings::new()).map(drop)
    }
}
