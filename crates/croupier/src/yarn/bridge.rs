//! Whether the bridge is there to report which applications stop.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hadoop_rpc::{Authentication, Caller};
use parking_lot::Mutex;

/// The name in the bridge's token.
const BRIDGE: &str = "nodemanager";
/// The bridge fetches the metrics every two seconds.
const SILENT_AFTER: Duration = Duration::from_secs(10);

/// When the bridge last called. Clones share it.
#[derive(Clone, Default)]
pub struct BridgeContact(Arc<Mutex<Option<Instant>>>);

impl BridgeContact {
    pub fn note(&self, caller: &Caller) {
        if caller.user == BRIDGE && matches!(caller.authentication, Authentication::Token(_)) {
            *self.0.lock() = Some(Instant::now());
        }
    }

    pub fn is_silent(&self) -> bool {
        (self.0.lock()).is_none_or(|heard| heard.elapsed() >= SILENT_AFTER)
    }
}
