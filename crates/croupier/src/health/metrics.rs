//! What `/health` says, for Prometheus.

use std::collections::BTreeSet;

use croupier_base::metrics::Metric;

use super::Health;

impl Health {
    pub fn metrics(&self) -> Vec<Metric> {
        let mut states = BTreeSet::from_iter(self.problems.iter().map(|problem| problem.state));
        states.extend(states.is_empty().then_some("ok"));
        let help = "1 for the state of each problem in /health, or for `ok` if it has none.";
        let of_state = |state| Metric::value("healthState", help, 1.0).labelled("state", state);
        let mut all = Vec::from_iter(states.into_iter().map(of_state));
        for disk in &self.disks {
            let Some((used, free)) = disk.used_bytes.zip(disk.free_bytes) else {
                continue;
            };
            let both = [
                Metric::value("diskUsedBytes", "What is taken of a disk.", used as f64),
                Metric::value("diskFreeBytes", "What a disk can still take.", free as f64),
            ];
            all.extend(both.map(|metric| metric.labelled("disk", &disk.name)));
        }
        all
    }
}
