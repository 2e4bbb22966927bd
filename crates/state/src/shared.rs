//! What callers and the copies' threads share. Its lock is never held across I/O.

use std::fmt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tracing::{error, warn};

use crate::commit::{Commit, CommitError};
use crate::history::Span;
use crate::keys::Keys;
use crate::log::{Entries, Header};
use crate::record::Record;
use crate::scan::{DirectoryScan, Fault};
use crate::table::Table;
use crate::waiters::{Demand, Waiters};

/// A copy further behind than this loses its backlog, and is rewritten from memory instead.
pub const MAX_BACKLOG_BYTES: usize = 8 << 20;

/// How one copy is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CopyStatus {
    /// The state directory, as it was given.
    pub directory: PathBuf,
    /// Whether it takes writes.
    pub condition: Condition,
    /// The latest damage found in it since the store was opened, even if it is repaired by now.
    pub damage: Option<String>,
    /// Whether its latest failure was for want of room. The store then has the directory's lock.
    pub is_full: bool,
}

/// Whether a copy takes writes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    /// It is complete, but for the commits under way.
    Good,
    /// It is being read, or written afresh.
    Rebuilding,
    /// A call to its file system has not returned for a long time.
    Hung,
    /// It gave this error, and is tried again at intervals.
    Failed(String),
}

impl fmt::Display for Condition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Good => formatter.write_str("good"),
            Self::Rebuilding => formatter.write_str("rebuilding"),
            Self::Hung => formatter.write_str("hung"),
            Self::Failed(cause) => write!(formatter, "failed: {cause}"),
        }
    }
}

pub struct Shared {
    pub core: Mutex<Core>,
    /// Wakes the copies' threads.
    pub work: Condvar,
    /// Wakes those who open or close the store.
    pub progress: Condvar,
    /// Wakes the thread that limits how long commits wait.
    closed: Condvar,
}

pub struct Core {
    pub table: Table,
    /// `None` until the start has decided what the state is.
    pub keys: Option<Keys>,
    /// That of the latest commit. Before the first, one less than the first will get.
    pub sequence: u64,
    pub slots: Vec<Slot>,
    /// Whether the start found any commit.
    pub had_state: bool,
    pub started: bool,
    pub closing: bool,
    /// Without copies, whether commits are applied all the same.
    pub remembers: bool,
    pub waiters: Waiters,
}

/// The part of a copy that other threads see.
pub struct Slot {
    pub status: CopyStatus,
    /// When the thread last made progress, unless it is idle.
    pub busy_since: Option<Instant>,
    /// What the thread found, on its way to the start's decision.
    pub report: Option<Result<(DirectoryScan, Table), Fault>>,
    /// Set when the existing log needs no rewrite.
    pub resume_at: Option<Header>,
    /// `None` when appending cannot bring the copy up to date.
    pub backlog: Option<Backlog>,
    pub stopped: bool,
}

/// The commits that a copy has yet to take.
#[derive(Default)]
pub struct Backlog {
    records: Vec<Record>,
    span: Option<Span>,
    bytes: usize,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.span.is_none()
    }

    pub fn into_entries(self) -> Entries {
        Entries {
            records: self.records,
            spans: self.span.into_iter().collect(),
        }
    }
}

impl Slot {
    pub fn is_stuck_for(&self, limit: Duration) -> bool {
        self.busy_since
            .is_some_and(|since| since.elapsed() >= limit)
    }

    pub fn failure(&self) -> Option<&str> {
        match &self.status.condition {
            Condition::Failed(cause) => Some(cause),
            _ => None,
        }
    }

    pub fn require_rewrite(&mut self) {
        self.backlog = None;
        if self.status.condition == Condition::Good {
            self.status.condition = Condition::Rebuilding;
        }
    }
}

impl Shared {
    pub fn new(directories: impl Iterator<Item = PathBuf>) -> Self {
        let slot = |directory| Slot {
            status: CopyStatus {
                directory,
                condition: Condition::Rebuilding,
                damage: None,
                is_full: false,
            },
            busy_since: Some(Instant::now()),
            report: None,
            resume_at: None,
            backlog: None,
            stopped: false,
        };
        Self {
            core: Mutex::new(Core {
                table: Table::default(),
                keys: None,
                sequence: 0,
                slots: directories.map(slot).collect(),
                had_state: false,
                started: false,
                closing: false,
                remembers: false,
                waiters: Waiters::default(),
            }),
            work: Condvar::new(),
            progress: Condvar::new(),
            closed: Condvar::new(),
        }
    }

