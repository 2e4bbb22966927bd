//! The remote store: its objects, its faults, and each machine's way to it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use croupier_celeborn::protocol::ShuffleKey;
use croupier_storage::remote::testing::MemoryStore;
use croupier_storage::remote::{Listing, ObjectStore, RemoteStore, Request, StoreError};
use parking_lot::Mutex;
use tokio::time::sleep;
use tracing::debug;

use crate::Violation;
use crate::history::{self, Event, Millis};
use crate::host::Host;
use crate::ledger::{Ledger, driver_port};
use crate::machine::Device;

/// Bytes that are wrong a third time count as wrong in the store.
const MOST_DAMAGED_READS: u32 = 2;
const LATEST_LANDING: Millis = 3000;

/// What a machine finds of the store for a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StoreFault {
    /// A request takes up to a second.
    Slow,
    /// A third of the requests fail: before they take effect, after it, or to take effect later.
    Flaky,
    /// Every request fails.
    Down,
    /// No request is answered.
    Silent,
    /// A third of the reads are cut short, or have a wrong bit.
    Damaging,
}

pub struct Bucket {
    memory: MemoryStore,
    ledger: Ledger,
    slowest_request: Millis,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    ailing_until: BTreeMap<(Host, StoreFault), Millis>,
    /// Changes whose requests have been given up, by the time at which they take effect.
    late: Vec<(Millis, Host, Change)>,
    damaged_reads: BTreeMap<String, u32>,
}

enum Change {
    Put(String, Bytes),
    Delete(String, Vec<String>),
}

impl Bucket {
    pub fn new(ledger: Ledger) -> Arc<Self> {
        Arc::new(Self {
            memory: MemoryStore::default(),
            ledger,
            slowest_request: fastrand::choice([0, 5, 30]).unwrap_or_default(),
            state: Mutex::default(),
        })
    }

    /// For one process.
    pub fn connect(self: &Arc<Self>, device: &Arc<Device>) -> Arc<RemoteStore> {
        RemoteStore::new(Access {
            bucket: self.clone(),
            device: device.clone(),
        })
    }

    pub fn afflict(&self, host: Host, store_fault: StoreFault, until: Millis) {
        let mut state = self.state.lock();
        let ailing_until = state.ailing_until.entry((host, store_fault)).or_default();
        *ailing_until = until.max(*ailing_until);
    }

    /// Lets the late changes that are due take effect.
    pub fn land(&self) {
        let is_due = |(at, ..): &mut (Millis, _, _)| *at <= history::now();
        let due = Vec::from_iter(self.state.lock().late.extract_if(.., is_due));
        for (_, host, change) in due {
            history::count(Event::LateChange);
            self.apply(host, change);
        }
    }

    /// An object of any shuffle of this cluster.
    pub fn leftover(&self, cluster: &str) -> Option<String> {
        let (objects, start) = (self.memory.objects.lock(), format!("croupier/{cluster}/"));
        let is_left = |key: &&String| key.starts_with(&start) && !key.contains("/holders/");
        objects.keys().find(is_left).cloned()
    }

    /// Whether a worker has a commit record of this shuffle there, in any cluster.
    pub fn has_record(&self, worker: Host, shuffle: &ShuffleKey) -> bool {
        let folder = format!("/{}/{shuffle}_", worker.ip());
        (self.memory.objects.lock().keys())
            .any(|key| key.contains(&folder) && key.contains("/commit-"))
    }

    fn apply(&self, host: Host, change: Change) {
        let mut objects = self.memory.objects.lock();
        match change {
            Change::Put(key, content) => {
                debug!("{host} has written {key}");
                if key.contains("/segment-") {
                    history::count(Event::SegmentStored);
                }
                objects.insert(key, content);
            }
            Change::Delete(folder, names) => {
                debug!("{host} has deleted {names:?} in {folder}");
                let owner = objects.get(&format!("{folder}/owner")).cloned();
                let delete = |name: &&String| objects.remove(&format!("{folder}/{name}")).is_some();
                let deleted = Vec::from_iter(names.iter().filter(delete));
                if host.is_master() && !deleted.is_empty() {
                    history::count(Event::Sweep);
                }
                if let Some(owner) = owner
                    && let Some(name) = deleted.iter().find(|name| **name != "owner")
                    && self.is_live(&folder, &owner)
                {
                    let problem = format!("{host} has deleted {folder}/{name} from the store");
                    history::fail(Violation::LiveDeleted(problem));
                }
            }
        }
    }

