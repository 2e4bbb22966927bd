//! The bare receive-store-send server, as a process to be measured.

use std::env;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use croupier_bench::remote::floor::{Floor, LISTENING};
use xtask::process::Process;

use super::rounds::{Load, Store};
use crate::bench::{Bench, usage};

/// Killed when dropped.
pub struct FloorProcess<'a> {
    bench: &'a Bench,
    pub process: Process,
    floor: Floor,
}

impl<'a> FloorProcess<'a> {
    pub fn start(bench: &'a Bench) -> Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.args(["floor-server", "floor"]);
        let mut process = bench.sandbox.spawn("floor", &mut command)?;
        let floor = Floor::at(process.wait_for_line(LISTENING)?.parse()?);
        Ok(Self {
            bench,
            process,
            floor,
        })
    }
}

impl Store for FloorProcess<'_> {
    /// The number of its chunks.
    type Shuffle = i32;

    async fn write(&self, load: &Load) -> Result<(i32, Vec<Duration>)> {
        let times = self.floor.push(&load.batches, load.traffic).await?;
        Ok((self.floor.commit().await?, times))
    }

    async fn read(&self, chunks: &i32, load: &Load) -> Result<()> {
        Ok(self
            .floor
            .read_all(&load.batches, *chunks, load.traffic)
            .await?)
    }

    fn delete(&self, _: &i32) -> Result<()> {
        Ok(self.bench.runtime.block_on(self.floor.delete())?)
    }

    fn cpu(&self) -> Result<Duration> {
        usage::cpu(&self.process)
    }

    fn master_cpu(&self) -> Result<Duration> {
        Ok(Duration::ZERO)
    }
}
