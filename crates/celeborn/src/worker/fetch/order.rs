//! Keeps the replies of one stream in the order of their requests.
//!
//! Celeborn's client reads chunks as they arrive, so their order is the order of a map's rows.

use croupier_base::host::HashMap;
use tokio::sync::oneshot::{self, error::TryRecvError};

const LEAST_PRUNED: usize = 16;

/// The fetches under way on one connection.
#[derive(Default)]
pub struct ChunkOrder {
    /// For each stream, closes when its latest fetch has ended.
    latest: HashMap<i64, oneshot::Receiver<()>>,
    prune_at: usize,
}

impl ChunkOrder {
    /// Makes `fetch` begin when the stream's previous one has ended. If it began earlier, it could
    /// hold the memory that the previous one waits for.
    pub fn enqueue<F: Future>(
        &mut self,
        stream: i64,
        fetch: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        if self.latest.len() >= self.prune_at {
            (self.latest).retain(|_, ended| ended.try_recv() == Err(TryRecvError::Empty));
            self.prune_at = LEAST_PRUNED.max(2 * self.latest.len());
            self.latest.shrink_to(self.prune_at);
        }
        let (under_way, ended) = oneshot::channel();
        let previous = self.latest.insert(stream, ended);
        let fetch = Box::pin(fetch);
        async move {
            let _under_way = under_way;
            if let Some(ended) = previous {
                let _ = ended.await;
            }
            fetch.await
        }
    }
}
