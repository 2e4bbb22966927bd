//! Hosts that are network namespaces on one bridge, so that links between them can be cut.

use std::ffi::OsStr;
use std::net::Ipv4Addr;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::process::Process;
use crate::sandbox::Sandbox;

/// xtask's own address. The range is reserved for documentation.
pub const BRIDGE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
/// No interface has it, so what is sent there is lost without an error.
const NOWHERE: &str = "02:00:00:00:00:00";

/// Where a process runs.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    /// By which the others reach it.
    pub address: Ipv4Addr,
    /// The process that keeps its namespace alive, unless it shares xtask's.
    keeper: Option<u32>,
}

impl Host {
    /// xtask's own network.
    pub const LOOPBACK: Self = Self {
        address: Ipv4Addr::LOCALHOST,
        keeper: None,
    };

    /// Runs `program` here. The child is the program itself, so signals reach it.
    pub fn command(self, program: impl AsRef<OsStr>) -> Command {
        let Some(keeper) = self.keeper else {
            return Command::new(program);
        };
        let mut command = Command::new("nsenter");
        command
            .arg(format!("--net=/proc/{keeper}/ns/net"))
            .arg(program);
        command
    }

    /// Runs commands of `ip`, one to a line.
    fn configure(self, sandbox: &Sandbox, commands: &str) -> Result<String> {
        let script = r#"echo "$0" | PATH=$PATH:/usr/sbin:/sbin ip -batch -"#;
        sandbox.run("ip", self.command("sh").args(["-c", script, commands]))
    }
}

/// A bridge in xtask's network, which must be a private one. Its hosts last until it is dropped.
pub struct Network<'a> {
    sandbox: &'a Sandbox,
    keepers: Vec<Process>,
}

impl<'a> Network<'a> {
    /// Makes the bridge.
    pub fn new(sandbox: &'a Sandbox) -> Result<Self> {
        let routes = Host::LOOPBACK.configure(sandbox, "route show")?;
        ensure!(routes.is_empty(), "this network is not private: {routes}");
        // A bridge would otherwise change its hardware address as ports are added.
        let commands = format!(
            "link add switch address 02:00:00:00:00:01 type bridge
             address add {BRIDGE}/24 dev switch
             link set switch up"
        );
        Host::LOOPBACK.configure(sandbox, &commands)?;
        Ok(Self {
            sandbox,
            keepers: Vec::new(),
        })
    }

    /// A new host, which reaches xtask and every other host.
    pub fn add_host(&mut self) -> Result<Host> {
        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "sh", "-c", "echo unshared; read line"]);
        let mut keeper = self.sandbox.spawn("namespace", &mut unshare)?;
        keeper.wait_for_line("unshared")?;
        let id = keeper.id();
        self.keepers.push(keeper);

        let number = self.keepers.len() as u32;
        let address = Ipv4Addr::from_bits(BRIDGE.to_bits() + number);
        let host = Host {
            address,
            keeper: Some(id),
        };
        let outside = format!(
            "link add port{number} type veth peer name eth0 netns {id}
             link set port{number} master switch up"
        );
        Host::LOOPBACK.configure(self.sandbox, &outside)?;
        let inside = format!(
            "address add {address}/24 dev eth0
             link set eth0 up
             link set lo up"
        );
        host.configure(self.sandbox, &inside)?;
        Ok(host)
    }

    /// Drops every packet between two hosts, and tells neither.
    pub fn cut(&self, one: Host, other: Host) -> Result<()> {
        self.on_both(one, other, |peer| {
            format!("neighbour replace {peer} lladdr {NOWHERE} dev eth0 nud permanent")
        })
    }

    /// Undoes [`Self::cut`].
    pub fn mend(&self, one: Host, other: Host) -> Result<()> {
        self.on_both(one, other, |peer| {
            format!("neighbour delete {peer} dev eth0")
        })
    }

    fn on_both(&self, one: Host, other: Host, command: impl Fn(Ipv4Addr) -> String) -> Result<()> {
        for (host, peer) in [(one, other), (other, one)] {
            host.configure(self.sandbox, &command(peer.address))?;
        }
        Ok(())
    }
}
