//! The shuffle that every scenario with a store writes and reads.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use croupier_bench::remote::{Batches, Stage, Traffic};
use croupier_celeborn::client::{Connection, Shuffle};
use croupier_celeborn::protocol::ShuffleKey;
use xtask::settings::Settings;

use crate::bench::remote::cluster::APP_ID;
use crate::bench::remote::rounds::{GIB, Load};
use crate::bench::remote::shapes::Shape;
use crate::bench::table::{Figure, Goal};
use crate::bench::{Bench, device, usage};
use crate::interop::store::daemons::Daemons;
use crate::interop::store::server::Access;

const CONNECTIONS: u16 = 8;
/// The reduce tasks that run at once.
pub const READERS: usize = 32;
pub const MIB: f64 = (1 << 20) as f64;

pub fn mib_per_second(bytes: u64, time: Duration) -> f64 {
    bytes as f64 / MIB / time.as_secs_f64()
}

pub struct StoreLoad<'a> {
    pub bench: &'a Bench,
    load: Load,
}

impl<'a> StoreLoad<'a> {
    pub fn new(bench: &'a Bench) -> Self {
        let load = Shape::SmallBatches.load(bench.store_mib << 20, CONNECTIONS);
        Self { bench, load }
    }

    /// A tenth of the partitions, each as large as before.
    pub fn warm_up(bench: &'a Bench) -> Self {
        let mut load = Self::new(bench).load;
        load.batches = Batches::new(load.batches.maps(), 200, 1, 4 << 10);
        Self { bench, load }
    }

    pub fn bytes(&self) -> u64 {
        self.load.batches.bytes()
    }

    pub fn per_gib(&self, count: u64) -> f64 {
        count as f64 * GIB / self.bytes() as f64
    }

    /// With the settings of the command line too.
    pub fn start(
        &self,
        access: &Access,
        settings: &Settings,
        capacity: Option<u64>,
    ) -> Result<Daemons<'a>> {
        let bench = self.bench;
        let mut access = access.clone();
        // The load sends no heartbeats of an application.
        let patience = "celeborn.master.heartbeat.application.timeout";
        access.settings = access.settings.with(patience, "24h");
        let settings = settings.clone().and(&bench.croupier_settings);
        let place = (&*bench.binary, &bench.sandbox);
        Daemons::start(place, &access, &settings, capacity)
    }

    pub fn place(&self, master: SocketAddr, shuffle_id: i32) -> Result<Shuffle> {
        self.bench.runtime.block_on(async {
            let master = Connection::open("127.0.0.1", master.port()).await?;
            let key = ShuffleKey::new(APP_ID, shuffle_id)?;
            Ok(Shuffle::place(&master, key, self.load.batches.partitions, false).await?)
        })
    }

    /// Also returns the time of the reservation, the pushes and the commit.
    pub fn write(
        &self,
        shuffle: Shuffle,
        mib_per_second: Option<f64>,
    ) -> Result<(Stage, Duration)> {
        let traffic = Traffic {
            bytes_per_second: mib_per_second.map(|rate| rate * MIB),
            ..self.load.traffic
        };
        self.timed(async {
            let stage = Stage::reserve_placed(shuffle, &self.load.batches).await?;
            stage.push(traffic).await?;
            stage.commit().await?;
            Ok(stage)
        })
    }

    /// Like [`Self::write`], for the only shuffle that `daemons` will have.
    pub fn write_to(&self, daemons: &Daemons, pace: Option<f64>) -> Result<(Stage, Duration)> {
        self.write(self.place(daemons.master.address("master")?, 0)?, pace)
    }

    /// Fetches and checks every partition.
    pub fn read(&self, stage: &Stage) -> Result<Duration> {
        let reading = async { Ok(stage.read_in_waves(READERS).await?) };
        Ok(self.timed(reading)?.1)
    }

    /// What was written before is first written back, so that it takes no part in the time.
    fn timed<T>(&self, work: impl Future<Output = Result<T>>) -> Result<(T, Duration)> {
        device::write_back(self.bench.sandbox.path())?;
        let start = Instant::now();
        Ok((self.bench.runtime.block_on(work)?, start.elapsed()))
    }
}

/// The peak of the worker's current process, which should be within its budget.
pub fn peak_memory(name: &str, daemons: &Daemons) -> Result<Figure> {
    let budget = daemons.worker.metric("memoryLimitBytes")? >> 20;
    Ok(Figure::new(
        format!("{name}: peak resident memory, MiB"),
        usage::peak_mib(&daemons.worker.process)?,
        Goal::AtMost(budget as f64),
    ))
}
