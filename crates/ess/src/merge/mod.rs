//! Push-based shuffle: merges pushed blocks into files of Spark's format.
//!
//! The maps that finalize reports are exactly those that can be read back. Anything that goes wrong
//! before that loses merges, which reducers make up for from the original blocks.

mod attempt;
mod file;
mod finalize;
mod ledger;
mod partition;
mod push;
mod reads;
mod record;
mod recovery;
mod shared;
mod verification;
mod writes;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use croupier_base::budget::Lease;
use croupier_base::metrics::Metric;
use croupier_disk::Dir;
use croupier_state::{Batch, Commit};
use parking_lot::RwLock;

use self::attempt::Attempt;
pub(crate) use self::push::{Input, Progress, Push};
pub(crate) use self::shared::{DECLARATIONS, Shared};
use crate::Error;
use crate::blocks::Files;
use crate::protocol::layout::{self, MergeDirectories};
use crate::protocol::{ExecutorInfo, FinalizeShuffleMerge, MergeStatuses, RemoveShuffleMerge};
use crate::registry::{FirstAttempt, HashedDirs, Target};

/// The merged files' names hold the application's id, three numbers and a suffix.
const MAX_APP_ID_BYTES: usize = 190;

pub(crate) struct Merges {
    shared: Arc<Shared>,
    /// The latest attempt of each application that pushes.
    attempts: RwLock<HashMap<String, Arc<Attempt>>>,
}

/// The merge directories that a registration names.
pub(crate) struct Offer {
    spelled: MergeDirectories,
    sub_dirs: i32,
    dirs: HashedDirs,
}

impl Offer {
    pub(crate) fn dirs(&self) -> &[Dir] {
        self.dirs.all()
    }

    /// All attempts of one run have their merge directories in the same places.
    fn is_beside(&self, attempt: &Attempt) -> bool {
        let mut parents = attempt.paths.iter().map(|path| Path::new(path).parent());
        parents.any(|old| {
            self.spelled
                .paths
                .iter()
                .any(|new| Path::new(new).parent() == old)
        })
    }
}

impl Merges {
    /// `None` if the executor does not push.
    pub(crate) fn offer(&self, info: &ExecutorInfo) -> Result<Option<Offer>, Error> {
        let Some(spelled) = layout::merge_directories(info)? else {
            return Ok(None);
        };
        let sub_dirs = info.sub_dirs_per_local_dir;
        let dirs = HashedDirs::locate(&self.shared.disks, &spelled.paths, sub_dirs)?;
        Ok(Some(Offer {
            spelled,
            sub_dirs,
            dirs,
        }))
    }

    /// The first executor of an attempt decides its directories, and ends any earlier attempt,
    /// and any earlier run under the same id that had its directories elsewhere.
    pub(crate) fn accept(&self, app_id: &str, offer: Offer, is_stored: bool, batch: &mut Batch) {
        let fits_a_name = app_id.len() <= MAX_APP_ID_BYTES && !app_id.contains('/');
        if !self.shared.is_on || !fits_a_name {
            return;
        }
        let mut attempts = self.attempts.write();
        if let Some(earlier) = attempts.get(app_id) {
            if earlier.id >= offer.spelled.attempt_id && offer.is_beside(earlier) {
                return;
            }
            let is_reused = |path| offer.spelled.paths.iter().any(|new| new == path);
            self.end(earlier, !earlier.paths.iter().any(is_reused), batch);
        }
        let value = record::attempt_value(&offer.spelled, offer.sub_dirs);
        batch.put(&record::application_key(app_id), &value);
        attempts.insert(
            app_id.to_owned(),
            attempt(&self.shared, app_id, offer, is_stored),
        );
    }

    /// Another executor has registered under the id of this one. An attempt uses each id once, so
    /// the blocks that were pushed so far may be another run's.
    ///
    /// Finalized merges stay closed. The new run is refused them, and reads the original blocks.
    pub(crate) fn note_replaced(&self, app_id: &str, executor: &ExecutorInfo) {
        if let Ok(Some(spelled)) = layout::merge_directories(executor)
            && let Ok(attempt) = self.exact_attempt(app_id, spelled.attempt_id)
        {
            attempt.restart_open_merges();
        }
    }

