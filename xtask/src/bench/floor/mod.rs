//! The least that any shuffle service must do for a fetch: send the same bytes from open files,
//! under the same cipher. A request is one number, and a reply has no headers.

mod cipher;
mod client;
mod server;

use std::env;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use croupier_bench::{Fixture, Reducers, Shuffle};
use xtask::network::Host;
use xtask::process::Process;

pub use self::cipher::Mode;
pub use self::server::serve;
use super::Bench;
use super::cost::Cost;

const LISTENING: &str = "listening on";
/// The most that is read, encrypted and written at a time. It stays in the processor's cache.
const BATCH_BYTES: usize = 256 << 10;

/// What both ends know beforehand.
#[derive(Clone, clap::Args)]
pub struct Plan {
    bind: IpAddr,
    dir: PathBuf,
    shuffle_id: i32,
    maps: u32,
    partitions: u32,
    block_bytes: usize,
    blocks_per_request: u32,
    mode: Mode,
}

/// A part of a block, or all of it.
struct Span {
    map: u32,
    partition: u32,
    start: usize,
}

impl Plan {
    fn shuffle(&self) -> Shuffle {
        Shuffle::new(
            self.shuffle_id,
            self.maps,
            self.partitions,
            self.block_bytes,
        )
    }

    fn span_bytes(&self) -> usize {
        self.block_bytes.min(BATCH_BYTES)
    }

    /// The map and partition of each block, as in the same request of [`Reducers`].
    fn blocks(&self, request: u64) -> impl Iterator<Item = (u32, u32)> {
        let count = u64::from(self.blocks_per_request);
        let (maps, partitions) = (u64::from(self.maps), u64::from(self.partitions));
        let numbers = request * count..(request + 1) * count;
        numbers.map(move |number| ((number % maps) as u32, (number / maps % partitions) as u32))
    }

    fn spans(&self, request: u64) -> Vec<Span> {
        let of_block = |(map, partition)| {
            let starts = (0..self.block_bytes).step_by(BATCH_BYTES);
            starts.map(move |start| Span {
                map,
                partition,
                start,
            })
        };
        self.blocks(request).flat_map(of_block).collect()
    }
}

/// The floor's server for one load. Killed when dropped.
pub struct Floor {
    process: Process,
    address: SocketAddr,
    plan: Plan,
    reducers: Reducers,
}

impl Floor {
    /// The blocks of `reducers` lie in `fixture`, and their size is a power of two.
    pub fn start(
        bench: &Bench,
        host: Host,
        fixture: &Fixture,
        reducers: &Reducers,
        mode: Mode,
    ) -> Result<Self> {
        let plan = Plan {
            bind: host.address.into(),
            dir: fixture.dirs()[0].clone(),
            shuffle_id: reducers.shuffle.id,
            maps: reducers.shuffle.maps,
            partitions: reducers.shuffle.partitions,
            block_bytes: reducers.shuffle.block_bytes(),
            blocks_per_request: reducers.blocks_per_request,
            mode,
        };
        let mut command = host.command(env::current_exe()?);
        (command.args(["fetch-floor", &plan.bind.to_string()]))
            .arg(&plan.dir)
            .arg(plan.shuffle_id.to_string())
            .args([plan.maps, plan.partitions].map(|count| count.to_string()))
            .arg(plan.block_bytes.to_string())
            .arg(plan.blocks_per_request.to_string())
            .args(mode.to_possible_value().map(|it| it.get_name().to_owned()));
        let mut process = bench.sandbox.spawn("floor", &mut command)?;
        Ok(Self {
            address: process.wait_for_line(LISTENING)?.parse()?,
            process,
            plan,
            reducers: reducers.clone(),
        })
    }

    pub fn measure(&self, length: Duration) -> Result<Cost> {
        let mut load = client::Load::start(self.address, &self.plan, &self.reducers)?;
        Cost::of_endless(&self.process, length, || load.take_blocks())
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::{fs, thread};

    use super::*;

    /// Runs the load until a request's worth of blocks has been checked.
    fn fetch(mode: Mode, block_bytes: usize, is_damaged: bool) -> Result<()> {
        let dir = tempfile::tempdir()?;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        let plan = Plan {
            bind: address.ip(),
            dir: dir.path().to_owned(),
            shuffle_id: 0,
            maps: 3,
            partitions: 2,
            block_bytes,
            blocks_per_request: 3,
            mode,
        };
        let (shuffle, fixture) = (plan.shuffle(), Fixture::new([dir.path()]));
        fixture.write(&shuffle)?;
        if is_damaged {
            fs::write(&fixture.paths(&shuffle, 2)[0], vec![0; 2 * block_bytes])?;
        }
        let reducers = Reducers {
            connections: 1,
            ..Reducers::new(&shuffle, 3)
        };
        let mut load = client::Load::start(address, &plan, &reducers)?;
        let (socket, files) = (listener.accept()?.0, server::open_files(&plan)?);
        thread::spawn(move || server::converse(socket, &plan, &files));
        let mut blocks = 0;
        while blocks < 3 {
            blocks += load.take_blocks()?;
            thread::yield_now();
        }
        Ok(())
    }

    #[test]
    fn the_load_accepts_only_the_right_bytes_in_every_mode() {
        for &mode in Mode::value_variants() {
            for block_bytes in [1 << 10, 1 << 20] {
                fetch(mode, block_bytes, false).unwrap();
                let error = fetch(mode, block_bytes, true).unwrap_err();
                assert!(error.to_string().contains("wrong bytes"), "{error}");
            }
        }
    }
}
