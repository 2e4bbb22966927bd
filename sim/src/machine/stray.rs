//! A worker's process that lives on while another has its name and its address, as a pod's does on
//! a node that was given up. It keeps its disks and its connections, and can make new ones.

use std::sync::Arc;

use super::{Machine, Service, State, WorkerService};
use crate::history::{self, Event, Millis};
use crate::network::Network;
use crate::process::Process;

pub struct Stray {
    network: Arc<Network>,
    /// `None` only during the drop.
    process: Option<Process>,
    service: WorkerService,
    pub ends_at: Millis,
}

impl Stray {
    /// Gives the machine to `successor`, and pauses the process that it had, if it had one.
    pub fn displace(
        machine: &mut Machine<WorkerService>,
        successor: Machine<WorkerService>,
        [resumes_at, ends_at]: [Millis; 2],
    ) -> Option<Self> {
        let former = std::mem::replace(machine, successor);
        let State::Up { mut process, .. } = former.state else {
            return None;
        };
        former.network.displace(former.host);
        former.device.displace();
        process.pause(resumes_at);
        Some(Self {
            network: former.network,
            process: Some(process),
            service: former.service,
            ends_at,
        })
    }

    pub fn next_step(&self) -> Millis {
        self.process
            .as_ref()
            .map_or(Millis::MAX, Process::next_step)
    }

    /// Its machine's stack has taken in its packets.
    pub fn step(&mut self) {
        if let Some(process) = &mut self.process {
            self.network.as_stray(|| process.step(|| {}));
        }
    }
}

impl Drop for Stray {
    fn drop(&mut self) {
        if self.service.is_superseded() {
            history::count(Event::Fenced);
        }
        if let Some(process) = self.process.take() {
            (self.network).end_stray(|| {
                process.enter(|| self.service.clean_up());
                drop(process);
            });
        }
    }
}