    /// Takes over an attempt from Spark's service, with the shuffle and merge ids it finalized.
    pub(crate) fn adopt(
        &self,
        app_id: &str,
        spelled: MergeDirectories,
        sub_dirs: i32,
        finalized: &[(i32, i32)],
    ) -> Result<Commit, Error> {
        let dirs = HashedDirs::locate(&self.shared.disks, &spelled.paths, sub_dirs)?;
        let (attempt_id, mut batch) = (spelled.attempt_id, Batch::default());
        self.accept(
            app_id,
            Offer {
                spelled,
                sub_dirs,
                dirs,
            },
            true,
            &mut batch,
        );
        let attempt = self.exact_attempt(app_id, attempt_id)?;
        for &(shuffle_id, merge_id) in finalized {
            attempt.adopt(shuffle_id, merge_id, &mut batch);
        }
        Ok(self.shared.store.commit(batch))
    }

    /// Where an application's merged files are.
    pub(crate) fn dirs_of(&self, app_id: &str) -> Vec<Dir> {
        let attempts = self.attempts.read();
        (attempts.get(app_id)).map_or_else(Vec::new, |attempt| attempt.files.dirs.all().to_vec())
    }

    /// Forgets an application. With `clean_up` its merged files go too.
    pub(crate) fn forget(
        &self,
        app_id: &str,
        clean_up: bool,
        batch: &mut Batch,
    ) -> Vec<FirstAttempt> {
        let attempt = self.attempts.write().remove(app_id);
        attempt.map_or_else(Vec::new, |attempt| self.end(&attempt, clean_up, batch))
    }

    pub(crate) fn finalize(
        &self,
        request: &FinalizeShuffleMerge,
        lease: Lease,
    ) -> Result<impl Future<Output = Result<(MergeStatuses, Lease), Error>> + use<>, Error> {
        let attempt = self.exact_attempt(&request.app_id, request.attempt_id)?;
        attempt.finalize(request.shuffle_id, request.shuffle_merge_id, lease)
    }

    /// Takes effect at once. As in Spark, a stale request is no error.
    pub(crate) fn remove(&self, request: &RemoveShuffleMerge) -> Result<Option<Commit>, Error> {
        let attempt = self.exact_attempt(&request.app_id, request.attempt_id)?;
        Ok(attempt.remove(request.shuffle_id, request.shuffle_merge_id))
    }

    /// Leaves the files of open merges to another process. Blocks while writes are under way.
    pub(crate) fn stop_writing(&self) {
        self.shared.stop_writing();
    }

    pub(crate) fn metrics(&self) -> Vec<Metric> {
        self.shared.metrics()
    }

    fn end(&self, attempt: &Attempt, clean_up: bool, batch: &mut Batch) -> Vec<FirstAttempt> {
        attempt.end();
        let Files { app_id, dirs, .. } = &*attempt.files;
        let prefix = record::application_key(app_id);
        self.shared.store.scan(&prefix, |key, _| batch.remove(key));
        let delete = |dir: &Dir| {
            let target = Target {
                dir: dir.clone(),
                sub_dirs: dirs.sub_dirs(),
                mark: dir.mount_mark(),
                merges_of: Some(app_id.clone()),
            };
            self.shared
                .deletions
                .start(target, attempt.is_stored, batch)
        };
        dirs.all().iter().filter(|_| clean_up).map(delete).collect()
    }

    fn attempt(&self, app_id: &str) -> Result<Arc<Attempt>, Error> {
        if !self.shared.is_on {
            return Err(Error::Unsupported("push-based shuffle is off".to_owned()));
        }
        self.attempts.read().get(app_id).cloned().ok_or_else(|| {
            Error::BadArgument(format!(
                "application {app_id} is not registered or NM was restarted."
            ))
        })
    }

    fn exact_attempt(&self, app_id: &str, attempt_id: i32) -> Result<Arc<Attempt>, Error> {
        match self.attempt(app_id)? {
            attempt if attempt.id == attempt_id => Ok(attempt),
            attempt => Err(Error::BadArgument(format!(
                "attempt {attempt_id} of {app_id} is not the registered one, which is {}",
                attempt.id
            ))),
        }
    }
}

fn attempt(shared: &Arc<Shared>, app_id: &str, offer: Offer, is_stored: bool) -> Arc<Attempt> {
    let files = Files::new(app_id, Arc::new(offer.dirs), &shared.indexes);
    let MergeDirectories { attempt_id, paths } = offer.spelled;
    Attempt::new(shared, attempt_id, paths, files, is_stored)
}
