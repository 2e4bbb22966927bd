//! Records that are larger than a worker's memory.

use croupier_celeborn::client::{Connection, Shuffle};

use super::support::{commit, connect, run};
use crate::support::{Node, Service};

/// The limit of [`Node::remote`], and room for the program itself.
const MOST_RESIDENT_MIB: u64 = 64 + 48;
const RECORD_BYTES: usize = 200 << 20;

fn peak_resident_mib(service: &Service) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", service.process.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib: u64 = peak.unwrap().trim_end_matches("kB").trim().parse().unwrap();
    kib >> 10
}

#[test]
fn neither_worker_holds_a_replicated_record_in_memory() {
    let [host, first, second] = std::array::from_fn(|_| Node::new());
    let master = host.start_master(0);
    let workers = [&first, &second].map(|node| node.start_worker(master.address("master")));
    host.sees(&["available", "available"]);
    let mut batch = [0, 0, 0, RECORD_BYTES as i32]
        .map(i32::to_le_bytes)
        .concat();
    batch.extend_from_slice(&b"a row of 19 bytes, ".repeat(RECORD_BYTES / 19 + 1)[..RECORD_BYTES]);

    let pushed = run(async {
        let key = "app-0".parse().unwrap();
        let shuffle = Shuffle::place(&connect(&master).await?, key, 1, true).await?;
        shuffle.reserve().await?;
        let primary = &shuffle.locations[0];
        let worker = Connection::open("127.0.0.1", primary.place.worker.push_port).await?;
        assert_eq!(worker.push("app-0", "0-0", &batch).await?, "");
        Ok(shuffle)
    });
    let shuffle = pushed.unwrap();
    commit(&shuffle);
    for copy in &shuffle.locations {
        let chunk = run(async {
            let worker = Connection::open("127.0.0.1", copy.place.worker.fetch_port).await?;
            let stream = shuffle.open(&worker, copy, 0..i32::MAX).await?;
            Ok(worker.fetch_chunk(stream.stream_id, 0).await?.body)
        });
        assert!(chunk.unwrap() == batch);
    }
    let peaks = workers.each_ref().map(peak_resident_mib);
    assert!(
        peaks.iter().all(|&peak| peak <= MOST_RESIDENT_MIB),
        "{peaks:?}"
    );
}
