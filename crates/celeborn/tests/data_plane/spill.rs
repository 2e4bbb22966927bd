//! With a store, the disks are a cache: shuffles of any size complete, and read back exactly.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use croupier_celeborn::protocol::{Status, StorageType, pb};
use croupier_disk::Op;
use croupier_storage::remote::{Operation, StoreError};
use futures_util::future::{join, join_all};
use tempfile::TempDir;

use crate::support::*;

const MIB: u64 = 1 << 20;
const SCRATCH: (&str, &str) = ("celeborn.worker.storage.dirs", "DIR:capacity=16m");
/// Runs of 4 MiB for the tests' 64 partitions.
const SHORT_RUNS: (&str, &str) = ("celeborn.worker.flusher.buffer.size", "64k");
const PARTITIONS: i32 = 64;
const PAYLOAD: usize = 16_000;

fn batch_of(partition: i32, round: i32) -> Batch {
    large_batch(round % 8, round * PARTITIONS + partition, PAYLOAD)
}

fn file_of(partition: i32, rounds: i32) -> Vec<Batch> {
    (0..rounds)
        .map(|round| batch_of(partition, round))
        .collect()
}

/// Each round is about 1 MiB. It insists that no push is split.
async fn push(worker: &Worker, rounds: Range<i32>) {
    for round in rounds {
        (worker.push_to_each(0..PARTITIONS, |partition| batch_of(partition, round))).await;
    }
}

async fn commit(worker: &Worker) -> pb::CommitFilesResponse {
    let reply = worker.commit(&ids(0..PARTITIONS)).await;
    assert_eq!(
        reply.committed_primary_ids.len(),
        PARTITIONS as usize,
        "{reply:?}"
    );
    reply
}

async fn fill(worker: &Worker, rounds: i32) -> pb::CommitFilesResponse {
    worker.reserve(0..PARTITIONS).await;
    push(worker, 0..rounds).await;
    commit(worker).await
}

/// Reads these partitions, eight at a time.
async fn check(worker: &Worker, partitions: &[i32], rounds: i32) {
    for wave in partitions.chunks(8) {
        join_all(wave.iter().map(|&partition| async move {
            let read = worker.read(&format!("{partition}-0-0"), WHOLE).await;
            assert_eq!(read, file_of(partition, rounds));
        }))
        .await;
    }
}

fn in_order() -> Vec<i32> {
    (0..PARTITIONS).collect()
}

/// The most of `measure` that is seen during `work`.
async fn peak(measure: impl Fn() -> u64, work: impl Future<Output = ()>) -> u64 {
    let most = AtomicU64::new(0);
    let note = || most.fetch_max(measure(), Relaxed) == u64::MAX;
    tokio::select! {
        () = until("the work is done", note) => {}
        () = work => {}
    }
    most.into_inner()
}

