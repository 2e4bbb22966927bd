//! One master's part in a group: its start, its upkeep and its stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{Config, Raft, SnapshotPolicy};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use crate::error::Error;
use crate::incoming::IncomingSnapshot;
use crate::network::{Dialer, Network, PATIENCE};
use crate::pb::{self, Change, Peer, Profile, Role};
use crate::storage::{self, Log, LogDirectory, Mirror, Records};
use crate::system::{ENTRIES_BETWEEN_CHECKPOINTS, ENTRIES_KEPT, with_randomness};
use crate::types::{LeaderId, Metrics, Types};

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
/// Beyond it, entries that the records reflect are dropped from the log.
const MAX_LOG_BYTES: usize = 8 << 20;
const MAX_FORWARDED: usize = 16;

/// How a master takes part.
pub struct Options {
    /// Who it is.
    pub profile: Profile,
    /// All masters that its settings list, itself included. None for a single master.
    pub peers: Vec<Peer>,
    /// Each gets a copy of the log.
    pub directories: Vec<Arc<dyn LogDirectory>>,
    /// How it reaches the others.
    pub dialer: Arc<dyn Dialer>,
    /// A leader is replaced after a silence of up to twice this.
    pub election_timeout: Duration,
    /// If no copy of the log can be read, start without it rather than stop.
    pub start_empty: bool,
    /// Keep the records, and go on without the other members.
    pub leave_group: bool,
    /// Records from elsewhere. With any, a master that is in no larger group founds one on them.
    pub imported: Vec<Change>,
}

/// What a master can say of the group without asking.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    /// Whether it leads, and is in touch with a majority.
    pub is_leader: bool,
    /// Whether it or another does.
    pub has_leader: bool,
    /// Raft's term.
    pub term: u64,
    /// The leaders that it has seen take office, itself included.
    pub leader_changes: u64,
    /// The index of its last entry.
    pub log_index: u64,
    /// The index of the last entry that it has applied.
    pub applied_index: u64,
    /// The size of the entries that it still holds.
    pub log_bytes: usize,
    /// The members that vote.
    pub voters: usize,
    /// On the leader, the entries that the slowest member is behind.
    pub lag: u64,
    /// On the leader, the members that do not answer.
    pub unreachable: usize,
}

/// A master's handle on its group. Clones share it.
#[derive(Clone)]
pub struct Group(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub id: u64,
    pub profile: Profile,
    /// By name.
    pub peers: Vec<Peer>,
    pub election_timeout: Duration,
    pub raft: Raft<Types, Records>,
    pub network: Network,
    pub mirror: Mirror,
    pub records: Records,
    /// The last leader whose entries or heartbeat this master took, and when.
    pub heard: watch::Sender<Option<(u64, Instant)>>,
    /// The latest leader that it heard of while it could not write, and so could not follow.
    pub successor: watch::Sender<Option<LeaderId>>,
    /// It has looked whether its state is of the same cluster as its peers'.
    pub has_looked: watch::Sender<bool>,
    pub failure: watch::Sender<Option<Error>>,
    pub incoming: Mutex<IncomingSnapshot>,
    /// Held for a change of the members.
    pub changing: tokio::sync::Mutex<()>,
    pub forwarding: Semaphore,
    leader_changes: AtomicU64,
    writers: Mutex<JoinSet<()>>,
}

