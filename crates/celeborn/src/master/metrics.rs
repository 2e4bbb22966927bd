//! What a master counts, under Celeborn's names.

use croupier_base::activity::Activity;
use croupier_base::metrics::{Counter, Metric, Timer};
use croupier_raft::Figures;

use super::leader_state::Cluster;
use super::sweeper::Sweeper;
use super::workers::takes_files;
use super::{Shared, Standing, transport};
use crate::consumption::{self, Consumption, MOST_SERIES};
use crate::protocol::{Status, control, pb};
use crate::rpc::EndpointMetrics;

/// The refusals of slots that Celeborn counts.
const FAILED_OFFERS: [Status; 2] = [Status::SlotNotAvailable, Status::WorkerExcluded];
const OF_USER: [(&str, &str); 2] = [
    (
        "ClusterUserBytes",
        "On the leader, the bytes that a user stores.",
    ),
    (
        "ClusterUserFileCount",
        "On the leader, the files that a user stores.",
    ),
];

pub(super) struct Metrics {
    pub offer_time: Timer,
    pub refusals: Activity,
    pub public: EndpointMetrics,
    pub internal: EndpointMetrics,
    pub raft: EndpointMetrics,
    /// In the order of [`FAILED_OFFERS`].
    failed_offers: [Counter; 2],
    shuffles: Counter,
    shuffle_fallbacks: Counter,
    applications: Counter,
    application_fallbacks: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            offer_time: Timer::default(),
            refusals: Activity::default(),
            public: EndpointMetrics::new(control::MASTER),
            internal: EndpointMetrics::new(control::MASTER_INTERNAL),
            raft: EndpointMetrics::new(transport::ENDPOINT),
            failed_offers: Default::default(),
            shuffles: Counter::default(),
            shuffle_fallbacks: Counter::default(),
            applications: Counter::default(),
            application_fallbacks: Counter::default(),
        }
    }
}

impl Metrics {
    pub fn note_failed_offer(&self, status: Status) {
        if let Some(at) = FAILED_OFFERS.iter().position(|&one| one == status) {
            self.failed_offers[at].add(1);
        }
    }

    /// A driver reports what has happened since its last heartbeat.
    pub fn note_heartbeat(&self, heartbeat: &pb::HeartbeatFromApplication) {
        let add = |counter: &Counter, count: i64| counter.add(positive(count));
        add(&self.shuffles, heartbeat.shuffle_count);
        add(&self.applications, heartbeat.application_count);
        for &count in heartbeat.shuffle_fallback_counts.values() {
            add(&self.shuffle_fallbacks, count);
        }
        for &count in heartbeat.application_fallback_counts.values() {
            add(&self.application_fallbacks, count);
        }
    }

    fn list(&self) -> Vec<Metric> {
        let failed_offers = self.failed_offers.iter().map(Counter::get).sum();
        #[rustfmt::skip]
        let mut all = vec![
            Metric::timer("OfferSlotsTime", "Time to answer a request for slots.", &self.offer_time),
            Metric::total("OfferSlotsFailCount", "Requests that found too few workers.", failed_offers),
            Metric::counter("ShuffleTotalCount", "Shuffles that drivers report, wherever they were kept.", &self.shuffles),
            Metric::counter("ShuffleFallbackCount", "Shuffles that Spark kept for itself, as it reports.", &self.shuffle_fallbacks),
            Metric::counter("ApplicationTotalCount", "Applications that have reported their start.", &self.applications),
            Metric::counter("ApplicationFallbackCount", "Applications in which Spark kept a shuffle for itself.", &self.application_fallbacks),
        ];
        for (status, count) in FAILED_OFFERS.iter().zip(&self.failed_offers) {
            let failed = Metric::counter(
                "RequestSlotsFailed",
                "OfferSlotsFailCount, by the reply's status.",
                count,
            );
            all.push(failed.labelled("statusCode", status.name()));
        }
        all
    }
}

