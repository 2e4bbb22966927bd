//! Work on a file that is done once for all who ask while it runs.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::cache::Key;
use crate::worker::context::{Context, Signal};
use crate::worker::error::RequestError;
use crate::worker::storage::Directory;

type Outcome<T> = Result<T, RequestError>;
type Table<T> = Arc<Mutex<HashMap<Key, watch::Receiver<Option<Outcome<T>>>>>>;

pub struct Joint<T>(Table<T>);

/// A job's place in the table. While it is held, no second attempt can begin.
struct Place<T>(Table<T>, Key);

impl<T: Clone + Send + Sync + 'static> Joint<T> {
    pub fn new() -> Self {
        Self(Table::default())
    }

    /// Starts `work` unless it is under way. It goes on when its waiters leave, and is given up only
    /// when the shuffle expires or the worker stops.
    pub fn join(
        &self,
        context: &Context,
        directory: &Directory,
        key: Key,
        work: impl Future<Output = Outcome<T>> + Send + 'static,
    ) -> Waiter<T> {
        let mut table = self.0.lock();
        if let Some(running) = table.get(&key) {
            return Waiter(running.clone());
        }
        let (publisher, waiter) = watch::channel(None);
        table.insert(key, waiter.clone());
        drop(table);
        let place = Place(self.0.clone(), key);
        let (closed, expired) = (context.closed.clone(), directory.expired.clone());
        context.background.spawn(async move {
            let outcome = unless_ended(&closed, &expired, work).await;
            drop(place);
            publisher.send_replace(Some(outcome));
        });
        Waiter(waiter)
    }
}

impl<T> Drop for Place<T> {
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
