//! Celeborn's client reads a stream's chunks in the order in which they arrive.

use croupier_celeborn::protocol::{Header, Slice, pb};
use croupier_disk::Op;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::support::*;

async fn request(socket: &mut TcpStream, stream: &pb::StreamHandler, chunk_index: i32) {
    let slice = Slice {
        stream_id: stream.stream_id,
        chunk_index,
        offset: 0,
        len: i32::MAX,
    };
    let frame = Header::ChunkFetchRequest(slice).frame(&[]);
    socket.write_all(&frame).await.unwrap();
}

async fn next_chunk(socket: &mut TcpStream) -> Vec<Batch> {
    let frame = soon(next_frame(socket)).await;
    match Header::decode_frame(&frame).unwrap() {
        (Header::ChunkFetchSuccess(_), body) => split(body),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_stream_s_chunks_keep_their_order_while_another_stream_overtakes_it() {
    let worker = Worker::start(&[("celeborn.shuffle.chunk.size", "1k")]);
    let (sorted_map, other) = (interleaved(1, 8, 400), [batch(5, 0, 10)]);
    worker.store(0, 0, &sorted_map).await;
    worker.store(1, 0, &other).await;
    let reader = worker.reader().await;
    let mut socket = Worker::socket(worker.id.fetch_port).await;
    for maps in [WHOLE, 0..1] {
        let requests =
            [(KEY, maps), ("app-1-1", WHOLE)].map(|(key, maps)| open_request(key, "0-0-0", maps));
        let slow: pb::StreamHandler = reader.call(&requests[0]).await.unwrap();
        let fast: pb::StreamHandler = reader.call(&requests[1]).await.unwrap();
        assert_eq!(slow.num_chunks, 4);
        let first_read = worker.disk.hold(Op::Read, &segments_of(0));
        request(&mut socket, &slow, 0).await;
        first_read.reached().await;
        first_read.let_others_pass();
        for chunk in 1..4 {
            request(&mut socket, &slow, chunk).await;
        }
        for _ in 0..20 {
            request(&mut socket, &fast, 0).await;
            assert_eq!(next_chunk(&mut socket).await, other);
        }
        drop(first_read);
        for expected in sorted_map.chunks(2) {
            assert_eq!(next_chunk(&mut socket).await, expected);
        }
    }
}
