//! A service on temporary directories, its clients, and disks that misbehave on cue.

mod executor;
mod faults;
mod log;
mod node;
mod page_cache;
mod peer;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::{Builder, Runtime};

pub use self::executor::*;
pub use self::faults::*;
pub use self::log::*;
pub use self::node::*;
pub use self::peer::*;

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub fn wait<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(1).enable_all().build().unwrap()
    });
    let outcome = RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, work).await });
    outcome.expect("it never finished")
}

/// Both ends of a connection are in this process, so tests with thousands of them take turns.
pub fn many_descriptors() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let limit = croupier_sys::raise_descriptor_limit();
    assert!(
        limit >= 20_000,
        "ulimit -Hn is {limit}, and this needs 20000"
    );
    TURN.lock()
}

/// For what the service shows but does not announce.
#[track_caller]
pub fn until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn assert_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
