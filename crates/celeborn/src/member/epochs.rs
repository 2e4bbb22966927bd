//! How many epochs each run has reserved here, kept across a restart.
//!
//! A restart forgets the names of open slots, while a dead driver's executors may still push to
//! them. So all names in those epochs are retired for the other runs of that application id.

use std::collections::BTreeMap;
use std::sync::Arc;

use croupier_state::{Batch, Commit, Store};
use parking_lot::Mutex;
use prost::Message;
use tokio::time::Instant;

use super::identity::RunRecord;
use crate::worker::{RETIREMENT, ShuffleStatus};

const PREFIX: &str = "worker/run/";
/// Beyond it, the run that has been idle for longest is forgotten.
const MAX_RUNS: usize = 1 << 14;

/// An application's id and its driver.
type RunId = (String, String);

pub(super) struct Epochs {
    store: Arc<Store>,
    runs: Mutex<BTreeMap<RunId, Run>>,
}

struct Run {
    epochs: u32,
    /// Those from before the worker started.
    forgotten_epochs: u32,
    last_active: Instant,
}

impl Epochs {
    pub fn recall(store: Arc<Store>, now: Instant) -> Self {
        let mut runs = BTreeMap::new();
        store.scan(PREFIX.as_bytes(), |_, value| {
            if let Ok(record) = RunRecord::decode(value) {
                let run = Run::new(record.epochs, now);
                runs.insert((record.application, record.driver), run);
            }
        });
        let runs = runs.into();
        Self { store, runs }
    }

    /// How many of the first epochs are retired for this driver.
    pub fn retired(&self, application: &str, driver: &str) -> u32 {
        let runs = self.runs.lock();
        let from_first = runs.range((application.to_owned(), String::new())..);
        let of_application = from_first.take_while(|((id, _), _)| id == application);
        let others = of_application.filter(|((_, other), _)| other != driver);
        (others.map(|(_, run)| run.forgotten_epochs).max()).unwrap_or(0)
    }

    /// The reservation is answered only after the commit, if there is one.
    pub fn note(
        &self,
        application: &str,
        driver: &str,
        epochs: u32,
        now: Instant,
    ) -> Option<Commit> {
        let id = (application.to_owned(), driver.to_owned());
        let (mut runs, mut batch) = (self.runs.lock(), Batch::default());
        if runs.len() >= MAX_RUNS && !runs.contains_key(&id) {
            let idlest = runs.iter().min_by_key(|(_, run)| run.last_active);
            let idlest = idlest.map(|(id, _)| id.clone())?;
            runs.remove(&idlest);
            batch.remove(key(&idlest).as_bytes());
        }
        let key = key(&id);
        let run = runs.entry(id).or_insert(Run::new(0, now));
        run.last_active = now;
        if epochs <= run.epochs && run.epochs > 0 {
            return None;
        }
        run.epochs = epochs;
        let record = RunRecord {
            application: application.to_owned(),
            driver: driver.to_owned(),
            epochs,
        };
        batch.put(key.as_bytes(), &record.encode_to_vec());
        Some(self.store.commit(batch))
    }

    /// Forgets the runs that have had no shuffle here for as long as names stay retired.
    pub fn sweep(&self, held: &[ShuffleStatus], now: Instant) {
        let mut runs = self.runs.lock();
        for shuffle in held {
            let id = (shuffle.key.app_id.clone(), shuffle.driver.clone());
            runs.entry(id).and_modify(|run| run.last_active = now);
        }
        let mut batch = None::<Batch>;
        for (id, _) in runs.extract_if(.., |_, run| run.last_active + RETIREMENT <= now) {
            batch.get_or_insert_default().remove(key(&id).as_bytes());
        }
        drop(batch.map(|batch| self.store.commit(batch)));
    }
}

impl Run {
    fn new(epochs: u32, now: Instant) -> Self {
        Self {
            epochs,
            forgotten_epochs: epochs,
            last_active: now,
        }
    }
}

fn key((application, driver): &RunId) -> String {
    format!("{PREFIX}{application}/{driver}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn epochs_from_before_a_restart_are_retired_for_other_drivers_and_not_for_ever() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(&[dir.path().to_owned()], Default::default()).unwrap();
        let (store, now) = (Arc::new(store), Instant::now());
        let before = Epochs::recall(store.clone(), now);
        assert!(before.note("app", "a:1", 3, now).is_some());
        assert!(before.note("app", "a:1", 2, now).is_none());
        assert_eq!(before.retired("app", "a:2"), 0);

        let after = Epochs::recall(store.clone(), now);
        after.sweep(&[], now + RETIREMENT / 2);
        assert_eq!(after.retired("app", "a:2"), 3);
        assert_eq!(after.retired("app", "a:1"), 0);
        assert_eq!(after.retired("ap", "a:2"), 0);
        after.sweep(&[], now + RETIREMENT);
        assert_eq!(after.retired("app", "a:2"), 0);
        assert_eq!(Epochs::recall(store, now).retired("app", "a:2"), 0);
    }
}
