//! Tries each kind of request on a small object.

use std::sync::Arc;
use std::time::{Duration, Instant};

use croupier_storage::remote::{Operation, RemoteStore, RetryPolicy, StoreError};

/// No cluster's folder can have this name.
const FOLDER: &str = "croupier/_probe";
const CONTENT: &[u8] = b"Croupier checks that it can use this store. Anyone may delete this.\n";
/// A daemon bears a failure or two.
const PATIENCE: RetryPolicy = RetryPolicy::For(Duration::from_secs(2));
const PAUSE_WHEN_WELL: Duration = Duration::from_secs(600);
const PAUSE_WHEN_FAILING: Duration = Duration::from_secs(10);

/// How long a kind of request took, or why it failed.
pub type Outcome = (Operation, Result<Duration, StoreError>);

/// Always uses one name, so that a store which refuses deletions does not fill up.
pub struct Probe {
    store: Arc<RemoteStore>,
    name: String,
}

impl Probe {
    pub fn new(store: Arc<RemoteStore>) -> Self {
        let name = format!("{:016x}", fastrand::u64(..));
        Self { store, name }
    }

    /// After a write that has failed, it reads nothing.
    pub async fn run(&self, retries: RetryPolicy<'_>) -> Vec<Outcome> {
        let (store, key) = (&self.store, format!("{FOLDER}/{}", self.name));
        let write = timed(store.put(&key, CONTENT.into(), retries)).await;
        let is_written = write.is_ok();
        let mut outcomes = vec![(Operation::Write, write)];
        if is_written {
            let range = 1..CONTENT.len() as u64;
            let read = store.get(&key, Some(range), retries, |bytes| {
                (bytes == CONTENT[1..])
                    .then_some(())
                    .ok_or_else(|| "these are not the bytes that were written".to_owned())
            });
            outcomes.push((Operation::Read, timed(read).await));
        }
        let list = async {
            let listed = store.list(FOLDER, retries).await?.objects;
            match is_written && listed.iter().all(|(name, _)| *name != self.name) {
                true => Err(StoreError::Failed(format!(
                    "a listing lacks {key}, which has just been written"
                ))),
                false => Ok(()),
            }
        };
        outcomes.push((Operation::List, timed(list).await));
        let delete = store.delete(FOLDER, std::slice::from_ref(&self.name), retries);
        outcomes.push((Operation::Delete, timed(delete).await));
        outcomes
    }

    /// So that health tells of a bad store before the disks are full, and of its recovery.
    pub async fn keep_running(self) {
        loop {
            let has_failed = (self.run(PATIENCE).await.iter()).any(|(_, took)| took.is_err());
            let began = Instant::now();
            let is_troubled =
                || (Operation::ALL.iter()).any(|&one| self.store.trouble(one).is_some());
            loop {
                tokio::time::sleep(PAUSE_WHEN_FAILING).await;
                if has_failed || is_troubled() || began.elapsed() >= PAUSE_WHEN_WELL {
                    break;
                }
            }
        }
    }
}

async fn timed(
    request: impl Future<Output = Result<(), StoreError>>,
) -> Result<Duration, StoreError> {
    let began = Instant::now();
    request.await.map(|()| began.elapsed())
}
