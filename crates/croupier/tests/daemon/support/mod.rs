//! Runs the real binary on loopback, and talks to it.

mod node;
mod process;
mod service;
#[cfg(target_os = "linux")]
pub mod standalone;
mod web_ui;
mod wire;

use std::time::{Duration, Instant};

pub use node::{Executor, Node};
pub use process::Process;
pub use service::Service;
pub use web_ui::WebUi;
pub use wire::{Connection, chunk_requests, request};

/// Only a test that has already failed waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits for a condition of another process that no event announces.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
