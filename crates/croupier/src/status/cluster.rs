//! The cluster, as any of its masters shows it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use croupier_celeborn::master::{Master, Standing};
use croupier_celeborn::protocol::pb;
use serde::Serialize;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::control_protocol::{self as protocol, Worker};
use crate::usage::{Quota, Quotas};

/// Covers an election, and leaves time to answer before the HTTP connection's deadline.
const PATIENCE: Duration = Duration::from_secs(5);
/// An answer is used again for this many times as long as it took, so that no number of viewers
/// keeps the leader of a large cluster busy.
const REUSE_FACTOR: u32 = 10;
const LONGEST_REUSE: Duration = Duration::from_secs(1);
const QUOTAS_LISTED: usize = 10;

/// What the leader last said, and until when that will do.
#[derive(Default)]
pub struct LatestAnswer(Mutex<Option<(Arc<Answer>, Instant)>>);

pub struct Answer {
    masters: Vec<protocol::Master>,
    /// Or why there is none.
    pub overview: Result<pb::Overview, String>,
}

#[derive(Serialize)]
pub struct Cluster {
    masters: Vec<protocol::Master>,
    totals: Option<Totals>,
    unknown_because: Option<String>,
    quotas: Vec<Quota>,
    quota_count: usize,
}

#[derive(Default, Serialize)]
struct Totals {
    /// How many are in each state.
    workers: BTreeMap<String, usize>,
    applications: usize,
    shuffles: usize,
    files: u64,
    stored_bytes: u64,
    /// Of the workers that have not gone.
    free_bytes: u64,
    total_bytes: u64,
    unheard_workers: u32,
    workers_without_traffic: u32,
}

impl LatestAnswer {
    pub async fn get(&self, master: &Master) -> Arc<Answer> {
        let mut latest = self.0.lock().await;
        let asked_at = Instant::now();
        if let Some((answer, _)) = latest.as_ref().filter(|(_, until)| asked_at < *until) {
            return answer.clone();
        }
        let answer = Arc::new(Answer::ask(master).await);
        let reuse = (REUSE_FACTOR * asked_at.elapsed()).min(LONGEST_REUSE);
        *latest = Some((answer.clone(), Instant::now() + reuse));
        answer
    }
}

impl Answer {
    async fn ask(master: &Master) -> Self {
        let overview = async {
            match master.own_overview() {
                Some(own) => Ok(own),
                None => master.overview().await.map_err(|error| error.to_string()),
            }
        };
        let (masters, overview) = tokio::join!(
            timeout(PATIENCE, master.group().members()),
            timeout(PATIENCE, overview),
        );
        let masters = masters.unwrap_or_default().into_iter();
        Self {
            masters: masters.map(Into::into).collect(),
            overview: overview.unwrap_or_else(|_| Err("the leader does not answer".to_owned())),
        }
    }

    pub fn cluster(&self) -> Cluster {
        let overview = self.overview.as_ref();
        let mut quotas = overview.map_or(Vec::new(), |all| Quotas::of(all).fullest_first());
        let quota_count = quotas.len();
        quotas.truncate(QUOTAS_LISTED);
        Cluster {
            masters: self.masters.clone(),
            totals: overview.ok().map(Totals::of),
            unknown_because: overview.err().cloned(),
            quotas,
            quota_count,
        }
    }

    /// By id. With a limit, those that are not available come first.
    pub fn workers(&self, limit: Option<usize>) -> Option<Vec<Worker>> {
        let mut all = Vec::from_iter(&self.overview.as_ref().ok()?.workers);
        let is_available = |one: &pb::WorkerOverview| one.standing == Standing::Available.name();
        all.sort_unstable_by_key(|one| (limit.is_some() && is_available(one), &one.id));
        let listed = all.into_iter().take(limit.unwrap_or(usize::MAX));
        Some(listed.cloned().map(Worker::from).collect())
    }
}

impl Totals {
    fn of(overview: &pb::Overview) -> Self {
        let usage = overview.usage.as_ref();
        let stored = usage.and_then(|usage| usage.total).unwrap_or_default();
        let applications = overview.applications.iter();
        let mut totals = Self {
            applications: applications.len(),
            shuffles: applications.map(|one| one.shuffle_ids.len()).sum(),
            files: stored.files,
            stored_bytes: stored.stored_bytes,
            unheard_workers: usage.map_or(0, |usage| usage.unheard_workers),
            workers_without_traffic: usage.map_or(0, |usage| usage.workers_without_traffic),
            ..Self::default()
        };
        let gone = [Standing::Lost, Standing::Decommissioned].map(Standing::name);
        for worker in &overview.workers {
            *totals.workers.entry(worker.standing.clone()).or_default() += 1;
            if !gone.contains(&&*worker.standing) {
                totals.free_bytes = totals.free_bytes.saturating_add(worker.free_bytes);
                totals.total_bytes = totals.total_bytes.saturating_add(worker.total_bytes);
            }
        }
        totals
    }
}
