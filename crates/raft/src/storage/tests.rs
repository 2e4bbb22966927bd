use std::sync::Arc;

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;
use tokio::task::JoinSet;

use super::keys::{self, Bytes};
use super::mirror::Urgency;
use super::{FILE_NAME, Log, LogDirectory, Mirror, Records, load};
use crate::Error;
use crate::testing::HangingDirectory;
use crate::types::Types;

struct Disk {
    directory: Arc<HangingDirectory>,
    _root: TempDir,
}

impl Disk {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        Self {
            directory: HangingDirectory::new(root.path().to_owned()).into(),
            _root: root,
        }
    }
}

impl std::ops::Deref for Disk {
    type Target = HangingDirectory;

    fn deref(&self) -> &HangingDirectory {
        &self.directory
    }
}

fn directories(disks: &[&Disk]) -> Vec<Arc<dyn LogDirectory>> {
    disks
        .iter()
        .map(|disk| disk.directory.clone() as _)
        .collect()
}

async fn start(disks: &[&Disk]) -> (Mirror, JoinSet<()>) {
    let stored = load(&directories(disks), false).await.unwrap();
    let (mirror, tasks) = Mirror::start(stored.image, stored.generation, &directories(disks));
    mirror.flush().await.unwrap();
    (mirror, tasks)
}

fn put(mirror: &Mirror, key: &str, urgency: Urgency) {
    let key = Bytes::from(key.as_bytes());
    mirror.write(vec![(key.clone(), Some(key))], urgency);
}

/// Whether a start after `kill -9` would find the key on this disk.
async fn holds(disk: &Disk, key: &str) -> bool {
    let copy = Disk::new();
    std::fs::copy(disk.path().join(FILE_NAME), copy.path().join(FILE_NAME)).unwrap();
    let stored = load(&directories(&[&copy]), false).await.unwrap();
    stored.image.contains_key(key.as_bytes())
}

struct OnDisk;

impl StoreBuilder<Types, Log, Records, (JoinSet<()>, Disk)> for OnDisk {
    async fn build(&self) -> Result<((JoinSet<()>, Disk), Log, Records), StorageError<Types>> {
        let disk = Disk::new();
        let (mirror, tasks) = start(&[&disk]).await;
        Ok(((tasks, disk), Log(mirror.clone()), Records(mirror)))
    }
}

#[tokio::test]
async fn it_passes_the_storage_suite_of_openraft() {
    Suite::test_all(OnDisk).await.unwrap();
}

#[tokio::test]
async fn what_is_deferred_reaches_the_file_with_the_next_checkpoint() {
    let disk = Disk::new();
    let (mirror, _tasks) = start(&[&disk]).await;
    put(&mirror, "deferred", Urgency::Deferred);
    put(&mirror, "urgent", Urgency::Now);
    mirror.flush().await.unwrap();
    assert!(holds(&disk, "urgent").await && !holds(&disk, "deferred").await);
    put(&mirror, "checkpoint", Urgency::Checkpoint);
    mirror.flush().await.unwrap();
    assert!(holds(&disk, "deferred").await);
}

#[tokio::test]
async fn a_hung_copy_holds_no_single_master_up_and_the_most_recent_one_counts() {
    let (hung, good) = (Disk::new(), Disk::new());
    let (mirror, tasks) = start(&[&hung, &good]).await;
    mirror.note_members([mirror.read(keys::own_id)].into_iter());
    hung.hang();
    put(&mirror, "late", Urgency::Now);
    mirror.flush().await.unwrap();
    drop(tasks);
    let stale = Disk::new();
    std::fs::copy(hung.path().join(FILE_NAME), stale.path().join(FILE_NAME)).unwrap();
    assert!(!holds(&stale, "late").await);
    for disks in [[&stale, &good], [&good, &stale]] {
        let stored = load(&directories(&disks), false).await.unwrap();
        assert!(stored.image.contains_key(&b"late"[..]));
    }
}

#[tokio::test]
async fn without_a_disk_only_a_single_master_goes_on() {
    let disk = Disk::new();
    let (mirror, _tasks) = start(&[&disk]).await;
    disk.hang();
    mirror.note_members([mirror.read(keys::own_id)].into_iter());
    put(&mirror, "alone", Urgency::Now);
    mirror.flush().await.unwrap();
    assert!(mirror.troubles()[0].contains("hung"));

    mirror.note_members([1, 2].into_iter());
    put(&mirror, "promised", Urgency::Now);
    let (done, mut flushed) = tokio::sync::oneshot::channel();
    mirror.after_flush(move || done.send(()).unwrap());
    assert!(!holds(&disk, "alone").await && flushed.try_recv().is_err());
    disk.resume();
    flushed.await.unwrap();
    assert!(holds(&disk, "alone").await && holds(&disk, "promised").await);
}

