use std::io::ErrorKind;

use croupier_disk::Op;

use super::*;

/// Opens a stream whose first event is its backlog.
async fn open_idle(
    reader: &mut CreditConnection,
    task: i32,
    subpartitions: RangeInclusive<i32>,
) -> i64 {
    let stream = open(reader, task, subpartitions).await.unwrap();
    assert!(matches!(next(reader).await, Event::Backlog { .. }));
    stream
}

#[tokio::test]
async fn a_range_that_the_file_lacks_and_negative_credit_fail_only_their_reader() {
    let (worker, batches) = (Worker::start(&[]), buffers(3, 2, 100));
    Task::store(&worker, 0, &batches).await;
    let mut reader = connect(&worker).await;
    for (first, last) in [(0, 3), (-1, 0), (2, 1), (0, i32::MAX)] {
        let error = open(&mut reader, 0, first..=last).await.unwrap_err();
        assert_eq!(
            error,
            format!("the file does not have subpartitions {first} to {last}")
        );
    }
    let stream = open_idle(&mut reader, 0, 0..=0).await;
    reader.add_credit(stream, -1);
    let error = "credit cannot be -1".to_owned();
    assert_eq!(next(&mut reader).await, Event::Failed { stream, error });
    // A stream that has ended ignores credit.
    reader.add_credit(stream, 5);
    assert_eq!(
        read_all(&mut reader, 0, 1..=2).await.unwrap(),
        batches[1..].concat()
    );
}

#[tokio::test]
async fn the_producer_is_run_again_only_when_its_data_is_gone() {
    let worker = Worker::start(&[]);
    assert_says(
        open(&mut connect(&worker).await, 0, 0..=0)
            .await
            .unwrap_err(),
        GONE,
    );
    let batches = buffers(1, 3, 100);
    Task::store(&worker, 0, &batches).await;
    let mut reader = connect(&worker).await;
    assert_says(open(&mut reader, 1, 0..=0).await.unwrap_err(), GONE);
    for (kind, is_gone) in [
        (ErrorKind::ResourceBusy, false),
        (ErrorKind::NotFound, true),
    ] {
        let _fault = worker.disk.fail(Op::Read, SEGMENTS, kind);
        let error = read_all(&mut reader, 0, 0..=0).await.unwrap_err();
        assert_eq!(error.contains(GONE), is_gone, "{error}");
    }
    assert_eq!(read_all(&mut reader, 0, 0..=0).await.unwrap(), batches[0]);
    worker.data_plane.begin_close();
    assert_eq!(
        open(&mut reader, 0, 0..=0).await.unwrap_err(),
        "the worker is shutting down"
    );
}

#[tokio::test]
async fn readers_without_credit_hold_little_and_delay_nobody() {
    let (worker, batches) = (Worker::start(&[]), buffers(2, 100, 32 << 10));
    Task::store(&worker, 0, &batches).await;
    let (mut reader, mut streams) = (connect(&worker).await, Vec::new());
    for _ in 0..2000 {
        streams.push(open_idle(&mut reader, 0, 0..=1).await);
    }
    until("no reply is held", || worker.pool_used("replies") == 0).await;
    assert!(worker.pool_used("requests") < 2000 * (8 << 10));
    assert!(read_all(&mut reader, 0, 1..=1).await.unwrap() == batches[1]);
    worker.data_plane.expire(&shuffle_key(0));
    until("its files are deleted", || worker.paths().is_empty()).await;
    reader.add_credit(streams[0], 1);
    assert!(matches!(next(&mut reader).await, Event::Failed { error, .. } if error.contains(GONE)));
    reader.end(streams[1]);
    assert!(open(&mut reader, 0, 0..=0).await.is_err());
    worker.until_metric("ActiveCreditStreamCount", 1998).await;
    drop(reader);
    worker.until_metric("ActiveCreditStreamCount", 0).await;
}

#[tokio::test]
async fn past_its_share_an_open_is_refused_and_credit_is_still_taken() {
    let (worker, batches) = (
        Worker::start(&[("croupier.memory.limit", "16m")]),
        buffers(1, 40, 100),
    );
    Task::store(&worker, 0, &batches).await;
    let (mut reader, mut streams) = (connect(&worker).await, Vec::new());
    let refusal = loop {
        match open(&mut reader, 0, 0..=0).await {
            Ok(stream) => streams.push(stream),
            Err(refusal) => break refusal,
        }
        next(&mut reader).await;
    };
    assert_says(refusal, "croupier.memory.limit");
    assert!(streams.len() > 500, "{}", streams.len());
    reader.add_credit(streams[0], 1);
    assert!(matches!(next(&mut reader).await, Event::Data { batch, .. } if batch == batches[0][0]));
}

#[tokio::test]
async fn two_workers_give_their_streams_different_ids() {
    let mut ids = Vec::new();
    for worker in [Worker::start(&[]), Worker::start(&[])] {
        Task::store(&worker, 0, &buffers(1, 1, 10)).await;
        ids.push(open_idle(&mut connect(&worker).await, 0, 0..=0).await);
    }
    assert!(ids[0].abs_diff(ids[1]) > 1 << 20, "{ids:?}");
}
