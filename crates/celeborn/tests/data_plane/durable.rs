//! With durable commits, a worker can lose its disks and no committed file.

use std::path::Path;

use bytes::Bytes;
use croupier_celeborn::protocol::{Status, pb};
use croupier_disk::Op;
use croupier_storage::remote::Operation;
use futures_util::future::{join, join_all};

use crate::support::*;

const DURABLE: (&str, &str) = ("croupier.store.durableCommits", "true");

fn start(bucket: &Bucket) -> Worker {
    Worker::start_with_store(bucket, &[DURABLE])
}

/// About 300 KiB.
fn file(seed: i32) -> Vec<Batch> {
    (0..30)
        .map(|id| large_batch(id % 3, 100 * seed + id, 10_000))
        .collect()
}

/// The text of the failure of the open or of the first fetch.
async fn failure_of(worker: &Worker, name: &str) -> String {
    let (reader, request) = (worker.reader().await, open_request(KEY, name, WHOLE));
    match soon(reader.call::<pb::StreamHandler>(&request)).await {
        Ok(stream) => failure(
            soon(reader.fetch_chunk(stream.stream_id, 0))
                .await
                .map(drop),
        ),
        refused => failure(refused),
    }
}

#[tokio::test]
async fn a_worker_with_empty_disks_serves_and_repeats_all_that_was_committed() {
    let bucket = Bucket::default();
    let worker = Worker::start_with_store(
        &bucket,
        &[DURABLE, ("celeborn.worker.storage.dirs", "DIR/a,DIR/b")],
    );
    worker.reserve(0..5).await;
    for partition in [0, 1, 2, 4] {
        worker
            .push_all(KEY, &format!("{partition}-0"), &file(partition))
            .await;
    }
    worker.commit(&["0-0"]).await;
    let reply = worker.commit(&ids(0..4)).await;
    drop(worker);
    let worker = start(&bucket);
    for partition in 0..3 {
        assert_eq!(
            worker.read(&format!("{partition}-0-0"), WHOLE).await,
            file(partition)
        );
    }
    assert_eq!(worker.read("1-0-0", 1..2).await, in_range(&file(1), 1..2));
    assert_eq!(worker.commit(&ids(0..4)).await, reply);
    assert_eq!(worker.commit(&["4-0"]).await.failed_primary_ids, ["4-0"]);
    worker.store(0, 5, &file(5)).await;
    drop(worker);
    let worker = start(&bucket);
    for partition in [0, 5] {
        assert_eq!(
            worker.read(&format!("{partition}-0-0"), WHOLE).await,
            file(partition)
        );
    }
    worker.data_plane.expire(&shuffle_key(0));
    until("all is deleted", || bucket.keys("/app-1-0").is_empty()).await;
}

#[tokio::test]
async fn segments_upload_during_the_maps_and_the_commit_waits_for_the_last_and_its_record() {
    let bucket = Bucket::default();
    let worker = start(&bucket);
    worker.reserve(0..1).await;
    let batches = Vec::from_iter((0..20).map(|id| large_batch(0, id, 1 << 20)));
    worker.push_all(KEY, "0-0", &batches).await;
    until("a segment is in the store", || {
        !bucket.keys(SEGMENTS).is_empty()
    })
    .await;
    let holds = [SEGMENTS, "/commit-"].map(|text| bucket.hold(Operation::Write, text));
    let mut commit = Box::pin(worker.commit(&["0-0"]));
    for hold in holds {
        tokio::select! {
            reply = &mut commit => panic!("{reply:?}"),
            () = hold.reached() => assert_eq!(bucket.keys("/commit-"), [""; 0]),
        }
    }
    assert_eq!(commit.await.committed_primary_ids, ["0-0"]);
    assert_eq!(worker.read("0-0-0", WHOLE).await, batches);
    assert_eq!(bucket.requests(Operation::Read, SEGMENTS), 0);
}

