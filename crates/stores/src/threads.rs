//! A driver's own threads. TLS, checksums and Kerberos delay no network thread there, a connection
//! outlives the runtime that first asked for it, and a library's panic fails only its request.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::thread::available_parallelism;

use bytes::Bytes;
use croupier_base::host::Background;
use croupier_storage::remote::{Listing, ObjectStore, Request, StoreError};
use tokio::task::JoinSet;

/// Each can encrypt about a gigabyte a second.
const MOST_THREADS: usize = 8;

pub fn start() -> io::Result<Background> {
    let cores = available_parallelism().map_or(1, usize::from);
    Background::start("store", cores.min(MOST_THREADS))
}

pub struct OnOwnThreads {
    driver: Arc<dyn ObjectStore>,
    threads: Background,
}

impl OnOwnThreads {
    pub fn new(driver: impl ObjectStore, threads: Background) -> Self {
        let driver = Arc::new(driver);
        Self { driver, threads }
    }

    fn run<T: Send + 'static>(
        &self,
        request: impl Future<Output = Result<T, StoreError>> + Send + 'static,
    ) -> Request<'_, T> {
        Box::pin(async move {
            // Dropping the set ends its task.
            let mut task = JoinSet::new();
            task.spawn_on(request, self.threads.handle());
            let outcome = task.join_next().await.expect("it has a task");
            outcome.map_err(|error| StoreError::Failed(error.to_string()))?
        })
    }
}

impl ObjectStore for OnOwnThreads {
    fn location(&self) -> &str {
        self.driver.location()
    }

    fn put<'a>(&'a self, key: &'a str, content: Bytes) -> Request<'a, ()> {
        let (driver, key) = (self.driver.clone(), key.to_owned());
        self.run(async move { driver.put(&key, content).await })
    }

    fn get<'a>(&'a self, key: &'a str, range: Option<Range<u64>>) -> Request<'a, Bytes> {
        let (driver, key) = (self.driver.clone(), key.to_owned());
        self.run(async move { driver.get(&key, range).await })
    }

    fn list<'a>(&'a self, folder: &'a str) -> Request<'a, Listing> {
        let (driver, folder) = (self.driver.clone(), folder.to_owned());
        self.run(async move { driver.list(&folder).await })
    }

    fn delete<'a>(&'a self, folder: &'a str, names: &'a [String]) -> Request<'a, ()> {
        let (driver, folder, names) = (self.driver.clone(), folder.to_owned(), names.to_vec());
        self.run(async move { driver.delete(&folder, &names).await })
    }
}
