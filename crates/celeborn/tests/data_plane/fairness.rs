//! Replies that are held back, and the statuses that ask a client to slow down.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use croupier_celeborn::client::Connection;
use croupier_celeborn::dynamic::Levels;
use croupier_celeborn::protocol::{Bare, Status, pb};
use croupier_disk::Op;
use futures_util::future::{join, join_all};

use crate::support::*;

const USER_LIMIT: &str = "celeborn.worker.congestionControl.userProduceSpeed.high.watermark";
const ENABLED: (&str, &str) = ("celeborn.worker.congestionControl.enabled", "true");
/// No batch of these tests is paid for in the time that a reply may be held.
const CRAWL: [(&str, &str); 2] = [ENABLED, (USER_LIMIT, "1b")];
const SMALL: (&str, &str) = ("croupier.memory.limit", "16m");
const OTHER_KEY: &str = "app-2-0";
/// A quarter of it, in milliseconds, is the longest hold.
const SHORT_TIMEOUT: i64 = 400;
/// Lets a replica hold a reply for as long as a primary may.
const LONG_TIMEOUT: i64 = 3_600_000;

fn user(name: &str) -> Option<pb::UserIdentifier> {
    Some(pb::UserIdentifier {
        tenant_id: "tenant".to_owned(),
        name: name.to_owned(),
    })
}

/// Partition 0 of `KEY` for ann, and of `OTHER_KEY` for bob.
async fn reserve_for_both(worker: &Worker) {
    for (application, name) in [(APP, "ann"), ("app-2", "bob")] {
        let request = pb::ReserveSlots {
            application_id: application.to_owned(),
            user: user(name),
            ..Worker::reservation(&[worker.location(0)])
        };
        worker.reserve_with(request).await;
    }
}

fn limit_ann(worker: &Worker) {
    let mut levels = Levels::default();
    levels.set("tenant", "ann", USER_LIMIT, "1b");
    worker.data_plane.set_dynamic(levels.into());
}

async fn push(pusher: &Connection, key: &str, batch: &Batch) -> Vec<u8> {
    soon(pusher.push(key, "0-0", &batch.0))
        .await
        .unwrap()
        .to_vec()
}

#[tokio::test]
async fn a_limit_holds_one_users_replies_until_it_is_lifted_and_no_push_behind_them() {
    let worker = Worker::start(&[SMALL]);
    reserve_for_both(&worker).await;
    limit_ann(&worker);
    // The last is too long for memory, and takes another path.
    let file = [
        batch(0, 0, 1000),
        batch(0, 1, 1000),
        large_batch(0, 2, 2 << 20),
    ];
    let pusher = worker.pusher().await;
    let held = async {
        let merged = [("0-0", &file[1])];
        let (plain, merged, streamed) = tokio::join!(
            biased;
            push(&pusher, KEY, &file[0]),
            push_merged(&pusher, &merged),
            push(&pusher, KEY, &file[2])
        );
        [plain, merged.unwrap().to_vec(), streamed]
    };
    let meanwhile = async {
        worker.until_metric("HeldPushReplies", 3).await;
        for batch in &file {
            assert_eq!(push(&pusher, OTHER_KEY, batch).await, []);
        }
        assert_eq!(worker.metric("HeldPushReplies"), 3);
        assert!(worker.pool_used("heldReplies") > 0);
        worker.data_plane.set_dynamic(Default::default());
    };
    let (replies, ()) = join(held, meanwhile).await;
    assert_eq!(replies, [[Status::PrimaryCongested as u8]; 3]);
    assert_eq!(worker.metric("CongestedPushCount"), 3);
    assert_eq!(worker.pool_used("heldReplies"), 0);
    worker.commit(&["0-0"]).await;
    assert_eq!(worker.read("0-0-0", WHOLE).await, file);
}

