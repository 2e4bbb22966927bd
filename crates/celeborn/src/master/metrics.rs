//! What a master counts, under Celeborn's names.

use std::sync::Arc;

use croupier_base::metrics::{Counter, Metric, Timer};
use croupier_raft::Figures;

use super::tenure::Cluster;
use super::{Shared, Standing};

#[derive(Default)]
pub(super) struct Metrics {
    pub offer_time: Timer,
    pub failed_offers: Counter,
    pub fallbacks: Counter,
}

pub(super) fn list(shared: &Arc<Shared>) -> Vec<Metric> {
    use Standing::{Available, Decommissioning, Excluded, Idle, Lost, Stopping};
    let figures = shared.group.figures();
    let gauge = |name, help, read: fn(&Cluster) -> usize| {
        let shared = shared.clone();
        Metric::gauge(name, help, move || of_cluster(&shared, read))
    };
    let workers = |name, help, wanted: &'static [Standing]| {
        let shared = shared.clone();
        Metric::gauge(name, help, move || {
            of_cluster(&shared, |cluster| {
                cluster
                    .workers
                    .with_standing(|one| wanted.contains(&one))
                    .count()
            })
        })
    };
    let of_group = |name, help, read: fn(&Figures) -> u64| {
        let figure = read(&figures) as f64;
        Metric::gauge(name, help, move || figure)
    };
    let leader_changes = Counter::default();
    leader_changes.add(figures.leader_changes);
    let own = &shared.metrics;
    vec![
        workers(
            "WorkerCount",
            "Workers that are not lost.",
            &[Available, Excluded, Decommissioning, Idle, Stopping],
        ),
        workers(
            "AvailableWorkerCount",
            "Workers that get slots.",
            &[Available],
        ),
        workers(
            "ExcludedWorkerCount",
            "Workers that are full, broken or overloaded.",
            &[Excluded],
        ),
        workers(
            "ShutdownWorkerCount",
            "Workers that are stopping.",
            &[Stopping],
        ),
        workers(
            "DecommissionWorkerCount",
            "Workers that are decommissioning or idle.",
            &[Decommissioning, Idle],
        ),
        workers(
            "LostWorkerCount",
            "Workers lost in the last half hour.",
            &[Lost],
        ),
        gauge(
            "RunningApplicationCount",
            "Applications that have not ended.",
            |cluster| cluster.applications.live().count(),
        ),
        gauge(
            "RegisteredShuffleCount",
            "Shuffles whose data is kept.",
            |cluster| {
                (cluster
                    .applications
                    .live()
                    .map(|(_, one)| one.shuffle_count()))
                .sum()
            },
        ),
        gauge(
            "PartitionSize",
            "The bytes that a slot is expected to take.",
            |cluster| cluster.partition_size as usize,
        ),
        Metric::timer(
            "OfferSlotsTime",
            "Time to answer a request for slots.",
            &own.offer_time,
        ),
        Metric::counter(
            "OfferSlotsFailCount",
            "Requests that found too few workers.",
            &own.failed_offers,
        ),
        Metric::counter(
            "ShuffleFallbackCount",
            "Shuffles that Spark kept for itself, as it reports.",
            &own.fallbacks,
        ),
        Metric::level(
            "MasterConnectionCount",
            "Connections to the master's ports.",
            &shared.options.counters.open,
        ),
        of_group(
            "IsActiveMaster",
            "1 on the leader, while a majority answers it.",
            |all| all.is_leader.into(),
        ),
        of_group(
            "RaftHasLeader",
            "1 while this master is in touch with a leader, or is one.",
            |all| all.has_leader.into(),
        ),
        of_group("RaftTerm", "The number of the latest election.", |all| {
            all.term
        }),
        Metric::counter(
            "RaftLeaderChangeCount",
            "Leaders that this master has seen take office.",
            &leader_changes,
        ),
        of_group(
            "RaftLogIndex",
            "The number of the last entry in this master's log.",
            |all| all.log_index,
        ),
        of_group(
            "RaftLogBytes",
            "The size of the entries that this master still holds.",
            |all| all.log_bytes as u64,
        ),
        of_group("RaftVoterCount", "Masters that vote.", |all| {
            all.voters as u64
        }),
        of_group(
            "RaftLag",
            "On the leader, the entries that the slowest master is behind.",
            |all| all.lag,
        ),
        of_group(
            "RaftUnreachableCount",
            "On the leader, the masters that do not answer.",
            |all| all.unreachable as u64,
        ),
    ]
}

/// Only the leader counts, so that a sum over all masters is right.
fn of_cluster(shared: &Shared, read: impl FnOnce(&Cluster) -> usize) -> f64 {
    (shared.tenure()).map_or(0.0, |tenure| read(&tenure.cluster.lock()) as f64)
}
