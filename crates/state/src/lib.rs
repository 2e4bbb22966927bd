//! A small durable key-value store with one copy in each of several directories.
//!
//! The records live in memory. Each directory holds a log of them, written by a thread of its
//! own, and the first copy to make a change durable acknowledges it. If none can in time, the
//! change is acknowledged from memory and written later. `docs/state.md` describes the files and
//! what happens when they are damaged.
//!
//! This crate is internal to Croupier: its API may change in any release. Its format may not.

mod commit;
mod copy;
mod history;
mod inspection;
mod keys;
mod log;
mod record;
mod reseal;
mod scan;
mod shared;
mod start;
mod storage;
mod store;
mod table;
#[cfg(test)]
mod tests;
mod waiters;

pub use commit::{Batch, Commit, CommitError};
pub use inspection::{Inspection, unmounted_disk};
pub use keys::{read_control_key, read_key_file};
pub use shared::{Condition, CopyStatus};
pub use start::{OpenError, Options};
pub use storage::local::keep_room;
#[cfg(any(test, feature = "simulation"))]
pub use storage::simulated;
pub use store::Store;