    /// Lets the copies finish, and waits up to `deadline` for those that `awaited` picks.
    pub fn close(&self, deadline: Duration, awaited: impl Fn(&Slot) -> bool) {
        let started = Instant::now();
        let mut core = self.core.lock();
        let was_open = !std::mem::replace(&mut core.closing, true);
        self.work.notify_all();
        self.closed.notify_all();
        while core.slots.iter().any(|slot| !slot.stopped && awaited(slot))
            && let Some(left) = deadline.checked_sub(started.elapsed())
        {
            self.progress.wait_for(&mut core, left.min(RECHECK));
        }
        let (abandoned, unwritten) = (core.waiters.abandon(), core.waiters.unwritten());
        drop(core);
        abandoned.deliver();
        if was_open && unwritten > 0 {
            error!("the latest {unwritten} changes are lost: no state directory could take them");
        }
    }

    /// Acknowledges commits that have waited for `patience`, until the store closes.
    pub fn limit_waits(&self, patience: Duration) {
        let mut core = self.core.lock();
        while !core.closing {
            // A commit that comes during the sleep is due after its end, so none has to wake this.
            let waited = core.waiters.oldest().map(|since| since.elapsed());
            if waited.is_some_and(|waited| waited >= patience) {
                let overdue = core.waiters.stop_waiting();
                MutexGuard::unlocked(&mut core, || {
                    overdue.deliver();
                    warn!(
                        "no state directory has taken a change within {patience:?}: \
                         changes are kept in memory until one does"
                    );
                });
            } else {
                (self.closed).wait_for(&mut core, patience - waited.unwrap_or_default());
            }
        }
    }
}

/// How often a waiter looks whether a copy has become stuck, which nothing announces.
pub const RECHECK: Duration = Duration::from_millis(20);

impl Core {
    pub fn commit(&mut self, mut records: Vec<Record>, demand: Demand) -> Commit {
        if self.closing {
            return Commit::failed(CommitError::Closed);
        }
        if self.slots.is_empty() {
            if self.remembers {
                self.sequence += 1;
                for mut record in records {
                    record.set_sequence(self.sequence);
                    self.table.apply(record);
                }
            }
            return Commit::settled(Ok(()));
        }
        self.sequence += 1;
        let (first, last) = (self.sequence, self.sequence);
        let mut bytes = 0;
        for record in &mut records {
            record.set_sequence(last);
            bytes += record.encoded().len();
            self.table.apply(record.clone());
        }
        self.table.history.insert(Span { first, last });
        for slot in &mut self.slots {
            match &mut slot.backlog {
                Some(backlog) if backlog.bytes + bytes <= MAX_BACKLOG_BYTES => {
                    backlog.records.extend_from_slice(&records);
                    backlog.bytes += bytes;
                    backlog.span.get_or_insert(Span { first, last }).last = last;
                }
                _ => slot.require_rewrite(),
            }
        }
        let unwritable = self.unwritable();
        self.waiters.add(last, demand, unwritable)
    }

    /// The error for commits, if every copy has failed.
    pub fn unwritable(&self) -> Option<CommitError> {
        let cause = self.slots.iter().map(Slot::failure).reduce(Option::and)??;
        Some(CommitError::Unwritable(cause.to_owned()))
    }

    pub fn snapshot(&self) -> Entries {
        Entries {
            records: self.table.records().cloned().collect(),
            spans: self.table.history.spans().to_vec(),
        }
    }

    /// Lets a copy go on with its existing log, if that lacks nothing.
    pub fn resume_if_current(&mut self, index: usize, scan: &DirectoryScan, keys: &Keys) {
        let slot = &mut self.slots[index];
        slot.resume_at = scan.resumable(&self.table.history, keys);
        slot.backlog = slot.resume_at.map(|_| Backlog::default());
    }
}
