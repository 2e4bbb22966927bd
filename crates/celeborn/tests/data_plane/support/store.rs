use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use croupier_storage::remote::testing::MemoryStore;
use croupier_storage::remote::{Operation, RemoteStore, StoreError};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::until;

/// A remote store that a test holds up and breaks. Clones are the same one.
#[derive(Clone, Default)]
pub struct Bucket {
    memory: MemoryStore,
    rules: Arc<Mutex<Vec<Arc<Rule>>>>,
    log: Arc<Mutex<Vec<(Operation, String)>>>,
}

struct Rule {
    operation: Operation,
    text: &'static str,
    /// Without one, requests wait.
    error: Option<StoreError>,
    /// Only every so many of its hits meet it.
    every: usize,
    hits: Mutex<usize>,
    is_lifted: watch::Sender<bool>,
}

/// In force until it is dropped.
pub struct StoreFault(Arc<Rule>);

impl Bucket {
    /// What a worker is given.
    pub fn connect(&self) -> Arc<RemoteStore> {
        let Self { rules, log, .. } = self.clone();
        RemoteStore::new(self.memory.behind(move |operation, key| {
            log.lock().push((operation, key.to_owned()));
            let is_met = |rule: &&Arc<Rule>| {
                rule.operation == operation && key.contains(rule.text) && !*rule.is_lifted.borrow()
            };
            let rule = rules.lock().iter().find(is_met).cloned();
            Box::pin(async move {
                match rule {
                    Some(rule) => rule.apply().await,
                    None => Ok(()),
                }
            })
        }))
    }

    pub fn hold(&self, operation: Operation, text: &'static str) -> StoreFault {
        self.add(operation, text, None, 1)
    }

    pub fn fail(&self, operation: Operation, every: usize, error: StoreError) -> StoreFault {
        self.add(operation, "", Some(error), every)
    }

    pub fn deny_reads(&self, text: &'static str) -> StoreFault {
        self.add(
            Operation::Read,
            text,
            Some(StoreError::Denied("AccessDenied".into())),
            1,
        )
    }

    /// How many requests there have been for keys that contain the text.
    pub fn requests(&self, operation: Operation, text: &str) -> usize {
        let is_it = |(seen, key): &&(Operation, String)| *seen == operation && key.contains(text);
        self.log.lock().iter().filter(is_it).count()
    }

    pub fn keys(&self, text: &str) -> Vec<String> {
        let mut keys = self.change(|objects| Vec::from_iter(objects.keys().cloned()));
        keys.retain(|key| key.contains(text));
        keys
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut BTreeMap<String, Bytes>) -> T) -> T {
        change(&mut self.memory.objects.lock())
    }

    fn add(
        &self,
        operation: Operation,
        text: &'static str,
        error: Option<StoreError>,
        every: usize,
    ) -> StoreFault {
        let rule = Arc::new(Rule {
            operation,
            text,
            error,
            every,
            hits: 0.into(),
            is_lifted: watch::Sender::new(false),
        });
        self.rules.lock().push(rule.clone());
        StoreFault(rule)
    }
}

impl Rule {
    async fn apply(&self) -> Result<(), StoreError> {
        let earlier = {
            let hits = &mut *self.hits.lock();
            std::mem::replace(hits, *hits + 1)
        };
        match &self.error {
            _ if earlier % self.every != 0 => Ok(()),
            Some(error) => Err(error.clone()),
            None => {
                let _ = self.is_lifted.subscribe().wait_for(|&is_so| is_so).await;
                Ok(())
            }
        }
    }
}

impl StoreFault {
    pub async fn reached(&self) {
        until("the store meets its fault", || *self.0.hits.lock() > 0).await;
    }
}

impl Drop for StoreFault {
    fn drop(&mut self) {
        self.0.is_lifted.send_replace(true);
        let was_met = *self.0.hits.lock() > 0 || std::thread::panicking();
        assert!(
            was_met,
            "no {:?} has met {:?}",
            self.0.operation, self.0.text
        );
    }
}
