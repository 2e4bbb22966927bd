//! A Flink session cluster in one JVM, whose jobs stop between their write and their read.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use xtask::java::{FAST_START, Sources};
use xtask::peer::Peer;
use xtask::sandbox::Sandbox;
use xtask::settings::Settings;
use xtask::stock::Stock;

use crate::interop::driver::{Driver, Reply};

const CLIENT_JAR: &str = "celeborn-client-flink-1.20-shaded_2.12-";
/// `Pipeline.PARALLELISM`.
pub const PARALLELISM: u64 = 3;
/// The most readers that the adaptive batch scheduler may choose.
pub const SUBPARTITIONS: u64 = 32;
/// With skew, a producer's largest subpartition exceeds the 8 MiB of a hybrid shuffle's segment.
const ROWS: u64 = 30_000;
const ROW_BYTES: u64 = 1024;
/// What every job shuffles at least. No compression shrinks it.
pub const PAYLOAD: u64 = ROWS * ROW_BYTES;

#[derive(Clone, Copy, Debug)]
pub enum Mode {
    Blocking,
    Hybrid,
}

pub struct Client {
    pub mode: Mode,
    jar: PathBuf,
    /// From `docs/flink.md`.
    settings: Settings,
}

impl Client {
    pub fn of(stock: &Stock, release: &str, mode: Mode) -> Result<Self> {
        Ok(Self {
            mode,
            jar: stock.client("flink", &format!("{CLIENT_JAR}{release}."))?,
            settings: Settings::documented("flink.md", &format!("### {mode:?} shuffle"))?,
        })
    }
}

pub struct Session(Driver);

impl Session {
    pub fn start(sandbox: &Sandbox, client: &Client, settings: &Settings) -> Result<Self> {
        let adaptive = |name| format!("execution.batch.adaptive.auto-parallelism.{name}");
        let settings = (client.settings.clone())
            .with("execution.runtime-mode", "BATCH")
            .with("rest.bind-address", "127.0.0.1")
            .with("jobmanager.bind-host", "127.0.0.1")
            .with("taskmanager.bind-host", "127.0.0.1")
            .with(&adaptive("max-parallelism"), SUBPARTITIONS)
            .with(&adaptive("avg-data-volume-per-task"), "8m")
            .and(settings);
        let temporary = format!("-Djava.io.tmpdir={}", sandbox.directory("tmp")?.display());
        let flags = [&temporary, "-Dorg.apache.logging.log4j.level=INFO"];
        let mut command = Sources::FLINK_JOB
            .compile(Peer::FLINK_1_20)?
            .preferring(&client.jar)
            .command_with(
                FAST_START.into_iter().chain(flags),
                "croupier.interop.FlinkCluster",
            );
        command
            .env("CELEBORN_LOCAL_HOSTNAME", "127.0.0.1")
            .args(settings.assignments());
        Ok(Self(Driver::new(sandbox.spawn("flink", &mut command)?)))
    }

    /// Runs the producers of a job, and returns how many it started.
    pub fn write(&mut self, kind: &str) -> Result<u64> {
        let job = Settings::new()
            .with("kind", kind)
            .with("rows", ROWS)
            .with("bytes", ROW_BYTES);
        self.0.call("write", &job)?.number("producersStarted")
    }

    /// Runs the rest of the job, and requires the results that a plain calculation gives.
    pub fn read(&mut self) -> Result<Reply> {
        let reply = self.0.call("read", &Settings::new())?;
        reply.require(&[("results", reply.number("expectedResults")?)])?;
        ensure!(
            reply.text("digest")? == reply.text("expectedDigest")?,
            "wrong results: {reply:?}"
        );
        Ok(reply)
    }

    pub fn finish(self) -> Result<()> {
        self.0.finish()
    }
}
