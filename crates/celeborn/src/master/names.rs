//! The names under which data lies in the store: the cluster's, and those of the workers with
//! durable commits.
//!
//! Readers find files by host and ports, so a worker that has lost its state gets its ports here.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;

use super::applications::Applications;
use super::records::{Journal, StoredRecords};
use super::workers::{MAX_WORKERS, Workers};
use crate::folders::as_name;
use crate::protocol::{WorkerId, pb};

/// Beyond it, the name that has been away for longest is forgotten.
const MAX_NAMES: usize = 2 * MAX_WORKERS;

pub(super) struct StoreNames {
    cluster: Option<String>,
    /// By the names of their folders.
    holders: BTreeMap<String, NamedWorker>,
    by_id: BTreeMap<WorkerId, String>,
    /// The least time for which an absent worker keeps its name.
    retention: Duration,
    journal: Journal,
}

struct NamedWorker {
    id: WorkerId,
    internal_port: i32,
    absent_since: Option<Instant>,
}

impl StoreNames {
    pub fn recover(stored: &mut StoredRecords, journal: Journal, retention: Duration) -> Self {
        let mut names = Self {
            cluster: stored.cluster.take(),
            holders: BTreeMap::new(),
            by_id: BTreeMap::new(),
            retention,
            journal,
        };
        for (folder, record) in stored.names.drain(..) {
            if let Some(Ok(id)) = record.id.map(|id| id.worker()) {
                names.insert(folder, id, record.internal_port);
            }
        }
        names
    }

    /// `None` until a worker with a store has asked for it.
    pub fn cluster(&self) -> Option<&str> {
        self.cluster.as_deref()
    }

    /// Masters without state make up a new one. They never take a worker's word for it, since that
    /// worker may come from a cluster whose data they would then sweep away.
    pub fn name_cluster(&mut self) -> &str {
        self.cluster.get_or_insert_with(|| {
            let id = format!("{:016x}", fastrand::u64(..));
            self.journal.cluster(&id);
            id
        })
    }

    /// The worker that registered last under this name.
    pub fn holder(&self, name: &str) -> Option<pb::NamedWorker> {
        self.holders.get(&as_name(name)).map(NamedWorker::record)
    }

    pub fn has_folder(&self, folder: &str) -> bool {
        self.holders.contains_key(folder)
    }

    /// Whether another process can serve what this worker has committed, and it has been gone for
    /// less than `patience`.
    pub fn awaits(&self, id: &WorkerId, patience: Duration, now: Instant) -> bool {
        let holder = self.by_id.get(id).and_then(|name| self.holders.get(name));
        holder.is_some_and(|one| one.absent_since.is_none_or(|since| now < since + patience))
    }

    /// `name` is empty for a worker without durable commits.
    pub fn note_registration(&mut self, name: &str, id: &WorkerId, internal_port: i32) {
        let folder = (!name.is_empty()).then(|| as_name(name));
        if let Some(other) = self
            .by_id
            .get(id)
            .filter(|&had| Some(had) != folder.as_ref())
        {
            self.forget(&other.clone());
        }
        let Some(folder) = folder else { return };
        match self.holders.get_mut(&folder) {
            Some(known) if known.id == *id && known.internal_port == internal_port => {
                known.absent_since = None;
                return;
            }
            Some(known) => {
                if known.id != *id {
                    let was = &known.id;
                    warn!("worker {folder} was {was} and is {id}: readers miss its older files");
                }
                self.by_id.remove(&known.id);
            }
            None => self.make_room(),
        }
        self.insert(folder.clone(), id.clone(), internal_port);
        (self.journal).name(&folder, Some(&self.holders[&folder].record()));
    }

    /// A name stays while any application lives that may have files under it.
    pub fn sweep(&mut self, applications: &Applications, workers: &Workers, now: Instant) {
        let (mut oldest, mut over) = (None, Vec::new());
        let first_seen = || applications.live().map(|(_, one)| one.first_seen).min();
        for (folder, holder) in &mut self.holders {
            if workers.has(&holder.id) {
                holder.absent_since = None;
                continue;
            }
            let since = *holder.absent_since.get_or_insert(now);
            if now.saturating_duration_since(since) >= self.retention
                && (oldest.get_or_insert_with(first_seen)).is_none_or(|began| began > since)
            {
                over.push(folder.clone());
            }
        }
        over.iter().for_each(|folder| self.forget(folder));
    }

    pub fn count(&self) -> usize {
        self.holders.len()
    }

    fn make_room(&mut self) {
        if self.holders.len() >= MAX_NAMES
            && let Some((folder, _)) = (self.holders.iter())
                .min_by_key(|(_, one)| (one.absent_since.is_none(), one.absent_since))
        {
            self.forget(&folder.clone());
        }
    }

    fn insert(&mut self, folder: String, id: WorkerId, internal_port: i32) {
        self.by_id.insert(id.clone(), folder.clone());
        let holder = NamedWorker {
            id,
            internal_port,
            absent_since: None,
        };
        self.holders.insert(folder, holder);
    }

    fn forget(&mut self, folder: &str) {
        if let Some(holder) = self.holders.remove(folder) {
            self.by_id.remove(&holder.id);
            self.journal.name(folder, None);
        }
    }
}

impl NamedWorker {
    fn record(&self) -> pb::NamedWorker {
        pb::NamedWorker {
            id: Some(self.id.to_info()),
            internal_port: self.internal_port,
        }
    }
}