#[tokio::test]
async fn no_limit_makes_a_client_time_out_or_hides_a_split() {
    let worker = Worker::start(&CRAWL);
    let request = pb::ReserveSlots {
        push_data_timeout: SHORT_TIMEOUT,
        split_threshold: 10_000,
        ..Worker::reservation(&[worker.location(0)])
    };
    worker.reserve_with(request).await;
    let (pusher, one) = (worker.pusher().await, batch(0, 0, 20_000));
    assert_eq!(
        push(&pusher, KEY, &one).await,
        [Status::PrimaryCongested as u8]
    );
    assert_eq!(push(&pusher, KEY, &one).await, [Status::SoftSplit as u8]);
    assert_eq!(worker.metric("HeldPushTime"), 2);

    let reply = push_merged(&pusher, &[("0-0", &one), ("9-0", &one)])
        .await
        .unwrap();
    let list: pb::PushMergedDataSplitPartitionInfo =
        Bare::decode(&reply[1..]).unwrap().parse().unwrap();
    assert_eq!((reply[0], list.status_codes), (21, vec![22, 21]));
    assert_eq!(worker.metric("HeldPushTime"), 2, "a hard split was held");
}

#[tokio::test]
async fn a_worker_that_drains_or_loses_a_client_holds_nothing() {
    let worker = Worker::start(&CRAWL);
    worker.reserve(0..1).await;
    let (one, gone) = (batch(0, 0, 1000), worker.pusher().await);
    tokio::select! {
        _ = push(&gone, KEY, &one) => panic!("it was not held"),
        () = worker.until_metric("HeldPushReplies", 1) => {}
    }
    drop(gone);
    worker.until_metric("HeldPushReplies", 0).await;
    assert_eq!(worker.metric("HeldPushTime"), 0);

    let pusher = worker.pusher().await;
    let drain = async {
        worker.until_metric("HeldPushReplies", 1).await;
        worker.data_plane.set_draining(true);
    };
    let (reply, ()) = join(push(&pusher, KEY, &one), drain).await;
    assert_eq!(reply, [Status::PrimaryCongested as u8]);
    assert!(
        worker.total_time("HeldPushTime").as_secs() < 29,
        "it expired"
    );
}

#[tokio::test]
async fn each_copy_names_itself_as_congested_and_the_replica_holds_up_no_other_user() {
    let (primary, replica) = (Worker::start(&[]), Worker::start(&[]));
    for (application, name) in [(APP, "ann"), ("app-2", "bob")] {
        let adjust = |request: &mut pb::ReserveSlots| {
            (request.application_id, request.user) = (application.to_owned(), user(name));
            request.push_data_timeout = LONG_TIMEOUT;
        };
        (primary.reserve_pair(&replica, primary.location(0), adjust)).await;
    }
    let (pusher, one) = (primary.pusher().await, batch(0, 0, 1000));
    for (limited, status) in [
        (&replica, Status::ReplicaCongested),
        (&primary, Status::PrimaryCongested),
    ] {
        limit_ann(limited);
        let meanwhile = async {
            limited.until_metric("HeldPushReplies", 2).await;
            assert_eq!(push(&pusher, OTHER_KEY, &one).await, []);
            assert_eq!(limited.metric("HeldPushReplies"), 2);
            limited.data_plane.set_dynamic(Default::default());
        };
        let merged = [("0-0", &one)];
        let (plain, merged, ()) = tokio::join!(
            push(&pusher, KEY, &one),
            push_merged(&pusher, &merged),
            meanwhile
        );
        assert_eq!([plain, merged.unwrap().to_vec()], [[status as u8]; 2]);
    }
    primary.commit(&["0-0"]).await;
    replica.commit_replicas(&["0-0"]).await;
    assert_eq!(primary.read("0-0-0", WHOLE).await.len(), 4);
    assert_eq!(replica.read("0-0-1", WHOLE).await.len(), 4);
}

