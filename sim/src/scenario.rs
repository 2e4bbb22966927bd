//! What a seed decides before its run: the cluster, its settings, and the kinds of fault.

use croupier_base::settings::Settings;
use fastrand::Rng;

use crate::faults::{Fault, Kind};
use crate::history::Millis;
use crate::host::Host;

/// For applications and for workers. The defaults are 300 s and 120 s.
pub const HEARTBEAT_TIMEOUT: Millis = 12_000;
/// Most runs are too short for that time-out. Their faults are denser, and they cost half as much.
const FAULTS_LAST: [Millis; 4] = [7000, 7000, 7000, 2 * HEARTBEAT_TIMEOUT];

/// With a store. A segment is at most an eighth of it.
const CAPACITIES: [&str; 4] = ["", ":capacity=24k", ":capacity=32k", ":capacity=64k"];
/// So long after the faults, processes that were told to stop have done so and run again.
const CALM_AFTER: Millis = 3500;

/// Where workers keep their files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Disks,
    /// What does not fit on them moves to a store.
    Spill,
    /// Each commit is in the store too.
    Durable,
}

#[derive(Debug)]
pub struct Scenario {
    masters: u8,
    workers: u8,
    /// Every fault has ended by then.
    pub faults_end: Millis,
    /// Only one machine fails, once, and all shuffles are replicated. No job may notice.
    pub has_one_failure: bool,
    pub storage: Storage,
    /// As it follows a directory's path.
    pub capacity: &'static str,
    pub syncs_commits: bool,
    pub repeats_requests: bool,
    pub reuses_ids: bool,
    /// Second runs start while the first is alive. Masters without state could not tell which
    /// came first, so a run with rivals has no such start.
    pub has_rivals: bool,
    /// Of TCP, in bytes.
    pub window: usize,
    election_timeout: &'static str,
    flush_size: &'static str,
    range_read: &'static str,
    /// In the order of their times.
    pub faults: Vec<Fault>,
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let has_one_failure = random.u8(..5) == 0;
        let reuses_ids = !has_one_failure && random.bool();
        let storage = match random.u8(..6) {
            0 => Storage::Spill,
            1 | 2 => Storage::Durable,
            _ => Storage::Disks,
        };
        let mut scenario = Self {
            masters: pick(random, &[1, 3, 3, 3, 3, 3]),
            workers: random.u8(3..=4),
            faults_end: pick(random, &FAULTS_LAST),
            has_one_failure,
            storage,
            capacity: match storage {
                Storage::Disks => "",
                // In less, directories alone fill the room, and commits can outlast the 2 s they have.
                _ if has_one_failure => CAPACITIES[3],
                Storage::Spill => pick(random, &CAPACITIES[1..]),
                Storage::Durable => pick(random, &CAPACITIES),
            },
            syncs_commits: random.bool(),
            repeats_requests: random.bool(),
            reuses_ids,
            has_rivals: reuses_ids && random.bool(),
            window: pick(random, &[1 << 10, 64 << 10]),
            election_timeout: pick(random, &["500ms", "1s", "1500ms"]),
            flush_size: pick(random, &["256", "2k", "256k"]),
            range_read: pick(random, &["auto", "gather", "sort"]),
            faults: Vec::new(),
        };
        scenario.faults = scenario.plan_faults(random);
        scenario
    }

    /// Each seed leaves out some kinds, so that the others meet more often.
    fn plan_faults(&self, random: &mut Rng) -> Vec<Fault> {
        let is_allowed = |kind: &Kind| match kind {
            Kind::EmptyStart => !(self.has_one_failure || self.has_rivals),
            Kind::LostDisk | Kind::HandOver => self.masters > 1,
            Kind::Store(_) | Kind::Wipe => self.storage != Storage::Disks,
            Kind::Displacement => self.storage != Storage::Disks && !self.has_one_failure,
            _ => true,
        };
        let mut kinds = Vec::from_iter(Kind::ALL.iter().copied().filter(is_allowed));
        // These come in the most shapes.
        kinds.extend([Kind::Partition, Kind::Partition, Kind::Kill, Kind::PowerCut]);
        if self.storage == Storage::Durable {
            kinds.extend(
                [Kind::Wipe, Kind::Displacement]
                    .into_iter()
                    .filter(is_allowed),
            );
        }
        random.shuffle(&mut kinds);
        kinds.truncate(random.usize(2..=kinds.len()));
        let count = match self.has_one_failure {
            true => 1,
            false => random.usize(2..=16),
        };
        let plan = |_| Fault::plan(pick(random, &kinds), self, random);
        let mut faults = Vec::from_iter((0..count).map(plan));
        faults.sort_by_key(|fault| fault.at);
        faults
    }

    /// By then every worker serves all that it has.
    pub fn calm_at(&self) -> Millis {
        let noticed = self.faults.iter().map(Fault::forgotten_at).max();
        self.faults_end.max(noticed.unwrap_or(0)) + CALM_AFTER
    }

    /// Masters that lose their state lose the cluster's id and the workers' ports with it. A single
    /// one can do so by going on from memory while its disk fails.
    pub fn survives_wipes(&self) -> bool {
        let costs_state = |fault: &Fault| match fault.kind {
            Kind::EmptyStart => true,
            Kind::FullDisk | Kind::StalledDisk => self.masters == 1 && fault.target.is_master(),
            _ => false,
        };
        self.storage == Storage::Durable && !self.faults.iter().any(costs_state)
    }

    pub fn has_time_outs(&self) -> bool {
        self.faults_end > HEARTBEAT_TIMEOUT
    }

    pub fn masters(&self) -> impl ExactSizeIterator<Item = Host> + use<> {
        (1..=self.masters).map(Host::Master)
    }

    pub fn workers(&self) -> impl Iterator<Item = Host> + use<> {
        (1..=self.workers).map(Host::Worker)
    }

    pub fn clients(&self) -> impl Iterator<Item = Host> + use<> {
        (1..=2).map(Host::Client)
    }

    pub fn hosts(&self) -> impl Iterator<Item = Host> + use<> {
        self.masters().chain(self.workers()).chain(self.clients())
    }

    pub fn master_settings(&self, own: Host) -> Settings {
        let timeout = format!("{HEARTBEAT_TIMEOUT}ms");
        let mut settings = Settings::new()
            .with("celeborn.master.heartbeat.application.timeout", &timeout)
            .with("celeborn.master.heartbeat.worker.timeout", &timeout)
            .with("croupier.master.electionTimeout", self.election_timeout)
            .with("croupier.store.sweepInterval", "2s");
        if self.masters > 1 {
            for host in self.masters() {
                let key = format!("celeborn.master.ha.node.{host}.host");
                settings = settings.with(&key, host.ip().to_string());
            }
            settings = settings
                .with("celeborn.master.ha.enabled", "true")
                .with("celeborn.master.ha.node.id", own.to_string());
        }
        settings
    }

    pub fn worker_settings(&self) -> Settings {
        let fsync = if self.syncs_commits { "true" } else { "false" };
        let durable = if self.storage == Storage::Durable {
            "true"
        } else {
            "false"
        };
        Settings::from_iter([
            // Workers beat at a quarter of it.
            ("celeborn.master.heartbeat.worker.timeout", "6s"),
            ("celeborn.network.connect.timeout", "500ms"),
            ("celeborn.shuffle.chunk.size", "1k"),
            ("celeborn.worker.commitFiles.fsync", fsync),
            ("celeborn.worker.commitFiles.timeout", "2s"),
            ("celeborn.worker.flusher.buffer.size", self.flush_size),
            (
                "celeborn.worker.graceful.shutdown.checkSlotsFinished.timeout",
                "2s",
            ),
            ("celeborn.worker.shuffle.partitionSplit.min", "1k"),
            ("celeborn.worker.sortPartition.timeout", "2s"),
            ("celeborn.worker.storage.disk.reserve.size", "0"),
            ("croupier.disk.grouping", "directory"),
            ("croupier.disk.hungAfter", "1s"),
            ("croupier.disk.threads", "3"),
            ("croupier.memory.limit", "64m"),
            ("croupier.store.durableCommits", durable),
            ("croupier.worker.networkThreads", "1"),
            ("croupier.worker.rangeRead", self.range_read),
        ])
    }
}

pub fn pick<T: Copy>(random: &mut Rng, options: &[T]) -> T {
    options[random.usize(..options.len())]
}
