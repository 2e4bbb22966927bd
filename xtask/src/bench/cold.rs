//! Reading a whole shuffle from the device, pass after pass.

use std::time::Duration;

use anyhow::{Result, ensure};
use croupier_bench::{Reducers, Shuffle};

use super::service::Setup;
use super::table::{Figure, Goal};
use super::{Bench, device};

pub fn run(bench: &Bench) -> Result<()> {
    let shuffle = Shuffle::new(0, 1000, 16, 32 << 10);
    let reducers = Reducers::new(&shuffle, 200);
    let fixture = bench.write([&shuffle])?;
    bench.compare("Spark", |contender| {
        let mut service = bench.serve(contender, &Setup::default(), &fixture)?;
        service.warm(reducers.clone())?;

        let (reads_before, bytes_before) = device::reads(bench.sandbox.path())?;
        let cpu_before = service.cpu()?;
        let (mut blocks, mut elapsed) = (0.0, Duration::ZERO);
        while elapsed < bench.length {
            device::evict(fixture.all_paths(&shuffle))?;
            let pass = reducers.clone().once().start(&service.target)?.finish()?;
            blocks += pass.blocks as f64;
            elapsed += pass.elapsed;
        }
        let cpu = service.cpu()? - cpu_before;
        let (reads, bytes) = device::reads(bench.sandbox.path())?;
        let bytes_per_block = (bytes - bytes_before) as f64 / blocks;
        ensure!(
            bytes_per_block >= 0.9 * shuffle.block_bytes() as f64,
            "the cache was not cold: the device gave {bytes_per_block:.0} bytes a block"
        );
        Ok(vec![
            Figure::new("Blocks/s", blocks / elapsed.as_secs_f64(), Goal::Higher),
            Figure::new(
                "Device reads per 100 blocks",
                (reads - reads_before) as f64 * 100.0 / blocks,
                Goal::None,
            ),
            Figure::new(
                "Device KiB per 32 KiB block",
                bytes_per_block / 1024.0,
                Goal::None,
            ),
            Figure::new(
                "CPU per block, µs",
                cpu.as_secs_f64() * 1e6 / blocks,
                Goal::None,
            ),
        ])
    })?;
    Ok(())
}
