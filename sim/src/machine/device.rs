//! The hardware under a machine's files: slow, stalled or full, and where a process dies amid a job.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

use super::Outage;
use crate::history::{self, Event, Millis};
use crate::host::Host;
use crate::network::Network;

pub struct Device {
    pub host: Host,
    pub network: Arc<Network>,
    slowest_job: Millis,
    state: Mutex<State>,
}

/// Ends a process amid a disk job.
#[derive(Clone, Copy)]
pub struct CrashPoint {
    /// How many changes to files it lets pass.
    pub spared: u32,
    /// It counts only changes to commit records, on which a worker's promises rest.
    pub seeks_record: bool,
    pub is_power_cut: bool,
    pub downtime: Millis,
    /// By then the process runs again, or the crash point is removed.
    pub deadline: Millis,
}

#[derive(Default)]
struct State {
    stalled_until: Millis,
    full_until: Millis,
    crash_point: Option<CrashPoint>,
    /// The crash point was reached. The process runs to the end of its step, but to no effect.
    outage: Option<Outage>,
    is_dead: bool,
    is_displaced: bool,
}

impl Device {
    pub fn new(host: Host, network: Arc<Network>) -> Arc<Self> {
        Arc::new(Self {
            host,
            network,
            slowest_job: fastrand::choice([0, 3, 20]).unwrap_or_default(),
            state: Mutex::default(),
        })
    }

    pub fn stall(&self, until: Millis) {
        self.state.lock().stalled_until = until;
    }

    pub fn fill(&self, until: Millis) {
        self.state.lock().full_until = until;
    }

    pub fn set_trap(&self, crash_point: CrashPoint) {
        self.state.lock().crash_point = Some(crash_point);
    }

    pub fn is_dead(&self) -> bool {
        self.state.lock().is_dead
    }

    pub fn is_displaced(&self) -> bool {
        self.state.lock().is_displaced
    }

    pub fn is_full(&self) -> bool {
        history::now() < self.state.lock().full_until
    }

    /// Resolves when it takes a job.
    pub async fn wait(&self) {
        sleep(Duration::from_millis(fastrand::u64(..=self.slowest_job))).await;
        while history::now() < self.state.lock().stalled_until {
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// Comes before each change to a file or a directory.
    pub fn before_change(&self, is_of_record: bool) -> io::Result<()> {
        let (mut state, now) = (self.state.lock(), history::now());
        let applies = |crash_point: &&mut CrashPoint| {
            now < crash_point.deadline && (is_of_record || !crash_point.seeks_record)
        };
        match state.crash_point.as_mut().filter(applies) {
            Some(crash_point) if crash_point.spared == 0 => {
                let outage = Outage {
                    is_power_cut: crash_point.is_power_cut,
                    until: crash_point.deadline.min(now + crash_point.downtime),
                };
                state.outage = Some(outage);
                drop(state);
                history::count(Event::KillInDiskJob);
                self.end_process(outage);
                return Err(ErrorKind::Interrupted.into());
            }
            Some(crash_point) => crash_point.spared -= 1,
            None => {}
        }
        match state.is_dead {
            true => Err(ErrorKind::Interrupted.into()),
            false => Ok(()),
        }
    }

    /// Comes before each change that needs room.
    pub fn before_growth(&self) -> io::Result<()> {
        match self.is_full() {
            true => Err(ErrorKind::StorageFull.into()),
            false => Ok(()),
        }
    }

    pub(super) fn take_outage(&self) -> Option<Outage> {
        self.state.lock().outage.take()
    }

    /// No fault that is meant for the machine strikes this one any more.
    pub(super) fn displace(&self) {
        let mut state = self.state.lock();
        (state.is_displaced, state.crash_point) = (true, None);
    }

    pub(super) fn begin_process(&self) {
        self.state.lock().is_dead = false;
        self.network.begin_process(self.host);
    }

    pub(super) fn end_process(&self, outage: Outage) {
        let mut state = self.state.lock();
        (state.is_dead, state.crash_point) = (true, None);
        self.network.end_process(self.host, !outage.is_power_cut);
    }
}
