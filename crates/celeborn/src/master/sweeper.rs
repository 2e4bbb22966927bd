//! Deletes from the store what no worker will: the folders of those that never came back.
//!
//! It looks only under this cluster's id, and deletes only what it had listed before a majority
//! confirmed that the shuffle is over. So a deposed leader, however late, deletes nothing live.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use croupier_base::metrics::{Counter, Metric, Timer};
use croupier_base::planted::Bug;
use croupier_raft::Deposed;
use croupier_storage::remote::{Listing, RemoteStore, RetryPolicy, StoreError};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::leader_state::LeaderState;
use super::workers::Standing;
use crate::folders::{self, HOLDERS};
use crate::protocol::ShuffleKey;
use crate::record::Owner;

const FOLDERS_AT_ONCE: usize = 8;
/// What fails is left to the next sweep.
const RETRIES: RetryPolicy = RetryPolicy::For(Duration::from_secs(5));
/// The others wait their turn.
const MAX_DESERTED: usize = 1024;

/// The holders in each worker's folder that has nothing else and no known name, and since when.
type Orphans = BTreeMap<String, (Listing, Instant)>;

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("this master no longer leads")]
    Deposed,
}

pub(super) struct Sweeper {
    store: Arc<RemoteStore>,
    sweeps: Counter,
    failures: Counter,
    folders: Counter,
    bytes: Counter,
    time: Timer,
}

impl Sweeper {
    pub fn new(store: Arc<RemoteStore>) -> Self {
        Self {
            store,
            sweeps: Counter::default(),
            failures: Counter::default(),
            folders: Counter::default(),
            bytes: Counter::default(),
            time: Timer::default(),
        }
    }

    /// Its own, and those of the store.
    pub fn metrics(&self) -> Vec<Metric> {
        #[rustfmt::skip]
        let mut all = vec![
            Metric::counter("storeSweeps", "Times that this master has gone through the remote store for data that has ended.", &self.sweeps),
            Metric::counter("storeSweepFailures", "Folders that a sweep has had to leave to the next.", &self.failures),
            Metric::counter("storeSweptFolders", "Shuffles' folders that sweeps have deleted.", &self.folders),
            Metric::counter("storeSweptBytes", "The bytes in them.", &self.bytes),
            Metric::timer("storeSweepTime", "How long sweeps take.", &self.time),
        ];
        all.extend(self.store.metrics());
        all
    }

    pub async fn keep_sweeping(&self, leader_state: &LeaderState) -> Infallible {
        let mut orphans = Orphans::new();
        loop {
            sleep(leader_state.config.sweep_interval).await;
            let began = Instant::now();
            let root =
                leader_state.apply(|cluster, _| cluster.names.cluster().map(folders::of_cluster));
            if let Some(root) = root {
                self.note(self.sweep(leader_state, &root, &mut orphans).await);
            }
            self.time.record(began.elapsed());
            self.sweeps.add(1);
        }
    }

    async fn sweep(
        &self,
        leader_state: &LeaderState,
        root: &str,
        orphans: &mut Orphans,
    ) -> Result<(), Failure> {
        let names = self.store.list(root, RETRIES).await?.folders;
        let mut earlier = std::mem::take(orphans);
        for name in names {
            let worker = format!("{root}/{name}");
            let outcome = async {
                let is_named = leader_state.apply(|cluster, _| cluster.names.has_folder(&name));
                if self.sweep_shuffles(leader_state, &worker).await? && !is_named {
                    let left = self
                        .release(leader_state, &worker, earlier.remove(&name))
                        .await?;
                    let has_room = orphans.len() < MAX_DESERTED;
                    orphans.extend(left.filter(|_| has_room).map(|left| (name, left)));
                }
                Ok(())
            };
            self.note(outcome.await);
        }
        Ok(())
    }

    /// Returns whether the worker had none.
    async fn sweep_shuffles(
        &self,
        leader_state: &LeaderState,
        worker: &str,
    ) -> Result<bool, Failure> {
        let mut names = self.store.list(worker, RETRIES).await?.folders;
        names.retain(|name| name != HOLDERS);
        // So that no folder that always fails can shield the same others.
        fastrand::shuffle(&mut names);
        let (had_none, mut under_way) = (names.is_empty(), FuturesUnordered::new());
        loop {
            while under_way.len() < FOLDERS_AT_ONCE
                && let Some(name) = names.pop()
            {
                under_way.push(self.sweep_folder(leader_state, format!("{worker}/{name}")));
            }
            match under_way.next().await {
                None => return Ok(had_none),
                // It may be live, or in a newer format.
                Some(damaged @ Err(Failure::Store(StoreError::Damaged(_)))) => self.note(damaged),
                Some(outcome) => outcome?,
            }
        }
    }

    async fn sweep_folder(
        &self,
        leader_state: &LeaderState,
        folder: String,
    ) -> Result<(), Failure> {
        let store = &*self.store;
        let is_over = || async {
            let owner = folders::owner_of(store, &folder, RETRIES).await?;
            Ok::<_, StoreError>(owner.is_none_or(|owner| has_ended(leader_state, &owner)))
        };
        // Most are live, and cost only this request.
        if !is_over().await? {
            return Ok(());
        }
        let listed = store.list(&folder, RETRIES).await?;
        // An owner that was missing a moment ago may have been on its way.
        if !is_over().await? {
            return Ok(());
        }
        leader_state
            .settle()
            .await
            .map_err(|Deposed| Failure::Deposed)?;
        let bytes = (listed.objects.iter()).fold(0, |sum, (_, size)| size.saturating_add(sum));
        folders::clear(store, &folder, listed, RETRIES).await?;
        info!("deleted {folder} from the store, with {bytes} bytes");
        self.folders.add(1);
        self.bytes.add(bytes);
        Ok(())
    }

    /// Deletes the holders of a name that nobody has, or returns them if it is too early for that:
    /// a worker takes its name before it registers.
    async fn release(
        &self,
        leader_state: &LeaderState,
        worker: &str,
        earlier: Option<(Listing, Instant)>,
    ) -> Result<Option<(Listing, Instant)>, Failure> {
        let folder = format!("{worker}/{HOLDERS}");
        let listed = self.store.list(&folder, RETRIES).await?;
        let unchanged = earlier.filter(|(earlier, _)| *earlier == listed);
        let since = unchanged.map_or_else(Instant::now, |(_, since)| since);
        if since.elapsed() < leader_state.config.worker_timeout {
            return Ok(Some((listed, since)));
        }
        leader_state
            .settle()
            .await
            .map_err(|Deposed| Failure::Deposed)?;
        folders::clear(&self.store, &folder, listed, RETRIES).await?;
        self.store.delete(worker, &[], RETRIES).await?;
        Ok(None)
    }

    fn note(&self, outcome: Result<(), Failure>) {
        if let Err(failure) = outcome {
            self.failures.add(1);
            warn!("a sweep of the store leaves a folder: {failure}");
        }
    }
}

fn has_ended(leader_state: &LeaderState, owner: &Owner) -> bool {
    let Ok(key) = ShuffleKey::new(&owner.application, owner.shuffle) else {
        return false;
    };
    leader_state.apply(|cluster, _| {
        let mut away = (cluster.workers).with_standing(|one| one != Standing::Available);
        cluster.applications.is_over(&key)
            || (owner.placement != 0 && cluster.applications.is_superseded(&key, owner.placement))
            || (Bug::HastySweep.is_planted() && away.next().is_some())
    })
}
