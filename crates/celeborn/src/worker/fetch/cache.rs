//! Pieces of indexes by their last use. Each holds its own memory, so the budget bounds them.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::worker::storage::Partition;

pub type Cached = Arc<dyn Any + Send + Sync>;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    Page,
    Extents,
    Batches,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub directory: u64,
    pub kind: Kind,
    /// A page's place, or a file's name.
    pub number: u64,
}

#[derive(Default)]
pub struct IndexCache {
    /// Each with its last use.
    items: BTreeMap<Key, (u64, Cached)>,
    by_last_use: BTreeMap<u64, Key>,
    uses: u64,
}

impl Key {
    pub fn of_file(partition: &Partition, kind: Kind) -> Self {
        Self {
            directory: partition.directory().serial,
            kind,
            number: partition.name.number(),
        }
    }
}

impl IndexCache {
    pub fn get(&mut self, key: Key) -> Option<Cached> {
        let (last_use, item) = self.items.get(&key)?.clone();
        if last_use < self.uses {
            self.insert(key, item.clone());
        }
        Some(item)
    }

    pub fn insert(&mut self, key: Key, item: Cached) {
        self.uses += 1;
        if let Some((last_use, _)) = self.items.insert(key, (self.uses, item)) {
            self.by_last_use.remove(&last_use);
        }
        self.by_last_use.insert(self.uses, key);
    }

    /// Says whether there was anything to evict.
    pub fn evict(&mut self) -> bool {
        let oldest = self.by_last_use.pop_first();
        oldest.is_some_and(|(_, key)| self.items.remove(&key).is_some())
    }

    pub fn remove_directory(&mut self, directory: u64) {
        let first = |directory| Key {
            directory,
            kind: Kind::Page,
            number: 0,
        };
        let all = first(directory)..first(directory + 1);
        for (_, (last_use, _)) in self.items.extract_if(all, |_, _| true) {
            self.by_last_use.remove(&last_use);
        }
    }
}
