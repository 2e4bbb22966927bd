use croupier_celeborn::protocol::Status;
use futures_util::future::{join, join_all};

use super::*;

const SPLIT: [u8; 1] = [Status::HardSplit as u8];
const HARD: i32 = 1;

#[tokio::test]
async fn what_is_out_of_order_fails_with_its_cause_and_is_never_committed() {
    enum Step {
        Handshake(i32),
        Start(i32, bool),
        Push(i32),
        Raw(&'static [u8]),
        Finish,
        Segment(i32, i32),
    }
    use Step::*;
    let cases: [(bool, &[Step], &str); 16] = [
        (false, &[Push(0)], "no handshake"),
        (false, &[Start(0, false)], "no handshake"),
        (false, &[Handshake(0)], "cannot name 0"),
        (false, &[Handshake(2), Handshake(3)], "cannot name 3"),
        (false, &[Handshake(2), Push(0)], "no region is open"),
        (false, &[Handshake(2), Finish], "no region is open"),
        (
            false,
            &[Handshake(2), Start(0, false), Push(0), Finish, Push(1)],
            "no region is open",
        ),
        (
            false,
            &[Handshake(2), Start(0, false), Push(2)],
            "2 is out of range",
        ),
        (
            false,
            &[Handshake(2), Start(0, true), Push(1)],
            "1 is out of range",
        ),
        (
            false,
            &[Handshake(2), Start(0, false), Push(-1)],
            "negative",
        ),
        (
            false,
            &[Handshake(2), Start(0, false), Push(1), Push(0)],
            "follows a higher one",
        ),
        (
            false,
            &[Handshake(2), Start(0, false), Push(1), Start(1, false)],
            "region 1 is out of order",
        ),
        (
            false,
            &[
                Handshake(2),
                Start(4, false),
                Push(1),
                Finish,
                Start(3, false),
            ],
            "region 3 is out of order",
        ),
        (
            false,
            &[Handshake(2), Start(0, false), Push(0), Raw(b"short")],
            "shorter than its header",
        ),
        (
            true,
            &[Handshake(2), Segment(0, 0), Start(0, false), Push(1)],
            "1 has no segment",
        ),
        (true, &[Handshake(2), Segment(2, 0)], "2 is out of range"),
    ];
    let worker = Worker::start(&[]);
    for (number, (has_segments, steps, cause)) in (0..).zip(cases) {
        let (task, mut reply) = (
            Task::reserve(&worker, number, has_segments).await,
            Ok(Bytes::new()),
        );
        for step in steps {
            done(reply);
            reply = match *step {
                Handshake(subpartitions) => task.handshake(subpartitions).await,
                Start(index, is_broadcast) => task.start(index, is_broadcast).await,
                Push(subpartition) => task.push(&map_batch(subpartition, 0, 0, b"rows")).await,
                Raw(bytes) => task.push(bytes).await,
                Finish => task.finish().await,
                Segment(subpartition, segment) => task.segment(subpartition, segment).await,
            };
        }
        assert_says(failure(reply), cause);
        assert_says(failure(task.finish().await), cause);
        assert_eq!(
            worker.commit(&[&task.id]).await.failed_primary_ids,
            [task.id]
        );
    }
}

#[tokio::test]
async fn a_file_whose_task_stopped_inside_a_region_is_not_committed() {
    let worker = Worker::start(&[]);
    let task = Task::reserve(&worker, 0, false).await;
    done(task.handshake(1).await);
    done(task.start(0, false).await);
    done(task.push(&buffer(0, 0, 10)).await);
    assert_eq!(worker.commit(&["0-0"]).await.failed_primary_ids, ["0-0"]);
}

#[tokio::test]
async fn a_file_is_split_only_between_regions_and_only_if_its_client_can_follow() {
    let worker = Worker::start(&[]);
    for (number, splits) in [(0, true), (1, false)] {
        let reservation = pb::ReserveSlots {
            split_threshold: 1000,
            split_mode: HARD,
            partition_split_enabled: splits,
            ..Task::reservation(worker.location(number), false)
        };
        worker.reserve_with(reservation).await;
        let (task, batches) = (Task::connect(&worker, number).await, &buffers(1, 5, 900)[0]);
        done(task.handshake(1).await);
        done(task.start(0, false).await);
        for batch in batches {
            done(task.push(batch).await);
        }
        done(task.finish().await);
        assert_eq!(task.start(1, false).await.unwrap()[..] == SPLIT, splits);
        assert_eq!(
            worker.commit(&[&task.id]).await.committed_primary_ids,
            [task.id]
        );
        assert_eq!(
            &read_all(&mut connect(&worker).await, number, 0..=0)
                .await
                .unwrap(),
            batches
        );
    }
}

#[tokio::test]
async fn with_default_settings_a_task_keeps_its_file_however_large_and_through_a_drain() {
    let worker = Worker::start(&[("celeborn.worker.shuffle.partitionSplit.max", "2k")]);
    for (number, is_hybrid) in [(0, false), (1, true)] {
        let reservation = pb::ReserveSlots {
            split_threshold: 1000,
            ..Task::reservation(worker.location(number), is_hybrid)
        };
        worker.reserve_with(reservation).await;
    }
    worker.data_plane.set_draining(true);
    for (number, is_hybrid) in [(0, false), (1, true)] {
        let task = Task::connect(&worker, number).await;
        done(task.handshake(1).await);
        if is_hybrid {
            done(task.segment(0, 0).await);
        }
        for region in 0..3 {
            done(task.start(region, false).await);
            done(task.push(&buffer(0, region, 1500)).await);
            done(task.finish().await);
        }
        let reply = worker.commit(&[&task.id]).await;
        assert_eq!(reply.committed_primary_ids, [task.id]);
    }
}

#[tokio::test]
async fn a_worker_that_is_about_to_stop_splits_all_but_hybrid_shuffle() {
    let worker = Worker::start(&[]);
    worker.data_plane.set_about_to_stop();
    for (number, is_hybrid) in [(0, false), (1, true)] {
        let task = Task::reserve(&worker, number, is_hybrid).await;
        assert_eq!(task.handshake(1).await.unwrap()[..] == SPLIT, !is_hybrid);
    }
}

#[tokio::test]
async fn a_push_is_stored_or_fails_whatever_would_split_a_reduce_partition() {
    let worker = Worker::start(&[
        ("celeborn.worker.storage.dirs", "DIR:capacity=2m"),
        ("croupier.memory.limit", "16m"),
    ]);
    let task = Task::reserve(&worker, 0, false).await;
    done(task.handshake(1).await);
    done(task.start(0, false).await);
    worker.data_plane.set_draining(true);
    // The last is too long for memory.
    let batches = [900_000, 900_000, 900_000, 3 << 20].map(|len| buffer(0, len as i32, len));
    for batch in &batches {
        done(task.push(batch).await);
    }
    done(task.finish().await);
    // For the full disk.
    assert_eq!(task.start(1, false).await.unwrap()[..], SPLIT);
    assert_eq!(worker.commit(&["0-0"]).await.committed_primary_ids, ["0-0"]);
    for late in [&batches[0], &batches[3]] {
        assert_says(failure(task.push(late).await), "not open");
    }
    assert_eq!(
        read_all(&mut connect(&worker).await, 0, 0..=0)
            .await
            .unwrap(),
        batches
    );
}

#[tokio::test]
async fn a_region_is_finished_after_the_pushes_before_it_however_long_they_wait() {
    let worker = Worker::start(&[("croupier.memory.limit", "16m")]);
    let (task, batches) = (
        Task::reserve(&worker, 0, false).await,
        buffers(60, 8, 32 << 10).concat(),
    );
    done(task.handshake(60).await);
    done(task.start(0, false).await);
    let hold = worker.disk.hold(croupier_disk::Op::Write, SEGMENTS);
    let lift = async {
        until("pushes pause", || {
            worker.metric("PausedConnectionCount") > 0
        })
        .await;
        drop(hold);
    };
    let write = async {
        // More at once would not be queued in their order.
        let (most, last) = batches.split_at(batches.len() - 20);
        for batch in most {
            done(task.push(batch).await);
        }
        let (pushed, finished) = join(
            join_all(last.iter().map(|one| task.push(one))),
            task.finish(),
        )
        .await;
        pushed.into_iter().chain([finished]).for_each(done);
    };
    join(write, lift).await;
    assert_eq!(worker.commit(&["0-0"]).await.committed_primary_ids, ["0-0"]);
    assert!(
        read_all(&mut connect(&worker).await, 0, 0..=59)
            .await
            .unwrap()
            == batches
    );
}

#[tokio::test]
async fn a_broadcast_region_is_stored_once() {
    let worker = Worker::start(&[]);
    let (task, batch) = (Task::reserve(&worker, 0, false).await, buffer(0, 0, 30_000));
    done(task.handshake(100).await);
    done(task.start(0, true).await);
    done(task.push(&batch).await);
    done(task.finish().await);
    worker.commit(&["0-0"]).await;
    assert!(worker.metric("LocalFlushSize") < 31_000);
    let read = read_all(&mut connect(&worker).await, 0, 0..=99)
        .await
        .unwrap();
    assert!(read == vec![batch; 100]);
}

#[tokio::test]
async fn a_shuffle_has_files_of_one_kind() {
    let worker = Worker::start(&[]);
    worker.reserve(0..1).await;
    let reply: pb::ReserveSlotsResponse = worker
        .ask(&Task::reservation(worker.location(1), false))
        .await;
    assert_says(reply.reason, "not that of the shuffle's other slots");
    assert_says(
        failure(Task::connect(&worker, 0).await.handshake(1).await),
        "reduce partitions",
    );
}

#[tokio::test]
async fn a_file_that_is_released_is_gone_and_the_last_takes_the_bytes_along() {
    let (worker, batches) = (Worker::start(&[]), buffers(1, 2, 100));
    let release = async |task: i32| {
        let request = pb::DestroyWorkerSlots {
            shuffle_key: KEY.to_owned(),
            primary_locations: vec![format!("{task}-0")],
            ..Default::default()
        };
        let reply: pb::DestroyWorkerSlotsResponse = worker.ask(&request).await;
        assert_eq!(reply, Default::default());
    };
    for task in 0..2 {
        Task::store(&worker, task, &batches).await;
    }
    let mut reader = connect(&worker).await;
    release(0).await;
    assert_says(read_all(&mut reader, 0, 0..=0).await.unwrap_err(), GONE);
    assert_eq!(read_all(&mut reader, 1, 0..=0).await.unwrap(), batches[0]);
    release(1).await;
    until("its files are deleted", || worker.paths().is_empty()).await;
    Task::store(&worker, 2, &batches).await;
    assert_eq!(read_all(&mut reader, 2, 0..=0).await.unwrap(), batches[0]);
}

#[test]
fn a_later_attempt_of_a_task_does_not_begin_its_shuffle_anew() {
    let location = Worker::start(&[]).location(7);
    assert!(Worker::reservation(std::slice::from_ref(&location)).has_first_epoch());
    assert!(!Task::reservation(location, false).has_first_epoch());
}
