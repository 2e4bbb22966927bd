//! What a control port counts, under Celeborn's names.

use croupier_base::metrics::{Counted, Counter, Metric, Timer};
use tokio::time::Instant;

/// Those of all connections to one endpoint.
pub(crate) struct EndpointMetrics {
    pub(super) name: &'static str,
    unanswered: Counter,
    queue_time: Timer,
    process_time: Timer,
}

impl EndpointMetrics {
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            unanswered: Counter::default(),
            queue_time: Timer::default(),
            process_time: Timer::default(),
        }
    }

    /// Counts a request from now until `work` has answered it.
    pub(super) fn measure<F: Future>(
        &self,
        arrived: Instant,
        work: impl FnOnce() -> F,
    ) -> impl Future<Output = F::Output> {
        let counted = Counted::new(&self.unanswered);
        async move {
            let (began, _counted) = (Instant::now(), counted);
            self.queue_time.record(began - arrived);
            let answer = work().await;
            self.process_time.record(began.elapsed());
            answer
        }
    }

    pub fn list(&self) -> [Metric; 3] {
        let unanswered = self.unanswered.get() as f64;
        #[rustfmt::skip]
        let all = [
            Metric::value("RpcQueueLength", "Control requests that were read and have no answer yet.", unanswered),
            Metric::timer("RpcQueueTime", "Time from reading a control request to starting on it.", &self.queue_time),
            Metric::timer("RpcProcessTime", "Time to answer a control request, once its turn has come.", &self.process_time),
        ];
        all.map(|metric| metric.labelled("name", self.name))
    }
}
