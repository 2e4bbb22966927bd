//! The shuffles on a worker.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::UNIX_EPOCH;

use croupier_base::budget::{Account, Lease};
use croupier_base::host::{HashMap, wall_clock};
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

use super::context::Signal;
use super::error::RequestError;
use super::files::Files;
use super::retired::Retired;
use super::runs::{Claim, KeyUse, Verdict};
use super::storage::remote::{Folder, Found};
use super::storage::{Commit, Directory, FileNames, Owner, Recovered, Volume, Writer};
use crate::protocol::{DecodeError, ShuffleKey};
use crate::security::{Caller, ConnectionRef};

/// What a shuffle takes beside its files, with the longest names.
const SHUFFLE_BYTES: usize = 2048;
/// A key that is forgotten sooner has only its driver and its placement to tell generations apart.
const MAX_EXPIRED: usize = 1024;

/// A shuffle that has slots or files on a worker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShuffleStatus {
    /// Which it is.
    pub key: ShuffleKey,
    /// The tenant of its user.
    pub tenant: String,
    /// Its user.
    pub user: String,
    /// What it takes on the disks or in the remote store, or soon will.
    pub bytes: u64,
    /// What it has in the remote store.
    pub store_bytes: u64,
    /// Its files, committed or not.
    pub files: u64,
    /// Whether any of them still takes data.
    pub has_open_files: bool,
    /// The master's number for this use of the key, or 0.
    pub placement: u64,
    pub(crate) driver: String,
    pub(super) generation: u64,
}

pub(super) struct Shuffles {
    table: RwLock<HashMap<String, Arc<Shuffle>>>,
    /// The keys that expired last, whose directories may not be deleted yet.
    expired: Mutex<VecDeque<String>>,
    retired: Mutex<Retired>,
    next_generation: AtomicU64,
    memory: Account,
}

pub(super) struct Claimed {
    pub shuffle: Arc<Shuffle>,
    pub replaced: Option<Arc<Shuffle>>,
    /// The names to which earlier runs may still push.
    pub retired: FileNames,
}

pub(super) enum ClaimError {
    InUse,
    TableFull,
}

pub(super) struct Shuffle {
    pub owner: Owner,
    /// The one on which its driver last reserved slots.
    pub connection: Mutex<ConnectionRef>,
    pub expired: Signal,
    generation: u64,
    /// The number of this start, if the shuffle was found at it.
    restored: Option<u64>,
    pub files: RwLock<Files>,
}

pub(super) fn application_of(shuffle_key: &str) -> Option<&str> {
    Some(shuffle_key.rsplit_once('-')?.0)
}

/// Deletes a directory whose deletion a crash or an absent disk has prevented.
fn discard(found: Recovered) {
    let expired = Signal::default();
    expired.raise();
    drop(found.open(expired));
}

impl Shuffles {
    pub fn new(memory: Account, mut recovered: Vec<Recovered>) -> Self {
        recovered.sort_by_key(|found| std::cmp::Reverse(found.generation));
        // The clock also passes the generations of directories that are still being deleted.
        let now = wall_clock().duration_since(UNIX_EPOCH).unwrap_or_default();
        let newest = recovered.first().map_or(0, |found| found.generation);
        let first_free = newest.saturating_add(1).max(now.as_micros() as u64);
        let mut table = HashMap::<_, Arc<Shuffle>>::default();
        let mut kept = HashMap::<_, Vec<KeyUse>>::default();
        for found in recovered {
            let key = found.owner.shuffle_key();
            let on_disk = KeyUse::new(&found.owner, found.generation);
            let later = kept.entry(key.clone()).or_default();
            if later.iter().any(|one| one.excludes(&on_disk)) {
                discard(found);
                continue;
            }
            later.push(on_disk);
            let new = || Shuffle::found(&found.owner, found.generation, first_free, &memory);
            let shuffle = table.entry(key).or_insert_with(new);
            let takes_files = found.takes_files();
            shuffle.restore(found.open(shuffle.expired.clone()), takes_files);
        }
        Self {
            table: table.into(),
            expired: Mutex::default(),
            retired: Retired::new(memory.clone()).into(),
            next_generation: first_free.into(),
            memory,
        }
    }

