use std::sync::Arc;

use croupier_base::budget::ShareTable;
use croupier_disk::Tenant;

use super::cache::{Key, Kind};
use super::copier::Copier;
use super::indexes::Indexes;
use super::joint::Joint;
use super::shares::Shares;
use super::streams::Streams;
use crate::worker::error::RequestError;
use crate::worker::parts::Parts;
use crate::worker::shuffles::Shuffle;
use crate::worker::storage::{Partition, Verification};

/// All that the readers of a worker share.
pub struct Reader {
    pub parts: Arc<Parts>,
    pub(super) streams: Streams,
    pub indexes: Arc<Indexes>,
    pub(super) copier: Copier,
    pub(super) applications: ShareTable<Tenant, Shares>,
    verifications: Joint<()>,
}

impl Reader {
    pub fn new(parts: Arc<Parts>) -> Arc<Self> {
        let indexes = Indexes::new(parts.context.clone());
        Arc::new(Self {
            streams: Streams::new(parts.context.clone()),
            copier: Copier::new(parts.context.clone(), indexes.clone()),
            applications: ShareTable::default(),
            verifications: Joint::for_commits(),
            indexes,
            parts,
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
            let (context, key) = (&self.parts.context, Key::of_file(partition, Kind::Extents));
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
        let patience = self.parts.context.config.sort_timeout;
        let outcome = tokio::time::timeout(patience, wait).await;
        outcome.map_err(|_| RequestError::TimedOut(patience))?
    }
}
