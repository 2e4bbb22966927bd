//! The verdict behind `/health`, from what the disks' and the copies' threads last reported.

use std::path::PathBuf;

use croupier_ess::DiskHealth;
use croupier_state::Condition;
use serde::Serialize;

use crate::daemon::Daemon;

#[derive(Serialize)]
pub struct Health {
    pub status: Status,
    disks: Vec<Disk>,
    state: Vec<StateCopy>,
    /// What is wrong with the copies of a master's log.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    raft_log: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Something is out of service, and a restart would only hurt the rest.
    Degraded,
    /// No disk can be read.
    Failed,
}

#[derive(Serialize)]
struct Disk {
    name: String,
    roots: Vec<String>,
    failed_roots: Vec<String>,
    unreadable: Vec<String>,
    condition: &'static str,
    queued: usize,
}

#[derive(Serialize)]
struct StateCopy {
    directory: String,
    condition: &'static str,
    error: Option<String>,
    damage: Option<String>,
}

impl Health {
    pub fn of(daemon: &Daemon) -> Self {
        let (disks, copies) = (daemon.role.disks(), daemon.store.copies());
        // A degraded disk has a directory that works and one that does not.
        let disks_working = disks.iter().flat_map(|disk| {
            let is_healthy = disk.health == DiskHealth::Healthy;
            [
                is_healthy && disk.unreadable.is_empty(),
                is_healthy || disk.health == DiskHealth::Degraded,
            ]
        });
        let copies_working = (copies.iter())
            .map(|copy| matches!(copy.condition, Condition::Good | Condition::Rebuilding));
        // Without a state directory changes are kept in memory, and a restart would lose them.
        let state = match daemon.store.unwritten() {
            0 => Status::of(copies_working).min(Status::Degraded),
            _ => Status::Degraded,
        };
        let troubles = daemon.role.master().map(|master| master.group().troubles());
        let raft_log = troubles.unwrap_or_default();
        let log = Status::of(raft_log.iter().map(|_| false)).min(Status::Degraded);
        let status = Status::of(disks_working).max(state).max(log);

        let spell = |roots: &[PathBuf]| {
            roots
                .iter()
                .map(|root| root.display().to_string())
                .collect()
        };
        let disks = disks.into_iter().map(|disk| Disk {
            roots: spell(&disk.roots),
            failed_roots: spell(&disk.failed_roots),
            unreadable: spell(&disk.unreadable),
            condition: match disk.health {
                DiskHealth::Healthy => "healthy",
                DiskHealth::Degraded => "degraded",
                DiskHealth::Hung => "hung",
                _ => "failed",
            },
            queued: disk.queued,
            name: disk.name,
        });
        let state = copies.into_iter().map(|copy| {
            let (condition, error) = match copy.condition {
                Condition::Good => ("good", None),
                Condition::Rebuilding => ("rebuilding", None),
                Condition::Hung => ("hung", None),
                Condition::Failed(cause) => ("failed", Some(cause)),
            };
            let directory = copy.directory.display().to_string();
            StateCopy {
                directory,
                condition,
                error,
                damage: copy.damage,
            }
        });
        Self {
            status,
            disks: disks.collect(),
            state: state.collect(),
            raft_log,
        }
    }
}

impl Status {
    fn of(mut working: impl Iterator<Item = bool> + Clone) -> Self {
        if working.clone().all(|works| works) {
            Self::Ok
        } else if working.any(|works| works) {
            Self::Degraded
        } else {
            Self::Failed
        }
    }
}
