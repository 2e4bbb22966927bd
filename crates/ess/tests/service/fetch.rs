//! Requests as Spark's clients make them.

use croupier_disk::Op;
use croupier_ess::protocol::*;

use crate::support::*;

#[test]
fn blocks_of_every_size_arrive_whole_from_every_disk() {
    let node = Node::start(&[]);
    let executor = node.register("app", "1", &[0, 1, 2]);
    let sizes = [
        0,
        1,
        1000,
        16 << 10,
        0,
        (64 << 10) + 1,
        300_000,
        (9 << 20) + 3,
    ];
    let mut peer = node.connect();
    for map_id in 0..3 {
        let blocks = executor.write_map(map_id, &sizes);
        peer.assert_fetches(executor.fetch_partitions(map_id, sizes.len()), &blocks);
    }
}

#[test]
fn a_reducer_gets_its_partition_of_many_maps_in_either_protocol() {
    let node = Node::start(&[]);
    let executor = node.register("app", "1", &[0, 1, 2]);
    let maps = (0..300).rev();
    let blocks: Vec<_> = maps
        .clone()
        .map(|map| {
            executor
                .write_map(map, &[7, 30 * map as usize, 9])
                .remove(1)
        })
        .collect();
    let mut peer = node.connect();
    peer.assert_fetches(
        executor.fetch(&maps.clone().map(|map| (map, 1)).collect::<Vec<_>>()),
        &blocks,
    );
    let block_ids = maps.map(|map| format!("shuffle_0_{map}_1")).collect();
    peer.assert_fetches(
        OpenBlocks {
            block_ids,
            ..executor.open(&[])
        },
        &blocks,
    );
    assert_eq!(node.metric("indexCacheLoads"), 300);
}

#[test]
fn a_batch_is_one_chunk_and_a_cached_block_is_its_whole_file() {
    let node = Node::start(&[]);
    let (executor, mut peer) = (node.register("app", "1", &[0, 1]), node.connect());
    let blocks = executor.write_map(1 << 40, &[10, 20, 30, 40]);
    peer.assert_fetches(
        executor.fetch_batch(1 << 40, &[1, 4]),
        &[blocks[1..].concat()],
    );
    let cached = [noise(100), noise(200_000)];
    executor.write("rdd_3_0", &cached[0]);
    executor.write("rdd_3_1", &cached[1]);
    peer.assert_fetches(executor.open(&["rdd_3_0", "rdd_3_1"]), &cached);
}

#[test]
fn two_fetches_to_disk_on_one_connection_each_get_their_own_bytes() {
    let node = Node::start(&[]);
    let (slow, fast) = (
        node.register("app", "1", &[0]),
        node.register("app", "2", &[1]),
    );
    let sizes = [100, 5 << 20];
    let blocks = [slow.write_map(0, &sizes), fast.write_map(0, &sizes)];
    let mut peer = node.connect();
    let streams = [&slow, &fast].map(|executor| peer.open(executor.fetch_partitions(0, 2)));
    let hung = node.host.faults.hang(Op::Read, &slow.map_file(0, "data"));
    let order = [(0, 0), (1, 0), (1, 1), (0, 1)];
    let ids = order.map(|(stream, chunk)| peer.request_stream(&streams[stream], chunk as i32));
    hung.wait_until_caught(1);
    // A round trip through the fast disk, in which a reply that jumps the queue would show.
    peer.assert_fetches(fast.fetch(&[(0, 0)]), &blocks[1][..1]);
    drop(hung);
    for (id, (stream, chunk)) in ids.into_iter().zip(order) {
        assert!(peer.receive() == Reply::Stream(id, Ok(blocks[stream][chunk].clone())));
    }
}

#[test]
fn a_block_over_2_gib_is_refused_as_a_chunk_and_sent_as_a_stream() {
    use std::io::Read;
    const SIZE: u64 = (2 << 30) + 5;
    let node = Node::start(&[]);
    let (executor, mut peer) = (node.register("app", "1", &[0]), node.connect());
    let sparse = std::fs::File::create(executor.write("rdd_0_0", b"")).unwrap();
    sparse.set_len(SIZE).unwrap();
    assert_contains(
        peer.fetch(executor.open(&["rdd_0_0"])).unwrap_err(),
        "2 GiB",
    );

    let stream = peer.open(executor.open(&["rdd_0_0"]));
    let stream_id = &peer.request_stream(&stream, 0);
    let expected = framed(Frame::StreamResponse {
        stream_id,
        byte_count: SIZE as i64,
    });
    let mut header = vec![0; expected.len()];
    peer.socket.read_exact(&mut header).unwrap();
    assert_eq!(header, expected);
}

#[test]
fn requests_may_arrive_a_byte_at_a_time() {
    let node = Node::start(&[]);
    let (executor, mut peer) = (node.host.executor_on("app", "1", &[0]), node.connect());
    for byte in rpc(executor.registration()) {
        peer.write(&[byte]);
    }
    assert_eq!(peer.receive_rpc(), Ok(Vec::new()));
    assert_eq!(node.metric("registeredExecutorsSize"), 1);
}

