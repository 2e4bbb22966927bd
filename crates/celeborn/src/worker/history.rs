//! What a shuffle's drivers have reserved, which tells one run's files from the next one's.

use croupier_base::budget::Lease;

use super::storage::{FileName, FileNames};

pub(super) struct ReservationHistory {
    /// Since the worker started.
    reserved: FileNames,
    /// Those of them that took no pushes, being an earlier run's.
    retired: FileNames,
    /// Those of them that are certain to be of the run that reserved last.
    own: FileNames,
    /// The last commit showed every map ended at its first attempt.
    has_ended_cleanly: bool,
    lease: Lease,
}

impl ReservationHistory {
    pub fn new(lease: Lease) -> Self {
        Self {
            reserved: FileNames::default(),
            retired: FileNames::default(),
            own: FileNames::default(),
            has_ended_cleanly: false,
            lease,
        }
    }

    /// Each name comes with whether it is retired.
    pub fn note_reserved(&mut self, names: impl Iterator<Item = (FileName, bool)>) {
        for (name, is_retired) in names {
            self.reserved.insert(name);
            self.own.insert(name);
            if is_retired {
                self.retired.insert(name);
            }
        }
        let sets = [&self.reserved, &self.retired, &self.own];
        self.lease.settle(sets.map(FileNames::bytes).iter().sum());
    }

    /// `attempts` has each map's winning attempt, or -1 while it runs.
    pub fn note_commit(&mut self, attempts: &[i32]) {
        self.has_ended_cleanly = attempts.iter().all(|&attempt| attempt == 0);
    }

    /// What was reserved so far may be another run's than what follows.
    pub fn disown(&mut self) {
        self.own = FileNames::default();
    }

    pub fn is_own(&self, name: FileName) -> bool {
        self.own.contains(name)
    }

    /// The names that its executors may push to after it has gone.
    pub fn names_to_retire(&self, has_open_slots: bool) -> FileNames {
        match (has_open_slots, self.has_ended_cleanly) {
            // Also the committed ones: an executor learns of a split only at its next push.
            (true, _) => self.reserved.clone(),
            // A map's lost attempt may wake up. Renewing the retired names too would drive up the
            // epochs of a job that repeats, without end.
            (false, false) => self.reserved.without(&self.retired),
            // A forward that its primary has given up may still be on its way.
            (false, true) => self.reserved.without(&self.retired).replicas(),
        }
    }
}
