//! Runs three `croupier master` processes as one group.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;

use anyhow::Result;

use crate::network::Host;
use crate::remote::{Launch, Node};
use crate::sandbox::Sandbox;
use crate::settings::Settings;

/// How many a group has.
pub const MASTERS: usize = 3;

/// Where one master of a group listens. All are listed before any starts.
#[derive(Clone, Copy, Debug)]
pub struct Member {
    /// Its position in the group, which is also its id.
    pub number: usize,
    host: Host,
    port: u16,
    internal_port: u16,
    raft_port: u16,
}

impl Member {
    /// One on each host, with ports that are free now.
    pub fn on(hosts: [Host; MASTERS]) -> Result<Vec<Self>> {
        // Held until all are chosen, so that none is chosen twice.
        let mut held = Vec::new();
        let mut free_port = || -> Result<u16> {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let port = listener.local_addr()?.port();
            held.push(listener);
            Ok(port)
        };
        let members = hosts.into_iter().enumerate().map(|(number, host)| {
            Ok(Self {
                number,
                host,
                port: free_port()?,
                internal_port: free_port()?,
                raft_port: free_port()?,
            })
        });
        members.collect()
    }

    /// A master with these ports that knows of no group.
    pub fn launch(self, binary: &Path, sandbox: &Sandbox) -> Launch {
        let settings = Settings::new().with("celeborn.master.internal.port", self.internal_port);
        let name = format!("master-{}", self.number);
        Launch::master_at(binary, sandbox, &name, self.port)
            .on(self.host)
            .with_settings(&settings)
    }

    /// Celeborn's settings that make it one of `group`.
    pub fn settings(self, group: &[Self]) -> Settings {
        let mut settings = Settings::new().with("celeborn.master.ha.enabled", true);
        for member in group {
            let key = |name| format!("celeborn.master.ha.node.{}.{name}", member.number);
            settings = settings
                .with(&key("host"), member.host.address)
                .with(&key("port"), member.port)
                .with(&key("internal.port"), member.internal_port)
                .with(&key("ratis.port"), member.raft_port);
        }
        // A master that has a host to itself finds its id by its address.
        if self.host.address.is_loopback() {
            settings = settings.with("celeborn.master.ha.node.id", self.number);
        }
        settings
    }
}

/// A running group, killed when dropped.
pub struct Masters {
    /// In the order of their ids.
    pub nodes: Vec<Node>,
}

impl Masters {
    /// Starts one on each host, and waits until all are ready.
    pub fn start(
        binary: &Path,
        sandbox: &Sandbox,
        hosts: [Host; MASTERS],
        settings: &Settings,
    ) -> Result<Self> {
        let group = Member::on(hosts)?;
        let nodes = group.iter().map(|member| {
            (member.launch(binary, sandbox))
                .with_settings(&member.settings(&group).and(settings))
                .start(sandbox)
        });
        let nodes = nodes.collect::<Result<Vec<_>>>()?;
        nodes.iter().try_for_each(|it| it.await_ready(sandbox))?;
        Ok(Self { nodes })
    }

    /// For drivers.
    pub fn addresses(&self) -> Result<Vec<SocketAddr>> {
        let nodes = self.nodes.iter();
        nodes.map(|node| node.address("master")).collect()
    }

    /// For workers.
    pub fn internal_addresses(&self) -> Result<Vec<SocketAddr>> {
        self.nodes.iter().map(Node::address_for_workers).collect()
    }

    /// Waits until exactly one says that it leads, and returns its position.
    pub fn await_leader(&self, sandbox: &Sandbox) -> Result<usize> {
        self.await_leader_among(sandbox, |_| true)
    }

    /// Like [`Self::await_leader`], without asking `former`, which may not answer.
    pub fn await_successor(&self, sandbox: &Sandbox, former: usize) -> Result<usize> {
        self.await_leader_among(sandbox, |number| number != former)
    }

    fn await_leader_among(&self, sandbox: &Sandbox, asks: impl Fn(usize) -> bool) -> Result<usize> {
        sandbox.wait_for("a leader", || {
            let mut leaders = Vec::new();
            for (number, node) in self.nodes.iter().enumerate() {
                if asks(number) && node.metric("IsActiveMaster")? == 1 {
                    leaders.push(number);
                }
            }
            Ok(leaders.pop().filter(|_| leaders.is_empty()))
        })
    }

    /// Waits until the leader hands out slots on exactly `count` workers.
    pub fn await_available(&self, sandbox: &Sandbox, count: u64) -> Result<()> {
        sandbox.wait_until(&format!("{count} available workers"), || {
            let leader = &self.nodes[self.await_leader(sandbox)?];
            // A leader has this metric only once it has read its records.
            Ok(leader.metric("AvailableWorkerCount").ok() == Some(count))
        })
    }

    /// Starts one that has ended, and waits until it has caught up.
    pub fn rejoin(&mut self, sandbox: &Sandbox, number: usize) -> Result<()> {
        self.nodes[number].start_again(sandbox)?;
        self.nodes[number].await_ready(sandbox)
    }
}
