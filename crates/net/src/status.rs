//! What a connection shows of itself to the reaper.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use croupier_base::budget::{Account, Pool};
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) struct Status {
    opened: Instant,
    /// When it last moved a byte, in milliseconds since `opened`.
    progress: AtomicU64,
    /// Whether the service, and not the peer, has to move next.
    pub(crate) waits_for_us: AtomicBool,
    /// Whether a reply is on its way. One that is sent from a file holds no memory.
    pub(crate) is_sending: AtomicBool,
    pub(crate) is_admitted: AtomicBool,
    pub(crate) is_stopping: AtomicBool,
    pub(crate) waker: AtomicWaker,
    pub(crate) accounts: Mutex<Vec<Account>>,
    /// What other pools have set aside for the message that is arriving.
    pub(crate) prepaid: Mutex<Vec<(Arc<Pool>, usize)>>,
}

impl Status {
    pub(crate) fn new() -> Self {
        Self {
            opened: Instant::now(),
            progress: 0.into(),
            waits_for_us: false.into(),
            is_sending: false.into(),
            is_admitted: false.into(),
            is_stopping: false.into(),
            waker: AtomicWaker::new(),
            accounts: Mutex::default(),
            prepaid: Mutex::default(),
        }
    }

    pub(crate) fn note_progress(&self) {
        self.progress
            .store(self.opened.elapsed().as_millis() as u64, Relaxed);
    }

    pub(crate) fn quiet_for(&self, now: Instant) -> Duration {
        now.duration_since(self.opened + Duration::from_millis(self.progress.load(Relaxed)))
    }

    /// How long the peer has left things as they are.
    pub(crate) fn stalled_for(&self, now: Instant) -> Duration {
        if self.waits_for_us.load(Relaxed) {
            Duration::ZERO
        } else {
            self.quiet_for(now)
        }
    }

    /// The pools in which it holds memory, and how much.
    pub(crate) fn holdings(&self) -> Vec<(Arc<Pool>, usize)> {
        (self.accounts.lock().iter())
            .filter(|account| account.held() > 0)
            .map(|account| (account.pool().clone(), account.held()))
            .chain(self.prepaid.lock().iter().cloned())
            .collect()
    }

    pub(crate) fn holds_memory(&self) -> bool {
        !self.holdings().is_empty()
    }
}
