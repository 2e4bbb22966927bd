//! The list of scenarios, and what each needs.

use anyhow::Result;
use xtask::peer::Peer;

use super::{
    Bench, cold, fetch, finalize, hard_disk, push, registrations, remote, restart, rpc, scale,
    slow_disk,
};

pub struct Scenario {
    pub name: &'static str,
    pub title: &'static str,
    /// The default length of each measurement.
    pub seconds: u64,
    /// Whether it mounts file systems, which needs root.
    pub mounts: bool,
    /// Whether its peer is stock Celeborn.
    pub is_remote: bool,
    /// Whether it needs a network namespace of its own even without stock Celeborn.
    pub slows_loopback: bool,
    /// Whether it takes so long that it runs only when named.
    pub is_on_request: bool,
    /// What a remote scenario cannot fetch once it is isolated.
    pub peers: &'static [Peer],
    pub run: fn(&Bench) -> Result<()>,
}

#[rustfmt::skip]
pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("fetch", "Fetching from a warm page cache", 2, fetch::sizes),
    Scenario::new("many-files", "50,000 map files under 4,096 descriptors", 2, fetch::many_files),
    Scenario::new("encrypted", "Fetching over encrypted connections", 2, fetch::encrypted),
    Scenario::new("cold", "Fetching from a cold page cache", 10, cold::run),
    Scenario::new("hard-disk", "A cold reduce stage on a hard disk", 0, hard_disk::stage::run).mounting(),
    Scenario::new("hard-disk-job", "The same stage in a real Spark job", 0, hard_disk::job::run).mounting(),
    Scenario::new("slow-disk", "Beside a disk that takes 50 ms a read", 8, slow_disk::plain).mounting(),
    Scenario::new("slow-disk-tls", "Beside the same disk, over TLS", 6, slow_disk::encrypted).mounting(),
    Scenario::new("registrations", "1,000 registrations under full load", 10, registrations::run),
    Scenario::new("restart", "A restart with 100,000 registrations", 0, restart::run),
    Scenario::new("scale", "Ten times the usual load", 0, scale::run),
    Scenario::new("push", "Merging the blocks of 16 pushers", 3, push::run),
    Scenario::new("finalize", "Finalizing a wide merge on a busy machine", 0, finalize::run),
    Scenario::new("rpc", "Echoing over Hadoop RPC", 5, rpc::run),
    Scenario::new("remote-push", "Pushing to a worker and fetching back", 8, remote::push::run).remote(),
    Scenario::new("shapes", "Merged pushes to narrow and wide shuffles", 4, remote::shapes::run).remote(),
    Scenario::new("wide", "Writes, commits and reads with 20,000 partitions", 10, remote::wide::run).remote(),
    Scenario::new("wide-scale", "Ten times those partitions, and ten times the data", 5, remote::wide::scale).remote(),
    Scenario::new("beyond-cache", "A shuffle larger than memory", 0, remote::beyond_cache::run).remote().on_request(),
    Scenario::new("queries", "TPC-H queries on real Spark", 0, remote::queries::run).remote().needing(remote::queries::PEERS),
    Scenario::new("ranges", "32 range readers on 1 GiB of unsorted partitions", 15, remote::ranges::run).remote(),
    Scenario::new("hard-disk-worker", "A worker's cold reads from a hard disk", 0, remote::hard_disk::run).remote().mounting(),
    Scenario::new("slow-writes", "Pushing beside a disk that writes 10 MB/s", 0, remote::slow_writes::run).mounting(),
    Scenario::new("fair-cpu", "Two users on a worker that is short of CPU", 10, remote::fairness::cpu).remote(),
    Scenario::new("fair-disk", "Two users on a disk that writes 100 MB/s", 20, remote::fairness::disk).remote().mounting(),
    Scenario::new("fair-network", "Two users on a link of 1 Gbit/s", 10, remote::fairness::network).remote().slowing_loopback(),
    Scenario::new("replication", "The cost of replication", 5, remote::push::replication).remote(),
    Scenario::new("flink-narrow", "Flink's map partitions with 200 subpartitions", 10, remote::flink::narrow).remote(),
    Scenario::new("flink-wide", "Flink's map partitions with 2,000 subpartitions", 10, remote::flink::wide).remote(),
    Scenario::new("store-fetch", "Fetching from S3 after the loss of a machine", 0, remote::store::s3::fetch),
    Scenario::new("store-spill", "S3 behind a disk that holds a fifth of the shuffle", 0, remote::store::s3::spill),
    Scenario::new("store-commits", "The cost of durable commits to S3", 0, remote::store::s3::commits),
    Scenario::new("store-hdfs", "A whole shuffle in HDFS", 0, remote::store::hdfs::run).remote().needing(remote::store::hdfs::PEERS),
    Scenario::new("slots", "A master with simulated workers", 6, remote::slots::run).remote(),
    Scenario::new("masters", "Three masters with simulated workers", 6, remote::masters::run).remote(),
    Scenario::new("failover", "Three masters that lose their leader", 0, remote::failover::run).remote().needing(remote::failover::PEERS),
];

impl Scenario {
    const fn new(
        name: &'static str,
        title: &'static str,
        seconds: u64,
        run: fn(&Bench) -> Result<()>,
    ) -> Self {
        Self {
            name,
            title,
            seconds,
            mounts: false,
            is_remote: false,
            slows_loopback: false,
            is_on_request: false,
            peers: &[],
            run,
        }
    }

    const fn mounting(mut self) -> Self {
        self.mounts = true;
        self
    }

    const fn remote(mut self) -> Self {
        self.is_remote = true;
        self
    }

    const fn slowing_loopback(mut self) -> Self {
        self.slows_loopback = true;
        self
    }

    const fn on_request(mut self) -> Self {
        self.is_on_request = true;
        self
    }

    const fn needing(mut self, peers: &'static [Peer]) -> Self {
        self.peers = peers;
        self
    }
}
