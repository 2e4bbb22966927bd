//! A whole Spark, and the application of `jvm/interop/spark-job` running on it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use xtask::croupier::Croupier;
use xtask::java::{FAST_START, Sources};
use xtask::peer::Peer;
use xtask::process::Process;
use xtask::sandbox::Sandbox;
use xtask::settings::Settings;

use super::require_served;
use crate::interop::driver::{Driver, Reply};

/// Spark tells hosts apart by their names. Executors call theirs 127.0.0.1, so this one is another
/// host to them, though the same service answers for it.
pub const OTHER_HOST: &str = "localhost";

const EXECUTOR_CORES: u32 = 2;

/// The number of map tasks in every workload.
pub const MAPS: u64 = 6;

/// A private `SPARK_HOME`, whose programs bind only loopback and write only to the sandbox.
pub struct Spark<'a> {
    sandbox: &'a Sandbox,
    peer: Peer,
    home: PathBuf,
    /// The directories under which executors keep their files; all are in the sandbox's `local`.
    pub local_dirs: Vec<PathBuf>,
    /// For all its JVMs. By default they trade top speed for a quick start.
    pub jvm_flags: Vec<String>,
}

impl<'a> Spark<'a> {
    pub fn install(sandbox: &'a Sandbox, peer: Peer) -> Result<Self> {
        let home = sandbox.directory("spark")?;
        for part in ["bin", "jars"] {
            // A second application in the sandbox shares the first one's.
            if !home.join(part).exists() {
                symlink(peer.home()?.join(part), home.join(part))?;
            }
        }
        let local_dirs = vec![sandbox.directory("local/a")?, sandbox.directory("local/b")?];
        Ok(Self {
            sandbox,
            peer,
            home,
            local_dirs,
            jvm_flags: FAST_START.map(str::to_owned).into(),
        })
    }

    /// Runs one of the scripts in `bin`.
    pub fn command(&self, script: &str) -> Result<Command> {
        let scala = if self.peer == Peer::SPARK_3_5 {
            "2.12"
        } else {
            "2.13"
        };
        let local_dirs: Vec<_> = self
            .local_dirs
            .iter()
            .map(|path| path.display().to_string())
            .collect();
        let temporary = self.sandbox.directory("tmp")?;
        let jvm_flags = format!(
            "{} -Djava.io.tmpdir={}",
            self.jvm_flags.join(" "),
            temporary.display()
        );
        let mut command = Command::new(self.home.join("bin").join(script));
        command
            .env("SPARK_HOME", &self.home)
            .env("SPARK_CONF_DIR", self.sandbox.directory("spark/conf")?)
            .env("SPARK_SCALA_VERSION", scala)
            .env("SPARK_LOCAL_IP", "127.0.0.1")
            .env("SPARK_LOCAL_HOSTNAME", "127.0.0.1")
            .env("CELEBORN_LOCAL_HOSTNAME", "127.0.0.1")
            .env("SPARK_LOCAL_DIRS", local_dirs.join(","))
            .env("JAVA_TOOL_OPTIONS", jvm_flags);
        Ok(command)
    }

    /// Submits the application to `master`, with its shuffle service at `port`.
    pub fn submit(&self, master: &str, port: u16, settings: &Settings) -> Result<Application> {
        let settings = Settings::new()
            .with("spark.shuffle.service.enabled", true)
            .with("spark.shuffle.service.port", port)
            // The default everywhere but in a `local-cluster`.
            .with("spark.shuffle.readHostLocalDisk", true)
            .and(settings);
        self.launch(master, &settings)
    }

    /// Like [`Self::submit`], to a cluster inside the driver's JVM with one real executor process.
    pub fn submit_locally(&self, port: u16, settings: &Settings) -> Result<Application> {
        let settings = Settings::new()
            .with("spark.executor.cores", EXECUTOR_CORES)
            .with("spark.cores.max", EXECUTOR_CORES)
            .and(settings);
        self.submit(
            &format!("local-cluster[1,{EXECUTOR_CORES},512]"),
            port,
            &settings,
        )
    }

    /// Adds a Worker on [`OTHER_HOST`] to the cluster inside the application's driver.
    pub fn add_host(&self, application: &Application, cores: u32) -> Result<Process> {
        let master = self.sandbox.wait_for("the Master", || {
            application.driver.logged("Starting Spark master at ")
        })?;
        // It shares the application's secrets, and leaves the shuffle port to Croupier.
        let settings = (application.settings.clone()).with("spark.shuffle.service.enabled", false);
        let file = self.sandbox.path().join("worker.conf");
        fs::write(&file, settings.assignments().collect::<Vec<_>>().join("\n"))?;
        let mut command = self.command("spark-class")?;
        command
            .arg("org.apache.spark.deploy.worker.Worker")
            .args(["--host", OTHER_HOST, "--port", "0", "--webui-port", "0"])
            .args(["--cores", &cores.to_string(), "--memory", "1g"])
            .args(["--work-dir", "work", "--properties-file"])
            .arg(file)
            .arg(master);
        let mut worker = self.sandbox.spawn("worker", &mut command)?;
        worker.wait_for_line("Successfully registered with master")?;
        Ok(worker)
    }

    /// Kills the executor of [`Self::submit_locally`], and has the next one start on another host.
    /// On the same host it would read the files itself. Returns the new host's Worker.
    pub fn move_executor(&self, application: &mut Application) -> Result<Process> {
        // The Master prefers the Worker with the most free cores.
        let worker = self.add_host(application, EXECUTOR_CORES + 1)?;
        application.kill_executor()?;
        Ok(worker)
    }

