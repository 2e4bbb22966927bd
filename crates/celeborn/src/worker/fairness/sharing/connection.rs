//! What each connection is waiting for, counted for the share whose push it carried last.

use std::future::poll_fn;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

use super::{Share, Thread};

/// So many pushes in a row make a share hungry, for so many periods.
const HUNGRY_STREAK: u64 = 4;
const HUNGRY_PERIODS: u32 = 8;
/// On the thread's clock. A shorter one does not end a wait for the network.
const SHORT_BREAK: u64 = 8;

/// What a connection can wait for, beside its thread.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Wait {
    /// Its client, which is nothing that others compete for.
    #[default]
    Nothing,
    /// The rest of a push.
    Network,
    /// The memory of a disk or a replica.
    Memory,
}

/// Clones are the same one.
#[derive(Clone)]
pub struct Connection(Arc<Inner>);

struct Inner {
    thread_number: usize,
    thread: Arc<Thread>,
    task: AtomicWaker,
    state: Mutex<State>,
}

/// Times are on the thread's clock.
#[derive(Default)]
struct State {
    share: Option<Arc<Share>>,
    /// What it will wait for when this turn ends.
    wait: Wait,
    /// From when it is woken until its turn.
    ready_since: Option<u64>,
    /// For as long as each turn ends in the middle of a push.
    receiving_since: Option<u64>,
    last_reception: Option<Range<u64>>,
    is_paused: bool,
    turn_began: u64,
    last_turn: u64,
    /// Its pushes since it last had nothing to read.
    streak: u64,
}

impl Connection {
    pub(super) fn new(thread_number: usize, thread: Arc<Thread>) -> Self {
        Self(Arc::new(Inner {
            thread_number,
            thread,
            task: AtomicWaker::new(),
            state: Mutex::default(),
        }))
    }

    pub(super) fn thread_number(&self) -> usize {
        self.0.thread_number
    }

    pub fn work_for(&self, share: &Arc<Share>) {
        let state = &mut *self.0.state.lock();
        if !(state.share.as_ref()).is_some_and(|known| Arc::ptr_eq(known, share)) {
            self.0
                .update(state, |state| state.share = Some(share.clone()));
        }
    }

    /// Names the cause of the connection's next sleeps.
    pub fn expect(&self, wait: Wait) {
        self.0.state.lock().wait = wait;
    }

    /// Runs the connection's `work` with a waker of its own: the runtime does not tell who is in
    /// the queue of a thread.
    pub async fn watch<T>(&self, mut work: Pin<&mut impl Future<Output = T>>) -> T {
        let waker = self.waker();
        let _ended = Ended(&self.0);
        poll_fn(|cx| {
            self.0.task.register(cx.waker());
            self.begin_turn();
            let outcome = work.as_mut().poll(&mut Context::from_waker(&waker));
            self.end_turn();
            outcome
        })
        .await
    }

    pub(super) fn waker(&self) -> Waker {
        self.0.clone().into()
    }

    pub(super) fn begin_turn(&self) {
        self.0.update(&mut self.0.state.lock(), |state| {
            (state.turn_began, state.ready_since) = (self.0.now(), None);
        });
    }

    pub(super) fn end_turn(&self) {
        self.0.update(&mut self.0.state.lock(), |state| {
            let now = self.0.now();
            state.last_turn = now - state.turn_began;
            state.streak += state.last_turn;
            let is_hungry = state.last_turn > 0 && state.streak >= HUNGRY_STREAK;
            if let Some(share) = state.share.as_ref().filter(|_| is_hungry) {
                share.hunger.store(HUNGRY_PERIODS, Relaxed);
            }
            if state.wait == Wait::Nothing {
                state.streak = 0;
            }
            state.is_paused = state.wait == Wait::Memory;
            // By chance a read can end just where a push does, though the next is on its way.
            if let Some(since) = state.receiving_since.take() {
                state.last_reception = Some(since..now);
            }
            if state.wait == Wait::Network {
                let is_recent = |last: &Range<u64>| state.turn_began < last.end + SHORT_BREAK;
                let resumed = state.last_reception.take().filter(is_recent);
                state.receiving_since = Some(resumed.map_or(now, |last| last.start));
            }
        });
    }
}

impl Inner {
    /// Changes the state, and the counts with it.
    fn update(&self, state: &mut State, change: impl FnOnce(&mut State)) {
        self.for_each_count(state, |count| count.fetch_sub(1, Relaxed));
        change(state);
        if let Some(share) = &state.share {
            let own = &share.threads[self.thread_number];
            own.ready.begin(state.ready_since);
            own.receiving.begin(state.receiving_since);
        }
        self.for_each_count(state, |count| count.fetch_add(1, Relaxed));
    }

    fn for_each_count(&self, state: &State, change: impl Fn(&AtomicU32) -> u32) {
        let Some(share) = &state.share else { return };
        let own = &share.threads[self.thread_number];
        let (is_ready, is_receiving) =
            (state.ready_since.is_some(), state.receiving_since.is_some());
        for (counts, count) in [
            (is_ready, &self.thread.ready),
            (is_ready, &own.ready.count),
            (is_receiving, &own.receiving.count),
            (is_receiving && !is_ready, &share.receiving),
            (state.is_paused, &own.paused),
        ] {
            if counts {
                change(count);
            }
        }
    }

    fn now(&self) -> u64 {
        self.thread.pushes.load(Relaxed)
    }
}

impl Wake for Inner {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.update(&mut self.state.lock(), |state| {
            // The wait of one with long turns counts sooner, since it has shown that it wants more.
            let since = self.now().saturating_sub(state.last_turn);
            state.ready_since.get_or_insert(since);
        });
        self.task.wake();
    }
}

/// Takes a connection out of the counts, though copies of its waker may outlive it.
struct Ended<'a>(&'a Inner);

impl Drop for Ended<'_> {
    fn drop(&mut self) {
        self.0
            .update(&mut self.0.state.lock(), |state| state.share = None);
    }
}
