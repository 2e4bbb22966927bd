//! The real machine.

use std::io;
use std::time::SystemTime;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};

/// Seeded at random, so that a peer cannot choose keys that collide.
pub type HashState = foldhash::fast::RandomState;

/// The date and time.
pub fn wall_clock() -> SystemTime {
    SystemTime::now()
}

/// Does blocking `work` on all `items` at once, and returns the outcomes in their order.
pub fn in_parallel<I: Sync, T: Send>(items: &[I], work: impl Fn(&I) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(items.iter().map(|item| scope.spawn(|| work(item))));
        let outcomes = threads.into_iter().map(|thread| thread.join());
        outcomes
            .map(|outcome| outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// A runtime that may be dropped inside another.
pub struct Background {
    handle: Handle,
    runtime: Mutex<Option<Runtime>>,
}

impl Background {
    /// Starts its threads.
    pub fn start(name: &str, threads: usize) -> io::Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name(name)
            .enable_all()
            .build()?;
        Ok(Self {
            handle: runtime.handle().clone(),
            runtime: Some(runtime).into(),
        })
    }

    /// Where to spawn its tasks.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Drops its tasks, without waiting for them.
    pub fn stop(&self) {
        if let Some(runtime) = self.runtime.lock().take() {
            runtime.shutdown_background();
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.stop();
    }
}
