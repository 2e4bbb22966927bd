//! The master's rules, with the time passed in.

mod expiry;
mod names;
mod placement;
mod readiness;
mod standing;
mod usage;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use croupier_base::settings::Settings;

use super::records::{Journal, StoredRecords};
use crate::protocol::{StorageType, WorkerId, pb};

const KEY: [u8; 32] = [7; 32];
const TIMEOUT: Duration = Duration::from_secs(300);
const MOMENT: Duration = Duration::from_millis(1);

/// A journal, and the records that its changes add up to.
struct State {
    journal: Journal,
    records: RefCell<BTreeMap<String, Vec<u8>>>,
}

impl State {
    fn new() -> Self {
        Self {
            journal: Journal::new(KEY),
            records: RefCell::default(),
        }
    }

    fn stored(&self) -> StoredRecords {
        let (mut records, mut stored) = (self.records.borrow_mut(), StoredRecords::default());
        for change in self.journal.take() {
            match change.value {
                Some(value) => records.insert(change.key, value),
                None => records.remove(&change.key),
            };
        }
        (records.iter()).for_each(|(key, value)| stored.read(key, value, &KEY));
        stored
    }
}

fn worker(host: &str, port: i32) -> WorkerId {
    WorkerId::new(host, [port; 4]).unwrap()
}

fn disk(free_gib: i64) -> pb::DiskInfo {
    pb::DiskInfo {
        mount_point: "/data".to_owned(),
        usable_space: free_gib << 30,
        storage_type: StorageType::Hdd.into(),
        ..Default::default()
    }
}

#[test]
fn no_length_of_idleness_closes_a_connection_but_a_dead_peer_is_probed_for() {
    let (options, _) = super::ports::options(&Settings::new()).unwrap();
    assert!(options.idle_timeout.is_zero() && options.keep_alive);
}
