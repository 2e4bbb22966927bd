//! The directories of removed applications and executors, remembered until they are deleted.
//!
//! Nothing else names them any more, so a restart or a disk that is away would leave them for ever.
//!
//! The records are a stored format. A key is `deletion/`, the directory, a zero byte, and the
//! application id if only its merged files are meant. A value is the version (1 byte), the number
//! of subdirectories (4), the mount mark (8), and when the deletion began, in seconds since 1970 (8).

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use bytes::{Buf, BufMut};
use croupier_base::budget::{Account, Lease, Pool};
use croupier_base::host::Background;
use croupier_disk::{Deletion, Dir, Disks, Tenant};
use croupier_state::{Batch, Store};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::backoff::Backoff;
use crate::blocks::MergedFiles;

const PREFIX: &[u8] = b"deletion/";
const VERSION: u8 = 1;
/// A disk that was replaced never proves that the directory is gone.
const GIVE_UP_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);
/// A job, its task, and its slots here and in the store.
const JOB_BYTES: usize = 900;

pub(crate) struct Deletions {
    store: Arc<Store>,
    tables: Account,
    runtime: Handle,
    /// By key. Held across each removal's commit, so that the store sees changes in the same order.
    jobs: Mutex<HashMap<Vec<u8>, Arc<Job>>>,
}

/// What to delete.
pub(crate) struct Target {
    pub(crate) dir: Dir,
    pub(crate) sub_dirs: u32,
    /// Of the mount that had the directory.
    pub(crate) mark: u64,
    /// Only the merged files of this application; `None` for all that is in the subdirectories.
    pub(crate) merges_of: Option<Arc<str>>,
}

/// Closed when a deletion has been tried once.
pub(crate) type FirstAttempt = oneshot::Receiver<()>;

enum Start {
    /// After the batch that has its record.
    After(oneshot::Receiver<()>),
    Resumed,
    Unstored,
}

struct Job {
    target: Target,
    /// Since the epoch.
    began: Duration,
    is_stored: bool,
    is_cancelled: AtomicBool,
    _lease: Lease,
}

impl Deletions {
    /// Resumes what the last process left undone.
    pub(crate) fn recover(
        disks: &Disks,
        store: Arc<Store>,
        tables: &Arc<Pool>,
        background: &Background,
    ) -> Arc<Self> {
        let deletions = Arc::new(Self {
            store,
            tables: tables.account(),
            runtime: background.handle().clone(),
            jobs: Mutex::default(),
        });
        deletions
            .store
            .scan(PREFIX, |key, value| match parse(key, value, disks) {
                Some((target, began)) => {
                    deletions.add(
                        &mut deletions.jobs.lock(),
                        key.to_owned(),
                        target,
                        began,
                        Start::Resumed,
                    );
                }
                None => tracing::warn!("skipping a stored deletion outside the local directories"),
            });
        deletions
    }

    /// Records the deletion in the `batch` that forgets the files, and begins once that is durable.
    /// So no crash leaves a registration whose files are partly gone.
    pub(crate) fn start(
        self: &Arc<Self>,
        target: Target,
        is_stored: bool,
        batch: &mut Batch,
    ) -> FirstAttempt {
        let (key, began) = (key(&target.dir, target.merges_of.as_deref()), now());
        let start = if is_stored {
            batch.put(&key, &value(&target, began));
            Start::After(batch.applied())
        } else {
            Start::Unstored
        };
        self.add(&mut self.jobs.lock(), key, target, began, start)
    }

    /// Spares directories that an application has registered again.
    pub(crate) fn cancel(&self, app_id: &str, dirs: &[Dir]) {
        let mut jobs = self.jobs.lock();
        for dir in dirs {
            self.forget(&mut jobs, &key(dir, None));
            self.forget(&mut jobs, &key(dir, Some(app_id)));
        }
    }