#[tokio::test]
async fn waves_of_readers_share_few_requests() {
    let bucket = Bucket::default();
    let worker = Worker::start_with_store(
        &bucket,
        &[DURABLE, ("celeborn.worker.flusher.buffer.size", "8k")],
    );
    let batch_of = |partition, round| large_batch(round, partition, 4000);
    worker.reserve(0..2000).await;
    for round in 0..8 {
        worker
            .push_to_each(0..2000, |partition| batch_of(partition, round))
            .await;
    }
    assert_eq!(
        worker
            .commit(&ids(0..2000))
            .await
            .committed_primary_ids
            .len(),
        2000
    );
    // 61 MiB, at under 100 writes and 300 reads a GiB, beside the tails.
    assert!(bucket.requests(Operation::Write, SEGMENTS) <= 6);
    drop(worker);
    let worker = start(&bucket);
    let reader = worker.reader().await;
    for wave in Vec::from_iter(0..2000).chunks(50) {
        join_all(wave.iter().map(|&partition| {
            let (reader, request) = (
                &reader,
                open_request(KEY, &format!("{partition}-0-0"), WHOLE),
            );
            let expected = Vec::from_iter((0..8).map(|round| batch_of(partition, round)));
            async move { assert_eq!(read(reader, &request).await, expected) }
        }))
        .await;
    }
    let reads = bucket.requests(Operation::Read, SEGMENTS);
    assert!((4..=12).contains(&reads), "{reads}");
}

#[tokio::test]
async fn readers_wait_until_the_worker_knows_what_the_store_has() {
    let bucket = Bucket::default();
    start(&bucket).store(0, 0, &file(0)).await;
    let hold = bucket.hold(Operation::List, "/app-1-0");
    let worker = start(&bucket);
    let meanwhile = async {
        hold.reached().await;
        until("the reader is there", || worker.pool_used("requests") > 0).await;
        assert!(worker.data_plane.is_waiting_for_store());
        drop(hold);
    };
    assert_eq!(
        join(worker.read("0-0-0", WHOLE), meanwhile).await.0,
        file(0)
    );
}

#[tokio::test]
async fn a_missing_or_damaged_object_fails_the_read_with_its_cause() {
    type Harm = fn(Bytes, &Bytes) -> Option<Bytes>;
    let harms: [(Harm, &str); 6] = [
        (|_, _| None, "no such object"),
        (|_, _| Some(Bytes::new()), "shorter"),
        (
            |whole, _| Some(whole.slice(..100_000)),
            "block 1 fails its checksum",
        ),
        (
            |whole, _| Some(whole.slice(..2 * ((64 << 10) + 4))),
            "bytes in the store",
        ),
        (
            |whole, _| {
                Some(
                    [&whole[..70_000], &[!whole[70_000]], &whole[70_001..]]
                        .concat()
                        .into(),
                )
            },
            "block 1 fails its checksum",
        ),
        (
            |_, another| Some(another.clone()),
            "block 0 fails its checksum",
        ),
    ];
    for (harm, cause) in harms {
        let bucket = Bucket::default();
        let worker = start(&bucket);
        for shuffle in 0..2 {
            worker.store(shuffle, 0, &file(0)).await;
        }
        drop(worker);
        let [own, another] = <[String; 2]>::try_from(bucket.keys(SEGMENTS)).unwrap();
        bucket.change(|objects| {
            let harmed = harm(objects.remove(&own).unwrap(), &objects[&another]);
            objects.extend(harmed.map(|harmed| (own, harmed)));
        });
        assert_says(failure_of(&start(&bucket), "0-0-0").await, cause);
    }
}

#[tokio::test]
async fn a_damaged_record_costs_only_its_own_files() {
    let bucket = Bucket::default();
    let worker = start(&bucket);
    for partition in 0..2 {
        worker.store(0, partition, &file(partition)).await;
    }
    drop(worker);
    for key in ["/owner", "/commit-0"].map(|text| bucket.keys(text).remove(0)) {
        bucket.change(|objects| objects.insert(key, Bytes::from_static(b"something else")));
    }
    let worker = start(&bucket);
    assert_says(failure_of(&worker, "0-0-0").await, "no committed file");
    assert_eq!(worker.read("1-0-0", WHOLE).await, file(1));
}

#[tokio::test]
async fn a_record_that_the_store_withholds_costs_only_its_own_files() {
    let bucket = Bucket::default();
    let worker = start(&bucket);
    for partition in 0..2 {
        worker.store(0, partition, &file(partition)).await;
    }
    drop(worker);
    let _withheld = bucket.deny_reads("/commit-0");
    let worker = Worker::start_with_store(
        &bucket,
        &[DURABLE, ("celeborn.worker.commitFiles.timeout", "6s")],
    );
    assert_eq!(worker.read("1-0-0", WHOLE).await, file(1));
    assert_says(failure_of(&worker, "0-0-0").await, "no committed file");
}

