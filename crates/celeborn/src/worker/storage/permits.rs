//! How much work of each kind one disk may have under way.

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::worker::context::Context;

pub struct DiskPermits {
    pub sorts: Semaphore,
    pub indexes: Arc<Semaphore>,
    /// Apart from `indexes`, so that no whole file waits for the index of a range.
    pub pages: Arc<Semaphore>,
}

impl DiskPermits {
    pub fn new(context: &Context) -> Arc<Self> {
        let permits = |count: usize| Semaphore::new(count.min(Semaphore::MAX_PERMITS));
        Arc::new(Self {
            sorts: permits(context.config.sort_threads),
            pages: permits(context.config.index_threads).into(),
            indexes: permits(context.config.index_threads).into(),
        })
    }
}
