//! Memory in order of arrival.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{Account, Lease, Pool};

/// Serves a pool's memory in order of arrival. It suits a pool that stays full for as long as a
/// disk or a peer is the bottleneck, where a large request must not starve behind small ones.
pub struct ArrivalQueue {
    account: Account,
    turn: tokio::sync::Mutex<()>,
    /// The pool knows only of the one whose turn it is.
    waiters: Mutex<Waiters>,
    /// Their number, for the path that takes no lock.
    waiting: AtomicUsize,
}

#[derive(Default)]
struct Waiters {
    arrivals: u64,
    /// By arrival, with the bytes that each wants.
    queue: BTreeMap<u64, (usize, oneshot::Sender<Lease>)>,
}

impl ArrivalQueue {
    /// A queue in front of `pool`.
    pub fn new(pool: &Arc<Pool>) -> Self {
        Self {
            account: pool.account(),
            turn: tokio::sync::Mutex::new(()),
            waiters: Mutex::default(),
            waiting: 0.into(),
        }
    }

    /// Whose its leases are. What is taken here directly does not queue.
    pub fn account(&self) -> &Account {
        &self.account
    }

    /// How many wait.
    pub fn waiting(&self) -> usize {
        self.waiting.load(SeqCst)
    }

    /// Reserves `bytes` if they are free now and nobody waits.
    pub fn try_reserve(&self, bytes: usize) -> Option<Lease> {
        (self.waiting() == 0).then(|| self.account.try_reserve(bytes))?
    }

    /// Reserves `bytes` after all who came earlier.
    pub async fn reserve(&self, bytes: usize) -> Lease {
        if let Some(lease) = self.try_reserve(bytes) {
            return lease;
        }
        let (sender, granted) = oneshot::channel();
        let place = self.join(bytes, sender);
        let in_turn = async {
            let _turn = self.turn.lock().await;
            let lease = self.account.reserve(bytes).await;
            drop(place);
            self.serve_followers();
            lease
        };
        tokio::select! {
            biased;
            Ok(lease) = granted => lease,
            lease = in_turn => lease,
        }
    }

    fn join(&self, bytes: usize, sender: oneshot::Sender<Lease>) -> QueueEntry<'_> {
        let mut waiters = self.waiters.lock();
        waiters.arrivals += 1;
        let number = waiters.arrivals;
        waiters.queue.insert(number, (bytes, sender));
        self.waiting.store(waiters.queue.len(), SeqCst);
        QueueEntry {
            queue: self,
            number,
        }
    }

    /// Serves all who fit at once. Were each to wake only the next, those who are served would be
    /// back before the last had run, and the queue would outlast the shortage for good.
    fn serve_followers(&self) {
        let queue = &mut self.waiters.lock().queue;
        while let Some(next) = queue.first_entry()
            && let Some(lease) = self.account.try_reserve(next.get().0)
        {
            drop(next.remove().1.send(lease));
        }
        self.waiting.store(queue.len(), SeqCst);
    }
}

struct QueueEntry<'a> {
    queue: &'a ArrivalQueue,
    number: u64,
}

impl Drop for QueueEntry<'_> {
    fn drop(&mut self) {
        let waiters = &mut self.queue.waiters.lock().queue;
        waiters.remove(&self.number);
        self.queue.waiting.store(waiters.len(), SeqCst);
    }
}
