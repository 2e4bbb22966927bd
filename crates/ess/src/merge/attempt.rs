//! The merges of one attempt of an application: which is current for each shuffle, and how far.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use croupier_base::budget::Lease;
use croupier_disk::Deletion;
use croupier_state::{Batch, Commit};
use parking_lot::Mutex;
use roaring::RoaringBitmap;

use super::ledger::bitmap_bytes;
use super::partition::{Declined, Partition};
use super::record::{self, Reached};
use super::shared::Shared;
use crate::Error;
use crate::blocks::{Files, MergedFiles};
use crate::protocol::Names;

/// A shuffle's slot here, and its record in the store.
const SHUFFLE_BYTES: usize = 400;
/// What Spark's driver sends for whichever merge is current.
const CURRENT: i32 = -1;

pub(super) type Partitions = HashMap<i32, Arc<Partition>>;

pub(super) struct Attempt {
    pub(super) id: i32,
    pub(super) paths: Names,
    pub(super) files: Arc<Files>,
    pub(super) shared: Arc<Shared>,
    /// Whether some of its files are from before a reboot or an import, and not yet verified or deleted.
    pub(super) is_in_doubt: AtomicBool,
    pub(super) is_stored: bool,
    /// `None` once it has ended. Held across each commit, so that the store sees the same order.
    shuffles: Mutex<Option<HashMap<i32, Shuffle>>>,
    /// The shuffle and merge ids that have no checksums. It grows only by an import.
    adopted: Mutex<Arc<HashSet<[i32; 2]>>>,
    _lease: Lease,
}

struct Shuffle {
    merge_id: i32,
    stage: Stage,
    /// Whether an earlier process or run may have left files of this merge.
    is_recovered: bool,
    lease: Lease,
}

enum Stage {
    Open(Partitions),
    Finalizing,
    /// With the partitions that may be read. A removed merge has none.
    Finalized(RoaringBitmap),
    Adopted,
}

impl Attempt {
    pub(super) fn new(
        shared: &Arc<Shared>,
        id: i32,
        paths: Names,
        files: Files,
        is_stored: bool,
    ) -> Arc<Self> {
        // Smaller than the registration that brings it, which was within the budget.
        let mut lease = shared.tables.empty_lease();
        lease.settle(SHUFFLE_BYTES + paths.iter().map(|path| 3 * path.len() + 64).sum::<usize>());
        Arc::new(Self {
            id,
            paths,
            files: Arc::new(files),
            shared: shared.clone(),
            is_in_doubt: false.into(),
            is_stored,
            shuffles: Some(HashMap::new()).into(),
            adopted: Mutex::default(),
            _lease: lease,
        })
    }

    /// An unfinalized merge starts again from empty.
    pub(super) fn restore(&self, shuffle_id: i32, merge_id: i32, reached: Reached<RoaringBitmap>) {
        let (bytes, stage) = match reached {
            Reached::Open => (self.shuffle_bytes(None), Stage::Open(HashMap::new())),
            Reached::Finalized(reported) => (
                self.shuffle_bytes(Some(&reported)),
                Stage::Finalized(reported),
            ),
            Reached::Adopted => {
                Arc::make_mut(&mut self.adopted.lock()).insert([shuffle_id, merge_id]);
                (self.shuffle_bytes(None), Stage::Adopted)
            }
        };
        let mut lease = self.shared.tables.empty_lease();
        lease.settle(bytes);
        let shuffle = Shuffle {
            merge_id,
            stage,
            is_recovered: true,
            lease,
        };
        if let Some(shuffles) = &mut *self.shuffles.lock() {
            shuffles.insert(shuffle_id, shuffle);
        }
    }

    /// Takes over a merge that Spark's service finalized, unless this or a later one is known.
    pub(super) fn adopt(&self, shuffle_id: i32, merge_id: i32, batch: &mut Batch) {
        let known =
            (self.shuffles.lock().as_ref()).and_then(|all| Some(all.get(&shuffle_id)?.merge_id));
        if known < Some(merge_id) {
            self.restore(shuffle_id, merge_id, Reached::Adopted);
            let key = record::shuffle_key(&self.files.app_id, self.id, shuffle_id);
            let value = record::shuffle_value(merge_id, Reached::Adopted, self.shared.boot_id());
            batch.put(&key, &value);
        }
    }

    /// Its files as a reader needs them.
    pub(super) fn readable_files(&self) -> Files {
        let mut files = (*self.files).clone();
        files.unchecked_merges = Some(self.adopted.lock().clone());
        files
    }

