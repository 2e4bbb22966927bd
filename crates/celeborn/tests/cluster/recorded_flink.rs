//! What Celeborn's 0.7.0 client for Flink 1.20 exchanged with a 0.7.0 worker, replayed to ours.
//! In each job three producers write four subpartitions, which two consumers read in ranges.

use croupier_celeborn::protocol::{Bare, Header, Typed, pb};

use crate::recording::{self, Exchange, message};
use crate::support::{Machine, Wire, settings, soon};

#[tokio::test]
async fn a_blocking_shuffle_gets_the_replies_and_bytes_that_celeborn_gave() {
    replay("blocking").await;
}

#[tokio::test]
async fn a_hybrid_shuffle_gets_the_replies_and_bytes_that_celeborn_gave() {
    replay("hybrid").await;
}

async fn replay(conversation: &str) {
    let mut job = recording::parse(include_str!("recorded_flink.json"));
    job.retain(|one| one.conversation == conversation);
    let those = |is_wanted: &dyn Fn(&Exchange) -> bool| {
        let found = Vec::from_iter(job.iter().filter(|one| is_wanted(one)));
        assert!(!found.is_empty());
        found
    };
    let (host, machine) = (Machine::new(), Machine::new());
    let _master = host.master(&settings(&[]));
    let worker = machine.worker(&settings(&[]), &[host.port()]).await;

    let mut rpc = Wire::to(worker.id().rpc_port).await;
    for reserve in those(&|one| one.what == "#28 RESERVE_SLOTS") {
        let reply = rpc.exchange(&reserve.request).await.unwrap();
        assert_eq!(message(&reply), message(reserve.reply()));
    }

    // With no wait for any reply, the worker alone keeps the order.
    let mut push = Wire::to(worker.id().push_port).await;
    let writes = those(&|one| one.to == "push");
    for write in &writes {
        push.0.send_bytes(write.request.clone());
    }
    let mut awaited = Vec::from_iter(writes.iter().map(|write| write.reply()));
    while !awaited.is_empty() {
        cross_off(&mut awaited, &soon(push.receive()).await.unwrap());
    }

    for commit in those(&|one| one.what == "#30 COMMIT_FILES") {
        let reply = rpc.exchange(&commit.request).await.unwrap();
        assert_eq!(outcome(&reply), outcome(commit.reply()));
    }

    let mut fetch = Wire::to(worker.id().fetch_port).await;
    let reads = those(&|one| one.to == "fetch");
    for open in those(&|one| one.what == "#51 OPEN_STREAM") {
        read(&mut fetch, open, &reads).await;
    }
}

/// What the client needs of the reply to a commit.
fn outcome(reply: &[u8]) -> impl PartialEq + std::fmt::Debug + use<> {
    let reply: pb::CommitFilesResponse = message(reply).parse().unwrap();
    (
        reply.status,
        reply.committed_primary_ids,
        reply.failed_primary_ids,
        Vec::from_iter(reply.committed_primary_storage_infos.into_keys()),
    )
}

async fn read(fetch: &mut Wire, open: &Exchange, reads: &[&Exchange]) {
    let reply = fetch.exchange(&open.request).await.unwrap();
    let [ours, theirs] =
        [&reply, open.reply()].map(|reply| message(reply).parse::<pb::StreamHandler>().unwrap());
    assert_eq!(ours.num_chunks, theirs.num_chunks);
    let (ours, theirs) = (ours.stream_id, theirs.stream_id);

    let mut awaited = Vec::new();
    for exchange in reads {
        if let Some(request) = redirected(&exchange.request, theirs, ours) {
            fetch.0.send_bytes(request);
            awaited.push(exchange.reply());
        }
    }
    let (mut batches, mut announced, mut has_ended) = (Vec::new(), 0, false);
    while !has_ended || !awaited.is_empty() {
        let frame = soon(fetch.receive()).await.unwrap();
        match Header::decode_frame(&frame).unwrap() {
            (Header::RpcResponse { .. }, _) => cross_off(&mut awaited, &frame),
            (Header::BacklogAnnouncement { stream_id, backlog }, _) if stream_id == ours => {
                announced += backlog as usize;
            }
            (Header::RpcRequest { .. }, body) => {
                let end: pb::BufferStreamEnd = Bare::decode(body).unwrap().parse().unwrap();
                assert_eq!(end.stream_id, ours);
                has_ended = true;
            }
            _ => {
                assert!(!has_ended);
                batches.push(batch(&frame, ours));
            }
        }
    }
    let expected = Vec::from_iter(open.batches.iter().map(|frame| batch(frame, theirs)));
    assert!(!expected.is_empty());
    assert_eq!(batches, expected);
    // The client grants no credit beyond the backlog.
    assert_eq!(announced, batches.len());
}

/// A grant of credit or a demand for a segment, if it is for the stream `from`.
fn redirected(frame: &[u8], from: i64, to: i64) -> Option<Vec<u8>> {
    let (header, request) = (Header::decode_frame(frame).unwrap().0, message(frame));
    macro_rules! with_stream {
        ($name:ident) => {{
            let mut request: pb::$name = request.parse().unwrap();
            let was = std::mem::replace(&mut request.stream_id, to);
            (was == from).then(|| header.frame(&request.to_bare().encode()))
        }};
    }
    match request.kind {
        pb::ReadAddCredit::TYPE => with_stream!(ReadAddCredit),
        pb::NotifyRequiredSegment::TYPE => with_stream!(NotifyRequiredSegment),
        _ => None,
    }
}

/// The bytes in a frame of data, and the subpartition if the frame names one.
fn batch(frame: &[u8], stream: i64) -> (Option<i32>, Vec<u8>) {
    match Header::decode_frame(frame).unwrap() {
        (Header::ReadData { stream_id }, body) if stream_id == stream => (None, body.to_vec()),
        (
            Header::SubPartitionReadData {
                stream_id,
                subpartition,
            },
            body,
        ) if stream_id == stream => (Some(subpartition), body.to_vec()),
        (other, _) => panic!("not data of stream {stream}: {other:?}"),
    }
}

#[track_caller]
fn cross_off(awaited: &mut Vec<&[u8]>, reply: &[u8]) {
    let Some(position) = awaited.iter().position(|one| *one == reply) else {
        panic!("Celeborn did not reply {:?}", Header::decode_frame(reply));
    };
    awaited.swap_remove(position);
}
