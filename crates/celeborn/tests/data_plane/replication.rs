//! Pushes that go on to a second worker.

use std::io::ErrorKind;
use std::sync::Arc;

use croupier_celeborn::client::Connection;
use croupier_celeborn::protocol::{Bare, Header, Location, Status, WorkerId, pb};
use croupier_disk::Op;
use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

fn assert_cause(text: String, status: &str) {
    assert!(text.starts_with(status), "{text}");
}

#[tokio::test]
async fn both_copies_have_every_acknowledged_batch() {
    let (primary, replica) = (Worker::start(&[]), Worker::start(&[]));
    primary.reserve_pairs(&replica, 0..2).await;
    let mut file = interleaved(4, 10, 3000);
    primary.push_all(KEY, "0-0", &file).await;
    let (last, other) = (batch(1, 99, 5), batch(1, 100, 7));
    let reply = push_merged(&primary.pusher().await, &[("1-0", &other), ("0-0", &last)]).await;
    assert_eq!(reply.unwrap()[..], [0]);
    file.push(last);

    assert_eq!(
        replica
            .commit_replicas(&["0-0", "1-0"])
            .await
            .committed_replica_ids,
        ["0-0", "1-0"]
    );
    primary.commit(&["0-0"]).await;
    assert_eq!(primary.read("0-0-0", WHOLE).await, file);
    assert_eq!(replica.read("0-0-1", WHOLE).await, file);
    assert_eq!(replica.read("0-0-1", 1..2).await, in_range(&file, 1..2));
    assert_eq!(replica.read("1-0-1", WHOLE).await, [other]);
}

#[tokio::test]
async fn the_splits_of_both_copies_are_united() {
    let (primary, replica) = (Worker::start(&[]), Worker::start(&[]));
    primary.reserve_pairs(&replica, 0..3).await;
    primary
        .reserve_pair(&replica, primary.location(3), |request| {
            request.split_threshold = 1
        })
        .await;
    let (pusher, one) = (primary.pusher().await, &batch(0, 0, 10));
    assert_eq!(pusher.push(KEY, "3-0", &one.0).await.unwrap(), "");
    primary.commit(&["0-0"]).await;
    replica.commit_replicas(&["2-0"]).await;

    let reply = push_merged(&pusher, &["0-0", "1-0", "2-0", "3-0"].map(|id| (id, one)))
        .await
        .unwrap();
    let list: pb::PushMergedDataSplitPartitionInfo =
        Bare::decode(&reply[1..]).unwrap().parse().unwrap();
    assert_eq!(
        (reply[0], list.split_partition_indexes, list.status_codes),
        (21, vec![0, 2, 3], vec![21, 21, 22])
    );
    assert_eq!(pusher.push(KEY, "2-0", &one.0).await.unwrap()[..], [21]);
    let stored = replica
        .commit_replicas(&["0-0", "1-0", "3-0"])
        .await
        .committed_replica_ids;
    assert_eq!(stored, ["1-0", "3-0"]);
}

#[tokio::test]
async fn a_replica_whose_disk_fails_is_named_as_the_cause() {
    let (primary, replica) = (
        Worker::start(&[]),
        Worker::start(&[("celeborn.worker.flusher.buffer.size", "1b")]),
    );
    primary.reserve_pairs(&replica, 0..1).await;
    let _broken = replica
        .disk
        .fail(Op::Write, SEGMENTS, ErrorKind::PermissionDenied);
    primary.push_all(KEY, "0-0", &[batch(0, 0, 10)]).await;
    replica.until_flushed().await;
    let reply = primary
        .pusher()
        .await
        .push(KEY, "0-0", &batch(0, 1, 10).0)
        .await;
    assert_cause(failure(reply), "PUSH_DATA_WRITE_FAIL_REPLICA");
    assert_eq!(
        (
            primary.metric("ReplicateDataFailCount"),
            primary.metric("WriteDataFailCount")
        ),
        (1, 0)
    );
    assert_eq!(primary.metric("ReplicateDataWriteFailCount"), 1);
}

#[tokio::test]
async fn the_replicate_port_takes_no_primaries() {
    let worker = Worker::start(&[]);
    worker.reserve(0..1).await;
    let pusher = Connection::open(&worker.id.host, worker.id.replicate_port)
        .await
        .unwrap();
    assert_says(
        failure(pusher.push(KEY, "0-0", &batch(0, 0, 1).0).await),
        "only replicas",
    );
}

/// A primary whose replica the test plays.
async fn scripted(push_data_timeout: i64) -> (Worker, Connection, TcpListener) {
    let (worker, listener) = (
        Worker::start(&[]),
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
    );
    let mut peer = worker.location(0).place;
    let replicate_port = listener.local_addr().unwrap().port();
    peer.worker = Arc::new(WorkerId {
        replicate_port,
        ..(*worker.id).clone()
    });
    let usual = Worker::reservation(&[Location {
        peer: Some(peer),
        ..worker.location(0)
    }]);
    worker
        .reserve_with(pb::ReserveSlots {
            push_data_timeout,
            ..usual
        })
        .await;
    let pusher = worker.pusher().await;
    (worker, pusher, listener)
}

