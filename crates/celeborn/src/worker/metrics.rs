//! What a worker counts, under Celeborn's names.

use croupier_base::metrics::{Counter, Metric, Timer};

macro_rules! metrics {
    ($($kind:ident $field:ident: $type:ty = $name:literal, $help:literal;)*) => {
        #[derive(Default)]
        pub(super) struct Metrics {
            $(pub $field: $type,)*
        }

        impl Metrics {
            pub fn list(&self) -> Vec<Metric> {
                vec![$($kind($name, $help, &self.$field),)*]
            }
        }
    };
}

metrics! {
    gauge connections: Counter = "ActiveConnectionCount", "Connections open.";
    counter failed_connections: Counter = "FailedConnectionCount", "Connections ended by an error.";
    counter idle_connections: Counter = "IdleConnectionCount", "Connections closed as idle.";
    counter evicted_connections: Counter = "EvictedConnectionCount", "Connections closed for others.";

    timer reserve_time: Timer = "ReserveSlotsTime", "Time to reserve slots.";
    counter slots_allocated: Counter = "SlotsAllocated", "Slots reserved.";
    gauge open_slots: Counter = "ActiveSlotsCount", "Slots reserved and not yet committed.";
    timer commit_time: Timer = "CommitFilesTime", "Time to commit files.";
    counter commit_failures: Counter = "CommitFilesFailCount", "Files whose commit failed.";

    timer primary_push_time: Timer = "PrimaryPushDataTime", "Time to acknowledge a push.";
    timer replica_push_time: Timer = "ReplicaPushDataTime", "Time to acknowledge a replica.";
    counter writes: Counter = "WriteDataSuccessCount", "Pushes that were stored.";
    counter write_failures: Counter = "WriteDataFailCount", "Pushes that failed here.";
    counter hard_splits: Counter = "WriteDataHardSplitCount", "Batches refused by a hard split.";
    counter replication_failures: Counter = "ReplicateDataFailCount", "Pushes whose replica failed.";
    counter pauses: Counter = "PausePushData", "Times that a push waited for a disk or a replica.";
    timer flush_time: Timer = "FlushLocalDataTime", "Time of one write to a segment.";

    timer open_time: Timer = "OpenStreamTime", "Time to answer an open request.";
    counter opens: Counter = "OpenStreamSuccessCount", "Streams opened.";
    counter open_failures: Counter = "OpenStreamFailCount", "Opens that failed.";
    gauge streams: Counter = "ActiveChunkStreamCount", "Streams open.";
    counter evicted_streams: Counter = "EvictedChunkStreamCount", "Streams dropped for newer ones.";
    timer fetch_time: Timer = "FetchLocalChunkTime", "Time to ready a chunk from disk.";
    timer memory_fetch_time: Timer = "FetchMemoryChunkTime", "Time to ready a chunk from memory.";
    counter fetch_failures: Counter = "FetchLocalChunkFailCount", "Chunk fetches that failed.";

    timer sort_time: Timer = "SortTime", "Time to sort a file.";
    gauge sorting: Counter = "SortingFiles", "Files being sorted.";
    gauge pending_sorts: Counter = "PendingSortTasks", "Sorts that wait for their turn.";
    gauge sorted_files: Counter = "SortedFiles", "Files sorted since the start.";
    gauge sorted_bytes: Counter = "SortedFileSize", "Bytes sorted since the start.";
    gauge sort_waiters: Counter = "SortedFileWaiters", "Readers waiting for a sort or a local copy.";
    counter index_hits: Counter = "IndexCacheHitCount", "Uses of a batch index that was cached.";
    counter index_misses: Counter = "IndexCacheMissCount", "Uses of a batch index that was not.";
}

fn timer(name: &str, help: &'static str, timer: &Timer) -> Metric {
    Metric::timer(name, help, timer)
}

fn counter(name: &str, help: &'static str, counter: &Counter) -> Metric {
    Metric::counter(name, help, counter)
}

fn gauge(name: &str, help: &'static str, level: &Counter) -> Metric {
    let level = level.clone();
    Metric::gauge(name, help, move || level.get() as f64)
}

/// One unit of a gauge, taken back however its holder ends.
pub(super) struct Counted(Counter);

impl Counted {
    pub fn new(gauge: &Counter) -> Self {
        gauge.add(1);
        Self(gauge.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.sub(1);
    }
}
