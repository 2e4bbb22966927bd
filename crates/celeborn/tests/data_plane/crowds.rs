//! Many writers, and destinations that do not keep up: pushes only wait, and only for their own.

use std::sync::Arc;
use std::time::Duration;

use croupier_base::budget::machine_memory;
use croupier_base::settings::Settings;
use croupier_celeborn::protocol::{Header, Location, Status, WorkerId, pb};
use croupier_celeborn::worker::DataPlane;
use croupier_disk::Op;
use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

/// Stated so that the crowds fill it on a machine of any size.
const ONE_GIB: (&str, &str) = ("croupier.memory.limit", "1g");
const SMALL: (&str, &str) = ("croupier.memory.limit", "64m");
const TWO_DISKS: [(&str, &str); 2] = [
    ("celeborn.worker.storage.dirs", "DIR/slow,DIR/fast"),
    ("croupier.disk.grouping", "directory"),
];
const OTHER_KEY: &str = "app-2-0";

async fn expect_stored(socket: &mut TcpStream) {
    let frame = soon(next_frame(socket)).await;
    let reply = Header::decode_frame(&frame).unwrap();
    let is_stored = matches!(reply, (Header::RpcResponse { .. }, []));
    assert!(is_stored, "{reply:?}");
}

async fn push_frame(worker: &Worker, frame: &[u8]) {
    let mut socket = Worker::socket(worker.id.push_port).await;
    soon(socket.write_all(frame)).await.unwrap();
    expect_stored(&mut socket).await;
}

async fn until_paused(worker: &Worker, connections: u64) {
    let are_paused = || worker.metric("PausedConnectionCount") >= connections;
    until("the crowd waits", are_paused).await;
}

