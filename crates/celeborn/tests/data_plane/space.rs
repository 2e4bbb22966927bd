//! Whatever is acknowledged can be committed, within the limits that were set.

use croupier_celeborn::protocol::{Status, pb};
use futures_util::future::join_all;

use crate::support::*;

const MIB: u64 = 1 << 20;
const SLOTS: i32 = 600;
const TWO_DIRECTORIES: (&str, &str) = ("celeborn.worker.storage.dirs", "DIR/a,DIR/b");

/// Pushes to every slot until all are split, commits each by itself, and reads all back. Returns
/// the bytes and the inodes in use.
async fn fill(worker: &Worker, payload_len: usize) -> (u64, u64) {
    worker.reserve(0..SLOTS).await;
    let ids: Vec<_> = (0..SLOTS).map(|slot| format!("{slot}-0")).collect();
    let (pusher, mut files) = (worker.pusher().await, vec![Vec::new(); ids.len()]);
    for round in 0..8 {
        let batch = batch(0, round, payload_len);
        let replies = soon(join_all(
            ids.iter().map(|id| pusher.push(KEY, id, &batch.0)),
        ))
        .await;
        for (file, reply) in files.iter_mut().zip(replies) {
            match reply.unwrap()[..] {
                [] => file.push(batch.clone()),
                ref status => assert_eq!(status, [Status::HardSplit as u8]),
            }
        }
    }
    assert!(files.iter().any(|file| file.len() < 8), "nothing was split");
    assert!(files.iter().filter(|file| !file.is_empty()).count() >= 50);
    let (reader, mut empty) = (worker.reader().await, Vec::new());
    for (id, file) in ids.iter().zip(files) {
        if file.is_empty() {
            empty.push(id);
            continue;
        }
        assert_eq!(worker.commit(&[id]).await.status, Status::Success.into());
        let request = open_request(KEY, &format!("{id}-0"), WHOLE);
        assert_eq!(read(&reader, &request).await, file);
    }
    assert_eq!(worker.commit(&empty).await.status, Status::Success.into());
    usage(worker.dir.path())
}

#[tokio::test]
async fn small_files_in_two_directories_leave_the_reserve_of_their_file_system() {
    for reserve in [
        ("celeborn.worker.storage.disk.reserve.size", "4m"),
        ("celeborn.worker.storage.disk.reserve.ratio", "0.5"),
    ] {
        let worker = Worker::start_on_file_system(8 * MIB, 10_000, &[TWO_DIRECTORIES, reserve]);
        let reported: i64 = worker
            .data_plane
            .disks()
            .iter()
            .map(|disk| disk.usable_space)
            .sum();
        assert!((3 * MIB..=4 * MIB).contains(&(reported as u64)));
        let (bytes, _) = fill(&worker, 1000).await;
        assert!((3 * MIB..=4 * MIB).contains(&bytes), "{bytes}");
    }
}

#[tokio::test]
async fn without_a_reserve_there_is_still_room_for_every_index_and_record() {
    let no_reserve = ("celeborn.worker.storage.disk.reserve.size", "0");
    let worker = Worker::start_on_file_system(3 * MIB, 10_000, &[no_reserve]);
    let (bytes, _) = fill(&worker, 10).await;
    assert!(bytes <= 3 * MIB, "{bytes}");
}

#[tokio::test]
async fn no_more_files_are_begun_than_there_are_inodes_for() {
    let worker = Worker::start_on_file_system(1000 * MIB, 400, &[]);
    let (_, inodes) = fill(&worker, 10).await;
    assert!(inodes <= 400, "{inodes}");
    let reply: pb::ReserveSlotsResponse =
        (worker.ask(&Worker::reservation(&[worker.location(SLOTS)]))).await;
    assert_eq!(reply.status, Status::NoAvailableWorkingDir.into());
}

#[tokio::test]
async fn a_capacity_holds_for_small_files_also_after_a_restart() {
    let settings = [("celeborn.worker.storage.dirs", "DIR:capacity=2m")];
    let worker = Worker::start(&settings);
    let (bytes, _) = fill(&worker, 10).await;
    assert!((MIB..=2 * MIB).contains(&bytes), "{bytes}");
    // Only what the indexes were promised and did not need is free again.
    let usable = worker.restart(&settings).data_plane.disks()[0].usable_space as u64;
    assert!(usable <= (2 * MIB - bytes).min(MIB / 10), "{usable}");
}
