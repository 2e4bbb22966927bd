//! The store as its callers see it.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::commit::{Batch, Commit};
use crate::copy::CopyThread;
use crate::keys::{Key, Keys};
use crate::shared::{Condition, CopyStatus, Shared, Slot};
use crate::start::{OpenError, Options, start};
use crate::storage::Storage;
use crate::storage::local::{FSTAB, LocalStorage};
use crate::waiters::Demand;

/// Ordered keys and values, kept in memory and copied to each state directory.
///
/// Dropping a store that was not closed closes it, which blocks.
pub struct Store {
    pub(crate) shared: Arc<Shared>,
    keys: Keys,
    hung_after: Duration,
}

impl Store {
    /// Locks and reads the directories, creating those that are missing. Blocks.
    pub fn open(dirs: &[PathBuf], options: Options) -> Result<Self, OpenError> {
        let control_group = options.control_key_group.as_deref().map(group_id);
        let storage = LocalStorage {
            control_group: control_group.transpose()?,
            fstab: (!options.start_empty).then(|| FSTAB.into()),
        };
        Self::open_on(Arc::new(storage), dirs, options)
    }

    /// A store without directories, which acknowledges at once and keeps nothing.
    pub fn volatile() -> Self {
        Self {
            shared: Arc::new(Shared::new(std::iter::empty())),
            keys: Keys {
                storage: Key::generate(),
                control: Key::generate(),
            },
            hung_after: Duration::ZERO,
        }
    }

    /// A store without threads, which acknowledges at once and keeps all until it is dropped.
    #[cfg(feature = "simulation")]
    pub fn in_memory() -> Self {
        let store = Self::volatile();
        store.shared.core.lock().remembers = true;
        store
    }

    pub(crate) fn open_on(
        storage: Arc<dyn Storage>,
        dirs: &[PathBuf],
        options: Options,
    ) -> Result<Self, OpenError> {
        let mut paths = Vec::new();
        for path in dirs {
            if !paths.contains(path) {
                paths.push(path.clone());
            }
        }
        if paths.is_empty() {
            return Err(OpenError::NoDirectory);
        }
        let shared = Arc::new(Shared::new(paths.iter().cloned()));
        let spawned = paths.into_iter().enumerate().try_for_each(|(index, path)| {
            let copy_thread = CopyThread {
                shared: shared.clone(),
                storage: storage.clone(),
                options: options.clone(),
                index,
                path,
                failures: 0,
            };
            let thread = std::thread::Builder::new().name(format!("state-{index}"));
            thread.spawn(|| copy_thread.run()).map(drop)
        });
        let spawned = spawned.and_then(|()| {
            let (shared, patience) = (shared.clone(), options.commit_patience);
            let thread = std::thread::Builder::new().name("state-waits".to_owned());
            thread.spawn(move || shared.limit_waits(patience)).map(drop)
        });
        let hung_after = options.hung_after;
        match (spawned.map_err(OpenError::Thread)).and_then(|()| start(&shared, &options)) {
            Ok(keys) => Ok(Self {
                shared,
                keys,
                hung_after,
            }),
            Err(error) => {
                shared.close(hung_after, |slot| !slot.is_stuck_for(hung_after));
                Err(error)
            }
        }
    }

    /// Visits the keys that start with `prefix` and their values, in key order, as they were at
    /// the call. Commits show from the moment they are made. `visit` may use the store.
    pub fn scan(&self, prefix: &[u8], mut visit: impl FnMut(&[u8], &[u8])) {
        let records = self.shared.core.lock().table.values_under(prefix);
        for record in records {
            visit(record.key(), record.value().unwrap_or_default());
        }
    }

    /// Applies a batch at once, after all earlier ones, and has it written. Never waits for I/O.
    ///
    /// If no copy can take it within [`Options::commit_patience`], the commit succeeds all the
    /// same and counts as [unwritten](Self::unwritten) until one does: refusing work for a full
    /// or hung disk fails jobs for certain, and carrying on only if the process also ends.
    pub fn commit(&self, batch: Batch) -> Commit {
        self.apply(batch, Demand::InTime)
    }

    /// As [`commit`](Self::commit), for a promise that must not be made unless it is durable.
    pub fn commit_durably(&self, batch: Batch) -> Commit {
        self.apply(batch, Demand::Durable)
    }

    /// How many changes a restart would lose now, though some were acknowledged.
    pub fn unwritten(&self) -> u64 {
        self.shared.core.lock().waiters.unwritten()
    }

    fn apply(&self, mut batch: Batch, demand: Demand) -> Commit {
        let _until_applied = std::mem::take(&mut batch.observers);
        let commit = match batch.into_records() {
            Ok(records) => self.shared.core.lock().commit(records, demand),
            Err(error) => Commit::failed(error),
        };
        self.shared.work.notify_all();
        commit
    }

    /// The condition of each copy, in the order of the directories. Never waits for I/O.
    pub fn copies(&self) -> Vec<CopyStatus> {
        let status = |slot: &Slot| {
            let mut status = slot.status.clone();
            if !slot.stopped && slot.is_stuck_for(self.hung_after) {
                status.condition = Condition::Hung;
            }
            status
        };
        self.shared.core.lock().slots.iter().map(status).collect()
    }

    /// The key that encrypts stored secrets.
    pub fn storage_key(&self) -> &[u8; 32] {
        self.keys.storage.bytes()
    }

    /// The key that callers of the control plane prove they can read.
    pub fn control_key(&self) -> &[u8; 32] {
        self.keys.control.bytes()
    }

    /// Writes what is pending and releases the directories, waiting up to `deadline`.
    ///
    /// A hung copy is not waited for. It keeps its lock until its call returns, since that call
    /// may still write.
    pub fn close(&self, deadline: Duration) {
        (self.shared).close(deadline, |slot| !slot.is_stuck_for(self.hung_after));
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if !self.shared.core.lock().closing {
            self.close(self.hung_after);
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Store"))
            .field("copies", &self.copies())
            .finish_non_exhaustive()
    }
}

fn group_id(group: &str) -> Result<u32, OpenError> {
    let by_name = uzers::get_group_by_name(group).map(|group| group.gid());
    (by_name.or_else(|| group.parse().ok()))
        .ok_or_else(|| OpenError::UnknownGroup(group.to_owned()))
}
