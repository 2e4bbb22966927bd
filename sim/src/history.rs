//! The record of the run on this thread: its clock, a digest of its events, and its verdict.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, UNIX_EPOCH};

use crate::Violation;
use crate::host::Host;

/// A time since the start of the run, or a length of time.
pub type Millis = u64;

const START_DATE: Duration = Duration::from_secs(1_800_000_000);

macro_rules! events {
    ($($event:ident = $name:literal,)*) => {
        /// What is counted. Many seeds in which one of these never happens prove too little.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Event {
            $($event,)*
        }

        impl Event {
            pub const ALL: &[Self] = &[$(Self::$event),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$event => $name,)*
                }
            }
        }
    };
}

events! {
    Kill = "kills",
    KillInDiskJob = "kills or power cuts amid a disk job",
    PowerCut = "power cuts",
    UnsyncedLoss = "workers' files damaged by a power cut",
    UnsyncedLogLoss = "Raft logs torn by a power cut",
    Restart = "orderly restarts",
    Pause = "pauses",
    Partition = "two-way partitions",
    OneWayPartition = "one-way partitions",
    Delay = "slow links",
    Duplicate = "repeated requests",
    FullDisk = "full disks",
    StalledDisk = "stalled disks",
    AbsentDisk = "absent disks",
    LostDisk = "masters that lost their disk",
    EmptyStart = "starts of all masters without state",
    StoreFault = "faults of the store",
    LateChange = "writes and deletions that reached the store late",
    DamagedRead = "damaged reads from the store",
    Wipe = "workers that lost their disks and their state",
    Fenced = "displaced processes that found themselves superseded",
    HandOver = "hand-overs",
    Election = "leaders elected after the first",
    DriverKill = "drivers killed",
    ReusedId = "reused application ids",
    Rival = "runs started under a live id",
    Revive = "partitions revived",
    Commit = "shuffles committed",
    MaskedFailure = "shuffles committed or read past a failed copy",
    BatchRead = "batches read back",
    FailedRead = "reads that failed",
    FileAudited = "files audited after the faults",
    Deletion = "files deleted",
    SegmentStored = "segments written to the store",
    SpanFetched = "spans read from the store",
    Sweep = "deletions from the store by a master",
}

pub type Counts = BTreeMap<Event, u64>;

#[derive(Default)]
struct History {
    now: Millis,
    running: Option<Host>,
    digest: DefaultHasher,
    counts: Counts,
    violation: Option<Violation>,
}

thread_local! {
    static HISTORY: RefCell<History> = RefCell::default();
}

/// What became of a seed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// Of every packet, disk operation and counted event, with its time and its machine.
    pub digest: u64,
    pub ended_at: Millis,
    pub counts: Counts,
    pub violation: Option<Violation>,
}

pub(crate) fn now() -> Millis {
    HISTORY.with_borrow(|history| history.now)
}

pub(crate) fn advance_to(now: Millis) {
    HISTORY.with_borrow_mut(|history| history.now = now);
    croupier_base::host::set_wall_clock(UNIX_EPOCH + START_DATE + Duration::from_millis(now));
}

/// The machine whose process is running.
pub(crate) fn running() -> Option<Host> {
    HISTORY.with_borrow(|history| history.running)
}

pub(crate) fn run_as<T>(host: Host, work: impl FnOnce() -> T) -> T {
    let before = HISTORY.with_borrow_mut(|history| history.running.replace(host));
    let outcome = work();
    HISTORY.with_borrow_mut(|history| history.running = before);
    outcome
}

pub(crate) fn record(detail: impl Hash) {
    HISTORY.with_borrow_mut(|history| {
        (history.now, history.running, detail).hash(&mut history.digest);
    });
}

pub(crate) fn count(event: Event) {
    record(event);
    HISTORY.with_borrow_mut(|history| *history.counts.entry(event).or_default() += 1);
}

/// Ends the run after this step. Only the first violation is kept, since the rest follow from it.
pub(crate) fn fail(violation: Violation) {
    if !has_failed() {
        tracing::error!("{violation}");
        HISTORY.with_borrow_mut(|history| history.violation = Some(violation));
    }
}

pub(crate) fn has_failed() -> bool {
    HISTORY.with_borrow(|history| history.violation.is_some())
}

pub(crate) fn outcome() -> Outcome {
    HISTORY.with_borrow(|history| Outcome {
        digest: history.digest.finish(),
        ended_at: history.now,
        counts: history.counts.clone(),
        violation: history.violation.clone(),
    })
}
