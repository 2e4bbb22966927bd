//! Finds the folders that earlier processes have left under this worker's name.

use std::collections::BTreeMap;
use std::sync::Arc;

use croupier_storage::remote::{RetryPolicy, StoreError, object};
use futures_util::{StreamExt, stream};

use super::{Folder, Registration, Remote};
use crate::folders::{self, HOLDERS, OWNER};
use crate::record::{self, CommitRecord, Owner};
use crate::worker::context::Signal;
use crate::worker::storage::{Commit, Directory, Volume};

/// Folders, and records in each.
const READ_AT_ONCE: usize = 8;
const MOST_LONE_FAILURES: u32 = 3;
/// The store is asked until it answers, or the worker stops.
const RETRIES: RetryPolicy<'static> = RetryPolicy::While(&|| true);

/// A shuffle's folder in the store.
pub struct Found {
    pub key: String,
    pub owner: Owner,
    pub generation: u64,
    /// The lengths of its segments.
    pub segments: BTreeMap<u32, u32>,
    /// Those of its durable commits, the latest first.
    pub records: Vec<CommitRecord>,
}

impl Found {
    /// Serves it through a directory of its own, which has nothing on the disk yet.
    pub fn open(self, volume: &Arc<Volume>, expired: Signal) -> (Arc<Directory>, Vec<Commit>) {
        let folder = Folder::found(volume, self.key, &self.owner, self.generation);
        folder
            .iter()
            .for_each(|folder| folder.note_listed(&self.segments));
        let name = Directory::name_for(&self.owner, self.generation, Some(fastrand::u64(..)));
        let application = &self.owner.application;
        let directory = Directory::new(volume.clone(), name, application, expired, (0, 0), folder);
        let commits = Commit::restore_all(&directory, self.records);
        (directory, commits)
    }
}

/// Takes the name over, if commits are durable. Returns the folders, the latest generation first.
pub async fn list_folders(
    remote: &Remote,
    registration: &Registration,
) -> Result<Vec<Found>, StoreError> {
    if remote.is_durable {
        registration.take_over(remote, RETRIES).await?;
    }
    let mut names = remote.store.list(&registration.key, RETRIES).await?.folders;
    names.retain(|name| name != HOLDERS);
    let read = |name| read_folder(remote, registration, format!("{}/{name}", registration.key));
    let (mut reading, mut all) = (
        stream::iter(names).map(read).buffered(READ_AT_ONCE),
        Vec::new(),
    );
    while let Some(found) = reading.next().await {
        all.extend(found?);
    }
    all.sort_by_key(|found| std::cmp::Reverse(found.generation));
    Ok(all)
}

async fn read_folder(
    remote: &Remote,
    registration: &Registration,
    key: String,
) -> Result<Option<Found>, StoreError> {
    let listing = remote.store.list(&key, RETRIES).await?;
    let owner = match read_record(remote, registration, &format!("{key}/{OWNER}")).await {
        Err(StoreError::Missing(_)) => {
            // Nobody waits for this, and the master comes by too.
            let _ =
                folders::clear(&remote.store, &key, listing, RetryPolicy::While(&|| false)).await;
            return Ok(None);
        }
        owner => unless_unreadable(owner),
    };
    let (mut numbered, mut segments) = (BTreeMap::new(), BTreeMap::new());
    for (name, size) in &listing.objects {
        let len = u32::try_from(object::segment_len(*size)).ok();
        segments.extend(Directory::segment_of(name).zip(len));
        numbered.extend(record::number_of(name).map(|number| (number, format!("{key}/{name}"))));
    }
    let read = |key: String| async move {
        unless_unreadable(read_record(remote, registration, &key).await)
    };
    let records = stream::iter(numbered.into_values().rev()).map(read);
    let records: Vec<_> = records.buffered(READ_AT_ONCE).collect().await;
    let records: Vec<_> = records.into_iter().flatten().collect();
    let head = owner.as_ref().or(records.first());
    let head = head.and_then(|head| Some((head.owner.clone()?, head.generation)));
    Ok(head.map(|(owner, generation)| Found {
        key,
        owner,
        generation,
        segments,
        records,
    }))
}

/// Waits out a store that fails, but not a single object that does.
async fn read_record(
    remote: &Remote,
    registration: &Registration,
    key: &str,
) -> Result<CommitRecord, StoreError> {
    let mut lone_failures = 0;
    loop {
        let read =
            folders::read_record(&remote.store, key, RetryPolicy::For(remote.patience / 12)).await;
        if !matches!(read, Err(StoreError::Denied(_) | StoreError::Failed(_))) {
            return read;
        }
        lone_failures = if registration.can_read(remote).await {
            lone_failures + 1
        } else {
            0
        };
        if lone_failures == MOST_LONE_FAILURES {
            return read;
        }
    }
}

/// Its files are then unknown, so their reads fail.
fn unless_unreadable(record: Result<CommitRecord, StoreError>) -> Option<CommitRecord> {
    record.inspect_err(|error| tracing::warn!("{error}")).ok()
}
