//! Moves a master's records from the state store, where the first release kept them, to the log.

use croupier_auth::sealed;
use croupier_raft::Change;
use croupier_state::{Batch, Store};

use super::records::{Key, PREFIX, SECRET};

/// The records as the log has them: the same, but for the key that seals secrets.
pub(super) fn read(store: &Store, secrets_key: &Key) -> Vec<Change> {
    let reseal = |key: &[u8], value: &[u8]| {
        let secret = sealed::unseal(store.storage_key(), key, value).ok()?;
        sealed::seal(secrets_key, key, secret.expose()).ok()
    };
    let mut records = Vec::new();
    store.scan(PREFIX.as_bytes(), |key, value| {
        records.push(Change {
            key: String::from_utf8_lossy(key).into_owned(),
            value: match key.starts_with(SECRET.as_bytes()) {
                true => reseal(key, value),
                false => Some(value.to_vec()),
            },
        });
    });
    records
}

/// Call it once the log is durable.
pub(super) async fn finish(store: &Store) {
    let mut batch = Batch::default();
    store.scan(PREFIX.as_bytes(), |key, _| batch.remove(key));
    // The store has said why, if it fails.
    let _ = store.commit(batch).await;
}