impl Group {
    /// Reads the log, and starts Raft on the caller's runtime. Then [`run`](Self::run) is due.
    pub async fn start(mut options: Options) -> Result<Self, Error> {
        let mut stored = storage::load(&options.directories, options.start_empty).await?;
        let membership = stored.membership();
        let names = Vec::from_iter(membership.nodes().map(|(_, node)| node.name()));
        let has_others = membership.nodes().any(|(&id, _)| id != stored.id());
        let profile = options.profile.clone();
        if has_others && options.leave_group {
            warn!("leaving the group of {}", names.join(", "));
            stored.found_alone(profile, stored.records());
        } else if has_others && options.peers.is_empty() {
            return Err(Error::PeersMissing(names.join(", ")));
        } else if !has_others && !options.imported.is_empty()
            || names.is_empty() && options.peers.len() <= 1
        {
            stored.found_alone(profile, options.imported);
        }
        let (id, members) = (stored.id(), stored.membership().nodes().count());
        let ids = Vec::from_iter(stored.membership().nodes().map(|(&id, _)| id));
        let (mirror, writers) =
            Mirror::start(stored.image, stored.generation, &options.directories);
        mirror.note_members(ids.into_iter());
        let is_alone = mirror.is_alone();
        let (network, records) = (Network::new(options.dialer), Records(mirror.clone()));
        let (config, log) = (
            config(options.election_timeout, is_alone)?,
            Log(mirror.clone()),
        );
        let raft = Raft::new(id, config.into(), network.clone(), log, records.clone());
        let raft = with_randomness(raft).await.map_err(Error::raft)?;
        // Its first metrics are empty, and would have a member tell its peers that it is blank.
        let has_loaded = |metrics: &Metrics| metrics.membership_config.nodes().count() == members;
        (raft.wait(None).metrics(has_loaded, "load").await).map_err(Error::raft)?;
        options
            .peers
            .sort_by(|one, other| one.name.cmp(&other.name));
        Ok(Self(Arc::new(Shared {
            id,
            raft,
            has_looked: watch::Sender::new(!is_alone || options.peers.len() <= 1),
            profile: options.profile,
            peers: options.peers,
            election_timeout: options.election_timeout,
            network,
            mirror,
            records,
            heard: watch::Sender::new(None),
            successor: watch::Sender::new(None),
            failure: watch::Sender::new(None),
            incoming: Mutex::default(),
            changing: tokio::sync::Mutex::default(),
            forwarding: Semaphore::new(MAX_FORWARDED),
            leader_changes: AtomicU64::new(0),
            writers: writers.into(),
        })))
    }

    /// Joins the group and looks after it. Resolves when this master has to stop.
    pub async fn run(&self) -> Error {
        let mut failures = self.0.failure.subscribe();
        let told = async {
            let failure = failures.wait_for(Option::is_some).await;
            failure.ok().and_then(|failure| failure.clone())
        };
        tokio::select! {
            Some(error) = told => error,
            error = self.0.stay_enrolled() => error,
            error = self.0.watch_leaders() => error,
            never = self.0.keep_up() => match never {},
        }
    }

    /// Stops Raft, and closes the files of the directories that answer.
    pub async fn stop(&self) {
        self.0.mirror.close();
        let writers = std::mem::take(&mut *self.0.writers.lock());
        let _ = timeout(PATIENCE, async {
            let _ = self.0.raft.shutdown().await;
            writers.join_all().await
        })
        .await;
    }

    /// A committed record, as far as this master knows.
    pub fn get(&self, key: &str) -> Option<Vec<u8>> {
        self.0.records.get(key)
    }

    /// Visits the committed records under `prefix`, with the rest of their keys.
    pub fn scan(&self, prefix: &str, visit: impl FnMut(&str, &[u8])) {
        self.0.records.scan(prefix, visit);
    }

    /// Resolves when what was committed or imported so far would outlast a crash. Only a single master has to
    /// wait for that, since it goes on from memory while its disks fail.
    pub async fn durable(&self) {
        if self.0.mirror.is_alone() {
            self.0.mirror.written().await;
        }
    }

    /// What is wrong with the copies of the log.
    pub fn troubles(&self) -> Vec<String> {
        self.0.mirror.troubles()
    }

