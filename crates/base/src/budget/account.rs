//! Those who hold memory, and their waits for more.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use super::pool::{Borrower, Pool, QueuePosition};

/// An account holding no more than this may draw on the last quarter of its pool.
pub const MODEST_BYTES: usize = 32 << 10;

impl Pool {
    /// A new account, holding nothing.
    pub fn account(self: &Arc<Self>) -> Account {
        Account(Arc::new(Holdings {
            pool: self.clone(),
            held: 0.into(),
        }))
    }
}

/// One user of a pool, usually a connection. Clones share their holdings.
#[derive(Clone)]
pub struct Account(Arc<Holdings>);

struct Holdings {
    pool: Arc<Pool>,
    held: AtomicUsize,
}

impl Account {
    /// The pool it draws on.
    pub fn pool(&self) -> &Arc<Pool> {
        &self.0.pool
    }

    /// Bytes in its leases.
    pub fn held(&self) -> usize {
        self.0.held.load(Relaxed)
    }

    /// A lease of no bytes, to be grown.
    pub fn empty_lease(&self) -> Lease {
        Lease {
            account: self.clone(),
            bytes: 0,
        }
    }

    /// Reserves `bytes` if they are free now.
    pub fn try_reserve(&self, bytes: usize) -> Option<Lease> {
        self.take(bytes).then(|| Lease {
            account: self.clone(),
            bytes,
        })
    }

    /// Reserves `bytes`, waiting until they are free. See [`Pool::largest_lease`].
    pub fn reserve(&self, bytes: usize) -> Reserve {
        Reserve {
            account: self.clone(),
            bytes,
            place: None,
        }
    }

    fn as_borrower_of(&self, bytes: usize) -> Borrower {
        match self.held().saturating_add(bytes) > MODEST_BYTES {
            true => Borrower::Greedy,
            false => Borrower::Modest,
        }
    }

    fn take(&self, bytes: usize) -> bool {
        let taken = bytes == 0 || self.pool().take(bytes, self.as_borrower_of(bytes));
        if taken {
            self.0.held.fetch_add(bytes, Relaxed);
        }
        taken
    }
}

/// Reserved bytes, returned on drop.
pub struct Lease {
    account: Account,
    bytes: usize,
}

impl Lease {
    /// Its size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whose it is.
    pub fn account(&self) -> &Account {
        &self.account
    }

    /// Grows to at least `bytes` if the difference is free now.
    pub fn try_grow_to(&mut self, bytes: usize) -> bool {
        let grown = self.account.take(bytes.saturating_sub(self.bytes));
        if grown {
            self.bytes = self.bytes.max(bytes);
        }
        grown
    }

    /// Records what was really allocated. Growth is granted even past the limit, so it is only
    /// for overheads that are small beside what was reserved.
    pub fn settle(&mut self, bytes: usize) {
        let Holdings { pool, held } = &*self.account.0;
        if bytes > self.bytes {
            held.fetch_add(bytes - self.bytes, Relaxed);
            pool.force(bytes - self.bytes);
        } else if bytes < self.bytes {
            held.fetch_sub(self.bytes - bytes, Relaxed);
            pool.release(self.bytes - bytes);
        }
        self.bytes = bytes;
    }

    /// Moves up to `bytes` into a lease of their own.
    #[must_use]
    pub fn split(&mut self, bytes: usize) -> Lease {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        Lease {
            account: self.account.clone(),
            bytes,
        }
    }

    /// Takes over the bytes of another lease on the same pool.
    pub fn absorb(&mut self, mut other: Lease) {
        debug_assert!(Arc::ptr_eq(self.account.pool(), other.account.pool()));
        let bytes = std::mem::take(&mut other.bytes);
        other.account.0.held.fetch_sub(bytes, Relaxed);
        self.account.0.held.fetch_add(bytes, Relaxed);
        self.bytes += bytes;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.settle(0);
    }
}

/// A wait for memory. Dropping it gives up its place.
pub struct Reserve {
    account: Account,
    bytes: usize,
    place: Option<QueuePosition>,
}

impl Reserve {
    /// The bytes it waits for.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn leave(&mut self) {
        if let Some(place) = self.place.take() {
            self.account.pool().leave(place);
        }
    }
}

impl Future for Reserve {
    type Output = Lease;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Lease> {
        if let Some(lease) = self.account.try_reserve(self.bytes) {
            self.leave();
            return Poll::Ready(lease);
        }
        let (pool, borrower) = (self.account.pool(), self.account.as_borrower_of(self.bytes));
        self.place = Some(pool.enqueue(self.place, borrower, self.bytes, cx.waker()));
        // Covers a release since the attempt, and passes on a wake-up that we could not use.
        self.account.pool().wake_next();
        Poll::Pending
    }
}

impl Drop for Reserve {
    fn drop(&mut self) {
        self.leave();
    }
}
