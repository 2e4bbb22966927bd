//! The state of each of a shuffle's files.

use std::collections::BTreeMap;
use std::sync::Arc;

use croupier_base::budget::Lease;
use roaring::RoaringBitmap;

use super::context::Signal;
use super::history::ReservationHistory;
use super::storage::{Commit, Directory, FileName, FileNames, Writer};

const FEW_FILES: u64 = 8;

pub(super) struct Files {
    /// Those that are not committed, by number. In order, since pushes name neighbours.
    slots: BTreeMap<u64, FileState>,
    committed: FileNames,
    /// Those of them that their driver has given up.
    released: FileNames,
    /// Where two have a name, the first counts.
    commits: Vec<Arc<Commit>>,
    /// Those of few files instead, by the files' numbers. Flink has a commit for each task.
    small_commits: BTreeMap<u64, Arc<Commit>>,
    pub directories: Vec<Arc<Directory>>,
    /// Those of them that take new files.
    pub writable: Vec<Arc<Directory>>,
    /// The maps that a commit has shown to be finished.
    ended_maps: RoaringBitmap,
    pub history: ReservationHistory,
    lease: Lease,
}

pub(super) enum FileState {
    Open(Arc<Writer>),
    /// Being committed, until the signal.
    Closing(Signal),
    /// Its commit failed.
    Lost,
}

impl Files {
    pub fn new(lease: Lease) -> Self {
        Self {
            slots: BTreeMap::new(),
            committed: FileNames::default(),
            released: FileNames::default(),
            commits: Vec::new(),
            small_commits: BTreeMap::new(),
            directories: Vec::new(),
            writable: Vec::new(),
            ended_maps: RoaringBitmap::new(),
            history: ReservationHistory::new(lease.account().empty_lease()),
            lease,
        }
    }

    pub fn contains(&self, name: FileName) -> bool {
        self.slots.contains_key(&name.number()) || self.committed.contains(name)
    }

    pub fn count(&self) -> u64 {
        self.slots.len() as u64 + self.committed.count() - self.released.count()
    }

    pub fn writers(&self) -> impl Iterator<Item = &Arc<Writer>> {
        self.slots.values().filter_map(FileState::writer)
    }

    pub fn commit_of(&self, name: FileName) -> Option<&Arc<Commit>> {
        if self.released.contains(name) {
            return None;
        }
        (self.small_commits.get(&name.number()))
            .or_else(|| self.commits.iter().find(|commit| commit.contains(name)))
    }

    /// The caller removes its files' slots.
    pub fn add_commit(&mut self, commit: Arc<Commit>) {
        if commit.stored.is_empty() && commit.empty.is_empty() {
            return;
        }
        let count = commit.stored.count() + commit.empty.count();
        let mut bytes = commit.table_bytes();
        if count <= FEW_FILES {
            let numbers = commit.stored.numbers().chain(commit.empty.numbers());
            let new = numbers.filter(|&number| !self.committed.has_number(number));
            self.small_commits
                .extend(new.map(|number| (number, commit.clone())));
            bytes += count as usize * 2 * size_of::<(u64, Arc<Commit>)>();
        } else {
            self.commits.push(commit.clone());
        }
        self.committed.add_all(&commit.stored);
        self.committed.add_all(&commit.empty);
        self.lease.settle(self.lease.bytes() + bytes);
    }

    /// Gives up a file whose commit has ended, either way. Its bytes stay in their segments.
    pub fn release(&mut self, name: FileName) {
        if self.committed.contains(name) {
            self.released.insert(name);
        } else if matches!(self.get(name), Some(FileState::Lost)) {
            self.remove(name);
        }
    }

    /// The slot of a file that is not committed.
    pub fn get(&self, name: FileName) -> Option<&FileState> {
        self.slots.get(&name.number())
    }

    /// Whether anything has been pushed or committed.
    pub fn were_used(&self) -> bool {
        !self.ended_maps.is_empty() || self.directories.iter().any(|one| one.bytes() > 0)
    }

    /// Whether the table of files could take this many more open slots.
    pub fn has_room_for(&self, slots: usize) -> bool {
        slots * Writer::BYTES <= self.lease.account().pool().spare()
    }

    pub fn set(&mut self, name: FileName, slot: FileState) {
        let added = slot.bytes();
        let removed = self
            .slots
            .insert(name.number(), slot)
            .map_or(0, |old| old.bytes());
        self.lease.settle(self.lease.bytes() + added - removed);
    }

    pub fn remove(&mut self, name: FileName) {
        let removed = self
            .slots
            .remove(&name.number())
            .map_or(0, |old| old.bytes());
        self.lease.settle(self.lease.bytes() - removed);
    }

    /// If the slot is open, makes it refuse pushes and hands over its writer. The caller raises
    /// `done` once it has settled the slot.
    pub fn begin_closing(&mut self, name: FileName, done: &Signal) -> Option<Arc<Writer>> {
        let writer = self.get(name)?.writer()?.clone();
        writer.close();
        self.set(name, FileState::Closing(done.clone()));
        Some(writer)
    }

    /// What it holds may be an earlier run's, whose ended maps would silence this run's.
    pub fn disown(&mut self) {
        self.history.disown();
        let ended = std::mem::take(&mut self.ended_maps);
        let freed = ended.serialized_size() - self.ended_maps.serialized_size();
        self.lease.settle(self.lease.bytes().saturating_sub(freed));
    }

    pub fn has_ended(&self, map: i32) -> bool {
        self.ended_maps.contains(map as u32)
    }

    /// `attempts` has each map's winning attempt, or -1 while it runs.
    pub fn note_ended_maps(&mut self, attempts: &[i32]) {
        self.history.note_commit(attempts);
        let before = self.ended_maps.serialized_size();
        // A map that is not noted has its late pushes split, which is merely slower.
        if attempts.len() / 4 > self.lease.account().pool().spare() {
            return;
        }
        let ended = (0..).zip(attempts).filter(|&(_, &attempt)| attempt >= 0);
        self.ended_maps.extend(ended.map(|(map, _): (u32, _)| map));
        let after = self.ended_maps.serialized_size();
        self.lease
            .settle((self.lease.bytes() + after).saturating_sub(before));
    }
}

impl FileState {
    pub fn writer(&self) -> Option<&Arc<Writer>> {
        match self {
            Self::Open(writer) => Some(writer),
            _ => None,
        }
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Open(_) | Self::Closing(_) => Writer::BYTES,
            Self::Lost => 64,
        }
    }
}
