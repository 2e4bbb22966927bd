//! How a worker's memory limit is shared out.
//!
//! Each pool is emptied by something that needs no pool before it in this order: `push_input`,
//! `forwards`, the peer's `replica_input`, `writes`, the disk. So two workers that replicate to
//! each other cannot wait in a circle.

use std::sync::Arc;

use croupier_base::budget::{Account, ArrivalQueue, Pool, ShareTable};
use croupier_base::metrics::{Counter, Metric};
use croupier_storage::{Pages, WriteBehind};
use tokio::sync::Notify;

use crate::protocol::WorkerId;

/// Below this a chunk of a map range would not fit `replies`.
pub(super) const LEAST_MEMORY: usize = 16 << 20;

/// Most guarantees grow with the limit only up to this. The rest is lent to whoever is busy.
pub(super) const USUAL_MEMORY: usize = 1 << 30;
const BACKLOG_BYTES: usize = WriteBehind::BACKLOG_BYTES;
/// In each direction. At 100 ms a request, this fills a link of 20 Gbit/s.
const STORE_BYTES: usize = 256 << 20;

pub(super) struct Memory {
    pub push_input: Arc<Pool>,
    pub replica_input: Arc<Pool>,
    pub fetch_input: Arc<Pool>,
    pub rpc_input: Arc<Pool>,
    /// Pushes on their way to a replica. Each replica has a share.
    forwards: Arc<Pool>,
    replicas: ShareTable<Arc<WorkerId>, ArrivalQueue>,
    /// Batches on their way to a disk. Each disk has a share.
    pub writes: Arc<Pool>,
    /// Pages of `writes` that wait to be used again, out of what is lendable.
    pub pages: Arc<Pages>,
    idle_pages: Arc<Pool>,
    /// The share of `writes` for batches that are read only to be refused.
    pub unplaced: Arc<ArrivalQueue>,
    /// Answers to pushes, in both directions.
    pub acknowledgements: Arc<Pool>,
    /// Answers to pushes that are held back, out of what is lendable.
    pub held_replies: Account,
    /// Requests being worked on.
    pub requests: Arc<Pool>,
    pub replies: Arc<Pool>,
    /// Blocks of segments that readers are about to want, out of what is lendable.
    pub read_ahead: Arc<Pool>,
    /// Segments on their way to the remote store, and spans on their way back.
    pub uploads: Arc<Pool>,
    pub downloads: Arc<Pool>,
    pub indexes: Account,
    pub sorts: Account,
    /// The table of shuffles and their files.
    pub slots: Account,
    pub streams: Account,
    /// Committed files that stay in memory.
    pub files: Account,
    /// Asks for buffers to be written early.
    pub shortage: Notify,
    /// Connections that wait for the share of a disk or a replica.
    pub paused: Counter,
    /// The longest push that is held in memory, with its header. A longer one is streamed.
    pub largest_push: usize,
    /// What no pool is guaranteed.
    lendable: usize,
}

impl Memory {
    pub fn new(working: usize, for_files: usize, has_store: bool) -> Self {
        let budget = Pool::new(working);
        // In thirty-seconds. What must hold the largest push, chunk or index grows with the limit.
        let (part, usual_part) = (working / 32, working.min(USUAL_MEMORY) / 32);
        let fixed = |bytes| budget.share(bytes, bytes);
        let borrowing = |bytes| budget.share(bytes, working);
        let for_store = |bytes: usize| match has_store {
            true => budget.share(bytes.min(STORE_BYTES), STORE_BYTES),
            false => fixed(0),
        };
        let writes = borrowing(6 * part);
        let idle_pages = borrowing(0);
        Self {
            pages: Pages::new(&idle_pages).into(),
            idle_pages,
            push_input: borrowing(usual_part),
            replica_input: borrowing(usual_part),
            fetch_input: borrowing(usual_part),
            rpc_input: fixed(part),
            forwards: borrowing(3 * part),
            replicas: ShareTable::default(),
            unplaced: ArrivalQueue::new(&writes.share(0, BACKLOG_BYTES)).into(),
            writes,
            acknowledgements: borrowing(usual_part),
            held_replies: borrowing(0).account(),
            requests: borrowing(usual_part),
            replies: borrowing(2 * part),
            read_ahead: borrowing(0),
            uploads: for_store(2 * part),
            downloads: for_store(part),
            indexes: fixed(2 * part).account(),
            sorts: fixed(part).account(),
            slots: borrowing(4 * usual_part).account(),
            streams: fixed(part).account(),
            files: Pool::new(for_files).account(),
            shortage: Notify::new(),
            paused: Counter::default(),
            largest_push: (working / 16).min(BACKLOG_BYTES / 5),
            lendable: working - budget.used(),
        }
    }

