//! A master and one worker, with a store behind the worker's disk.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xtask::croupier::get_json;
use xtask::remote::{Launch, Node};
use xtask::sandbox::Sandbox;
use xtask::settings::Settings;

use super::server::Access;

const NAME: &str = "worker-0";

pub fn durable_commits() -> Settings {
    Settings::new().with("croupier.store.durableCommits", true)
}

pub struct Daemons<'a> {
    sandbox: &'a Sandbox,
    pub master: Node,
    pub worker: Node,
    /// The worker's storage directory.
    pub disk: PathBuf,
}

impl<'a> Daemons<'a> {
    /// `settings` are the worker's, and so is `capacity`. Neither daemon finds an earlier one's state.
    pub fn start(
        (binary, sandbox): (&Path, &'a Sandbox),
        access: &Access,
        settings: &Settings,
        capacity: Option<u64>,
    ) -> Result<Self> {
        let with_store = |launch: Launch| {
            (launch.with_settings(&access.settings)).with_environment(&access.environment)
        };
        wipe(sandbox, "master")?;
        wipe(sandbox, NAME)?;
        let master = with_store(Launch::master(binary, sandbox)).start(sandbox)?;
        let disk = sandbox.directory(&format!("{NAME}/data"))?;
        let limit = capacity.map(|bytes| format!(":capacity={bytes}"));
        let directory = format!("{}{}", disk.display(), limit.unwrap_or_default());
        let worker = Launch::worker(binary, sandbox, NAME, &[master.address("master")?])?
            .with_directories(&[directory.as_ref()])
            .with_settings(&Settings::new().with("croupier.worker.name", NAME))
            .with_settings(settings);
        let worker = with_store(worker).start(sandbox)?;
        worker.await_ready(sandbox)?;
        Ok(Self {
            sandbox,
            master,
            worker,
            disk,
        })
    }

    /// Sends the worker SIGKILL, and deletes its disk and its state.
    pub fn lose_machine(&mut self) -> Result<()> {
        self.worker.kill()?;
        wipe(self.sandbox, NAME)
    }

    /// Starts a worker that has only the lost one's name.
    pub fn replace_machine(&mut self) -> Result<()> {
        fs::create_dir_all(&self.disk)?;
        self.worker.start_again(self.sandbox)
    }

    /// The bytes that the worker's process has moved by requests to `read` or to `write`.
    pub fn store_bytes(&self, operation: &str) -> Result<u64> {
        let http = self.worker.address("http")?;
        let metrics = get_json(&format!("http://{http}/metrics/json"))?;
        let bytes = &metrics["storeBytes"];
        (bytes["operation"][operation]["count"].as_u64())
            .with_context(|| format!("storeBytes is {bytes}"))
    }
}

fn wipe(sandbox: &Sandbox, name: &str) -> Result<()> {
    Ok(fs::remove_dir_all(sandbox.directory(name)?)?)
}
