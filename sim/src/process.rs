//! A process: a runtime whose clock moves only when the simulation steps it.

use std::io;
use std::time::Duration;

use tokio::runtime::{Builder, RngSeed, Runtime};
use tokio::time::{Instant, advance, sleep, sleep_until};

use crate::history::{self, Millis};
use crate::host::Host;

/// Tokio does not tell when its next timer is due, so a process that gets no packet is stepped at
/// random intervals up to this. Its timers fire on time, and what they send leaves that much later.
const LONGEST_STEP: Millis = 100;

pub struct Process {
    host: Host,
    /// `None` only during the drop.
    runtime: Option<Runtime>,
    /// When it started, by its own clock and by the simulation's.
    started: (Instant, Millis),
    next_step: Millis,
    is_paused: bool,
}

impl Process {
    pub fn start(host: Host) -> io::Result<Self> {
        let runtime = Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .rng_seed(RngSeed::from_bytes(&fastrand::u64(..).to_le_bytes()))
            .build()?;
        let now = history::now();
        Ok(Self {
            host,
            started: (runtime.block_on(async { Instant::now() }), now),
            runtime: Some(runtime),
            next_step: now + 1,
            is_paused: false,
        })
    }

    fn runtime(&self) -> &Runtime {
        self.runtime.as_ref().expect("it is taken only by the drop")
    }

    /// Runs code that may block or spawn, as the process's main thread would.
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        let _entered = self.runtime().enter();
        history::run_as(self.host, work)
    }

    pub fn next_step(&self) -> Millis {
        self.next_step
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub fn pause(&mut self, until: Millis) {
        (self.is_paused, self.next_step) = (true, until.max(self.next_step));
    }

    /// Runs it up to the present, lets `deliver` wake it, and runs it until all its tasks wait.
    pub fn step(&mut self, deliver: impl FnOnce()) {
        let (now, was_paused) = (history::now(), std::mem::take(&mut self.is_paused));
        let present = self.started.0 + Duration::from_millis(now - self.started.1);
        let run = async {
            if was_paused {
                advance(present - Instant::now()).await;
            } else if Instant::now() < present {
                sleep_until(present).await;
            }
            deliver();
            // A paused clock moves only once no task can run.
            sleep(Duration::from_millis(1)).await;
        };
        history::run_as(self.host, || self.runtime().block_on(run));
        self.next_step = now + fastrand::u64(1..=LONGEST_STEP);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        history::run_as(self.host, || self.runtime = None);
    }
}
