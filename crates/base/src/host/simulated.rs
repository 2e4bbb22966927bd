//! A simulated machine, on which a process is one runtime and all processes share a thread.

use std::cell::Cell;
use std::io;
use std::time::SystemTime;

use tokio::runtime::Handle;

thread_local! {
    static WALL_CLOCK: Cell<SystemTime> = const { Cell::new(SystemTime::UNIX_EPOCH) };
}

/// The same in every run.
pub type HashState = foldhash::fast::FixedState;

/// The date and time, as the simulation has last set them.
pub fn wall_clock() -> SystemTime {
    WALL_CLOCK.get()
}

/// Sets the date and time for this thread.
pub fn set_wall_clock(now: SystemTime) {
    WALL_CLOCK.set(now);
}

/// Does `work` on one item after the other.
pub fn in_parallel<I: Sync, T: Send>(items: &[I], work: impl Fn(&I) -> T + Sync) -> Vec<T> {
    items.iter().map(work).collect()
}

/// The process's own runtime.
pub struct Background(Handle);

impl Background {
    /// Fails outside a simulated process.
    pub fn start(_name: &str, _threads: usize) -> io::Result<Self> {
        Handle::try_current().map(Self).map_err(io::Error::other)
    }

    /// Where to spawn its tasks.
    pub fn handle(&self) -> &Handle {
        &self.0
    }

    /// Its tasks end with the process.
    pub fn stop(&self) {}
}
