//! Directories on a disk that should be mounted, and is not.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{await_condition, is_failed, is_good, listing, patient, put, two_directories};
use crate::storage::local::LocalStorage;
use crate::{OpenError, Store};

fn open(root: &Path, unmounted: &Path, dirs: &[PathBuf]) -> Result<Store, OpenError> {
    let fstab = root.join("fstab");
    fs::write(&fstab, format!("disk {} xfs\n", unmounted.display())).unwrap();
    let storage = LocalStorage {
        control_group: None,
        fstab: Some(fstab),
    };
    Store::open_on(Arc::new(storage), dirs, patient())
}

#[test]
fn a_lone_directory_on_it_is_no_first_start() {
    let (root, [disk, _]) = two_directories();
    let dirs = [disk.join("state")];
    let refusal = open(root.path(), &disk, &dirs).unwrap_err().to_string();
    assert!(refusal.contains("is not mounted"), "{refusal}");
    assert!(!dirs[0].exists());

    // An entry that is out of date must not keep a service from the state that it has.
    put(&Store::open(&dirs, patient()).unwrap(), "a", "1")
        .wait()
        .unwrap();
    assert_eq!(listing(&open(root.path(), &disk, &dirs).unwrap()), "a=1");
}

#[test]
fn beside_a_good_copy_it_is_left_alone_until_it_is_back() {
    let (root, dirs) = two_directories();
    put(&Store::open(&dirs, patient()).unwrap(), "a", "1")
        .wait()
        .unwrap();
    let away = root.path().join("away");
    fs::rename(&dirs[0], &away).unwrap();
    let store = open(root.path(), &dirs[0], &dirs).unwrap();
    await_condition(&store, 0, is_failed);
    assert_eq!(listing(&store), "a=1");
    fs::rename(&away, &dirs[0]).unwrap();
    await_condition(&store, 0, is_good);
}