    /// Submits the application to `master`, to shuffle as `settings` say.
    pub fn launch(&self, master: &str, settings: &Settings) -> Result<Application> {
        let settings = Settings::new()
            .with("spark.driver.host", "127.0.0.1")
            .with("spark.executor.memory", "512m")
            .with("spark.task.maxFailures", 1)
            .with("spark.ui.enabled", false)
            .and(settings);
        let job = Sources::SPARK_JOB.compile(self.peer)?;
        let mut command = self.command("spark-submit")?;
        command
            .args(["--master", master, "--name", "interop"])
            .args(settings.conf_arguments())
            .args(["--class", "croupier.interop.Job"])
            .arg(job.jar());
        Ok(Application {
            driver: Driver::new(self.sandbox.spawn("driver", &mut command)?),
            settings,
        })
    }
}

/// A running application. Its steps report the totals in `TaskTotals.java`.
pub struct Application {
    pub driver: Driver,
    settings: Settings,
}

/// Data that an application has written and not yet read.
pub struct Workload {
    name: Settings,
    /// The bytes of shuffle output.
    pub written: u64,
}

impl Application {
    /// Runs the stage that writes a workload: `shuffle`, `sql`, `skew` or `cache`.
    pub fn produce(&mut self, name: &str, kind: &str, options: Settings) -> Result<Workload> {
        self.produce_while(name, kind, options, || Ok(()))
    }

    /// Like [`Self::produce`], and runs `meanwhile` once the stage has been asked for.
    pub fn produce_while(
        &mut self,
        name: &str,
        kind: &str,
        options: Settings,
        meanwhile: impl FnOnce() -> Result<()>,
    ) -> Result<Workload> {
        let name = Settings::new().with("name", name);
        self.driver
            .send("produce", &options.and(&name).with("kind", kind))?;
        meanwhile()?;
        let reply = self.driver.receive().context("produce")?;
        let maps = match kind {
            "cache" => 0,
            "skew" => 2 * MAPS,
            _ => MAPS,
        };
        reply.require(&[("mapTasks", maps), ("failedTasks", 0)])?;
        let written = reply.number("bytesWritten")?;
        ensure!(maps == 0 || written > 0, "nothing was written");
        Ok(Workload { name, written })
    }

    /// Runs the map stage of a shuffle, each map writing `rows` rows of a kilobyte.
    pub fn shuffle(&mut self, name: &str, rows: u32, options: Settings) -> Result<Workload> {
        self.produce(name, "shuffle", options.with("rows", rows))
    }

    /// Sends SIGKILL to the only executor. The Worker starts another.
    pub fn kill_executor(&mut self) -> Result<()> {
        self.driver
            .call("kill-executor", &Settings::new())
            .map(drop)
    }

    /// Waits until the application has exactly `count` executors.
    pub fn await_executors(&mut self, count: usize) -> Result<()> {
        let arguments = Settings::new().with("count", count);
        self.driver.call("await-executors", &arguments).map(drop)
    }

    /// Starts the stage that reads `workload` and checks its rows.
    pub fn start_consuming(&mut self, workload: &Workload) -> Result<()> {
        self.driver.send("consume", &workload.name)
    }

    /// Waits for that stage, and requires that no task failed and no map ran again.
    pub fn finish_consuming(&mut self) -> Result<Reply> {
        let reply = self.driver.receive()?;
        reply.require(&[("mapTasks", 0), ("failedTasks", 0)])?;
        Ok(reply)
    }

    /// Reads `workload` and requires these totals. Croupier must count the total named `served`.
    pub fn consume(
        &mut self,
        workload: &Workload,
        croupier: &Croupier,
        totals: &[(&str, u64)],
        served: &str,
    ) -> Result<()> {
        require_served(croupier, || {
            self.start_consuming(workload)?;
            let reply = self.finish_consuming()?;
            reply.require(totals)?;
            reply.number(served)
        })
        .with_context(|| format!("reading {:?}", workload.name))
    }

    /// Reads `workload`, and requires every byte of it to come from Croupier.
    pub fn fetch(&mut self, workload: &Workload, croupier: &Croupier, to_disk: bool) -> Result<()> {
        let totals = [
            ("localBytes", 0),
            ("remoteBytes", workload.written),
            (
                "remoteBytesToDisk",
                if to_disk { workload.written } else { 0 },
            ),
        ];
        self.consume(workload, croupier, &totals, "remoteBytes")
    }

    /// Reads `workload` from this host's disks, in the directories that Croupier names.
    pub fn read_host_locally(&mut self, workload: &Workload, croupier: &Croupier) -> Result<()> {
        let totals = [("localBytes", workload.written), ("remoteBytes", 0)];
        self.consume(workload, croupier, &totals, "remoteBytes")
    }

    /// Has the driver delete `workload`, through the service where the executor is gone.
    pub fn discard(&mut self, workload: Workload) -> Result<()> {
        self.driver.call("discard", &workload.name).map(drop)
    }
}

/// How many files in the sandbox's `local` have a name that contains `part`.
pub fn count_files(sandbox: &Sandbox, part: &str) -> usize {
    let matches = |path: &&PathBuf| {
        path.file_name()
            .is_some_and(|name| name.to_string_lossy().contains(part))
    };
    sandbox.files_in("local").iter().filter(matches).count()
}
