//! Pushes that are too long for memory.

use croupier_celeborn::protocol::{Bare, Header, Slice, Status, pb};
use croupier_disk::Op;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

const SMALL: (&str, &str) = ("croupier.memory.limit", "16m");
const MIB: usize = 1 << 20;

/// The body of the answer to a push that was not refused.
async fn answer(socket: &mut TcpStream) -> Vec<u8> {
    match Header::decode_frame(&soon(next_frame(socket)).await).unwrap() {
        (Header::RpcResponse { .. }, body) => body.to_vec(),
        other => panic!("{other:?}"),
    }
}

/// Looks at the workers' memory for as long as `work` takes.
async fn within_budget(workers: &[&Worker], work: impl Future<Output = ()>) {
    let is_over = || workers.iter().any(|one| one.memory_used() > 16 << 20);
    tokio::select! {
        () = until("the work is done", is_over) => panic!("the budget is exceeded"),
        () = work => {}
    }
}

#[tokio::test]
async fn a_record_of_80_mib_is_taken_under_the_default_settings() {
    let worker = Worker::start(&[]);
    let file = [
        batch(1, 0, 10),
        large_batch(0, 1, 80 * MIB),
        batch(0, 2, 10),
    ];
    worker.store(0, 0, &file).await;
    assert_eq!(worker.read("0-0-0", WHOLE).await, file);
    assert_eq!(worker.read("0-0-0", 0..1).await, file[1..]);
}

#[tokio::test]
async fn a_record_of_many_times_the_memory_limit_goes_on_in_a_second_segment() {
    let worker = Worker::start(&[SMALL]);
    let file = [large_batch(0, 0, 260 * MIB)];
    within_budget(&[&worker], async {
        worker.store(0, 0, &file).await;
        assert_eq!(worker.read("0-0-0", WHOLE).await, file);
    })
    .await;
    assert_eq!(worker.file_names(), ["commit-0", "segment-0", "segment-1"]);
}

#[tokio::test]
async fn large_and_small_batches_reach_both_copies_in_their_order_within_the_budget() {
    let settings = [SMALL, ("celeborn.worker.storage.dirs", "DIR/a,DIR/b")];
    let (primary, replica) = (Worker::start(&settings), Worker::start(&settings));
    primary.reserve_pairs(&replica, 0..3).await;
    let lens = [10, 40 * MIB, 0, 3000, 24 * MIB, 7, 2 * MIB, 5];
    let all = Vec::from_iter(
        (0..)
            .zip(lens)
            .map(|(id, len)| large_batch(id % 2, id, len)),
    );
    let targets = ["0-0", "0-0", "1-0", "0-0", "2-0", "2-0", "1-0", "0-0"];
    let entries = Vec::from_iter(targets.into_iter().zip(&all));
    within_budget(&[&primary, &replica], async {
        primary.push_all(KEY, "0-0", &all[..2]).await;
        let pusher = primary.pusher().await;
        for merged in [&entries[2..7], &entries[7..]] {
            assert_eq!(push_merged(&pusher, merged).await.unwrap()[..], [0]);
        }
    })
    .await;

    primary.commit(&ids(0..3)).await;
    replica.commit_replicas(&ids(0..3)).await;
    for (mode, worker) in [primary, replica].into_iter().enumerate() {
        let worker = worker.reboot(&settings);
        for id in ids(0..3) {
            let file = entries.iter().filter(|entry| entry.0 == id);
            let file = Vec::from_iter(file.map(|entry| entry.1.clone()));
            let name = format!("{id}-{mode}");
            assert_eq!(worker.read(&name, WHOLE).await, file);
            assert_eq!(worker.read(&name, 0..2).await, in_range(&file, 0..2));
        }
    }
}

