//! The settings of a master.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use croupier_base::settings::{Declaration, Setting, SettingError, Settings};

use super::dynamic::Sources;
use super::peers::{self, Peers};
use super::{quota, tags};
use crate::security::Security;

const WORKER_TIMEOUT: Setting<Duration> = Setting::millis(
    "celeborn.master.heartbeat.worker.timeout",
    "120s",
    "A worker that is silent for this long is lost. Workers beat at a quarter of it, so give \
     them the same value.",
);
const APPLICATION_TIMEOUT: Setting<Duration> = Setting::millis(
    "celeborn.master.heartbeat.application.timeout",
    "300s",
    "An application that is silent for this long loses its shuffles.",
);
const MAX_WORKERS: Setting<usize> = Setting::count(
    "celeborn.master.slot.assign.maxWorkers",
    "10000",
    "The most workers that one shuffle is placed on.",
);
const MIN_WORKERS: Setting<usize> = Setting::count(
    "celeborn.master.slot.assign.minWorkers",
    "100",
    "An offer lists spare workers, for splits and failures, until it has this many.",
);
const PARTITION_SIZE: Setting<u64> = Setting::size(
    "celeborn.master.estimatedPartitionSize.initialSize",
    "64m",
    "The space that a slot is expected to take, until applications have reported theirs.",
);

const SWEEP_INTERVAL: Setting<Duration> = Setting::millis(
    "croupier.store.sweepInterval",
    "10min",
    "How often the leading master looks through the remote store for shuffles that have ended and \
     that no worker has deleted.",
);

const ELECTION_TIMEOUT: Setting<Duration> = Setting::millis(
    "croupier.master.electionTimeout",
    "500ms",
    "A leader that is silent for up to twice this is replaced. Raise it on all masters if a write \
     to their disks, or a message between them, can take half as long.",
);
const ELECTION_TIMEOUTS: RangeInclusive<Duration> =
    Duration::from_millis(50)..=Duration::from_secs(60);

pub(super) fn declarations() -> Vec<Declaration> {
    let own = [
        WORKER_TIMEOUT.declaration,
        APPLICATION_TIMEOUT.declaration,
        MAX_WORKERS.declaration,
        MIN_WORKERS.declaration,
        PARTITION_SIZE.declaration,
        SWEEP_INTERVAL.declaration,
        ELECTION_TIMEOUT.declaration,
        peers::PEERS.declaration,
        peers::ENABLED.declaration,
        peers::OWN_ID.declaration,
    ];
    own.into_iter()
        .chain(peers::NODE_KEYS)
        .chain(quota::declarations())
        .chain(tags::DECLARATIONS)
        .chain(crate::dynamic::DECLARATIONS.iter().copied())
        .collect()
}

pub(super) struct Config {
    pub peers: Peers,
    pub election_timeout: Duration,
    pub worker_timeout: Duration,
    pub application_timeout: Duration,
    pub sweep_interval: Duration,
    pub max_workers: usize,
    pub min_workers: usize,
    pub partition_size: u64,
    pub sources: Arc<Sources>,
}

impl Config {
    pub fn new(settings: &Settings, security: &Security) -> Result<Self, SettingError> {
        let (peers, election_timeout) = (Peers::new(settings)?, settings.get(&ELECTION_TIMEOUT)?);
        if !peers.is_empty() {
            security.check_for_group()?;
        }
        if !ELECTION_TIMEOUTS.contains(&election_timeout) {
            let problem = "expected 50ms to 60s; a bare number is milliseconds";
            return Err(settings.invalid(ELECTION_TIMEOUT.key(), problem));
        }
        Ok(Self {
            peers,
            election_timeout,
            worker_timeout: worker_timeout(settings)?,
            application_timeout: timeout(settings, APPLICATION_TIMEOUT)?,
            sweep_interval: timeout(settings, SWEEP_INTERVAL)?,
            max_workers: settings.get(&MAX_WORKERS)?,
            min_workers: settings.get(&MIN_WORKERS)?,
            partition_size: settings.get(&PARTITION_SIZE)?,
            sources: Sources::new(settings)?.into(),
        })
    }
}

pub(crate) fn worker_timeout(settings: &Settings) -> Result<Duration, SettingError> {
    timeout(settings, WORKER_TIMEOUT)
}

fn timeout(settings: &Settings, setting: Setting<Duration>) -> Result<Duration, SettingError> {
    let timeout = settings.get(&setting)?;
    // `300` is a likely slip for `300s`, and would delete the data of running jobs.
    if timeout < Duration::from_secs(1) {
        let problem = "expected at least 1s; a bare number is milliseconds";
        return Err(settings.invalid(setting.key(), problem));
    }
    Ok(timeout)
}
