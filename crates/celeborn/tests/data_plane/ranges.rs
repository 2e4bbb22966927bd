//! Every way of reading a range of maps, against a model of the file.

use std::io::ErrorKind;
use std::ops::Range;

use croupier_celeborn::protocol::{Header, Slice, pb};
use croupier_disk::Op;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, TestRunner};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

const MODE: &str = "croupier.worker.rangeRead";
const CHUNK: (&str, &str) = ("celeborn.shuffle.chunk.size", "4k");
const IN_MEMORY: (&str, &str) = (
    "celeborn.worker.directMemoryRatioForMemoryFileStorage",
    "0.1",
);

async fn range_chunks(worker: &Worker, key: &str, maps: Range<i32>) -> Vec<Vec<Batch>> {
    let reader = worker.reader().await;
    let stream = reader
        .call(&open_request(key, "0-0-0", maps))
        .await
        .unwrap();
    chunks(&reader, &stream).await
}

async fn local_range(worker: &Worker, key: &str, maps: Range<i32>) -> Vec<Vec<Batch>> {
    let request = open_request(key, "0-0-0", maps);
    local_chunks(&worker.reader().await, request).await.unwrap()
}

#[test]
fn every_way_gives_the_same_chunks_and_the_ranges_add_up_to_the_partition() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let small_flushes = ("celeborn.worker.flusher.buffer.size", "8k");
    let ways = [(MODE, "gather"), (MODE, "sort"), (MODE, "auto"), IN_MEMORY];
    let workers = ways.map(|way| Worker::start(&[way, CHUNK, small_flushes]));
    let payload = prop_oneof![8 => 0..900_usize, 1 => 4000..4200_usize, 1 => 20_000..40_000_usize];
    let cases = (vec((0..12, payload), 1..60), vec(0..14, 0..4));
    let shuffles = std::cell::Cell::new(0);
    let check = |(shapes, mut borders): (Vec<(i32, usize)>, Vec<i32>)| {
        let file: Vec<_> = (0..)
            .zip(shapes)
            .map(|(id, (map, len))| batch(map, id, len))
            .collect();
        borders.extend([0, 14]);
        borders.sort();
        let shuffle = shuffles.replace(shuffles.get() + 1);
        runtime.block_on(check_ranges(&workers, shuffle, &file, &borders));
        Ok(())
    };
    let config = Config {
        cases: 48,
        failure_persistence: None,
        ..Config::default()
    };
    TestRunner::new(config).run(&cases, check).unwrap();
    let [gathering, sorting, _, in_memory] = &workers;
    assert_eq!(gathering.metric("SortedFiles"), 0);
    assert_eq!(sorting.metric("SortedFiles"), 48);
    assert_eq!(in_memory.metric("FetchLocalChunkTime"), 0);
}

async fn check_ranges(workers: &[Worker; 4], shuffle: i32, file: &[Batch], borders: &[i32]) {
    let key = &shuffle_key(shuffle).to_string();
    for worker in workers {
        worker.store(shuffle, 0, file).await;
    }
    let mut all = Vec::new();
    for maps in borders.windows(2).map(|ends| ends[0]..ends[1]) {
        let gathered = range_chunks(&workers[0], key, maps.clone()).await;
        assert_eq!(gathered.concat(), in_range(file, maps.clone()));
        assert!(
            gathered
                .iter()
                .all(|chunk| chunk.len() == 1 || joined(chunk).len() <= 4096)
        );
        for worker in &workers[1..] {
            assert_eq!(range_chunks(worker, key, maps.clone()).await, gathered);
        }
        for worker in &workers[2..] {
            assert_eq!(local_range(worker, key, maps.clone()).await, gathered);
        }
        all.extend(gathered.concat());
    }
    assert_eq!(all, in_range(file, WHOLE));
    for worker in workers {
        assert_eq!(range_chunks(worker, key, WHOLE).await.concat(), file);
        assert_eq!(local_range(worker, key, WHOLE).await.concat(), file);
    }
}