    /// Takes in a folder of the store, after those of later generations. One whose files must not be
    /// served is kept only to be deleted with its key: it may be another live process's.
    pub fn adopt(&self, mut found: Found, volume: &Arc<Volume>) {
        let (key, mut table) = (found.owner.shuffle_key(), self.table.write());
        let start = (self.next_generation).fetch_max(found.generation.saturating_add(1), Relaxed);
        let in_store = KeyUse::new(&found.owner, found.generation);
        let is_over = |holder: &Arc<Shuffle>| {
            !holder.was_claimed()
                && in_store.follows(&KeyUse::new(&holder.owner, holder.generation))
        };
        let earlier = table
            .get(&key)
            .is_some_and(is_over)
            .then(|| table.remove(&key));
        let new = || Shuffle::found(&found.owner, found.generation, start, &self.memory);
        let shuffle = table.entry(key).or_insert_with(new).clone();
        drop(table);
        earlier
            .flatten()
            .iter()
            .for_each(|earlier| earlier.expire());
        let files = shuffle.files.read();
        let mut folders = files
            .directories
            .iter()
            .filter_map(|one| one.folder.as_ref());
        if let Some(known) = folders.find(|folder| folder.key == found.key) {
            return known.note_listed(&found.segments);
        }
        drop(files);
        let holder = KeyUse::new(&shuffle.owner, shuffle.generation);
        // A reservation that came first has not been judged beside these files.
        let is_proven =
            !shuffle.was_claimed() || (holder.placement != 0 && in_store.placement != 0);
        if !is_proven || holder.excludes(&in_store) {
            found.records.clear();
        }
        shuffle.restore(found.open(volume, shuffle.expired.clone()), false);
    }

    /// The shuffle of this key, if the caller may use it.
    pub fn find(&self, caller: &Caller, key: &str) -> Result<Arc<Shuffle>, RequestError> {
        caller.authorize(application_of(key).ok_or(DecodeError::Invalid("shuffle key"))?)?;
        let shuffle = self.table.read().get(key).cloned();
        (shuffle.filter(|one| one.may_be_of(caller))).ok_or(RequestError::UnknownShuffle)
    }

    /// The shuffle that a reservation is for, and an earlier run's that has expired to make way.
    pub fn claim(&self, claim: Claim<'_>) -> Result<Claimed, ClaimError> {
        let (key, mut table) = (claim.owner.shuffle_key(), self.table.write());
        let holder = table.get(&key);
        // What has served its time makes room first.
        self.retired.lock().sweep(Instant::now());
        let (shuffle, replaced) = match holder.map(|holder| (claim.judge(holder), holder)) {
            Some((Verdict::Continues, holder)) => (holder.clone(), None),
            Some((Verdict::MayContinue, holder)) => {
                holder.files.write().disown();
                (holder.clone(), None)
            }
            Some((Verdict::Conflicts, _)) => return Err(ClaimError::InUse),
            Some((Verdict::Replaces, _)) | None => {
                let lease = self.memory.try_reserve(SHUFFLE_BYTES);
                let lease = lease.ok_or(ClaimError::TableFull)?;
                let owner = Owner {
                    is_successor: holder.is_some() || self.expired.lock().contains(&key),
                    ..claim.owner
                };
                let generation = self.next_generation.fetch_add(1, Relaxed);
                let shuffle = Shuffle::new(owner, generation, None, lease);
                (shuffle.clone(), table.insert(key.clone(), shuffle))
            }
        };
        replaced.iter().for_each(|old| self.retire(old));
        *shuffle.connection.lock() = claim.caller.connection();
        drop(table);
        replaced.iter().for_each(|old| old.expire());
        Ok(Claimed {
            shuffle,
            replaced,
            retired: self.retired.lock().of(&key, Instant::now()),
        })
    }

    /// Called with the table locked, so that the next run's reservation finds the names.
    fn retire(&self, shuffle: &Shuffle) {
        // From here on it gets no more slots.
        shuffle.expired.raise();
        let files = shuffle.files.read();
        let has_open_slots = files.writers().next().is_some();
        let names = files.history.names_to_retire(has_open_slots);
        (self.retired.lock()).add(shuffle.owner.shuffle_key(), names, Instant::now());
    }

    /// Only that `generation`, if one is given: the key may have passed to another run since.
    pub fn expire(&self, key: &ShuffleKey, generation: Option<u64>) -> Option<Arc<Shuffle>> {
        let (key, mut table) = (key.to_string(), self.table.write());
        (table.get(&key)).filter(|one| generation.is_none_or(|meant| meant == one.generation))?;
        let (shuffle, mut expired) = (table.remove(&key)?, self.expired.lock());
        expired.truncate(MAX_EXPIRED - 1);
        expired.push_front(key);
        self.retire(&shuffle);
        drop((expired, table));
        shuffle.expire();
        Some(shuffle)
    }

