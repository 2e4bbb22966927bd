//! A pool, its shares, and who waits for them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;

use parking_lot::Mutex;

/// A budget, or a share of one.
pub struct Pool {
    parent: Option<Arc<Pool>>,
    guaranteed: usize,
    limit: usize,
    is_for_crowd: bool,
    /// By its accounts and its shares. A share counts with at least its guarantee.
    used: AtomicUsize,
    /// By waiters here and in its shares, so that a release need not lock when there are none.
    wanted: AtomicUsize,
    waiters: Mutex<Waiters>,
}

#[derive(Default)]
struct Waiters {
    queue: BTreeMap<QueuePosition, Waker>,
    arrivals: u64,
    /// The shares that have waiters, with their number, by address.
    shares: BTreeMap<usize, (Arc<Pool>, usize)>,
}

/// Who asks a pool for memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Borrower {
    Modest,
    Greedy,
    Share,
}

/// Field order is serving order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QueuePosition {
    borrower: Borrower,
    bytes: usize,
    arrival: u64,
}

impl Pool {
    /// A pool of `limit` bytes.
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self::beneath(None, limit, limit))
    }

    /// A part of this pool. `guaranteed` bytes are set aside for it at once, whether or not they
    /// are free. Beyond them it borrows, up to `limit` in all, but never more than it leaves
    /// free: so a share that is stuck leaves memory to the others.
    ///
    /// A share with no guarantee that holds nothing may take any one lease that this pool has
    /// room for, so that no request is too large for it.
    pub fn share(self: &Arc<Self>, guaranteed: usize, limit: usize) -> Arc<Self> {
        self.force(guaranteed);
        let limit = limit.max(guaranteed);
        Arc::new(Self::beneath(Some(self.clone()), guaranteed, limit))
    }

    /// A share with no guarantee for many accounts, of which some may be stuck. Those that hold
    /// much stop at `limit`, and at three quarters of what it can borrow. The others borrow on.
    pub fn share_for_crowd(self: &Arc<Self>, limit: usize) -> Arc<Self> {
        let mut share = Self::beneath(Some(self.clone()), 0, limit);
        share.is_for_crowd = true;
        Arc::new(share)
    }

    fn beneath(parent: Option<Arc<Self>>, guaranteed: usize, limit: usize) -> Self {
        Self {
            parent,
            guaranteed,
            limit,
            is_for_crowd: false,
            used: 0.into(),
            wanted: 0.into(),
            waiters: Mutex::default(),
        }
    }

    /// The most that it holds, if it can borrow that much.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// What it can hold whatever the other shares do.
    pub fn guaranteed(&self) -> usize {
        self.guaranteed
    }

    /// Bytes lent out.
    pub fn used(&self) -> usize {
        self.used.load(SeqCst)
    }

    /// Bytes being waited for, here and in its shares.
    pub fn wanted(&self) -> usize {
        self.wanted.load(SeqCst)
    }

    /// How many wait for memory, here and in its shares.
    pub fn waiting(&self) -> usize {
        let waiters = self.waiters.lock();
        let in_shares = waiters.shares.values().map(|(_, count)| count);
        waiters.queue.len() + in_shares.sum::<usize>()
    }

    /// The most that one account is sure to get in the end; a wait for more might never end.
    pub fn largest_lease(&self) -> usize {
        match &self.parent {
            Some(parent) if self.guaranteed == 0 => parent.largest_lease(),
            _ => self.guaranteed - self.guaranteed / 4,
        }
    }

    /// Bytes that any account could reserve now.
    pub fn spare(&self) -> usize {
        self.room(self.used(), Borrower::Greedy)
    }

    /// Bytes that would have to come back for its waiters to be served, or for those of the pool
    /// that it lives off.
    pub fn shortfall(&self) -> usize {
        let (used, wanted) = (self.used(), self.wanted());
        let own = match wanted {
            0 => 0,
            _ => (used + wanted).saturating_sub(self.ceiling(used, Borrower::Greedy)),
        };
        match &self.parent {
            Some(parent) if self.guaranteed == 0 => own.max(parent.shortfall()),
            _ => own,
        }
    }

    fn room(&self, used: usize, borrower: Borrower) -> usize {
        self.ceiling(used, borrower).saturating_sub(used)
    }

    fn ceiling(&self, used: usize, borrower: Borrower) -> usize {
        let capacity = match &self.parent {
            Some(parent) if self.guaranteed == 0 && used == 0 => parent.lendable(),
            Some(parent) if self.guaranteed < self.limit => {
                let (free, borrowed) = (parent.lendable(), self.borrowed(used));
                let more = match borrower {
                    // Or the greedy, by borrowing first, would have had the last quarter.
                    Borrower::Modest if self.guaranteed > 0 => free,
                    _ => free.saturating_sub(borrowed) / 2,
                };
                let most = self.guaranteed + borrowed + more;
                match borrower {
                    Borrower::Modest if self.is_for_crowd => most,
                    _ if self.is_for_crowd => self.limit.min(most - most / 4),
                    _ => self.limit.min(most),
                }
            }
            _ => self.limit,
        };
        match borrower {
            Borrower::Greedy => capacity - self.guaranteed / 4,
            Borrower::Modest | Borrower::Share => capacity,
        }
    }

    fn lendable(&self) -> usize {
        self.room(self.used(), Borrower::Share)
    }

    fn borrowed(&self, used: usize) -> usize {
        used.saturating_sub(self.guaranteed)
    }

    /// The parent and its part in a change between `less` and `less + bytes`, if it has any.
    fn parents_part(&self, less: usize, bytes: usize) -> Option<(&Pool, usize)> {
        let part = self.borrowed(less + bytes) - self.borrowed(less);
        Some((self.parent.as_deref()?, part)).filter(|_| part > 0)
    }

    pub(super) fn take(&self, bytes: usize, borrower: Borrower) -> bool {
        loop {
            let used = self.used();
            if bytes > self.room(used, borrower) {
                return false;
            }
            let loan = self.parents_part(used, bytes);
            if loan.is_some_and(|(parent, part)| !parent.take(part, Borrower::Share)) {
                return false;
            }
            let taken = (self.used).compare_exchange(used, used + bytes, SeqCst, SeqCst);
            match (taken, loan) {
                (Ok(_), _) => return true,
                (Err(_), Some((parent, part))) => parent.release(part),
                (Err(_), None) => {}
            }
        }
    }

    /// Takes `bytes` even past the limit.
    pub(super) fn force(&self, bytes: usize) {
        // The parent first, so that a release on another thread never returns more than it lent.
        let Some(parent) = &self.parent else {
            self.used.fetch_add(bytes, SeqCst);
            return;
        };
        loop {
            let used = self.used();
            let part = self.parents_part(used, bytes).map_or(0, |(_, part)| part);
            if part > 0 {
                parent.force(part);
            }
            let taken = (self.used).compare_exchange(used, used + bytes, SeqCst, SeqCst);
            if taken.is_ok() {
                return;
            }
            parent.release(part);
        }
    }

    pub(super) fn release(&self, bytes: usize) {
        let less = self.used.fetch_sub(bytes, SeqCst) - bytes;
        match self.parents_part(less, bytes) {
            Some((parent, part)) => parent.release(part),
            None => self.wake_next(),
        }
    }

    /// Wakes one waiter that fits, here and in each share. Each passes the wake-up on.
    pub(super) fn wake_next(&self) {
        if self.wanted() == 0 {
            return;
        }
        let waiters = self.waiters.lock();
        let first_greedy = QueuePosition {
            borrower: Borrower::Greedy,
            bytes: 0,
            arrival: 0,
        };
        let firsts = [
            waiters.queue.first_key_value(),
            waiters.queue.range(first_greedy..).next(),
        ];
        let next = (firsts.into_iter().flatten())
            .find(|(place, _)| place.bytes <= self.room(self.used(), place.borrower))
            .map(|(_, waker)| waker.clone());
        let shares = Vec::from_iter(waiters.shares.values().map(|(share, _)| share.clone()));
        drop(waiters);
        if let Some(waker) = next {
            waker.wake();
        }
        shares.iter().for_each(|share| share.wake_next());
    }

    /// Gives a waiter a place, or renews the one that it has.
    pub(super) fn enqueue(
        self: &Arc<Self>,
        old: Option<QueuePosition>,
        borrower: Borrower,
        bytes: usize,
        waker: &Waker,
    ) -> QueuePosition {
        let mut waiters = self.waiters.lock();
        waiters.arrivals += 1;
        let place = QueuePosition {
            borrower,
            bytes,
            arrival: old.map_or(waiters.arrivals, |old| old.arrival),
        };
        if let Some(old) = old {
            waiters.queue.remove(&old);
        }
        waiters.queue.insert(place, waker.clone());
        drop(waiters);
        if old.is_none() {
            self.note_arrival(bytes);
        }
        place
    }

    pub(super) fn leave(self: &Arc<Self>, place: QueuePosition) {
        self.waiters.lock().queue.remove(&place);
        self.note_departure(place.bytes);
        self.wake_next();
    }

    fn note_arrival(self: &Arc<Self>, bytes: usize) {
        self.wanted.fetch_add(bytes, SeqCst);
        if let Some(parent) = &self.parent {
            (parent.waiters.lock().shares)
                .entry(Arc::as_ptr(self).addr())
                .or_insert_with(|| (self.clone(), 0))
                .1 += 1;
            parent.note_arrival(bytes);
        }
    }

    fn note_departure(self: &Arc<Self>, bytes: usize) {
        self.wanted.fetch_sub(bytes, SeqCst);
        if let Some(parent) = &self.parent {
            let (mut waiters, address) = (parent.waiters.lock(), Arc::as_ptr(self).addr());
            if let Some((_, count)) = waiters.shares.get_mut(&address) {
                *count -= 1;
                if *count == 0 {
                    waiters.shares.remove(&address);
                }
            }
            drop(waiters);
            parent.note_departure(bytes);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if let Some(parent) = &self.parent
            && self.guaranteed > 0
        {
            parent.release(self.guaranteed);
        }
    }
}
