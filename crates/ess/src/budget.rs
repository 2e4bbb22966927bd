//! How the memory budget and the descriptors are shared out.

use std::sync::Arc;

use croupier_base::budget::{Pool, ShareTable, default_limit};
use croupier_base::metrics::Metric;
use croupier_base::settings::{Setting, SettingError, Settings};
use croupier_disk::Tenant;

use crate::shares::Shares;

pub(crate) const MEMORY: Setting<u64> = Setting::size(
    "croupier.memory.limit",
    "",
    "The most memory for buffers, streams, registrations and caches; at least 8m. Default: 1g or \
     1/64 of the machine's or control group's memory, whichever is more, but at most half of it.",
);
pub(crate) const DESCRIPTORS: Setting<usize> = Setting::count(
    "croupier.descriptors.limit",
    "",
    "The most descriptors to use, for files and connections. Default: the process's limit.",
);
pub(crate) const INDEX_CACHE: Setting<u64> = Setting::size(
    "spark.shuffle.service.index.cache.size",
    "100m",
    "The most memory for cached indexes, within their share of the budget.",
);

const LEAST_MEMORY: u64 = 8 << 20;
const LEAST_DESCRIPTORS: usize = 64;
/// What an idle connection takes, without and with the state of its ciphers.
const CONNECTION_BYTES: [usize; 2] = [3 << 10, 12 << 10];
/// Room for 20,000 connections with ciphers, which a budget of 1g gives.
const USUAL_CONNECTION_BYTES: usize = 250 << 20;
/// An open file with its path and its place in the disk's table.
const OPEN_FILE_BYTES: usize = 512;
/// Room for the default index cache.
const USUAL_TABLE_BYTES: usize = 103 << 20;
/// Pushed blocks fill whatever they are given, so the default gives them no more for each disk.
const USUAL_PUSH_BYTES: usize = 25 << 20;

/// The budget in bytes.
pub(crate) fn memory_limit(settings: &Settings) -> Result<u64, SettingError> {
    match settings.given(&MEMORY)? {
        None => Ok(default_limit(64, 1 << 30).max(LEAST_MEMORY)),
        Some(..LEAST_MEMORY) => Err(MEMORY.invalid("expected at least 8m")),
        Some(total) => Ok(total),
    }
}

/// Each use has its own share, so that none can wait for memory that a later step of it holds.
/// A share is sure of its part, and borrows from what the parts leave.
pub(crate) struct Budget {
    total: usize,
    /// Registrations and merge state. The index cache has what they leave of its sure part.
    pub(crate) tables: Arc<Pool>,
    pub(crate) input: Arc<Pool>,
    /// Open streams, and other requests until they are answered.
    pub(crate) requests: Arc<Pool>,
    /// Small requests that need no disk.
    calls: Arc<Pool>,
    /// The lists of blocks in the disks' queues.
    reads: Arc<Pool>,
    pub(crate) replies: Arc<Pool>,
    applications: ShareTable<Tenant, Shares>,
    pub(crate) push_bytes: usize,
    pub(crate) index_cache_bytes: usize,
    /// Without the network threads' own descriptors.
    pub(crate) max_connections: usize,
}

/// The descriptors that the service may use.
pub(crate) struct Descriptors {
    pub(crate) files: usize,
    pub(crate) sockets: usize,
}

impl Descriptors {
    pub(crate) fn new(settings: &Settings) -> Result<Self, SettingError> {
        let limit = croupier_sys::descriptor_limit();
        let descriptors = settings
            .given(&DESCRIPTORS)?
            .map_or(limit, |given| given.min(limit));
        if descriptors < LEAST_DESCRIPTORS {
            let problem = format!("expected at least {LEAST_DESCRIPTORS}, also in ulimit -n");
            return Err(DESCRIPTORS.invalid(problem));
        }
        Ok(Self::out_of(descriptors, memory_limit(settings)? as usize))
    }

    /// Open files get at most 2% of the `memory`.
    fn out_of(descriptors: usize, memory: usize) -> Self {
        // The rest is for the state, the runtimes and the other ports.
        let ours = descriptors - (descriptors / 4).clamp(LEAST_DESCRIPTORS * 5 / 8, 512);
        let files = (ours / 2).min(4096).max(ours / 4);
        let files = files.min(memory / 100 * 2 / OPEN_FILE_BYTES);
        let sockets = ours - files;
        Self { files, sockets }
    }
}

