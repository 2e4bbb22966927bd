use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

/// A read error cannot be probed for, so it is remembered for this many probes.
const PROBES_AFTER_ERROR: u32 = 5;
/// An operation that took this long was not answered from the page cache.
const WAITED_FOR_DEVICE: Duration = Duration::from_millis(100);
const NEVER: u64 = u64::MAX;

/// The condition of a disk. Requests are tried in every condition, so it recovers by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DiskHealth {
    /// It answers.
    Healthy,
    /// Some of its local directories cannot be used, and the others can.
    Degraded,
    /// None of its local directories can be used, or the device has just reported an error.
    Failed,
    /// Operations have waited for `croupier.disk.hungAfter`, and the device has completed none.
    Hung,
}

/// What a disk's threads report, readable without waiting for any of them.
pub(crate) struct ThreadReports {
    epoch: Instant,
    /// For each thread, when its present operation began.
    busy_since: Box<[AtomicU64]>,
    /// When an operation that had waited for the device last ended.
    last_progress: AtomicU64,
    last_device_error: AtomicU64,
    pub(crate) roots: AtomicUsize,
    pub(crate) failed_roots: AtomicUsize,
    hung_after: Duration,
    error_memory: Duration,
}

impl ThreadReports {
    pub(crate) fn new(threads: usize, hung_after: Duration, probe_interval: Duration) -> Self {
        Self {
            epoch: Instant::now(),
            busy_since: (0..threads).map(|_| NEVER.into()).collect(),
            last_progress: NEVER.into(),
            last_device_error: NEVER.into(),
            roots: 0.into(),
            failed_roots: 0.into(),
            hung_after,
            error_memory: probe_interval.saturating_mul(PROBES_AFTER_ERROR),
        }
    }

    pub(crate) fn set_busy(&self, thread: usize, since: Option<Instant>) {
        self.busy_since[thread].store(since.map_or(NEVER, |at| self.stamp(at)), Relaxed);
    }

    /// The thread's operation has ended, and its next begins. Returns how long it took.
    pub(crate) fn note_progress(&self, thread: usize) -> Duration {
        let now = self.stamp(Instant::now());
        let began = self.busy_since[thread].swap(now, Relaxed);
        let took = Duration::from_micros(now.saturating_sub(began));
        if took >= WAITED_FOR_DEVICE {
            self.last_progress.store(now, Relaxed);
        }
        took
    }

    pub(crate) fn note_device_error(&self) {
        self.last_device_error
            .store(self.stamp(Instant::now()), Relaxed);
    }

    pub(crate) fn longest_operation(&self) -> Duration {
        let ages = self.busy_since.iter().filter_map(|since| self.age(since));
        ages.max().unwrap_or_default()
    }

    /// On a busy device one operation can wait long behind others, which is no stall.
    pub(crate) fn stalled_for(&self) -> Duration {
        let since_progress = self.age(&self.last_progress).unwrap_or(Duration::MAX);
        self.longest_operation().min(since_progress)
    }

    pub(crate) fn health(&self) -> DiskHealth {
        let failed_roots = self.failed_roots.load(Relaxed);
        match self.device_health() {
            DiskHealth::Healthy if failed_roots == 0 => DiskHealth::Healthy,
            DiskHealth::Healthy if failed_roots < self.roots.load(Relaxed) => DiskHealth::Degraded,
            DiskHealth::Healthy => DiskHealth::Failed,
            other => other,
        }
    }

    /// Whatever has become of its roots.
    pub(crate) fn device_health(&self) -> DiskHealth {
        let has_erred = self
            .age(&self.last_device_error)
            .is_some_and(|age| age < self.error_memory);
        if self.stalled_for() >= self.hung_after {
            DiskHealth::Hung
        } else if has_erred {
            DiskHealth::Failed
        } else {
            DiskHealth::Healthy
        }
    }

    fn stamp(&self, at: Instant) -> u64 {
        at.duration_since(self.epoch).as_micros() as u64
    }

    fn age(&self, stamp: &AtomicU64) -> Option<Duration> {
        let stamp = Some(stamp.load(Relaxed)).filter(|&stamp| stamp != NEVER)?;
        Some(
            self.epoch
                .elapsed()
                .saturating_sub(Duration::from_micros(stamp)),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    /// Two threads whose operations began two hours ago.
    fn busy() -> ThreadReports {
        let reports = ThreadReports {
            epoch: Instant::now() - 2 * HOUR,
            ..ThreadReports::new(2, HOUR, HOUR)
        };
        (0..2).for_each(|thread| reports.set_busy(thread, Some(reports.epoch)));
        reports
    }

    #[test]
    fn a_long_operation_is_no_hang_while_the_device_completes_others() {
        let reports = busy();
        assert_eq!(reports.health(), DiskHealth::Hung);
        reports.note_progress(1);
        assert_eq!(reports.health(), DiskHealth::Healthy);
        assert!(reports.longest_operation() >= 2 * HOUR);
    }

    #[test]
    fn an_answer_from_the_page_cache_does_not_hide_a_hang() {
        let reports = busy();
        reports.set_busy(1, Some(Instant::now() + HOUR));
        reports.note_progress(1);
        assert_eq!(reports.health(), DiskHealth::Hung);
    }
}
