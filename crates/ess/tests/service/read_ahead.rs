//! Reading ahead spares a hard disk its seeks, and changes nothing that a client sees.

use croupier_disk::Op;
use croupier_ess::protocol::FetchShuffleBlocks;

use crate::support::*;

const MAPS: usize = 20;
const PARTITIONS: usize = 100;

/// One shuffle's map outputs, none of them in the page cache.
struct Stage {
    executor: Executor,
    /// By map and partition.
    blocks: Vec<Vec<Vec<u8>>>,
}

impl Stage {
    fn write(node: &Node, app_id: &str, disks: &[usize], mut size: impl FnMut() -> usize) -> Self {
        let executor = node.register(app_id, "1", disks);
        let write = |map| executor.write_map(map, &[(); PARTITIONS].map(|()| size()));
        let blocks = Vec::from_iter((0..MAPS as i64).map(write));
        Self { executor, blocks }
    }

    fn request(&self, partition: usize) -> FetchShuffleBlocks {
        let blocks = (0..MAPS as i64).map(|map| (map, partition as i32));
        self.executor.fetch(&Vec::from_iter(blocks))
    }

    /// Each reducer has a connection, and they all run at once.
    fn reduce(&self, node: &Node, partitions: impl IntoIterator<Item = usize>) {
        let begin = |partition| {
            let mut peer = node.connect();
            (peer.begin_fetch(self.request(partition)), peer, partition)
        };
        for (stream, mut peer, partition) in Vec::from_iter(partitions.into_iter().map(begin)) {
            let expected = self.blocks.iter().map(|map| Ok(map[partition].clone()));
            assert!(peer.finish_fetch(&stream).into_iter().eq(expected));
        }
    }

    fn bytes(&self) -> u64 {
        let blocks = self.blocks.iter().flatten();
        blocks.map(|block| block.len() as u64).sum()
    }
}

fn on_hard_disks(pairs: Pairs) -> Node {
    let node = Node::start(pairs);
    node.host.faults.page_cache().evict_all();
    node
}

fn data_reads(node: &Node) -> Vec<u64> {
    node.host.faults.page_cache().data_reads.clone()
}

#[test]
fn a_wave_of_reducers_reads_each_file_in_a_few_pieces() {
    for disks in [&[0][..], &[0, 1, 2]] {
        let node = on_hard_disks(&[]);
        let stage = Stage::write(&node, "app", disks, || 5000);
        for first in (0..PARTITIONS).step_by(10) {
            stage.reduce(&node, first..first + 10);
        }
        // Three reducers may come before the wave shows.
        let reads = data_reads(&node);
        assert!(reads.len() <= 5 * MAPS, "{}", reads.len());
        assert!(reads.iter().sum::<u64>() < stage.bytes() * 102 / 100);
    }
}

#[test]
fn scattered_reducers_get_only_their_own_blocks_read() {
    let node = on_hard_disks(&[]);
    let stage = Stage::write(&node, "app", &[0], || 8192);
    stage.reduce(&node, [3, 27, 41, 68, 90]);
    assert_eq!(data_reads(&node), [8192; 5 * MAPS]);
    assert!(node.metric("diskSortedReads") > 4 * MAPS);
}

#[test]
fn nothing_is_read_ahead_from_a_fast_disk_or_when_switched_off() {
    let fast = Node::start(&[]);
    Stage::write(&fast, "app", &[0], || 8192).reduce(&fast, 0..10);
    assert_eq!(fast.metric("diskSortedReads"), 0);

    let off = on_hard_disks(&[("croupier.disk.readAhead", "0")]);
    Stage::write(&off, "app", &[0], || 8192).reduce(&off, 0..10);
    let bytes: u64 = data_reads(&off).iter().sum();
    assert_eq!(bytes, 10 * 8192 * MAPS as u64);
}

#[test]
fn a_page_cache_that_drops_what_was_read_ahead_ends_the_reading_ahead() {
    let node = on_hard_disks(&[("croupier.disk.readAhead", "256k")]);
    let stage = Stage::write(&node, "app", &[0], || 8192);
    let reduce_and_evict = |partition| {
        stage.reduce(&node, [partition]);
        let mut cache = node.host.faults.page_cache();
        cache.evict_all();
        std::mem::take(&mut cache.data_reads).iter().sum::<u64>()
    };
    let bytes = Vec::from_iter((0..PARTITIONS).map(reduce_and_evict));
    assert!(node.metric("readAheadMisses") > 0);
    assert!(bytes[3] > 20 * bytes[0]);
    assert_eq!(bytes[PARTITIONS - 1], bytes[0]);
}

