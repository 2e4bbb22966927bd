//! The key under which applications' secrets are sealed in the log.
//!
//! Masters share it through the log, sealed under the cluster's secret. Each also keeps it in its
//! own state store, so that the cluster's secret can be changed while applications run.
//! The key that seals it in the log is the HMAC-SHA256 of `group/key` by the cluster's secret.

use std::sync::Arc;

use croupier_auth::{AuthError, Secret, sealed};
use croupier_raft::Group;
use croupier_state::{Batch, Commit, Store};
use parking_lot::Mutex;

use super::records::{Journal, Key};

/// Its name both in the log and in the state store.
const RECORD: &str = "group/key";

pub(super) struct Keyring {
    store: Arc<Store>,
    /// Follows from the cluster's secret.
    wrapping: Option<Key>,
    kept: Mutex<Key>,
}

impl Keyring {
    /// A master that has no key yet makes one up, which counts if it is the first to lead.
    pub async fn open(
        store: Arc<Store>,
        cluster_secret: Option<&Secret>,
    ) -> Result<Self, AuthError> {
        let mut stored = None;
        store.scan(RECORD.as_bytes(), |_, value| {
            stored = open(store.storage_key(), value)
        });
        let keyring = Self {
            kept: stored.map_or_else(sealed::new_key, Ok)?.into(),
            wrapping: cluster_secret.map(|secret| sealed::derive_key(secret, RECORD.as_bytes())),
            store,
        };
        if stored.is_none() {
            // The store has said why, if it fails.
            let _ = keyring.keep(&keyring.kept())?.await;
        }
        Ok(keyring)
    }

    /// The one that this master knew last.
    pub fn kept(&self) -> Key {
        *self.kept.lock()
    }

    /// The group's.
    pub fn current(&self, group: &Group) -> Key {
        let mut kept = self.kept.lock();
        if let Some(shared) = self.shared(group).filter(|shared| *shared != *kept) {
            *kept = shared;
            drop(self.keep(&shared));
        }
        *kept
    }

    /// For a new leader: puts the key into the log, unless it is there under today's secret.
    pub fn share(&self, group: &Group, journal: &Journal) {
        if let Some(wrapping) = self.wrapping.filter(|_| self.shared(group).is_none())
            && let Ok(value) = sealed::seal(&wrapping, RECORD.as_bytes(), &self.kept())
        {
            journal.put(RECORD.to_owned(), value);
        }
    }

    fn shared(&self, group: &Group) -> Option<Key> {
        open(self.wrapping.as_ref()?, &group.get(RECORD)?)
    }

    fn keep(&self, key: &Key) -> Result<Commit, AuthError> {
        let (name, mut batch) = (RECORD.as_bytes(), Batch::default());
        batch.put(name, &sealed::seal(self.store.storage_key(), name, key)?);
        Ok(self.store.commit(batch))
    }
}

fn open(wrapping: &Key, value: &[u8]) -> Option<Key> {
    let key = sealed::unseal(wrapping, RECORD.as_bytes(), value).ok()?;
    key.expose().try_into().ok()
}