impl Budget {
    pub(crate) fn new(
        settings: &Settings,
        descriptors: &Descriptors,
        disks: usize,
        has_ciphers: bool,
    ) -> Result<Self, SettingError> {
        let total = memory_limit(settings)? as usize;
        let percent = |share: usize| total / 100 * share;
        let index_cache_bytes = settings.get(&INDEX_CACHE)? as usize;
        let tables = (index_cache_bytes.saturating_add(percent(15)))
            .min(percent(32))
            .max(USUAL_TABLE_BYTES.min(percent(40)));
        let push_bytes = match settings.given(&MEMORY)? {
            Some(_) => percent(10),
            None => percent(10).min(disks * USUAL_PUSH_BYTES),
        };
        let each = CONNECTION_BYTES[usize::from(has_ciphers)];
        let files = descriptors.files * OPEN_FILE_BYTES;
        let connections = USUAL_CONNECTION_BYTES.clamp(percent(15), percent(57) - tables - files);
        let max_connections = (connections / each).min(descriptors.sockets);

        let root = Pool::new(total - push_bytes - files - max_connections * each);
        let share = |sure| root.share(percent(sure), total);
        Ok(Self {
            total,
            tables: root.share(tables, percent(40)),
            input: share(4),
            requests: share(15),
            calls: share(2),
            reads: share(2),
            replies: share(10),
            applications: ShareTable::default(),
            push_bytes,
            index_cache_bytes,
            max_connections,
        })
    }

    /// A request may take six times its frame, and must fit its pool.
    pub(crate) fn max_frame_bytes(&self) -> usize {
        self.total / 48
    }

    pub(crate) fn check_frame(&self, bytes: usize) -> Result<(), crate::Error> {
        match self.max_frame_bytes() {
            most if bytes > most => Err(crate::Error::BadArgument(format!(
                "a request of {bytes} bytes is too long: croupier.memory.limit allows {most}"
            ))),
            _ => Ok(()),
        }
    }

    pub(crate) fn shares(&self, application: Tenant) -> Arc<Shares> {
        let make = || Shares::new(&self.calls, &self.requests, &self.reads, &self.replies);
        self.applications.get(&application, make)
    }

    pub(crate) fn metrics(&self) -> Vec<Metric> {
        let total = self.total as f64;
        let limit = Metric::gauge("memoryLimitBytes", "The memory budget.", move || total);
        let sum = |pools: &[&Arc<Pool>], of: fn(&Pool) -> usize| {
            let pools = Vec::from_iter(pools.iter().map(|&pool| pool.clone()));
            move || pools.iter().map(|pool| of(pool)).sum::<usize>() as f64
        };
        let shares: [(_, &[_]); 5] = [
            ("tables", &[&self.tables]),
            ("input", &[&self.input]),
            ("requests", &[&self.requests, &self.reads]),
            ("calls", &[&self.calls]),
            ("replies", &[&self.replies]),
        ];
        let used = shares.map(|(name, pools)| {
            let help = "Memory in use, by share of the budget.";
            Metric::gauge("memoryUsedBytes", help, sum(pools, Pool::used)).labelled("share", name)
        });
        let waits = shares.map(|(name, pools)| {
            let help = "Waits for memory now, by share of the budget.";
            Metric::gauge("memoryWaits", help, sum(pools, Pool::waiting)).labelled("share", name)
        });
        let sparks = [
            Metric::gauge(
                "shuffle-server.usedHeapMemory",
                "Memory of tables and requests.",
                sum(
                    &[&self.tables, &self.requests, &self.reads, &self.calls],
                    Pool::used,
                ),
            ),
            Metric::gauge(
                "shuffle-server.usedDirectMemory",
                "Memory of network buffers.",
                sum(&[&self.input, &self.replies], Pool::used),
            ),
        ];
        [limit]
            .into_iter()
            .chain(used)
            .chain(waits)
            .chain(sparks)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Both ends of that many would need more descriptors than a test may count on.
    #[test]
    fn the_default_budget_has_room_for_20_000_connections_with_ciphers() {
        let large_cache = Settings::new().with(INDEX_CACHE.key(), "2g");
        for settings in [Settings::new(), large_cache] {
            let budget = Budget::new(&settings, &Descriptors::out_of(32_768, 1 << 30), 12, true);
            assert!(budget.unwrap().max_connections >= 20_000);
        }
    }

    #[test]
    fn the_sure_parts_and_the_connections_fit_any_budget() {
        for limit in ["8m", "256m", "400m", "1g", "64g"] {
            let settings = Settings::new().with(MEMORY.key(), limit);
            let descriptors =
                Descriptors::out_of(1 << 20, memory_limit(&settings).unwrap() as usize);
            let budget = Budget::new(&settings, &descriptors, 12, true).unwrap();
            let pools = [
                &budget.tables,
                &budget.input,
                &budget.requests,
                &budget.calls,
                &budget.reads,
                &budget.replies,
            ];
            let sure: usize = pools.iter().map(|pool| pool.guaranteed()).sum();
            let connections = budget.max_connections * CONNECTION_BYTES[1];
            let files = descriptors.files * OPEN_FILE_BYTES;
            assert!(sure + connections + files + budget.push_bytes <= budget.total);
        }
    }
}
