//! The HDFS of `jvm/interop/hdfs`: two NameNodes and a DataNode, on loopback.

use anyhow::{Context, Result};
use hadoop_rpc::kerberos::on_this_host;
use tempfile::TempDir;
use xtask::java::{FAST_START, Sources};
use xtask::peer::Peer;
use xtask::sandbox::Sandbox;
use xtask::settings::Settings;

use super::server::{Access, Entry, Server};
use crate::interop::driver::Driver;
use crate::interop::kerberos::kdc::{Kdc, REALM};
use crate::interop::yarn::site::write_properties;

/// There is one DataNode.
const REPLICATION: &str = "celeborn.hadoop.dfs.replication";
const SERVERS: &str = "hdfs/localhost";
const DAEMONS: &str = "croupier/_HOST";

/// Killed, and its files deleted, when dropped.
pub struct Hdfs {
    pub driver: Driver,
    directory: TempDir,
    /// The URL of the pair of NameNodes.
    name_service: String,
    /// The URL of the one that is active at first.
    pub first_name_node: String,
    kdc: Option<Kdc>,
}

impl Hdfs {
    pub fn start(sandbox: &Sandbox, jvm_flags: &[&str]) -> Result<Self> {
        Self::start_with(sandbox, jvm_flags, None)
    }

    /// It demands Kerberos and encrypts everything. The daemons' tickets last only seconds.
    pub fn start_secure(sandbox: &Sandbox) -> Result<Self> {
        let kdc = Kdc::start(sandbox)?;
        kdc.add(sandbox, &[SERVERS])?;
        kdc.add_short_lived(sandbox, &on_this_host(DAEMONS))?;
        Self::start_with(sandbox, &FAST_START, Some(kdc))
    }

    fn start_with(sandbox: &Sandbox, jvm_flags: &[&str], kdc: Option<Kdc>) -> Result<Self> {
        let directory = TempDir::with_prefix_in("hdfs-", sandbox.path())?;
        let temporary = format!("-Djava.io.tmpdir={}", directory.path().display());
        let flags = jvm_flags.iter().copied().chain([&*temporary]);
        let program = Sources::HDFS.compile(Peer::HDFS)?;
        let mut command = program.command_with(flags, "croupier.interop.Hdfs");
        command.arg(format!("directory={}", directory.path().display()));
        if let Some(kdc) = &kdc {
            write_properties(&directory.path().join("core-site.xml"), &secure_site(kdc))?;
            command.envs(kdc.environment().iter());
        }
        let mut process = sandbox.spawn("hdfs", &mut command)?;
        let urls = process.wait_for_line("serving ")?;
        let (name_service, first) = urls.split_once(" from ").context("no NameNode")?;
        Ok(Self {
            driver: Driver::new(process),
            directory,
            name_service: name_service.to_owned(),
            first_name_node: first.to_owned(),
            kdc,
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

fn secure_site(kdc: &Kdc) -> Settings {
    let (principal, keytab) = (format!("{SERVERS}@{REALM}"), kdc.keytab(SERVERS));
    Settings::new()
        .with("hadoop.security.authentication", "kerberos")
        .with("hadoop.rpc.protection", "privacy")
        .with("dfs.namenode.kerberos.principal", &principal)
        .with("dfs.namenode.keytab.file", &keytab)
        .with("dfs.datanode.kerberos.principal", &principal)
        .with("dfs.datanode.keytab.file", &keytab)
        .with("dfs.web.authentication.kerberos.principal", &principal)
        .with("dfs.block.access.token.enable", true)
        .with("dfs.data.transfer.protection", "privacy")
        .with(
            "dfs.encrypt.data.transfer.cipher.suites",
            "AES/CTR/NoPadding",
        )
        // Otherwise the DataNode's web page needs a certificate.
        .with("ignore.secure.ports.for.testing", true)
}

impl Server for Hdfs {
    fn access(&self) -> Access {
        let mut access = Access {
            settings: Settings::new()
                .with("croupier.store.url", format!("{}/spark", self.name_service))
                .with(REPLICATION, 1),
            environment: Settings::new().with("HADOOP_CONF_DIR", self.directory.path().display()),
        };
        if let Some(kdc) = &self.kdc {
            access.environment = access.environment.and(&kdc.environment());
            access.settings = (access.settings)
                .with("croupier.kerberos.principal", format!("{DAEMONS}@{REALM}"))
                .with(
                    "croupier.kerberos.keytab",
                    kdc.keytab(&on_this_host(DAEMONS)),
                );
        }
        access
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
