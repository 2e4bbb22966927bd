//! What a write that fails costs the files that share its segment.

use croupier_disk::Op;

use crate::support::*;

const FILES: i32 = 40;
/// Nothing is written before the commit, which then takes several writes.
const PATIENT: [(&str, &str); 2] = [
    ("croupier.memory.limit", "1g"),
    ("celeborn.worker.flusher.buffer.size", "1m"),
];

fn batch_of(partition: i32) -> Batch {
    large_batch(0, partition, 500_000)
}

/// Commits all files while the writes of these numbers fail, and returns those that are lost.
async fn lost_by(failures: std::ops::Range<usize>) -> Vec<i32> {
    let mut worker = Worker::start(&PATIENT);
    worker.reserve(0..FILES).await;
    worker.push_to_each(0..FILES, batch_of).await;
    let fault = worker.disk.fail_only(Op::Write, SEGMENTS, failures);
    let failed = worker.commit(&ids(0..FILES)).await.failed_primary_ids;
    drop(fault);
    let is_lost = |partition: &i32| failed.contains(&format!("{partition}-0"));
    for _ in 0..2 {
        assert_eq!(
            worker.commit(&ids(0..FILES)).await.failed_primary_ids,
            failed
        );
        for partition in (0..FILES).filter(|partition| !is_lost(partition)) {
            let file = worker.read(&format!("{partition}-0-0"), WHOLE).await;
            assert_eq!(file, [batch_of(partition)]);
        }
        worker = worker.reboot(&[]);
    }
    (0..FILES).filter(is_lost).collect()
}

#[tokio::test]
async fn a_single_failure_costs_nothing() {
    for write in 0..2 {
        assert_eq!(lost_by(write..write + 1).await, []);
    }
}

#[tokio::test]
async fn a_write_that_fails_twice_costs_only_the_partitions_in_it() {
    let lost = lost_by(1..3).await;
    let (first, last) = (lost[0], lost[lost.len() - 1]);
    assert!(first > 0 && last < FILES - 1, "{lost:?}");
    assert_eq!(lost, Vec::from_iter(first..=last));
}

#[tokio::test]
async fn a_streamed_push_whose_write_fails_is_refused_and_costs_its_file_nothing() {
    let worker = Worker::start(&[("croupier.memory.limit", "16m")]);
    let file = [batch(0, 0, 10), large_batch(0, 1, 3 << 20)];
    worker.reserve(0..1).await;
    worker.push_all(KEY, "0-0", &file[..1]).await;
    let pusher = worker.pusher().await;
    let fault = worker.disk.fail_only(Op::Write, SEGMENTS, 2..4);
    let refusal = failure(soon(pusher.push(KEY, "0-0", &file[1].0)).await);
    assert_says(refusal, "PUSH_DATA_WRITE_FAIL_PRIMARY");
    drop(fault);

    assert_eq!(soon(pusher.push(KEY, "0-0", &file[1].0)).await.unwrap(), "");
    worker.commit(&["0-0"]).await;
    assert_eq!(worker.reboot(&[]).read("0-0-0", WHOLE).await, file);
}
