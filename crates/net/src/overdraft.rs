//! The way out when the starts of messages fill a pool, and each waits for the rest of its memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use croupier_base::budget::Pool;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{Mutex, OwnedMutexGuard};

/// Lets one connection of a server at a time finish a message beyond the input pool's limit.
#[derive(Clone, Default)]
pub(crate) struct Overdraft {
    held_by_waiters: Arc<AtomicUsize>,
    permit: Arc<Mutex<()>>,
}

/// The right to overdraw.
pub(crate) type OverdraftPermit = OwnedMutexGuard<()>;

/// A connection that holds input while it waits for more memory.
pub(crate) struct Waiter {
    held_by_waiters: Arc<AtomicUsize>,
    held: usize,
    /// Only if no release could end its wait. The latest waiter counts all the earlier ones, so
    /// it either fits in the end or gets the permit.
    pub(crate) permit: Option<BoxFuture<'static, OverdraftPermit>>,
}

impl Overdraft {
    pub(crate) fn waiter(&self, pool: &Pool, held: usize, missing: usize) -> Waiter {
        let stuck = self.held_by_waiters.fetch_add(held, SeqCst) + held;
        let is_deadlocked = held > 0 && stuck + missing > pool.largest_lease();
        Waiter {
            held_by_waiters: self.held_by_waiters.clone(),
            held,
            permit: is_deadlocked.then(|| self.permit.clone().lock_owned().boxed()),
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.held_by_waiters.fetch_sub(self.held, SeqCst);
    }
}
