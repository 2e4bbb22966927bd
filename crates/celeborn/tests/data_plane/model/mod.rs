//! Random pushes, commits, crashes and faults, with every kind of read compared with a model.
//! `CROUPIER_SEED` repeats one run's choices.

mod crashes;
mod reads;
mod writes;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::support::*;

const SEEDS: u64 = 8;
const STEPS: usize = 150;
const SHUFFLES: i32 = 2;
const DISKS: [&str; 2] = ["disk-a", "disk-b"];
const MAPS: i32 = 6;

/// A shuffle and a partition.
type Name = (i32, i32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Open,
    Committed,
    Destroyed,
    /// By a crash or a failed commit.
    Lost,
}

struct File {
    state: State,
    disk: usize,
    /// Those that were acknowledged.
    batches: Vec<Batch>,
    /// A fault has touched its directory while it needed that. Nothing else excuses an error.
    is_at_risk: bool,
    /// The lengths of its chunks for a range of maps, as they were first told.
    chunks: BTreeMap<(i32, i32), Vec<usize>>,
}

struct World {
    worker: Worker,
    rng: Rng,
    is_synced: bool,
    files: BTreeMap<Name, File>,
    /// For partitions and batches.
    next_number: i32,
    /// What has happened at least once.
    seen: BTreeSet<&'static str>,
}

#[tokio::test]
async fn a_read_gives_what_was_acknowledged_or_after_damage_an_error() {
    if let Ok(seed) = std::env::var("CROUPIER_SEED") {
        run(seed.parse().unwrap()).await;
        return;
    }
    let mut seen = BTreeSet::new();
    for seed in 0..SEEDS {
        seen.extend(run(seed).await);
    }
    let expected = [
        "a commit failed",
        "a damaged file was refused",
        "a file in memory was read",
        "a file was sorted",
        "a streamed batch was read",
        "a write was repeated",
    ];
    assert_eq!(Vec::from_iter(seen), expected);
}

async fn run(seed: u64) -> BTreeSet<&'static str> {
    println!("seed {seed}");
    let (mut rng, is_synced) = (Rng::with_seed(seed), seed % 4 == 3);
    let mut world = World {
        worker: Worker::start(&settings(&mut rng, is_synced)),
        rng,
        is_synced,
        files: BTreeMap::new(),
        next_number: 0,
        seen: BTreeSet::new(),
    };
    for _ in 0..STEPS {
        let shuffle = world.rng.i32(0..SHUFFLES);
        match world.rng.u8(..100) {
            0..3 => world = world.restart().await,
            3..5 => world = world.cut_power().await,
            5..8 => world.destroy(shuffle).await,
            8..11 => world.fail_one_write(shuffle).await,
            11..14 => world.fail_a_directory(shuffle).await,
            14..26 => world.commit_some(shuffle).await,
            26..76 => world.push_some(shuffle).await,
            _ => world.read_some().await,
        }
    }
    for shuffle in 0..SHUFFLES {
        world.commit(shuffle, &world.open_in(shuffle)).await;
    }
    world.read_all().await;
    world = world.restart().await;
    world.read_all().await;
    world.seen
}

/// Each start has others, which must change nothing about the files that it finds.
fn settings(rng: &mut Rng, is_synced: bool) -> Vec<(&'static str, &'static str)> {
    let choices: [(_, &[_]); 8] = [
        ("celeborn.worker.storage.dirs", &["DIR/disk-a,DIR/disk-b"]),
        ("croupier.disk.grouping", &["directory"]),
        ("croupier.memory.limit", &["18m"]),
        (
            "celeborn.worker.commitFiles.fsync",
            &[if is_synced { "true" } else { "false" }],
        ),
        (
            "celeborn.worker.flusher.buffer.size",
            &["1b", "1k", "16k", "256k"],
        ),
        ("celeborn.shuffle.chunk.size", &["1k", "20k", "8m"]),
        ("croupier.worker.rangeRead", &["auto", "gather", "sort"]),
        (
            "celeborn.worker.directMemoryRatioForMemoryFileStorage",
            &["0", "0", "0.1"],
        ),
    ];
    let choose = |(key, values): (_, &[&'static str])| (key, values[rng.usize(..values.len())]);
    choices.map(choose).into()
}

impl World {
    fn open_in(&self, shuffle: i32) -> Vec<i32> {
        let is_open =
            |(name, file): &(&Name, &File)| name.0 == shuffle && file.state == State::Open;
        let open = self.files.iter().filter(is_open);
        open.map(|(name, _)| name.1).collect()
    }

    fn file(&mut self, name: Name) -> &mut File {
        self.files.get_mut(&name).unwrap()
    }

    /// Excuses the files in that state and that directory.
    fn endanger(&mut self, state: State, shuffle: i32, disk: usize) {
        for (name, file) in &mut self.files {
            file.is_at_risk |= (file.state, name.0, file.disk) == (state, shuffle, disk);
        }
    }
}