#[tokio::test]
async fn a_replica_sends_no_status_that_a_stock_primary_would_put_in_place_of_a_split() {
    let (primary, replica) = (Worker::start(&[]), Worker::start(&CRAWL));
    let adjust = |request: &mut pb::ReserveSlots| {
        (request.split_threshold, request.push_data_timeout) = (1500, LONG_TIMEOUT);
    };
    (primary.reserve_pair(&replica, primary.location(0), adjust)).await;
    let (pusher, one) = (primary.pusher().await, batch(0, 0, 1000));
    let lift = async {
        replica.until_metric("HeldPushReplies", 3).await;
        replica.data_plane.set_draining(true);
    };
    let (replies, ()) = join(join_all([(); 3].map(|()| push(&pusher, KEY, &one))), lift).await;
    assert_eq!(replies, [vec![31], vec![], vec![22]]);
    assert_eq!(replica.metric("CongestedPushCount"), 1);
}

#[tokio::test]
async fn a_window_of_streamed_pushes_to_a_limited_replica_ends_within_the_timeout() {
    let (primary, replica) = (Worker::start(&[SMALL]), Worker::start(&CRAWL));
    let adjust = |request: &mut pb::ReserveSlots| request.push_data_timeout = 64_000;
    (primary.reserve_pair(&replica, primary.location(0), adjust)).await;
    let (pusher, large) = (primary.pusher().await, large_batch(0, 0, 2 << 20));
    let replies = join_all([(); 5].map(|()| push(&pusher, KEY, &large))).await;
    assert_eq!(replies, [[Status::ReplicaCongested as u8]; 5]);
    assert!(replica.total_time("HeldPushTime").as_secs() < 64);
}

#[tokio::test]
async fn replies_that_memory_has_no_room_for_go_at_once() {
    const PUSHES: u64 = 6000;
    let worker = Worker::start(&[SMALL, CRAWL[0], CRAWL[1]]);
    worker.reserve(0..1).await;
    let (pusher, one) = (worker.pusher().await, batch(0, 0, 100));
    let pushes = (0..PUSHES).map(|_| push(&pusher, KEY, &one));
    let look = async {
        worker.until_metric("WriteDataSuccessCount", PUSHES).await;
        assert!((1..PUSHES).contains(&worker.metric("HeldPushReplies")));
        assert!(worker.memory_used() <= 16 << 20);
        worker.data_plane.set_draining(true);
    };
    let (replies, ()) = join(join_all(pushes), look).await;
    assert!(replies.iter().all(|reply| reply[..] == [30]));
}

/// Both push without end, but Bob's batches are too small for him ever to catch up.
#[tokio::test]
async fn with_default_settings_a_slow_disk_holds_back_only_the_user_who_is_ahead() {
    let worker = Worker::start(&[SMALL]);
    reserve_for_both(&worker).await;
    let _slow = (worker.disk).delay(Op::Write, SEGMENTS, Duration::from_millis(50));
    let (large, small) = (batch(0, 0, 16_000), batch(0, 0, 10));
    worker.push_all(KEY, "0-0", &vec![large.clone(); 500]).await;
    assert_eq!(worker.metric("HeldPushTime"), 0, "a lone user was held");

    let is_over = Cell::new(false);
    let load = async |key, batch| {
        let (pusher, replies) = (worker.pusher().await, RefCell::new(Vec::new()));
        let pusher = async |_| {
            while !is_over.get() {
                let reply = push(&pusher, key, batch).await;
                is_over.set(is_over.get() || !reply.is_empty());
                replies.borrow_mut().push(reply);
            }
        };
        join_all((0..32).map(pusher)).await;
        replies.take()
    };
    let anns = join_all([KEY; 8].map(|key| load(key, &large)));
    let (of_ann, of_bob) = soon(join(anns, load(OTHER_KEY, &small))).await;
    assert!(of_bob.iter().all(Vec::is_empty));
    assert!(of_ann.concat().contains(&vec![30]));
    worker.commit(&["0-0"]).await;
    let acknowledged = 500 + of_ann.concat().len();
    assert_eq!(worker.read("0-0-0", WHOLE).await.len(), acknowledged);
}
