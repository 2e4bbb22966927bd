//! Either shuffle service as a process to be measured.

use std::fs::{self, File};
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use croupier_bench::{Fixture, Reducers, Shuffle, Target};
use xtask::croupier::Serve;
use xtask::network::Host;
use xtask::process::Process;
use xtask::settings::Settings;
use xtask::spark_service::SparkServe;

use super::cost::Cost;
use super::{Bench, Contender, usage};

/// Enough to fill the caches of a service whose code is already compiled.
const SETTLE: Duration = Duration::from_secs(2);
/// The id of `nobody`.
const UNPRIVILEGED: u32 = 65_534;

/// How a service is started, the same for each contender.
#[derive(Default)]
pub struct Setup {
    /// Where it runs.
    pub host: Host,
    /// A command to run it through.
    pub wrapper: Vec<String>,
    /// Local directories besides the sandbox's `local`.
    pub other_disks: Vec<PathBuf>,
    /// For the service and its clients.
    pub settings: Settings,
    pub push: bool,
}

/// Killed when dropped.
pub struct Service {
    pub target: Target,
    pub process: Process,
    host: Host,
    next_warm_up: Duration,
    settle: Duration,
}

impl Bench {
    /// Writes an executor's files in `local`, all the way to the device, so that no write-back
    /// disturbs a measurement.
    pub fn write<'a>(&self, shuffles: impl IntoIterator<Item = &'a Shuffle>) -> Result<Fixture> {
        let dir = self.sandbox.directory("local/blockmgr")?;
        let fixture = Fixture::new([&dir]);
        for shuffle in shuffles {
            fixture.write(shuffle)?;
        }
        rustix::fs::syncfs(File::open(dir)?)?;
        Ok(fixture)
    }

    /// Starts a service with no state.
    pub fn start(&self, contender: Contender, setup: &Setup) -> Result<Service> {
        let state_dir = tempfile::tempdir_in(self.sandbox.path())?.keep();
        self.start_from(state_dir, contender, setup)
    }

    /// Starts a service with whatever state `state_dir` holds.
    pub fn start_from(
        &self,
        state_dir: PathBuf,
        contender: Contender,
        setup: &Setup,
    ) -> Result<Service> {
        let mut local_dirs = vec![self.sandbox.directory("local")?];
        local_dirs.extend_from_slice(&setup.other_disks);
        let (host, mut wrapper) = (setup.host, setup.host.wrapper());
        wrapper.extend_from_slice(&setup.wrapper);

        let (address, process, [next_warm_up, settle]) = if contender == Contender::Peer {
            let defaults = SparkServe::new(&self.sandbox)?;
            let serve = SparkServe {
                wrapper,
                bind: host.address,
                jvm_flags: self.jvm_flags.clone(),
                local_dirs,
                state_dir,
                ..defaults
            };
            let serve = if setup.push { serve.with_push() } else { serve };
            let settings = fastest_spark()
                .and(&setup.settings)
                .and(&self.spark_settings);
            let spark = serve.with_settings(&settings).start(&self.sandbox)?;
            // Another kind of load takes other paths, which the JVM has yet to compile.
            let warm_ups = [self.warm_up, self.warm_up / 3];
            (spark.address(), spark.process, warm_ups)
        } else {
            let defaults = Serve::new(&self.binary, &self.sandbox)?;
            let mut serve = Serve {
                wrapper,
                address: (host.address, 0).into(),
                local_dirs,
                state_dir,
                ..defaults
            };
            if contender == Contender::Unprivileged {
                self.drop_privileges(&mut serve)?;
            }
            let settings = setup.settings.clone().and(&self.croupier_settings);
            let croupier = serve.with_settings(&settings).start(&self.sandbox)?;
            let warm_ups = [self.warm_up.min(SETTLE); 2];
            (croupier.address(), croupier.process, warm_ups)
        };
        // A retry would hide a dropped connection in the figures.
        let client = Settings::new()
            .with("spark.shuffle.io.maxRetries", 0)
            .with("spark.shuffle.registration.maxAttempts", 1)
            .with("spark.shuffle.registration.timeout", "120s")
            .and(&setup.settings);
        let target = Target {
            address: address.to_string(),
            app_id: "bench".to_owned(),
            settings: client.iter().collect(),
        };
        Ok(Service {
            target,
            process,
            host,
            next_warm_up,
            settle,
        })
    }

    /// Starts a service, and registers one executor with the directories of `fixture`.
    pub fn serve(&self, contender: Contender, setup: &Setup, fixture: &Fixture) -> Result<Service> {
        let service = self.start(contender, setup)?;
        let register = || {
            Ok(self
                .runtime
                .block_on(service.target.register(1, &fixture.info()))?)
        };
        setup.host.enter(register)?;
        Ok(service)
    }

    fn drop_privileges(&self, serve: &mut Serve) -> Result<()> {
        // The build directory may be closed to other users.
        serve.binary = self.sandbox.path().join("croupier");
        fs::copy(&self.binary, &serve.binary)?;
        std::os::unix::fs::chown(&serve.state_dir, Some(UNPRIVILEGED), Some(UNPRIVILEGED))?;
        let setpriv =
            format!("setpriv --reuid={UNPRIVILEGED} --regid={UNPRIVILEGED} --clear-groups");
        serve.wrapper.extend(setpriv.split(' ').map(str::to_owned));
        Ok(())
    }
}

fn fastest_spark() -> Settings {
    Settings::new()
        .with("spark.shuffle.service.verifyBlockPathsAtRead", false)
        .with("spark.shuffle.io.mode", "EPOLL")
}

impl Service {
    /// How long to run a new kind of load before measuring it: long for a JVM's first.
    pub fn take_warm_up(&mut self) -> Duration {
        std::mem::replace(&mut self.next_warm_up, self.settle)
    }

    /// Runs a load for as long as a warm-up takes.
    pub fn warm(&mut self, reducers: Reducers) -> Result<()> {
        let length = self.take_warm_up();
        self.host.enter(|| {
            let load = reducers.start(&self.target)?;
            sleep(length);
            Ok(load.stop().map(drop)?)
        })
    }

    /// Measures an endless load.
    pub fn measure(&self, reducers: Reducers, length: Duration) -> Result<Cost> {
        let mut load = reducers.start(&self.target)?;
        let cost = Cost::of_endless(&self.process, length, || Ok(load.sample()?.blocks))?;
        load.stop()?;
        Ok(cost)
    }

    pub fn cpu(&self) -> Result<Duration> {
        usage::cpu(&self.process)
    }

    pub fn peak_mib(&self) -> Result<f64> {
        usage::peak_mib(&self.process)
    }
}
