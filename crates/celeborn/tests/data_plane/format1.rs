//! A worker that is upgraded in the middle of a job finds each partition in a file of its own.

use std::fs;
use std::path::{Path, PathBuf};

use croupier_base::checksum::crc32c;
use croupier_celeborn::protocol::pb;
use croupier_celeborn::security::Caller;
use prost::Message;
use tempfile::TempDir;

use crate::support::*;

const GENERATION: u64 = 1_798_279_784_568_368;
const SORT: (&str, &str) = ("croupier.worker.rangeRead", "sort");
const GATHER: (&str, &str) = ("croupier.worker.rangeRead", "gather");
const BATCHES_PER_CHUNK: usize = 5;

#[derive(Message)]
struct Record {
    #[prost(message, required, tag = "1")]
    owner: Owner,
    #[prost(message, repeated, tag = "2")]
    files: Vec<Layout>,
}

#[derive(Message)]
struct Owner {
    #[prost(string, tag = "1")]
    application: String,
    #[prost(string, tag = "3")]
    tenant: String,
    #[prost(string, tag = "4")]
    user: String,
}

#[derive(Message)]
struct Layout {
    #[prost(uint32, tag = "1")]
    partition: u32,
    #[prost(uint64, repeated, tag = "4")]
    chunk_ends: Vec<u64>,
    #[prost(uint32, tag = "5")]
    batches: u32,
    #[prost(fixed32, tag = "6")]
    index_checksum: u32,
    #[prost(uint64, tag = "7")]
    range_chunk_size: u64,
}

/// Writes shuffle 0 of an application into a storage directory, and returns where it lies.
fn write(dir: &Path, application: &str, files: &[Vec<Batch>]) -> PathBuf {
    let directory = dir.join(format!("croupier-worker/{application}-0.{GENERATION}"));
    fs::create_dir_all(&directory).unwrap();
    let write_file = |(partition, file): (u32, &Vec<Batch>)| {
        let entry = |batch: &Batch| [batch.map(), batch.0.len() as i32].map(i32::to_le_bytes);
        let index = Vec::from_iter(file.iter().flat_map(entry).flatten());
        if !file.is_empty() {
            fs::write(directory.join(format!("{partition}-0-0")), joined(file)).unwrap();
            fs::write(directory.join(format!("{partition}-0-0.index")), &index).unwrap();
        }
        let ends = file.chunks(BATCHES_PER_CHUNK).scan(0, |end, chunk| {
            *end += joined(chunk).len() as u64;
            Some(*end)
        });
        Layout {
            partition,
            chunk_ends: ends.collect(),
            batches: file.len() as u32,
            index_checksum: crc32c(&index),
            range_chunk_size: 512 << 10,
        }
    };
    let record = Record {
        owner: Owner {
            application: application.to_owned(),
            tenant: "default".to_owned(),
            user: "default".to_owned(),
        },
        files: (0..).zip(files).map(write_file).collect(),
    };
    let mut bytes = [&b"CRPRCOMT\x01\0\0\0"[..], &record.encode_to_vec()].concat();
    bytes.extend(crc32c(&bytes).to_le_bytes());
    fs::write(directory.join("commit-0"), bytes).unwrap();
    directory
}

fn file(partition: i32) -> Vec<Batch> {
    interleaved(4, 6, 20_000 * partition as usize + 100)
}

/// It finds `file(0)`, `file(1)` and an empty partition.
fn upgraded(settings: &[(&str, &str)]) -> Worker {
    let dir = TempDir::new().unwrap();
    write(dir.path(), APP, &[file(0), file(1), Vec::new()]);
    Worker::start_in(dir.into(), settings, Caller::unrestricted())
}

async fn assert_is_served(worker: &Worker, partition: i32) {
    let (name, file) = (format!("{partition}-0-0"), file(partition));
    for (maps, expected) in [(WHOLE, file.clone()), (1..3, in_range(&file, 1..3))] {
        assert_eq!(worker.read(&name, maps.clone()).await, expected);
        let request = open_request(KEY, &name, maps);
        let local = local_chunks(&worker.reader().await, request).await;
        assert_eq!(local.unwrap().concat(), expected);
    }
}