#[tokio::test]
async fn a_range_keeps_its_chunks_after_a_restart_with_other_settings_and_after_a_sort() {
    let worker = Worker::start(&[CHUNK]);
    worker.store(0, 0, &interleaved(8, 20, 300)).await;
    let before = range_chunks(&worker, KEY, 2..6).await;
    assert!(before.len() > 4);

    let worker = worker.restart(&[("celeborn.shuffle.chunk.size", "1k"), (MODE, "gather")]);
    let reader = worker.reader().await;
    let stream = reader
        .call(&open_request(KEY, "0-0-0", 2..6))
        .await
        .unwrap();
    assert_eq!(chunks(&reader, &stream).await, before);
    assert_eq!(local_range(&worker, KEY, 2..6).await, before);
    assert_eq!(worker.metric("SortedFiles"), 1);
    assert_eq!(chunks(&reader, &stream).await, before);
}

#[tokio::test]
async fn a_file_of_many_batches_is_gathered_and_sorted_through_a_small_window() {
    let file = interleaved(100, 60, 40);
    for mode in ["gather", "sort"] {
        let worker = Worker::start(&[(MODE, mode), ("croupier.memory.limit", "16m")]);
        worker.store(0, 0, &file).await;
        assert_eq!(worker.read("0-0-0", 17..83).await, in_range(&file, 17..83));
    }
}

#[tokio::test]
async fn readers_by_chunk_number_get_the_chunks_that_were_committed_also_after_a_sort() {
    let worker = Worker::start(&[CHUNK, (MODE, "sort")]);
    let file = interleaved(4, 10, 700);
    let committed = worker.store(0, 0, &file).await;
    let offsets = &committed.committed_primary_storage_infos["0-0"].chunk_offsets;
    let bytes = joined(&file);
    let chunk = |ends: &[i64]| split(&bytes[ends[0] as usize..ends[1] as usize]);
    let expected: Vec<_> = offsets.windows(2).map(chunk).collect();
    assert_eq!(expected.concat(), file);

    worker.read("0-0-0", 0..1).await;
    for (start, end) in [(-1, -1), (3, 1), (2, i32::MAX)] {
        assert_eq!(range_chunks(&worker, KEY, start..end).await, expected);
    }
}

#[tokio::test]
async fn part_of_a_chunk_is_served_in_every_way() {
    let file = interleaved(3, 4, 50);
    for way in [(MODE, "gather"), (MODE, "sort"), IN_MEMORY] {
        let worker = Worker::start(&[way]);
        worker.store(0, 0, &file).await;
        let reader = worker.reader().await;
        for (maps, batches) in [(1..3, in_range(&file, 1..3)), (WHOLE, file.clone())] {
            let stream: pb::StreamHandler = reader
                .call(&open_request(KEY, "0-0-0", maps))
                .await
                .unwrap();
            let slice = Slice {
                stream_id: stream.stream_id,
                chunk_index: 0,
                offset: 100,
                len: 150,
            };
            let mut socket = Worker::socket(worker.id.fetch_port).await;
            socket
                .write_all(&Header::ChunkFetchRequest(slice).frame(&[]))
                .await
                .unwrap();
            let expected = Header::ChunkFetchSuccess(slice).frame(&joined(&batches)[100..250]);
            let mut reply = vec![0; expected.len()];
            soon(socket.read_exact(&mut reply)).await.unwrap();
            assert_eq!(reply, expected);
        }
    }
}

