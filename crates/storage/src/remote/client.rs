//! Requests to a store: how many run at once, how they are retried, and what they have come to.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use croupier_base::metrics::{Counted, Counter, Metric, Timer};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::{Listing, ObjectStore, Request, StoreError};

/// Of each kind, so that stuck writes keep no read waiting.
const MOST_AT_ONCE: usize = 64;
/// A try may take this long, and a second more for each MiB.
const TRY_FOR: Duration = Duration::from_secs(20);
/// Listings and deletions can be many pages long.
const TRY_PAGES_FOR: Duration = Duration::from_secs(120);
/// Pauses double between these, and are random below that, as S3's guide to retries asks.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Bytes that are wrong so many times in a row are wrong in the store.
const TRIES_WHEN_DAMAGED: u32 = 3;
/// A failure says nothing about the store once no request has followed it for this long.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(150);

/// The kinds of request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Operation {
    Write,
    Read,
    List,
    Delete,
}

/// For how long a request is tried again.
#[derive(Clone, Copy)]
pub enum RetryPolicy<'a> {
    /// No try begins later than this after the first.
    For(Duration),
    /// While this holds.
    While(&'a (dyn Fn() -> bool + Sync)),
}

/// What the requests of one kind have come to. Each try counts.
#[derive(Default)]
pub struct RequestStats {
    /// Those that have begun.
    pub requests: Counter,
    /// Those that have failed. To learn that an object is missing is no failure.
    pub failures: Counter,
    /// Those that run now.
    pub under_way: Counter,
    /// What they have carried.
    pub bytes: Counter,
    /// How long they took.
    pub time: Timer,
}

/// An unbroken row of failures.
#[derive(Clone, Debug)]
pub struct FailureStreak {
    /// When the first of them began.
    pub since: Instant,
    /// The last of them.
    pub cause: StoreError,
    last: Instant,
}

/// A store as masters and workers use it.
pub struct RemoteStore {
    store: Box<dyn ObjectStore>,
    kinds: [Kind; 4],
}

struct Kind {
    turns: Semaphore,
    tally: RequestStats,
    trouble: Mutex<Option<FailureStreak>>,
}

impl Operation {
    /// Every one.
    pub const ALL: [Self; 4] = [Self::Write, Self::Read, Self::List, Self::Delete];

    /// As a verb, and as the value of a label.
    pub fn name(self) -> &'static str {
        match self {
            Self::Write => "write",
            Self::Read => "read",
            Self::List => "list",
            Self::Delete => "delete",
        }
    }
}

impl RemoteStore {
    /// It makes no request.
    pub fn new(store: impl ObjectStore) -> Arc<Self> {
        let kind = |_| Kind {
            turns: Semaphore::new(MOST_AT_ONCE),
            tally: RequestStats::default(),
            trouble: Mutex::default(),
        };
        Arc::new(Self {
            store: Box::new(store),
            kinds: Operation::ALL.map(kind),
        })
    }

    /// See [`ObjectStore::location`].
    pub fn location(&self) -> &str {
        self.store.location()
    }

    /// See [`ObjectStore::put`].
    pub async fn put(
        &self,
        key: &str,
        content: Bytes,
        retries: RetryPolicy<'_>,
    ) -> Result<(), StoreError> {
        let (len, put) = (content.len() as u64, || {
            self.store.put(key, content.clone())
        });
        (self.persist(Operation::Write, key, time_for(len), retries, put)).await?;
        self.tally(Operation::Write).bytes.add(len);
        Ok(())
    }