    /// Says whether it had no file left. Its key begins anew with the next reservation.
    pub fn expire_if_empty(&self, shuffle: &Shuffle) -> bool {
        // Under this lock, so that no slot is added in between.
        let files = shuffle.files.read();
        if files.count() > 0 {
            return false;
        }
        shuffle.expired.raise();
        drop(files);
        self.expire(&shuffle.key(), Some(shuffle.generation))
            .is_some()
    }

    pub fn current_use(&self, key: &str) -> Option<KeyUse> {
        let table = self.table.read();
        (table.get(key)).map(|shuffle| KeyUse::new(&shuffle.owner, shuffle.generation))
    }

    /// Deletes what was found at the start, if `latest` has followed it.
    pub fn discard_before(&self, key: &str, latest: &KeyUse) {
        // The clock may have been set back.
        (self.next_generation).fetch_max(latest.generation.saturating_add(1), Relaxed);
        if (self.current_use(key)).is_some_and(|found| latest.follows(&found)) {
            let earlier = self.table.write().remove(key);
            earlier.iter().for_each(|shuffle| shuffle.expire());
        }
    }

    pub fn all(&self) -> Vec<Arc<Shuffle>> {
        self.table.read().values().cloned().collect()
    }
}

impl Shuffle {
    fn new(owner: Owner, generation: u64, restored: Option<u64>, lease: Lease) -> Arc<Self> {
        Arc::new(Self {
            owner,
            connection: Mutex::default(),
            expired: Signal::default(),
            generation,
            restored,
            files: Files::new(lease).into(),
        })
    }

    fn found(owner: &Owner, generation: u64, start: u64, memory: &Account) -> Arc<Self> {
        let mut lease = memory.empty_lease();
        lease.settle(SHUFFLE_BYTES);
        Self::new(owner.clone(), generation, Some(start), lease)
    }

    /// Whether it has begun with a reservation in this process.
    fn was_claimed(&self) -> bool {
        self.restored.is_none()
    }

    pub fn may_be_of(&self, caller: &Caller) -> bool {
        caller.may_be_of(&self.owner.application, &self.owner.driver)
    }

    /// Its directories are deleted when the last reader or writer has let go of them.
    fn expire(&self) {
        self.expired.raise();
        for writer in self.writers() {
            writer.abandon();
        }
    }

    /// Later generations come first, and keep their files.
    fn restore(&self, (directory, commits): (Arc<Directory>, Vec<Commit>), takes_files: bool) {
        let mut files = self.files.write();
        (commits.into_iter()).for_each(|commit| files.add_commit(commit.into()));
        files
            .writable
            .extend(takes_files.then(|| directory.clone()));
        files.directories.push(directory);
    }

    /// Its directory on a volume, which may not exist on the disk yet.
    pub fn directory(&self, volume: &Arc<Volume>) -> Arc<Directory> {
        let files = &mut *self.files.write();
        if let Some(known) = (files.writable)
            .iter()
            .find(|one| Arc::ptr_eq(&one.volume, volume))
        {
            return known.clone();
        }
        let name = Directory::name_for(&self.owner, self.generation, self.restored);
        let (application, expired) = (&self.owner.application, self.expired.clone());
        let folder = Folder::new(volume, &self.owner, self.generation);
        let directory = Directory::new(volume.clone(), name, application, expired, (0, 0), folder);
        files.writable.push(directory.clone());
        files.directories.push(directory.clone());
        directory
    }

    pub fn writers(&self) -> Vec<Arc<Writer>> {
        self.files.read().writers().cloned().collect()
    }

    fn key(&self) -> ShuffleKey {
        ShuffleKey {
            app_id: self.owner.application.clone(),
            shuffle_id: self.owner.shuffle,
        }
    }

    pub fn status(&self) -> ShuffleStatus {
        let files = self.files.read();
        ShuffleStatus {
            key: self.key(),
            tenant: self.owner.tenant.clone(),
            user: self.owner.user.clone(),
            bytes: files.directories.iter().map(|one| one.bytes()).sum(),
            store_bytes: (files.directories.iter())
                .filter_map(|one| Some(one.folder.as_ref()?.stored_bytes()))
                .sum(),
            files: files.count(),
            has_open_files: files.writers().next().is_some(),
            placement: self.owner.placement,
            driver: self.owner.driver.clone(),
            generation: self.generation,
        }
    }
}