#[tokio::test]
async fn a_file_in_memory_is_served_by_range_without_its_disk() {
    let small = ("celeborn.worker.memoryFileStorage.maxFileSize", "10k");
    let worker = Worker::start(&[
        IN_MEMORY,
        small,
        (MODE, "sort"),
        ("croupier.memory.limit", "18m"),
    ]);
    let file = interleaved(4, 4, 100);
    worker.store(0, 0, &file).await;
    worker.store(0, 1, &interleaved(4, 4, 1000)).await;

    // These push every other index out of the cache.
    let many = interleaved(100, 170, 0);
    for partition in 2..7 {
        worker.store_merged(partition, &many).await;
        worker.read(&format!("{partition}-0-0"), 0..1).await;
    }

    let _broken = worker
        .disk
        .fail(Op::Read, SEGMENTS, ErrorKind::PermissionDenied);
    assert_eq!(worker.read("0-0-0", WHOLE).await, file);
    assert_eq!(worker.read("0-0-0", 1..3).await, in_range(&file, 1..3));
    assert_eq!(worker.metric("MemoryStorageFileCount"), 1);
    assert_eq!(worker.metric("FetchMemoryChunkSuccessCount"), 2);
    let larger = open_request(KEY, "1-0-0", 1..3);
    let opened = worker
        .reader()
        .await
        .call::<pb::StreamHandler>(&larger)
        .await;
    assert_says(failure(opened), "permission denied");
    assert_eq!(worker.restart(&[]).read("0-0-0", WHOLE).await, file);
}

#[tokio::test]
async fn auto_sorts_a_file_that_is_slow_to_gather_and_nobody_waits_for_that() {
    let worker = Worker::start(&[]);
    let file = interleaved(4, 4, 100);
    worker.store(0, 0, &file).await;
    let sort = worker.disk.hold(Op::Create, "0-0-0.sorting");

    let slow = worker.disk.hold(Op::Read, SEGMENTS);
    let seek = async move {
        slow.reached().await;
        // The disk's slowness is the input here.
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    };
    let (first, ()) = tokio::join!(worker.read("0-0-0", 0..2), seek);
    assert_eq!(first, in_range(&file, 0..2));
    sort.reached().await;
    assert_eq!(worker.read("0-0-0", 2..4).await, in_range(&file, 2..4));
    assert_eq!(worker.metric("SortedFileWaiters"), 0);

    drop(sort);
    worker.until_metric("SortedFiles", 1).await;
    assert_eq!(worker.read("0-0-0", 1..3).await, in_range(&file, 1..3));
    assert!(worker.disk.count(Op::Open, "0-0-0.sorted") > 0);
}

#[tokio::test]
async fn indexes_that_do_not_fit_together_take_turns_in_the_cache() {
    let worker = Worker::start(&[("croupier.memory.limit", "16m"), (MODE, "gather")]);
    let file = interleaved(100, 170, 0);
    for partition in 0..4 {
        worker.store_merged(partition, &file).await;
    }
    for (partition, loads) in [(0, 1), (1, 2), (0, 2), (2, 3), (3, 4), (1, 5)] {
        let name = format!("{partition}-0-0");
        assert_eq!(worker.read(&name, 7..8).await, in_range(&file, 7..8));
        assert_eq!(worker.metric("IndexCacheMissCount"), loads);
    }
}

#[tokio::test]
async fn large_batches_are_gathered_from_the_page_cache_whole_or_not_at_all() {
    let file = interleaved(8, 12, 40_000);
    let worker = Worker::start(&[(MODE, "gather")]);
    worker.store(0, 0, &file).await;
    assert!(worker.read("0-0-0", 2..6).await == in_range(&file, 2..6));

    let reader = worker.reader().await;
    let stream: pb::StreamHandler = reader
        .call(&open_request(KEY, "0-0-0", 2..6))
        .await
        .unwrap();
    let fault = worker
        .disk
        .fail(Op::Read, SEGMENTS, ErrorKind::PermissionDenied);
    assert!(reader.fetch_chunk(stream.stream_id, 0).await.is_err());
    drop(fault);
    assert!(chunks(&reader, &stream).await.concat() == in_range(&file, 2..6));
}
