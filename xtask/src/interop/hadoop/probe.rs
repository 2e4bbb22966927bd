//! What either side can be asked to do, as a server and as a client.

use anyhow::Result;
use hadoop_rpc::{Engine, Protection};

/// Java or Rust.
pub trait Side {
    /// Starts an echo server, and returns its address.
    fn serve(&mut self, setup: Setup) -> Result<String>;

    /// Returns the result, or `CLASS (CODE): MESSAGE` for a remote exception, or
    /// `refused to authenticate: CAUSE` if the client broke off the handshake.
    fn probe(&mut self, address: &str, probe: Probe) -> Result<String>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    JavaCallsRust,
    RustCallsJava,
}

#[derive(Clone, Copy, Debug)]
pub enum Setup {
    Simple,
    /// Has room for two calls, and backs off.
    Cramped,
    /// Admits only the token of `ann`, whose password is `right`.
    Tokens(Protection),
}

/// One step on a new connection.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    pub engine: Engine,
    pub variant: Variant,
    pub identity: Identity,
    /// | Step | Result |
    /// |---|---|
    /// | `whoami`, `pause` | The caller, at once or after some pings |
    /// | `fail`, `missing` | A method that throws, and one that is not served |
    /// | `large` | `same`, if 225 kB come back |
    /// | `shift` | Points, which are user-defined Writables, after the server has moved them |
    /// | `signature` | `same`, if both sides have the same version and method fingerprints |
    /// | `flood` | The first outcome of four calls that never return |
    pub step: &'static str,
}

/// What the client takes the protocol to be.
#[derive(Clone, Copy, Debug)]
pub enum Variant {
    Echo,
    Extended,
    Newer,
    Absent,
}

#[derive(Clone, Copy, Debug)]
pub enum Identity {
    Bob,
    BobAsAnn,
    /// A token's user and password.
    Token(&'static str, &'static str, Protection),
}
