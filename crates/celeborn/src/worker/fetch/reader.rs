use std::sync::Arc;

use croupier_base::budget::ShareTable;
use croupier_disk::Tenant;

use super::cache::{Key, Kind};
use super::copier::Copier;
use super::indexes::Indexes;
use super::shared_tasks::SharedTasks;
use super::shares::ReaderShares;
use super::streams::Streams;
use crate::worker::error::RequestError;
use crate::worker::shuffles::Shuffle;
use crate::worker::storage::{Partition, Verification};
use crate::worker::worker_storage::WorkerStorage;

/// All that the readers of a worker share.
pub struct Reader {
    pub storage: Arc<WorkerStorage>,
    pub(super) streams: Streams,
    pub indexes: Arc<Indexes>,
    pub(super) copier: Copier,
    pub(super) applications: ShareTable<Tenant, ReaderShares>,
    verifications: SharedTasks<()>,
}

impl Reader {
    pub fn new(storage: Arc<WorkerStorage>) -> Arc<Self> {
        let indexes = Indexes::new(storage.context.clone());
        Arc::new(Self {
            streams: Streams::new(storage.context.clone()),
            copier: Copier::new(storage.context.clone(), indexes.clone()),
            applications: ShareTable::default(),
            verifications: SharedTasks::for_commits(),
            indexes,
            storage,
        })
    }

    /// Ends the streams and drops the indexes of a shuffle that has expired.
    pub fn forget(&self, shuffle: &Arc<Shuffle>) {
        self.streams.remove_shuffle(shuffle);
        let files = shuffle.files.read();
        (files.directories.iter()).for_each(|directory| self.indexes.forget(directory));
    }

    /// Resolves when the file is known to hold what was committed. All its readers share one check.
    pub async fn verified(&self, partition: &Arc<Partition>) -> Result<(), RequestError> {
        while !partition.is_verified()? {
            let (indexes, held) = (self.indexes.clone(), partition.clone());
            let work = async move {
                let check = Verification::new(held.clone(), indexes.extents(&held).await?);
                held.directory()
                    .run_in_steps(check, Verification::step)
                    .await?;
                Ok(())
            };
            let (context, key) = (
                &self.storage.context,
                Key::of_file(partition, Kind::Extents),
            );
            let waiter = (self.verifications).join(context, partition.directory(), key, work);
            waiter.outcome().await?;
        }
        Ok(())
    }

    /// Waits for a sort or an index for as long as a reader may.
    pub(super) async fn patiently<T>(
        &self,
        wait: impl Future<Output = Result<T, RequestError>>,
    ) -> Result<T, RequestError> {
        let patience = self.storage.context.config.sort_timeout;
        let outcome = tokio::time::timeout(patience, wait).await;
        outcome.map_err(|_| RequestError::TimedOut(patience))?
    }
}
