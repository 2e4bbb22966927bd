//! What a handler's clones and all of its connections share.

use std::net::IpAddr;
use std::sync::Arc;

use crate::blocks::{Files, Indexes, ReadAhead};
use crate::budget::Budget;
use crate::handover::Handover;
use crate::merge::Merges;
use crate::metrics::Metrics;
use crate::registry::{Executor, Registry};
use crate::security::{Cause, Refusal, Security};
use crate::{BlockResolver, Error, StreamManager};
use croupier_base::host::Background;

pub(crate) struct Service {
    pub(crate) background: Background,
    pub(crate) budget: Budget,
    pub(crate) security: Security,
    pub(crate) registry: Arc<Registry>,
    pub(crate) indexes: Arc<Indexes>,
    pub(crate) read_ahead: Arc<ReadAhead>,
    pub(crate) merges: Merges,
    pub(crate) streams: Arc<dyn StreamManager>,
    /// Stands in for Spark's files.
    pub(crate) resolver: Option<Arc<dyn BlockResolver>>,
    pub(crate) handover: Arc<Handover>,
    pub(crate) metrics: Metrics,
    pub(crate) serves_rdd_blocks: bool,
}

impl Service {
    pub(crate) fn files(&self, app_id: &str, executor: &Executor) -> Result<Files, Error> {
        Ok(Files::new(
            app_id,
            executor.dirs(&self.registry.disks)?,
            &self.indexes,
        ))
    }

    /// Counts a failure reply to `peer`, and returns its text.
    pub(crate) fn note_failure(&self, peer: IpAddr, app_id: &str, error: &Error) -> String {
        if let Error::Security(rule) = error {
            let refusal = Refusal::new(Cause::NotAuthorized, rule);
            self.security.handshakes.note(peer, refusal);
        }
        self.metrics.note_failure(app_id, error)
    }

    /// Calls the substitute resolver, if there is one, on a thread that may block.
    pub(crate) async fn ask_resolver<T: Send + 'static>(
        &self,
        app_id: &str,
        ask: impl FnOnce(&dyn BlockResolver, &str) -> T + Send + 'static,
    ) -> Result<Option<T>, Error> {
        let Some(resolver) = self.resolver.clone() else {
            return Ok(None);
        };
        let (tenant, app_id) = (croupier_disk::Tenant::named(app_id), app_id.to_owned());
        let asked = self.registry.disks.all()[0].run(tenant, move |_| ask(&*resolver, &app_id));
        Ok(Some(asked.await?))
    }
}
