//! Seeded files, ranges and credit, against a list of regions.

use fastrand::Rng;

use super::*;

struct Region {
    is_broadcast: bool,
    batches: Vec<Written>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Written {
    pub subpartition: i32,
    /// Of hybrid shuffle.
    pub segment: i32,
    pub bytes: Vec<u8>,
}

/// Returns the regions that it has written, of so many subpartitions.
async fn write(task: &Task, rng: &mut Rng, subpartitions: i32, is_hybrid: bool) -> Vec<Region> {
    done(task.handshake(subpartitions).await);
    // As after a split, before any segment has begun.
    for subpartition in (0..subpartitions).filter(|_| is_hybrid) {
        done(task.segment(subpartition, -1).await);
    }
    let (mut regions, mut segments, mut id) = (Vec::new(), vec![-1; subpartitions as usize], 0);
    let first = rng.i32(0..3);
    for index in first..first + rng.i32(1..8) {
        let is_broadcast = !is_hybrid && rng.u8(0..3) == 0;
        done(task.start(index, is_broadcast).await);
        let (mut batches, highest) = (Vec::new(), if is_broadcast { 0 } else { subpartitions - 1 });
        let mut named = Vec::from_iter((0..rng.usize(0..30)).map(|_| rng.i32(0..=highest)));
        named.sort_unstable();
        for subpartition in named {
            let segment = &mut segments[subpartition as usize];
            if is_hybrid && (*segment < 0 || rng.u8(0..4) == 0) {
                // The segments between went to Flink's other tiers.
                *segment += rng.i32(1..3);
                done(task.segment(subpartition, *segment).await);
            }
            id += 1;
            let bytes = buffer(subpartition, id, [0, 40, 3000, 32 << 10][rng.usize(0..4)]);
            done(task.push(&bytes).await);
            batches.push(Written {
                subpartition,
                segment: *segment,
                bytes,
            });
        }
        done(task.finish().await);
        regions.push(Region {
            is_broadcast,
            batches,
        });
    }
    regions
}

fn expected(regions: &[Region], range: RangeInclusive<i32>) -> Vec<Written> {
    let mut all = Vec::new();
    for region in regions {
        for subpartition in range.clone() {
            let is_its = |one: &&Written| region.is_broadcast || one.subpartition == subpartition;
            all.extend(region.batches.iter().filter(is_its).cloned());
        }
    }
    all
}

/// Grants credit in small steps, and names a segment only when the stream has stopped before it.
pub async fn check(
    reader: &mut CreditConnection,
    rng: &mut Rng,
    stream: i64,
    expected: &[Written],
) {
    let (mut announced, mut granted, mut received) = (0, 0, 0);
    let mut named = std::collections::HashMap::new();
    loop {
        if let Some(due) = expected.get(received)
            && named.get(&due.subpartition).unwrap_or(&-1) < &due.segment
        {
            assert_eq!(
                announced, received,
                "a segment is announced before it is named"
            );
            named.insert(due.subpartition, due.segment);
            reader.require_segment(stream, due.subpartition, due.segment);
        }
        if granted == received && granted < announced {
            let credit = rng.usize(1..=announced - granted);
            reader.add_credit(stream, credit as i32);
            granted += credit;
        }
        match next(reader).await {
            Event::Backlog { batches, .. } if batches > 0 => announced += batches as usize,
            Event::Data {
                subpartition,
                batch,
                ..
            } => {
                let due = &expected[received];
                assert!(received < granted, "a batch has come without credit");
                assert!(batch == due.bytes, "batch {received} is another");
                assert_eq!(subpartition, (due.segment >= 0).then_some(due.subpartition));
                received += 1;
            }
            Event::End { .. } => {
                return assert_eq!((announced, received), (expected.len(), expected.len()));
            }
            other => panic!("{other:?}"),
        }
    }
}

async fn run(worker: Worker, restart: impl Fn(Worker) -> Worker) {
    let mut files = Vec::new();
    for seed in 0..24 {
        let (mut rng, is_hybrid) = (Rng::with_seed(seed as u64), seed % 3 == 0);
        let (task, subpartitions) = (Task::reserve(&worker, seed, is_hybrid).await, rng.i32(1..9));
        let regions = write(&task, &mut rng, subpartitions, is_hybrid).await;
        assert_eq!(worker.commit(&[&task.id]).await.failed_primary_ids, [""; 0]);
        files.push((seed, rng, subpartitions, regions));
    }
    worker.freeze().await;
    let worker = restart(worker);
    let mut reader = connect(&worker).await;
    for (seed, mut rng, subpartitions, regions) in files {
        for _ in 0..4 {
            let first = rng.i32(0..subpartitions);
            let range = first..=rng.i32(first..subpartitions);
            println!("seed {seed}, subpartitions {range:?}");
            let stream = open(&mut reader, seed, range.clone()).await.unwrap();
            check(&mut reader, &mut rng, stream, &expected(&regions, range)).await;
        }
    }
    worker.until_metric("ActiveCreditStreamCount", 0).await;
}

#[tokio::test]
async fn every_range_is_read_as_the_model_says_after_a_reboot() {
    run(Worker::start(&[]), |worker| worker.reboot(&[])).await;
}

#[tokio::test]
async fn every_range_is_read_as_the_model_says_from_a_store_by_a_worker_with_empty_disks() {
    let settings = [
        ("croupier.store.durableCommits", "true"),
        ("celeborn.worker.storage.dirs", "DIR:capacity=4m"),
    ];
    let bucket = Bucket::default();
    let start = || Worker::start_with_store(&bucket, &settings);
    run(start(), |_| start()).await;
}
