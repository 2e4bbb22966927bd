//! What a cluster keeps in its remote store, as masters and workers both know it. A stored format.
//!
//! ```text
//! croupier/CLUSTER/WORKER/holders/NUMBER     the highest is the process that has this name
//! croupier/CLUSTER/WORKER/FOLDER/owner       whose shuffle it is: written first, deleted last
//! croupier/CLUSTER/WORKER/FOLDER/segment-0
//! croupier/CLUSTER/WORKER/FOLDER/commit-0    only with durable commits
//! ```
//!
//! A folder's name has a random part, so only the process that made it ever adds data to it.

use croupier_base::checksum::crc32c;
use croupier_storage::remote::{Listing, RemoteStore, RetryPolicy, StoreError};

use crate::record::{CommitRecord, Owner};

/// Among a worker's folders, the one that is no shuffle's.
pub const HOLDERS: &str = "holders";
pub const OWNER: &str = "owner";
/// File systems allow a name 255 bytes.
const LONGEST_NAME: usize = 200;

/// The folder of all of a cluster's workers.
pub fn of_cluster(cluster: &str) -> String {
    format!("croupier/{}", as_name(cluster))
}

/// The folder of all of a worker's shuffles.
pub fn of_worker(cluster: &str, worker: &str) -> String {
    format!("{}/{}", of_cluster(cluster), as_name(worker))
}

/// Text of any kind as one name in a key. One that had to be changed ends in its checksum.
pub fn as_name(text: &str) -> String {
    let is_plain = |c: &char| c.is_ascii_alphanumeric() || "-.".contains(*c);
    let plain: String = text.chars().filter(is_plain).take(LONGEST_NAME).collect();
    match plain == text && text.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        true => plain,
        false => format!("x{plain}_{:08x}", crc32c(text.as_bytes())),
    }
}

/// `None` if the folder has none: what had been listed in it before is then left over from a
/// deletion, or from a write that did not finish.
pub async fn owner_of(
    store: &RemoteStore,
    folder: &str,
    retries: RetryPolicy<'_>,
) -> Result<Option<Owner>, StoreError> {
    match read_record(store, &format!("{folder}/{OWNER}"), retries).await {
        Err(StoreError::Missing(_)) => Ok(None),
        record => Ok(Some(record?.owner.unwrap_or_default())),
    }
}

pub async fn read_record(
    store: &RemoteStore,
    key: &str,
    retries: RetryPolicy<'_>,
) -> Result<CommitRecord, StoreError> {
    let decode = |bytes: bytes::Bytes| CommitRecord::from_bytes(&bytes).map_err(|e| e.to_string());
    store.get(key, None, retries, decode).await
}

/// Deletes what was `listed` in a shuffle's folder.
pub async fn clear(
    store: &RemoteStore,
    folder: &str,
    listed: Listing,
    retries: RetryPolicy<'_>,
) -> Result<(), StoreError> {
    let names = listed.objects.into_iter().map(|(name, _)| name);
    let (owner, rest): (Vec<_>, Vec<_>) = names.partition(|name| name == OWNER);
    if !rest.is_empty() || owner.is_empty() {
        store.delete(folder, &rest, retries).await?;
    }
    match owner.is_empty() {
        true => Ok(()),
        false => store.delete(folder, &owner, retries).await,
    }
}
