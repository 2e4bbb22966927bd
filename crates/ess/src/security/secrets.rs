//! Each application's secret, in memory and sealed in the state store.
//!
//! A record's key is `secret/` and the application id. Its value is the secret, [`sealed`] under
//! the storage key with the record's key as the context.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use croupier_auth::{Secret, sealed};
use croupier_base::metrics::{Counter, Metric};
use croupier_base::settings::Setting;
use croupier_state::{Batch, Commit, Store};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout_at;

pub(super) const WAIT: Setting<Duration> = Setting::seconds(
    "croupier.auth.secretWait",
    "3s",
    "How long a client waits for its application's secret to be set before it is refused.",
);
const KEY_PREFIX: &[u8] = b"secret/";
const MAX_APPLICATIONS: usize = 65_536;
const MAX_SECRET_BYTES: usize = 16 * 1024;
const MAX_APP_ID_BYTES: usize = 1024;

/// Whether an application is written to the state directories.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SecretStorage {
    /// Its secret is stored, encrypted, so that clients can authenticate after a restart.
    Durable,
    /// Neither its secret nor the executors that it registers from now on are stored.
    MemoryOnly,
}

/// Why a secret was not taken, or not stored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SecretError {
    /// Nothing was changed.
    #[error("a secret may have {MAX_SECRET_BYTES} bytes, and an application id {MAX_APP_ID_BYTES}")]
    TooLong,
    /// Nothing was changed.
    #[error("{MAX_APPLICATIONS} applications have secrets already")]
    TooMany,
    /// The secret may be in use, but is not known to survive a restart. Set it again.
    #[error("the secret was not stored: {0}")]
    NotStored(String),
}

pub(crate) struct Secrets {
    /// For applications without their own.
    shared: Option<Secret>,
    own: Arc<Mutex<HashMap<String, Entry>>>,
    arrived: Notify,
    wait: Duration,
    waiting: Counter,
    store: Arc<Store>,
}

struct Entry {
    /// `None` for an application that has only asked not to be stored.
    secret: Option<Secret>,
    storage: SecretStorage,
    /// `None` if an earlier process set it.
    set_at: Option<Instant>,
}

impl Secrets {
    pub(super) fn recover(shared: Option<Secret>, wait: Duration, store: Arc<Store>) -> Self {
        let mut own = HashMap::new();
        store.scan(KEY_PREFIX, |key, value| {
            let app = String::from_utf8_lossy(&key[KEY_PREFIX.len()..]).into_owned();
            match sealed::unseal(store.storage_key(), key, value) {
                Ok(secret) => {
                    let (secret, storage) = (Some(secret), SecretStorage::Durable);
                    own.insert(
                        app,
                        Entry {
                            secret,
                            storage,
                            set_at: None,
                        },
                    );
                }
                Err(_) => tracing::warn!(?app, "skipping a secret stored under another key"),
            }
        });
        Self {
            shared,
            own: Arc::new(Mutex::new(own)),
            arrived: Notify::new(),
            wait,
            waiting: Counter::default(),
            store,
        }
    }

    /// Replaces the secret at once, and resolves when that is durable. An empty one, which is what
    /// an application without authentication has on YARN, must let nobody in: it only removes.
    pub(crate) async fn set(
        &self,
        app_id: &str,
        secret: &[u8],
        storage: SecretStorage,
    ) -> Result<(), SecretError> {
        if secret.len() > MAX_SECRET_BYTES || app_id.len() > MAX_APP_ID_BYTES {
            return Err(SecretError::TooLong);
        }
        let secret = (!secret.is_empty()).then(|| Secret::from(secret));
        let set_at = Some(Instant::now());
        let commit = match (secret, storage) {
            (None, SecretStorage::Durable) => self.remove(app_id),
            (secret, _) => Some(self.replace(
                app_id,
                Entry {
                    secret,
                    storage,
                    set_at,
                },
            )?),
        };
        match commit {
            Some(commit) => commit.await.map_err(not_stored),
            None => Ok(()),
        }
    }

