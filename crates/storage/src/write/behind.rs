//! The bytes that one destination has yet to write.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use croupier_base::budget::{Account, ArrivalQueue, Pool};
use croupier_base::metrics::Counter;
use croupier_disk::Disk;
use parking_lot::Mutex;

/// What holds bytes back in the hope of a larger write.
pub trait Flush: Send + Sync {
    /// Hands them to the disk. It is no longer listed.
    fn flush(self: Arc<Self>);
}

/// One disk's share of the memory for writes. A disk that stalls can use up only this.
pub struct WriteBehind {
    /// Where the bytes go.
    pub disk: Disk,
    /// Pays for bytes that are held back or being written.
    pub memory: Account,
    /// A part of the share, for what is arriving and what waits for its turn to be written. Those
    /// who bring more wait here.
    pub backlog: Arc<ArrivalQueue>,
    /// The runs that wait for the disk or are being written.
    pub queued_runs: Counter,
    held_back: AtomicUsize,
    /// Oldest first, since those have gathered the most or have stopped gathering.
    listed: Mutex<VecDeque<Weak<dyn Flush>>>,
}

impl WriteBehind {
    /// A longer queue would not make a destination any faster.
    pub const BACKLOG_BYTES: usize = 80 << 20;

    /// For `disk`, in its `share`.
    pub fn new(disk: Disk, share: &Arc<Pool>) -> Self {
        Self {
            disk,
            memory: share.account(),
            backlog: ArrivalQueue::new(&share.share(0, Self::BACKLOG_BYTES)).into(),
            queued_runs: Counter::default(),
            held_back: 0.into(),
            listed: Mutex::default(),
        }
    }

    /// Whether the backlog is three quarters full, so that the disk has work for a while.
    pub fn is_backed_up(&self) -> bool {
        let backlog = self.backlog.account().pool();
        backlog.used() >= 3 * backlog.spare()
    }

    /// Counts bytes of its memory that are not on their way to the disk yet.
    pub fn hold_back(&self, bytes: usize) {
        self.held_back.fetch_add(bytes, Relaxed);
    }

    /// They are now.
    pub fn release(&self, bytes: usize) {
        self.held_back.fetch_sub(bytes, Relaxed);
    }

    /// Has `holder` flushed when memory runs short.
    pub fn list(&self, holder: Weak<dyn Flush>) {
        let mut listed = self.listed.lock();
        if listed.len() == listed.capacity() {
            listed.retain(|holder| holder.strong_count() > 0);
            let live = listed.len();
            listed.shrink_to(2 * live);
            listed.reserve(live);
        }
        listed.push_back(holder);
    }

    /// Starts writes once half of the memory that it can have is held back, or somebody waits for
    /// more than the writes under way will free. Call it with no holder locked.
    pub fn relieve(&self) {
        let (share, held_back) = (self.memory.pool(), self.held_back.load(Relaxed));
        let capacity = share.guaranteed().max(share.used() + share.spare());
        let under_way = share.used().saturating_sub(held_back);
        let mut kept = held_back.saturating_sub(share.shortfall().saturating_sub(under_way));
        if held_back > capacity / 2 {
            // Several at a time, so that the disk's threads wake once for them.
            kept = kept.min(capacity / 2 - capacity / 16);
        } else if kept == held_back {
            return;
        }
        // One that fills again meanwhile must not keep this thread here.
        let listed = self.listed.lock().len();
        for _ in (0..listed).take_while(|_| self.held_back.load(Relaxed) > kept) {
            let oldest = self.listed.lock().pop_front();
            if let Some(oldest) = oldest.and_then(|holder| holder.upgrade()) {
                oldest.flush();
            }
        }
    }
}
