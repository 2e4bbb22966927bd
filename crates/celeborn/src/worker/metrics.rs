//! What a worker counts, under Celeborn's names.

use std::time::Duration;

pub(super) use croupier_base::metrics::Counted;
use croupier_base::metrics::{Counter, Histogram, Metric, Timer};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::protocol::Status;

macro_rules! metrics {
    ($($kind:ident $field:ident: $type:ty = $name:literal, $help:literal;)*) => {
        #[derive(Default)]
        pub(super) struct Metrics {
            $(pub $field: $type,)*
            pub record_writes: Outcomes,
            pub record_reads: Outcomes,
            push_pauses: Pauses,
            replica_pauses: Pauses,
        }

        impl Metrics {
            fn declared(&self) -> Vec<Metric> {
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
    histogram file_sizes: Histogram = "PartitionFileSizeBytes", "Sizes of committed files that have data.";
    gauge files_in_memory: Counter = "MemoryStorageFileCount", "Committed files that are kept in memory.";

    timer primary_push_time: Timer = "PrimaryPushDataTime", "Time to acknowledge a push.";
    timer replica_push_time: Timer = "ReplicaPushDataTime", "Time to acknowledge a replica.";
    counter writes: Counter = "WriteDataSuccessCount", "Pushes that were stored.";
    counter write_failures: Counter = "WriteDataFailCount", "Pushes that failed here.";
    counter hard_splits: Counter = "WriteDataHardSplitCount", "Batches refused by a hard split.";
    counter replication_failures: Counter = "ReplicateDataFailCount", "Pushes whose replica failed.";
    counter replica_write_failures: Counter = "ReplicateDataWriteFailCount", "Pushes that their replica could not write.";
    counter replica_dial_failures: Counter = "ReplicateDataCreateConnectionFailCount", "Pushes whose replica could not be reached.";
    counter replica_disconnections: Counter = "ReplicateDataConnectionExceptionCount", "Pushes whose connection to their replica broke.";
    counter replica_timeouts: Counter = "ReplicateDataTimeoutCount", "Pushes whose replica did not answer in time.";
    counter replica_refusals: Counter = "ReplicateDataFailNonCriticalCauseCount", "Pushes that their replica refused for another cause.";
    timer buffer_wait_time: Timer = "TakeBufferTime", "Time that a push waited for memory, of those that did.";
    timer flush_time: Timer = "FlushLocalDataTime", "Time of one write to a segment.";
    counter flushes: Counter = "LocalFlushCount", "Writes to segments.";
    counter flushed_bytes: Counter = "LocalFlushSize", "Bytes written to segments.";

    timer handshake_time: Timer = "PrimaryPushDataHandshakeTime", "Time to answer a map partition's handshake.";
    timer region_start_time: Timer = "PrimaryRegionStartTime", "Time to start a region.";
    timer region_finish_time: Timer = "PrimaryRegionFinishTime", "Time to finish a region.";
    timer segment_start_time: Timer = "PrimarySegmentStartTime", "Time to start a segment of hybrid shuffle.";
    counter handshake_failures: Counter = "PushDataHandshakeFailCount", "Handshakes of map partitions that failed.";
    counter region_start_failures: Counter = "RegionStartFailCount", "Regions that could not be started.";
    counter region_finish_failures: Counter = "RegionFinishFailCount", "Regions that could not be finished.";
    counter segment_start_failures: Counter = "SegmentStartFailCount", "Segments of hybrid shuffle that could not be started.";
    gauge credit_streams: Counter = "ActiveCreditStreamCount", "Streams of map partitions that are open.";

    timer open_time: Timer = "OpenStreamTime", "Time to answer an open request.";
    counter opens: Counter = "OpenStreamSuccessCount", "Streams opened.";
    counter open_failures: Counter = "OpenStreamFailCount", "Opens that failed.";
    gauge streams: Counter = "ActiveChunkStreamCount", "Streams open.";
    counter evicted_streams: Counter = "EvictedChunkStreamCount", "Streams dropped for newer ones.";
    timer fetch_time: Timer = "FetchLocalChunkTime", "Time to ready a chunk from disk.";
    timer memory_fetch_time: Timer = "FetchMemoryChunkTime", "Time to ready a chunk from memory.";
    counter fetch_failures: Counter = "FetchLocalChunkFailCount", "Chunk fetches that failed, except from memory.";
    counter memory_fetch_failures: Counter = "FetchMemoryChunkFailCount", "Chunk fetches from memory that failed.";
    histogram chunk_sizes: Histogram = "FetchChunkTransferSize", "Sizes of the chunks served.";
    timer transfer_time: Timer = "FetchChunkTransferTime", "Time from a chunk being ready until its socket has taken it.";

    timer sort_time: Timer = "SortTime", "Time to sort a file.";
    gauge sorting: Counter = "SortingFiles", "Files being sorted.";
    gauge pending_sorts: Counter = "PendingSortTasks", "Sorts that wait for their turn.";
    gauge sorted_files: Counter = "SortedFiles", "Files sorted since the start.";
    gauge sorted_bytes: Counter = "SortedFileSize", "Bytes sorted since the start.";
    gauge sort_waiters: Counter = "SortedFileWaiters", "Readers waiting for a sort or a local copy.";
    counter index_hits: Counter = "IndexCacheHitCount", "Uses of a batch index that was cached.";
    counter index_misses: Counter = "IndexCacheMissCount", "Uses of a batch index that was not.";
}

impl Metrics {
    pub fn list(&self) -> Vec<Metric> {
        let (push, replica) = (&self.push_pauses, &self.replica_pauses);
        let mut all = self.declared();
        #[rustfmt::skip]
        all.extend([
            Metric::total("FetchLocalChunkSuccessCount", "Chunks readied from disk.", self.fetch_time.count()),
            Metric::total("FetchMemoryChunkSuccessCount", "Chunks readied from memory.", self.memory_fetch_time.count()),
            Metric::total("PausePushData", "Times that a push waited for a disk or a replica.", push.count.get() + replica.count.get()),
            Metric::total("PausePushDataTime", "Milliseconds in which some client's push waited.", push.millis()),
            Metric::value("PausePushDataStatus", "1 while a client's push waits.", push.status()),
            Metric::counter("PausePushDataAndReplicate", "Times that another worker's push waited for a disk.", &replica.count),
            Metric::total("PausePushDataAndReplicateTime", "Milliseconds in which some other worker's push waited.", replica.millis()),
            Metric::value("PausePushDataAndReplicateStatus", "1 while another worker's push waits.", replica.status()),
        ]);
        all.extend(self.record_writes.list("write"));
        all.extend(self.record_reads.list("read"));
        all
    }

    /// Counts a wait on the push port, which `takes_primaries`, or on the replicate port.
    pub fn pause(&self, takes_primaries: bool) -> Pause<'_> {
        let pauses = match takes_primaries {
            true => &self.push_pauses,
            false => &self.replica_pauses,
        };
        let began = Instant::now();
        pauses.state.lock().begin(began);
        pauses.count.add(1);
        Pause {
            pauses,
            wait_time: &self.buffer_wait_time,
            began,
        }
    }

    pub fn note_replication_failure(&self, status: Status) {
        let of_cause = match status {
            Status::WriteFailReplica => &self.replica_write_failures,
            Status::CreateConnectionFailReplica => &self.replica_dial_failures,
            Status::ConnectionExceptionReplica => &self.replica_disconnections,
            Status::TimeoutReplica => &self.replica_timeouts,
            _ => &self.replica_refusals,
        };
        of_cause.add(1);
        self.replication_failures.add(1);
    }
}

fn histogram(name: &str, help: &'static str, histogram: &Histogram) -> Metric {
    Metric::histogram(name, help, histogram)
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

/// How the reads or the writes of commit records went. Celeborn keeps the same facts in a database.
#[derive(Default)]
pub(super) struct Outcomes {
    successes: Counter,
    failures: Counter,
}

impl Outcomes {
    pub fn note(&self, is_success: bool) {
        match is_success {
            true => self.successes.add(1),
            false => self.failures.add(1),
        }
    }

    fn list(&self, operation: &str) -> [Metric; 2] {
        let help = "Commit records written, and read at the start.";
        [("success", &self.successes), ("fail", &self.failures)].map(|(status, count)| {
            Metric::counter("MetadataOperationStatusCount", help, count)
                .labelled("dbBackend", "records")
                .labelled("operation", operation)
                .labelled("status", status)
        })
    }
}

/// The waits of one port's pushes for memory.
#[derive(Default)]
pub(super) struct Pauses {
    count: Counter,
    state: Mutex<PauseState>,
}

#[derive(Default)]
struct PauseState {
    waiting: usize,
    /// Since when one push or another has been waiting.
    since: Option<Instant>,
    earlier: Duration,
}

impl PauseState {
    fn begin(&mut self, now: Instant) {
        self.waiting += 1;
        self.since.get_or_insert(now);
    }

    fn end(&mut self, now: Instant) {
        self.waiting -= 1;
        if self.waiting == 0 {
            (self.earlier, self.since) = (self.total(now), None);
        }
    }

    fn total(&self, now: Instant) -> Duration {
        self.earlier + self.since.map_or(Duration::ZERO, |since| now - since)
    }
}

impl Pauses {
    fn millis(&self) -> u64 {
        self.state.lock().total(Instant::now()).as_millis() as u64
    }

    fn status(&self) -> f64 {
        f64::from(self.state.lock().waiting > 0)
    }
}

/// One push's wait, which ends when this is dropped.
pub(super) struct Pause<'a> {
    pauses: &'a Pauses,
    wait_time: &'a Timer,
    began: Instant,
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.wait_time.record(self.began.elapsed());
        self.pauses.state.lock().end(Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_in_which_several_pushes_wait_counts_once() {
        let (mut state, start) = (PauseState::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        state.begin(at(0));
        state.begin(at(1));
        state.end(at(2));
        assert_eq!(state.total(at(3)).as_secs(), 3);
        state.end(at(4));
        state.begin(at(10));
        assert_eq!(state.total(at(11)).as_secs(), 5);
    }
}