pub(super) fn list(shared: &Shared) -> Vec<Metric> {
    let (own, figures) = (&shared.metrics, shared.group.figures());
    let mut all = own.list();
    let help = "Connections to the master's ports.";
    all.push(Metric::level(
        "MasterConnectionCount",
        help,
        &shared.options.counters.open,
    ));
    all.extend(own.public.list());
    if shared.security.has_internal_ports() {
        all.extend(own.internal.list());
    }
    if figures.voters > 1 {
        all.extend(own.raft.list());
    }
    all.extend(of_group(&figures));
    all.extend(shared.sweeper.iter().flat_map(Sweeper::metrics));
    // A follower leaves these out, since to an alert its zeros would be an empty cluster.
    if let Some(leader_state) = shared.leader_state() {
        all.extend(of_cluster(&leader_state.cluster.lock()));
        let quotas = leader_state.cluster.lock().quotas();
        all.extend(of_quotas(&quotas.rows()));
    }
    all
}

#[rustfmt::skip]
fn of_group(all: &Figures) -> [Metric; 10] {
    [
        Metric::value("IsActiveMaster", "1 on the leader, while a majority answers it.", all.is_leader.into()),
        Metric::value("RaftHasLeader", "1 while this master is in touch with a leader, or is one.", all.has_leader.into()),
        Metric::value("RaftTerm", "The number of the latest election.", all.term as f64),
        Metric::total("RaftLeaderChangeCount", "Leaders that this master has seen take office.", all.leader_changes),
        Metric::value("RaftLogIndex", "The number of the last entry in this master's log.", all.log_index as f64),
        Metric::value("RaftAppliedIndex", "The number of the last entry that this master has applied.", all.applied_index as f64),
        Metric::value("RaftLogBytes", "The size of the entries that this master still holds.", all.log_bytes as f64),
        Metric::value("RaftVoterCount", "Masters that vote.", all.voters as f64),
        Metric::value("RaftLag", "On the leader, the entries that the slowest master is behind.", all.lag as f64),
        Metric::value("RaftUnreachableCount", "On the leader, the masters that do not answer.", all.unreachable as f64),
    ]
}

fn of_cluster(cluster: &Cluster) -> Vec<Metric> {
    use Standing::{Available, Decommissioning, Excluded, Idle, Lost, Stopping};
    let (mut standings, mut free, mut capacity) = (Vec::new(), 0.0, 0.0);
    for worker in cluster.workers.all.values() {
        let standing = worker.standing();
        standings.push(standing);
        for disk in worker.record.disks.iter().filter(|_| !standing.is_gone()) {
            capacity += positive(disk.total_space) as f64;
            if standing == Available && takes_files(disk) {
                free += disk.usable_space as f64;
            }
        }
    }
    let workers =
        |wanted: &[Standing]| standings.iter().filter(|one| wanted.contains(one)).count() as f64;
    let applications = || cluster.applications.live();
    let shuffles: usize = applications().map(|(_, one)| one.shuffle_count()).sum();
    let usage = &cluster.workers.usage;
    let stored = || usage.users().map(|(key, user)| (key, user.stored()));
    let users =
        Consumption::from_iter(stored().map(|(key, [bytes, files, _])| (key, [bytes, files])));
    let in_store: f64 = stored().map(|(_, [.., bytes])| bytes as f64).sum();
    let [bytes, files] = users.total();
    #[rustfmt::skip]
    let mut all = vec![
        Metric::value("WorkerCount", "Workers that are not lost.", standings.iter().filter(|one| !one.is_gone()).count() as f64),
        Metric::value("AvailableWorkerCount", "Workers that get slots.", workers(&[Available])),
        Metric::value("ExcludedWorkerCount", "Workers that are full, broken or overloaded.", workers(&[Excluded])),
        Metric::value("ShutdownWorkerCount", "Workers that are stopping.", workers(&[Stopping])),
        Metric::value("DecommissionWorkerCount", "Workers that are decommissioning or idle.", workers(&[Decommissioning, Idle])),
        Metric::value("LostWorkerCount", "Workers lost in the last half hour.", workers(&[Lost])),
        Metric::value("RunningApplicationCount", "Applications that have not ended.", applications().count() as f64),
        Metric::value("RegisteredShuffleCount", "Shuffles whose data is kept.", shuffles as f64),
        Metric::value("PartitionSize", "The bytes that a slot is expected to take.", cluster.partition_size as f64),
        Metric::value("ClusterFreeBytes", "On the leader, what the available workers can still take.", free),
        Metric::value("ClusterCapacityBytes", "On the leader, the capacity of the workers that are not lost.", capacity),
        Metric::value("ClusterStoredBytes", "On the leader, the bytes in all shuffle files.", bytes as f64),
        Metric::value("ClusterFileCount", "On the leader, all shuffle files.", files as f64),
        Metric::value("UsageEntryCount", "On the leader, the pairs of a worker and a user or application. It keeps 2 million.", usage.part_count() as f64),
    ];
    if cluster.names.cluster().is_some() {
        #[rustfmt::skip]
        let of_store = [
            Metric::value("ClusterStoreBytes", "On the leader, the part of ClusterStoredBytes that is in the remote store.", in_store),
            Metric::value("NamedWorkerCount", "On the leader, the workers with durable commits whose ports it keeps.", cluster.names.count() as f64),
        ];
        all.extend(of_store);
    }
    for (user, amount) in users.largest() {
        all.extend(consumption::of_user(OF_USER, user, amount));
    }
    all
}

