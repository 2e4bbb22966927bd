//! Files that were cut, changed or deleted while the store was closed.

use std::fs;
use std::path::{Path, PathBuf};

use croupier_base::checksum::crc32c;

use super::{listing, patient, put, remove, two_directories};
use crate::{OpenError, Options, Store, read_control_key};

const FILLED: &str = "one=1 three=3";

/// Returns the storage key, and the first log's size after each commit.
fn fill(directories: &[PathBuf]) -> ([u8; 32], Vec<usize>) {
    let mut sizes = Vec::new();
    let store = Store::open(directories, patient()).unwrap();
    for (key, value) in [("one", "1"), ("two", "2"), ("three", "3")] {
        put(&store, key, value).wait().unwrap();
        sizes.push(fs::read(directories[0].join("state.log")).unwrap().len());
    }
    remove(&store, "two").wait().unwrap();
    (*store.storage_key(), sizes)
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[track_caller]
fn refusal(directories: &[PathBuf]) -> String {
    let error = Store::open(directories, patient()).unwrap_err();
    assert!(matches!(error, OpenError::NoGoodCopy(_)), "{error}");
    let text = error.to_string();
    assert!(text.contains("--start-empty") && !text.contains('\n'));
    assert!(text.contains(directories[0].to_str().unwrap()));
    text
}

fn starting_empty() -> Options {
    Options {
        start_empty: true,
        ..patient()
    }
}

#[test]
fn every_truncation_and_every_flipped_byte_stops_a_lone_copy() {
    let (_root, [a, _]) = two_directories();
    let (log, directories) = (a.join("state.log"), [a]);
    let (_, boundaries) = fill(&directories);
    let original = fs::read(&log).unwrap();
    assert!(boundaries.iter().all(|&size| size < original.len()));
    for at in 0..original.len() {
        fs::write(&log, &original[..at]).unwrap();
        assert!(refusal(&directories).contains("truncated"));
        let mut flipped = original.clone();
        flipped[at] ^= 1 << (at % 8);
        fs::write(&log, &flipped).unwrap();
        assert!(refusal(&directories).contains("corrupt"));
        assert_eq!(
            fs::read(&log).unwrap(),
            flipped,
            "a refusal changes nothing"
        );
    }
}

#[test]
fn a_torn_tail_is_dropped_without_complaint() {
    let (_root, [a, _]) = two_directories();
    let directories = [a];
    fill(&directories);
    edit(&directories[0].join("state.log"), |log| {
        log.extend([0xA5; 700])
    });
    let store = Store::open(&directories, patient()).unwrap();
    assert_eq!(store.copies()[0].damage, None);
    put(&store, "z", "26").wait().unwrap();
    drop(store);
    let store = Store::open(&directories, patient()).unwrap();
    assert_eq!(listing(&store), format!("{FILLED} z=26"));
}

#[test]
fn each_kind_of_damage_is_reported_and_rebuilt_from_the_other_copy() {
    type Harm = fn(&Path);
    let cut: Harm = |file| edit(file, |bytes| bytes.truncate(bytes.len() - 1));
    let flip: Harm = |file| edit(file, |bytes| *bytes.last_mut().unwrap() ^= 4);
    let delete: Harm = |file| fs::remove_file(file).unwrap();
    for name in ["state.log", "storage.key", "control.key"] {
        for (index, harm) in [cut, flip, delete].into_iter().enumerate() {
            let (_root, directories) = two_directories();
            let (storage_key, _) = fill(&directories);
            let control_key = read_control_key(&directories[0]).unwrap();
            let harmed = &directories[index % 2];
            harm(&harmed.join(name));
            let evidence = fs::read(harmed.join(name)).ok();

            let store = Store::open(&directories, patient()).unwrap();
            assert_eq!(listing(&store), FILLED);
            let copies = store.copies();
            assert!(copies[index % 2].damage.as_ref().unwrap().contains(name));
            assert_eq!(copies[1 - index % 2].damage, None);
            assert_eq!(
                fs::read(harmed.join(format!("{name}.damaged"))).ok(),
                evidence
            );
            drop(store);

            let alone = Store::open(std::slice::from_ref(harmed), patient()).unwrap();
            assert_eq!(listing(&alone), FILLED);
            assert_eq!(alone.copies()[0].damage, None);
            assert_eq!(alone.storage_key(), &storage_key);
            assert_eq!(alone.control_key(), &control_key);
        }
    }
}

#[test]
fn state_and_keys_survive_the_loss_of_each_directory_in_turn() {
    let (_root, directories) = two_directories();
    let (storage_key, _) = fill(&directories);
    for lost in &directories {
        fs::remove_dir_all(lost).unwrap();
        let store = Store::open(&directories, patient()).unwrap();
        assert_eq!(listing(&store), FILLED);
        assert_eq!(store.storage_key(), &storage_key);
        assert!(store.copies().iter().any(|copy| copy.damage.is_some()));
    }
}

#[test]
fn a_damaged_copy_beside_a_new_directory_is_no_good_copy() {
    for name in ["state.log", "storage.key"] {
        let (_root, directories) = two_directories();
        fill(&directories[..1]);
        fs::remove_file(directories[0].join(name)).unwrap();
        assert!(refusal(&directories).contains(&format!("{name} is missing")));

        let store = Store::open(&directories, starting_empty()).unwrap();
        assert_eq!(listing(&store), "");
        put(&store, "new", "1").wait().unwrap();
        drop(store);
        assert!(name == "state.log" || directories[0].join("state.log.damaged").exists());
        assert_eq!(
            listing(&Store::open(&directories, patient()).unwrap()),
            "new=1"
        );
    }
}

#[test]
fn starting_empty_does_not_discard_a_good_copy() {
    let (_root, directories) = two_directories();
    fill(&directories);
    edit(&directories[0].join("state.log"), Vec::clear);
    assert_eq!(
        listing(&Store::open(&directories, starting_empty()).unwrap()),
        FILLED
    );
}

#[test]
fn a_control_key_deleted_everywhere_is_replaced() {
    let (_root, directories) = two_directories();
    fill(&directories);
    let old = read_control_key(&directories[0]).unwrap();
    for directory in &directories {
        fs::remove_file(directory.join("control.key")).unwrap();
    }
    let store = Store::open(&directories, patient()).unwrap();
    assert_eq!(listing(&store), FILLED);
    assert_ne!(store.control_key(), &old);
    assert_eq!(
        store.control_key(),
        &read_control_key(&directories[1]).unwrap()
    );
}

#[test]
fn a_newer_format_is_refused_and_left_alone_whatever_else_is_there() {
    let (_root, directories) = two_directories();
    fill(&directories);
    let log = directories[1].join("state.log");
    edit(&log, |bytes| {
        bytes[8] = 2;
        let checksum = crc32c(&bytes[..12]);
        bytes[12..16].copy_from_slice(&checksum.to_le_bytes());
    });
    let newer = fs::read(&log).unwrap();
    let error = Store::open(&directories, starting_empty()).unwrap_err();
    assert!(
        matches!(&error, OpenError::NewerFormat { directory, version: 2 }
        if *directory == directories[1])
    );
    assert_eq!(fs::read(&log).unwrap(), newer);
}
