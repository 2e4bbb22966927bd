//! Files whose batches and indexes lie all over their shuffle's segments.

use croupier_celeborn::protocol::{Header, Slice, Status, pb};
use croupier_disk::Op;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpSocket;

use crate::support::*;

const SMALL: (&str, &str) = ("croupier.memory.limit", "16m");
const EAGER: (&str, &str) = ("celeborn.worker.flusher.buffer.size", "1b");
const GATHER: (&str, &str) = ("croupier.worker.rangeRead", "gather");

async fn assert_is_served(worker: &Worker, file: &[Batch]) {
    let ways = [(WHOLE, file.to_vec()), (1..3, in_range(file, 1..3))];
    for reader in [
        worker.reader().await,
        worker.ciphered_reader(16 << 10).await,
    ] {
        for (maps, expected) in ways.clone() {
            assert!(read(&reader, &open_request(KEY, "0-0-0", maps)).await == expected);
        }
    }
    for (maps, expected) in ways {
        let local = local_chunks(&worker.reader().await, open_request(KEY, "0-0-0", maps)).await;
        assert!(local.unwrap().concat() == expected);
    }
}

/// Stores `0-0-0` with an extent for each batch, between those of another file.
async fn store_scattered(worker: &Worker, file: &[Batch]) {
    worker.reserve(0..2).await;
    let (pusher, other) = (worker.pusher().await, batch(9, 9, 9));
    for batch in file {
        let reply = push_merged(&pusher, &[("0-0", batch), ("1-0", &other)]).await;
        assert_eq!(reply.unwrap()[..], [0]);
    }
    assert_eq!(worker.commit(&["0-0", "1-0"]).await.status, 0);
}

#[tokio::test]
async fn the_notes_of_a_long_file_leave_memory_and_are_found_through_their_links() {
    let settings = [EAGER, GATHER, ("croupier.memory.limit", "256m")];
    let (worker, file) = (Worker::start(&settings), interleaved(40, 1000, 3));
    worker.reserve(0..1).await;
    let pusher = worker.pusher().await;
    for run in file.chunks(500) {
        let entries = Vec::from_iter(run.iter().map(|batch| ("0-0", batch)));
        assert_eq!(push_merged(&pusher, &entries).await.unwrap()[..], [0]);
    }
    worker.until_flushed().await;
    // All of them would take eight bytes a batch.
    assert!(worker.pool_used("slots") < 2 * file.len() as u64);
    worker.commit(&["0-0"]).await;
    assert_is_served(&worker, &file).await;

    let worker = worker.restart(&settings);
    let (reader, request) = (worker.reader().await, open_request(KEY, "0-0-0", 0..1));
    reader.call::<pb::StreamHandler>(&request).await.unwrap();
    assert!(worker.disk.met(Op::Read, SEGMENTS) > 4, "nothing is linked");
    assert_is_served(&worker, &file).await;
    assert_is_served(&worker.reboot(&settings), &file).await;
}

#[tokio::test]
async fn a_file_is_split_while_its_index_still_fits_the_memory() {
    let worker = Worker::start(&[SMALL, EAGER, GATHER]);
    worker.reserve(0..1).await;
    let (pusher, mut file) = (worker.pusher().await, interleaved(20, 1000, 0));
    for run in file.chunks(500) {
        let entries = Vec::from_iter(run.iter().map(|batch| ("0-0", batch)));
        push_merged(&pusher, &entries).await.unwrap();
    }
    let reply = pusher.push(KEY, "0-0", &file[0].0).await.unwrap();
    assert_eq!(reply[..], [Status::HardSplit as u8]);
    file.truncate(file.len() + 1 - worker.metric("WriteDataHardSplitCount") as usize);
    assert!(file.len() > 10_000);
    worker.commit(&["0-0"]).await;
    assert_is_served(&worker, &file).await;
}

