//! Tests of the whole store, on real directories and on simulated storage.

mod crash;
mod damage;
mod divergence;
mod faults;
mod files;
#[cfg(target_os = "linux")]
mod mounts;
mod unwritten;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::{Batch, Commit, Condition, Options, Store};

/// Only a test that is failing waits this long.
const FOREVER: Duration = Duration::from_secs(120);

/// Options under which no copy is given up because the machine is busy.
fn patient() -> Options {
    Options {
        start_patience: FOREVER,
        hung_after: FOREVER,
        commit_patience: FOREVER,
        retry_interval: Duration::from_millis(2),
        ..Options::default()
    }
}

fn put(store: &Store, key: &str, value: &str) -> Commit {
    let mut batch = Batch::default();
    batch.put(key.as_bytes(), value.as_bytes());
    store.commit_durably(batch)
}

fn remove(store: &Store, key: &str) -> Commit {
    let mut batch = Batch::default();
    batch.remove(key.as_bytes());
    store.commit_durably(batch)
}

fn contents(store: &Store) -> BTreeMap<String, String> {
    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    let mut contents = BTreeMap::new();
    store.scan(b"", |key, value| {
        contents.insert(text(key), text(value));
    });
    contents
}

/// The contents as `key=value key=value`.
fn listing(store: &Store) -> String {
    let pair = |(key, value)| format!("{key}={value}");
    Vec::from_iter(contents(store).into_iter().map(pair)).join(" ")
}

#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < FOREVER, "the condition never held");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[track_caller]
fn await_condition(store: &Store, index: usize, expected: impl Fn(&Condition) -> bool) {
    eventually(|| expected(&store.copies()[index].condition));
}

fn is_good(condition: &Condition) -> bool {
    *condition == Condition::Good
}

fn is_failed(condition: &Condition) -> bool {
    matches!(condition, Condition::Failed(_))
}

/// Two real directories that do not exist yet.
fn two_directories() -> (tempfile::TempDir, [PathBuf; 2]) {
    let root = tempfile::tempdir().unwrap();
    let directories = ["a", "b"].map(|name| root.path().join("disks").join(name));
    (root, directories)
}
