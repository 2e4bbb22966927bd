//! What a worker finds of its predecessor's files.

use std::fs;
use std::io::ErrorKind::PermissionDenied;

use croupier_base::checksum::crc32c;
use croupier_base::settings::Settings;
use croupier_celeborn::protocol::pb;
use croupier_celeborn::worker::DataPlane;
use croupier_disk::Op;

use crate::support::*;

const EAGER: (&str, &str) = ("celeborn.worker.flusher.buffer.size", "1b");

#[tokio::test]
async fn committed_files_survive_any_number_of_restarts_and_others_are_reported_lost() {
    let settings = [EAGER, ("celeborn.worker.storage.dirs", "DIR/a,DIR/b")];
    let mut worker = Worker::start(&settings);
    let file = |round: i32| interleaved(4, 3, round as usize);
    let unfinished = Vec::from_iter((0..12).map(|id| batch(77, id, 0)));
    for round in 0..4 {
        // On different disks, since a segment stays for as long as any of it is committed.
        worker.reserve_on(round as usize % 2, round).await;
        worker.store(0, round, &file(round)).await;
        worker.reserve_on(1 - round as usize % 2, 9).await;
        worker.push_all(KEY, "9-0", &unfinished).await;
        worker.until_flushed().await;
        assert_eq!(worker.places_of(&unfinished[11]).len(), 1);
        let before = worker.data_plane.shuffles().remove(0);

        worker = worker.restart(&settings);
        for earlier in 0..=round {
            let name = format!("{earlier}-0-0");
            assert_eq!(worker.read(&name, WHOLE).await, file(earlier));
            assert_eq!(
                worker.read(&name, 1..3).await,
                in_range(&file(earlier), 1..3)
            );
        }
        assert_eq!(worker.commit(&["9-0"]).await.failed_primary_ids, ["9-0"]);
        until("it is cleared away", || {
            worker.places_of(&unfinished[11]).is_empty()
        })
        .await;
        let after = worker.data_plane.shuffles().remove(0);
        assert_eq!(
            (after.files, after.bytes),
            (before.files - 1, before.bytes - 12 * 16)
        );
    }
}

#[tokio::test]
async fn a_record_that_a_crash_cut_short_costs_only_its_own_files() {
    let worker = Worker::start(&[]);
    let file = interleaved(2, 2, 10);
    worker.store(0, 0, &file).await;
    let worker = worker.restart(&[]);
    worker.store(0, 1, &file).await;
    let record = worker.path_of("commit-1");
    fs::write(&record, &fs::read(&record).unwrap()[..20]).unwrap();
    fs::write(record.with_file_name("0-0-0.sorting"), "half").unwrap();

    let worker = worker.restart(&[]);
    assert_eq!(worker.read("0-0-0", WHOLE).await, file);
    assert_eq!(worker.commit(&["1-0"]).await.failed_primary_ids, ["1-0"]);
    assert_eq!(worker.file_names(), ["commit-0", "commit-1", "segment-0"]);
}

#[tokio::test]
async fn a_file_or_an_index_that_a_power_cut_damaged_is_never_served() {
    let mut worker = Worker::start(&[]);
    let file = interleaved(2, 2, 10);
    // A write that fails puts the index in another segment than the batches.
    let parting = worker.disk.fail_only(Op::Write, SEGMENTS, 1..2);
    worker.store(0, 0, &file).await;
    drop(parting);
    fs::write(worker.path_of("segment-0"), joined(&file[..3])).unwrap();
    for partition in 1..3 {
        worker = worker.restart(&[]);
        worker.store(0, partition, &file).await;
    }
    let mut bytes = fs::read(worker.path_of("segment-2")).unwrap();
    bytes[joined(&file).len()..].fill(0);
    fs::write(worker.path_of("segment-2"), bytes).unwrap();

    let worker = worker.restart(&[]);
    let reader = worker.reader().await;
    let stream: pb::StreamHandler = reader
        .call(&open_request(KEY, "0-0-0", WHOLE))
        .await
        .unwrap();
    assert_says(
        failure(reader.fetch_chunk(stream.stream_id, 0).await.map(drop)),
        "78 of its 104 bytes",
    );
    for maps in [0..1, WHOLE] {
        let request = open_request(KEY, "1-0-0", maps);
        let opened = reader.call::<pb::StreamHandler>(&request).await;
        assert_says(failure(opened), "fails its checksum");
    }
    assert_eq!(worker.read("2-0-0", WHOLE).await, file);
}

#[tokio::test]
async fn a_shuffle_that_came_back_is_not_mixed_with_its_undeleted_forerunner() {
    let worker = Worker::start(&[]);
    worker.store(0, 0, &interleaved(2, 2, 10)).await;
    worker.store(0, 1, &interleaved(2, 2, 10)).await;
    let of_forerunner = worker.paths().len();
    let stuck = worker.disk.fail(Op::Unlink, "", PermissionDenied);
    worker.data_plane.expire(&shuffle_key(0));
    stuck.reached().await;
    let file = interleaved(3, 1, 20);
    worker.store(0, 0, &file).await;
    assert_eq!(worker.paths().len(), of_forerunner + 2);

    let worker = worker.restart(&[]);
    assert_eq!(worker.read("0-0-0", WHOLE).await, file);
    assert_eq!(worker.commit(&["1-0"]).await.failed_primary_ids, ["1-0"]);
    until("the forerunner is gone", || worker.paths().len() == 2).await;
}

#[tokio::test]
async fn a_record_of_a_later_format_stops_the_start_and_nothing_is_deleted() {
    let worker = Worker::start(&[]);
    worker.store(0, 0, &interleaved(2, 2, 10)).await;
    let (record, data) = (worker.path_of("commit-0"), worker.path_of("segment-0"));
    let dir = worker.stop();
    let mut bytes = [&b"CRPRCOMT"[..], &3_u32.to_le_bytes()].concat();
    bytes.extend(crc32c(&bytes).to_le_bytes());
    fs::write(record, bytes).unwrap();

    let opened = DataPlane::open(&Settings::new(), dir.path(), None);
    assert_says(opened.err().unwrap(), "needs a newer Croupier");
    assert!(data.exists());
}

#[tokio::test]
async fn a_directory_that_cannot_be_read_at_one_start_is_not_written_over() {
    let settings = [("celeborn.worker.storage.dirs", "DIR/a,DIR/b")];
    let worker = Worker::start(&settings);
    let file = |partition: i32| interleaved(2, 2, 10 + partition as usize);
    for partition in 0..2 {
        worker.reserve_on(partition as usize, partition).await;
        worker.store(0, partition, &file(partition)).await;
    }
    let second = worker.dir.path().join("b");
    let on_second = worker
        .paths()
        .into_iter()
        .find(|it| it.starts_with(&second));
    let unreadable = on_second.unwrap().with_file_name("commit-9");
    fs::create_dir(&unreadable).unwrap();

    let worker = worker.restart(&settings);
    assert_eq!(worker.commit(&["1-0"]).await.failed_primary_ids, ["1-0"]);
    worker.reserve_on(1, 2).await;
    worker.store(0, 2, &file(2)).await;
    fs::remove_dir(unreadable).unwrap();
    let worker = worker.restart(&settings);
    for partition in 0..3 {
        let name = format!("{partition}-0-0");
        assert_eq!(worker.read(&name, WHOLE).await, file(partition));
    }
}
