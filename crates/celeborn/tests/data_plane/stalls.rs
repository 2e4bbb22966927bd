//! A disk that stalls or crawls costs time and nothing else.

use std::time::Duration;

use croupier_celeborn::protocol::pb::DiskStatus;
use croupier_celeborn::protocol::{Status, pb};
use croupier_disk::{DiskHealth, Op};
use futures_util::FutureExt;

use crate::support::*;

const TWO_DISKS: [(&str, &str); 2] = [
    ("celeborn.worker.storage.dirs", "DIR/slow,DIR/fast"),
    ("croupier.disk.grouping", "directory"),
];
const QUICK_TO_HANG: (&str, &str) = ("croupier.disk.hungAfter", "2s");
const EAGER: (&str, &str) = ("celeborn.worker.flusher.buffer.size", "1b");

/// Waits until the first disk is hung and the worker has acted on that.
async fn until_hung(worker: &Worker) {
    let is_hung = || worker.data_plane.disk_statuses()[0].health == DiskHealth::Hung;
    until("the disk is hung", is_hung).await;
    worker.until_measured().await;
}

#[tokio::test]
async fn a_stall_of_one_of_two_disks_drops_and_splits_nothing() {
    let small = ("croupier.memory.limit", "16m");
    let worker = Worker::start(&[small, TWO_DISKS[0], TWO_DISKS[1], QUICK_TO_HANG]);
    let (idle, busy) = (interleaved(2, 2, 10), interleaved(4, 20, 64_000));
    for (partition, disk) in [(0, 0), (1, 0), (2, 1)] {
        worker.reserve_on(disk, partition).await;
    }
    worker.push_all(KEY, "0-0", &idle).await;
    let stall = worker.disk.hold(Op::Write, "/slow/");
    let meanwhile = async {
        until("pushes pause", || worker.metric("PausePushData") > 0).await;
        until_hung(&worker).await;
        assert_eq!(
            worker.data_plane.disks()[0].status,
            DiskStatus::IoHang.into()
        );
        worker.store(0, 2, &busy).await;
        drop(stall);
    };
    tokio::join!(worker.push_all(KEY, "1-0", &busy), meanwhile);

    let ids = ["0-0", "1-0"];
    assert_eq!(worker.commit(&ids).await.committed_primary_ids, ids);
    for (name, file) in [("0-0-0", &idle), ("1-0-0", &busy), ("2-0-0", &busy)] {
        assert_eq!(&worker.read(name, WHOLE).await, file);
    }
}

#[tokio::test]
async fn a_worker_whose_only_disk_stalls_goes_on_taking_slots_pushes_and_commits() {
    let worker = Worker::start(&[QUICK_TO_HANG, EAGER]);
    let file = interleaved(2, 2, 10);
    worker.reserve(0..1).await;
    let stall = worker.disk.hold(Op::Create, "");
    worker.push_all(KEY, "0-0", &file[..1]).await;
    until_hung(&worker).await;

    assert_eq!(
        worker.data_plane.disks()[0].status,
        DiskStatus::Healthy.into()
    );
    worker.push_all(KEY, "0-0", &file[1..]).await;
    let resume = async {
        let is_pushed = || {
            worker
                .data_plane
                .shuffles()
                .iter()
                .all(|one| one.bytes == 104)
        };
        until("both wait", || {
            worker.data_plane.open_slots() == 2 && is_pushed()
        })
        .await;
        drop(stall);
    };
    tokio::join!(worker.store(1, 0, &file), worker.commit(&["0-0"]), resume);
    for key in [KEY, "app-1-1"] {
        let request = open_request(key, "0-0-0", WHOLE);
        assert_eq!(read(&worker.reader().await, &request).await, file);
    }
}

