//! What this process's requests to the store have come to.

use croupier_base::metrics::Metric;
use croupier_storage::remote::{Operation, RemoteStore, RequestStats, StoreError};
use croupier_stores::{Kind, Location};
use serde::Serialize;

/// For the status page.
#[derive(Serialize)]
pub struct Report {
    location: String,
    /// What this worker or, on a leader, the cluster has there.
    held_bytes: Option<u64>,
    operations: [OperationReport; 4],
}

#[derive(Serialize)]
struct OperationReport {
    operation: &'static str,
    condition: &'static str,
    error: Option<String>,
    requests: u64,
    failures: u64,
    under_way: u64,
    bytes: u64,
    p50_millis: Option<f64>,
    p99_millis: Option<f64>,
}

impl Report {
    /// `metrics` are the role's.
    pub fn of(store: &RemoteStore, metrics: &[Metric]) -> Self {
        let named = |name| metrics.iter().find(|metric| metric.name() == name);
        let held = named("storeHeldBytes").or_else(|| named("ClusterStoreBytes"));
        Self {
            location: store.location().to_owned(),
            held_bytes: held.map(|metric| metric.read().value() as u64),
            operations: Operation::ALL.map(|operation| OperationReport::of(store, operation)),
        }
    }
}

impl OperationReport {
    fn of(store: &RemoteStore, operation: Operation) -> Self {
        let tally = store.tally(operation);
        let (timings, cause) = (
            tally.time.read(),
            store.trouble(operation).map(|one| one.cause),
        );
        let has_ended = timings.rates.count > 0;
        Self {
            operation: operation.name(),
            condition: match cause {
                Some(StoreError::Denied(_)) => "denied",
                Some(_) => "failing",
                None if successes(tally) > 0 => "works",
                None => "unknown",
            },
            error: cause.map(|cause| cause.to_string()),
            requests: tally.requests.get(),
            failures: tally.failures.get(),
            under_way: tally.under_way.get(),
            bytes: tally.bytes.get(),
            p50_millis: has_ended.then(|| timings.quantile(0.5)),
            p99_millis: has_ended.then(|| timings.quantile(0.99)),
        }
    }
}

fn successes(tally: &RequestStats) -> u64 {
    tally.time.count().saturating_sub(tally.failures.get())
}

/// A worker's writes, under the names that Celeborn has for that kind of store.
pub fn celeborn_series(store: &RemoteStore) -> Vec<Metric> {
    let kind = match Location::parse(store.location()).map(|location| location.kind) {
        Ok(Kind::S3) => "S3",
        Ok(Kind::Hdfs) => "Hdfs",
        _ => return Vec::new(),
    };
    let writes = store.tally(Operation::Write);
    vec![
        Metric::timer(&format!("Flush{kind}DataTime"), "", &writes.time),
        Metric::counter(&format!("{kind}FlushCount"), "", &writes.requests),
        Metric::counter(&format!("{kind}FlushSize"), "", &writes.bytes),
    ]
}