#[test]
fn directories_are_given_in_their_registered_order() {
    let node = Node::start(&[]);
    let executor = node.register("app", "1", &[2, 0, 1]);
    let expected = LocalDirsForExecutors {
        exec_ids: ["1"].into_iter().collect(),
        dir_counts: vec![3],
        dirs: executor.info().local_dirs,
    };
    assert_eq!(
        node.connect().ask(executor.local_dirs()),
        Ok(Some(expected.into()))
    );
}

#[test]
fn removed_blocks_are_counted_and_stop_being_served_at_once() {
    let node = Node::start(&[]);
    let (executor, mut peer) = (node.register("app", "1", &[0, 1]), node.connect());
    let (removed, kept) = (executor.write_map(0, &[100]), executor.write_map(1, &[100]));
    executor.write("rdd_0_0", b"cached");
    peer.assert_fetches(executor.fetch(&[(0, 0)]), &removed);
    let names = [
        &map_name(0, "data"),
        &map_name(0, "index"),
        "rdd_0_0",
        "rdd_0_1",
    ];
    assert_eq!(
        peer.ask(executor.remove(&names)),
        Ok(Some(BlocksRemoved { count: 3 }.into()))
    );
    assert!(names.iter().all(|name| !executor.path(name).exists()));
    assert_contains(
        peer.fetch(executor.fetch(&[(0, 0)])).unwrap_err(),
        "FileNotFoundException",
    );
    peer.assert_fetches(executor.fetch(&[(1, 0)]), &kept);
}

#[test]
fn a_one_way_message_is_acted_on_and_gets_no_reply() {
    let node = Node::start(&[]);
    let (executor, mut peer) = (node.register("app", "1", &[0]), node.connect());
    let file = executor.write("rdd_0_0", b"cached");
    peer.send(Frame::OneWayMessage { body: &[200] });
    peer.send(Frame::OneWayMessage {
        body: &encoded(executor.remove(&["rdd_0_0"])),
    });
    until(|| !file.exists());
    assert!(matches!(
        peer.ask(executor.local_dirs()),
        Ok(Some(Message::LocalDirsForExecutors(_)))
    ));
}

#[test]
fn corruption_is_diagnosed_under_each_checksum() {
    let node = Node::start(&[]);
    let (executor, mut peer) = (node.register("app", "1", &[0, 1]), node.connect());
    executor.write_index(0, &[9, 9]);
    executor.write(&map_name(0, "data"), b"123456789123456780");
    // The published check values of "123456789".
    for (algorithm, sum) in [
        ("ADLER32", 0x091e_01de_i64),
        ("CRC32", 0xcbf4_3926),
        ("CRC32C", 0xe306_9283),
    ] {
        let mut cause = |reduce_id, received| {
            peer.ask(executor.diagnose(reduce_id, received, algorithm))
                .unwrap()
                .unwrap()
        };
        assert_eq!(cause(0, sum), CorruptionCause::Unknown.into());
        executor.write(
            &map_name(0, &format!("checksum.{algorithm}")),
            &sum.to_be_bytes().repeat(2),
        );
        assert_eq!(cause(0, sum), CorruptionCause::ChecksumVerifyPass.into());
        assert_eq!(cause(0, sum + 1), CorruptionCause::Network.into());
        assert_eq!(cause(1, sum), CorruptionCause::Disk.into());
    }
}

#[test]
fn an_idle_connection_is_closed() {
    let node = Node::start(&[("spark.shuffle.io.connectionTimeout", "200ms")]);
    assert_eq!(node.connect().receive(), Reply::Closed);
    until(|| node.metric("idleConnectionsClosed") == 1);
}

#[test]
fn a_large_block_that_cannot_be_read_leaves_no_byte_among_its_neighbours() {
    let node = Node::start(&[]);
    let executor = node.register("app", "1", &[0]);
    let blocks = Vec::from_iter((0..5).map(|map| executor.write_map(map, &[40_000]).remove(0)));
    let _fault = node.host.faults.fail(
        croupier_disk::Op::Read,
        &executor.map_file(2, "data"),
        ENOSPC,
    );
    let mut peer = node.connect();
    for _ in 0..3 {
        let stream = peer.begin_fetch(executor.fetch(&[0, 1, 2, 3, 4].map(|map| (map, 0))));
        for (map, outcome) in peer.finish_fetch(&stream).into_iter().enumerate() {
            assert!(outcome.ok().as_ref() == Some(&blocks[map]).filter(|_| map != 2));
        }
    }
}

#[test]
fn large_blocks_keep_their_own_headers_wherever_a_small_one_comes_between() {
    let node = Node::start(&[]);
    let executor = node.register("app", "1", &[0]);
    let mut peer = node.connect();
    // More than one pipe holds, so that the headers of one batch go to several.
    for (map_id, small) in (0..).zip([0, 5, 40, 69]) {
        let mut sizes = Vec::from_iter((0..70).map(|block| 30_000 + block));
        sizes[small] = 100;
        let blocks = executor.write_map(map_id, &sizes);
        peer.assert_fetches(executor.fetch_partitions(map_id, sizes.len()), &blocks);
    }
}
