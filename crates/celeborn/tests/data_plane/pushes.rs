//! What a push is answered, and whether it is then in the file.

use std::io::ErrorKind;

use croupier_celeborn::client::Connection;
use croupier_celeborn::protocol::{Bare, Header, Mode, Status, pb};
use croupier_disk::Op;

use crate::support::*;

const HARD: u8 = Status::HardSplit as u8;
const SOFT: u8 = Status::SoftSplit as u8;

async fn push(pusher: &Connection, id: &str, batch: &Batch) -> Vec<u8> {
    soon(pusher.push(KEY, id, &batch.0)).await.unwrap().to_vec()
}

async fn reserve_splitting(worker: &Worker, partition: i32, split_mode: i32) {
    let usual = Worker::reservation(&[worker.location(partition)]);
    worker
        .reserve_with(pb::ReserveSlots {
            split_threshold: 150,
            split_mode,
            ..usual
        })
        .await;
}

#[tokio::test]
async fn a_soft_split_stores_its_batch_until_the_largest_size_and_a_hard_one_never() {
    let worker = Worker::start(&[("celeborn.worker.shuffle.partitionSplit.max", "400b")]);
    let (pusher, batches) = (worker.pusher().await, interleaved(1, 5, 84));
    let soft: [&[u8]; 5] = [&[], &[], &[SOFT], &[SOFT], &[HARD]];
    let hard: [&[u8]; 5] = [&[], &[], &[HARD], &[HARD], &[HARD]];
    for (mode, replies, stored) in [(0, soft, 4), (1, hard, 2)] {
        reserve_splitting(&worker, mode, mode).await;
        let id = format!("{mode}-0");
        for (batch, reply) in batches.iter().zip(replies) {
            assert_eq!(push(&pusher, &id, batch).await, reply);
        }
        worker.commit(&[&id]).await;
        assert_eq!(
            worker.read(&format!("{id}-0"), WHOLE).await,
            batches[..stored]
        );
    }
    assert_eq!(worker.metric("WriteDataHardSplitCount"), 4);
}

#[tokio::test]
async fn a_merged_push_lists_its_splits_and_stores_the_rest() {
    let worker = Worker::start(&[]);
    reserve_splitting(&worker, 0, 0).await;
    reserve_splitting(&worker, 1, 1).await;
    worker.reserve(2..3).await;
    let (pusher, one) = (worker.pusher().await, &batch(0, 0, 200));
    let all = [("0-0", one), ("1-0", one), ("2-0", one)];
    assert_eq!(push_merged(&pusher, &all).await.unwrap()[..], [0]);

    let splits = async |entries: &[(&str, &Batch)]| {
        let reply = push_merged(&pusher, entries).await.unwrap();
        let list = Bare::decode(&reply[1..]).unwrap().parse();
        let list: pb::PushMergedDataSplitPartitionInfo = list.unwrap();
        (reply[0], list.split_partition_indexes, list.status_codes)
    };
    assert_eq!(splits(&all).await, (HARD, vec![0, 1], vec![22, 21]));
    assert_eq!(splits(&[all[2], all[0]]).await, (SOFT, vec![1], vec![22]));
    assert_eq!(
        splits(&[("7-0", one), all[2]]).await,
        (HARD, vec![0], vec![21])
    );

    worker.commit(&["0-0", "1-0", "2-0"]).await;
    for (name, count) in [("0-0-0", 3), ("1-0-0", 1), ("2-0-0", 4)] {
        assert_eq!(worker.read(name, WHOLE).await, vec![one.clone(); count]);
    }
}

#[tokio::test]
async fn a_late_push_learns_that_its_map_has_ended_or_is_split() {
    let worker = Worker::start(&[]);
    let pusher = worker.pusher().await;
    let unknown = failure(pusher.push(KEY, "0-0", &batch(0, 0, 1).0).await);
    assert!(unknown.starts_with("PUSH_DATA_FAIL_PARTITION_NOT_FOUND"));

    worker.reserve(0..1).await;
    let commit = pb::CommitFiles {
        map_attempts: vec![0, -1],
        ..Worker::commit_request(&["0-0"])
    };
    worker.ask::<pb::CommitFilesResponse>(&commit).await;
    assert_eq!(
        push(&pusher, "0-0", &batch(0, 0, 1)).await,
        [Status::MapEnded as u8]
    );
    assert_eq!(push(&pusher, "0-0", &batch(1, 0, 1)).await, [HARD]);
}

