//! One named check against real peers.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use xtask::croupier::Serve;
use xtask::peer::Peer;
use xtask::sandbox::Sandbox;

/// A guard against hangs, far above what a case takes on a busy machine.
const TIME_LIMIT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Suite {
    /// Runs by default, and in CI.
    Short,
    /// Runs with `--full`.
    Full,
}

type Body = dyn Fn(&Context) -> Result<()> + Send + Sync;

pub struct Case {
    pub name: String,
    pub suite: Suite,
    /// Fetched before the clock starts.
    pub peers: Vec<Peer>,
    /// Fetches what else it needs, while there is still a network.
    pub download: fn() -> Result<()>,
    pub limit: Duration,
    /// Runs in a network namespace that has only loopback, for peers that bind every interface.
    pub needs_private_network: bool,
    pub body: Box<Body>,
}

impl Case {
    /// A case named `<first peer>/<name>`.
    pub fn new(
        name: &str,
        suite: Suite,
        peers: &[Peer],
        body: impl Fn(&Context) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self {
            peers: peers.to_vec(),
            ..Self::without_peers(&format!("{}/{name}", peers[0]), suite, body)
        }
    }

    /// A case whose peer is a program on the PATH.
    pub fn without_peers(
        name: &str,
        suite: Suite,
        body: impl Fn(&Context) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.to_owned(),
            suite,
            peers: Vec::new(),
            download: || Ok(()),
            limit: TIME_LIMIT,
            needs_private_network: false,
            body: Box::new(body),
        }
    }
}

/// What a case is given.
pub struct Context {
    pub sandbox: Sandbox,
    /// The `croupier` under test.
    pub binary: PathBuf,
}

impl Context {
    /// `croupier serve` in this sandbox, ready to be adjusted and started.
    pub fn serve(&self) -> Result<Serve> {
        Serve::new(&self.binary, &self.sandbox)
    }
}
