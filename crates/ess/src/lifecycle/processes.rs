//! Finds executors' processes on this machine and their drivers, and notes when they have ended.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use croupier_sys::ProcessId;
use futures_util::future::join_all;
use tokio::task::{JoinHandle, spawn_blocking};
use tracing::debug;

use super::Options;
use crate::driver;
use crate::registry::{Claimant, Ids, Life, Process, Registry, Stage};

/// Registrations within this time share one look at the machine's processes.
const SEARCH_PAUSE: Duration = Duration::from_millis(250);
/// Further drivers, and those that were not reached, are tried in the next round.
const MAX_DRIVERS_AT_ONCE: usize = 8;

/// Looks right after each registration, since an executor can be gone by the next round.
pub async fn find(registry: Arc<Registry>) {
    let mut locating = HashMap::<String, JoinHandle<()>>::new();
    loop {
        registry.arrivals.notified().await;
        let mut by_driver = HashMap::<_, Vec<_>>::new();
        for (ids, claimant) in spawn_blocking(Claimant::all).await.unwrap_or_default() {
            let known = note_process(&registry, &ids, claimant.process);
            if known.is_some_and(|known| known.id == claimant.process.id && lacks_driver(&known))
                && let Some(authority) = driver::authority(&claimant.driver_url)
            {
                let executors = by_driver.entry(authority.to_owned()).or_default();
                executors.push((ids, claimant.process.id));
            }
        }
        locating.retain(|_, task| !task.is_finished());
        for (authority, executors) in by_driver {
            if locating.len() < MAX_DRIVERS_AT_ONCE {
                locating.entry(authority).or_insert_with_key(|authority| {
                    tokio::spawn(note_driver(registry.clone(), authority.clone(), executors))
                });
            }
        }
        tokio::time::sleep(SEARCH_PAUSE).await;
    }
}

/// Looks once for the executors that were imported, or that the last process had no time to find.
pub async fn find_recovered(registry: Arc<Registry>) {
    let is_wanted = |life: &Life| {
        life.registered_at.is_none() && life.process.is_none() && life.stage == Stage::Running
    };
    let claimants = spawn_blocking(Claimant::all).await.unwrap_or_default();
    let checks = claimants
        .iter()
        .map(async |((app_id, exec_id), Claimant { process, .. })| {
            let executor = registry.executor(app_id, exec_id).ok();
            let executor = executor.filter(|executor| is_wanted(&executor.life()))?;
            // An executor makes its own directories, so one that started later is of another run.
            let made_at = executor.directories_made_at(&registry.disks).await?;
            registry.update((app_id, exec_id), &executor, |life| {
                let is_its = is_wanted(life) && process.id.had_started(made_at);
                if is_its {
                    life.process = Some(Box::new(*process));
                }
                is_its
            })
        });
    join_all(checks).await;
    registry.arrivals.notify_one();
}

fn lacks_driver(process: &Process) -> bool {
    process.is_standalone && process.driver_address.is_none()
}

/// Returns the executor's process, which may be another.
fn note_process(registry: &Registry, (app_id, exec_id): &Ids, process: Process) -> Option<Process> {
    let executor = registry.executor(app_id, exec_id).ok()?;
    let stored = registry.update((app_id, exec_id), &executor, |life| {
        // One that started later belongs to the next run under this id.
        let is_its = life.process.is_none()
            && life
                .registered_at
                .is_some_and(|at| process.id.had_started(at));
        if is_its {
            life.process = Some(Box::new(process));
        }
        is_its
    });
    if stored.is_some() {
        let number = process.id.number;
        debug!("executor {exec_id:?} of {app_id:?} is process {number}");
    }
    executor.life().process.map(|process| *process)
}

async fn note_driver(registry: Arc<Registry>, authority: String, executors: Vec<(Ids, ProcessId)>) {
    let Some(address) = driver::locate(&authority).await else {
        return debug!("cannot reach the driver at {authority:?}");
    };
    for ((app_id, exec_id), id) in executors {
        let note = |life: &mut Life| {
            let process = life.process.as_mut().filter(|process| process.id == id);
            (process.map(|process| process.driver_address = Some(address))).is_some()
        };
        if let Ok(executor) = registry.executor(&app_id, &exec_id)
            && (registry.update((&app_id, &exec_id), &executor, note)).is_some()
        {
            debug!("executor {exec_id:?} of {app_id:?} has its driver at {address}");
        }
    }
}

/// Also has [`find`] look again for the drivers that it lacks. Blocks.
pub fn note_endings(registry: &Registry, options: &Options) {
    for app_id in registry.application_ids() {
        for (exec_id, executor) in registry.executors(&app_id) {
            let life = executor.life();
            let Some(process) = life.process.filter(|_| life.stage == Stage::Running) else {
                continue;
            };
            if process.id.is_running() != Some(false) {
                if lacks_driver(&process) {
                    registry.arrivals.notify_one();
                }
                continue;
            }
            // As in Spark, where only a Worker cleans up after an executor.
            let stage = match process.is_standalone && options.cleans_up_after_executors {
                true => Stage::CleanedUp,
                false => Stage::Ended,
            };
            registry.update((&app_id, &exec_id), &executor, |now| {
                let is_same = now.registered_at == life.registered_at;
                if is_same {
                    now.stage = now.stage.max(stage);
                }
                is_same
            });
        }
    }
}
