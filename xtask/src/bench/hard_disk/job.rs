//! The reduce stage of a real Spark job, beside Spark's service.

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Result, ensure};
use xtask::peer::Peer;
use xtask::settings::Settings;

use super::drive::Drive;
use super::{FEWER_SEEKS, MAPS, REDUCERS, WAVE};
use crate::bench::service::{Service, Setup};
use crate::bench::{Bench, Contender};
use crate::interop::spark::application::{Application, Spark};

const BLOCK_BYTES: usize = 16 << 10;
/// As many as the load generator's executors have.
const CONNECTIONS: usize = 6;

pub fn run(bench: &Bench) -> Result<()> {
    let drive = Drive::new(&bench.sandbox, "drive")?;
    let start = |contender| Job::start(bench, contender, &drive);
    let mut sides = bench.start_sides(&Contender::BOTH, start)?;
    let table = bench.alternate(&mut sides, |job, run| {
        let reading = drive.read_cold(|| {
            let start = Instant::now();
            let bytes = job.reduce(run as usize)?;
            Ok((start.elapsed(), bytes))
        })?;
        Ok(reading.figures("Real Spark, 16 KiB", FEWER_SEEKS))
    })?;
    table.print("Spark");
    Ok(())
}

/// An application with one shuffle for each run, and its service.
struct Job {
    application: Application,
    /// The bytes of each shuffle.
    written: Vec<u64>,
    _service: Service,
}

impl Job {
    fn start(bench: &Bench, contender: Contender, drive: &Drive) -> Result<Self> {
        let local_dir = drive.directory(contender.name())?;
        let setup = Setup {
            other_disks: vec![local_dir.clone()],
            ..Setup::default()
        };
        let service = bench.start(contender, &setup)?;
        let mut spark = Spark::install(&bench.sandbox, Peer::SPARK_4_3)?;
        spark.local_dirs = vec![local_dir];
        let settings = Settings::new()
            .with("spark.executor.memory", "2g")
            // One executor stands for several on other machines.
            .with("spark.shuffle.readHostLocalDisk", false)
            .with("spark.shuffle.io.numConnectionsPerPeer", CONNECTIONS);
        let port = service.target.address.parse::<SocketAddr>()?.port();
        let master = format!("local-cluster[1,{WAVE},2048]");
        let mut job = Self {
            application: spark.submit(&master, port, &settings)?,
            written: Vec::new(),
            _service: service,
        };
        let maps = bench.maps.unwrap_or(MAPS);
        for _ in 0..bench.runs {
            job.map(maps)?;
        }
        let warm_up = job.map(maps.div_ceil(4))?;
        // With their writer gone, the files can be read through the service alone.
        job.application.kill_executor()?;
        job.reduce(warm_up)?;
        Ok(job)
    }

    /// Writes a shuffle, and returns its number.
    fn map(&mut self, maps: u32) -> Result<usize> {
        let number = self.written.len();
        let arguments = Settings::new()
            .with("name", number)
            .with("kind", "blocks")
            .with("maps", maps)
            .with("reducers", REDUCERS)
            .with("block.bytes", BLOCK_BYTES);
        let reply = self.application.driver.call("produce", &arguments)?;
        reply.require(&[("mapTasks", maps.into()), ("failedTasks", 0)])?;
        self.written.push(reply.number("bytesWritten")?);
        Ok(number)
    }

    /// Reads and checks a shuffle, and returns its bytes.
    fn reduce(&mut self, number: usize) -> Result<u64> {
        let name = Settings::new().with("name", number);
        self.application.driver.send("consume", &name)?;
        let fetched = self.application.finish_consuming()?.number("remoteBytes")?;
        let written = self.written[number];
        ensure!(
            fetched == written,
            "only {fetched} of {written} bytes came from the service"
        );
        Ok(fetched)
    }
}
