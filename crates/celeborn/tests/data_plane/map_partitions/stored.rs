//! Map partitions as an earlier worker stored them. Never write that directory again: a new format
//! gets a new one.

use std::fs;
use std::path::Path;

use croupier_celeborn::security::Caller;
use fastrand::Rng;
use tempfile::TempDir;

use super::model::{Written, check};
use super::*;

const SAMPLE: &str = "../croupier/tests/stored/map-partitions-2";

/// Its subpartition, its segment of hybrid shuffle, and its id.
fn written((subpartition, segment, id): (i32, i32, i32)) -> Written {
    Written {
        subpartition,
        segment,
        bytes: map_batch(subpartition, 0, id, format!("batch {id}").as_bytes()),
    }
}

#[tokio::test]
async fn version_2_of_a_worker_has_its_regions_its_broadcasts_and_its_segments() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join(SAMPLE);
    let dir = TempDir::new().unwrap();
    for path in files_beneath(&sample) {
        let copy = dir.path().join(path.strip_prefix(&sample).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(path, copy).unwrap();
    }
    let worker = Worker::start_in(dir.into(), &[], Caller::unrestricted());
    let mut reader = connect(&worker).await;

    // Batches 3 and 4 are one broadcast region, and batch 5 is the next.
    let blocking = |(subpartition, id)| written((subpartition, -1, id));
    let both = [
        (0, 1),
        (1, 2),
        (0, 3),
        (0, 4),
        (0, 3),
        (0, 4),
        (0, 5),
        (0, 5),
        (1, 6),
    ];
    let second = [(1, 2), (0, 3), (0, 4), (0, 5), (1, 6)];
    let hybrid = [(0, 0, 1), (1, 0, 2), (0, 2, 3), (1, 0, 4)];
    for (task, range, expected) in [
        (0, 0..=1, &both.map(blocking)[..]),
        (0, 1..=1, &second.map(blocking)[..]),
        (1, 0..=1, &hybrid.map(written)[..]),
    ] {
        let stream = open(&mut reader, task, range).await.unwrap();
        check(&mut reader, &mut Rng::with_seed(0), stream, expected).await;
    }
    assert_says(
        open(&mut reader, 0, 0..=2).await.unwrap_err(),
        "subpartitions",
    );
}
