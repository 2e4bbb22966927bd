//! Pushes to healthy disks.

use std::fs;

use croupier_disk::Op;
use croupier_ess::protocol::PushCode::*;
use croupier_ess::protocol::{GetLocalDirsForExecutors, Message};

use super::job::*;
use crate::support::*;

const LARGE: usize = 1 << 20;

/// Sends half of a streamed block, waits until it is on the disk, and returns the rest.
fn hold_partition(node: &Node, job: &Job, map: i32) -> (Peer, Vec<u8>) {
    let (mut peer, mut wire) = (node.connect(), job.wire(map, 0, LARGE));
    let rest = wire.split_off(LARGE / 2);
    peer.write(&wire);
    until(|| node.metric("blockBytesWritten") > 0);
    (peer, rest)
}

#[test]
fn a_chunk_ends_with_the_block_that_fills_it_and_is_served_in_both_forms() {
    let node = Node::start(&[(CHUNK_SIZE, "250")]);
    let job = Job::register(&node, 1, &[0, 1, 2]);
    job.push_all(&node, [4, 2, 9, 1], 7, 100);
    assert_eq!(job.finalize(&node), merged([(7, &[1, 2, 4, 9])]));
    let index = [0_i64, 300, 400].map(i64::to_be_bytes).concat();
    assert_eq!(fs::read(job.file(7, "index")).unwrap(), index);
    let by_name = job.executor.open(&["shuffleChunk_0_0_7_1"]);
    node.connect()
        .assert_fetches(by_name, &[job.block(1, 7, 100)]);
    assert_eq!(node.metric("blockBytesWritten"), 400);
}

#[test]
fn local_reducers_are_told_the_merge_directories() {
    let node = Node::start(&[]);
    let job = Job::register(&node, 3, &[1]);
    let request = GetLocalDirsForExecutors {
        exec_ids: ["shuffle-push-merger"].into_iter().collect(),
        ..job.executor.local_dirs()
    };
    let reply: Message = node.connect().ask(request).unwrap().unwrap();
    assert_contains(format!("{reply:?}"), "disk1/app/merge_manager_3");
}

#[test]
fn a_push_that_is_not_merged_is_told_why() {
    let node = Node::start(&[]);
    let old_attempt = Job::register(&node, 1, &[0]);
    let stale = Job::register(&node, 2, &[0]);
    let (job, peer) = (stale.merge(0, 1), &mut node.connect());
    assert_eq!(job.push(peer, 0, 0, 100), Ok(Success));
    assert_eq!(job.push(peer, 0, 0, 200), Ok(Success));
    assert_eq!(stale.push(peer, 1, 0, 100), Ok(Stale));
    assert_eq!(old_attempt.push(peer, 1, 0, 100), Ok(TooOldAttempt));
    assert_contains(job.push(peer, -1, 0, 100).unwrap_err(), "negative");
    assert_eq!(job.finalize(&node), merged([(0, &[0])]));
    assert_eq!(job.push(peer, 1, 0, LARGE), Ok(TooLate));
    assert_eq!(fs::read(job.file(0, "data")).unwrap().len(), 100);
    let counts =
        ["lateBlockPushes", "staleBlockPushes", "ignoredBlockBytes"].map(|name| node.metric(name));
    assert_eq!(counts, [2, 1, 300 + LARGE]);
}

#[test]
fn blocks_that_arrive_together_for_one_partition_are_all_merged() {
    let node = Node::start(&[]);
    let job = Job::register(&node, 1, &[0]);
    let (mut holder, rest) = hold_partition(&node, &job, 0);
    job.push_all(&node, 1..3, 0, 100);
    job.push_all(&node, 3..5, 0, LARGE);
    holder.write(&rest);
    // On a machine slow enough, it has lost its hold.
    let first = i32::from(code(&mut holder) != Ok(Success));
    assert_eq!(job.finalize(&node)[&0], (first..5).collect());
    assert!(first == 1 || node.metric("deferredBlocks") == 4);
    assert_eq!(node.metric("deferredBlockBytes"), 0);
}

