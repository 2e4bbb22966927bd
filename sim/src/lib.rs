//! A whole remote shuffle cluster on one thread, with simulated time, network and disks.
//!
//! Masters and workers are the product's own code. `docs/simulation.md` describes the faults, the
//! checks and the limits.

pub mod campaign;
mod client;
mod cluster;
mod faults;
pub mod history;
mod host;
mod ledger;
pub mod log;
mod machine;
mod network;
mod process;
mod scenario;
mod store;
pub mod trial;
mod violation;

pub use violation::Violation;
