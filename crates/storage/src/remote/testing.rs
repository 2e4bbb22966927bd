//! A store for tests and for the simulation.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::{Listing, ObjectStore, Operation, Request, StoreError};

/// Decides when a request begins, and whether it fails instead.
type Interceptor = Arc<dyn Fn(Operation, &str) -> Request<'static, ()> + Send + Sync>;

/// Objects in memory. Clones share them.
#[derive(Clone, Default)]
pub struct MemoryStore {
    /// By key.
    pub objects: Arc<Mutex<BTreeMap<String, Bytes>>>,
    interceptor: Option<Interceptor>,
}

impl MemoryStore {
    /// The same objects, for a user whose requests wait for `interceptor` and fail if that does.
    pub fn behind(
        &self,
        interceptor: impl Fn(Operation, &str) -> Request<'static, ()> + Send + Sync + 'static,
    ) -> Self {
        Self {
            objects: self.objects.clone(),
            interceptor: Some(Arc::new(interceptor)),
        }
    }

    fn answer<'a, T>(
        &'a self,
        operation: Operation,
        key: &'a str,
        work: impl FnOnce(&mut BTreeMap<String, Bytes>) -> Result<T, StoreError> + Send + 'a,
    ) -> Request<'a, T> {
        Box::pin(async move {
            if let Some(interceptor) = &self.interceptor {
                interceptor(operation, key).await?;
            }
            work(&mut self.objects.lock())
        })
    }
}

impl ObjectStore for MemoryStore {
    fn location(&self) -> &str {
        "memory://store"
    }

    fn put<'a>(&'a self, key: &'a str, content: Bytes) -> Request<'a, ()> {
        self.answer(Operation::Write, key, move |objects| {
            objects.insert(key.to_owned(), content);
            Ok(())
        })
    }

    fn get<'a>(&'a self, key: &'a str, range: Option<Range<u64>>) -> Request<'a, Bytes> {
        self.answer(Operation::Read, key, move |objects| {
            let missing = |problem: &str| StoreError::Missing(problem.to_owned());
            let whole = objects.get(key).ok_or_else(|| missing("no such object"))?;
            match range.map(|range| range.start as usize..whole.len().min(range.end as usize)) {
                None => Ok(whole.clone()),
                Some(range) if range.is_empty() => Err(missing("the object is shorter")),
                Some(range) => Ok(whole.slice(range)),
            }
        })
    }

    fn list<'a>(&'a self, folder: &'a str) -> Request<'a, Listing> {
        self.answer(Operation::List, folder, move |objects| {
            let (start, mut folders) = (start_of(folder), BTreeSet::new());
            let mut listing = Listing::default();
            for (key, content) in objects.range(start.clone()..) {
                let Some(name) = key.strip_prefix(&start) else {
                    break;
                };
                match name.split_once('/') {
                    Some((folder, _)) => drop(folders.insert(folder.to_owned())),
                    None => (listing.objects).push((name.to_owned(), content.len() as u64)),
                }
            }
            listing.folders.extend(folders);
            Ok(listing)
        })
    }

    fn delete<'a>(&'a self, folder: &'a str, names: &'a [String]) -> Request<'a, ()> {
        self.answer(Operation::Delete, folder, move |objects| {
            for name in names {
                objects.remove(&(start_of(folder) + name));
            }
            Ok(())
        })
    }
}

fn start_of(folder: &str) -> String {
    match folder {
        "" => String::new(),
        _ => format!("{folder}/"),
    }
}
