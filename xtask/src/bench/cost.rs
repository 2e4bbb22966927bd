//! What a stretch of load costs a process and the machine.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use xtask::process::Process;

use super::usage;

/// For new connections to reach their full speed.
const RAMP_UP: Duration = Duration::from_millis(300);

pub struct Cost {
    pub blocks: u64,
    pub elapsed: Duration,
    pub cpu: Duration,
    /// All that the cores did, with the load generator and the kernel's own work.
    pub machine_cpu: Duration,
}

impl Cost {
    /// `work` returns the number of its blocks.
    pub fn of(process: &Process, work: impl FnOnce() -> Result<u64>) -> Result<Self> {
        let (cpu_before, machine_before) = (usage::cpu(process)?, usage::busy_time()?);
        let start = Instant::now();
        let blocks = work()?;
        ensure!(blocks > 0, "no block arrived");
        Ok(Self {
            blocks,
            elapsed: start.elapsed(),
            cpu: usage::cpu(process)? - cpu_before,
            machine_cpu: usage::busy_time()? - machine_before,
        })
    }

    /// Of a load that has just started. `take_blocks` gives those since its last call.
    pub fn of_endless(
        process: &Process,
        length: Duration,
        mut take_blocks: impl FnMut() -> Result<u64>,
    ) -> Result<Self> {
        sleep(RAMP_UP);
        take_blocks()?;
        Self::of(process, || {
            // A JVM that is still compiling can send nothing for seconds.
            loop {
                sleep(length);
                if let blocks @ 1.. = take_blocks()? {
                    return Ok(blocks);
                }
            }
        })
    }

    /// The process's and the machine's.
    pub fn micros_per_block(&self) -> [f64; 2] {
        [self.cpu, self.machine_cpu].map(|cpu| cpu.as_secs_f64() * 1e6 / self.blocks as f64)
    }

    pub fn blocks_per_second(&self) -> f64 {
        self.blocks as f64 / self.elapsed.as_secs_f64()
    }
}
