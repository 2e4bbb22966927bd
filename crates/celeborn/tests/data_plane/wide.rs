//! Very many partitions: what each costs, and what happens near the limit.

use croupier_celeborn::protocol::{Status, pb};
use croupier_disk::Op;

use crate::support::*;

const TWO_GIB: (&str, &str) = ("croupier.memory.limit", "2g");

#[tokio::test]
async fn small_batches_for_twenty_thousand_partitions_make_few_and_large_writes() {
    const FILES: i32 = 20_000;
    let worker = Worker::start(&[("croupier.memory.limit", "256m")]);
    let batch_of = |map, partition| batch(map, partition, 1024 - 16);
    worker.reserve(0..FILES).await;
    for map in 0..4 {
        (worker.push_to_each(0..FILES, |partition| batch_of(map, partition))).await;
    }
    assert_eq!(worker.commit(&ids(0..FILES)).await.status, 0);
    let writes = worker.disk.seen(Op::Write).len();
    assert!((4 * FILES as usize * 1024) / writes >= 1 << 20, "{writes}");
    assert_eq!(worker.file_names(), ["commit-0", "segment-0"]);
    for partition in (0..FILES).step_by(499) {
        let expected = Vec::from_iter((0..4).map(|map| batch_of(map, partition)));
        assert_eq!(
            worker.read(&format!("{partition}-0-0"), WHOLE).await,
            expected
        );
    }
}

#[tokio::test]
async fn a_million_slots_are_open_in_two_gibibytes() {
    let worker = Worker::start(&[TWO_GIB]);
    for first in (0..1_000_000).step_by(100_000) {
        worker.reserve(first..first + 100_000).await;
    }
    assert_eq!(worker.data_plane.open_slots(), 1_000_000);
    assert!(!worker.data_plane.is_near_a_limit());
    let file = interleaved(2, 2, 10);
    worker.store(0, 999_999, &file).await;
    assert_eq!(worker.read("999999-0-0", WHOLE).await, file);
}

#[tokio::test]
async fn ten_million_committed_files_would_take_a_fraction_of_two_gibibytes() {
    const FILES: usize = 40_000;
    // A worker among many has only every so-manieth partition, which a bitmap holds less well.
    for (workers, most_bytes_each) in [(1, 8), (50, 24)] {
        let worker = Worker::start(&[TWO_GIB]);
        let partitions = (0..).step_by(workers).take(FILES);
        let locations = Vec::from_iter(partitions.clone().map(|one| worker.location(one)));
        worker.reserve_with(Worker::reservation(&locations)).await;
        (worker.push_to_each(partitions.clone(), |one| batch(0, one, 1))).await;
        let committed = worker.commit(&ids(partitions)).await;
        assert_eq!(committed.committed_primary_ids.len(), FILES);
        let is_cheap =
            |worker: &Worker| worker.pool_used("slots") <= FILES as u64 * most_bytes_each;
        until("the slots' memory is back", || is_cheap(&worker)).await;

        let worker = worker.restart(&[TWO_GIB]);
        assert_eq!(worker.data_plane.shuffles()[0].files, FILES as u64);
        assert!(is_cheap(&worker), "{}", worker.pool_used("slots"));
    }
}

#[tokio::test]
async fn four_hundred_thousand_empty_files_lock_nobody_out() {
    let settings = [("croupier.memory.limit", "64m")];
    let mut worker = Worker::start(&settings);
    for first in (0..400_000).step_by(20_000) {
        worker.reserve(first..first + 20_000).await;
        assert_eq!(worker.commit(&ids(first..first + 20_000)).await.status, 0);
    }
    for shuffle in 1..3 {
        let status = worker
            .data_plane
            .shuffles()
            .into_iter()
            .map(|one| one.files)
            .max();
        assert_eq!(status, Some(400_000));
        assert!(worker.pool_used("slots") < 2 << 20 && !worker.data_plane.is_near_a_limit());
        worker.store(shuffle, 0, &interleaved(2, 2, 10)).await;
        worker = worker.restart(&settings);
    }
}

#[tokio::test]
async fn a_worker_is_near_its_limit_well_before_it_refuses_slots_and_until_they_are_gone() {
    for is_committed in [true, false] {
        let worker = Worker::start(&[("croupier.memory.limit", "16m")]);
        let (mut open, mut open_at_warning) = (0, None);
        let refusal = loop {
            let locations = Vec::from_iter((open..open + 200).map(|one| worker.location(one)));
            let reply: pb::ReserveSlotsResponse =
                worker.ask(&Worker::reservation(&locations)).await;
            if reply.status != Status::Success.into() {
                break reply.reason;
            }
            open += 200;
            open_at_warning =
                open_at_warning.or(worker.data_plane.is_near_a_limit().then_some(open));
        };
        assert_says(refusal, "croupier.memory.limit");
        let warned = open_at_warning.expect("there was no warning");
        assert!(
            (open / 2..open * 9 / 10).contains(&warned),
            "{warned} of {open}"
        );
        assert!(worker.data_plane.is_near_a_limit());

        match is_committed {
            true => assert_eq!(worker.commit(&ids(0..open)).await.status, 0),
            false => worker.data_plane.expire(&shuffle_key(0)),
        }
        until("it is far from it", || !worker.data_plane.is_near_a_limit()).await;
        worker.store(1, 0, &interleaved(2, 2, 10)).await;
    }
}

#[tokio::test]
async fn a_wave_of_readers_is_served_from_blocks_that_were_read_ahead() {
    const FILES: i32 = 2000;
    let worker = Worker::start(&[]);
    let file = |partition| [0, 1].map(|map| batch(map, partition, 1000));
    worker.reserve(0..FILES).await;
    for map in 0..2 {
        (worker.push_to_each(0..FILES, |one| file(one)[map].clone())).await;
    }
    worker.commit(&ids(0..FILES)).await;

    let reader = worker.reader().await;
    for partition in 0..FILES {
        let request = open_request(KEY, &format!("{partition}-0-0"), WHOLE);
        assert_eq!(read(&reader, &request).await, file(partition));
    }
    let reads = worker.disk.seen(Op::Read).len();
    assert!(reads < FILES as usize / 2, "{reads}");
    until("they are dropped", || worker.pool_used("readAhead") == 0).await;
}
