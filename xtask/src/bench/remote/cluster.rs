//! A master and its workers, ours or stock, as processes to be measured.

use std::cell::Cell;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use croupier_bench::remote::{Batches, Stage, Traffic};
use croupier_celeborn::client::{Connection, Shuffle};
use croupier_celeborn::protocol::ShuffleKey;
use xtask::process::Process;
use xtask::remote::Launch;
use xtask::settings::Settings;

use crate::bench::table::{Figure, Goal};
use crate::bench::{Bench, Contender, usage};

pub const APP_ID: &str = "bench";
/// Less than any round writes, and more than the files that outlive a round.
pub const LEFT_OVER_BYTES: u64 = 8 << 20;

/// Killed, and its files deleted, when dropped.
pub struct Cluster<'a> {
    bench: &'a Bench,
    pub master: Process,
    pub address: SocketAddr,
    pub driver: Connection,
    pub workers: Vec<Process>,
    /// The memory that our workers allow themselves. Stock ones have no such figure.
    budget_mib: f64,
    directories: Vec<PathBuf>,
    last_shuffle: Cell<i32>,
}

impl<'a> Cluster<'a> {
    /// `settings` are for the workers, of which a stock cluster has one at most.
    pub fn start(
        bench: &'a Bench,
        contender: Contender,
        count: usize,
        settings: &Settings,
    ) -> Result<Self> {
        Self::start_in(bench, contender, count, settings, None)
    }

    /// A lone worker can be given its `storage` directory, which the caller then clears.
    pub fn start_in(
        bench: &'a Bench,
        contender: Contender,
        count: usize,
        settings: &Settings,
        storage: Option<&Path>,
    ) -> Result<Self> {
        let sandbox = &bench.sandbox;
        // The load sends no heartbeats of an application.
        let patient = Settings::new().with("celeborn.master.heartbeat.application.timeout", "24h");
        // A worker learns what to delete from the reply to its heartbeat.
        let mut settings = (settings.clone()).with("celeborn.worker.heartbeat.timeout", "2s");
        let (mut workers, mut directories) = (Vec::new(), Vec::new());
        let mut budget_bytes = 0;

        let (master, address) = if contender == Contender::Peer {
            let stock = bench.require_stock()?;
            let mut master = stock.master(sandbox, 0, &patient)?;
            master.process.wait_for_line("Master started")?;
            if let Some(storage) = storage {
                settings = settings.with("celeborn.worker.storage.dirs", storage.display());
            }
            if count > 0 {
                workers.push(stock.worker(sandbox, &[master.address], &settings)?);
                directories.push(sandbox.path().join("stock-worker"));
            }
            (master.process, master.address)
        } else {
            let master = Launch::master(&bench.binary, sandbox).with_settings(&patient);
            let master = master.start(sandbox)?;
            let address = master.address("master")?;
            directories.push(sandbox.path().join("master"));
            let settings = settings.and(&bench.croupier_settings);
            for name in (0..count).map(|number| format!("worker-{number}")) {
                let mut worker = Launch::worker(&bench.binary, sandbox, &name, &[address])?;
                if let Some(storage) = storage {
                    worker = worker.with_directories(&[storage]);
                }
                let worker = worker.with_settings(&settings).start(sandbox)?;
                budget_bytes += worker.metric("memoryLimitBytes")?;
                workers.push(worker.process);
                directories.push(sandbox.path().join(name));
            }
            (master.process, address)
        };
        let driver = (bench.runtime).block_on(Connection::open("127.0.0.1", address.port()))?;
        Ok(Self {
            bench,
            master,
            address,
            driver,
            workers,
            budget_mib: (budget_bytes >> 20) as f64,
            directories,
            last_shuffle: Cell::new(0),
        })
    }

    pub fn next_key(&self) -> Result<ShuffleKey> {
        self.last_shuffle.update(|id| id + 1);
        Ok(ShuffleKey::new(APP_ID, self.last_shuffle.get())?)
    }

    pub async fn reserve(&self, batches: &Batches, is_replicated: bool) -> Result<Stage> {
        Ok(Stage::reserve(&self.driver, self.next_key()?, batches, is_replicated).await?)
    }

    /// Reserves, pushes and commits one copy.
    pub fn store(&self, batches: &Batches, traffic: Traffic) -> Result<Stage> {
        self.bench.runtime.block_on(async {
            let stage = self.reserve(batches, false).await?;
            stage.push(traffic).await?;
            stage.commit().await?;
            Ok(stage)
        })
    }

    pub fn delete(&self, stage: &Stage) -> Result<()> {
        self.unregister(&stage.shuffle)
    }

    /// Also waits until the workers have deleted it.
    pub fn unregister(&self, shuffle: &Shuffle) -> Result<()> {
        let Bench {
            runtime, sandbox, ..
        } = self.bench;
        runtime.block_on(shuffle.unregister(&self.driver))?;
        sandbox.wait_until("the workers to delete a shuffle", || {
            // Stopping early keeps this from contending with the deletion of thousands of files.
            let mut sizes = self
                .files()
                .filter_map(|file| Some(file.metadata().ok()?.len()));
            Ok(sizes.try_fold(LEFT_OVER_BYTES, u64::checked_sub).is_some())
        })
    }

    /// Whatever the daemons keep, under any name.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        (self.directories.iter()).flat_map(|name| self.bench.sandbox.walk(name))
    }

    /// Of all workers together.
    pub fn cpu(&self) -> Result<Duration> {
        self.workers.iter().map(usage::cpu).sum()
    }

    /// The workers' peak memory, which should be within their budget.
    pub fn peak_against_budget(&self, name: &str) -> Result<Figure> {
        Ok(Figure::new(
            name,
            self.peak_mib()?,
            Goal::AtMost(self.budget_mib),
        ))
    }

    /// Of all workers together.
    pub fn peak_mib(&self) -> Result<f64> {
        self.workers.iter().map(usage::peak_mib).sum()
    }
}

impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        self.workers.clear();
        // The next cluster starts with no state.
        for directory in &self.directories {
            let _ = fs::remove_dir_all(directory);
        }
    }
}
