//! Keeps two standalone runs under one application id apart.
//!
//! Every run names its files alike, so to replace an executor of a run that goes on would give its
//! reducers the newcomer's rows. YARN is exempt: there it is a new attempt that repeats ids.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use croupier_disk::Tenant;
use tokio::time::timeout;

use crate::Error;
use crate::driver::{self, Answer};
use crate::protocol::{Names, RegisterExecutor};
use crate::registry::{Claimant, Executor, Process, Registry, Stage};
use crate::service::Service;

/// Starts the name of the directory that a Worker makes for an application's id.
const APPLICATION_DIR: &str = "executor-";
/// For the driver, and again for the disks. Spark waits 5 s, of which the state may take 3.
const PATIENCE: Duration = Duration::from_millis(750);

/// What this machine's processes say about an executor that is to be replaced.
#[derive(Default)]
struct Sighting {
    has_ended: bool,
    /// Whether any executor of its run is running.
    run_goes_on: bool,
    /// Then the newcomer is of the same run, or its driver has taken the address of one that ended.
    has_same_driver: bool,
}

impl Service {
    pub(super) async fn check_earlier_run(&self, message: &RegisterExecutor) -> Result<(), Error> {
        let ids @ (app_id, exec_id) = (&*message.app_id, &*message.exec_id);
        let previous = self.registry.executor(app_id, exec_id).ok();
        let Some(previous) = previous.filter(|old| old.local_dirs != message.info.local_dirs)
        else {
            return Ok(());
        };
        let process = previous.life().process.filter(|old| old.is_standalone);
        let seen = match &process {
            Some(process) => self.look_for(ids, **process).await?,
            None if application_dirs(&previous.local_dirs).next().is_none() => return Ok(()),
            None => Sighting::default(),
        };
        let (old, new) = (&previous.local_dirs, &message.info.local_dirs);
        let may_replace = if seen.has_ended && seen.has_same_driver {
            true
        } else if seen.run_goes_on || share_application_dir(old, new) {
            false
        } else {
            let (registry, tenant) = (self.registry.clone(), Tenant::named(app_id));
            let asked = run_has_ended(registry, tenant, previous.clone(), share_worker(old, new));
            (self.background.handle().spawn(asked).await).map_err(Error::busy)?
        };
        if !may_replace {
            return Err(Error::BadArgument(format!(
                "another run with the id {app_id} has not ended on this host, and its executor \
                 {exec_id} is registered: give each run an id of its own"
            )));
        }
        self.registry.update(ids, &previous, |life| {
            if seen.has_ended {
                life.stage = Stage::CleanedUp;
            }
            seen.has_ended
        });
        Ok(())
    }

    async fn look_for(&self, ids: (&str, &str), earlier: Process) -> Result<Sighting, Error> {
        let executors = self.registry.executors(ids.0).into_iter();
        let processes = executors.filter_map(|(_, executor)| Some(*executor.life().process?));
        let run = Vec::from_iter(processes.filter(|other| other.driver == earlier.driver));
        let ids = (ids.0.to_owned(), ids.1.to_owned());
        let asked = self.background.handle().spawn_blocking(move || Sighting {
            has_ended: earlier.id.is_running() == Some(false),
            run_goes_on: run.iter().any(|one| one.id.is_running() == Some(true)),
            has_same_driver: (Claimant::all().into_iter())
                .any(|(claimed, new)| claimed == ids && new.process.driver == earlier.driver),
        });
        asked.await.map_err(Error::busy)
    }
}

/// True only with proof: from its driver if that answers, or else from its own Worker, since one
/// that has restarted, or a second one, knows nothing of the run.
async fn run_has_ended(
    registry: Arc<Registry>,
    tenant: Tenant,
    earlier: Arc<Executor>,
    has_same_worker: bool,
) -> bool {
    let answer = match earlier.life().process.and_then(|old| old.driver_address) {
        Some(address) => driver::ask(address, PATIENCE).await,
        None => Answer::Silent,
    };
    match answer {
        Answer::Listening => false,
        Answer::Refusing => true,
        Answer::Silent if has_same_worker => true,
        Answer::Silent => {
            let are_gone = earlier.directories_are_gone(&registry.disks, tenant);
            timeout(PATIENCE, are_gone).await == Ok(true)
        }
    }
}

/// A Worker gives an id a new directory once it has seen the application end, and not before.
fn share_application_dir(one: &Names, other: &Names) -> bool {
    application_dirs(one).any(|dir| application_dirs(other).any(|same| same == dir))
}

/// Each Worker's process makes those in a directory of its own.
fn share_worker(one: &Names, other: &Names) -> bool {
    application_dirs(one).any(|dir| application_dirs(other).any(|new| new.parent() == dir.parent()))
}

fn application_dirs(local_dirs: &Names) -> impl Iterator<Item = &Path> {
    let parents = local_dirs.iter().filter_map(|dir| Path::new(dir).parent());
    parents.filter(|parent| {
        let name = parent.file_name().and_then(|name| name.to_str());
        name.is_some_and(|name| name.starts_with(APPLICATION_DIR))
    })
}
