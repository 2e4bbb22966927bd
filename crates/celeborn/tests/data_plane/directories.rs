//! A storage directory that goes away under a running worker.

use std::fs;
use std::io::ErrorKind::PermissionDenied;

use croupier_base::settings::Settings;
use croupier_celeborn::protocol::pb::DiskStatus;
use croupier_celeborn::worker::DataPlane;
use croupier_disk::Op;

use crate::support::*;

const TWO_DIRECTORIES: (&str, &str) = ("celeborn.worker.storage.dirs", "DIR/a,DIR/b");
const FIRST_FAILED: [DiskStatus; 2] = [DiskStatus::ReadOrWriteFailure, DiskStatus::Healthy];

async fn until_statuses(worker: &Worker, expected: [DiskStatus; 2]) {
    let statuses = || {
        worker
            .data_plane
            .disks()
            .into_iter()
            .map(|disk| disk.status)
    };
    until(&format!("the directories are {expected:?}"), || {
        statuses().eq(expected.map(i32::from))
    })
    .await;
    worker.until_measured().await;
}

#[tokio::test]
async fn a_deleted_directory_fails_alone_and_is_made_again() {
    let worker = Worker::start(&[TWO_DIRECTORIES]);
    let (file, deleted) = (interleaved(2, 2, 10), worker.dir.path().join("a"));
    worker.reserve_on(0, 0).await;
    worker.reserve_on(1, 1).await;
    let refusing = worker.disk.fail(Op::Create, "/a/", PermissionDenied);
    fs::remove_dir_all(&deleted).unwrap();
    worker.reserve_on(0, 2).await;
    until_statuses(&worker, FIRST_FAILED).await;
    let failed = worker.data_plane.disk_statuses().remove(0).failed_roots;
    assert!(matches!(&failed[..], [root] if root.starts_with(&deleted)));
    for partition in [1, 2] {
        worker.store(0, partition, &file).await;
    }

    drop(refusing);
    until_statuses(&worker, [DiskStatus::Healthy; 2]).await;
    worker.store(0, 0, &file).await;
    assert!(worker.paths().iter().any(|path| path.starts_with(&deleted)));
    for name in ["0-0-0", "1-0-0", "2-0-0"] {
        assert_eq!(worker.read(name, WHOLE).await, file);
    }
    let second = DataPlane::open(&Settings::new(), &deleted, None);
    assert_says(second.err().unwrap(), "another worker is using");
}

#[tokio::test]
async fn a_directory_that_was_moved_is_waited_for_and_its_files_are_checked_on_its_return() {
    let worker = Worker::start(&[TWO_DIRECTORIES]);
    let file = interleaved(2, 2, 10);
    for partition in 0..2 {
        worker.reserve_on(0, partition).await;
        worker.store(0, partition, &file).await;
    }
    let [home, away] = ["a", "away"].map(|name| worker.dir.path().join(name));
    fs::rename(&home, &away).unwrap();
    until_statuses(&worker, FIRST_FAILED).await;
    worker.until_measured().await;
    assert!(!home.exists());

    worker.lose(&file[1]);
    fs::rename(&away, &home).unwrap();
    until_statuses(&worker, [DiskStatus::Healthy; 2]).await;
    let request = open_request(KEY, "0-0-0", WHOLE);
    let opened = worker
        .reader()
        .await
        .call::<croupier_celeborn::protocol::pb::StreamHandler>(&request)
        .await;
    assert_says(failure(opened), "fails its checksum");
}

#[tokio::test]
async fn a_shuffle_that_expires_while_its_directory_is_away_is_deleted_on_its_return() {
    let worker = Worker::start(&[TWO_DIRECTORIES]);
    worker.reserve_on(0, 0).await;
    worker.store(0, 0, &interleaved(2, 2, 10)).await;
    let [home, away] = ["a", "away"].map(|name| worker.dir.path().join(name));
    fs::rename(&home, &away).unwrap();
    worker.data_plane.expire(&KEY.parse().unwrap());
    until_statuses(&worker, FIRST_FAILED).await;
    fs::rename(&away, &home).unwrap();
    until("its files are deleted", || worker.paths().is_empty()).await;
}

#[tokio::test]
async fn a_deletion_that_fails_is_tried_again() {
    let worker = Worker::start(&[]);
    worker.store(0, 0, &interleaved(2, 2, 10)).await;
    let _once = worker.disk.fail_only(Op::Unlink, SEGMENTS, 0..1);
    worker.data_plane.expire(&KEY.parse().unwrap());
    until("its files are deleted", || worker.paths().is_empty()).await;
}

#[tokio::test]
async fn a_sorted_copy_is_made_again_when_its_directory_has_been_away() {
    let worker = Worker::start(&[TWO_DIRECTORIES, ("croupier.worker.rangeRead", "sort")]);
    let file = interleaved(2, 2, 10);
    worker.reserve_on(0, 0).await;
    worker.store(0, 0, &file).await;
    assert_eq!(worker.read("0-0-0", 1..2).await, in_range(&file, 1..2));
    let copy = worker.path_of("0-0-0.sorted");
    fs::write(&copy, vec![0; fs::read(&copy).unwrap().len()]).unwrap();

    let [home, away] = ["a", "away"].map(|name| worker.dir.path().join(name));
    fs::rename(&home, &away).unwrap();
    until_statuses(&worker, FIRST_FAILED).await;
    fs::rename(&away, &home).unwrap();
    until_statuses(&worker, [DiskStatus::Healthy; 2]).await;
    assert_eq!(worker.read("0-0-0", 1..2).await, in_range(&file, 1..2));
}

#[tokio::test]
async fn a_file_that_was_deleted_after_its_last_write_fails_its_commit() {
    let worker = Worker::start(&[("celeborn.worker.flusher.buffer.size", "1b")]);
    worker.reserve(0..1).await;
    worker.push_all(KEY, "0-0", &[batch(0, 0, 10)]).await;
    worker.until_metric("FlushLocalDataTime", 1).await;
    (worker.paths().iter()).for_each(|path| fs::remove_file(path).unwrap());
    assert_eq!(worker.commit(&["0-0"]).await.failed_primary_ids, ["0-0"]);
}
