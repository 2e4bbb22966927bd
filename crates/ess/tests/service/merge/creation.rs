//! A partition's files are made when its first block arrives, so that finalize only fills them.

use std::fs;

use croupier_disk::Op;
use croupier_ess::ShuffleFiles;

use super::job::*;
use crate::support::*;

/// Pushes a block to each partition, and waits for their files.
fn push_to_each(node: &Node, job: &Job, partitions: i32) {
    let mut peer = node.connect();
    for reduce in 0..partitions {
        job.push(&mut peer, 0, reduce, 100).unwrap();
    }
    for reduce in 0..partitions {
        until(|| {
            // A block that found the disks behind leaves it to the next.
            job.push(&mut peer, 0, reduce, 100).unwrap();
            (SUFFIXES.iter()).all(|suffix| job.file(reduce, suffix).exists())
        });
    }
}

#[test]
fn finalize_makes_no_file() {
    let node = Node::start(&[]);
    let job = Job::register(&node, 1, &[0, 1, 2]);
    push_to_each(&node, &job, 200);
    let creations = node.host.faults.watch(Op::Create, &node.host.path);
    assert_eq!(job.finalize(&node).len(), 200);
    assert!(creations.caught().is_empty());
}

#[test]
fn a_disk_that_cannot_keep_up_with_making_files_costs_no_block() {
    let node = Node::start(&[]);
    let (job, mut peer) = (Job::register(&node, 1, &[0]), node.connect());
    let fault = node.host.faults.hang(Op::Create, &node.host.roots[0]);
    for reduce in 0..200 {
        job.push(&mut peer, 0, reduce, 100).unwrap();
    }
    drop(fault);
    assert_eq!(job.finalize(&node).len(), 200);
}

#[test]
fn inspect_says_that_an_open_merge_is_not_finalized() {
    let node = Node::start(&[]);
    let job = Job::register(&node, 1, &[0]);
    push_to_each(&node, &job, 1);
    let found = ShuffleFiles::inspect(&job.file(0, "data"), &[]).unwrap();
    assert_contains(found.problems.concat(), "not finalized");
}

#[test]
fn what_is_in_a_files_place_is_replaced_and_never_written_to() {
    let node = Node::start(&[]);
    let first = Job::register(&node, 1, &[0]);
    let foreign = node.host.roots[0].join("foreign");
    fs::write(&foreign, "").unwrap();
    let cases = SUFFIXES.map(|suffix| [(suffix, true), (suffix, false)]);
    for (shuffle, &(suffix, comes_first)) in (0..).zip(cases.as_flattened()) {
        let job = first.merge(shuffle, 0);
        if !comes_first {
            push_to_each(&node, &job, 1);
            fs::remove_file(job.file(0, suffix)).unwrap();
        }
        fs::hard_link(&foreign, job.file(0, suffix)).unwrap();
        job.push_all(&node, [0], 0, 100);
        // Only the data is not kept in memory.
        let is_lost = suffix == "data" && !comes_first;
        assert_eq!(job.finalize(&node).is_empty(), is_lost, "{suffix}");
        assert_eq!(fs::read(&foreign).unwrap(), b"");
    }
}

#[test]
fn a_partition_whose_data_was_cut_short_is_left_out() {
    let node = Node::start(&[]);
    let job = Job::register(&node, 1, &[0]);
    job.push_all(&node, 0..2, 0, 140_000);
    until(|| node.metric("blockBytesWritten") == 280_000);
    fs::write(job.file(0, "data"), "").unwrap();
    // Its write would give the file its length back, with a hole.
    job.push_all(&node, [2], 0, 100);
    assert_eq!(job.finalize(&node), merged([]));
}

#[test]
fn a_file_that_is_made_after_its_merge_was_removed_is_deleted() {
    let node = Node::start(&[]);
    let job = Job::register(&node, 1, &[0]);
    let index = job.file(0, "index");
    let fault = node.host.faults.hang(Op::Create, &index);
    job.push_all(&node, [0], 0, 100);
    fault.wait_until_caught(1);
    job.remove(&node);
    until(|| !job.has_files(0));
    let deletion = node.host.faults.watch(Op::Unlink, &index);
    drop(fault);
    deletion.wait_until_caught(1);
    until(|| !job.has_files(0));
}