fn stored_bytes(worker: &Worker) -> usize {
    let shuffles = worker.data_plane.shuffles();
    shuffles.iter().map(|one| one.bytes as usize).sum()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn two_hundred_writers_of_large_batches_who_pause_halfway_are_all_served() {
    let worker = Worker::start(&[ONE_GIB]);
    worker.reserve(0..1).await;
    let large = batch(0, 0, 4 << 20);
    let frame = push_header(0, KEY, "0-0").frame(&large.0);
    let (first_part, rest) = frame.split_at(frame.len() / 2);
    let (pause_over, _) = tokio::sync::watch::channel(false);
    let writer = async |_| {
        let mut socket = Worker::socket(worker.id.push_port).await;
        soon(socket.write_all(first_part)).await.unwrap();
        drop(pause_over.subscribe().wait_for(|&is_over| is_over).await);
        soon(socket.write_all(rest)).await.unwrap();
        expect_stored(&mut socket).await;
    };
    let pause = async {
        until_paused(&worker, 100).await;
        // The input here: as long as a bad garbage collection.
        tokio::time::sleep(Duration::from_secs(6)).await;
        pause_over.send_replace(true);
    };
    tokio::join!(join_all((0..200).map(writer)), pause);
    assert_eq!(worker.metric("EvictedConnectionCount"), 0);
    assert_eq!(stored_bytes(&worker), 200 * large.0.len());
    assert_eq!(worker.commit(&["0-0"]).await.committed_primary_ids, ["0-0"]);
}

#[tokio::test]
async fn a_writer_that_never_ends_its_push_makes_way_after_the_stall_timeout() {
    let worker = Worker::start(&[SMALL, ("croupier.network.stallTimeout", "1s")]);
    worker.reserve(0..1).await;
    let large = batch(0, 0, 3 << 20);
    let frame = push_header(0, KEY, "0-0").frame(&large.0);
    let mut stalled = Vec::new();
    while worker.metric("PausePushData") == 0 {
        let mut socket = Worker::socket(worker.id.push_port).await;
        socket.write_all(&frame[..100]).await.unwrap();
        stalled.push(socket);
        let held = stalled.len() as u64 * (6 << 20);
        let is_seen = || worker.pool_used("writes") >= held || worker.metric("PausePushData") > 0;
        until("the header is read", is_seen).await;
    }
    push_frame(&worker, &frame).await;
    assert!(worker.metric("EvictedConnectionCount") > 0);
    assert_eq!(stored_bytes(&worker), large.0.len());
}

#[tokio::test]
async fn a_crowd_at_a_stalled_disk_holds_up_no_push_to_another() {
    let worker = Worker::start(&[SMALL, TWO_DISKS[0], TWO_DISKS[1]]);
    for (partition, disk) in [(0, 0), (1, 1), (2, 1)] {
        worker.reserve_on(disk, partition).await;
    }
    let (large, ready) = (batch(0, 0, 500_000), interleaved(4, 40, 500_000));
    let stall = worker.disk.hold(Op::Write, "/slow/");
    // Half of the crowd wants both disks.
    let writer = async |number: usize| {
        let entries = [("0-0", &large), ("1-0", &large)];
        let reply = push_merged(&worker.pusher().await, &entries[..1 + number % 2]).await;
        assert_eq!(reply.unwrap()[..], [Status::Success as u8]);
    };
    let meanwhile = async {
        until_paused(&worker, 140).await;
        worker.store(0, 2, &ready).await;
        assert!(worker.metric("DiskBuffer") <= 32 << 20);
        drop(stall);
    };
    tokio::join!(join_all((0..200).map(writer)), meanwhile);
    worker.commit(&["0-0", "1-0"]).await;
    assert_eq!(worker.read("0-0-0", WHOLE).await.len(), 200);
    assert_eq!(worker.read("1-0-0", WHOLE).await.len(), 100);
    assert_eq!(worker.read("2-0-0", WHOLE).await, ready);
}

#[tokio::test]
async fn a_push_that_waits_for_a_stalled_disk_is_answered_when_its_shuffle_ends() {
    let worker = Worker::start(&[SMALL]);
    worker.reserve(0..2).await;
    let _stall = worker.disk.hold(Op::Write, "");
    worker
        .reserve_with(pb::ReserveSlots {
            application_id: "app-2".to_owned(),
            ..Worker::reservation(&[worker.location(0)])
        })
        .await;
    let (pusher, large) = (worker.pusher().await, batch(0, 0, 3 << 20));
    let fill = async {
        loop {
            pusher.push(OTHER_KEY, "0-0", &large.0).await.unwrap();
        }
    };
    let wait = async {
        until_paused(&worker, 1).await;
        let pusher = worker.pusher().await;
        let expire = async {
            until_paused(&worker, 2).await;
            worker.data_plane.expire(&shuffle_key(0));
        };
        let reply = tokio::join!(soon(pusher.push(KEY, "0-0", &large.0)), expire).0;
        assert_says(failure(reply), "PARTITION_NOT_FOUND");
    };
    tokio::select! { () = wait => {}, () = fill => {} }
}

#[tokio::test]
async fn a_stopped_replica_holds_up_no_push_to_a_healthy_one() {
    let (worker, healthy) = (Worker::start(&[SMALL]), Worker::start(&[SMALL]));
    // Like a stopped process, it has a socket that the kernel fills and nobody reads.
    let stopped = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut peer = worker.location(0).place;
    peer.worker = Arc::new(WorkerId {
        replicate_port: stopped.local_addr().unwrap().port(),
        ..(*worker.id).clone()
    });
    let location = Location {
        peer: Some(peer),
        ..worker.location(0)
    };
    let request = pb::ReserveSlots {
        application_id: "app-2".to_owned(),
        push_data_timeout: 3_600_000,
        ..Worker::reservation(&[location])
    };
    worker.reserve_with(request).await;
    worker.reserve_pairs(&healthy, 0..1).await;
    let frame = push_header(0, OTHER_KEY, "0-0").frame(&batch(0, 0, 500_000).0);
    let crowd = join_all((0..200).map(async |_| {
        let mut socket = Worker::socket(worker.id.push_port).await;
        socket.write_all(&frame).await.unwrap();
        socket.read_u8().await
    }));
    let file = interleaved(4, 20, 500_000);
    let meanwhile = async {
        until_paused(&worker, 100).await;
        worker.push_all(KEY, "0-0", &file).await;
    };
    tokio::select! {
        () = meanwhile => {}
        answers = crowd => panic!("the stopped replica's pushes ended: {answers:?}"),
    }
    healthy.commit_replicas(&["0-0"]).await;
    assert_eq!(healthy.read("0-0-1", WHOLE).await, file);
}

#[tokio::test]
async fn a_busy_pool_borrows_what_the_others_leave_idle() {
    let worker = Worker::start(&[SMALL]);
    let mut first = 0;
    // Its guarantee is 8 MiB.
    while worker.pool_used("slots") < 10 << 20 {
        worker.reserve(first..first + 500).await;
        first += 500;
    }
}

#[test]
fn the_default_budget_follows_the_machine() {
    let (_, budget) = DataPlane::needs(&Settings::new(), "dir".as_ref()).unwrap();
    let machine = machine_memory().unwrap();
    assert!((machine / 4 - (1 << 20)..=machine / 2).contains(&budget));
}

#[tokio::test]
async fn an_idle_connection_is_closed_only_if_the_settings_ask_for_it() {
    let timeout = ("celeborn.network.timeout", "200ms");
    let closing = ("celeborn.worker.closeIdleConnections", "true");
    let (usual, strict) = (
        Worker::start(&[timeout]),
        Worker::start(&[timeout, closing]),
    );
    usual.reserve(0..1).await;
    let kept = usual.pusher().await;
    for _ in 0..2 {
        let mut closed = Worker::socket(strict.id.push_port).await;
        assert_eq!(soon(closed.read(&mut [0])).await.unwrap(), 0);
    }
    kept.push(KEY, "0-0", &batch(0, 0, 1).0).await.unwrap();
}