    fn add(
        self: &Arc<Self>,
        jobs: &mut HashMap<Vec<u8>, Arc<Job>>,
        key: Vec<u8>,
        target: Target,
        began: Duration,
        start: Start,
    ) -> FirstAttempt {
        // It takes the place of a registration, and holds new ones back if deletions pile up.
        let mut lease = self.tables.empty_lease();
        lease.settle(JOB_BYTES + 4 * key.len());
        let job = Arc::new(Job {
            target,
            began,
            is_stored: !matches!(start, Start::Unstored),
            is_cancelled: false.into(),
            _lease: lease,
        });
        if let Some(earlier) = jobs.insert(key.clone(), job.clone()) {
            earlier.is_cancelled.store(true, SeqCst);
        }
        let (trying, first_attempt) = oneshot::channel();
        self.runtime
            .spawn(self.clone().run(key, job, start, trying));
        first_attempt
    }

    async fn run(
        self: Arc<Self>,
        key: Vec<u8>,
        job: Arc<Job>,
        start: Start,
        trying: oneshot::Sender<()>,
    ) {
        if let Start::After(applied) = start {
            let _ = applied.await;
            if self.store.commit(Batch::default()).await.is_err() {
                // The store is closing, and what it holds decides at the next start.
                return;
            }
        }
        let (mut trying, mut backoff) = (Some(trying), Backoff::default());
        while !job.is_cancelled.load(SeqCst) && !job.clone().attempt().await {
            if now().saturating_sub(job.began) >= GIVE_UP_AFTER {
                tracing::warn!("giving up the deletion of {:?}", job.target.dir.spelling());
                break;
            }
            trying.take();
            backoff.pause().await;
        }
        let mut jobs = self.jobs.lock();
        if !job.is_cancelled.load(SeqCst) {
            self.forget(&mut jobs, &key);
        }
    }

    fn forget(&self, jobs: &mut HashMap<Vec<u8>, Arc<Job>>, key: &[u8]) {
        let Some(job) = jobs.remove(key) else { return };
        job.is_cancelled.store(true, SeqCst);
        if job.is_stored {
            let mut batch = Batch::default();
            batch.remove(key);
            drop(self.store.commit(batch));
        }
    }
}

impl Job {
    /// Says whether nothing is left to do.
    async fn attempt(self: Arc<Self>) -> bool {
        let (Target { dir, sub_dirs, .. }, job) = (&self.target, self.clone());
        let asked = dir.clone();
        let answer = dir.disk().run(Tenant::DELETION, move |io| asked.exists(io));
        match answer.await.flatten() {
            Ok((true, _)) if !self.is_cancelled.load(SeqCst) => {}
            Ok((_, mount)) => return mount.is(self.target.mark),
            // A link is never followed.
            Err(error) => return error.kind() == ErrorKind::NotADirectory,
        }
        let is_unwanted = move |name: &str| {
            let merges_of = job.target.merges_of.as_ref();
            !job.is_cancelled.load(SeqCst)
                && merges_of.is_none_or(|app_id| MergedFiles::parse(app_id, name).is_some())
        };
        let deletion = Deletion::default();
        deletion.start(dir, *sub_dirs, true, Arc::new(is_unwanted));
        deletion.finished().await
    }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn key(dir: &Dir, merges_of: Option<&str>) -> Vec<u8> {
    let (path, app_id) = (dir.spelling(), merges_of.unwrap_or_default());
    [
        PREFIX,
        path.as_os_str().as_encoded_bytes(),
        b"\0",
        app_id.as_bytes(),
    ]
    .concat()
}

fn value(target: &Target, began: Duration) -> Vec<u8> {
    let mut value = vec![VERSION];
    value.put_u32_le(target.sub_dirs);
    value.put_u64_le(target.mark);
    value.put_u64_le(began.as_secs());
    value
}

fn parse(key: &[u8], mut value: &[u8], disks: &Disks) -> Option<(Target, Duration)> {
    let key = str::from_utf8(key.strip_prefix(PREFIX)?).ok()?;
    let (path, app_id) = key.split_once('\0')?;
    value.try_get_u8().ok().filter(|&found| found == VERSION)?;
    let target = Target {
        dir: disks.locate(Path::new(path))?,
        sub_dirs: value.try_get_u32_le().ok()?,
        mark: value.try_get_u64_le().ok()?,
        merges_of: (!app_id.is_empty()).then(|| app_id.into()),
    };
    Some((target, Duration::from_secs(value.try_get_u64_le().ok()?)))
}