#[tokio::test]
async fn a_malformed_push_of_any_size_fails_and_leaves_the_file_whole() {
    let worker = Worker::start(&[("croupier.memory.limit", "16m")]);
    worker.reserve(0..1).await;
    let (pusher, good) = (worker.pusher().await, interleaved(2, 1, 20));
    assert_eq!(push(&pusher, "0-0", &good[0]).await, []);

    let whole = &good[1].0;
    let bad = [
        (&whole[..10], "shorter than its header"),
        (&whole[..30], "says that it has 36"),
        (&joined(&good), "says that it has 36"),
        (&batch(-1, 0, 5).0, "negative"),
        (&batch(0, 0, 3 << 20).0[..2 << 20], "says that it has"),
        (&batch(-1, 0, 2 << 20).0, "negative"),
    ];
    for (bytes, problem) in bad {
        assert_says(failure(soon(pusher.push(KEY, "0-0", bytes)).await), problem);
    }
    assert_says(
        failure(pusher.push(KEY, "../0-0", whole).await),
        "invalid partition id",
    );
    for offsets in [vec![0], vec![0, 35], vec![0, -1], vec![36, 0], vec![0, 99]] {
        let (mode, shuffle_key, unique_ids) = (Mode::Primary, KEY, vec!["0-0"; 2]);
        let header = |id| Header::PushMergedData {
            id,
            mode,
            shuffle_key,
            unique_ids,
            offsets,
        };
        let refusal = failure(pusher.request(header, &joined(&good)).await);
        assert!(refusal.starts_with("PUSH_DATA_FAIL_NON_CRITICAL_CAUSE_PRIMARY"));
    }

    assert_eq!(push(&pusher, "0-0", &good[1]).await, []);
    worker.commit(&["0-0"]).await;
    assert_eq!(worker.read("0-0-0", WHOLE).await, good);
}

#[tokio::test]
async fn a_draining_worker_splits_pushes_refuses_slots_and_still_commits() {
    let worker = Worker::start(&[]);
    worker.reserve(0..1).await;
    let (pusher, batches) = (worker.pusher().await, interleaved(1, 3, 20));
    assert_eq!(push(&pusher, "0-0", &batches[0]).await, []);

    worker.data_plane.set_draining(true);
    assert_eq!(push(&pusher, "0-0", &batches[1]).await, [HARD]);
    let reply: pb::ReserveSlotsResponse = worker
        .ask(&Worker::reservation(&[worker.location(1)]))
        .await;
    assert_eq!(reply.status, i32::from(Status::WorkerShutdown));
    assert_eq!(worker.data_plane.open_slots(), 1);
    worker.commit(&["0-0"]).await;
    assert_eq!(worker.read("0-0-0", WHOLE).await, batches[..1]);
    until("no slot is open", || worker.data_plane.open_slots() == 0).await;

    worker.data_plane.set_draining(false);
    worker.store(0, 1, &batches).await;
}

#[tokio::test]
async fn a_directory_that_fills_makes_clients_split_and_is_free_again_after_expiry() {
    let worker = Worker::start(&[("celeborn.worker.storage.dirs", "DIR:capacity=2m")]);
    worker.reserve(0..2).await;
    let (pusher, batches) = (worker.pusher().await, interleaved(1, 8, (256 << 10) - 16));
    // An eighth would leave no room for the index and the record.
    worker.push_all(KEY, "0-0", &batches[..7]).await;
    assert_eq!(push(&pusher, "0-0", &batches[7]).await, [HARD]);
    assert_eq!(push(&pusher, "1-0", &batch(0, 0, 10)).await, []);

    let disk = worker.data_plane.disks().remove(0);
    assert_eq!(
        (disk.usable_space, disk.status),
        (0, pb::DiskStatus::HighDiskUsage.into())
    );
    let reply: pb::ReserveSlotsResponse = worker
        .ask(&Worker::reservation(&[worker.location(2)]))
        .await;
    assert_eq!(reply.status, i32::from(Status::NoAvailableWorkingDir));
    worker.commit(&["0-0", "1-0"]).await;
    assert_eq!(worker.read("0-0-0", WHOLE).await, batches[..7]);

    worker.data_plane.expire(&shuffle_key(0));
    until("the space is back", || {
        worker.data_plane.disks()[0].usable_space == 2 << 20
    })
    .await;
    until("the files are gone", || worker.paths().is_empty()).await;
}

#[tokio::test]
async fn a_failed_write_fails_later_pushes_and_the_commit_of_that_file_alone() {
    let worker = Worker::start(&[("celeborn.worker.flusher.buffer.size", "1k")]);
    worker.reserve(0..2).await;
    let (pusher, one) = (worker.pusher().await, batch(0, 0, 3000));
    assert_eq!(push(&pusher, "1-0", &one).await, []);
    worker.until_flushed().await;
    let full = worker
        .disk
        .fail(Op::Write, SEGMENTS, ErrorKind::StorageFull);
    assert_eq!(push(&pusher, "0-0", &one).await, []);
    worker.until_flushed().await;
    drop(full);

    assert!(
        failure(pusher.push(KEY, "0-0", &one.0).await).starts_with("PUSH_DATA_WRITE_FAIL_PRIMARY")
    );
    let reply = worker.commit(&["0-0", "1-0"]).await;
    assert_eq!(reply.status, i32::from(Status::PartialSuccess));
    assert_eq!(
        (reply.failed_primary_ids, reply.committed_primary_ids),
        (vec!["0-0".into()], vec!["1-0".into()])
    );
    assert_eq!(worker.read("1-0-0", WHOLE).await, [one]);
    // The segment of the second attempt is gone.
    assert_eq!(worker.file_names(), ["commit-0", "segment-0", "segment-2"]);
}
