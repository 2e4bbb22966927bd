//! Traffic and waits as metrics.

use std::time::Duration;

use croupier_base::activity::Figures;
use croupier_base::metrics::{Counter, Metric};

use super::{Application, History, Usage};
use crate::role::Role;

/// Those of this process as they are now: in all, and for each running application that is ranked.
pub fn metrics(role: &dyn Role, history: &History) -> Vec<Metric> {
    let mut metrics = Vec::from(counters(role.activity().total(), IN_ALL));
    if super::source(role).is_some() {
        // Prometheus adds up the workers' series itself.
        return metrics;
    }
    let mut usage = Usage::of_node(role, history);
    usage.applications.retain(|one| !one.has_ended);
    let mut leaders = usage.busiest().concat();
    leaders.sort_by(|one, other| one.id.cmp(&other.id));
    leaders.dedup_by(|one, other| one.id == other.id);
    for Application { id, total, .. } in leaders {
        let own = counters(total, FOR_AN_APPLICATION);
        metrics.extend(own.map(|metric| metric.labelled("application", &id)));
    }
    metrics
}

type Names = [(&'static str, &'static str); 4];

const IN_ALL: Names = [
    ("sentBytes", "Bytes written to the sockets of data ports."),
    (
        "receivedBytes",
        "Bytes read from the sockets of data ports.",
    ),
    (
        "diskWaitMillis",
        "Time that disk jobs were queued or running, added up.",
    ),
    (
        "networkWaitMillis",
        "Time that replies were ready and their socket full, added up.",
    ),
];
const FOR_AN_APPLICATION: Names = [
    (
        "applicationSentBytes",
        "A ranked application's part of sentBytes.",
    ),
    (
        "applicationReceivedBytes",
        "A ranked application's part of receivedBytes.",
    ),
    (
        "applicationDiskWaitMillis",
        "A ranked application's part of diskWaitMillis.",
    ),
    (
        "applicationNetworkWaitMillis",
        "A ranked application's part of networkWaitMillis.",
    ),
];

fn counters(figures: Figures, names: Names) -> [Metric; 4] {
    let millis = |wait: Duration| wait.as_millis() as u64;
    let Figures {
        sent,
        received,
        disk_wait,
        network_wait,
    } = figures;
    let counts = [sent, received, millis(disk_wait), millis(network_wait)];
    std::array::from_fn(|index| {
        let (counter, (name, help)) = (Counter::default(), names[index]);
        counter.add(counts[index]);
        Metric::counter(name, help, &counter)
    })
}
