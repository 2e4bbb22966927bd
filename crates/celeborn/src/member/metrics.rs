//! What a worker counts as a member of its cluster, under Celeborn's names.

use std::collections::BTreeSet;

use croupier_base::metrics::{Counter, Metric};

use super::settings::Config;
use super::{Member, user_of};
use crate::consumption::{self, Consumption};
use crate::master::Standing;
use crate::protocol::control;
use crate::rpc::EndpointMetrics;
use crate::worker::ShuffleStatus;

const OF_USER: [(&str, &str); 2] = [
    ("diskBytesWritten", "Bytes that a user stores here."),
    ("diskFileCount", "Files that a user stores here."),
];
const OF_APPLICATION: [(&str, &str); 2] = [
    (
        "TopApplicationBytes",
        "Bytes of one of the largest applications here.",
    ),
    (
        "TopApplicationFileCount",
        "Files of one of the largest applications here.",
    ),
];

pub(super) struct Metrics {
    pub failed_registrations: Counter,
    pub public: EndpointMetrics,
    pub internal: EndpointMetrics,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            failed_registrations: Counter::default(),
            public: EndpointMetrics::new(control::WORKER),
            internal: EndpointMetrics::new(control::WORKER_INTERNAL),
        }
    }
}

pub(super) fn list(member: &Member) -> Vec<Metric> {
    let (shared, standing) = (&member.0, member.standing());
    let (data, own, shuffles) = (&shared.data, &shared.metrics, shared.data.shuffles());
    let is_decommissioning = matches!(standing, Standing::Decommissioning | Standing::Idle);
    let applications = BTreeSet::from_iter(shuffles.iter().map(|one| &one.key.app_id));
    let unreleased_shuffles = if is_decommissioning {
        shuffles.len()
    } else {
        0
    };
    let unreleased_slots = match standing {
        Standing::Available => 0,
        _ => data.open_slots(),
    };
    let mut all = data.metrics();
    #[rustfmt::skip]
    all.extend([
        Metric::value("IsRegisteredWorker", "1 while a master answers heartbeats.", member.is_in_touch().into()),
        Metric::value("IsDecommissioningWorker", "1 while decommissioning or idle.", is_decommissioning.into()),
        Metric::value("IsHighWorkload", "1 while the table of files is so full that new shuffles go elsewhere.", data.is_near_a_limit().into()),
        Metric::value("StoredApplicationCount", "Applications with slots or files here.", applications.len() as f64),
        Metric::value("UnreleasedShuffleCount", "While decommissioning, the shuffles that it waits for.", unreleased_shuffles as f64),
        Metric::value("UnreleasedPartitionLocationCount", "While stopping or decommissioning, the slots that are not committed.", unreleased_slots as f64),
        Metric::counter("RegisterWithMasterFailCount", "Attempts to register with a master that failed.", &own.failed_registrations),
    ]);
    all.extend(own.public.list());
    if shared.security.has_internal_ports() {
        all.extend(own.internal.list());
    }
    all.extend(stored(&shuffles, &shared.config));
    all
}

fn stored(shuffles: &[ShuffleStatus], config: &Config) -> Vec<Metric> {
    let holder = |one: &ShuffleStatus| (user_of(one).key(), one.key.app_id.clone());
    let parts = Vec::from_iter(
        shuffles
            .iter()
            .map(|one| (holder(one), [one.bytes, one.files])),
    );
    let users = Consumption::from_iter(parts.iter().map(|((user, _), amount)| (user, *amount)));
    let of_user = |(user, amount): (&String, _)| consumption::of_user(OF_USER, user, amount);
    let mut all = Vec::from_iter(users.largest().flat_map(of_user));
    let top = (Consumption::from_iter(parts).largest())
        .take(config.top_applications)
        .filter(|(_, [bytes, _])| *bytes >= config.top_application_bytes);
    for ((user, app_id), amount) in top {
        let own = consumption::of_user(OF_APPLICATION, &user, amount);
        all.extend(own.map(|metric| metric.labelled("applicationId", &app_id)));
    }
    all
}