    /// What `check` makes of an object or of a range of it. It refuses bytes by naming their fault.
    pub async fn get<T: Send>(
        &self,
        key: &str,
        range: Option<Range<u64>>,
        retries: RetryPolicy<'_>,
        check: impl Fn(Bytes) -> Result<T, String> + Sync,
    ) -> Result<T, StoreError> {
        let limit = time_for(range.as_ref().map_or(0, |range| range.end - range.start));
        let get = || -> Request<'_, T> {
            Box::pin(async {
                let bytes = self.store.get(key, range.clone()).await?;
                self.tally(Operation::Read).bytes.add(bytes.len() as u64);
                check(bytes).map_err(StoreError::Damaged)
            })
        };
        (self.persist(Operation::Read, key, limit, retries, get)).await
    }

    /// See [`ObjectStore::list`].
    pub async fn list(
        &self,
        folder: &str,
        retries: RetryPolicy<'_>,
    ) -> Result<Listing, StoreError> {
        let list = || self.store.list(folder);
        (self.persist(Operation::List, folder, TRY_PAGES_FOR, retries, list)).await
    }

    /// See [`ObjectStore::delete`].
    pub async fn delete(
        &self,
        folder: &str,
        names: &[String],
        retries: RetryPolicy<'_>,
    ) -> Result<(), StoreError> {
        let delete = || self.store.delete(folder, names);
        (self.persist(Operation::Delete, folder, TRY_PAGES_FOR, retries, delete)).await
    }

    /// The figures of one kind of request.
    pub fn tally(&self, operation: Operation) -> &RequestStats {
        &self.kinds[operation as usize].tally
    }

    /// What is wrong with one kind of request, if its last try has failed.
    pub fn trouble(&self, operation: Operation) -> Option<FailureStreak> {
        let trouble = self.kinds[operation as usize].trouble.lock().clone();
        trouble.filter(|trouble| trouble.last.elapsed() < FORGOTTEN_AFTER)
    }

    /// Its metrics.
    pub fn metrics(&self) -> Vec<Metric> {
        let of = |operation: Operation| {
            let tally = self.tally(operation);
            #[rustfmt::skip]
            let all = [
                Metric::counter("storeRequests", "Requests to the remote store, with each retry.", &tally.requests),
                Metric::counter("storeFailures", "Requests to the remote store that have failed.", &tally.failures),
                Metric::level("storeRequestsUnderWay", "Requests to the remote store that run now.", &tally.under_way),
                Metric::counter("storeBytes", "Bytes written to the remote store, and read from it.", &tally.bytes),
                Metric::timer("storeRequestTime", "How long requests to the remote store take.", &tally.time),
            ];
            all.map(|metric| metric.labelled("operation", operation.name()))
        };
        Operation::ALL.into_iter().flat_map(of).collect()
    }

    /// A denial is tried again too, since credentials that have expired are renewed.
    async fn persist<'a, T>(
        &self,
        operation: Operation,
        key: &str,
        limit: Duration,
        retries: RetryPolicy<'_>,
        request: impl Fn() -> Request<'a, T>,
    ) -> Result<T, StoreError> {
        let (began, mut pause, mut damaged) = (Instant::now(), FIRST_PAUSE, 0);
        loop {
            let error = match self.try_once(operation, limit, &request).await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            damaged += u32::from(matches!(error, StoreError::Damaged(_)));
            let is_missing =
                operation == Operation::Read && matches!(error, StoreError::Missing(_));
            let is_patient = match retries {
                RetryPolicy::For(time) => began.elapsed() < time,
                RetryPolicy::While(holds) => holds(),
            };
            if is_missing || damaged == TRIES_WHEN_DAMAGED || !is_patient {
                let (verb, url) = (operation.name(), self.location().trim_end_matches('/'));
                return Err(error.explained(&format!("cannot {verb} {url}/{key}")));
            }
            sleep(pause.mul_f64(fastrand::f64())).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    async fn try_once<'a, T>(
        &self,
        operation: Operation,
        limit: Duration,
        request: impl Fn() -> Request<'a, T>,
    ) -> Result<T, StoreError> {
        let Kind { turns, tally, .. } = &self.kinds[operation as usize];
        let _turn = turns.acquire().await;
        let (began, _under_way) = (Instant::now(), Counted::new(&tally.under_way));
        tally.requests.add(1);
        let silent = |_| StoreError::Failed(format!("no answer within {} s", limit.as_secs()));
        let outcome = timeout(limit, request()).await.map_err(silent).flatten();
        tally.time.record(began.elapsed());
        match &outcome {
            // One bad object says nothing about the store.
            Err(StoreError::Damaged(_)) => tally.failures.add(1),
            Err(StoreError::Missing(_)) if operation == Operation::Read => {}
            Err(cause) => self.note_failure(operation, began, cause),
            Ok(_) => *self.kinds[operation as usize].trouble.lock() = None,
        }
        outcome
    }

    fn note_failure(&self, operation: Operation, began: Instant, cause: &StoreError) {
        let (kind, earlier) = (&self.kinds[operation as usize], self.trouble(operation));
        kind.tally.failures.add(1);
        if earlier.is_none() {
            let (verb, url) = (operation.name(), self.location());
            tracing::warn!("cannot {verb} in {url}: {cause}");
        }
        *kind.trouble.lock() = Some(FailureStreak {
            since: earlier.map_or(began, |earlier| earlier.since),
            cause: cause.clone(),
            last: Instant::now(),
        });
    }
}

impl StoreError {
    fn explained(mut self, context: &str) -> Self {
        let (Self::Missing(text) | Self::Denied(text) | Self::Damaged(text) | Self::Failed(text)) =
            &mut self;
        *text = format!("{context}: {text}");
        self
    }
}

fn time_for(bytes: u64) -> Duration {
    TRY_FOR + Duration::from_secs(bytes >> 20)
}