#[tokio::test]
async fn a_long_push_of_thousands_of_small_batches_reaches_both_copies_within_the_budget() {
    let (primary, replica) = (Worker::start(&[SMALL]), Worker::start(&[SMALL]));
    primary.reserve_pairs(&replica, 0..1).await;
    let file = interleaved(4, 500, 1000);
    let entries = Vec::from_iter(file.iter().map(|batch| ("0-0", batch)));
    within_budget(&[&primary, &replica], async {
        let reply = push_merged(&primary.pusher().await, &entries).await;
        assert_eq!(reply.unwrap()[..], [0]);
    })
    .await;
    primary.commit(&["0-0"]).await;
    replica.commit_replicas(&["0-0"]).await;
    assert!(primary.read("0-0-0", WHOLE).await == file);
    assert!(replica.read("0-0-1", WHOLE).await == file);
}

#[tokio::test]
async fn a_push_that_is_cut_short_stores_nothing() {
    let worker = Worker::start(&[SMALL]);
    worker.reserve(0..2).await;
    let (small, large) = (batch(0, 0, 10), large_batch(0, 1, 3 * MIB));
    // The last batch has no slot, so its bytes are only skipped.
    let frame = merged_frame(&[("0-0", &small), ("1-0", &large), ("7-0", &large)]);
    for missing in [1, 3 * MIB + 8, 3 * MIB + 16, 4 * MIB] {
        let mut socket = Worker::socket(worker.id.push_port).await;
        soon(socket.write_all(&frame[..frame.len() - missing]))
            .await
            .unwrap();
        socket.shutdown().await.unwrap();
        assert_eq!(soon(socket.read(&mut [0])).await.unwrap_or(0), 0);
    }
    assert_ne!(worker.disk.met(Op::Write, SEGMENTS), 0);
    assert_eq!(worker.data_plane.shuffles()[0].bytes, 0);
    worker.until_flushed().await;

    let file = [large_batch(1, 2, 2 * MIB)];
    worker.store(0, 1, &file).await;
    assert_eq!(
        worker.commit(&ids(0..2)).await.committed_primary_ids,
        ["1-0"]
    );
    assert_eq!(worker.read("1-0-0", WHOLE).await, file);
}

#[tokio::test]
async fn a_malformed_later_batch_refuses_all_of_its_push_and_the_connection_goes_on() {
    let (primary, replica) = (Worker::start(&[SMALL]), Worker::start(&[SMALL]));
    primary.reserve_pairs(&replica, 0..1).await;
    let (pusher, file) = (
        primary.pusher().await,
        [batch(0, 0, 10), large_batch(0, 1, 3 * MIB)],
    );
    let good = [("0-0", &file[0]), ("0-0", &file[1])];
    let malformed = [
        (Batch(vec![0; 9]), "shorter than its header"),
        (batch(-1, 0, 10), "negative"),
        (Batch(file[1].0[..2 * MIB].to_vec()), "says that it has"),
    ];
    for (bad, problem) in &malformed {
        for after in [&[][..], &good] {
            let entries = [&good[..], &[("0-0", bad)], after].concat();
            assert_says(failure(push_merged(&pusher, &entries).await), problem);
        }
    }
    assert_eq!(push_merged(&pusher, &good).await.unwrap()[..], [0]);
    primary.commit(&["0-0"]).await;
    replica.commit_replicas(&["0-0"]).await;
    assert_eq!(primary.read("0-0-0", WHOLE).await, file);
    assert_eq!(replica.read("0-0-1", WHOLE).await, file);
}

