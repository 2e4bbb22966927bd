//! Removes the applications that a killed Worker has left, once their drivers no longer listen.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use croupier_base::metrics::Counter;
use futures_util::{StreamExt, stream};
use tokio::task::spawn_blocking;
use tracing::{debug, info, warn};

use super::{Applications, Counters, Options, Watcher};
use crate::driver::{self, Answer};
use crate::registry::{Registry, Stage};

/// The rounds in a row that must meet a refusal, since a proxy that restarts refuses too.
const REFUSALS: u32 = 3;
const MAX_APPLICATIONS_AT_ONCE: usize = 8;

pub struct DriverWatcher {
    registry: Arc<Registry>,
    delete_files: bool,
    /// The applications that met only refusals in the last round.
    refused: HashMap<String, Refusals>,
    removed: Counter,
}

struct Refusals {
    since: Instant,
    rounds: u32,
}

impl DriverWatcher {
    pub fn new(options: &Options, counters: &Counters, registry: Arc<Registry>) -> Self {
        Self {
            registry,
            delete_files: options.delete_files,
            refused: HashMap::new(),
            removed: counters.without_driver.clone(),
        }
    }
}

impl Watcher for DriverWatcher {
    async fn round(&mut self, applications: &impl Applications) {
        let (since, registry) = (Instant::now(), self.registry.clone());
        let orphans = spawn_blocking(move || {
            let with_drivers = |app_id: String| Some((orphan_drivers(&registry, &app_id)?, app_id));
            Vec::from_iter((registry.application_ids().into_iter()).filter_map(with_drivers))
        });
        let mut answers = stream::iter(orphans.await.unwrap_or_default())
            .map(|(drivers, app_id)| if_all_refuse(app_id, drivers))
            .buffer_unordered(MAX_APPLICATIONS_AT_ONCE);
        let mut earlier = std::mem::take(&mut self.refused);
        while let Some(answer) = answers.next().await {
            let Some(app_id) = answer else { continue };
            let mut refusals = (earlier.remove(&app_id)).unwrap_or(Refusals { since, rounds: 0 });
            refusals.rounds += 1;
            if refusals.rounds < REFUSALS {
                self.refused.insert(app_id, refusals);
                continue;
            }
            let removal =
                applications.remove_application(&app_id, self.delete_files, refusals.since);
            match removal.await {
                Ok(false) => {}
                Ok(true) => {
                    self.removed.add(1);
                    info!("application {app_id:?} has ended: its Worker and its driver are gone");
                }
                Err(error) => warn!("cannot remove application {app_id:?}: {error}"),
            }
        }
    }
}

/// The drivers of an application whose executors here have all ended, and which some Worker will
/// never clean up after. Runs that share its id have one each. Blocks.
fn orphan_drivers(registry: &Registry, app_id: &str) -> Option<HashSet<SocketAddr>> {
    let (mut drivers, mut workers) = (HashSet::new(), HashSet::new());
    for (_, executor) in registry.executors(app_id) {
        let life = executor.life();
        let process = life.process.filter(|_| life.stage != Stage::Running)?;
        drivers.insert(process.driver_address?);
        workers.insert(process.worker);
    }
    let mut workers = workers.into_iter();
    let is_orphan = workers.any(|worker| worker.is_none_or(|id| id.is_running() == Some(false)));
    is_orphan.then_some(drivers)
}

async fn if_all_refuse(app_id: String, drivers: HashSet<SocketAddr>) -> Option<String> {
    for address in drivers {
        let answer = driver::ask(address, driver::PATIENCE).await;
        if answer != Answer::Refusing {
            debug!("application {app_id:?} may go on: its driver at {address} is {answer:?}");
            return None;
        }
    }
    Some(app_id)
}
