use std::sync::Arc;

use croupier_base::activity::Activity;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::fairness::Fairness;
use super::memory::Memory;
use super::metrics::Metrics;
use super::settings::Config;
use super::storage::remote::Remote;

/// What every part of a worker uses.
pub(super) struct Context {
    pub config: Config,
    pub memory: Arc<Memory>,
    pub fairness: Fairness,
    pub metrics: Metrics,
    pub activity: Activity,
    /// Runs what must go on when the connection that asked for it is gone.
    pub background: Handle,
    pub closed: Signal,
    pub remote: Option<Arc<Remote>>,
}

/// Something that happens once, and can be waited for.
#[derive(Clone, Default)]
pub(super) struct Signal(watch::Sender<bool>);

impl Signal {
    pub fn raise(&self) {
        self.0.send_replace(true);
    }

    pub fn is_raised(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn raised(&self) {
        let _ = self.0.subscribe().wait_for(|&is_raised| is_raised).await;
    }
}
