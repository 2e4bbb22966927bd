//! Work on a file that is done once for all who ask while it runs.

use std::sync::Arc;

use croupier_base::host::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::cache::Key;
use crate::worker::context::{Context, Signal};
use crate::worker::error::RequestError;
use crate::worker::storage::Directory;

type Outcome<T> = Result<T, RequestError>;
type Table<T> = Arc<Mutex<HashMap<Key, watch::Receiver<Option<Outcome<T>>>>>>;

pub struct SharedTasks<T> {
    table: Table<T>,
    gives_up_at_close: bool,
}

/// A job's place in the table. While it is held, no second attempt can begin.
struct TableEntry<T>(Table<T>, Key);

impl<T: Clone + Send + Sync + 'static> SharedTasks<T> {
    /// For work that only readers wait for, and that is given up when the worker begins to stop.
    pub fn for_readers() -> Self {
        Self {
            table: Table::default(),
            gives_up_at_close: true,
        }
    }

    /// For work that a commit may wait for, which a worker that is stopping still answers.
    pub fn for_commits() -> Self {
        Self {
            gives_up_at_close: false,
            ..Self::for_readers()
        }
    }

    /// Starts `work` unless it is under way. It goes on when its waiters leave, but not when the
    /// shuffle expires.
    pub fn join(
        &self,
        context: &Context,
        directory: &Directory,
        key: Key,
        work: impl Future<Output = Outcome<T>> + Send + 'static,
    ) -> Waiter<T> {
        let mut table = self.table.lock();
        if let Some(running) = table.get(&key) {
            return Waiter(running.clone());
        }
        let (publisher, waiter) = watch::channel(None);
        table.insert(key, waiter.clone());
        drop(table);
        let entry = TableEntry(self.table.clone(), key);
        let closed = self.gives_up_at_close.then(|| context.closed.clone());
        let (closed, expired) = (closed.unwrap_or_default(), directory.expired.clone());
        context.background.spawn(async move {
            let outcome = unless_ended(&closed, &expired, work).await;
            drop(entry);
            publisher.send_replace(Some(outcome));
        });
        Waiter(waiter)
    }
}

impl<T> Drop for TableEntry<T> {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}

pub struct Waiter<T>(watch::Receiver<Option<Outcome<T>>>);

impl<T: Clone> Waiter<T> {
    pub async fn outcome(mut self) -> Outcome<T> {
        let published = self.0.wait_for(Option::is_some).await.ok();
        (published.and_then(|outcome| outcome.clone())).unwrap_or(Err(RequestError::Closed))
    }
}

async fn unless_ended<T>(
    closed: &Signal,
    expired: &Signal,
    work: impl Future<Output = Outcome<T>>,
) -> Outcome<T> {
    tokio::select! {
        biased;
        () = closed.raised() => Err(RequestError::Closed),
        () = expired.raised() => Err(RequestError::Expired),
        outcome = work => outcome,
    }
}
