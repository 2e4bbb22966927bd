//! Many readers, and readers that never read: others get their chunks meanwhile.

use std::ops::Range;

use croupier_celeborn::protocol::{Header, Slice, pb};
use croupier_disk::Op;
use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpSocket, TcpStream};

use crate::support::*;

const OTHER_KEY: &str = "app-2-0";

/// Nothing here may depend on a reader being closed.
fn start(memory: &str) -> Worker {
    Worker::start(&[
        ("croupier.memory.limit", memory),
        ("croupier.network.stallTimeout", "1h"),
        ("croupier.worker.rangeRead", "gather"),
        ("celeborn.worker.storage.dirs", "DIR/slow,DIR/fast"),
        ("croupier.disk.grouping", "directory"),
    ])
}

async fn store_on(worker: &Worker, disk: usize, partition: i32, file: &[Batch]) {
    worker.reserve_on(disk, partition).await;
    worker.store(0, partition, file).await;
}

/// Stores `0-0-0` of [`OTHER_KEY`] on the fast disk.
async fn store_for_another_application(worker: &Worker, file: &[Batch]) {
    let mut location = worker.location(0);
    location.place.mount_point = worker.data_plane.disks().remove(1).mount_point.into();
    let reservation = pb::ReserveSlots {
        application_id: "app-2".to_owned(),
        ..Worker::reservation(&[location])
    };
    worker.reserve_with(reservation).await;
    worker.push_all(OTHER_KEY, "0-0", file).await;
    let commit = pb::CommitFiles {
        application_id: "app-2".to_owned(),
        ..Worker::commit_request(&["0-0"])
    };
    let _: pb::CommitFilesResponse = worker.ask(&commit).await;
}

async fn assert_is_served(worker: &Worker, key: &str, name: &str, file: &[Batch]) {
    let reader = worker.reader().await;
    assert_eq!(read(&reader, &open_request(key, name, WHOLE)).await, file);
    let range = read(&reader, &open_request(key, name, 0..1)).await;
    assert_eq!(range, in_range(file, 0..1));
}

/// Each asks `times` for the first chunk of these maps of `0-0-0`, and reads nothing.
async fn crowd(worker: &Worker, readers: usize, times: usize, maps: Range<i32>) -> Vec<TcpStream> {
    let opener = worker.reader().await;
    let request = open_request(KEY, "0-0-0", maps);
    let stream: pb::StreamHandler = opener.call(&request).await.unwrap();
    let slice = Slice {
        stream_id: stream.stream_id,
        chunk_index: 0,
        offset: 0,
        len: i32::MAX,
    };
    let requests = Header::ChunkFetchRequest(slice).frame(&[]).repeat(times);
    let mut sockets = Vec::new();
    for _ in 0..readers {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(4096).unwrap();
        let address = ([127, 0, 0, 1], worker.id.fetch_port).into();
        let mut socket = socket.connect(address).await.unwrap();
        socket.write_all(&requests).await.unwrap();
        sockets.push(socket);
    }
    sockets
}

async fn until_requests_wait(worker: &Worker) {
    until("requests wait", || worker.pool_waits("requests") > 0).await;
}

#[tokio::test]
async fn a_crowd_at_a_stalled_disk_holds_up_no_other_application() {
    let worker = start("16m");
    let file = interleaved(2, 2, 10);
    store_on(&worker, 0, 0, &file).await;
    store_for_another_application(&worker, &file).await;
    let stall = worker.disk.hold(Op::Read, "/slow/");
    let waiting = crowd(&worker, 200, 20, WHOLE).await;
    until_requests_wait(&worker).await;

    assert_is_served(&worker, OTHER_KEY, "0-0-0", &file).await;
    drop(stall);
    let finish = async |mut socket: TcpStream| {
        for _ in 0..20 {
            assert!(next_frame(&mut socket).await.ends_with(&joined(&file)));
        }
    };
    soon(join_all(waiting.into_iter().map(finish))).await;
}

#[tokio::test]
async fn readers_that_never_read_are_bounded_and_hold_up_no_other_application() {
    let worker = start("64m");
    let file = interleaved(2, 100, 10_000);
    store_on(&worker, 1, 0, &file).await;
    store_for_another_application(&worker, &file).await;
    let deaf = crowd(&worker, 30, 400, 0..1).await;
    until_requests_wait(&worker).await;
    until("chunks wait", || worker.pool_waits("replies") >= deaf.len()).await;

    assert_is_served(&worker, OTHER_KEY, "0-0-0", &file).await;
    assert!(worker.pool_used("replies") + worker.pool_used("requests") < 16 << 20);
    assert_eq!(worker.metric("EvictedConnectionCount"), 0);
}

#[tokio::test]
async fn readers_that_never_read_hold_up_no_reader_of_the_same_file() {
    let worker = start("4g");
    let file = interleaved(2, 100, 10_000);
    store_on(&worker, 1, 0, &file).await;
    let deaf = crowd(&worker, 20, 100, 0..1).await;
    until("they have more than is read ahead", || {
        worker.pool_used("replies") > 48 << 20 && worker.pool_waits("replies") >= deaf.len()
    })
    .await;

    assert_is_served(&worker, KEY, "0-0-0", &file).await;
    assert_eq!(worker.metric("EvictedConnectionCount"), 0);
}

#[tokio::test]
async fn indexes_that_wait_for_a_stalled_disk_leave_memory_for_those_of_another() {
    // Together they are larger than the memory for indexes.
    const FILES: i32 = 16;
    let worker = start("16m");
    let file = interleaved(2, 2000, 1);
    for partition in 0..=FILES {
        store_on(&worker, usize::from(partition == FILES), partition, &file).await;
    }
    let names = Vec::from_iter((0..FILES).map(|partition| format!("{partition}-0-0")));
    let request = list(&Vec::from_iter(names.iter().map(String::as_str)), 0..1);
    let (reader, stall) = (worker.reader().await, worker.disk.hold(Op::Read, "/slow/"));
    let meanwhile = async {
        stall.reached().await;
        assert_is_served(&worker, KEY, &format!("{FILES}-0-0"), &file).await;
        drop(stall);
    };
    let (opened, ()) = tokio::join!(
        reader.call::<pb::OpenStreamListResponse>(&request),
        meanwhile
    );
    let entries = opened.unwrap().stream_handler_opt;
    assert!(entries.iter().all(|entry| entry.stream_handler.is_some()));
}
