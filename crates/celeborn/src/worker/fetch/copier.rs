//! Sorts and copies in the background, one for all readers of a file.

use std::sync::Arc;

use tokio::time::Instant;

use super::cache::{Key, Kind};
use super::indexes::Indexes;
use super::shared_tasks::{SharedTasks, Waiter};
use crate::worker::context::Context;
use crate::worker::error::RequestError;
use crate::worker::metrics::Counted;
use crate::worker::storage::{Copying, Index, Order, Partition};

const WINDOW_BYTES: usize = 1 << 20;

pub struct Copier {
    context: Arc<Context>,
    indexes: Arc<Indexes>,
    /// By [`Order`].
    copies: [SharedTasks<()>; 2],
}

impl Copier {
    pub fn new(context: Arc<Context>, indexes: Arc<Indexes>) -> Self {
        Self {
            context,
            indexes,
            copies: [SharedTasks::for_readers(), SharedTasks::for_readers()],
        }
    }

    /// Resolves when the file has a copy in that order.
    pub async fn copied(
        &self,
        partition: &Arc<Partition>,
        order: Order,
    ) -> Result<(), RequestError> {
        // An outage meanwhile leaves a copy that cannot be trusted.
        while !partition.has_copy(order) {
            let copy = self.start(partition, order);
            let _waiting = Counted::new(&self.context.metrics.sort_waiters);
            copy.outcome().await?;
        }
        Ok(())
    }

    /// Starts a sort that nobody waits for, if gathering has become the dearer way.
    pub fn sort_if_it_pays(&self, partition: &Arc<Partition>, index: &Index) {
        let directory = partition.directory();
        // A copy could not move to a store.
        let has_space = directory.volume.remote_tier.is_none()
            && directory.volume.usable_bytes() >= partition.size();
        if has_space && index.has_earned_sort() {
            self.start(partition, Order::Maps);
        }
    }

    fn start(&self, partition: &Arc<Partition>, order: Order) -> Waiter<()> {
        let (context, indexes) = (self.context.clone(), self.indexes.clone());
        let (key, held) = (Key::of_file(partition, Kind::Batches), partition.clone());
        let work = async move {
            let outcome = copy(&context, &indexes, &held, order).await;
            outcome.inspect_err(|error| {
                let path = held.directory().spelling(&order.file_name(held.name));
                tracing::warn!("{}: {error}", path.display());
            })
        };
        self.copies[order as usize].join(&self.context, partition.directory(), key, work)
    }
}

async fn copy(
    context: &Context,
    indexes: &Arc<Indexes>,
    partition: &Arc<Partition>,
    order: Order,
) -> Result<(), RequestError> {
    // Another copy may have ended between its reader's look and this start.
    if partition.has_copy(order) {
        return Ok(());
    }
    let (metrics, memory) = (&context.metrics, &context.memory.sorts);
    let (directory, pending) = (partition.directory(), Counted::new(&metrics.pending_sorts));
    let _permit = directory.volume.permits.sorts.acquire().await;
    let window = WINDOW_BYTES.min(memory.pool().limit() / 8);
    let lease = memory.reserve(window).await;
    drop(pending);
    let (_sorting, began) = (Counted::new(&metrics.sorting), Instant::now());
    let index = indexes.batches(partition).await?;
    let copying = Copying::new(partition.clone(), order, index, lease)?;
    directory.run_in_steps(copying, Copying::step).await?;
    if order == Order::Maps {
        metrics.sort_time.record(began.elapsed());
        metrics.sorted_files.add(1);
        metrics.sorted_bytes.add(partition.size());
    }
    Ok(())
}
