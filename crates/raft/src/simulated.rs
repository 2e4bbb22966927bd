//! Takes the place of `system.rs`: election times follow from the simulation's seed, and the log is
//! so short that a run of seconds has checkpoints and snapshots.

use openraft::impls::TokioRuntime;
use openraft::rt::deterministic_rng::DeterministicRng;

pub type Runtime = DeterministicRng<TokioRuntime>;

pub const ENTRIES_BETWEEN_CHECKPOINTS: u64 = 10;
pub const ENTRIES_KEPT: u64 = 2;

pub fn with_randomness<F: Future>(start: F) -> impl Future<Output = F::Output> {
    Runtime::scope(fastrand::u64(..), start)
}