/// Those of the fullest limits.
fn of_quotas(quotas: &[pb::Quota]) -> Vec<Metric> {
    let mut limits = Vec::new();
    for quota in quotas {
        let of_bytes = quota
            .max_bytes
            .map(|most| ("bytes", [quota.stored_bytes, most]));
        let of_files = quota.max_files.map(|most| ("files", [quota.files, most]));
        let of_store =
            (quota.max_store_bytes).map(|most| ("storeBytes", [quota.store_bytes, most]));
        for (resource, figures) in [of_bytes, of_files, of_store].into_iter().flatten() {
            limits.push((quota, resource, figures.map(|figure| figure as f64)));
        }
    }
    let share = |&(.., [used, limit]): &(_, _, [f64; 2])| used / limit;
    limits.sort_by(|one, other| share(other).total_cmp(&share(one)));
    let mut all = Vec::new();
    for (quota, resource, [used, limit]) in limits.into_iter().take(MOST_SERIES) {
        let scope = match (&*quota.tenant, &*quota.user) {
            ("", _) => "cluster",
            (_, "") => "tenant",
            _ => "user",
        };
        let both = [
            Metric::value(
                "QuotaUsed",
                "On the leader, what counts against a quota.",
                used,
            ),
            Metric::value("QuotaLimit", "On the leader, what a quota allows.", limit),
        ];
        all.extend(both.map(|metric| {
            (metric.labelled("scope", scope))
                .labelled("tenantId", &quota.tenant)
                .labelled("name", &quota.user)
                .labelled("resource", resource)
        }));
    }
    all
}

fn positive(count: i64) -> u64 {
    count.max(0) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fullest_quotas_get_series_however_small_they_are() {
        let quota = |user: String, stored_bytes, max_bytes| pb::Quota {
            tenant: "t".to_owned(),
            user,
            stored_bytes,
            max_bytes,
            ..Default::default()
        };
        let mut quotas =
            Vec::from_iter((0..500).map(|user| quota(user.to_string(), 50, Some(100))));
        quotas.extend([
            quota("free".to_owned(), 900, None),
            quota(String::new(), 2, Some(2)),
        ]);
        let all = of_quotas(&quotas);
        assert_eq!(all.len(), 2 * MOST_SERIES);
        let fullest = Vec::from_iter(all[0].labels().map(|(_, value)| value));
        assert_eq!(fullest, ["tenant", "t", "", "bytes"]);
    }
}
