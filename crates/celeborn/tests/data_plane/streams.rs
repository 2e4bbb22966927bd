//! The life of a stream, and requests for what is not there.

use croupier_base::activity::Tenant;
use croupier_celeborn::protocol::{Header, pb};
use croupier_celeborn::security::Caller;
use croupier_disk::Op;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

#[tokio::test]
async fn a_stream_outlives_its_connection_until_it_is_ended() {
    let worker = Worker::start(&[]);
    let file = interleaved(2, 2, 10);
    worker.store(0, 0, &file).await;
    let stream = worker
        .reader()
        .await
        .call(&open_request(KEY, "0-0-0", WHOLE))
        .await
        .unwrap();
    let reader = worker.reader().await;
    assert_eq!(chunks(&reader, &stream).await, [file]);
    for number in [-1, 1] {
        let fetched = reader.fetch_chunk(stream.stream_id, number).await;
        assert_says(failure(fetched.map(drop)), "no such chunk");
    }
    assert_eq!(worker.metric("ActiveChunkStreamCount"), 1);

    reader.end_stream(stream.stream_id).await.unwrap();
    assert_says(
        failure(reader.fetch_chunk(stream.stream_id, 0).await.map(drop)),
        "is not open",
    );
    assert_eq!(worker.metric("ActiveChunkStreamCount"), 0);
    assert_eq!(worker.metric("FetchLocalChunkFailCount"), 3);
}

#[tokio::test]
async fn streams_that_are_never_ended_make_way_for_those_in_use() {
    let worker = Worker::start(&[("croupier.memory.limit", "16m")]);
    let file = interleaved(2, 2, 10);
    worker.store(0, 0, &file).await;
    let reader = worker.reader().await;
    let in_use = reader
        .call(&open_request(KEY, "0-0-0", WHOLE))
        .await
        .unwrap();
    for _ in 0..50 {
        let request = list(&["0-0-0"; 100], WHOLE);
        let reply: pb::OpenStreamListResponse = reader.call(&request).await.unwrap();
        assert!(
            reply
                .stream_handler_opt
                .iter()
                .all(|entry| entry.status == 0)
        );
        assert_eq!(chunks(&reader, &in_use).await.concat(), file);
    }
    assert!(worker.metric("EvictedChunkStreamCount") > 0);
}

#[tokio::test]
async fn a_batch_open_past_the_budget_is_refused_and_the_connection_goes_on() {
    let worker = Worker::start(&[("croupier.memory.limit", "16m")]);
    let file = interleaved(2, 2, 10);
    worker.store(0, 0, &file).await;
    let reader = worker.reader().await;
    for files in [1000, 100_000] {
        let request = list(&vec!["0-0-0"; files], WHOLE);
        let reply = reader.call::<pb::OpenStreamListResponse>(&request).await;
        assert_says(failure(reply), "croupier.memory.limit");
    }
    assert_eq!(
        read(&reader, &open_request(KEY, "0-0-0", WHOLE)).await,
        file
    );
}

#[tokio::test]
async fn only_committed_partition_files_can_be_opened() {
    let worker = Worker::start(&[]);
    worker.store(0, 0, &interleaved(2, 2, 10)).await;
    worker.reserve(1..2).await;
    let reader = worker.reader().await;
    let path = worker.path_of("segment-0").display().to_string();
    for name in [
        "1-0-0",
        "0-0-1",
        "0-0-0.index",
        "0-0-0.sorted",
        "segment-0",
        "commit-0",
        "../lock",
        "./0-0-0",
        &path,
        "",
    ] {
        let opened = reader
            .call::<pb::StreamHandler>(&open_request(KEY, name, WHOLE))
            .await;
        assert_says(failure(opened), "no committed file");
    }
    let opened = reader
        .call::<pb::StreamHandler>(&open_request("../app-1-0", "0-0-0", WHOLE))
        .await;
    assert_says(failure(opened), "not on this worker");
}

