//! What a process takes from its machine beside sockets and disks: threads, hash seeds and the date.
//!
//! The `simulation` feature replaces them with versions that depend only on a seed. The monotonic
//! clock needs no such seam, since it is Tokio's.

#[cfg_attr(feature = "simulation", path = "simulated.rs")]
mod system;

pub use system::*;

/// The [`wall_clock`] as Java gives it: milliseconds since 1970.
pub fn epoch_millis() -> i64 {
    let since_1970 = wall_clock().duration_since(std::time::UNIX_EPOCH);
    since_1970.unwrap_or_default().as_millis() as i64
}

/// A hash table whose order the simulation can repeat.
pub type HashMap<K, V> = std::collections::HashMap<K, V, HashState>;
/// A hash set whose order the simulation can repeat.
pub type HashSet<T> = std::collections::HashSet<T, HashState>;
