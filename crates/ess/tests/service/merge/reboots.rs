//! A power cut can damage merged files, which reducers on the same host open by themselves.

use std::fs;
use std::time::SystemTime;

use croupier_disk::Op;

use super::job::*;
use crate::support::*;

/// A host that has lost power after it finalized this many partitions.
fn after_power_cut(partitions: i32) -> (Host, Job) {
    let node = Node::start(&[(CHUNK_SIZE, "150")]);
    let job = Job::register(&node, 1, &[0, 1, 2]);
    (0..partitions).for_each(|reduce| job.push_all(&node, 0..4, reduce, 100));
    job.finalize(&node);
    let host = node.stop();
    host.faults.reboot();
    (host, job)
}

#[test]
fn damaged_partitions_are_deleted_before_a_local_reducer_learns_the_directories() {
    let damages: [fn(&mut Vec<u8>); 3] = [
        Vec::clear,
        |bytes| bytes.truncate(bytes.len() - 8),
        |bytes| bytes.iter_mut().rev().take(8).for_each(|byte| *byte = 0),
    ];
    let cases = Vec::from_iter(
        SUFFIXES
            .iter()
            .flat_map(|suffix| damages.map(|how| (suffix, how))),
    );
    let whole = cases.len() as i32;
    let (host, job) = after_power_cut(whole + 1);
    for (reduce, (suffix, damage)) in (0..).zip(cases) {
        let mut bytes = fs::read(job.file(reduce, suffix)).unwrap();
        damage(&mut bytes);
        fs::write(job.file(reduce, suffix), bytes).unwrap();
    }
    let deleting = host.faults.hang(Op::Unlink, &job.file(0, "index"));
    let node = host.start();
    assert!(!job.is_open_to_local_reducers(&node));
    deleting.wait_until_caught(1);
    assert!(!job.is_open_to_local_reducers(&node));
    drop(deleting);

    until(|| job.is_open_to_local_reducers(&node));
    assert!((0..whole).all(|reduce| !job.has_files(reduce)));
    assert!(job.has_files(whole) && job.is_readable(&node, whole));
    assert_eq!(node.metric("lostMergedPartitions"), whole as usize);

    // Without another reboot there is nothing to wait for.
    let host = node.stop();
    let _reads = host.faults.hang(Op::Read, &host.path);
    assert!(job.is_open_to_local_reducers(&host.start()));
}

#[test]
fn a_disk_that_is_away_at_the_start_cannot_bring_damage_back() {
    let (host, job) = after_power_cut(1);
    let index = job.file(0, "index");
    fs::write(&index, b"").unwrap();
    let root = host.roots.iter().find(|root| index.starts_with(root));
    let (root, away) = (root.unwrap().clone(), host.path.join("away"));
    fs::rename(&root, &away).unwrap();
    fs::create_dir(&root).unwrap();

    let node = host.start();
    until(|| node.metric("lostMergedPartitions") == 1);
    let node = node.stop().start();
    assert!(!job.is_open_to_local_reducers(&node));
    fs::rename(&away, &root).unwrap();
    until(|| job.is_open_to_local_reducers(&node));
    assert!(!job.has_files(0));
}

/// Imports a merge of Spark's service with this many partitions, each of one chunk.
fn import(node: &Node, partitions: i32) -> Job {
    let job = Job::register(node, 1, &[0, 1]);
    let mut meta = Vec::new();
    (roaring::RoaringBitmap::from([3]).serialize_into(&mut meta)).unwrap();
    for reduce in 0..partitions {
        let index = [0_u64, 100].map(u64::to_be_bytes).concat();
        fs::write(job.file(reduce, "data"), job.block(3, reduce, 100)).unwrap();
        fs::write(job.file(reduce, "index"), index).unwrap();
        fs::write(job.file(reduce, "meta"), &meta).unwrap();
    }
    let dirs = Vec::from_iter(job.dirs.iter().map(|dir| dir.to_str().unwrap().to_owned()));
    wait(node.handler.adopt_merges("app", 1, &dirs, 4, &[(0, 0)])).unwrap();
    job
}

#[test]
fn what_was_damaged_before_an_import_is_never_read() {
    let damages: [fn(&fs::File); 3] = [
        |file| file.set_len(0).unwrap(),
        |file| file.set_len(file.metadata().unwrap().len() - 8).unwrap(),
        // From before the last boot, so it may have holes.
        |file| file.set_modified(SystemTime::UNIX_EPOCH).unwrap(),
    ];
    let suffixes = ["data", "index", "meta"].into_iter();
    let cases = Vec::from_iter(suffixes.flat_map(|suffix| damages.map(|how| (suffix, how))));
    let (node, whole) = (Node::start(&[]), cases.len() as i32);
    let job = import(&node, whole + 1);
    let host = node.stop();
    for (reduce, (suffix, damage)) in (0..).zip(cases) {
        damage(
            &fs::File::options()
                .write(true)
                .open(job.file(reduce, suffix))
                .unwrap(),
        );
    }
    let deleting = host.faults.hang(Op::Unlink, &job.file(0, "index"));
    let node = host.start();
    deleting.wait_until_caught(1);
    assert!(!job.is_open_to_local_reducers(&node));
    drop(deleting);

    until(|| job.is_open_to_local_reducers(&node));
    assert!((0..whole).all(|reduce| !job.has_files(reduce)));
    assert!(job.has_files(whole) && job.is_readable(&node, whole));
    assert_eq!(node.metric("lostMergedPartitions"), whole as usize);
}

#[test]
fn a_merge_from_sparks_service_has_no_checksums_and_is_deleted_after_a_reboot() {
    let node = Node::start(&[]);
    let job = import(&node, 1);
    let node = node.stop().start();
    until(|| job.is_open_to_local_reducers(&node));
    assert!(job.has_files(0));

    node.host.faults.reboot();
    let node = node.stop().start();
    until(|| job.is_open_to_local_reducers(&node));
    assert!(!job.has_files(0));
}