    fn replace(&self, app_id: &str, entry: Entry) -> Result<Commit, SecretError> {
        let (key, mut batch) = (record_key(app_id), Batch::default());
        match (&entry.secret, entry.storage) {
            (Some(secret), SecretStorage::Durable) => {
                let value = sealed::seal(self.store.storage_key(), &key, secret.expose());
                batch.put(&key, &value.map_err(not_stored)?);
            }
            _ => batch.remove(&key),
        }
        // Held across the commit, so that the store sees changes in the same order as the table.
        let mut own = self.own.lock();
        if own.len() >= MAX_APPLICATIONS && !own.contains_key(app_id) {
            return Err(SecretError::TooMany);
        }
        own.insert(app_id.to_owned(), entry);
        self.arrived.notify_waiters();
        Ok(self.store.commit(batch))
    }

    /// `None` if the application was not known.
    pub(crate) fn remove(&self, app_id: &str) -> Option<Commit> {
        self.remove_if(app_id, |_| true)
    }

    /// Spares one that was set after `moment`; `None` stands for the start of this process.
    pub(crate) fn remove_unless_set_after(
        &self,
        app_id: &str,
        moment: Option<Instant>,
    ) -> Option<Commit> {
        self.remove_if(app_id, |entry| entry.set_at <= moment)
    }

    fn remove_if(&self, app_id: &str, is_unwanted: impl FnOnce(&Entry) -> bool) -> Option<Commit> {
        let mut own = self.own.lock();
        own.get(app_id).filter(|entry| is_unwanted(entry))?;
        own.remove(app_id);
        let mut batch = Batch::default();
        batch.remove(&record_key(app_id));
        Some(self.store.commit(batch))
    }

    /// The application's secret, unless none arrives in time.
    pub(super) async fn wait_for(&self, app_id: &str) -> Option<Secret> {
        let deadline = Instant::now().checked_add(self.wait)?;
        loop {
            let arrived = self.arrived.notified();
            let own = self
                .own
                .lock()
                .get(app_id)
                .and_then(|entry| entry.secret.clone());
            if let Some(secret) = own.or_else(|| self.shared.clone()) {
                return Some(secret);
            }
            let _waiting = Waiting::new(&self.waiting);
            timeout_at(deadline.into(), arrived).await.ok()?;
        }
    }

    /// Whether the application's registrations may be written to the state directories.
    pub(crate) fn may_store(&self, app_id: &str) -> bool {
        let own = self.own.lock();
        own.get(app_id)
            .is_none_or(|entry| entry.storage == SecretStorage::Durable)
    }

    /// The applications that must be removed some day for their entries to go.
    pub(crate) fn applications(&self) -> Vec<String> {
        self.own.lock().keys().cloned().collect()
    }

    pub(super) fn metrics(&self) -> [Metric; 2] {
        let (own, waiting) = (self.own.clone(), self.waiting.clone());
        let with_secret = move || {
            own.lock()
                .values()
                .filter(|own| own.secret.is_some())
                .count()
        };
        [
            Metric::gauge(
                "applicationSecrets",
                "Applications that have a secret of their own.",
                move || with_secret() as f64,
            ),
            Metric::gauge(
                "handshakesAwaitingSecret",
                "Clients that wait for their application's secret to be set.",
                move || waiting.get() as f64,
            ),
        ]
    }
}

/// Counts a waiter until it is dropped, which a deadline or an eviction can do at any time.
struct Waiting<'a>(&'a Counter);

impl<'a> Waiting<'a> {
    fn new(count: &'a Counter) -> Self {
        count.add(1);
        Self(count)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.sub(1);
    }
}

fn record_key(app_id: &str) -> Vec<u8> {
    [KEY_PREFIX, app_id.as_bytes()].concat()
}

fn not_stored(cause: impl ToString) -> SecretError {
    SecretError::NotStored(cause.to_string())
}
