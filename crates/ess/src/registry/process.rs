//! Executors' processes on this machine, whose end is proof that needs no cluster manager.

use std::collections::HashMap;
use std::net::SocketAddr;

use croupier_base::checksum::crc32c;
use croupier_sys::{ProcessId, processes_named};

const PROGRAM: &str = "java";

/// An application's and an executor's id.
pub(crate) type Ids = (String, String);

#[derive(Clone, Copy)]
pub(crate) struct Process {
    pub(crate) id: ProcessId,
    /// A checksum of its driver's URL, which tells two runs under one id apart.
    pub(crate) driver: u32,
    /// Whether a standalone Worker started it.
    pub(crate) is_standalone: bool,
    /// That Worker, unless it was not the parent when the process was found.
    pub(crate) worker: Option<ProcessId>,
    /// Where its driver has accepted a connection from this service.
    pub(crate) driver_address: Option<SocketAddr>,
}

/// A process that says that it is an executor.
pub(crate) struct Claimant {
    pub(crate) process: Process,
    pub(crate) driver_url: String,
}

impl Claimant {
    /// Leaves out an executor that two processes claim to be. Blocks.
    pub(crate) fn all() -> Vec<(Ids, Self)> {
        let mut found = HashMap::new();
        for (ids, claimant) in processes_named(PROGRAM).filter_map(Self::parse) {
            let entry = found.entry(ids).and_modify(|known| *known = None);
            entry.or_insert(Some(claimant));
        }
        let found = found.into_iter();
        Vec::from_iter(found.filter_map(|(ids, claimant)| Some((ids, claimant?))))
    }

    fn parse((id, arguments): (ProcessId, Vec<String>)) -> Option<(Ids, Self)> {
        let value = |flag| Some(&arguments.windows(2).rfind(|pair| pair[0] == flag)?[1]);
        let (driver_url, worker_url) = (value("--driver-url")?.clone(), value("--worker-url"));
        let process = Process {
            id,
            driver: crc32c(driver_url.as_bytes()),
            is_standalone: worker_url.is_some(),
            worker: worker_url.and_then(|_| id.parent_named(PROGRAM)),
            driver_address: None,
        };
        let ids = (value("--app-id")?.clone(), value("--executor-id")?.clone());
        Some((
            ids,
            Self {
                process,
                driver_url,
            },
        ))
    }
}
