//! Records about runs, kept in the state store for as long as their executors may be about.

use std::collections::BTreeMap;
use std::sync::Arc;

use croupier_state::{Batch, Commit, Store};
use prost::Message;
use tokio::time::Instant;

use crate::worker::RETIREMENT;

/// Beyond it, the record that has been idle for longest is forgotten.
const MAX_RECORDS: usize = 1 << 14;

pub(super) struct RunRecords<R> {
    store: Arc<Store>,
    prefix: &'static str,
    entries: BTreeMap<String, Entry<R>>,
}

pub(super) struct Entry<R> {
    pub record: R,
    /// What it was when the worker started.
    pub recalled: Option<R>,
    last_active: Instant,
}

impl<R: Message + Default + Clone> RunRecords<R> {
    pub fn recall(store: Arc<Store>, prefix: &'static str, now: Instant) -> Self {
        let mut entries = BTreeMap::new();
        store.scan(prefix.as_bytes(), |key, value| {
            if let Ok(record) = R::decode(value) {
                let entry = Entry {
                    recalled: Some(record.clone()),
                    record,
                    last_active: now,
                };
                entries.insert(String::from_utf8_lossy(&key[prefix.len()..]).into(), entry);
            }
        });
        Self {
            store,
            prefix,
            entries,
        }
    }

    /// Those whose names begin so.
    pub fn under<'a>(&'a self, start: &'a str) -> impl Iterator<Item = &'a Entry<R>> {
        let from_first = self.entries.range(start.to_owned()..);
        (from_first.take_while(move |(name, _)| name.starts_with(start))).map(|(_, entry)| entry)
    }

    /// Notes that a record is still of use.
    pub fn touch(&mut self, name: &str, now: Instant) -> Option<&R> {
        let entry = self.entries.get_mut(name)?;
        entry.last_active = now;
        Some(&entry.record)
    }

    pub fn put(&mut self, name: String, record: R, now: Instant) -> Commit {
        let mut batch = Batch::default();
        let recalled = self.entries.remove(&name).and_then(|old| old.recalled);
        if self.entries.len() >= MAX_RECORDS
            && let Some((idlest, _)) = self.entries.iter().min_by_key(|(_, one)| one.last_active)
        {
            batch.remove(&self.key(idlest));
            self.entries.remove(&idlest.clone());
        }
        batch.put(&self.key(&name), &record.encode_to_vec());
        let entry = Entry {
            record,
            recalled,
            last_active: now,
        };
        self.entries.insert(name, entry);
        self.store.commit(batch)
    }

    /// Forgets those that have been idle for as long as names stay retired.
    pub fn sweep(&mut self, now: Instant) {
        let idle = (self.entries).extract_if(.., |_, one| one.last_active + RETIREMENT <= now);
        let mut batch = None::<Batch>;
        for (name, _) in Vec::from_iter(idle) {
            batch.get_or_insert_default().remove(&self.key(&name));
        }
        drop(batch.map(|batch| self.store.commit(batch)));
    }

    fn key(&self, name: &str) -> Vec<u8> {
        [self.prefix, name].concat().into_bytes()
    }
}
