//! Whether a reservation continues the shuffle that has its key, or begins another run's.
//!
//! Application ids are reused, and then so are shuffle keys and the names of files. Croupier's
//! master numbers each use of a key. Under Celeborn's, or while no master answers, the worker goes
//! by the driver and by what it reserves.

use croupier_base::planted::Bug;

use super::files::Files;
use super::shuffles::Shuffle;
use super::storage::{FileName, Owner};
use crate::security::{Caller, are_rivals};

/// A reservation, as far as it shows whose it is.
pub(super) struct Claim<'a> {
    pub owner: Owner,
    pub caller: &'a Caller,
    /// The master has said that this driver holds the application's id.
    pub is_confirmed: bool,
    pub names: &'a [FileName],
}

pub(super) enum Verdict {
    Continues,
    /// The same driver has connected again, or a new one has its address. The holder's files stay,
    /// but are not handed to this connection.
    MayContinue,
    Replaces,
    /// The other run may be alive.
    Conflicts,
}

impl Claim<'_> {
    pub fn judge(&self, holder: &Shuffle) -> Verdict {
        let (new, old) = (&self.owner, &holder.owner);
        let connection = holder.connection.lock().clone();
        let as_newcomer = match connection.is_open() && !self.is_confirmed {
            true => Verdict::Conflicts,
            false => Verdict::Replaces,
        };
        if Bug::ReusedId.is_planted() {
            Verdict::Continues
        } else if new.placement != 0 && old.placement != 0 {
            match are_one_run(new, old) {
                true => Verdict::Continues,
                false => Verdict::Replaces,
            }
        } else if are_rivals(&new.driver, &old.driver) {
            as_newcomer
        } else if new.driver.is_empty() {
            Verdict::Continues
        } else if connection.is_of(self.caller) {
            match self.names_any(holder, |files, name| !files.history.is_own(name)) {
                true => Verdict::Conflicts,
                false => Verdict::Continues,
            }
        } else if self.restarts(holder) {
            as_newcomer
        } else if self.names_any(holder, |_, _| true) {
            // A new run's revive, or the old one's repeat of a request whose answer was lost.
            Verdict::Conflicts
        } else {
            Verdict::MayContinue
        }
    }

    /// Whether it names a file that the holder has, and for which `test` holds.
    fn names_any(&self, holder: &Shuffle, test: impl Fn(&Files, FileName) -> bool) -> bool {
        let files = holder.files.read();
        (self.names.iter()).any(|&name| files.contains(name) && test(&files, name))
    }

    /// A driver reserves each first epoch once, and all of them before any push. One that does
    /// otherwise is a new process at the address of the old. Flink's also reserves one for each later
    /// attempt of a task.
    fn restarts(&self, holder: &Shuffle) -> bool {
        let files = holder.files.read();
        let mut first = self.names.iter().filter(|name| name.epoch == 0);
        let is_late = files.were_used() && !holder.owner.has_map_partitions;
        first.any(|&name| files.contains(name) || is_late)
    }
}

/// One use of a shuffle's key on this worker.
pub(crate) struct KeyUse {
    pub driver: String,
    pub placement: u64,
    pub generation: u64,
    /// The worker has seen the earlier use end.
    pub is_successor: bool,
}

impl KeyUse {
    pub(super) fn new(owner: &Owner, generation: u64) -> Self {
        Self {
            driver: owner.driver.clone(),
            placement: owner.placement,
            generation,
            is_successor: owner.is_successor,
        }
    }

    /// Whether `other` is over, since this one has come. An earlier generation proves nothing by
    /// itself: its disk may have been away.
    pub fn follows(&self, other: &Self) -> bool {
        self.generation > other.generation && (self.is_successor || self.differs_from(other))
    }

    /// Whether the files of `other` must not be served beside this one's.
    pub(super) fn excludes(&self, other: &Self) -> bool {
        self.follows(other) || self.differs_from(other)
    }

    fn differs_from(&self, other: &Self) -> bool {
        differ([self, other].map(|one| (one.driver.as_str(), one.placement)))
    }
}

/// Whether nothing that is known of two owners of a key tells them apart.
fn are_one_run(one: &Owner, other: &Owner) -> bool {
    !differ([one, other].map(|owner| (owner.driver.as_str(), owner.placement)))
}

fn differ([(driver, placement), other]: [(&str, u64); 2]) -> bool {
    are_rivals(driver, other.0) || (placement != 0 && other.1 != 0 && placement != other.1)
}