#[tokio::test]
async fn a_disk_that_hangs_for_longer_than_clients_wait_splits_pushes_and_keeps_what_it_has() {
    let impatient = ("celeborn.worker.commitFiles.timeout", "2s");
    let worker = Worker::start(&[QUICK_TO_HANG, EAGER, impatient]);
    let file = interleaved(2, 1, 10);
    worker.reserve(0..1).await;
    let stall = worker.disk.hold(Op::Write, SEGMENTS);
    worker.push_all(KEY, "0-0", &file).await;
    until_hung(&worker).await;

    assert_eq!(
        worker.data_plane.disks()[0].status,
        DiskStatus::IoHang.into()
    );
    let reply = worker.pusher().await.push(KEY, "0-0", &file[0].0).await;
    assert_eq!(reply.unwrap()[..], [Status::HardSplit as u8]);
    drop(stall);
    worker.commit(&["0-0"]).await;
    worker.until_metric("ActiveSlotsCount", 0).await;
    assert_eq!(worker.read("0-0-0", WHOLE).await, file);
}

#[tokio::test]
async fn a_long_commit_on_a_slow_disk_is_no_hang() {
    let small_writes = ("celeborn.worker.flusher.buffer.size", "1k");
    let one_thread = ("croupier.disk.threads", "1");
    let worker = Worker::start(&[("croupier.disk.hungAfter", "3s"), small_writes, one_thread]);
    let file = interleaved(4, 25, 1024);
    worker.reserve(0..1).await;
    let held = worker.disk.hold(Op::Write, SEGMENTS);
    worker.push_all(KEY, "0-0", &file).await;
    held.reached().await;
    // The input here: the commit takes 5 s, in writes of 50 ms.
    let _slow = worker.disk.delay(Op::Write, "", Duration::from_millis(50));
    let mut commit = Box::pin(worker.commit(&["0-0"]));
    assert_eq!((&mut commit).now_or_never(), None);
    drop(held);
    until("the commit ends", || {
        assert_eq!(
            worker.data_plane.disk_statuses()[0].health,
            DiskHealth::Healthy
        );
        worker.data_plane.open_slots() == 0
    })
    .await;
    assert_eq!(commit.await.committed_primary_ids, ["0-0"]);
    assert_eq!(worker.read("0-0-0", WHOLE).await, file);
}

#[tokio::test]
async fn a_large_file_is_synced_in_steps_that_each_show_progress() {
    let worker = Worker::start(&[("celeborn.worker.commitFiles.fsync", "true")]);
    let file = interleaved(2, 9, 1 << 20);
    worker.store(0, 0, &file).await;
    assert_eq!(worker.disk.count(Op::Sync, "segment-0"), 5);
    assert_eq!(worker.read("0-0-0", WHOLE).await, file);
}

#[tokio::test]
async fn a_commit_that_times_out_on_one_disk_reports_the_files_of_the_other() {
    let impatient = ("celeborn.worker.commitFiles.timeout", "200ms");
    let worker = Worker::start(&[TWO_DISKS[0], TWO_DISKS[1], impatient]);
    for (disk, id) in ["0-0", "1-0"].into_iter().enumerate() {
        worker.reserve_on(disk, disk as i32).await;
        worker.push_all(KEY, id, &interleaved(2, 2, 10)).await;
    }
    let _stall = worker.disk.hold(Op::Write, "/slow/");
    worker.commit(&["0-0", "1-0"]).await;
    while worker.commit(&["1-0"]).await.status != Status::Success.into() {}
    let reply: pb::CommitFilesResponse = worker.commit(&["0-0", "1-0"]).await;
    assert_eq!(reply.status, Status::CommitFileException.into());
    assert_eq!(reply.failed_primary_ids, ["0-0"]);
    assert_eq!(reply.committed_primary_ids, ["1-0"]);
}

#[tokio::test]
async fn a_commit_on_a_hung_disk_gives_up_its_buffers_when_its_shuffle_expires() {
    let worker = Worker::start(&[("croupier.disk.threads", "1"), EAGER]);
    let hung = worker.disk.hold(Op::Write, "");
    worker.reserve(0..2).await;
    worker.push_all(KEY, "0-0", &[batch(0, 0, 10)]).await;
    hung.reached().await;
    let being_written = worker.metric("DiskBuffer");
    (worker.push_all(KEY, "1-0", &interleaved(4, 4, 64_000))).await;
    let mut commit = Box::pin(worker.commit(&["1-0"]));
    assert_eq!((&mut commit).now_or_never(), None);

    worker.data_plane.expire(&shuffle_key(0));
    assert_eq!(commit.await.failed_primary_ids, ["1-0"]);
    worker.until_metric("DiskBuffer", being_written).await;
}
