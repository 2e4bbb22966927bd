//! What readers need of the committed files' indexes, behind one bounded cache.

use std::any::Any;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use croupier_base::budget::Lease;
use croupier_disk::Io;
use croupier_storage::ExtentMap;
use parking_lot::Mutex;

use super::cache::{Cached, IndexCache, Key, Kind};
use super::shared_tasks::SharedTasks;
use crate::worker::context::Context;
use crate::worker::error::RequestError;
use crate::worker::storage::{
    Commit, Directory, FileName, Index, Layout, Leased, Page, PagePlace, Partition,
};

/// How often a load that lacks memory looks for indexes that were cached meanwhile.
const EVICT_EVERY: Duration = Duration::from_millis(20);
/// What an item takes in the cache's tables.
const ITEM_BYTES: usize = 256;
/// So few extents are read from their page each time, and need no memory of their own.
const FEW_EXTENTS: u32 = 32;

/// To be held briefly: what is in use cannot make room for more.
type Loaded<T> = Result<Arc<Leased<T>>, RequestError>;

pub struct Indexes {
    context: Arc<Context>,
    cache: Mutex<IndexCache>,
    loads: SharedTasks<Cached>,
    batch_loads: SharedTasks<Cached>,
}

impl Indexes {
    pub fn new(context: Arc<Context>) -> Arc<Self> {
        Arc::new(Self {
            context,
            cache: Mutex::default(),
            loads: SharedTasks::for_commits(),
            batch_loads: SharedTasks::for_readers(),
        })
    }

    /// Keeps a page that was just written, since its readers are about to come.
    pub fn offer(&self, directory: &Directory, place: PagePlace, page: Page) {
        let bytes = ITEM_BYTES + place.bytes();
        self.make_room(bytes);
        if let Some(lease) = self.context.memory.indexes.try_reserve(bytes) {
            let page = Arc::new(Leased::new(page, Some(lease)));
            self.cache.lock().insert(page_key(directory, place), page);
        }
    }

    pub fn forget(&self, directory: &Directory) {
        self.cache.lock().remove_directory(directory.serial);
    }

    /// The page that has a file with batches.
    pub async fn page(self: &Arc<Self>, commit: &Arc<Commit>, name: FileName) -> Loaded<Page> {
        if let Some(listed) = &commit.listed {
            return Ok(listed.clone());
        }
        let (directory, place) = (&commit.directory, commit.place_of(name)?);
        let key = page_key(directory, place);
        if let Some(page) = self.cached(key) {
            return Ok(page);
        }
        let commit = commit.clone();
        let read = move |io: &Io<'_>| commit.read_page(io, place);
        Box::pin(self.load(key, directory, place.bytes(), read)).await
    }

    pub async fn partition(
        self: &Arc<Self>,
        commit: &Arc<Commit>,
        name: FileName,
    ) -> Result<Arc<Partition>, RequestError> {
        if commit.empty.contains(name) {
            return Ok(Partition::new(commit, name, &Layout::default()));
        } else if let Some(file) = commit.in_memory(name) {
            return Ok(Partition::new(commit, name, &file.layout));
        }
        let page = self.page(commit, name).await?;
        Ok(Partition::new(commit, name, page.find(name)?))
    }

    /// Where a file with batches lies.
    pub async fn extents(self: &Arc<Self>, partition: &Arc<Partition>) -> Loaded<ExtentMap> {
        let key = Key::of_file(partition, Kind::Extents);
        if partition.extents <= FEW_EXTENTS {
            let page = self.page(&partition.commit, partition.name).await?;
            if let Some(extents) = partition.extents_in(page.find(partition.name)?)? {
                return Ok(Leased::new(extents, None).into());
            }
        }
        if let Some(extents) = self.cached(key) {
            return Ok(extents);
        }
        let (bytes, held) = (Index::bytes_for(0, partition.extents), partition.clone());
        let read = move |io: &Io<'_>| held.load_extents(io);
        Box::pin(self.load(key, partition.directory(), bytes, read)).await
    }

