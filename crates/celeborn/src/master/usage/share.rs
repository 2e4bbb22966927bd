//! One worker's part of the sums, which leaves them when it is dropped.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::protocol::pb;

/// Of one figure from one worker, so that no sum over all workers overflows.
const MAX_FIGURE: u64 = 1 << 50;

/// Bytes, files, and the part of those bytes that is in a remote store.
pub(in crate::master) type Amount = [u64; 3];

/// A sum over workers. It changes only under the cluster's lock.
pub(super) struct Tally {
    figures: [AtomicU64; 3],
    subject: Subject,
}

pub(super) enum Subject {
    /// With its key.
    User(String),
    /// With its user's key and its id.
    Application(String, String),
    /// The first figure counts the parts of all shares.
    Parts,
}

impl Tally {
    pub fn new(subject: Subject) -> Arc<Self> {
        let figures = Default::default();
        Arc::new(Self { figures, subject })
    }

    pub fn get(&self) -> Amount {
        self.figures.each_ref().map(|figure| figure.load(Relaxed))
    }

    fn change(&self, amount: Amount, operation: fn(u64, u64) -> u64) {
        for (figure, by) in self.figures.iter().zip(amount) {
            figure.store(operation(figure.load(Relaxed), by), Relaxed);
        }
    }
}

/// Whether it is in any worker's share, if only with empty files.
pub(super) fn is_held(tally: &Arc<Tally>) -> bool {
    Arc::strong_count(tally) > 1
}

#[derive(Default)]
pub(in crate::master) struct Share {
    parts: Box<[(Arc<Tally>, Amount)]>,
    /// `None` until the worker has reported to this leader.
    pub(super) stored: Option<Amount>,
    pub(super) last_report: Option<u64>,
    pub(super) lacks_traffic: bool,
}

impl Share {
    /// What the worker holds in all.
    pub fn stored(&self) -> Amount {
        self.stored.unwrap_or_default()
    }

    /// Whether it has no shuffle.
    pub fn is_empty(&self) -> bool {
        (self.parts.iter()).all(|(tally, _)| matches!(tally.subject, Subject::Parts))
    }

    /// As its heartbeat said it.
    pub fn consumption(&self) -> BTreeMap<String, pb::ResourceConsumption> {
        let mut users = BTreeMap::<_, pb::ResourceConsumption>::new();
        for (tally, amount) in &self.parts {
            let [bytes, files, in_store] = amount.map(|figure| figure as i64);
            match &tally.subject {
                Subject::User(key) => {
                    let user = users.entry(key.clone()).or_default();
                    (user.disk_bytes_written, user.disk_file_count) = (bytes, files);
                    user.hdfs_bytes_written = in_store;
                }
                Subject::Application(key, id) => {
                    let user = users.entry(key.clone()).or_default();
                    let part = user.applications.entry(id.clone()).or_default();
                    (part.disk_bytes_written, part.disk_file_count) = (bytes, files);
                    part.hdfs_bytes_written = in_store;
                }
                Subject::Parts => {}
            }
        }
        users
    }

    pub fn clear(&mut self) {
        for (tally, amount) in std::mem::take(&mut self.parts) {
            tally.change(amount, u64::wrapping_sub);
        }
        self.stored = None;
    }

    pub(super) fn fill(&mut self, parts: Vec<(Arc<Tally>, Amount)>, stored: Amount) {
        self.clear();
        for (tally, amount) in &parts {
            tally.change(*amount, u64::wrapping_add);
        }
        (self.parts, self.stored) = (parts.into(), Some(stored));
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.clear();
    }
}

pub(super) fn amount(bytes: i64, files: i64, in_store: i64) -> Amount {
    [bytes, files, in_store].map(|figure| (figure.max(0) as u64).min(MAX_FIGURE))
}

/// Of one worker's amounts.
pub(super) fn sum(amounts: impl Iterator<Item = Amount>) -> Amount {
    amounts.fold([0; 3], |sum, one| {
        [0, 1, 2].map(|which| (sum[which] + one[which]).min(MAX_FIGURE))
    })
}
