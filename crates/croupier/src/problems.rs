//! What can be wrong with a daemon, each with a word for programs and a sentence for people.

use std::time::Duration;

use croupier_celeborn::master::{Master, Standing};
use croupier_celeborn::member::Member;
use croupier_celeborn::protocol::pb::Census;
use croupier_ess::{DiskHealth, DiskStatus};
use croupier_state::{Condition, CopyStatus};
use croupier_storage::remote::{Operation, RemoteStore};
use serde::Serialize;

pub const DISKS_FULL: &str = "disks_full";
/// A store that throttles fails single requests all the time.
const STORE_FAILING_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Something is out of service, and a restart would only hurt the rest.
    Degraded,
    /// No disk can be read.
    Failed,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Degraded => "degraded",
            Self::Failed => "failed",
        }
    }
}

#[derive(Serialize)]
pub struct Problem {
    pub state: &'static str,
    pub reason: String,
    /// What it makes of the daemon's health.
    #[serde(skip)]
    pub status: Status,
}

impl Problem {
    fn new(state: &'static str, reason: impl Into<String>) -> Self {
        let (reason, status) = (reason.into(), Status::Degraded);
        Self {
            state,
            reason,
            status,
        }
    }

    fn making(self, status: Status) -> Self {
        Self { status, ..self }
    }
}

pub fn of_disks(disks: &[DiskStatus]) -> Vec<Problem> {
    let mut problems = Vec::new();
    let works =
        |disk: &&DiskStatus| matches!(disk.health, DiskHealth::Healthy | DiskHealth::Degraded);
    let is_full = |disk: &DiskStatus| disk.free_bytes == Some(0);
    let working = Vec::from_iter(disks.iter().filter(works));
    let all_are_full = !working.is_empty() && working.iter().all(|disk| is_full(disk));
    if working.is_empty() && !disks.is_empty() {
        problems.push(Problem::new("no_disk", "No disk can be read.").making(Status::Failed));
    } else if all_are_full {
        let reason = "Every disk is full, so no new data is taken.";
        problems.push(Problem::new(DISKS_FULL, reason));
    }
    for disk in disks {
        let name = &disk.name;
        problems.extend(match (disk.health, disk.failed_roots.first()) {
            (DiskHealth::Healthy, _) => (is_full(disk) && !all_are_full)
                .then(|| Problem::new("disk_full", format!("The disk of {name} is full."))),
            (DiskHealth::Hung, _) => {
                let reason = format!("The disk of {name} does not answer.");
                Some(Problem::new("disk_hung", reason))
            }
            (DiskHealth::Degraded, Some(root)) => {
                let reason = format!("The directory {} cannot be used.", root.display());
                Some(Problem::new("disk_failed", reason))
            }
            _ => Some(Problem::new(
                "disk_failed",
                format!("The disk of {name} has failed."),
            )),
        });
        problems.extend(disk.unreadable.first().map(|path| {
            let reason = format!("The daemon's user may not read {}.", path.display());
            Problem::new("unreadable", reason)
        }));
    }
    problems
}

/// `unwritten` counts the changes that are only in memory.
pub fn of_state(copies: &[CopyStatus], unwritten: u64) -> Vec<Problem> {
    let mut problems = Vec::new();
    if unwritten > 0 {
        let reason = "Some changes are in no state directory yet, and a restart would lose them.";
        problems.push(Problem::new("state_unwritten", reason));
    }
    for copy in copies {
        let directory = copy.directory.display();
        let cause = match &copy.condition {
            Condition::Good | Condition::Rebuilding => None,
            Condition::Hung => Some("it does not answer"),
            Condition::Failed(cause) => Some(cause.as_str()),
        };
        problems.extend(cause.map(|cause| {
            let reason = format!("The state directory {directory} cannot be written: {cause}.");
            Problem::new("state_unwritable", reason)
        }));
        // The copy is rebuilt by itself, but its disk deserves a look.
        problems.extend(copy.damage.as_ref().map(|damage| {
            let reason = format!("The state in {directory} was found damaged: {damage}.");
            Problem::new("state_damaged", reason).making(Status::Ok)
        }));
    }
    problems
}

pub fn of_remote_store(store: &RemoteStore) -> Option<Problem> {
    let failing = Operation::ALL.into_iter().filter_map(|operation| {
        let trouble = store.trouble(operation)?;
        (trouble.since.elapsed() >= STORE_FAILING_AFTER).then(|| (operation.name(), trouble.cause))
    });
    let (verbs, causes): (Vec<_>, Vec<_>) = failing.unzip();
    let (verbs, location, cause) = (verbs.join(", "), store.location(), causes.first()?);
    let reason = format!("Requests to {location} fail ({verbs}): {cause}.");
    Some(Problem::new("store_failing", reason))
}

pub fn of_worker(member: &Member) -> Vec<Problem> {
    let state = match member.data().is_superseded() {
        true => "superseded",
        false => "no_master",
    };
    let absence = (member.absence()).map(|absence| Problem::new(state, sentence(absence)));
    let waiting = member.data().is_waiting_for_store().then(|| {
        let reason = "It has yet to find its files in the remote store, so requests wait.";
        Problem::new("waiting_for_store", reason)
    });
    let standing = match member.standing() {
        Standing::Available => None,
        Standing::Stopping => Some(("stopping", "It is stopping, and takes no new data.")),
        Standing::Idle => Some((
            "drained",
            "It holds nothing, and takes no new data until the drain is cancelled.",
        )),
        _ => Some((
            "draining",
            "It serves what it holds, and takes no new data until the drain is cancelled.",
        )),
    };
    let standing = standing.map(|(state, reason)| Problem::new(state, reason));
    [absence, waiting, standing].into_iter().flatten().collect()
}

pub fn of_master(master: &Master) -> Vec<Problem> {
    let (mut problems, figures) = (Vec::new(), master.group().figures());
    if !figures.has_leader {
        let reason = "It is in touch with no leader, so it can place no shuffle.";
        problems.push(Problem::new("no_leader", reason));
    }
    let census = master.census().filter(|_| figures.has_leader);
    problems.extend(census.into_iter().flat_map(of_cluster));
    let troubles = master.group().troubles().into_iter();
    problems.extend(troubles.map(|trouble| Problem::new("log_unwritable", sentence(trouble))));
    let file = master.file_problem();
    problems.extend(file.map(|problem| Problem::new("bad_dynamic_settings", sentence(problem))));
    if figures.unreachable > 0 {
        let reason = format!("Masters that do not answer: {}.", figures.unreachable);
        problems.push(Problem::new("masters_unreachable", reason));
    }
    problems
}

fn of_cluster(census: Census) -> impl Iterator<Item = Problem> {
    let Census {
        available,
        excluded,
        leaving,
        lost,
    } = census;
    let cause = match excluded + leaving + lost {
        0 => "No worker has registered".to_owned(),
        _ => {
            format!("No worker is available ({excluded} excluded, {leaving} leaving, {lost} lost)")
        }
    };
    let none = (available == 0).then(|| {
        let reason = format!("{cause}, so jobs fall back to Spark's own shuffle or fail.");
        Problem::new("no_available_worker", reason)
    });
    let lost = (lost > 0).then(|| {
        let reason = format!("Workers that are lost: {lost}. Start them again, or forget them.");
        Problem::new("workers_lost", reason)
    });
    none.into_iter().chain(lost)
}

fn sentence(mut clause: String) -> String {
    if let Some(first) = clause.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    clause + "."
}
