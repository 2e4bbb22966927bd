//! Copies that each missed a run.

use croupier_auth::sealed;

use super::{await_condition, contents, is_good, listing, patient, put, remove, two_directories};
use crate::simulated::Simulation;
use crate::table::KEPT_REMOVALS;
use crate::{Batch, Store};

fn run(simulation: &Simulation, disks: &[&str], work: impl FnOnce(&Store)) {
    let store = simulation.open(disks, patient()).unwrap();
    work(&store);
    store.commit(Batch::default()).wait().unwrap();
}

#[track_caller]
fn assert_every_copy_ends_with(simulation: &Simulation, expected: &str) {
    for disks in [&["a", "b"][..], &["a"], &["b"]] {
        assert_eq!(
            listing(&simulation.open(disks, patient()).unwrap()),
            expected
        );
    }
}

#[test]
fn both_sides_of_a_split_are_kept_and_the_later_change_to_a_key_wins() {
    for (first, second) in [("a", "b"), ("b", "a")] {
        let simulation = Simulation::default();
        run(&simulation, &["a", "b"], |store| {
            for key in ["kept", "gone1", "gone2", "both", "put-gone", "gone-put"] {
                put(store, key, "0");
            }
        });
        run(&simulation, &[first], |store| {
            for key in ["new1", "both", "put-gone"] {
                put(store, key, "1");
            }
            remove(store, "gone1");
            remove(store, "gone-put");
        });
        run(&simulation, &[second], |store| {
            for key in ["both", "gone-put", "new2"] {
                put(store, key, "2");
            }
            remove(store, "gone2");
            remove(store, "put-gone");
        });
        assert_every_copy_ends_with(&simulation, "both=2 gone-put=2 kept=0 new1=1 new2=2");
    }
}

#[test]
fn a_removal_holds_after_its_record_has_been_dropped() {
    let simulation = Simulation::default();
    run(&simulation, &["a", "b"], |store| {
        drop(put(store, "old", "0"))
    });
    run(&simulation, &["a"], |store| {
        remove(store, "old");
        for index in 0..2 * KEPT_REMOVALS {
            remove(store, &format!("other-{index}"));
        }
        let core = store.shared.core.lock();
        assert!(core.table.records().all(|record| record.key() != b"old"));
    });
    run(&simulation, &["b"], |store| drop(put(store, "new", "1")));
    assert_every_copy_ends_with(&simulation, "new=1");
}

#[test]
fn any_pattern_of_absences_ends_as_if_there_had_been_none() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..30 {
        let simulation = Simulation::default();
        let mut model = std::collections::BTreeMap::new();
        run(&simulation, &["a", "b", "c"], |_| {});
        for round in 0..10 {
            let mut disks = ["a", "b", "c"];
            random.shuffle(&mut disks);
            run(&simulation, &disks[..random.usize(1..3)], |store| {
                for _ in 0..3 {
                    let key = random.u8(..6).to_string();
                    if random.bool() {
                        put(store, &key, &round.to_string());
                        model.insert(key, round.to_string());
                    } else {
                        remove(store, &key);
                        model.remove(&key);
                    }
                }
            });
        }
        assert_eq!(
            contents(&simulation.open(&["a", "b", "c"], patient()).unwrap()),
            model
        );
    }
}

#[test]
fn unrelated_directories_are_merged_under_the_later_one_s_keys() {
    let simulation = Simulation::default();
    let mut later_key = [0; 32];
    run(&simulation, &["a"], |store| drop(put(store, "x", "1")));
    run(&simulation, &["b"], |store| {
        put(store, "y", "2");
        later_key = *store.storage_key();
    });
    run(&simulation, &["a", "b"], |store| {
        assert_eq!(store.storage_key(), &later_key);
        assert!(
            store.copies()[0]
                .damage
                .as_ref()
                .unwrap()
                .contains("another storage key")
        );
    });
    assert_every_copy_ends_with(&simulation, "x=1 y=2");
}

#[test]
fn secrets_outlive_the_storage_key_of_their_directory() {
    for is_late in [false, true] {
        let (root, dirs) = two_directories();
        for (dir, name) in dirs.iter().zip([b"a", b"b"]) {
            let store = Store::open(std::slice::from_ref(dir), patient()).unwrap();
            let mut batch = Batch::default();
            batch.put(
                name,
                &sealed::seal(store.storage_key(), name, name).unwrap(),
            );
            store.commit_durably(batch).wait().unwrap();
        }
        let (log, away) = (dirs[0].join("state.log"), root.path().join("away"));
        if is_late {
            // A link is refused, so the copy fails until the log is back.
            std::fs::rename(&log, &away).unwrap();
            std::os::unix::fs::symlink(&away, &log).unwrap();
        }
        let store = Store::open(&dirs, patient()).unwrap();
        if is_late {
            std::fs::rename(&away, &log).unwrap();
        }
        await_condition(&store, 0, is_good);
        drop(store);
        for dir in dirs {
            let (store, mut secrets) = (Store::open(&[dir], patient()).unwrap(), Vec::new());
            store.scan(b"", |key, value| {
                let secret = sealed::unseal(store.storage_key(), key, value).unwrap();
                secrets.extend_from_slice(secret.expose());
            });
            assert_eq!(secrets, b"ab");
        }
    }
}
