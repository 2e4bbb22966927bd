//! A worker's start in its remote store: it serves what earlier processes have left there, and
//! watches for a later one.

use std::sync::Arc;
use std::time::Duration;

use croupier_storage::remote::RetryPolicy;
use tokio::time::sleep;

use super::storage::remote::{Registration, Remote, list_folders};
use super::worker_storage::WorkerStorage;

/// Commits check for themselves. This only tells an idle process that it should stop.
const CONFIRM_EVERY: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_secs(1);

pub(super) async fn adopt(
    storage: Arc<WorkerStorage>,
    remote: Arc<Remote>,
    registration: Arc<Registration>,
) {
    let all = loop {
        match list_folders(&remote, &registration).await {
            Ok(all) => break all,
            Err(error) => tracing::warn!("{error}"),
        }
        sleep(PAUSE).await;
    };
    if !all.is_empty() {
        let (count, url) = (all.len(), remote.store.location());
        tracing::info!(
            "found {count} folders of shuffles in {url}, under {}",
            registration.key
        );
    }
    for found in all {
        let volume = storage
            .volumes
            .choose("")
            .unwrap_or(&storage.volumes.all[0]);
        storage.shuffles.adopt(found, volume);
    }
    remote.note_listed();
    while remote.is_durable && !remote.is_superseded() {
        sleep(CONFIRM_EVERY).await;
        let _ = registration.confirm(&remote, RetryPolicy::For(PAUSE)).await;
    }
}