#[test]
fn every_byte_is_right_whatever_the_sizes_the_order_and_the_evictions() {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let node = on_hard_disks(&[
            ("croupier.disk.readAhead", ["64k", "4m"][seed as usize % 2]),
            // So few that not all files stay open.
            (
                "croupier.descriptors.limit",
                ["160", "4096"][seed as usize / 2],
            ),
        ]);
        let size = || match random.u8(0..40) {
            0 => random.usize(60_000..140_000),
            1..8 => 0,
            _ => random.usize(1..9000),
        };
        let stage = Stage::write(&node, "app", &[0, 1], size);
        let mut peer = node.connect();
        for first in (0..PARTITIONS).step_by(10) {
            let mut wave = Vec::from_iter(first..first + 10);
            random.shuffle(&mut wave);
            stage.reduce(&node, wave);
            let (map, end) = (random.usize(..MAPS), random.usize(first + 1..=PARTITIONS));
            let batch = (stage.executor).fetch_batch(map as i64, &[first as i32, end as i32]);
            peer.assert_fetches(batch, &[stage.blocks[map][first..end].concat()]);
            if random.u8(0..3) == 0 {
                node.host.faults.page_cache().evict_all();
            }
        }
        assert!(node.metric("diskSortedReadBytes") as u64 > stage.bytes() / 2);
    }
}

#[test]
fn what_was_read_ahead_of_a_replaced_file_is_never_served() {
    let node = on_hard_disks(&[]);
    let mut stage = Stage::write(&node, "app", &[0], || 3000);
    stage.reduce(&node, 0..10);
    assert!(node.metric("diskSortedReadBytes") as u64 >= stage.bytes());
    // Of the same sizes, so that only the files' identities tell them apart.
    for (map, blocks) in (0..).zip(&mut stage.blocks) {
        *blocks = stage.executor.write_map(map, &[3000; PARTITIONS]);
    }
    until(|| node.metric("diskOpenFiles") == 0);
    stage.reduce(&node, 10..20);
}

#[test]
fn a_file_that_is_replaced_while_it_is_read_ahead_is_not_mixed_with_the_new_one() {
    let node = on_hard_disks(&[]);
    let stage = Stage::write(&node, "app", &[0], || 3000);
    stage.reduce(&node, 0..10);
    let (executor, mut peer) = (&stage.executor, node.connect());
    let old = executor.write_map(99, &[100, 200]);
    let loading = (node.host.faults).hang(Op::Read, &executor.map_file(99, "data"));
    let stream = peer.begin_fetch(executor.fetch(&[(99, 1)]));
    loading.wait_until_caught(1);
    let new = executor.write_map(99, &[200, 100]);
    drop(loading);
    let block = peer.receive_chunk(&stream).1.unwrap();
    assert!(block == old[1] || block == new[1]);
}

#[test]
fn a_stalled_read_ahead_holds_up_neither_cached_blocks_nor_other_applications() {
    let node = on_hard_disks(&[("croupier.disk.threads", "4")]);
    let stage = Stage::write(&node, "app", &[0], || 3000);
    stage.reduce(&node, 0..10);
    let executor = &stage.executor;
    let late_maps = Vec::from_iter((100..140).map(|map| (map, 0)));
    let write = |&(map, _): &(i64, i32)| Ok(executor.write_map(map, &[500]).remove(0));
    let expected = Vec::from_iter(late_maps.iter().map(write));
    let hang =
        |&(map, _): &(i64, i32)| (node.host.faults).hang(Op::Read, &executor.map_file(map, "data"));
    let stalls = Vec::from_iter(late_maps.iter().map(hang));
    let mut waiting = node.connect();
    let stream = waiting.begin_fetch(executor.fetch(&late_maps));
    until(|| stalls.iter().flat_map(Fault::caught).count() == 2);

    stage.reduce(&node, 10..20);
    let just_written = executor.write_map(200, &[500]);
    let data = executor.map_file(200, "data");
    node.host.faults.page_cache().read(&data, 0..500);
    (node.connect()).assert_fetches(executor.fetch(&[(200, 0)]), &just_written);
    Stage::write(&node, "other", &[0], || 3000).reduce(&node, 0..10);
    drop(stalls);
    assert!(waiting.finish_fetch(&stream) == expected);
}

#[test]
fn a_crowd_longer_than_a_sweep_waits_for_the_elevator_and_is_served() {
    let node = on_hard_disks(&[("croupier.disk.threads", "4")]);
    let stage = Stage::write(&node, "app", &[0], || 4096);
    stage.reduce(&node, [0]);
    let executor = &stage.executor;
    let write = |map| executor.write_map(map, &[4096]).remove(0);
    let expected = Vec::from_iter((100..700).map(write));
    let hang = |map| (node.host.faults).hang(Op::Read, &executor.map_file(map, "data"));
    let stalls = Vec::from_iter((100..700).map(hang));
    let begin = |first: i64| {
        let (mut peer, blocks) = (node.connect(), [(first, 0), (first + 1, 0)]);
        (peer.begin_fetch(executor.fetch(&blocks)), peer)
    };
    let crowd = Vec::from_iter((100..700).step_by(2).map(begin));
    until(|| stalls.iter().flat_map(Fault::caught).count() >= 2);
    // Had any of them taken a thread, none would be left for this.
    until(|| node.metric("indexCacheLoads") >= MAPS + 300);
    stage.reduce(&node, [0]);
    assert_eq!(stalls.iter().flat_map(Fault::caught).count(), 2);
    drop(stalls);
    let served = (crowd.into_iter()).flat_map(|(stream, mut peer)| peer.finish_fetch(&stream));
    assert!(served.eq(expected.into_iter().map(Ok)));
}