async fn next_push(socket: &mut TcpStream) -> i64 {
    match Header::decode_frame(&next_frame(socket).await).unwrap().0 {
        Header::PushData { id, .. } | Header::PushMergedData { id, .. } => id,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn the_answers_of_stock_replicas_reach_the_client_in_a_form_it_knows() {
    let (_worker, pusher, listener) = scripted(0).await;
    let one = &batch(0, 0, 10);
    let answers: [&[u8]; 6] = [&[], &[0], &[21], &[15], &[30], &[21, 1, 2]];
    let replica = async {
        let mut socket = listener.accept().await.unwrap().0;
        for answer in answers {
            let id = next_push(&mut socket).await;
            socket
                .write_all(&Header::RpcResponse { id }.frame(answer))
                .await
                .unwrap();
        }
        socket
    };
    let client = async {
        let entries = [("0-0", one), ("0-0", one)];
        for status in [
            Status::Success,
            Status::Success,
            Status::HardSplit,
            Status::MapEnded,
            Status::ReplicaCongested,
        ] {
            assert_eq!(
                push_merged(&pusher, &entries).await.unwrap()[0],
                status as u8
            );
        }
        let unreadable = failure(push_merged(&pusher, &entries).await);
        assert_cause(unreadable, "PUSH_DATA_FAIL_NON_CRITICAL_CAUSE_REPLICA");
    };
    tokio::join!(soon(replica), client);
}

#[tokio::test]
async fn a_lost_replica_gives_the_cause_that_excludes_it_and_is_dialled_again() {
    let (worker, pusher, listener) = scripted(0).await;
    let one = batch(0, 0, 10);
    let push = || soon(pusher.push(KEY, "0-0", &one.0));
    let hang_up = async || next_push(&mut listener.accept().await.unwrap().0).await;
    for _ in 0..2 {
        assert_cause(
            failure(tokio::join!(push(), hang_up()).0),
            "PUSH_DATA_CONNECTION_EXCEPTION_REPLICA",
        );
    }
    // The port stays ours, so that no other test gets it, but refuses connections.
    let listener = listener.into_std().unwrap();
    let listener = std::net::TcpStream::from(std::os::fd::OwnedFd::from(listener));
    listener.shutdown(std::net::Shutdown::Both).unwrap();
    assert_cause(
        failure(push().await),
        "PUSH_DATA_CREATE_CONNECTION_FAIL_REPLICA",
    );
    assert_eq!(worker.metric("ReplicateDataConnectionExceptionCount"), 2);
    assert_eq!(worker.metric("ReplicateDataCreateConnectionFailCount"), 1);
}

#[tokio::test]
async fn a_silent_replica_times_out_and_its_memory_comes_back() {
    let (worker, pusher, _listener) = scripted(200).await;
    let large = batch(0, 0, 1 << 20);
    for reply in soon(join_all((0..16).map(|_| pusher.push(KEY, "0-0", &large.0)))).await {
        assert_cause(failure(reply), "PUSH_DATA_TIMEOUT_REPLICA");
    }
    assert_eq!(worker.metric("ReplicateDataTimeoutCount"), 16);
    until("nothing waits to be forwarded", || {
        worker.pool_used("forwards") == 0
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn two_workers_on_small_budgets_replicate_to_each_other_without_deadlock() {
    // Every file's first batch then starts a write, so that both disks are sure to be held.
    let early = ("celeborn.worker.flusher.buffer.size", "64k");
    let workers = [(); 2].map(|()| Worker::start(&[("croupier.memory.limit", "16m"), early]));
    let pairs = [(&workers[0], &workers[1]), (&workers[1], &workers[0])];
    let sizes = [100_000, 1_000_000, 300, 20_000];
    let file: Vec<_> = (0..32)
        .map(|id| batch(0, id, sizes[id as usize % 4]))
        .collect();
    let ids = ["0-0", "1-0", "2-0", "3-0"];
    for (primary, replica) in pairs {
        primary.reserve_pairs(replica, 0..4).await;
    }
    let disks = workers
        .each_ref()
        .map(|worker| worker.disk.hold(Op::Write, ""));
    let pushes = workers
        .iter()
        .flat_map(|worker| ids.map(|id| worker.push_all(KEY, id, &file)));
    let fill_every_pool_first = async {
        join_all(disks.iter().map(|disk| disk.reached())).await;
        // Each of the four pushers ends up waiting, in a pool that depends on who came first.
        let is_stalled = |one: &Worker| one.metric("PausedConnectionCount") >= 4;
        until("both are stalled", || workers.iter().all(is_stalled)).await;
        drop(disks);
    };
    tokio::join!(join_all(pushes), fill_every_pool_first);

    for worker in &workers {
        assert_eq!(worker.metric("PausedConnectionCount"), 0);
        worker.commit(&ids).await;
        worker.commit_replicas(&ids).await;
        for name in ids
            .iter()
            .flat_map(|id| [0, 1].map(|mode| format!("{id}-{mode}")))
        {
            assert_eq!(worker.read(&name, WHOLE).await, file);
        }
    }
}

#[tokio::test]
async fn a_late_forward_of_a_run_that_ended_cleanly_does_not_reach_the_next_run() {
    let (primary, replica) = (Worker::start(&[]), Worker::start(&[]));
    primary.reserve_pairs(&replica, 0..1).await;
    replica.commit_replicas(&["0-0"]).await;
    replica.data_plane.expire(&shuffle_key(0));
    primary.reserve_pairs(&replica, 0..1).await;
    let reply = primary
        .pusher()
        .await
        .push(KEY, "0-0", &batch(0, 0, 10).0)
        .await;
    assert_eq!(reply.unwrap()[..], [Status::HardSplit as u8]);
    assert_eq!(
        replica
            .commit_replicas(&["0-0"])
            .await
            .committed_replica_ids,
        [""; 0]
    );
}
