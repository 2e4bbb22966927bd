//! Which executors exist and where their files are. Executors register only once, so this is the
//! state that must survive.

mod claims;
mod deletions;
mod dirs;
mod endings;
mod executor;
mod process;
mod record;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use croupier_base::budget::{Lease, Pool};
use croupier_base::metrics::Counter;
use croupier_disk::{Dir, Disks, Tenant};
use croupier_state::{Batch, Commit, Store};
use parking_lot::RwLock;
use tokio::sync::Notify;

use self::claims::Claims;
pub(crate) use self::deletions::{Deletions, FirstAttempt, Target};
pub(crate) use self::dirs::{HashedDirs, Place};
pub(crate) use self::executor::{Executor, Life, Stage};
pub(crate) use self::process::{Claimant, Ids, Process};
pub use self::record::stored_registration;
use crate::Error;
use crate::protocol::{ExecutorInfo, RegisterExecutor};

/// Allocations and table slots of a registration, here and in the store.
const EXECUTOR_OVERHEAD: usize = 440;
const APPLICATION_OVERHEAD: usize = 400;
/// Directories are not checked while their disk has this many jobs waiting.
const MAX_QUEUED_FOR_CHECK: usize = 1024;

pub(crate) struct Registry {
    pub(crate) disks: Arc<Disks>,
    /// Told of each registration, and whenever else processes are to be looked for.
    pub(crate) arrivals: Notify,
    deletions: Arc<Deletions>,
    store: Arc<Store>,
    tables: Arc<Pool>,
    confine_to_appcache: bool,
    /// Held across each commit, so that the store sees changes in the same order.
    state: RwLock<State>,
    pub(crate) executor_count: Counter,
}

#[derive(Default)]
struct State {
    applications: HashMap<String, Application>,
    /// Built when an authenticated application first registers.
    claims: Option<Claims>,
}

struct Application {
    executors: HashMap<Box<str>, Arc<Executor>>,
    is_stored: bool,
    lease: Lease,
}

/// What the handler has worked out about a registration.
pub(crate) struct Registration {
    pub(crate) message: RegisterExecutor,
    /// Its directories and merge directories; none if a substitute resolver has its files.
    pub(crate) dirs: Vec<Dir>,
    pub(crate) is_restricted: bool,
}

impl Registry {
    pub(crate) fn recover(
        disks: Arc<Disks>,
        deletions: Arc<Deletions>,
        store: Arc<Store>,
        tables: Arc<Pool>,
        confine_to_appcache: bool,
    ) -> Self {
        let mut state = State::default();
        let executor_count = Counter::default();
        store.scan(record::PREFIX, |key, value| {
            let Some((message, marks, life)) = record::parse(key, value) else {
                return tracing::warn!("skipping a stored registration that cannot be read");
            };
            let application = state.application(&message.app_id, &tables);
            // What was acknowledged is kept, even if the budget has shrunk since.
            let mut lease = application.lease.account().empty_lease();
            lease.settle(cost(key, value));
            let executor = Executor::new(
                message.info,
                application.any_executor(),
                &marks,
                life,
                lease,
            );
            // An application's executors run as one user.
            if application.executors.is_empty()
                && let Ok(dirs) = executor.locate(&disks)
            {
                check_access(&executor, dirs.all());
            }
            application
                .executors
                .insert(message.exec_id.into(), executor);
            executor_count.add(1);
        });
        Self {
            disks,
            arrivals: Notify::new(),
            deletions,
            store,
            tables,
            confine_to_appcache,
            state: state.into(),
            executor_count,
        }
    }

