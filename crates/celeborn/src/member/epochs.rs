//! How many epochs each run has reserved here, kept across a restart.
//!
//! A restart forgets the names of open slots, while a dead driver's executors may still push to
//! them. So all names in those epochs are retired for the other runs of that application id.

use std::sync::Arc;

use croupier_state::{Commit, Store};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::identity::RunRecord;
use super::run_records::RunRecords;
use crate::worker::ShuffleStatus;

const PREFIX: &str = "worker/run/";

pub(super) struct Epochs(Mutex<RunRecords<RunRecord>>);

/// Why the worker may have had another run's files under an application's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum PriorUse {
    None,
    /// The id had slots before the worker started, so which of its shuffles ended is forgotten.
    Restart,
    /// It has had slots under another driver.
    Rival,
}

impl Epochs {
    pub fn recall(store: Arc<Store>, now: Instant) -> Self {
        Self(RunRecords::recall(store, PREFIX, now).into())
    }

    /// How many of the first epochs are retired for this driver.
    pub fn retired(&self, application: &str, driver: &str) -> u32 {
        let (runs, start) = (self.0.lock(), name(application, ""));
        let forgotten = runs.under(&start).filter_map(|run| run.recalled.as_ref());
        let others = forgotten.filter(|run| run.application == application && run.driver != driver);
        others.map(|run| run.epochs).max().unwrap_or(0)
    }

    pub fn past(&self, application: &str, driver: &str) -> PriorUse {
        let (runs, start) = (self.0.lock(), name(application, ""));
        let own = runs
            .under(&start)
            .filter(|run| run.record.application == application);
        let pasts = own.map(|run| match run.recalled {
            _ if run.record.driver != driver => PriorUse::Rival,
            Some(_) => PriorUse::Restart,
            None => PriorUse::None,
        });
        pasts.max().unwrap_or(PriorUse::None)
    }

    /// The reservation is answered only after the commit, if there is one.
    pub fn note(
        &self,
        application: &str,
        driver: &str,
        epochs: u32,
        now: Instant,
    ) -> Option<Commit> {
        let (mut runs, name) = (self.0.lock(), name(application, driver));
        if (runs.touch(&name, now)).is_some_and(|run| epochs <= run.epochs && run.epochs > 0) {
            return None;
        }
        let record = RunRecord {
            application: application.to_owned(),
            driver: driver.to_owned(),
            epochs,
        };
        Some(runs.put(name, record, now))
    }

    /// Forgets the runs that have had no shuffle here for as long as names stay retired.
    pub fn sweep(&self, held: &[ShuffleStatus], now: Instant) {
        let mut runs = self.0.lock();
        for shuffle in held {
            runs.touch(&name(&shuffle.key.app_id, &shuffle.driver), now);
        }
        runs.sweep(now);
    }
}

fn name(application: &str, driver: &str) -> String {
    format!("{application}/{driver}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::worker::RETIREMENT;

    #[test]
    fn epochs_from_before_a_restart_are_retired_for_other_drivers_and_not_for_ever() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(&[dir.path().to_owned()], Default::default()).unwrap();
        let (store, now) = (Arc::new(store), Instant::now());
        let before = Epochs::recall(store.clone(), now);
        assert!(before.note("app", "a:1", 3, now).is_some());
        assert!(before.note("app", "a:1", 2, now).is_none());
        assert_eq!(before.retired("app", "a:2"), 0);
        assert_eq!(before.past("app", "a:2"), PriorUse::Rival);
        assert_eq!(before.past("app", "a:1"), PriorUse::None);

        let after = Epochs::recall(store.clone(), now);
        after.sweep(&[], now + RETIREMENT / 2);
        assert_eq!(after.retired("app", "a:2"), 3);
        assert_eq!(after.retired("app", "a:1"), 0);
        assert_eq!(after.retired("ap", "a:2"), 0);
        assert_eq!(after.past("app", "a:1"), PriorUse::Restart);
        assert_eq!(after.past("ap", "a:1"), PriorUse::None);
        after.sweep(&[], now + RETIREMENT);
        assert_eq!(after.retired("app", "a:2"), 0);
        assert_eq!(Epochs::recall(store, now).retired("app", "a:2"), 0);
    }
}