    /// A worker's name is its address, and a folder's owner names the driver.
    fn is_live(&self, folder: &str, owner: &[u8]) -> bool {
        let [_, _, worker, folder] = Vec::from_iter(folder.split('/'))[..] else {
            return false;
        };
        let owner = String::from_utf8_lossy(owner);
        (self.ledger.owed_by(Host::named(worker)).iter()).any(|(run, key)| {
            folder.starts_with(&format!("{key}_"))
                && owner.contains(&format!(":{}", driver_port(*run)))
        })
    }

    fn damage(&self, key: &str, content: Bytes) -> Bytes {
        let mut state = self.state.lock();
        let times = state.damaged_reads.entry(key.to_owned()).or_default();
        if *times == MOST_DAMAGED_READS || content.is_empty() {
            return content;
        }
        *times += 1;
        history::count(Event::DamagedRead);
        // Not drawn from the length, which can depend on the machine that runs the simulation.
        let (mut bytes, at) = (content.to_vec(), fastrand::f64() * content.len() as f64);
        match fastrand::bool() {
            true => bytes.truncate(at as usize),
            false => bytes[at as usize] ^= 1,
        }
        bytes.into()
    }
}

struct Access {
    bucket: Arc<Bucket>,
    device: Arc<Device>,
}

impl Access {
    fn ailing_until(&self, store_fault: StoreFault) -> Option<Millis> {
        let state = self.bucket.state.lock();
        let until = state.ailing_until.get(&(self.device.host, store_fault));
        until.copied().filter(|&until| history::now() < until)
    }

    fn strikes(&self, store_fault: StoreFault) -> bool {
        self.ailing_until(store_fault).is_some() && fastrand::u8(..3) == 0
    }

    /// The way there, or back.
    async fn travel(&self) -> Result<(), StoreError> {
        let longest =
            (self.ailing_until(StoreFault::Slow)).map_or(self.bucket.slowest_request, |_| 1000);
        sleep(Duration::from_millis(fastrand::u64(..=longest / 2))).await;
        while self.ailing_until(StoreFault::Silent).is_some() {
            sleep(Duration::from_millis(50)).await;
        }
        self.bucket.land();
        match self.device.is_dead() || self.ailing_until(StoreFault::Down).is_some() {
            true => Err(StoreError::Failed("the connection is refused".to_owned())),
            false => Ok(()),
        }
    }

    async fn look<T>(&self, key: &str, request: Request<'_, T>) -> Result<T, StoreError> {
        self.travel().await?;
        history::record(key);
        if self.strikes(StoreFault::Flaky) {
            return Err(throttled());
        }
        let outcome = request.await;
        self.travel().await?;
        outcome
    }

    async fn change(&self, key: &str, change: Change) -> Result<(), StoreError> {
        self.travel().await?;
        history::record(key);
        let (host, is_record) = (self.device.host, key.contains("/commit-"));
        // A process can die amid a request as it can amid a disk job.
        (self.device.before_change(is_record)).map_err(|_| throttled())?;
        if matches!(change, Change::Put(..))
            && key.contains("/holders/")
            && self.device.is_displaced()
        {
            self.bucket.ledger.note_usurpation(host);
        }
        if !self.strikes(StoreFault::Flaky) {
            self.bucket.apply(host, change);
            return self.travel().await;
        }
        match fastrand::u8(..3) {
            0 => self.bucket.apply(host, change),
            1 => {
                let at = history::now() + fastrand::u64(..LATEST_LANDING);
                self.bucket.state.lock().late.push((at, host, change));
            }
            _ => {}
        }
        Err(throttled())
    }
}

fn throttled() -> StoreError {
    StoreError::Failed("503 Slow Down".to_owned())
}

impl ObjectStore for Access {
    fn location(&self) -> &str {
        self.bucket.memory.location()
    }

    fn put<'a>(&'a self, key: &'a str, content: Bytes) -> Request<'a, ()> {
        Box::pin(self.change(key, Change::Put(key.to_owned(), content)))
    }

    fn get<'a>(&'a self, key: &'a str, range: Option<Range<u64>>) -> Request<'a, Bytes> {
        Box::pin(async move {
            let content = self.look(key, self.bucket.memory.get(key, range)).await?;
            if key.contains("/segment-") {
                history::count(Event::SpanFetched);
            }
            Ok(match self.strikes(StoreFault::Damaging) {
                true => self.bucket.damage(key, content),
                false => content,
            })
        })
    }

    fn list<'a>(&'a self, folder: &'a str) -> Request<'a, Listing> {
        Box::pin(self.look(folder, self.bucket.memory.list(folder)))
    }

    fn delete<'a>(&'a self, folder: &'a str, names: &'a [String]) -> Request<'a, ()> {
        Box::pin(self.change(folder, Change::Delete(folder.to_owned(), names.to_vec())))
    }
}