    /// Why another master should not be stopped yet, if that is so.
    pub fn obstacle(&self) -> Option<&'static str> {
        let metrics = self.0.metrics();
        let mut voters = metrics.committed_membership_config.voter_ids();
        if self.0.mirror.is_out_of_order() {
            Some("it cannot write its log")
        } else if self.0.leader(&metrics).is_none() {
            Some("it is in touch with no leader")
        } else if !voters.any(|id| id == self.0.id) {
            Some("it is catching up with the leader")
        } else {
            None
        }
    }

    /// Its figures.
    pub fn figures(&self) -> Figures {
        let metrics = self.0.metrics();
        let leader = self.0.leader(&metrics);
        let members = match self.0.term().is_some() {
            true => self.0.roster(&metrics),
            false => Vec::new(),
        };
        let unreachable = members.iter().filter(|one| one.role() == Role::Unreachable);
        Figures {
            is_leader: leader == Some(self.0.id),
            has_leader: leader.is_some(),
            term: metrics.current_term,
            leader_changes: self.0.leader_changes.load(Relaxed),
            log_index: metrics.last_log_index.unwrap_or(0),
            applied_index: metrics.last_applied.map_or(0, |id| id.index),
            log_bytes: self.0.mirror.log_bytes(),
            voters: metrics.membership_config.voter_ids().count(),
            lag: members.iter().filter_map(|one| one.lag).max().unwrap_or(0),
            unreachable: unreachable.count(),
        }
    }
}

impl Shared {
    pub fn metrics(&self) -> Metrics {
        self.raft.metrics().borrow_watched().clone()
    }

    /// The id of its group, or 0 while it is in none.
    pub fn group(&self) -> u64 {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let mut members = metrics.membership_config.nodes();
        members.next().map_or(0, |(_, node)| node.group)
    }

    pub fn member(&self, id: u64) -> Option<pb::Node> {
        let metrics = self.raft.metrics();
        (metrics.borrow_watched().membership_config.get_node(&id)).cloned()
    }

    /// Logs and counts the leaders, until Raft fails.
    async fn watch_leaders(&self) -> Error {
        let (mut changes, mut last) = (self.raft.server_metrics(), None);
        loop {
            let vote = changes.borrow_watched().vote;
            if vote.committed
                && last != Some(vote)
                && let Some(leader) = self.member(vote.leader_id.node_id)
            {
                // The first is the one that was stored.
                if last.replace(vote).is_some() || vote.leader_id.node_id != self.id {
                    self.leader_changes.fetch_add(1, Relaxed);
                }
                if !self.peers.is_empty() {
                    info!(
                        "master {} leads in term {}",
                        leader.name(),
                        vote.leader_id.term
                    );
                }
            }
            if changes.changed().await.is_err() {
                let cause = self.metrics().running_state.err();
                return Error::Raft(cause.map_or_else(String::new, |cause| cause.to_string()));
            }
        }
    }

    async fn keep_up(&self) -> std::convert::Infallible {
        loop {
            sleep(UPKEEP_INTERVAL).await;
            if self.mirror.log_bytes() > MAX_LOG_BYTES {
                let _ = self.raft.trigger().snapshot().await;
                let _ = self.raft.trigger().purge_log(u64::MAX / 2).await;
            }
            if self.term().is_some() {
                if self.mirror.is_out_of_order() {
                    let _ = timeout(PATIENCE, self.hand_over("")).await;
                }
                let _ = timeout(PATIENCE, self.finish_change()).await;
            }
        }
    }
}

fn config(election_timeout: Duration, is_alone: bool) -> Result<Config, Error> {
    let millis = election_timeout.as_millis() as u64;
    let config = Config {
        heartbeat_interval: millis / 5,
        election_timeout_min: millis * 3 / 5,
        election_timeout_max: millis,
        enable_pre_vote: Some(true),
        // It skips the pre-vote, so a former leader that restarts would depose its successor.
        enable_leader_restore: Some(is_alone),
        // Refusing it would stop the leader over a follower's older copy of the log.
        allow_log_reversion: Some(true),
        backoff: Some("50ms 100ms ...200ms".to_owned()),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_BETWEEN_CHECKPOINTS),
        max_in_snapshot_log_to_keep: ENTRIES_KEPT,
        ..Config::default()
    };
    config.validate().map_err(Error::raft)
}
