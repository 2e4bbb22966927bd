//! Whether the remote store lets this user write, read, list and delete.

use std::sync::Arc;
use std::time::Duration;

use croupier_storage::remote::{RemoteStore, RetryPolicy, StoreError};

use super::finding::Finding;
use crate::remote_store::probe::Probe;

const SUBJECT: &str = "remote store";
/// For all four requests.
const PATIENCE: Duration = Duration::from_secs(45);
const UNREACHABLE: &str =
    "check its URL, its endpoint and region or Hadoop's files, and the network";

pub fn check(store: &Arc<RemoteStore>) -> Vec<Finding> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build();
    let runtime = match runtime {
        Ok(runtime) => runtime,
        Err(error) => return vec![Finding::problem(SUBJECT, error, "check again")],
    };
    let (probe, location) = (Probe::new(store.clone()), store.location());
    let once = probe.run(RetryPolicy::For(Duration::ZERO));
    let Ok(outcomes) = runtime.block_on(async { tokio::time::timeout(PATIENCE, once).await })
    else {
        let detail = format!("{location} has not answered in {PATIENCE:?}");
        return vec![Finding::problem(SUBJECT, detail, UNREACHABLE)];
    };
    let findings = outcomes.into_iter().map(|(operation, outcome)| {
        let verb = operation.name();
        match outcome {
            Ok(took) => {
                let millis = took.as_secs_f64() * 1e3;
                Finding::ok(
                    SUBJECT,
                    format!("can {verb} in {location}, in {millis:.1} ms"),
                )
            }
            Err(cause @ StoreError::Denied(_)) => {
                let fix = format!("give the daemon credentials that may {verb} there");
                Finding::problem(SUBJECT, cause, fix)
            }
            Err(cause) => Finding::problem(SUBJECT, cause, UNREACHABLE),
        }
    });
    findings.collect()
}