    /// A file's batches in the order of their maps.
    pub async fn batches(self: &Arc<Self>, partition: &Arc<Partition>) -> Loaded<Index> {
        if let Some(index) = self.cached_batches(partition) {
            self.context.metrics.index_hits.add(1);
            return Ok(index);
        }
        self.context.metrics.index_misses.add(1);
        let (key, held) = (Key::of_file(partition, Kind::Batches), partition.clone());
        let read = move |io: &Io<'_>| {
            let index = held.load_index(io)?;
            index.note_gathering(io.started().elapsed());
            Ok(index)
        };
        let bytes = partition.index_bytes();
        Box::pin(self.load(key, partition.directory(), bytes, read)).await
    }

    pub fn cached_batches(&self, partition: &Partition) -> Option<Arc<Leased<Index>>> {
        match &partition.in_memory {
            Some(file) => Some(file.index.clone()),
            None => self.cached(Key::of_file(partition, Kind::Batches)),
        }
    }

    fn cached<T: Any + Send + Sync>(&self, key: Key) -> Option<Arc<Leased<T>>> {
        self.cache.lock().get(key)?.downcast().ok()
    }

    /// Once for all who ask meanwhile.
    async fn load<T: Any + Send + Sync>(
        self: &Arc<Self>,
        key: Key,
        directory: &Arc<Directory>,
        bytes: usize,
        read: impl Fn(&Io<'_>) -> io::Result<T> + Clone + Send + 'static,
    ) -> Loaded<T> {
        let (indexes, held) = (self.clone(), directory.clone());
        let load = async move {
            if let Some(cached) = indexes.cache.lock().get(key) {
                return Ok(cached);
            }
            let (permits, tenant) = match key.kind {
                Kind::Batches => (&held.volume.permits.indexes, held.range_tenant),
                _ => (&held.volume.permits.pages, held.tenant),
            };
            let (mut hold, mut missed) = (None, Vec::new());
            let loaded: Cached = loop {
                // The permit first, so that the queue of a slow disk holds no memory. Neither is kept
                // during a wait for the store.
                let permit = permits.clone().acquire_owned().await;
                let (lease, read) = (indexes.reserve(ITEM_BYTES + bytes).await?, read.clone());
                let job = held.volume.disk().run(tenant, move |io| {
                    let _until_read = (permit, hold);
                    read(io).map(|value| Leased::new(value, Some(lease)))
                });
                match job.await? {
                    Ok(value) => break Arc::new(value),
                    Err(error) => hold = held.make_up_for(error, &mut missed).await?,
                }
            };
            indexes.cache.lock().insert(key, loaded.clone());
            Ok(loaded)
        };
        let loads = match key.kind {
            Kind::Batches => &self.batch_loads,
            _ => &self.loads,
        };
        let waiter = loads.join(&self.context, directory, key, load);
        let loaded = waiter.outcome().await?.downcast();
        Ok(loaded.unwrap_or_else(|_| unreachable!("a key's kind fixes its type")))
    }

    async fn reserve(&self, bytes: usize) -> Result<Lease, RequestError> {
        let account = &self.context.memory.indexes;
        if bytes > account.pool().largest_lease() {
            return Err(RequestError::TooLarge("the file's index"));
        }
        loop {
            self.make_room(bytes);
            if let Ok(lease) = tokio::time::timeout(EVICT_EVERY, account.reserve(bytes)).await {
                return Ok(lease);
            }
        }
    }

    fn make_room(&self, bytes: usize) {
        let pool = self.context.memory.indexes.pool();
        while pool.spare() < bytes && self.cache.lock().evict() {}
    }
}

fn page_key(directory: &Directory, place: PagePlace) -> Key {
    Key {
        directory: directory.serial,
        kind: Kind::Page,
        number: u64::from(place.segment) << 32 | u64::from(place.offset),
    }
}
