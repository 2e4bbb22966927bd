//! What the clients of MapReduce and Tez need of a cluster with default settings.

use std::fs;
use std::path::Path;

use croupier_base::settings::Settings;
use croupier_celeborn::client::{Connection, Shuffle};
use croupier_celeborn::protocol::{Header, Location, Mode};
use futures_util::future::join_all;

use crate::support::{HOST, Machine, beating_fast, eventually, soon, write};

/// MapReduce's only shuffle.
const KEY: &str = "appattempt_1700000000000_0001_000001-0";
/// The client pushes once it is past 32 MiB, and then adds the lengths of the records.
const FULL_PUSH_BYTES: usize = (32 << 20) + 700_000;
const MAPS: i32 = 3;

/// The defaults, on a disk however full.
fn defaults() -> Settings {
    Settings::from_iter([("celeborn.worker.storage.disk.reserve.size", "0")])
}

/// Its bytes differ from those of every other batch, and from one place to the next.
fn batch(map: i32, id: i32, bytes: usize) -> Vec<u8> {
    let header = [map, 0, id, bytes as i32].map(i32::to_ne_bytes);
    let pattern = Vec::from_iter((0..251).map(|byte| (byte + 16 * map + id) as u8));
    let payload = pattern.repeat(bytes.div_ceil(pattern.len()));
    [header.as_flattened(), &payload[..bytes]].concat()
}

async fn reserve(master: &Machine, partitions: u32) -> Shuffle {
    let master = master.connect().await;
    let shuffle = Shuffle::place(&master, KEY.parse().unwrap(), partitions, false);
    let shuffle = shuffle.await.unwrap();
    shuffle.reserve().await.unwrap();
    shuffle
}

/// Opens the whole file by itself, and requires it to hold just these batches, in any order.
async fn assert_holds(shuffle: &Shuffle, file: &Location, mut batches: Vec<Vec<u8>>) {
    let worker = Connection::open(HOST, file.place.worker.fetch_port);
    let worker = worker.await.unwrap();
    let stream = shuffle.open(&worker, file, 0..i32::MAX).await.unwrap();
    let chunks = (0..stream.num_chunks).map(|index| worker.fetch_chunk(stream.stream_id, index));
    for chunk in soon(join_all(chunks)).await {
        let mut rest = &chunk.unwrap().body[..];
        while !rest.is_empty() {
            let found = batches.iter().position(|batch| rest.starts_with(batch));
            let batch = batches.swap_remove(found.expect("a chunk has whole, new batches"));
            rest = &rest[batch.len()..];
        }
    }
    assert_eq!(batches.len(), 0, "batches are missing");
}

#[tokio::test]
async fn pushes_of_32_mib_from_several_maps_at_once_are_read_back_whole() {
    let (host, machine) = (Machine::new(), Machine::new());
    let _master = host.master(&defaults());
    let worker = machine.worker(&defaults(), &[host.port()]).await;
    let shuffle = reserve(&host, 2).await;
    let (file, empty) = (&shuffle.locations[0], &shuffle.locations[1]);
    let output = |map| [batch(map, 1, FULL_PUSH_BYTES), batch(map, 2, 1000)];

    let task = async |map| {
        let connection = Connection::open(HOST, worker.id().push_port).await.unwrap();
        let (id, batches) = (file.unique_id(), output(map));
        let pushes = batches.iter().map(|batch| connection.push(KEY, &id, batch));
        for reply in join_all(pushes).await {
            assert!(reply.unwrap().is_empty());
        }
    };
    soon(join_all((0..MAPS).map(task))).await;
    shuffle.commit(MAPS as u32).await.unwrap();
    assert_holds(&shuffle, file, (0..MAPS).flat_map(output).collect()).await;
    assert_holds(&shuffle, empty, Vec::new()).await;
}

#[tokio::test]
async fn merged_pushes_as_tez_sends_them_are_read_back_whole() {
    let (host, machine) = (Machine::new(), Machine::new());
    let _master = host.master(&defaults());
    let worker = machine.worker(&defaults(), &[host.port()]).await;
    // A merged push ends with the batch that fills it, which can be of any size.
    let sizes = [1, 40_000, FULL_PUSH_BYTES];
    let shuffle = reserve(&host, sizes.len() as u32).await;
    let ids = Vec::from_iter(shuffle.locations.iter().map(Location::unique_id));
    let output = |map, file: &Location| batch(map, file.id, sizes[file.id as usize]);

    let connection = Connection::open(HOST, worker.id().push_port).await.unwrap();
    for map in 0..MAPS {
        let (mut body, mut offsets) = (Vec::new(), Vec::new());
        for file in &shuffle.locations {
            offsets.push(body.len() as i32);
            body.append(&mut output(map, file));
        }
        let header = |id| Header::PushMergedData {
            id,
            mode: Mode::Primary,
            shuffle_key: KEY,
            unique_ids: ids.iter().map(String::as_str).collect(),
            offsets,
        };
        let reply = soon(connection.request(header, &body)).await.unwrap();
        assert!(matches!(*reply, [] | [0]), "{reply:?}");
    }
    shuffle.commit(MAPS as u32).await.unwrap();
    for file in &shuffle.locations {
        let batches = (0..MAPS).map(|map| output(map, file));
        assert_holds(&shuffle, file, batches.collect()).await;
    }
}

fn mentions(directory: &Path, name: &str) -> bool {
    let mut entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.any(|entry| {
        entry.file_name().to_string_lossy().contains(name) || mentions(&entry.path(), name)
    })
}

#[tokio::test]
async fn a_shuffle_that_is_never_unregistered_goes_with_its_application_s_time_out() {
    let (host, machine) = (Machine::new(), Machine::new());
    let master = host.master(&defaults());
    let settings = beating_fast(&defaults());
    let worker = machine.worker(&settings, &[host.port()]).await;
    let shuffle = write(&host.connect().await, KEY, false).await;
    shuffle.commit(1).await.unwrap();
    let has_files = || mentions(&machine.data(), &shuffle.key.app_id);
    assert!(has_files());

    // A short time-out from the start could end the application before it has written.
    drop(master);
    let impatient = defaults().with("celeborn.master.heartbeat.application.timeout", "1s");
    let master = host.master(&impatient);
    eventually("the deletion", || !has_files()).await;
    assert!(master.applications().is_empty());
    assert!(worker.data().shuffles().is_empty());
}
