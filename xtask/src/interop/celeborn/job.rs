//! Spark 3.5 with Celeborn's client, set up so that nothing can hide a fault.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use xtask::peer::Peer;
use xtask::sandbox::Sandbox;
use xtask::settings::Settings;

use crate::interop::spark::application::{Application, MAPS, Spark, Workload, count_files};

pub const CHECK_INTEGRITY: &str = "spark.celeborn.client.shuffle.integrityCheck.enabled";
pub const REPLICATE: &str = "spark.celeborn.client.push.replicate.enabled";

/// Rows of a kilobyte per map: 1.5 MB for each of four reducers.
const ROWS: u32 = 1000;

#[derive(Clone)]
pub enum Client {
    V0_5,
    /// With its jar.
    V0_7(PathBuf),
}

impl Client {
    /// The settings of `docs/remote-shuffle.md`, and no falling back to Spark's own shuffle.
    pub fn documented_settings(&self, masters: &[SocketAddr]) -> Result<Settings> {
        let masters: Vec<_> = masters.iter().map(SocketAddr::to_string).collect();
        Ok(Settings::of_celeborn_client()?
            .and(&self.settings()?)
            .with("spark.celeborn.master.endpoints", masters.join(","))
            .with(
                "spark.celeborn.client.spark.shuffle.fallback.policy",
                "NEVER",
            ))
    }

    /// Those settings, less the ones that give the client more tries or more time.
    pub fn settings_with_default_waits(&self, masters: &[SocketAddr]) -> Result<Settings> {
        let is_wait = |key: &str| key.ends_with("Retries") || key.ends_with("Timeout");
        Ok(self.documented_settings(masters)?.without(is_wait))
    }

    fn settings(&self) -> Result<Settings> {
        let class_path =
            |path: PathBuf| Settings::new().with("spark.driver.extraClassPath", path.display());
        Ok(match self {
            Self::V0_5 => class_path(Peer::CELEBORN_0_5.jars()?.join("*")),
            Self::V0_7(jar) => class_path(jar.clone()).with(CHECK_INTEGRITY, true),
        })
    }
}

/// The stage in the middle of which something happens.
#[derive(Clone, Copy, Debug)]
pub enum Phase {
    Push,
    Fetch,
}

/// An application that runs two tasks at a time and does not survive a failed one.
pub struct Job<'a> {
    sandbox: &'a Sandbox,
    application: Application,
    workloads: usize,
}

impl<'a> Job<'a> {
    /// With the documented settings, but shorter pauses.
    pub fn start(
        sandbox: &'a Sandbox,
        client: &Client,
        masters: &[SocketAddr],
        settings: &Settings,
    ) -> Result<Self> {
        // With the client's own pauses, one lost worker costs over two minutes.
        let hurried = Settings::new()
            .with("spark.celeborn.data.io.retryWait", "200ms")
            .with("spark.celeborn.rpc.io.retryWait", "200ms");
        Self::start_as_documented(sandbox, client, masters, &hurried.and(settings))
    }

    /// With [`Client::documented_settings`].
    pub fn start_as_documented(
        sandbox: &'a Sandbox,
        client: &Client,
        masters: &[SocketAddr],
        settings: &Settings,
    ) -> Result<Self> {
        Self::launch(sandbox, &client.documented_settings(masters)?.and(settings))
    }

    /// With [`Client::settings_with_default_waits`].
    pub fn start_with_default_waits(
        sandbox: &'a Sandbox,
        client: &Client,
        masters: &[SocketAddr],
        settings: &Settings,
    ) -> Result<Self> {
        let own = client.settings_with_default_waits(masters)?;
        Self::launch(sandbox, &own.and(settings))
    }

    fn launch(sandbox: &'a Sandbox, settings: &Settings) -> Result<Self> {
        Ok(Self {
            sandbox,
            application: Spark::install(sandbox, Peer::SPARK_3_5)?.launch("local[2]", settings)?,
            workloads: 0,
        })
    }

    /// Goes on as a new application, which has these settings too and remembers no failed worker.
    pub fn renew(&mut self, settings: &Settings) -> Result<()> {
        self.application.driver.call("renew", settings).map(drop)
    }

    /// Runs the map stage of a plain shuffle.
    pub fn write(&mut self) -> Result<Workload> {
        self.write_rows(ROWS)
    }

    /// Like [`Self::write`], with this many rows from each map.
    pub fn write_rows(&mut self, rows: u32) -> Result<Workload> {
        let name = self.next_name();
        self.application.shuffle(&name, rows, Settings::new())
    }