#[tokio::test]
async fn a_worker_that_returns_to_its_cluster_does_not_supersede_itself() {
    let worker = start(&Bucket::default());
    worker.reserve(0..1).await;
    worker.push_all(KEY, "0-0", &file(0)).await;
    for cluster in ["another", "cluster"] {
        worker.data_plane.move_in(cluster, "worker");
    }
    assert_eq!(worker.commit(&["0-0"]).await.committed_primary_ids, ["0-0"]);
}

#[tokio::test]
async fn what_the_disk_has_changed_is_not_committed() {
    let bucket = Bucket::default();
    let worker = Worker::start_with_store(
        &bucket,
        &[DURABLE, ("celeborn.worker.flusher.buffer.size", "1")],
    );
    worker.reserve(0..1).await;
    worker.push_all(KEY, "0-0", &file(0)).await;
    worker.until_flushed().await;
    worker.lose(&file(0)[3]);
    assert_eq!(worker.commit(&["0-0"]).await.failed_primary_ids, ["0-0"]);
    assert_eq!(bucket.keys(SEGMENTS), [""; 0]);
}

#[tokio::test]
async fn a_segment_that_the_disk_has_lost_is_read_from_the_store() {
    let bucket = Bucket::default();
    let worker = start(&bucket);
    worker.store(0, 0, &file(0)).await;
    let _lost = worker
        .disk
        .fail(Op::Open, SEGMENTS, std::io::ErrorKind::NotFound);
    assert_eq!(worker.read("0-0-0", WHOLE).await, file(0));
}

#[tokio::test]
async fn of_two_processes_under_one_name_the_older_commits_nothing_more() {
    let bucket = Bucket::default();
    let old = start(&bucket);
    old.store(0, 0, &file(0)).await;
    old.reserve(1..2).await;
    old.push_all(KEY, "1-0", &file(1)).await;
    let new = start(&bucket);
    new.store(0, 2, &file(2)).await;
    let before = bucket.change(|objects| objects.clone());
    assert_eq!(old.commit(&["1-0"]).await.failed_primary_ids, ["1-0"]);
    assert!(old.data_plane.is_superseded() && !new.data_plane.is_superseded());
    let reply: pb::ReserveSlotsResponse = old.ask(&Worker::reservation(&[old.location(3)])).await;
    assert_eq!(reply.status, Status::ReserveSlotsFailed.into());
    assert_says(reply.reason, "another process");
    bucket.change(|objects| assert!(before.iter().all(|(key, bytes)| objects[key] == bytes)));
    assert_eq!(old.read("0-0-0", WHOLE).await, file(0));
    for partition in [0, 2] {
        assert_eq!(
            new.read(&format!("{partition}-0-0"), WHOLE).await,
            file(partition)
        );
    }
}

#[tokio::test]
async fn an_earlier_runs_files_are_not_served_though_their_deletion_has_failed() {
    let bucket = Bucket::default();
    let worker = start(&bucket);
    worker.store(0, 0, &file(0)).await;
    let hold = bucket.hold(Operation::Delete, "/app-1-0");
    worker.data_plane.expire(&shuffle_key(0));
    hold.reached().await;
    worker.reserve(0..1).await;
    worker.push_all(KEY, "0-0", &file(1)).await;
    worker.freeze().await;
    drop((worker, hold));
    let worker = start(&bucket);
    assert_eq!(worker.commit(&["0-0"]).await.failed_primary_ids, ["0-0"]);
    assert_says(failure_of(&worker, "0-0-0").await, "no committed file");
    worker.data_plane.expire(&shuffle_key(0));
    until("all is deleted", || bucket.keys("/app-1-0").is_empty()).await;
}

/// Never write that directory again: a new format gets a new one.
#[tokio::test]
async fn version_1_of_the_store_is_served() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../croupier/tests/stored/store-1");
    let bucket = Bucket::default();
    for path in files_beneath(&root) {
        let key = path
            .strip_prefix(&root)
            .unwrap()
            .to_str()
            .unwrap()
            .to_owned();
        bucket.change(|objects| objects.insert(key, std::fs::read(path).unwrap().into()));
    }
    let (worker, file) = (start(&bucket), &file(0)[..8]);
    assert_eq!(worker.read("0-0-0", WHOLE).await, file);
    assert_eq!(worker.read("0-0-0", 1..3).await, in_range(file, 1..3));
}