#[test]
fn a_push_that_breaks_off_or_is_overtaken_by_finalize_leaves_no_byte() {
    for breaks_off in [true, false] {
        let node = Node::start(&[]);
        let job = Job::register(&node, 1, &[0]);
        let holder = Some(hold_partition(&node, &job, 0)).filter(|_| !breaks_off);
        job.push_all(&node, [1], 0, 100);
        assert_eq!(job.finalize(&node), merged([(0, &[1])]));
        if let Some((mut holder, rest)) = holder {
            holder.write(&rest);
            assert_eq!(code(&mut holder), Ok(TooLate));
        }
        assert_eq!(fs::read(job.file(0, "data")).unwrap(), job.block(1, 0, 100));
    }
}

#[test]
fn a_partitions_only_block_is_too_late_if_it_is_half_sent_at_finalize() {
    let node = Node::start(&[]);
    let job = Job::register(&node, 1, &[0]);
    let (mut holder, rest) = hold_partition(&node, &job, 0);
    assert_eq!(job.finalize(&node), merged([]));
    holder.write(&rest);
    assert_eq!(code(&mut holder), Ok(TooLate));
    assert_eq!(node.metric("staleBlockPushes"), 0);
}

#[test]
fn small_blocks_are_gathered_into_large_writes() {
    let node = Node::start(&[]);
    let job = Job::register(&node, 1, &[0]);
    let writes = node.host.faults.watch(Op::Write, &job.file(0, "data"));
    job.push_all(&node, 0..500, 0, 1024);
    assert_eq!(job.finalize(&node)[&0].len(), 500);
    assert!((1..=4).contains(&writes.caught().len()));
}

#[test]
fn blocks_of_every_length_keep_their_bytes_however_they_arrive() {
    let node = Node::start(&[]);
    let (job, mut peer) = (Job::register(&node, 1, &[0]), node.connect());
    // Around the lengths from which a block is read by itself, and from which it is streamed.
    let lens = [
        32_767, 32_768, 65_536, 30, 65_536, 65_536, 262_144, 262_145, 600_000,
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for (reduce, most) in (0..).zip([700, 40_000, 4 << 20]) {
        let blocks = (0..).zip(lens.repeat(3));
        let wire = Vec::from_iter(blocks.flat_map(|(map, len)| job.wire(map, reduce, len)));
        let mut rest = &wire[..];
        while !rest.is_empty() {
            peer.write(
                rest.split_off(..rng.usize(1..most).min(rest.len()))
                    .unwrap(),
            );
        }
        (0..27).for_each(|_| assert_eq!(code(&mut peer), Ok(Success)));
    }
    let maps = Vec::from_iter(0..27);
    assert_eq!(
        job.finalize(&node),
        merged([0, 1, 2].map(|reduce| (reduce, &maps[..])))
    );
    until(|| node.metric("memoryUsedBytes/push") + node.metric("memoryUsedBytes/input") == 0);
}

#[test]
fn a_block_larger_than_the_budget_is_streamed() {
    let node = Node::start(&[("croupier.memory.limit", "32m")]);
    let (job, mut peer) = (Job::register(&node, 1, &[0]), node.connect());
    // Spark would push it again too: a stall of the disk may cost a block.
    until(|| job.push(&mut peer, 0, 0, 40 << 20) == Ok(Success));
    assert_eq!(job.finalize(&node), merged([(0, &[0])]));
    until(|| node.metric("memoryUsedBytes/push") == 0);
}

#[test]
fn partitions_leave_room_for_registrations() {
    let node = Node::start(&[("croupier.memory.limit", "32m")]);
    let (job, mut peer) = (Job::register(&node, 1, &[0]), node.connect());
    let refused = (0..100_000).find(|&reduce| job.push(&mut peer, 0, reduce, 30) == Ok(Collision));
    assert!(refused.unwrap() > 1_000);
    node.register("other", "1", &[0]);
    job.remove(&node);
    until(|| job.merge(1, 0).push(&mut peer, 0, 0, 30) == Ok(Success));
}

#[test]
fn sparks_no_op_manager_turns_merging_off() {
    let node = Node::start(&[(
        "spark.shuffle.push.server.mergedShuffleFileManagerImpl",
        "org.apache.spark.network.shuffle.NoOpMergedShuffleFileManager",
    )]);
    let (job, mut peer) = (Job::register(&node, 1, &[0]), node.connect());
    assert_contains(job.push(&mut peer, 0, 0, LARGE).unwrap_err(), "is off");
    let blocks = job.executor.write_map(0, &[10]);
    peer.assert_fetches(job.executor.fetch(&[(0, 0)]), &blocks);
}
