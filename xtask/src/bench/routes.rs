//! The two ways from a load to a service: loopback, and a veth pair under CUBIC.

use anyhow::Result;
use rustix::process::geteuid;
use xtask::network::{Host, Pair};

use super::Bench;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Way {
    /// With the machine's own congestion control
    Loopback,
    /// Between two network namespaces, under CUBIC
    Veth,
}

/// One way to the service.
#[derive(Clone, Copy)]
pub struct Route {
    pub name: &'static str,
    /// Where the load runs.
    pub client: Host,
}

/// Where the services run, and the routes to them that are to be measured.
pub struct Routes {
    pub server: Host,
    pub all: Vec<Route>,
    _pair: Option<Pair>,
}

impl Routes {
    pub fn new(bench: &Bench) -> Result<Self> {
        let pair = if bench.way == Some(Way::Loopback) {
            None
        } else if bench.way.is_none() && !geteuid().is_root() {
            println!("Not run over a veth pair: that needs root.\n");
            None
        } else {
            Some(Pair::new(&bench.sandbox)?)
        };
        let server = pair.as_ref().map_or(Host::LOOPBACK, |pair| pair.server);
        // A host's own address is reached through its loopback, so one process serves both routes.
        let loopback = (bench.way != Some(Way::Veth)).then_some(Route {
            name: "loopback",
            client: server,
        });
        let veth = pair.as_ref().map(|pair| Route {
            name: "veth",
            client: pair.client,
        });
        Ok(Self {
            server,
            all: loopback.into_iter().chain(veth).collect(),
            _pair: pair,
        })
    }
}