#[tokio::test]
async fn a_slot_that_is_committed_in_the_middle_of_a_push_splits_only_its_own_batch() {
    let (early, large, small) = (batch(0, 0, 10), large_batch(0, 1, 4 * MIB), batch(0, 2, 10));
    let frame = merged_frame(&[("0-0", &large), ("1-0", &small)]);
    // In the middle of its batch, and after all of that is written.
    for sent in [frame.len() / 2, frame.len() - 1] {
        let worker = Worker::start(&[SMALL]);
        worker.reserve(0..2).await;
        worker
            .push_all(KEY, "0-0", std::slice::from_ref(&early))
            .await;
        let mut socket = Worker::socket(worker.id.push_port).await;
        soon(socket.write_all(&frame[..sent])).await.unwrap();
        let is_written = || usage(worker.dir.path()).0 as usize + MIB / 2 > sent;
        until("what has arrived is written", is_written).await;
        assert_eq!(worker.commit(&["0-0"]).await.committed_primary_ids, ["0-0"]);

        soon(socket.write_all(&frame[sent..])).await.unwrap();
        let reply = answer(&mut socket).await;
        let splits = Bare::decode(&reply[1..]).unwrap().parse();
        let splits: pb::PushMergedDataSplitPartitionInfo = splits.unwrap();
        assert_eq!(splits.split_partition_indexes, [0]);
        assert_eq!(splits.status_codes, [i32::from(Status::HardSplit)]);

        let single = push_header(1, KEY, "0-0").frame(&large.0);
        soon(socket.write_all(&single)).await.unwrap();
        assert_eq!(answer(&mut socket).await, [Status::HardSplit as u8]);
        worker.commit(&["1-0"]).await;
        for (name, batch) in [("0-0-0", &early), ("1-0-0", &small)] {
            assert_eq!(worker.read(name, WHOLE).await, std::slice::from_ref(batch));
        }
    }
}

#[tokio::test]
#[ignore = "takes 2 GiB of memory and of the disk"]
async fn a_push_of_just_under_2_gib_is_stored_and_served() {
    let worker = Worker::start(&[SMALL]);
    worker.reserve(0..1).await;
    let record = large_batch(0, 0, i32::MAX as usize - 128).0;
    let (mut socket, mut head) = (Worker::socket(worker.id.push_port).await, Vec::new());
    push_header(0, KEY, "0-0").encode(record.len(), &mut head);
    socket.write_all(&head).await.unwrap();
    socket.write_all(&record).await.unwrap();
    assert_eq!(answer(&mut socket).await, []);
    assert_eq!(worker.commit(&["0-0"]).await.committed_primary_ids, ["0-0"]);

    let worker = worker.reboot(&[SMALL]);
    let (reader, request) = (worker.reader().await, open_request(KEY, "0-0-0", 0..1));
    let stream: pb::StreamHandler = reader.call(&request).await.unwrap();
    let slice = Slice {
        stream_id: stream.stream_id,
        chunk_index: 0,
        offset: 0,
        len: i32::MAX,
    };
    let (mut socket, mut head) = (Worker::socket(worker.id.fetch_port).await, Vec::new());
    let request = Header::ChunkFetchRequest(slice).frame(&[]);
    socket.write_all(&request).await.unwrap();
    Header::ChunkFetchSuccess(slice).encode(record.len(), &mut head);
    for expected in std::iter::once(&head[..]).chain(record.chunks(MIB)) {
        let mut piece = vec![0; expected.len()];
        soon(socket.read_exact(&mut piece)).await.unwrap();
        assert!(piece == expected);
    }
}

#[tokio::test]
async fn a_long_push_that_waits_for_its_disk_holds_up_only_its_own_connection_s_forwards() {
    let (primary, replica) = (Worker::start(&[SMALL]), Worker::start(&[SMALL]));
    primary.reserve_pairs(&replica, 0..2).await;
    let file = [batch(0, 0, 10), large_batch(0, 1, 3 * MIB), batch(0, 2, 10)];
    let read_back = primary.disk.hold(Op::Read, "segment");
    let meanwhile = async {
        read_back.reached().await;
        primary.push_all(KEY, "1-0", &interleaved(2, 2, 10)).await;
        drop(read_back);
    };
    tokio::join!(primary.push_all(KEY, "0-0", &file), meanwhile);

    replica.commit_replicas(&["0-0"]).await;
    assert_eq!(replica.read("0-0-1", WHOLE).await, file);
}
