//! What openraft runs on, and how long its log grows. The `simulation` feature puts `simulated.rs`
//! in its place.

pub type Runtime = openraft::impls::TokioRuntime;

/// Beyond it, entries that the records reflect are dropped from the log.
pub const ENTRIES_BETWEEN_CHECKPOINTS: u64 = 5000;
/// A follower that is further behind a checkpoint gets a snapshot.
pub const ENTRIES_KEPT: u64 = 1000;

/// Gives the tasks that `start` spawns their source of chance.
pub fn with_randomness<F: Future>(start: F) -> F {
    start
}
