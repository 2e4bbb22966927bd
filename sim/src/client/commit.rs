//! How a driver commits files, and what it makes of the answers.

use std::time::Duration;

use croupier_celeborn::protocol::{Location, Mode, ShuffleKey, WorkerId, pb};
use futures_util::future::join_all;
use tracing::debug;

use super::JobError;
use super::driver::Driver;
use super::slots::{Slot, by_worker, copies_of, ids_of};
use crate::history::{self, Event, Millis};
use crate::host::Host;

/// Longer than a worker waits for its disk.
const COMMIT_PATIENCE: Duration = Duration::from_secs(3);
const COMMIT_TRIES: usize = 2;
const COMMIT_PAUSE: Duration = Duration::from_millis(500);

/// A committed epoch of a partition that has batches.
pub struct File {
    pub partition: i32,
    /// Those that were committed. There is one at least.
    pub copies: Vec<Location>,
    pub reserved_at: Millis,
}

/// `attempts` has each map's winning attempt, or -1 while it runs.
pub async fn commit(
    driver: &Driver,
    key: &ShuffleKey,
    slots: &[Slot],
    attempts: &[i32],
) -> Result<Vec<File>, JobError> {
    let copies = by_worker(slots.iter().map(|slot| &slot.primary));
    let commits = (copies.iter()).map(|(at, copies)| commit_on(driver, key, at, copies, attempts));
    let replies = Vec::from_iter(copies.keys().zip(join_all(commits).await));
    let is_listed = |copy: &Location, list: fn(&pb::CommitFilesResponse) -> [&Vec<String>; 2]| {
        let mut own = replies.iter().filter(|(at, _)| **at == copy.place.worker);
        own.any(|(_, reply)| list(reply)[copy.mode as usize].contains(&copy.unique_id()))
    };
    let mut files = Vec::new();
    for slot in slots {
        let (failed, mut copies): (Vec<_>, Vec<_>) = copies_of(&slot.primary).partition(|copy| {
            is_listed(copy, |it| [&it.failed_primary_ids, &it.failed_replica_ids])
        });
        if copies.is_empty() {
            return Err(JobError::Commit(slot.primary.unique_id()));
        } else if !failed.is_empty() {
            history::count(Event::MaskedFailure);
        }
        // An empty file is in neither list.
        copies.retain(|copy| {
            is_listed(copy, |it| {
                [&it.committed_primary_ids, &it.committed_replica_ids]
            })
        });
        for host in copies.iter().map(|it| Host::named(&it.place.worker.host)) {
            (driver.ledger).note_committed(driver.run, key, host, slot.reserved_at);
        }
        files.extend((!copies.is_empty()).then_some(File {
            partition: slot.primary.id,
            copies,
            reserved_at: slot.reserved_at,
        }));
    }
    Ok(files)
}

/// A worker that does not answer has failed all its files.
async fn commit_on(
    driver: &Driver,
    key: &ShuffleKey,
    worker: &WorkerId,
    copies: &[Location],
    attempts: &[i32],
) -> pb::CommitFilesResponse {
    let request = pb::CommitFiles {
        application_id: key.app_id.clone(),
        shuffle_id: key.shuffle_id,
        primary_ids: ids_of(copies, Mode::Primary),
        replica_ids: ids_of(copies, Mode::Replica),
        map_attempts: attempts.to_vec(),
        epoch: history::now() as i64,
        mock_failure: false,
    };
    for _ in 0..COMMIT_TRIES {
        let reply = driver.ask_worker(worker, COMMIT_PATIENCE, &request).await;
        if let Ok::<pb::CommitFilesResponse, _>(reply) = reply {
            debug!(
                "run {}: {key} on {}: committed {:?}, failed {:?}",
                driver.run,
                Host::named(&worker.host),
                [&reply.committed_primary_ids, &reply.committed_replica_ids],
                [&reply.failed_primary_ids, &reply.failed_replica_ids],
            );
            return reply;
        }
        tokio::time::sleep(COMMIT_PAUSE).await;
    }
    pb::CommitFilesResponse {
        failed_primary_ids: request.primary_ids,
        failed_replica_ids: request.replica_ids,
        ..Default::default()
    }
}
