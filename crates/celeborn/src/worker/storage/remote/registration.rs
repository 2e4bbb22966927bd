//! A process's hold on its worker's name in the store.
//!
//! A new process writes its holder, and then lists the records. An old one writes a record, and then
//! lists the holders. So each commit is either known to the new one, or refused by the old.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use croupier_base::host::epoch_millis;
use croupier_base::planted::Bug;
use croupier_storage::remote::{RetryPolicy, StoreError};

use super::Remote;
use crate::folders::HOLDERS;

/// A number that grows, and a random one for processes that start together.
type Incarnation = (u64, u64);

pub struct Registration {
    /// The worker's folder.
    pub key: String,
    /// Only with durable commits.
    holder: OnceLock<Incarnation>,
}

impl Registration {
    pub(super) fn new(key: String) -> Self {
        let holder = OnceLock::new();
        Self { key, holder }
    }

    /// Supersedes all earlier processes.
    pub(super) async fn take_over(
        &self,
        remote: &Remote,
        retries: RetryPolicy<'_>,
    ) -> Result<(), StoreError> {
        let (folder, earlier) = (self.folder(), self.holders(remote, retries).await?);
        let next = earlier.iter().map(|one| one.0.saturating_add(1)).max();
        // The clock also passes a holder that the master has cleared away.
        let number = next.unwrap_or(0).max(epoch_millis() as u64);
        let own = *self.holder.get_or_init(|| (number, fastrand::u64(..)));
        let key = format!("{folder}/{}", name_of(own));
        remote.store.put(&key, Bytes::new(), retries).await?;
        let earlier: Vec<_> = earlier
            .into_iter()
            .filter(|&one| one < own)
            .map(name_of)
            .collect();
        if !earlier.is_empty() {
            // They do no harm, and the next start tries again.
            let once = RetryPolicy::While(&|| false);
            let _ = remote.store.delete(&folder, &earlier, once).await;
        }
        Ok(())
    }

    /// Fails unless no process had superseded this one when the call began.
    pub async fn confirm(&self, remote: &Remote, retries: RetryPolicy<'_>) -> io::Result<()> {
        let all = self.holders(remote, retries).await?;
        if all.iter().max() > self.holder.get() && !remote.is_superseded.swap(true, Relaxed) {
            tracing::warn!(
                "another process has taken over {} in the store, so this one takes no more files: \
                 stop it, or give it a croupier.worker.name of its own",
                self.key
            );
        }
        match remote.is_superseded() && !Bug::NoFence.is_planted() {
            true => Err(io::Error::other("another process has this worker's name")),
            false => Ok(()),
        }
    }

    /// Whether the store gives back its holder, if it has one.
    pub(super) async fn can_read(&self, remote: &Remote) -> bool {
        let Some(&own) = self.holder.get() else {
            return true;
        };
        let key = format!("{}/{}", self.folder(), name_of(own));
        let read = remote
            .store
            .get(&key, None, RetryPolicy::While(&|| false), Ok)
            .await;
        matches!(read, Ok(_) | Err(StoreError::Missing(_)))
    }

    async fn holders(
        &self,
        remote: &Remote,
        retries: RetryPolicy<'_>,
    ) -> Result<Vec<Incarnation>, StoreError> {
        let listing = remote.store.list(&self.folder(), retries).await?;
        let parse = |(name, _): &(String, u64)| {
            let (number, random) = name.split_once('-')?;
            Some((number.parse().ok()?, random.parse().ok()?))
        };
        Ok(listing.objects.iter().filter_map(parse).collect())
    }

    fn folder(&self) -> String {
        format!("{}/{HOLDERS}", self.key)
    }
}

fn name_of((number, random): Incarnation) -> String {
    format!("{number}-{random}")
}