#[test]
fn these_tests_write_what_the_release_wrote() {
    let (dir, rows) = (TempDir::new().unwrap(), "app-0".repeat(100));
    let batch = Batch([&batch(0, 0, rows.len()).0[..16], rows.as_bytes()].concat());
    let ours = write(dir.path(), "app", &[vec![batch]]);
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../croupier/tests/stored/worker-1");
    let theirs = (stored.join("data")).join(ours.strip_prefix(&dir).unwrap());
    for name in ["0-0-0", "0-0-0.index", "commit-0"] {
        let [ours, theirs] = [&ours, &theirs].map(|one| fs::read(one.join(name)).unwrap());
        assert_eq!(ours, theirs, "{name}");
    }
}

#[tokio::test]
async fn its_files_are_served_in_every_way_where_they_lie_also_after_a_reboot() {
    for way in [GATHER, SORT] {
        let mut worker = upgraded(&[way]);
        for _ in 0..2 {
            let reader = worker.reader().await;
            let stream = reader.call(&open_request(KEY, "1-0-0", WHOLE)).await;
            let committed = Vec::from_iter(file(1).chunks(BATCHES_PER_CHUNK).map(Vec::from));
            assert_eq!(chunks(&reader, &stream.unwrap()).await, committed);
            assert_is_served(&worker, 0).await;
            assert_is_served(&worker, 1).await;
            assert_eq!(worker.read("2-0-0", WHOLE).await, []);
            let reply = worker.commit(&["0-0", "1-0", "2-0"]).await;
            assert_eq!(reply.status, 0);
            assert_eq!(reply.committed_primary_ids, ["0-0", "1-0"]);
            let created = worker.disk.seen(croupier_disk::Op::Create);
            assert_eq!(created, ["0-0-0.sorting", "1-0-0.sorting"]);
            worker = worker.reboot(&[way]);
        }
    }
}

#[tokio::test]
async fn a_file_that_has_lost_a_header_its_end_or_its_index_is_not_served() {
    type Damage = fn(&mut Vec<u8>);
    let damages: [(_, Damage, _, _); 4] = [
        ("0-0-0", |bytes| bytes[116..132].fill(0), WHOLE, "checksum"),
        ("0-0-0", |bytes| bytes[116] ^= 1, 0..1, "checksum"),
        ("0-0-0", |bytes| bytes.truncate(116), WHOLE, "116 of its"),
        ("0-0-0.index", |bytes| bytes[8] ^= 1, 0..1, "checksum"),
    ];
    for (name, damage, maps, problem) in damages {
        let worker = upgraded(&[]);
        let mut bytes = fs::read(worker.path_of(name)).unwrap();
        damage(&mut bytes);
        fs::write(worker.path_of(name), bytes).unwrap();

        let worker = worker.reboot(&[]);
        let (reader, request) = (worker.reader().await, open_request(KEY, "0-0-0", maps));
        let opened = reader.call::<pb::StreamHandler>(&request).await;
        assert_says(failure(opened), problem);
        assert_says(failure(local_chunks(&reader, request).await), problem);
        assert_is_served(&worker, 1).await;
    }
}

#[tokio::test]
async fn the_shuffle_goes_on_in_the_same_directory_and_expires_as_one() {
    let mut worker = upgraded(&[]);
    for newest in 3..5 {
        worker.store(0, newest, &file(newest)).await;
        for _ in 0..2 {
            for partition in (0..2).chain(3..=newest) {
                assert_is_served(&worker, partition).await;
            }
            worker = worker.reboot(&[]);
        }
    }
    let directory = worker.path_of("0-0-0.index").parent().unwrap().to_owned();
    assert!(worker.paths().iter().all(|one| one.starts_with(&directory)));
    worker.data_plane.expire(&shuffle_key(0));
    until("the directory is gone", || !directory.exists()).await;
}