    /// Takes effect at once; the commit says when it is durable. `also` adds to the same
    /// commit, and is told whether the application is stored, and which registration is replaced.
    pub(crate) fn register(
        &self,
        Registration {
            message,
            dirs,
            is_restricted,
        }: Registration,
        also: impl FnOnce(&mut Batch, bool, Option<&ExecutorInfo>),
    ) -> Result<Commit, Error> {
        let RegisterExecutor {
            app_id,
            exec_id,
            info,
        } = message;
        if self.confine_to_appcache
            && !dirs
                .iter()
                .all(|dir| is_in_appcache(dir.relative(), &app_id))
        {
            let rule =
                format!("{app_id} may register only directories under its own appcache/{app_id}/");
            return Err(Error::Security(rule));
        }
        let marks: Vec<u64> = dirs
            .iter()
            .take(info.local_dirs.len())
            .map(Dir::mount_mark)
            .collect();
        let life = Life {
            registered_at: Some(Instant::now()),
            ..Life::default()
        };
        let (key, value) = (
            record::key(&app_id, &exec_id),
            record::value(&info, &marks, &life),
        );

        let mut state = self.state.write();
        if is_restricted {
            self.keep_apart(&mut state, &app_id, &dirs)?;
        }
        let claim_bytes = if state.claims.is_some() {
            value.len() + 160 * dirs.len()
        } else {
            0
        };
        let application = state.application(&app_id, &self.tables);
        let account = application.lease.account().clone();
        let previous = application.executors.get(&*exec_id).cloned();
        let is_stored = application.is_stored;
        let replaced = previous.as_ref().filter(|previous| previous.info() != info);
        let mut batch = Batch::default();
        if let (Some(repeated), None) = (&previous, replaced) {
            *repeated.life.lock() = life;
            repeated.needs_review.store(true, Relaxed);
        } else {
            let Some(lease) = account.try_reserve(cost(&key, &value) + claim_bytes) else {
                if application.executors.is_empty() && is_stored {
                    state.applications.remove(&app_id);
                }
                return Err(Error::Io(std::io::Error::other(
                    "there is no room for more registrations (croupier.memory.limit)",
                )));
            };
            let executor = Executor::new(info, application.any_executor(), &marks, life, lease);
            application
                .executors
                .insert(exec_id.into(), executor.clone());
            self.executor_count.add(previous.is_none().into());
            if let Some(old) = replaced {
                self.leave_directories(&mut state.claims, &app_id, old);
                // Nothing can name its files from now on.
                if old.life().stage == Stage::CleanedUp {
                    self.delete_files(old, &dirs, is_stored, &mut batch);
                }
            }
            if let Some(claims) = &mut state.claims {
                self.claims_of(&executor)
                    .for_each(|path| claims.add(&app_id, path));
            }
            check_access(&executor, &dirs[..marks.len()]);
        }
        self.deletions.cancel(&app_id, &dirs);
        self.arrivals.notify_one();
        batch.put(&key, &value);
        also(
            &mut batch,
            is_stored,
            replaced.map(|old| old.info()).as_ref(),
        );
        Ok(self
            .store
            .commit(if is_stored { batch } else { Batch::default() }))
    }

    fn keep_apart(&self, state: &mut State, app_id: &str, dirs: &[Dir]) -> Result<(), Error> {
        let claims = state.claims.get_or_insert_with(|| {
            let mut claims = Claims::default();
            for (owner, application) in &state.applications {
                let paths = application
                    .executors
                    .values()
                    .flat_map(|executor| self.claims_of(executor));
                paths.for_each(|path| claims.add(owner, path));
            }
            claims
        });
        if let Some(rival) = dirs
            .iter()
            .find_map(|dir| claims.rival(app_id, &dir.spelling()))
        {
            return crate::Caller::application(app_id).may_use(rival);
        }
        if dirs.iter().any(|dir| dir.relative().as_os_str().is_empty()) {
            let rule = "a whole local directory of the service cannot be registered";
            return Err(Error::Security(rule.to_owned()));
        }
        Ok(())
    }

    fn leave_directories(&self, claims: &mut Option<Claims>, app_id: &str, executor: &Executor) {
        self.dirs_of(executor).iter().for_each(Dir::forget_denials);
        if let Some(claims) = claims {
            self.claims_of(executor)
                .for_each(|path| claims.remove(app_id, &path));
        }
    }

    fn claims_of(&self, executor: &Executor) -> impl Iterator<Item = PathBuf> {
        self.dirs_of(executor).into_iter().map(|dir| dir.spelling())
    }

