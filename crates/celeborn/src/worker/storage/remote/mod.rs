//! The remote store behind the disks. `docs/remote-store.md` describes it.

mod adoption;
mod cache;
mod folder;
mod local;
mod moves;
mod objects;
mod registration;
mod span;
mod spill;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use croupier_base::budget::{ArrivalQueue, Pool};
use croupier_base::metrics::Counter;
use croupier_storage::remote::{Operation, RemoteStore, StoreError};
use tokio::sync::watch;
use tokio::time::sleep;

pub use adoption::{Found, list_folders};
pub use cache::{MissingSpans, SpanCache};
pub use folder::Folder;
pub use registration::Registration;
pub use span::SPAN_PREFIX;
pub use spill::{Purpose, Spill, keep_room};

use crate::worker::context::Context;

/// The store, and this worker's standing in it.
pub struct Remote {
    pub store: Arc<RemoteStore>,
    /// Whether a commit waits until its files are in the store.
    pub is_durable: bool,
    /// How long clients wait.
    patience: Duration,
    registrations: watch::Sender<Registrations>,
    is_superseded: AtomicBool,
    /// Of segments that have left the disks.
    pub spilled_bytes: Counter,
}

#[derive(Default)]
struct Registrations {
    /// One for each cluster that it has been in. New shuffles go to the last.
    all: Vec<Arc<Registration>>,
    /// Registrations whose earlier folders are not known yet.
    unlisted: usize,
}

/// What a storage directory has more with a store behind it.
pub struct RemoteTier {
    pub remote: Arc<Remote>,
    pub spill: Spill,
    pub cache: SpanCache,
}

impl RemoteTier {
    pub fn new(context: &Context, remote: &Arc<Remote>) -> Arc<Self> {
        // Shares of its own, so that a disk that hangs keeps no other from the store.
        let share = |pool: &Arc<Pool>| ArrivalQueue::new(&pool.share(0, pool.limit()));
        Arc::new(Self {
            remote: remote.clone(),
            spill: Spill::new(share(&context.memory.uploads)),
            cache: SpanCache::new(share(&context.memory.downloads)),
        })
    }
}

impl Remote {
    pub fn new(store: Arc<RemoteStore>, is_durable: bool, patience: Duration) -> Arc<Self> {
        Arc::new(Self {
            store,
            is_durable,
            patience,
            registrations: watch::Sender::default(),
            is_superseded: false.into(),
            spilled_bytes: Counter::default(),
        })
    }

    /// Makes `key` the place for new shuffles. Returns its registration if that is new.
    pub fn register(&self, key: String) -> Option<Arc<Registration>> {
        let mut new = None;
        self.registrations.send_modify(|registrations| {
            let known = registrations
                .all
                .extract_if(.., |one| one.key == key)
                .next();
            new = known.is_none().then(|| Arc::new(Registration::new(key)));
            registrations.unlisted += usize::from(new.is_some());
            registrations.all.extend(known.or(new.clone()));
        });
        new
    }

    /// What earlier processes left under one registration is in the table of shuffles now.
    pub fn note_listed(&self) {
        self.registrations
            .send_modify(|registrations| registrations.unlisted -= 1);
    }

    pub fn registration(&self) -> Option<Arc<Registration>> {
        self.registrations.borrow().all.last().cloned()
    }

    /// Whether the store may have committed files that the worker does not know yet.
    pub fn is_awaited(&self) -> bool {
        self.is_durable && !self.registrations.borrow().is_listed()
    }

    /// Resolves when it is not [awaited](Self::is_awaited), and new shuffles have a place.
    pub async fn ready(&self) {
        let is_ready = |registrations: &Registrations| match self.is_durable {
            true => registrations.is_listed(),
            false => !registrations.all.is_empty(),
        };
        let _ = self.registrations.subscribe().wait_for(is_ready).await;
    }

    /// Whether a later process has this worker's name.
    pub fn is_superseded(&self) -> bool {
        self.is_superseded.load(Relaxed)
    }

    /// Resolves once the caller has waited as long as clients do, and the store fails every read.
    async fn refusal_of_reads(&self) -> StoreError {
        loop {
            sleep(self.patience).await;
            let trouble = self.store.trouble(Operation::Read);
            if let Some(trouble) = trouble.filter(|one| one.since.elapsed() >= self.patience / 2) {
                return trouble.cause;
            }
        }
    }

    /// Whether every write has failed for so long that pushes must go elsewhere, before their
    /// clients give up.
    pub fn refuses_writes(&self) -> bool {
        let trouble = self.store.trouble(Operation::Write);
        trouble.is_some_and(|trouble| trouble.since.elapsed() >= self.patience / 4)
    }
}

impl Registrations {
    fn is_listed(&self) -> bool {
        !self.all.is_empty() && self.unlisted == 0
    }
}
