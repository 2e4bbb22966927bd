//! Records that a group of masters agrees on, by Raft.
//!
//! Internal to Croupier, and the only crate that knows openraft and redb. It knows neither what
//! the records mean nor how bytes reach another master. `docs/high-availability.md` describes how
//! a group forms and changes.

mod enrolment;
mod error;
mod group;
mod incoming;
mod leadership;
mod membership;
mod network;
mod progress;
mod service;
mod storage;
#[cfg_attr(feature = "simulation", path = "simulated.rs")]
mod system;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod types;

mod pb {
    include!(concat!(env!("OUT_DIR"), "/raft.rs"));
}

pub use error::{CallError, Deposed, Error};
pub use group::{Figures, Group, Options};
pub use leadership::{Leader, Term};
pub use membership::MAX_MEMBERS;
pub use network::{Connection, Dialer};
pub use pb::{Change, MemberStatus, Peer, Profile, Role};
pub use progress::{Position, Progress};
pub use storage::{FILE_NAME, LocalDirectory, LogDirectory, read_records};
