//! What a commit answers, and when.

use croupier_celeborn::protocol::{Status, pb};
use croupier_disk::Op;
use futures_util::FutureExt;
use roaring::RoaringBitmap;

use crate::support::*;

#[tokio::test]
async fn a_commit_describes_each_file_and_gives_the_same_answer_again() {
    let worker = Worker::start(&[("celeborn.shuffle.chunk.size", "250b")]);
    let usual = Worker::reservation(&[worker.location(0), worker.location(1)]);
    worker
        .reserve_with(pb::ReserveSlots {
            range_read_filter: true,
            ..usual
        })
        .await;
    worker
        .push_all(KEY, "0-0", &[70_000, 3, 3].map(|map| batch(map, 0, 84)))
        .await;

    let ids = ["0-0", "1-0", "2-0", "junk"];
    let reply = worker.commit(&ids).await;
    assert_eq!(reply.status, i32::from(Status::PartialSuccess));
    assert_eq!(reply.committed_primary_ids, ["0-0"]);
    assert_eq!(reply.failed_primary_ids, ["2-0", "junk"]);
    let info = pb::StorageInfo {
        storage_type: 1,
        final_result: true,
        file_size: 300,
        chunk_offsets: vec![0, 200, 300],
        ..Default::default()
    };
    assert_eq!(reply.committed_primary_storage_infos["0-0"], info);
    let maps = RoaringBitmap::deserialize_from(&reply.map_id_bitmap["0-0"][..]).unwrap();
    assert_eq!(Vec::from_iter(maps), [3, 70_000]);

    assert_eq!(worker.commit(&ids).await, reply);
    assert_eq!(worker.restart(&[]).commit(&ids).await, reply);
}

#[tokio::test]
async fn a_commit_of_an_unknown_shuffle_fails_every_id() {
    let reply = Worker::start(&[]).commit(&["0-0"]).await;
    assert_eq!(reply.status, i32::from(Status::ShuffleUnregistered));
    assert_eq!(reply.failed_primary_ids, ["0-0"]);
}

#[tokio::test]
async fn no_commit_is_answered_and_no_file_is_read_before_its_record_is_written() {
    let worker = Worker::start(&[]);
    let file = interleaved(2, 2, 10);
    worker.reserve(0..1).await;
    worker.push_all(KEY, "0-0", &file).await;
    let record = worker.disk.hold(Op::Write, "commit-0");
    assert_eq!(worker.commit(&["0-0"]).now_or_never(), None);
    record.reached().await;
    let segment = std::fs::read(worker.path_of("segment-0")).unwrap();
    assert!(segment.starts_with(&joined(&file)));

    let mut repeated = Box::pin(worker.commit(&["0-0"]));
    assert_eq!((&mut repeated).now_or_never(), None);
    let request = open_request(KEY, "0-0-0", WHOLE);
    assert_says(
        failure(
            worker
                .reader()
                .await
                .call::<pb::StreamHandler>(&request)
                .await,
        ),
        "no committed file",
    );
    drop(record);
    assert_eq!(repeated.await.committed_primary_ids, ["0-0"]);
    assert_eq!(worker.read("0-0-0", WHOLE).await, file);
    assert_eq!(worker.disk.seen(Op::Sync), [""; 0]);
}

#[tokio::test]
async fn with_fsync_the_data_is_synced_before_the_record_and_its_directories() {
    let worker = Worker::start(&[("celeborn.worker.commitFiles.fsync", "true")]);
    worker.store(0, 0, &interleaved(2, 2, 10)).await;
    let data = worker.path_of("segment-0");
    let directory = data
        .parent()
        .unwrap()
        .file_name()
        .unwrap()
        .to_str()
        .unwrap();
    let expected = ["segment-0", "commit-0", directory, "croupier-worker"];
    assert_eq!(worker.disk.seen(Op::Sync), expected);
}

#[tokio::test]
async fn a_commit_fails_for_good_if_any_of_its_writes_does() {
    let steps = [
        (Op::Create, SEGMENTS, 0),
        (Op::Write, SEGMENTS, 0),
        // The batches pass, and their index does not.
        (Op::Write, SEGMENTS, 1),
        (Op::Sync, SEGMENTS, 0),
        (Op::Write, "commit-0", 0),
        (Op::Sync, "commit-0", 0),
    ];
    for (op, name, first) in steps {
        let worker = Worker::start(&[("celeborn.worker.commitFiles.fsync", "true")]);
        worker.reserve(0..1).await;
        worker.push_all(KEY, "0-0", &interleaved(2, 2, 10)).await;
        let broken = worker.disk.fail_only(op, name, first..usize::MAX);
        assert_eq!(worker.commit(&["0-0"]).await.failed_primary_ids, ["0-0"]);
        drop(broken);
        assert_eq!(worker.commit(&["0-0"]).await.failed_primary_ids, ["0-0"]);
        assert_eq!(worker.metric("CommitFilesFailCount"), 2);
    }
}

#[tokio::test]
async fn a_commit_that_times_out_goes_on_and_its_retry_succeeds() {
    let worker = Worker::start(&[("celeborn.worker.commitFiles.timeout", "200ms")]);
    worker.reserve(0..1).await;
    worker.push_all(KEY, "0-0", &interleaved(2, 2, 10)).await;
    let slow = worker.disk.hold(Op::Write, SEGMENTS);
    let reply = worker.commit(&["0-0"]).await;
    assert_eq!(reply.status, i32::from(Status::CommitFileException));
    assert_eq!(reply.failed_primary_ids, ["0-0"]);

    drop(slow);
    worker.until_metric("ActiveSlotsCount", 0).await;
    assert_eq!(worker.commit(&["0-0"]).await.committed_primary_ids, ["0-0"]);
}

#[tokio::test]
async fn a_worker_that_is_stopping_commits_and_reports_what_it_has() {
    let settings = [("celeborn.worker.commitFiles.fsync", "true")];
    let (worker, file) = (Worker::start(&settings), interleaved(2, 2, 10));
    worker.store(0, 0, &file).await;
    let worker = worker.restart(&settings);
    worker.reserve(1..2).await;
    worker.push_all(KEY, "1-0", &file).await;

    worker.data_plane.begin_close();
    let ids = ["0-0", "1-0"];
    assert_eq!(worker.commit(&ids).await.committed_primary_ids, ids);
}

#[tokio::test]
async fn an_epoch_past_the_protocol_s_numbers_names_no_other_file() {
    let worker = Worker::start(&[]);
    worker.store(0, 3, &interleaved(2, 2, 10)).await;
    let ids = ["3-2147483648"];
    assert_eq!(worker.commit(&ids).await.failed_primary_ids, ids);
}

#[tokio::test]
async fn the_maps_that_a_file_notes_are_paid_for() {
    let worker = Worker::start(&[]);
    let request = pb::ReserveSlots {
        range_read_filter: true,
        ..Worker::reservation(&[worker.location(0)])
    };
    worker.reserve_with(request).await;
    let before = worker.pool_used("slots");
    let file = Vec::from_iter((0..2000).map(|map| batch(3 * map, 0, 1)));
    worker.push_all(KEY, "0-0", &file).await;
    assert!(worker.pool_used("slots") >= before + 2 * 2000);
}
