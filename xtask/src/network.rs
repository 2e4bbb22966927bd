//! Hosts that are network namespaces: on one bridge, so that links between them can be cut, or at
//! the two ends of a veth pair.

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

impl Default for Host {
    fn default() -> Self {
        Self::LOOPBACK
    }
}

impl Host {
    /// xtask's own network.
    pub const LOOPBACK: Self = Self {
        address: Ipv4Addr::LOCALHOST,
        keeper: None,
    };

    /// A new namespace with no links, which lasts as long as the process that is returned with it.
    fn create(sandbox: &Sandbox, address: Ipv4Addr) -> Result<(Self, Process)> {
        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "sh", "-c", "echo unshared; read line"]);
        let mut process = sandbox.spawn("namespace", &mut unshare)?;
        process.wait_for_line("unshared")?;
        let keeper = Some(process.id());
        Ok((Self { address, keeper }, process))
    }

    /// Gives `eth0` the host's address, and brings the links up.
    fn bring_up(self, sandbox: &Sandbox) -> Result<()> {
        let commands = format!(
            "address add {}/24 dev eth0
             link set eth0 up
             link set lo up",
            self.address
        );
        self.configure(sandbox, &commands).map(drop)
    }

    /// The words that run a command here, if any are needed.
    pub fn wrapper(self) -> Vec<String> {
        let words = |keeper| vec!["nsenter".to_owned(), format!("--net=/proc/{keeper}/ns/net")];
        self.keeper.map(words).unwrap_or_default()
    }

    /// Runs `work` on a thread whose sockets, and those of the threads that it starts, are here.
    #[cfg(target_os = "linux")]
    pub fn enter<T: Send>(self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        use std::os::fd::AsFd;

        let Some(keeper) = self.keeper else {
            return work();
        };
        let namespace = std::fs::File::open(format!("/proc/{keeper}/ns/net"))?;
        let inside = || {
            rustix::thread::move_into_link_name_space(namespace.as_fd(), None)?;
            work()
        };
        let ended = std::thread::scope(|scope| scope.spawn(inside).join());
        ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Runs `program` here. The child is the program itself, so signals reach it.
    pub fn command(self, program: impl AsRef<OsStr>) -> Command {
        let wrapper = self.wrapper();
        let Some((first, rest)) = wrapper.split_first() else {
            return Command::new(program);
        };
        let mut command = Command::new(first);
        command.args(rest).arg(program);
        command
    }

    /// Runs commands of `ip`, one to a line.
    fn configure(self, sandbox: &Sandbox, commands: &str) -> Result<String> {
        let script = r#"echo "$0" | PATH=$PATH:/usr/sbin:/sbin ip -batch -"#;
        sandbox.run("ip", self.command("sh").args(["-c", script, commands]))
    }
}

/// Two hosts that reach only each other, over a veth pair and under CUBIC. Making them takes root.
pub struct Pair {
    /// Has the address [`Self::SERVER`].
    pub server: Host,
    /// The other end.
    pub client: Host,
    _keepers: [Process; 2],
}

impl Pair {
    /// The range is reserved for documentation.
    pub const SERVER: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);
    const CLIENT: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 2);

    /// The hosts last until it is dropped.
    pub fn new(sandbox: &Sandbox) -> Result<Self> {
        let (server, server_keeper) = Host::create(sandbox, Self::SERVER)?;
        let (client, client_keeper) = Host::create(sandbox, Self::CLIENT)?;
        let id = client_keeper.id();
        let link = format!("link add eth0 type veth peer name eth0 netns {id}");
        server.configure(sandbox, &link)?;
        for (host, peer) in [(server, Self::CLIENT), (client, Self::SERVER)] {
            host.bring_up(sandbox)?;
            host.configure(sandbox, &format!("route add {peer} dev eth0 congctl cubic"))?;
            // Or else one load's closed connections would hold the ports that the next one needs.
            let script = "echo 0 > /proc/sys/net/ipv4/tcp_max_tw_buckets";
            sandbox.run("sysctl", host.command("sh").args(["-c", script]))?;
        }
        Ok(Self {
            server,
            client,
            _keepers: [server_keeper, client_keeper],
        })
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
        let number = self.keepers.len() as u32 + 1;
        let address = Ipv4Addr::from_bits(BRIDGE.to_bits() + number);
        let (host, keeper) = Host::create(self.sandbox, address)?;
        let id = keeper.id();
        self.keepers.push(keeper);

        let outside = format!(
            "link add port{number} type veth peer name eth0 netns {id}
             link set port{number} master switch up"
        );
        Host::LOOPBACK.configure(self.sandbox, &outside)?;
        host.bring_up(self.sandbox)?;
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