#[tokio::test]
async fn an_expired_file_is_not_removed_under_a_fetch() {
    let worker = Worker::start(&[]);
    let file = interleaved(2, 2, 10);
    worker.store(0, 0, &file).await;
    let reader = worker.reader().await;
    let stream = reader
        .call(&open_request(KEY, "0-0-0", WHOLE))
        .await
        .unwrap();
    let opening = worker.disk.hold(Op::Open, SEGMENTS);
    let expire = async {
        opening.reached().await;
        worker.data_plane.expire(&shuffle_key(0));
        worker.store(1, 0, &[]).await;
        assert!(worker.path_of("segment-0").exists());
        drop(opening);
    };
    assert_eq!(tokio::join!(chunks(&reader, &stream), expire).0, [file]);
    until("only the other shuffle's record is left", || {
        worker.paths().len() == 1
    })
    .await;
    assert_eq!(worker.metric("ActiveChunkStreamCount"), 0);
}

#[tokio::test]
async fn another_application_can_neither_push_nor_read_nor_end_a_stream() {
    let worker = Worker::start(&[]);
    worker.store(0, 0, &interleaved(2, 2, 10)).await;
    let worker = Worker::start_in(worker.stop(), &[], Caller::application("app-2"));
    worker.reserve(1..2).await;
    let request = open_request(KEY, "0-0-0", WHOLE);
    let stream = worker
        .data_plane
        .open_stream_blocking(&Caller::application(APP), &request)
        .unwrap();

    let (reader, pusher) = (worker.reader().await, worker.pusher().await);
    reader.end_stream(stream.stream_id).await.unwrap();
    let refusals = [
        failure(reader.call::<pb::StreamHandler>(&request).await),
        failure(reader.fetch_chunk(stream.stream_id, 0).await.map(drop)),
        failure(pusher.push(KEY, "1-0", &batch(0, 0, 10).0).await),
    ];
    refusals
        .iter()
        .for_each(|text| assert_says(text, "app-2 is not authorized"));
    assert_eq!(worker.metric("ActiveChunkStreamCount"), 1);
}

#[tokio::test]
async fn traffic_and_failures_are_counted_by_application() {
    let worker = Worker::start(&[]);
    worker.store(0, 0, &interleaved(2, 8, 100_000)).await;
    worker.read("0-0-0", 0..1).await;
    let missing = open_request(KEY, "7-0-0", WHOLE);
    failure(
        worker
            .reader()
            .await
            .call::<pb::StreamHandler>(&missing)
            .await,
    );

    let (activity, tenant) = (worker.data_plane.activity(), Tenant::named(APP));
    until("the chunks are counted", || {
        activity.by_tenant()[&tenant].sent > 800_000
    })
    .await;
    assert!(activity.by_tenant()[&tenant].received > 1_000_000);
    assert_eq!(Vec::from_iter(activity.by_tenant().into_keys()), [tenant]);
    let failures = &activity.failures()["open failed"];
    assert_eq!((failures.count, &*failures.last_application), (1, APP));
}

#[tokio::test]
async fn heartbeats_are_echoed_and_a_misplaced_frame_ends_the_connection() {
    let worker = Worker::start(&[]);
    for port in [
        worker.id.push_port,
        worker.id.fetch_port,
        worker.id.replicate_port,
    ] {
        let mut socket = Worker::socket(port).await;
        let heartbeat = Header::Heartbeat.frame(&[]);
        socket.write_all(&heartbeat).await.unwrap();
        let mut echo = vec![0; heartbeat.len()];
        soon(socket.read_exact(&mut echo)).await.unwrap();
        assert_eq!(echo, heartbeat);

        socket
            .write_all(&Header::RpcResponse { id: 1 }.frame(&[]))
            .await
            .unwrap();
        assert_eq!(soon(socket.read(&mut echo)).await.unwrap_or(0), 0);
    }
}
