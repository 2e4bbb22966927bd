//! How much work of each kind one disk may have under way.

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::worker::context::Context;

pub struct Turns {
    pub sorts: Semaphore,
    pub indexes: Arc<Semaphore>,
    /// Apart from `indexes`, so that no whole file waits for the index of a range.
    pub pages: Arc<Semaphore>,
}

impl Turns {
    pub fn new(context: &Context) -> Arc<Self> {
        let turns = |count: usize| Semaphore::new(count.min(Semaphore::MAX_PERMITS));
        Arc::new(Self {
            sorts: turns(context.config.sort_threads),
            pages: turns(context.config.index_threads).into(),
            indexes: turns(context.config.index_threads).into(),
        })
    }
}