    /// That of the push port, which `takes_primaries`, or of the replicate port.
    pub fn input_of(&self, takes_primaries: bool) -> &Arc<Pool> {
        match takes_primaries {
            true => &self.push_input,
            false => &self.replica_input,
        }
    }

    /// The share of the pushes that wait for `worker`.
    pub fn for_replica(&self, worker: &Arc<WorkerId>) -> Arc<ArrivalQueue> {
        let share = || ArrivalQueue::new(&self.forwards.share(0, BACKLOG_BYTES)).into();
        self.replicas.get(worker, share)
    }

    /// How many connections wait for the memory to read a push, or to store or forward it.
    pub fn paused_connections(&self) -> u64 {
        let unread = self.push_input.waiting() + self.replica_input.waiting();
        unread as u64 + self.paused.get()
    }

    pub fn metrics(self: &Arc<Self>) -> Vec<Metric> {
        type PoolOf = fn(&Memory) -> &Pool;
        let pools: [(_, PoolOf); 19] = [
            ("pushInput", |memory| &memory.push_input),
            ("replicaInput", |memory| &memory.replica_input),
            ("fetchInput", |memory| &memory.fetch_input),
            ("rpcInput", |memory| &memory.rpc_input),
            ("forwards", |memory| &memory.forwards),
            ("writes", |memory| &memory.writes),
            ("idlePages", |memory| &memory.idle_pages),
            ("acknowledgements", |memory| &memory.acknowledgements),
            ("heldReplies", |memory| memory.held_replies.pool()),
            ("requests", |memory| &memory.requests),
            ("replies", |memory| &memory.replies),
            ("readAhead", |memory| &memory.read_ahead),
            ("uploads", |memory| &memory.uploads),
            ("downloads", |memory| &memory.downloads),
            ("indexes", |memory| memory.indexes.pool()),
            ("sorts", |memory| memory.sorts.pool()),
            ("slots", |memory| memory.slots.pool()),
            ("streams", |memory| memory.streams.pool()),
            ("files", |memory| memory.files.pool()),
        ];
        let limit = |name, bytes: usize| {
            let help = "What a pool is guaranteed. The pool `lendable` is the rest of the budget.";
            Metric::gauge("memoryLimitBytes", help, move || bytes as f64).labelled("pool", name)
        };
        let mut metrics = vec![limit("lendable", self.lendable)];
        for (name, pool) in pools {
            let memory = self.clone();
            let used = move || pool(&memory).used() as f64;
            let used = Metric::gauge("memoryUsedBytes", "Memory lent out of a pool.", used);
            let memory = self.clone();
            let waits = move || pool(&memory).waiting() as f64;
            let waits = Metric::gauge("memoryWaits", "Waits for a pool's memory now.", waits);
            metrics.extend([
                waits.labelled("pool", name),
                used.labelled("pool", name),
                limit(name, pool(self).guaranteed()),
            ]);
        }
        let sum =
            |of: fn(&Pool) -> usize| pools.iter().map(|(_, pool)| of(pool(self))).sum::<usize>();
        let (used, limit) = (
            sum(Pool::used) as f64,
            (self.lendable + sum(Pool::guaranteed)) as f64,
        );
        #[rustfmt::skip]
        metrics.extend([
            Metric::value("DirectMemoryUsedBytes", "Memory lent out of all pools.", used),
            Metric::value("DirectMemoryUsageRatio", "The share of the budget that is in use.", used / limit),
            Metric::value("MemoryFileStorageSize", "Memory of committed files that are kept there.", self.files.held() as f64),
        ]);
        metrics
    }
}