    /// Its own and its merge directories.
    fn dirs_of(&self, executor: &Executor) -> Vec<Dir> {
        let merge_dirs = crate::protocol::layout::merge_directories(&executor.info())
            .ok()
            .flatten();
        let paths = executor.local_dirs.iter();
        let paths = paths.chain(merge_dirs.iter().flat_map(|merge| merge.paths.iter()));
        let dirs = paths.filter_map(|path| self.disks.locate(Path::new(path)));
        dirs.collect()
    }

    /// Keeps the application's later registrations out of the store.
    pub(crate) fn keep_in_memory_only(&self, app_id: &str) {
        self.state
            .write()
            .application(app_id, &self.tables)
            .is_stored = false;
    }

    pub(crate) fn executor(&self, app_id: &str, exec_id: &str) -> Result<Arc<Executor>, Error> {
        let state = self.state.read();
        let executor = state
            .applications
            .get(app_id)
            .and_then(|known| known.executors.get(exec_id));
        executor
            .cloned()
            .ok_or_else(|| not_registered(app_id, exec_id))
    }

    pub(crate) fn application_ids(&self) -> Vec<String> {
        self.state.read().applications.keys().cloned().collect()
    }

    pub(crate) fn executors(&self, app_id: &str) -> Vec<(String, Arc<Executor>)> {
        let state = self.state.read();
        let executors = state
            .applications
            .get(app_id)
            .into_iter()
            .flat_map(|known| &known.executors);
        executors
            .map(|(id, executor)| (id.to_string(), executor.clone()))
            .collect()
    }

    pub(crate) fn executor_count_of(&self, app_id: &str) -> usize {
        let applications = &self.state.read().applications;
        applications
            .get(app_id)
            .map_or(0, |known| known.executors.len())
    }
}

impl Application {
    fn any_executor(&self) -> Option<&Executor> {
        self.executors.values().next().map(Arc::as_ref)
    }
}

impl State {
    fn application(&mut self, app_id: &str, tables: &Arc<Pool>) -> &mut Application {
        self.applications
            .entry(app_id.to_owned())
            .or_insert_with(|| {
                let mut lease = tables.account().empty_lease();
                lease.settle(APPLICATION_OVERHEAD + app_id.len());
                Application {
                    executors: HashMap::new(),
                    is_stored: true,
                    lease,
                }
            })
    }
}

pub(crate) fn not_registered(app_id: &str, exec_id: &str) -> Error {
    Error::BadArgument(format!(
        "Executor is not registered (appId={app_id}, execId={exec_id})"
    ))
}

/// Nobody waits for it: a registration must not depend on a disk.
fn check_access(executor: &Arc<Executor>, dirs: &[Dir]) {
    for dir in dirs
        .iter()
        .filter(|dir| dir.disk().queued() < MAX_QUEUED_FOR_CHECK)
    {
        let (executor, checked) = (Arc::downgrade(executor), dir.clone());
        dir.disk().spawn(Tenant::UPKEEP, move |io| {
            checked.check_access(io);
            if executor
                .upgrade()
                .is_none_or(|executor| executor.is_removed())
            {
                checked.forget_denials();
            }
        });
    }
}

/// The store keeps the record in memory too.
fn cost(key: &[u8], value: &[u8]) -> usize {
    EXECUTOR_OVERHEAD + key.len() + 2 * value.len()
}

fn is_in_appcache(relative: &Path, app_id: &str) -> bool {
    appcache_of(relative).is_some_and(|(_, owner)| owner == app_id)
}

/// The user and the application for whom YARN has made a directory.
pub(crate) fn appcache_of(relative: &Path) -> Option<(&str, &str)> {
    let mut names = relative.iter().map(|name| name.to_str());
    match std::array::from_fn(|_| names.next().flatten()) {
        [
            Some("usercache"),
            Some(user),
            Some("appcache"),
            Some(app_id),
            Some(_),
        ] => Some((user, app_id)),
        _ => None,
    }
}
