//! The run of one seed: jobs under faults, then a calm in which the cluster must set itself right.

use std::io;
use std::path::Path;
use std::sync::{Arc, Once};

use croupier_base::planted::Bug;
use tracing::info;

use crate::Violation;
use crate::cluster::Cluster;
use crate::history::{self, Millis, Outcome};
use crate::scenario::{HEARTBEAT_TIMEOUT, Scenario, Storage};

const CHECK_INTERVAL: Millis = 200;
/// Jobs that were under way have given up by then, and a new one has succeeded.
const JOBS_END_WITHIN: Millis = 120_000;
/// A late request can revive an application, and masters without state first adopt its shuffles.
const DELETED_WITHIN: Millis = 3 * HEARTBEAT_TIMEOUT;
const REJOINED_WITHIN: Millis = 15_000;

/// Runs a seed on a thread of its own, whose clock, network and random numbers are then new.
pub fn run(seed: u64, bug: Option<Bug>) -> io::Result<Outcome> {
    report_panics();
    let in_memory = tempfile::Builder::new()
        .prefix("croupier-sim")
        .tempdir_in("/dev/shm");
    let root = in_memory.or_else(|_| tempfile::tempdir())?;
    std::thread::scope(|scope| {
        let trial = scope.spawn(|| {
            fastrand::seed(seed);
            bug.inspect(|bug| bug.plant());
            simulate(Scenario::new(seed), root.path())
        });
        let panicked = |_| io::Error::other("the simulation itself has panicked");
        trial.join().map_err(panicked)?
    })
}

/// Runtimes and disks catch panics, and none may pass unnoticed.
fn report_panics() {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| match history::running() {
            Some(host) => history::fail(Violation::Crash(format!("{host} {panic}"))),
            None => print(panic),
        }));
    });
}

fn simulate(scenario: Scenario, root: &Path) -> io::Result<Outcome> {
    info!("{scenario:?}");
    let scenario = Arc::new(scenario);
    let mut cluster = Cluster::new(scenario.clone(), root)?;
    for fault in &scenario.faults {
        watch(&mut cluster, fault.at, |_| Ok(false))?;
        if history::has_failed() {
            break;
        }
        fault.inject(&mut cluster)?;
    }
    let are_done = |cluster: &Cluster| Ok(cluster.clients.iter().all(|it| it.service.is_done()));
    if !watch(
        &mut cluster,
        scenario.faults_end + JOBS_END_WITHIN,
        are_done,
    )? {
        history::fail(Violation::NoRecovery("a job never ends".to_owned()));
    }
    let is_clean = |cluster: &Cluster| Ok(leftover(cluster)?.is_none());
    watch(&mut cluster, history::now() + DELETED_WITHIN, is_clean)?;
    if let Some(leftover) = leftover(&cluster)? {
        history::fail(Violation::Leak(leftover));
    }
    let is_whole = |cluster: &Cluster| Ok(cluster.group_obstacle().is_none());
    watch(&mut cluster, history::now() + REJOINED_WITHIN, is_whole)?;
    if let Some(obstacle) = cluster.group_obstacle() {
        history::fail(Violation::NoRecovery(obstacle));
    }
    Ok(history::outcome())
}

/// Runs the cluster until `is_over` holds, which it returns, and no longer than until `end`.
fn watch(
    cluster: &mut Cluster,
    end: Millis,
    is_over: impl Fn(&Cluster) -> io::Result<bool>,
) -> io::Result<bool> {
    while history::now() < end && !history::has_failed() {
        cluster.run_until(end.min((history::now() + 1).next_multiple_of(CHECK_INTERVAL)));
        cluster.repair()?;
        cluster.count_elections();
        check_live_shuffles(cluster);
        check_durable_commits(cluster);
        if is_over(cluster)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn check_live_shuffles(cluster: &Cluster) {
    for worker in &cluster.workers {
        let Some(Some(held)) = worker.visit(|service| service.shuffles()) else {
            continue;
        };
        let owed = cluster.ledger.owed_by(worker.host);
        if let Some((run, key)) = owed.iter().find(|(_, key)| !held.contains(key)) {
            let problem = format!("{} no longer has shuffle {key} of run {run}", worker.host);
            history::fail(Violation::LiveDeleted(problem));
        }
    }
}

/// At any moment, the worker's machine may be lost.
fn check_durable_commits(cluster: &Cluster) {
    let (Some(bucket), Storage::Durable) = (&cluster.bucket, cluster.scenario.storage) else {
        return;
    };
    for host in cluster.scenario.workers() {
        let committed = cluster.ledger.committed_by(host);
        if let Some((run, key)) = committed
            .iter()
            .find(|(_, key)| !bucket.has_record(host, key))
        {
            let problem = format!("the store lacks {host}'s commit of shuffle {key} of run {run}");
            history::fail(Violation::LostFile(problem));
        }
    }
}

/// Something that a worker still has, in memory, on a disk or in the store. What lies under the id of
/// masters that have lost their state is nobody's to sweep.
fn leftover(cluster: &Cluster) -> io::Result<Option<String>> {
    for worker in &cluster.workers {
        let (host, held) = (worker.host, worker.visit(|service| service.shuffles()));
        if let Some(key) = held.iter().flatten().flatten().next() {
            return Ok(Some(format!("{host} still serves shuffle {key}")));
        } else if let Some(name) = (worker.service.stored()?.first()).and_then(|it| it.file_name())
        {
            return Ok(Some(format!("{host} still stores {}", name.display())));
        } else if let Some((bucket, id)) = cluster.bucket.as_ref().zip(worker.service.cluster())
            && let Some(key) = bucket.leftover(&id)
        {
            return Ok(Some(format!("the store still has {key}")));
        }
    }
    Ok(None)
}