    pub(super) fn partition(
        self: &Arc<Self>,
        [shuffle_id, merge_id, reduce_id]: [i32; 3],
    ) -> Result<Arc<Partition>, Declined> {
        let mut shuffles = self.shuffles.lock();
        let Stage::Open(partitions) = &mut self.advance(&mut shuffles, shuffle_id, merge_id)?.stage
        else {
            return Err(Declined::Finalized);
        };
        Ok(match partitions.entry(reduce_id) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(slot) => {
                let names = MergedFiles::new(&self.files.app_id, shuffle_id, merge_id, reduce_id);
                (slot.insert(Partition::new(&self.shared, &self.files, names)?)).clone()
            }
        })
    }

    /// Closes a merge to pushes, and hands over its partitions.
    pub(super) fn begin_finalize(
        self: &Arc<Self>,
        shuffle_id: i32,
        merge_id: i32,
    ) -> Result<Partitions, Declined> {
        let mut shuffles = self.shuffles.lock();
        let stage = &mut self.advance(&mut shuffles, shuffle_id, merge_id)?.stage;
        let Stage::Open(partitions) = stage else {
            return Err(Declined::Finalized);
        };
        let partitions = std::mem::take(partitions);
        *stage = Stage::Finalizing;
        Ok(partitions)
    }

    /// Opens the reported partitions to readers, unless the merge was superseded or removed.
    pub(super) fn end_finalize(
        self: &Arc<Self>,
        shuffle_id: i32,
        merge_id: i32,
        reported: RoaringBitmap,
        has_leftovers: bool,
    ) -> Option<Commit> {
        let mut shuffles = self.shuffles.lock();
        let shuffle = (shuffles.as_mut().and_then(|all| all.get_mut(&shuffle_id)))
            .filter(|known| known.merge_id == merge_id && matches!(known.stage, Stage::Finalizing));
        if has_leftovers || shuffle.as_ref().is_none_or(|known| known.is_recovered) {
            self.sweep();
        }
        let shuffle = shuffle?;
        // Far less than its partitions have just given back.
        shuffle.lease.settle(self.shuffle_bytes(Some(&reported)));
        let commit = self.store(shuffle_id, merge_id, Reached::Finalized(&reported));
        shuffle.stage = Stage::Finalized(reported);
        Some(commit)
    }

    /// Deletes a merge and closes it to pushes.
    pub(super) fn remove(self: &Arc<Self>, shuffle_id: i32, merge_id: i32) -> Option<Commit> {
        let mut shuffles = self.shuffles.lock();
        let merge_id = match merge_id {
            CURRENT => shuffles.as_ref()?.get(&shuffle_id)?.merge_id,
            given => given,
        };
        let shuffle = self.advance(&mut shuffles, shuffle_id, merge_id).ok()?;
        let none = RoaringBitmap::new();
        let commit = self.store(shuffle_id, merge_id, Reached::Finalized(&none));
        std::mem::replace(&mut shuffle.stage, Stage::Finalized(none)).discard();
        shuffle.lease.settle(self.shuffle_bytes(None));
        self.sweep();
        Some(commit)
    }

    /// Has its open merges start again from empty, which is safe at any time.
    pub(super) fn restart_open_merges(&self) {
        for shuffle in self
            .shuffles
            .lock()
            .iter_mut()
            .flat_map(HashMap::values_mut)
        {
            if matches!(shuffle.stage, Stage::Open(_)) {
                std::mem::replace(&mut shuffle.stage, Stage::Open(HashMap::new())).discard();
                shuffle.is_recovered = true;
            }
        }
    }

    /// Shows `change` the readable partitions of a merge, if it is finalized and still current.
    pub(super) fn with_reported<T>(
        &self,
        [shuffle_id, merge_id]: [i32; 2],
        change: impl FnOnce(&mut RoaringBitmap) -> T,
    ) -> Option<T> {
        let mut shuffles = self.shuffles.lock();
        let shuffle = shuffles.as_mut()?.get_mut(&shuffle_id)?;
        match &mut shuffle.stage {
            Stage::Finalized(reported) if shuffle.merge_id == merge_id => Some(change(reported)),
            _ => None,
        }
    }

    /// Whether this merge is the shuffle's latest, and has been closed to pushes.
    pub(super) fn is_closed(&self, shuffle_id: i32, merge_id: i32) -> bool {
        let shuffles = self.shuffles.lock();
        (shuffles.as_ref().and_then(|all| all.get(&shuffle_id))).is_some_and(|known| {
            known.merge_id == merge_id && !matches!(known.stage, Stage::Open(_))
        })
    }

    pub(super) fn has_ended(&self) -> bool {
        self.shuffles.lock().is_none()
    }

    /// Takes nothing more, and commits nothing more.
    pub(super) fn end(&self) {
        let shuffles = self.shuffles.lock().take().unwrap_or_default();
        (shuffles.into_values()).for_each(|shuffle| shuffle.stage.discard());
    }

    pub(super) fn check_readable(&self, ids: [i32; 3]) -> Result<(), Error> {
        let ([shuffle_id, merge_id, reduce_id], shuffles) = (ids, self.shuffles.lock());
        let problem = match shuffles.as_ref().and_then(|all| all.get(&shuffle_id)) {
            Some(known) if merge_id < known.merge_id => {
                "stale shuffle block fetch request as shuffle blocks of a higher shuffleMergeId \
                 for the shuffle is available"
            }
            Some(Shuffle {
                merge_id: current,
                stage: Stage::Finalized(reported),
                ..
            }) if merge_id == *current && reported.contains(reduce_id as u32) => return Ok(()),
            Some(known) if merge_id == known.merge_id && matches!(known.stage, Stage::Adopted) => {
                return Ok(());
            }
            _ => "no finalized merge has it",
        };
        Err(Error::BadArgument(format!(
            "partition {reduce_id} of shuffle {shuffle_id}, merge {merge_id}: {problem}"
        )))
    }

    /// Deletes the files that can never be read again. It goes by the directories and not by what
    /// this process wrote, so it also finds those of an earlier one.
    pub(super) fn sweep(self: &Arc<Self>) -> Deletion {
        let (attempt, deletion) = (self.clone(), Deletion::default());
        let is_dead = move |name: &str| {
            MergedFiles::parse(&attempt.files.app_id, name).is_some_and(|ids| attempt.is_dead(ids))
        };
        self.files.dirs.delete(&deletion, false, is_dead);
        deletion
    }

    /// Once true it stays true, so a sweep cannot race with a push.
    fn is_dead(&self, [shuffle_id, merge_id, reduce_id]: [i32; 3]) -> bool {
        let shuffles = self.shuffles.lock();
        let shuffle = shuffles.as_ref().and_then(|all| all.get(&shuffle_id));
        shuffle.is_some_and(|known| match &known.stage {
            Stage::Finalized(reported) if merge_id == known.merge_id => {
                !reported.contains(reduce_id as u32)
            }
            _ => merge_id < known.merge_id,
        })
    }

    /// The shuffle at this merge id. A higher one than it has starts it afresh.
    fn advance<'a>(
        self: &Arc<Self>,
        shuffles: &'a mut Option<HashMap<i32, Shuffle>>,
        shuffle_id: i32,
        merge_id: i32,
    ) -> Result<&'a mut Shuffle, Declined> {
        let shuffles = shuffles.as_mut().ok_or(Declined::Discarded)?;
        let shuffle = match shuffles.entry(shuffle_id) {
            Entry::Occupied(known) if merge_id < known.get().merge_id => {
                return Err(Declined::Discarded);
            }
            Entry::Occupied(known) if merge_id == known.get().merge_id => {
                return Ok(known.into_mut());
            }
            Entry::Occupied(known) => {
                let shuffle = known.into_mut();
                std::mem::replace(&mut shuffle.stage, Stage::Open(HashMap::new())).discard();
                shuffle.merge_id = merge_id;
                self.sweep();
                shuffle
            }
            Entry::Vacant(slot) => {
                let mut lease = self.shared.tables.empty_lease();
                if !self.shared.grow(&mut lease, self.shuffle_bytes(None)) {
                    return Err(Declined::Collision);
                }
                slot.insert(Shuffle {
                    merge_id,
                    stage: Stage::Open(HashMap::new()),
                    is_recovered: false,
                    lease,
                })
            }
        };
        // Not waited for: it only lets a removal after a restart know the merge.
        drop(self.store(shuffle_id, merge_id, Reached::Open));
        Ok(shuffle)
    }

    pub(super) fn store(
        &self,
        shuffle_id: i32,
        merge_id: i32,
        reached: Reached<&RoaringBitmap>,
    ) -> Commit {
        let mut batch = Batch::default();
        if self.is_stored {
            let key = record::shuffle_key(&self.files.app_id, self.id, shuffle_id);
            let value = record::shuffle_value(merge_id, reached, self.shared.boot_id());
            batch.put(&key, &value);
        }
        // A restart that forgot a finalize would let late pushes replace files that are being read.
        match reached {
            Reached::Finalized(reported) if !reported.is_empty() => {
                self.shared.store.commit_durably(batch)
            }
            _ => self.shared.store.commit(batch),
        }
    }

    fn shuffle_bytes(&self, reported: Option<&RoaringBitmap>) -> usize {
        SHUFFLE_BYTES + self.files.app_id.len() + 2 * reported.map_or(0, bitmap_bytes)
    }
}

impl Stage {
    fn discard(self) {
        if let Self::Open(partitions) = self {
            partitions.values().for_each(Partition::discard);
        }
    }
}