#[tokio::test]
async fn pages_of_the_index_that_have_left_the_cache_are_read_again() {
    const FILES: i32 = 10_000;
    let worker = Worker::start(&[SMALL]);
    let batch_of = |partition| batch(0, partition, 10);
    worker.reserve(0..FILES).await;
    worker.push_to_each(0..FILES, batch_of).await;
    let committed = worker.commit(&ids(0..FILES)).await;
    assert_eq!(committed.committed_primary_ids, ids(0..FILES));

    let reader = worker.reader().await;
    for _ in 0..2 {
        let mut page_reads = 0;
        for partition in (0..FILES).step_by(97) {
            let before = worker.disk.met(Op::Read, SEGMENTS);
            let request = open_request(KEY, &format!("{partition}-0-0"), WHOLE);
            let stream = reader.call(&request).await.unwrap();
            page_reads += worker.disk.met(Op::Read, SEGMENTS) - before;
            assert_eq!(chunks(&reader, &stream).await, [[batch_of(partition)]]);
            assert!(worker.pool_used("indexes") <= 1 << 20);
        }
        // Neighbours share a page.
        assert!((1..50).contains(&page_reads), "{page_reads}");
    }
    assert_eq!(worker.commit(&ids(0..FILES)).await, committed);
}

#[tokio::test]
async fn a_chunk_may_lie_in_more_segments_than_a_reply_holds_open() {
    for (rounds, payload_len) in [(1, 200_000), (6, 200_000), (6, 50)] {
        let (worker, file) = (
            Worker::start(&[EAGER, GATHER]),
            interleaved(4, rounds, payload_len),
        );
        worker.reserve(0..1).await;
        for batch in &file {
            // The second attempt begins a segment.
            let _fault = worker.disk.fail_only(Op::Write, SEGMENTS, 0..1);
            worker
                .push_all(KEY, "0-0", std::slice::from_ref(batch))
                .await;
            worker.until_flushed().await;
        }
        worker.commit(&["0-0"]).await;
        assert_eq!(worker.paths().len(), file.len() + 1);
        assert_is_served(&worker, &file).await;
        assert_is_served(&worker.reboot(&[GATHER]), &file).await;
    }
}

#[tokio::test]
async fn short_and_long_extents_pass_through_a_cipher_of_any_batch_size_under_any_budget() {
    let sizes = [10, 3000, 70_000, 0, 400_000];
    let file = Vec::from_iter((0..100).map(|id| large_batch(id % 4, id, sizes[id as usize % 5])));
    for limit in ["16m", "1g"] {
        let worker = Worker::start(&[EAGER, GATHER, ("croupier.memory.limit", limit)]);
        store_scattered(&worker, &file).await;
        for cipher_batch in [4 << 10, 65_000, 1 << 20] {
            let reader = worker.ciphered_reader(cipher_batch).await;
            for (maps, expected) in [(WHOLE, file.clone()), (1..3, in_range(&file, 1..3))] {
                assert!(read(&reader, &open_request(KEY, "0-0-0", maps)).await == expected);
            }
        }
    }
}

#[tokio::test]
async fn a_chunk_of_short_extents_that_is_larger_than_the_budget_is_copied_as_it_is_sent() {
    let worker = Worker::start(&[SMALL, EAGER, ("celeborn.shuffle.chunk.size", "64m")]);
    let file = interleaved(4, 500, 9000);
    store_scattered(&worker, &file).await;
    let (reader, request) = (worker.reader().await, open_request(KEY, "0-0-0", WHOLE));
    let stream: pb::StreamHandler = reader.call(&request).await.unwrap();
    let slice = Slice {
        stream_id: stream.stream_id,
        chunk_index: 0,
        offset: 0,
        len: i32::MAX,
    };
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(64 << 10).unwrap();
    let address = ([127, 0, 0, 1], worker.id.fetch_port).into();
    let mut socket = socket.connect(address).await.unwrap();
    let request = Header::ChunkFetchRequest(slice).frame(&[]);
    socket.write_all(&request).await.unwrap();

    soon(socket.peek(&mut [0])).await.unwrap();
    assert!(worker.disk.met(Op::Read, SEGMENTS) < file.len());
    assert!((1..=1 << 20).contains(&worker.pool_used("replies")));
    let expected = Header::ChunkFetchSuccess(slice).frame(&joined(&file));
    assert!(soon(next_frame(&mut socket)).await == expected);
}