#[tokio::test]
async fn damage_anywhere_is_either_harmless_or_named_and_never_loses_a_write() {
    let (disk, broken) = (Disk::new(), Disk::new());
    let (mirror, _tasks) = start(&[&disk]).await;
    for number in 0..3 {
        put(&mirror, &format!("key {number}"), Urgency::Now);
        mirror.flush().await.unwrap();
    }
    let (expected, whole) = (
        mirror.read(Clone::clone),
        std::fs::read(disk.path().join(FILE_NAME)).unwrap(),
    );
    let used = Vec::from_iter((0..whole.len()).filter(|&at| whole[at] != 0 && whole[at] != 0xff));
    let (mut rng, mut refusals) = (fastrand::Rng::with_seed(1), 0);
    for round in 0..100 {
        let mut content = whole.clone();
        match round {
            0..4 => content.truncate([0, 100, 4096, 5000][round]),
            _ => content[used[rng.usize(..used.len())]] ^= 0x10,
        }
        std::fs::write(broken.path().join(FILE_NAME), content).unwrap();
        match load(&directories(&[&broken]), false).await {
            Ok(stored) => assert_eq!(stored.image, expected, "round {round}"),
            Err(Error::Damaged { .. }) => refusals += 1,
            Err(error) => panic!("{error}"),
        }
    }
    assert!(refusals > 4);

    std::fs::write(broken.path().join(FILE_NAME), "text").unwrap();
    let stored = load(&directories(&[&broken, &disk]), false).await.unwrap();
    assert_eq!(stored.image, expected);
    assert!(broken.path().join("raft.redb.damaged").exists());
}

#[tokio::test]
async fn a_checkpoint_that_waits_for_the_disk_takes_what_is_deferred_meanwhile() {
    let disk = Disk::new();
    let (mirror, _tasks) = start(&[&disk]).await;
    put(&mirror, "applied", Urgency::Deferred);
    put(&mirror, "purged", Urgency::Checkpoint);
    // The file gets this later value of `applied`, so it needs the record too.
    put(&mirror, "record", Urgency::Deferred);
    put(&mirror, "applied", Urgency::Deferred);
    mirror.flush().await.unwrap();
    assert!(holds(&disk, "record").await);
}

#[tokio::test]
async fn a_member_promises_nothing_that_one_of_its_copies_lacks() {
    let (hung, good) = (Disk::new(), Disk::new());
    let (mirror, _tasks) = start(&[&hung, &good]).await;
    hung.hang();
    put(&mirror, "vote", Urgency::Now);
    let (done, mut flushed) = tokio::sync::oneshot::channel();
    mirror.after_flush(move || done.send(()).unwrap());
    while !mirror.is_out_of_order() {
        tokio::task::yield_now().await;
    }
    assert!(holds(&good, "vote").await && flushed.try_recv().is_err());
    hung.resume();
    flushed.await.unwrap();
}

#[tokio::test]
async fn a_master_is_alone_only_in_a_group_of_itself() {
    let disk = Disk::new();
    let (mirror, _tasks) = start(&[&disk]).await;
    let own = mirror.read(keys::own_id);
    for (ids, is_alone) in [
        (&[own][..], true),
        (&[own ^ 1], false),
        (&[own, own ^ 1], false),
    ] {
        mirror.note_members(ids.iter().copied());
        assert_eq!(mirror.is_alone(), is_alone, "{ids:?}");
    }
}

#[tokio::test]
async fn the_size_of_the_log_follows_its_entries_alone() {
    let disk = Disk::new();
    let (mirror, _tasks) = start(&[&disk]).await;
    let entry = |index, size| (keys::entry(index), Some(vec![0; size].into()));
    mirror.write(vec![entry(1, 10), entry(2, 20), entry(2, 5)], Urgency::Now);
    put(&mirror, "vote", Urgency::Now);
    assert_eq!(mirror.log_bytes(), 15);
    mirror.write(vec![(keys::entry(1), None)], Urgency::Now);
    assert_eq!(mirror.log_bytes(), 5);
}