#[tokio::test]
async fn a_shuffle_of_five_times_the_disk_is_never_split_and_goes_with_its_shuffle() {
    let bucket = Bucket::default();
    let worker = Worker::start_with_store(&bucket, &[SCRATCH, SHORT_RUNS]);
    let work = async {
        let reply = fill(&worker, 80).await;
        let info = &reply.committed_primary_storage_infos["0-0"];
        assert_eq!(info.storage_type, StorageType::Memory.into());
        check(&worker, &in_order(), 80).await;
        assert_eq!(
            worker.read("9-0-0", 2..5).await,
            in_range(&file_of(9, 80), 2..5)
        );
    };
    // A look at many files is not one instant, and can count a segment with its successor.
    let most = peak(|| usage(worker.dir.path()).0, work).await;
    assert!((8 * MIB..=20 * MIB).contains(&most), "{most}");
    assert!(usage(worker.dir.path()).0 <= 16 * MIB);
    let status = worker.data_plane.shuffles().remove(0);
    assert!(
        status.bytes > 78 * MIB && status.store_bytes > 62 * MIB,
        "{status:?}"
    );
    assert_eq!(worker.metric("SortedFiles"), 0);
    worker.data_plane.expire(&shuffle_key(0));
    until("all is deleted", || {
        bucket.keys("").is_empty() && worker.paths().is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_small_file_system_keeps_its_reserve_and_the_worker_its_budget() {
    let (bucket, dir) = (Bucket::default(), TempDir::new().unwrap());
    let disk = Tampering::with_file_system(dir.path(), 24 * MIB, 1000);
    let settings = [
        ("croupier.memory.limit", "32m"),
        ("celeborn.worker.storage.disk.reserve.size", "8m"),
    ];
    let worker = Worker::start_on(dir.into(), &settings, disk, &bucket);
    let work = async {
        fill(&worker, 60).await;
        let mut partitions = in_order();
        fastrand::Rng::with_seed(7).shuffle(&mut partitions);
        check(&worker, &partitions, 60).await;
    };
    let most = peak(|| worker.memory_used(), work).await;
    assert!((MIB..=32 * MIB).contains(&most), "{most}");
    assert!(usage(worker.dir.path()).0 <= 16 * MIB);
}

#[tokio::test]
async fn nothing_goes_to_the_store_while_the_disk_has_room() {
    let bucket = Bucket::default();
    let worker = Worker::start_with_store(&bucket, &[SHORT_RUNS]);
    fill(&worker, 20).await;
    check(&worker, &in_order(), 20).await;
    worker.data_plane.expire(&shuffle_key(0));
    until("all is deleted", || worker.paths().is_empty()).await;
    for operation in [Operation::Write, Operation::Read, Operation::Delete] {
        assert_eq!(bucket.requests(operation, ""), 0);
    }
}

#[tokio::test]
async fn the_shuffle_that_was_used_longest_ago_moves_first() {
    let bucket = Bucket::default();
    let worker = Worker::start_with_store(&bucket, &[SCRATCH]);
    let file = Vec::from_iter((0..80).map(|id| large_batch(0, id, 60_000)));
    for shuffle in 0..2 {
        worker.store(shuffle, 0, &file).await;
    }
    assert_eq!(worker.read("0-0-0", WHOLE).await, file);
    worker.store(2, 0, &file[..60]).await;
    until("a segment has moved", || {
        worker.metric("storeSpilledBytes") > 0
    })
    .await;
    assert_eq!(bucket.keys("/app-1-1_"), bucket.keys(""));
}

#[tokio::test]
async fn an_open_stream_goes_on_when_its_segments_move() {
    let bucket = Bucket::default();
    let worker =
        Worker::start_with_store(&bucket, &[SCRATCH, ("celeborn.shuffle.chunk.size", "3m")]);
    let file = Vec::from_iter((0..100).map(|id| large_batch(id % 4, id, 90_000)));
    worker.store(0, 0, &file).await;
    let (mut streams, request) = (Vec::new(), open_request(KEY, "0-0-0", WHOLE));
    for reader in [
        worker.reader().await,
        worker.ciphered_reader(16 << 10).await,
    ] {
        let stream: pb::StreamHandler = reader.call(&request).await.unwrap();
        reader.fetch_chunk(stream.stream_id, 0).await.unwrap();
        streams.push((reader, stream));
    }
    for shuffle in 1..4 {
        worker.store(shuffle, 0, &file).await;
    }
    let is_its_segment = |path: &std::path::PathBuf| {
        let path = path.to_string_lossy();
        path.contains("/app-1-0.") && path.contains(SEGMENTS)
    };
    until("all of it has moved", || {
        !worker.paths().iter().any(is_its_segment)
    })
    .await;
    for (reader, stream) in streams {
        assert_eq!(chunks(&reader, &stream).await.concat(), file);
    }
}

#[tokio::test]
async fn one_batch_may_be_larger_than_the_disk_and_the_memory_and_is_replicated() {
    let (bucket, settings) = (
        Bucket::default(),
        [SCRATCH, ("croupier.memory.limit", "16m")],
    );
    let [primary, replica] = [(); 2].map(|()| Worker::start_with_store(&bucket, &settings));
    primary.reserve_pairs(&replica, 0..1).await;
    let file = [
        batch(1, 0, 10),
        large_batch(0, 1, 30 << 20),
        batch(0, 2, 10),
    ];
    primary.push_all(KEY, "0-0", &file).await;
    assert_eq!(
        primary.commit(&["0-0"]).await.committed_primary_ids,
        ["0-0"]
    );
    assert_eq!(
        replica
            .commit_replicas(&["0-0"])
            .await
            .committed_replica_ids,
        ["0-0"]
    );
    assert_eq!(primary.read("0-0-0", WHOLE).await, file);
    assert_eq!(replica.read("0-0-1", 0..1).await, file[1..]);
}

#[tokio::test]
async fn pushes_wait_for_a_slow_store_and_reads_of_the_disk_do_not() {
    let bucket = Bucket::default();
    let worker = Worker::start_with_store(&bucket, &[SCRATCH, ("croupier.memory.limit", "32m")]);
    let file = interleaved(4, 10, 1000);
    worker.store(1, 0, &file).await;
    let hold = bucket.hold(Operation::Write, SEGMENTS);
    let meanwhile = async {
        hold.reached().await;
        until("pushes pause", || {
            worker.metric("storeWritesWaiting") > 0 && worker.metric("PausedConnectionCount") > 0
        })
        .await;
        let request = open_request("app-1-1", "0-0-0", WHOLE);
        assert_eq!(read(&worker.reader().await, &request).await, file);
        assert!(usage(worker.dir.path()).0 <= 16 * MIB);
        drop(hold);
    };
    join(fill(&worker, 50), meanwhile).await;
    check(&worker, &in_order()[..8], 50).await;
}

#[tokio::test]
async fn a_chunk_on_the_disk_overtakes_those_that_wait_for_the_store() {
    let bucket = Bucket::default();
    let worker = Worker::start_with_store(&bucket, &[SCRATCH, SHORT_RUNS]);
    fill(&worker, 30).await;
    let file = interleaved(4, 10, 1000);
    worker.store(1, 0, &file).await;
    let (reader, hold) = (
        worker.reader().await,
        bucket.hold(Operation::Read, SEGMENTS),
    );
    let slow = join_all((0..PARTITIONS).map(|partition| {
        let (reader, request) = (
            &reader,
            open_request(KEY, &format!("{partition}-0-0"), 0..4),
        );
        async move {
            assert_eq!(
                read(reader, &request).await,
                in_range(&file_of(partition, 30), 0..4)
            )
        }
    }));
    let ready = async {
        hold.reached().await;
        for maps in [WHOLE, 1..3] {
            let read = read(&reader, &open_request("app-1-1", "0-0-0", maps.clone())).await;
            assert_eq!(in_range(&read, WHOLE), in_range(&file, maps));
        }
        drop(hold);
    };
    join(slow, ready).await;
}

#[tokio::test]
async fn throttling_and_expired_credentials_only_delay() {
    let bucket = Bucket::default();
    let worker = Worker::start_with_store(&bucket, &[SCRATCH, SHORT_RUNS]);
    let _faults = [
        bucket.fail(
            Operation::Write,
            3,
            StoreError::Failed("503 SlowDown".into()),
        ),
        bucket.fail(
            Operation::Read,
            5,
            StoreError::Denied("ExpiredToken".into()),
        ),
        bucket.fail(Operation::Delete, 2, StoreError::Failed("reset".into())),
    ];
    fill(&worker, 30).await;
    check(&worker, &in_order()[..16], 30).await;
    worker.data_plane.expire(&shuffle_key(0));
    until("all is deleted", || bucket.keys("").is_empty()).await;
}

#[tokio::test]
async fn a_store_that_takes_nothing_splits_pushes_and_loses_none_that_were_acknowledged() {
    let bucket = Bucket::default();
    let settings = [
        SCRATCH,
        ("croupier.memory.limit", "32m"),
        ("celeborn.worker.commitFiles.timeout", "8s"),
    ];
    let worker = Worker::start_with_store(&bucket, &settings);
    let _denied = bucket.fail(
        Operation::Write,
        1,
        StoreError::Denied("AccessDenied".into()),
    );
    worker.reserve(0..1).await;
    let (pusher, mut file) = (worker.pusher().await, Vec::new());
    loop {
        let batch = large_batch(0, file.len() as i32, 200_000);
        match soon(pusher.push(KEY, "0-0", &batch.0)).await.unwrap()[..] {
            [] => file.push(batch),
            ref status => break assert_eq!(status, [Status::HardSplit as u8]),
        }
    }
    assert_eq!(worker.data_plane.disks()[0].usable_space, 0);
    // A commit that times out goes on.
    while worker.commit(&["0-0"]).await.status == Status::CommitFileException.into() {}
    assert_eq!(worker.read("0-0-0", WHOLE).await, file);
}

#[tokio::test]
async fn what_has_moved_is_served_after_a_restart_and_after_a_reboot() {
    let (bucket, settings) = (Bucket::default(), [SCRATCH, SHORT_RUNS]);
    let worker = Worker::start_with_store(&bucket, &settings);
    fill(&worker, 30).await;
    check(&worker, &[5], 30).await;
    worker.freeze().await;
    let worker = worker.restart(&settings);
    check(&worker, &in_order()[..16], 30).await;
    worker.freeze().await;
    let worker = worker.reboot(&settings);
    check(&worker, &in_order()[40..], 30).await;
    until("the store's part is counted", || {
        worker.metric("storeHeldBytes") > 14 * MIB
    })
    .await;
    worker.data_plane.expire(&shuffle_key(0));
    until("all is deleted", || {
        bucket.keys("").is_empty() && worker.paths().is_empty()
    })
    .await;
}

#[tokio::test]
async fn what_a_crash_leaves_in_the_store_goes_with_its_shuffle() {
    let (bucket, settings) = (Bucket::default(), [SCRATCH, SHORT_RUNS]);
    let worker = Worker::start_with_store(&bucket, &settings);
    worker.reserve(0..PARTITIONS).await;
    push(&worker, 0..24).await;
    until("a segment has moved", || !bucket.keys(SEGMENTS).is_empty()).await;
    worker.freeze().await;
    let worker = worker.restart(&settings);
    until("the shuffle is reported", || {
        !worker.data_plane.shuffles().is_empty()
    })
    .await;
    assert_eq!(worker.commit(&["0-0"]).await.failed_primary_ids, ["0-0"]);
    worker.data_plane.expire(&shuffle_key(0));
    until("all is deleted", || bucket.keys("").is_empty()).await;
}

#[tokio::test]
async fn a_cache_that_somebody_has_deleted_is_filled_again() {
    let bucket = Bucket::default();
    let worker = Worker::start_with_store(&bucket, &[SCRATCH, SHORT_RUNS]);
    fill(&worker, 30).await;
    let _lost = worker
        .disk
        .fail_only_as(Op::Open, "/cached-", 0..3, std::io::ErrorKind::NotFound);
    check(&worker, &in_order()[..8], 30).await;
}

#[tokio::test]
async fn a_file_system_that_others_have_filled_splits_pushes() {
    let (bucket, dir) = (Bucket::default(), TempDir::new().unwrap());
    let disk = Tampering::with_file_system(dir.path(), 24 * MIB, 1000);
    let reserve = ("celeborn.worker.storage.disk.reserve.size", "8m");
    let worker = Worker::start_on(dir.into(), &[reserve], disk, &bucket);
    let file = interleaved(2, 2, 1000);
    worker.reserve(0..1).await;
    worker.push_all(KEY, "0-0", &file).await;
    std::fs::write(worker.dir.path().join("others"), vec![0; 17 << 20]).unwrap();
    until("it is full", || {
        worker.data_plane.disks()[0].usable_space == 0
    })
    .await;
    let reply = worker.pusher().await.push(KEY, "0-0", &file[0].0).await;
    assert_eq!(reply.unwrap()[..], [Status::HardSplit as u8]);
    assert_eq!(worker.commit(&["0-0"]).await.committed_primary_ids, ["0-0"]);
    assert_eq!(worker.read("0-0-0", WHOLE).await, file);
}

#[tokio::test]
async fn long_indexes_are_read_through_a_cache_that_is_too_small_for_all() {
    let bucket = Bucket::default();
    let worker = Worker::start_with_store(
        &bucket,
        &[("celeborn.worker.storage.dirs", "DIR:capacity=2m")],
    );
    let files = Vec::from_iter((0..4).map(|file| interleaved(50 + file, 400, 60)));
    for (partition, file) in (0..).zip(&files) {
        worker.store_merged(partition, file).await;
    }
    let worker = &worker;
    join_all((0..).zip(&files).map(|(partition, file)| async move {
        let read = worker.read(&format!("{partition}-0-0"), 7..9).await;
        assert_eq!(read, in_range(file, 7..9));
    }))
    .await;
}

#[tokio::test]
async fn a_file_that_a_power_cut_brings_back_does_not_hide_its_object() {
    let (bucket, settings) = (Bucket::default(), [SCRATCH, SHORT_RUNS]);
    let worker = Worker::start_with_store(&bucket, &settings);
    fill(&worker, 30).await;
    worker.freeze().await;
    let moved = worker.path_of("commit-0").with_file_name("segment-0");
    assert!(!moved.exists());
    std::fs::write(moved, vec![0; 1 << 20]).unwrap();
    let worker = worker.reboot(&settings);
    until("the store is listed", || {
        worker.metric("storeHeldBytes") > 10 * MIB
    })
    .await;
    check(&worker, &in_order()[..8], 30).await;
}