    /// Like [`Self::write`], with one more row of this size.
    pub fn write_large_row(&mut self, bytes: u64) -> Result<Workload> {
        let (name, options) = (self.next_name(), Settings::new().with("large.row", bytes));
        self.application.shuffle(&name, ROWS, options)
    }

    pub fn has_logged(&self, text: &str) -> Result<bool> {
        Ok(self.application.driver.logged(text)?.is_some())
    }

    /// Runs the stage that reads `workload` and checks its rows.
    pub fn read(&mut self, workload: &Workload) -> Result<()> {
        self.application.start_consuming(workload)?;
        self.finish_reading()
    }

    /// Like [`Self::write`], and runs `meanwhile` once the stage has been asked for.
    pub fn write_while(&mut self, meanwhile: impl FnOnce() -> Result<()>) -> Result<Workload> {
        let (name, options) = (self.next_name(), Settings::new().with("rows", ROWS));
        (self.application).produce_while(&name, "shuffle", options, meanwhile)
    }

    /// Like [`Self::read`] for a shuffle whose files are gone, so that every map has to run again.
    pub fn read_lost(&mut self, workload: &Workload) -> Result<()> {
        self.application.start_consuming(workload)?;
        let totals = self.application.driver.receive()?;
        totals.require(&[("mapTasks", MAPS)])
    }

    pub fn shuffle(&mut self) -> Result<()> {
        let workload = self.write()?;
        self.read(&workload)
    }

    /// Like [`Self::shuffle`], but Spark may fall back to files of its own. Returns whether it did.
    pub fn shuffle_anywhere(&mut self) -> Result<bool> {
        let before = count_files(self.sandbox, "shuffle_");
        let workload = self.write()?;
        self.application.start_consuming(&workload)?;
        self.application.finish_consuming()?;
        Ok(count_files(self.sandbox, "shuffle_") > before)
    }

    pub fn skewed_join(&mut self) -> Result<()> {
        let name = self.next_name();
        let workload = self.application.produce(&name, "skew", Settings::new())?;
        self.read(&workload)
    }

    /// Runs a plain shuffle, and `event` while two tasks of `phase` are half done, others being
    /// finished or still to start.
    pub fn shuffle_through(
        &mut self,
        phase: Phase,
        event: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (name, sandbox) = (self.next_name(), self.sandbox);
        let gates = sandbox.directory(&format!("gates-{name}"))?;
        let open = |task| fs::write(gates.join(format!("open-{task}")), "");
        let hold = |first_held| {
            (0..first_held).try_for_each(open)?;
            for task in [first_held, first_held + 1] {
                sandbox.wait_until(&format!("task {task} of the {phase:?}"), || {
                    Ok(gates.join(format!("reached-{task}")).exists())
                })?;
            }
            event()?;
            Ok((first_held..MAPS).try_for_each(open)?)
        };
        let options = Settings::new().with("rows", ROWS);
        let application = &mut self.application;
        match phase {
            Phase::Push => {
                let options = options.with("mapGates", gates.display());
                let workload = application.produce_while(&name, "shuffle", options, || hold(2))?;
                application.start_consuming(&workload)?;
            }
            Phase::Fetch => {
                let options = options.with("reduceGates", gates.display());
                let workload = application.produce(&name, "shuffle", options)?;
                application.start_consuming(&workload)?;
                hold(0)?;
            }
        }
        self.finish_reading()
    }

    /// Kills it while two maps are half done and two have pushed all their rows.
    pub fn kill_while_pushing(mut self) -> Result<()> {
        let gates = self.sandbox.directory("gates-killed")?;
        (0..2).try_for_each(|task| fs::write(gates.join(format!("open-{task}")), ""))?;
        let options = Settings::new()
            .with("name", self.next_name())
            .with("kind", "shuffle")
            .with("rows", ROWS)
            .with("mapGates", gates.display());
        self.application.driver.send("produce", &options)?;
        (self.sandbox).wait_until("the held maps", || Ok(gates.join("reached-3").exists()))?;
        // That is a SIGKILL.
        drop(self);
        Ok(fs::remove_dir_all(gates)?)
    }

    /// Ends the application and requires a clean exit.
    pub fn finish(self) -> Result<()> {
        self.application.driver.finish()
    }

    fn finish_reading(&mut self) -> Result<()> {
        let totals = self.application.finish_consuming()?;
        ensure!(totals.number("remoteBytes")? > 0, "nothing was read");
        let local = count_files(self.sandbox, "shuffle_");
        ensure!(local == 0, "Spark wrote {local} shuffle files of its own");
        Ok(())
    }

    fn next_name(&mut self) -> String {
        self.workloads += 1;
        self.workloads.to_string()
    }
}
