//! An application that answers TPC-H queries, each checked against DuckDB.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, panic, thread};

use anyhow::{Context as _, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use xtask::sandbox::Sandbox;
use xtask::settings::Settings;
use xtask::tpch::{QUERIES, Tpch};

use crate::interop::case::Suite;
use crate::interop::driver::Reply;
use crate::interop::spark::application::Application;

/// Spark's default.
pub const PARTITIONS: u32 = 200;
pub const MANY_PARTITIONS: u32 = 2000;
pub const WIDE_PARTITIONS: u32 = 20_000;

/// Joins the three largest tables, and reads every byte that it shuffles.
pub const JOIN: u32 = 3;

/// Every join is a shuffle, and each file a map task.
pub fn spark_settings() -> Settings {
    Settings::new()
        .with("spark.sql.autoBroadcastJoinThreshold", -1)
        .with("spark.sql.adaptive.enabled", true)
        .with("spark.sql.files.minPartitionNum", 4)
}

pub fn data(suite: Suite) -> Result<Tpch> {
    Tpch::at_scale(match suite {
        Suite::Short => 0.02,
        Suite::Full => 0.1,
    })
}

pub struct Queries<'a> {
    pub sandbox: &'a Sandbox,
    pub application: Application,
    pub tpch: Tpch,
    answer: PathBuf,
    /// How many have been run in turn, from the first query to the last and round again.
    turns: u32,
    /// The bytes that all queries so far have written to shuffles.
    pub written: u64,
    /// The bytes that they have read remotely.
    pub fetched: u64,
}

impl<'a> Queries<'a> {
    pub fn new(sandbox: &'a Sandbox, application: Application, tpch: Tpch) -> Result<Self> {
        let mut queries = Self {
            sandbox,
            application,
            tpch: tpch.clone(),
            answer: sandbox.path().join("answer"),
            turns: 0,
            written: 0,
            fetched: 0,
        };
        queries.open(tpch)?;
        Ok(queries)
    }

    /// Goes on with these tables.
    pub fn open(&mut self, tpch: Tpch) -> Result<()> {
        let tables = Settings::new().with("tables", tpch.tables().display());
        self.tpch = tpch;
        let reply = self.application.driver.call("open-tables", &tables)?;
        reply.require(&[("failedTasks", 0)])
    }

    /// Runs one query, and returns the totals of its tasks.
    pub fn run(&mut self, query: u32, partitions: u32) -> Result<Reply> {
        let arguments = Settings::new()
            .with("script", self.tpch.script(query).display())
            .with("partitions", partitions)
            .with("answer", self.answer.display());
        let mut run = || {
            let totals = self.application.driver.call("query", &arguments)?;
            totals.require(&[("failedTasks", 0)])?;
            ensure!(totals.number("bytesWritten")? > 0, "nothing was shuffled");
            self.tpch.check(query, &fs::read_to_string(&self.answer)?)?;
            self.written += totals.number("bytesWritten")?;
            self.fetched += totals.number("remoteBytes")?;
            Ok(totals)
        };
        run().with_context(|| format!("query {query} with {partitions} partitions"))
    }

    /// Runs one query after another for as long as `operation` takes.
    pub fn run_through(&mut self, operation: impl Operation) -> Result<()> {
        self.beside(operation, |queries, is_over| {
            loop {
                queries.run_next()?;
                if is_over() {
                    return Ok(());
                }
            }
        })
    }

    /// Runs the join once, with `operation` beside it.
    pub fn join_beside(&mut self, partitions: u32, operation: impl Operation) -> Result<()> {
        self.beside(operation, |queries, _| {
            queries.run(JOIN, partitions).map(drop)
        })
    }

    /// Does `work`, which can ask whether `operation` has ended, with that beside it.
    pub fn beside(
        &mut self,
        operation: impl Operation,
        work: impl FnOnce(&mut Self, &dyn Fn() -> bool) -> Result<()>,
    ) -> Result<()> {
        let driver = Pid::from_raw(self.application.driver.id().try_into()?);
        let running = Running {
            sandbox: self.sandbox,
            driver: driver.context("the driver has no id")?,
            has_ended: AtomicBool::new(false),
        };
        thread::scope(|scope| {
            let operator = scope.spawn(|| operation(&running));
            let answered = work(self, &|| operator.is_finished());
            running.has_ended.store(true, Ordering::Release);
            let operated = operator.join();
            answered.and(operated.unwrap_or_else(|cause| panic::resume_unwind(cause)))
        })
    }

    pub fn run_next(&mut self) -> Result<()> {
        self.turns += 1;
        self.run((self.turns - 1) % QUERIES + 1, PARTITIONS)
            .map(drop)
    }

    /// Runs the queries that have not had their turn.
    pub fn run_remaining(&mut self) -> Result<()> {
        while self.turns < QUERIES {
            self.run_next()?;
        }
        Ok(())
    }
}

/// What is done to Croupier, on another thread, while queries run.
pub trait Operation: FnOnce(&Running) -> Result<()> + Send {}

impl<F: FnOnce(&Running) -> Result<()> + Send> Operation for F {}

/// The queries, as an [`Operation`] sees them.
pub struct Running<'a> {
    pub sandbox: &'a Sandbox,
    driver: Pid,
    has_ended: AtomicBool,
}

impl Running<'_> {
    /// Waits for something that the queries bring about, and fails if they end without it.
    pub fn wait_until(
        &self,
        what: &str,
        mut condition: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        self.sandbox.wait_until(what, || {
            let has_ended = self.has_ended.load(Ordering::Acquire);
            let holds = condition()?;
            ensure!(holds || !has_ended, "the queries ended before {what}");
            Ok(holds)
        })
    }

    /// Runs `action` while the driver's JVM stands still, as in a garbage collection.
    pub fn paused<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<T> {
        kill_process(self.driver, Signal::STOP)?;
        let outcome = action();
        kill_process(self.driver, Signal::CONT)?;
        outcome
    }
}
