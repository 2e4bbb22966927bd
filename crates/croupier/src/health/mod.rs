//! The verdict behind `/health`, from what other threads last reported. It waits for no disk.

mod metrics;
mod readiness;

use std::cmp::Reverse;
use std::path::PathBuf;

use croupier_ess::DiskHealth;
use croupier_state::{Condition, Store};
use serde::Serialize;

pub use self::readiness::Readiness;
use crate::problems::{self, Problem, Status};
use crate::role::Role;

#[derive(Serialize)]
pub struct Health {
    pub status: Status,
    /// The worst first.
    pub problems: Vec<Problem>,
    disks: Vec<Disk>,
    state: Vec<StateCopy>,
}

#[derive(Serialize)]
struct Disk {
    name: String,
    roots: Vec<String>,
    failed_roots: Vec<String>,
    unreadable: Vec<String>,
    condition: &'static str,
    queued: usize,
    used_bytes: Option<u64>,
    free_bytes: Option<u64>,
}

#[derive(Serialize)]
struct StateCopy {
    directory: String,
    condition: &'static str,
    error: Option<String>,
    damage: Option<String>,
}

impl Health {
    pub fn of(role: &dyn Role, state: &Store) -> Self {
        let (disks, copies) = (role.disks(), state.copies());
        let mut problems = role.problems();
        let remote = role.remote_store();
        problems.extend(remote.and_then(|store| problems::of_remote_store(store)));
        problems.extend(problems::of_disks(&disks));
        problems.extend(problems::of_state(&copies, state.unwritten()));
        problems.sort_by_key(|problem| Reverse(problem.status));
        let status = problems.first().map_or(Status::Ok, |worst| worst.status);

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
            used_bytes: disk.used_bytes,
            free_bytes: disk.free_bytes,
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
            problems,
            disks: disks.collect(),
            state: state.collect(),
        }
    }
}
