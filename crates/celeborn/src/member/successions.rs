//! Which use of a shuffle's key came last, kept across a restart.
//!
//! A power cut can undo the deletion of an earlier run's files, and lose those of the run that
//! followed. So can an absent disk. Without this record, the later run would read the earlier one's.

use std::sync::Arc;

use croupier_state::{Commit, Store};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::identity::ShuffleRecord;
use super::run_records::RunRecords;
use crate::worker::{DataPlane, KeyUse, ShuffleStatus};

const PREFIX: &str = "worker/shuffle/";

pub(super) struct Successions(Mutex<RunRecords<ShuffleRecord>>);

impl Successions {
    /// Deletes what `data` has found of earlier uses.
    pub fn recall(store: Arc<Store>, data: &DataPlane, now: Instant) -> Self {
        let kept = RunRecords::<ShuffleRecord>::recall(store, PREFIX, now);
        for entry in kept.under("") {
            data.discard_before(&entry.record.shuffle_key, &latest_use(&entry.record));
        }
        Self(kept.into())
    }

    /// The reservation is answered only after the commit, if there is one.
    pub fn note(&self, shuffle_key: String, new: KeyUse, now: Instant) -> Option<Commit> {
        let mut kept = self.0.lock();
        if (kept.touch(&shuffle_key, now)).is_some_and(|old| !new.follows(&latest_use(old))) {
            return None;
        }
        let record = ShuffleRecord {
            shuffle_key: shuffle_key.clone(),
            driver: new.driver,
            placement: new.placement,
            generation: new.generation,
            is_successor: new.is_successor,
        };
        Some(kept.put(shuffle_key, record, now))
    }

    pub fn sweep(&self, held: &[ShuffleStatus], now: Instant) {
        let mut kept = self.0.lock();
        for shuffle in held {
            kept.touch(&shuffle.key.to_string(), now);
        }
        kept.sweep(now);
    }
}

fn latest_use(record: &ShuffleRecord) -> KeyUse {
    KeyUse {
        driver: record.driver.clone(),
        placement: record.placement,
        generation: record.generation,
        is_successor: record.is_successor,
    }
}
