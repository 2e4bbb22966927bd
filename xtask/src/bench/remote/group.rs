//! Three masters with their default settings, ours or stock, as processes to be measured.

use std::fs;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Result, ensure};
use croupier_celeborn::client::Connection;
use xtask::masters::{MASTERS, Masters};
use xtask::network::Host;
use xtask::process::{Process, Signal};
use xtask::stock::{Stock, StockMaster};

use crate::bench::{Bench, Contender};

/// Its masters are named by their positions. Killed, and its logs deleted, when dropped.
pub struct Group<'a> {
    bench: &'a Bench,
    members: Members<'a>,
    /// Where each takes drivers and workers.
    pub addresses: Vec<SocketAddr>,
}

enum Members<'a> {
    Stock(&'a Stock, Vec<StockMaster>),
    Ours(Masters),
}

impl<'a> Group<'a> {
    pub fn start(bench: &'a Bench, contender: Contender) -> Result<Self> {
        let sandbox = &bench.sandbox;
        let (addresses, members) = if contender == Contender::Peer {
            let stock = bench.require_stock()?;
            let masters = stock.group(sandbox)?;
            let addresses = masters.iter().map(|master| master.address).collect();
            (addresses, Members::Stock(stock, masters))
        } else {
            let hosts = [Host::LOOPBACK; MASTERS];
            let masters = Masters::start(&bench.binary, sandbox, hosts, &bench.croupier_settings)?;
            (masters.addresses()?, Members::Ours(masters))
        };
        Ok(Self {
            bench,
            members,
            addresses,
        })
    }

    pub fn await_leader(&self) -> Result<usize> {
        match &self.members {
            Members::Stock(_, masters) => StockMaster::await_leader(&self.bench.sandbox, masters),
            Members::Ours(masters) => masters.await_leader(&self.bench.sandbox),
        }
    }

    pub fn process(&mut self, number: usize) -> &mut Process {
        match &mut self.members {
            Members::Stock(_, masters) => &mut masters[number].process,
            Members::Ours(masters) => &mut masters.nodes[number].process,
        }
    }

    /// Sends SIGKILL, and does not wait.
    pub fn kill(&mut self, number: usize) -> Result<()> {
        self.process(number).signal(Signal::KILL)
    }

    /// Starts one that was killed, and waits until it has caught up.
    pub fn rejoin(&mut self, number: usize) -> Result<()> {
        let sandbox = &self.bench.sandbox;
        self.process(number).wait()?;
        match &mut self.members {
            Members::Ours(masters) => return masters.rejoin(sandbox, number),
            Members::Stock(stock, masters) => {
                masters[number] = stock.member(sandbox, number as u16)?;
                masters[number].process.wait_for_line("Master started")?;
            }
        }
        let index = self.log_index(self.await_leader()?)?;
        sandbox.wait_until("a master to catch up", || {
            Ok(self.log_index(number).is_ok_and(|own| own >= index))
        })
    }

    /// Has `leader` give way to `successor`, as an operator would.
    pub fn hand_over(&self, leader: usize, successor: usize) -> Result<()> {
        match &self.members {
            Members::Stock(_, masters) => masters[leader].hand_over(successor as u16)?,
            Members::Ours(masters) => {
                let command = ["masters", "hand-over", &successor.to_string()];
                let code = masters.nodes[leader].control(&self.bench.sandbox, &command)?;
                ensure!(code == Some(0), "the handover ended with {code:?}");
            }
        }
        Ok(())
    }

    /// How many entries a master's Raft log has had.
    pub fn log_index(&self, number: usize) -> Result<u64> {
        match &self.members {
            Members::Stock(_, masters) => masters[number].log_index(),
            Members::Ours(masters) => masters.nodes[number].metric("RaftLogIndex"),
        }
    }
}

impl Drop for Group<'_> {
    fn drop(&mut self) {
        // The next group starts with no state.
        let directories = match &mut self.members {
            Members::Stock(_, masters) => {
                masters.clear();
                vec![self.bench.sandbox.path().join("ratis")]
            }
            Members::Ours(masters) => {
                Vec::from_iter(masters.nodes.drain(..).map(|node| node.launch.state_dir))
            }
        };
        for directory in directories {
            let _ = fs::remove_dir_all(directory);
        }
    }
}

pub async fn connect(master: SocketAddr) -> Result<Connection> {
    Ok(Connection::open(&master.ip().to_string(), master.port()).await?)
}

/// An application belongs to one driver, so each connection needs an id of its own.
pub fn new_application() -> String {
    static LAST: AtomicU32 = AtomicU32::new(0);
    format!("driver{}", LAST.fetch_add(1, Ordering::Relaxed))
}
