//! Pages that never reached the disk, in files of the right size.

use croupier_celeborn::protocol::pb;
use croupier_disk::Op;

use crate::support::*;

const FSYNC: (&str, &str) = ("celeborn.worker.commitFiles.fsync", "true");

fn file(partition: i32) -> Vec<Batch> {
    interleaved(3, 2, 300_000 + partition as usize)
}

#[tokio::test]
async fn after_a_reboot_no_reader_gets_a_file_that_has_lost_pages() {
    let worker = Worker::start(&[]);
    for partition in 0..2 {
        worker.store(0, partition, &file(partition)).await;
    }
    worker.lose(&file(0)[5]);

    let worker = worker.reboot(&[]);
    let reader = worker.reader().await;
    for (maps, read_local_shuffle) in [(WHOLE, false), (WHOLE, true), (0..1, false), (0..1, true)] {
        let request = pb::OpenStream {
            read_local_shuffle,
            ..open_request(KEY, "0-0-0", maps)
        };
        let opened = reader.call::<pb::StreamHandler>(&request).await;
        assert_says(failure(opened), "fails its checksum");
    }
    assert_eq!(worker.read("1-0-0", WHOLE).await, file(1));
    assert_eq!(worker.read("1-0-0", 1..2).await, in_range(&file(1), 1..2));
}

#[tokio::test]
async fn a_file_is_checked_only_once_and_only_if_it_can_have_lost_pages() {
    async fn reads_for_an_open(worker: &Worker) -> usize {
        let (reader, before) = (worker.reader().await, worker.disk.seen(Op::Read).len());
        let request = open_request(KEY, "0-0-0", WHOLE);
        reader.call::<pb::StreamHandler>(&request).await.unwrap();
        worker.disk.seen(Op::Read).len() - before
    }
    let [synced, unsynced] = [Worker::start(&[FSYNC]), Worker::start(&[])];
    for worker in [&synced, &unsynced] {
        worker.store(0, 0, &file(0)).await;
    }
    // The first open reads the file's page of the index.
    assert_eq!(reads_for_an_open(&synced.reboot(&[])).await, 1);
    let restarted = unsynced.restart(&[]);
    assert_eq!(reads_for_an_open(&restarted).await, 1);
    let rebooted = restarted.reboot(&[]);
    assert!(reads_for_an_open(&rebooted).await > 1);
    assert_eq!(reads_for_an_open(&rebooted).await, 0);
}

#[tokio::test]
async fn a_synced_commit_fails_if_an_earlier_write_never_reached_the_disk() {
    let worker = Worker::start(&[FSYNC]);
    worker.reserve(0..1).await;
    worker.push_all(KEY, "0-0", &file(0)).await;
    worker.until_flushed().await;
    worker.lose(&file(0)[1]);
    assert_eq!(worker.commit(&["0-0"]).await.failed_primary_ids, ["0-0"]);
}
