//! What goes on while a disk does not.

use std::time::Duration;

use croupier_celeborn::protocol::pb;
use croupier_disk::Op;
use futures_util::future::join_all;

use crate::support::*;

const SMALL: (&str, &str) = ("croupier.memory.limit", "16m");
const TWO_DISKS: [(&str, &str); 2] = [
    ("celeborn.worker.storage.dirs", "DIR/slow,DIR/fast"),
    ("croupier.disk.grouping", "directory"),
];

/// Partition 0 on the slow disk, partition 1 on the fast one.
async fn reserve_on_both(worker: &Worker) {
    worker.reserve_on(0, 0).await;
    worker.reserve_on(1, 1).await;
}

#[tokio::test]
async fn pushes_pause_while_the_disk_does_and_reads_go_on() {
    let worker = Worker::start(&[SMALL]);
    let (ready, large) = (interleaved(2, 2, 10), interleaved(4, 40, 64_000));
    worker.store(0, 1, &ready).await;
    let slow = worker.disk.hold(Op::Write, SEGMENTS);
    let meanwhile = async {
        until("pushes pause", || worker.metric("PausePushData") > 0).await;
        assert_eq!(worker.read("1-0-0", 0..1).await, in_range(&ready, 0..1));
        assert!(worker.metric("DiskBuffer") <= 3 << 20);
        until("the pause and its cause show", || {
            worker.metric("PausePushDataStatus") == 1
                && worker.metric("PausePushDataTime") > 0
                && worker.metric("FlushWorkingQueueSize") > 0
        })
        .await;
        drop(slow);
    };
    tokio::join!(worker.store(0, 0, &large), meanwhile);
    assert_eq!(worker.read("0-0-0", WHOLE).await, large);
    assert_eq!(worker.metric("DiskBuffer"), 0);
    assert_eq!(worker.metric("PausePushDataStatus"), 0);
    assert_eq!(worker.metric("PausePushDataAndReplicate"), 0);
}

#[tokio::test]
async fn a_long_pause_of_many_large_pushes_costs_no_connection() {
    let worker = Worker::start(&[SMALL, ("croupier.network.stallTimeout", "3s")]);
    worker.reserve(0..8).await;
    let ids: Vec<_> = (0..8).map(|partition| format!("{partition}-0")).collect();
    let sizes = [900_000, 1_000_000, 300, 200_000, 1_000_000];
    let file: Vec<_> = (0..)
        .zip(sizes)
        .map(|(id, len)| batch(0, id, len))
        .collect();
    let slow = worker.disk.hold(Op::Write, "");
    let stall = async {
        until("pushes pause", || worker.metric("PausePushData") > 0).await;
        // The input here: a wait for us that is longer than a peer may stall.
        tokio::time::sleep(Duration::from_secs(6)).await;
        drop(slow);
    };
    tokio::join!(
        join_all(ids.iter().map(|id| worker.push_all(KEY, id, &file))),
        stall
    );
    assert_eq!(worker.metric("EvictedConnectionCount"), 0);
    worker.commit(&ids).await;
    for id in ids {
        assert_eq!(worker.read(&format!("{id}-0"), WHOLE).await, file);
    }
}

#[tokio::test]
async fn more_partitions_than_the_budget_has_buffers_are_written_early() {
    let worker = Worker::start(&[SMALL]);
    worker.reserve(0..500).await;
    let ids: Vec<_> = (0..500).map(|partition| format!("{partition}-0")).collect();
    let (pusher, file) = (worker.pusher().await, interleaved(3, 2, 4000));
    for batch in &file {
        let replies = soon(join_all(
            ids.iter().map(|id| pusher.push(KEY, id, &batch.0)),
        ))
        .await;
        assert!(replies.into_iter().all(|reply| reply.unwrap().is_empty()));
    }
    assert_eq!(worker.commit(&ids).await.committed_primary_ids, ids);
    let reader = worker.reader().await;
    for id in ids {
        assert_eq!(
            read(&reader, &open_request(KEY, &format!("{id}-0"), WHOLE)).await,
            file
        );
    }
}

#[tokio::test]
async fn a_ready_chunk_passes_those_of_a_slow_disk_on_the_same_connection() {
    let worker = Worker::start(&TWO_DISKS);
    reserve_on_both(&worker).await;
    let file = interleaved(32, 2, 100);
    for partition in 0..2 {
        worker.store(0, partition, &file).await;
    }
    let reader = worker.reader().await;
    let mut streams: Vec<pb::StreamHandler> = Vec::new();
    for map in 0..32 {
        streams.push(
            reader
                .call(&open_request(KEY, "0-0-0", map..map + 1))
                .await
                .unwrap(),
        );
    }
    let slow = worker.disk.hold(Op::Read, "/slow/");
    let meanwhile = async {
        slow.reached().await;
        for (maps, expected) in [(WHOLE, file.clone()), (3..9, in_range(&file, 3..9))] {
            assert_eq!(
                read(&reader, &open_request(KEY, "1-0-0", maps)).await,
                expected
            );
        }
        drop(slow);
    };
    let (parked, ()) = tokio::join!(
        join_all(streams.iter().map(|one| chunks(&reader, one))),
        meanwhile
    );
    assert_eq!(parked.concat().concat(), in_range(&file, WHOLE));
}

#[tokio::test]
async fn the_readers_of_a_slow_disk_leave_memory_for_the_chunks_of_another() {
    let worker = Worker::start(&[("croupier.memory.limit", "64m"), TWO_DISKS[0], TWO_DISKS[1]]);
    reserve_on_both(&worker).await;
    let file = interleaved(2, 4, 64_000);
    for partition in 0..2 {
        worker.store(0, partition, &file).await;
    }
    // Either crowd would take all 4 MiB that there are for replies.
    for (maps, expected, readers) in [
        (0..1, in_range(&file, 0..1), 32),
        (WHOLE, file.clone(), 300),
    ] {
        let reader = worker.reader().await;
        let request = list(&vec!["0-0-0"; readers], maps);
        let opened: pb::OpenStreamListResponse = reader.call(&request).await.unwrap();
        let streams = opened.stream_handler_opt.iter();
        let fetches = streams.map(|one| chunks(&reader, one.stream_handler.as_ref().unwrap()));
        let slow = worker.disk.hold(Op::Read, "/slow/");
        let meanwhile = async {
            slow.reached().await;
            let all_have_come = || worker.pool_used("requests") >= readers as u64 * 1536;
            until("the fetches wait", all_have_come).await;
            let ready = read(&reader, &open_request(KEY, "1-0-0", 1..2)).await;
            assert_eq!(ready, in_range(&file, 1..2));
            drop(slow);
        };
        let (parked, ()) = tokio::join!(join_all(fetches), meanwhile);
        assert!(parked.iter().all(|chunks| chunks.concat() == expected));
    }
}
