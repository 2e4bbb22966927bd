//! The bytes that follow an upload's frame: a pushed block, or something that is refused.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use croupier_base::budget::Reserve;
use croupier_net::{Closed, Link};
use futures_util::FutureExt;
use tokio::time::{Sleep, sleep};

use crate::Error;
use crate::merge::{Input, Progress, Push};
use crate::protocol::BlockPushReturnCode;

/// How long a block waits for memory before it is dropped as a collision.
const PATIENCE: Duration = Duration::from_secs(1);
/// The same on a connection that also fetches, whose requests wait behind the block.
const PATIENCE_BESIDE_FETCHES: Duration = Duration::from_millis(25);
/// A waiting block looks this often whether its partition has come free.
const RETRY: Duration = Duration::from_millis(25);

pub(super) struct Upload {
    pub(super) request_id: i64,
    body: Body,
    wait: Option<Box<Wait>>,
}

enum Body {
    Block(Push),
    Refused { remaining: u64, error: Error },
}

struct Wait {
    since: Instant,
    memory: Option<Reserve>,
    retry: Pin<Box<Sleep>>,
}

impl Input for Link {
    fn bytes(&self) -> &[u8] {
        self.input()
    }

    fn skip(&mut self, count: usize) {
        self.consume(count);
    }

    fn take_bytes(&mut self, count: usize) -> Vec<u8> {
        self.take_input(count)
    }
}

impl Upload {
    /// `len` bytes follow.
    pub(super) fn new(request_id: i64, len: u64, push: Result<Push, Error>) -> Self {
        let refused = |error| Body::Refused {
            remaining: len,
            error,
        };
        Self {
            request_id,
            body: push.map_or_else(refused, Body::Block),
            wait: None,
        }
    }

    pub(super) fn waits_for_memory(&self) -> bool {
        self.wait.is_some()
    }

    /// Ready when it has taken some bytes, and with `true` when it has all of them.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        link: &mut Link,
        has_fetched: bool,
    ) -> Poll<Result<bool, Closed>> {
        let push = match &mut self.body {
            Body::Block(push) => push,
            Body::Refused { remaining, .. } => {
                ready!(link.poll_fill(cx, (*remaining).min(1) as usize))?;
                let count = (*remaining).min(link.input().len() as u64);
                link.consume(count as usize);
                *remaining -= count;
                return Poll::Ready(Ok(*remaining == 0));
            }
        };
        let Some(wanted) = push.wanted() else {
            return Poll::Ready(Ok(true));
        };
        ready!(link.poll_fill_to_take(cx, wanted))?;
        match push.feed(link) {
            Progress::Moved => self.wait = None,
            Progress::NeedsMemory(account, bytes) => {
                let wait = self.wait.get_or_insert_with(|| {
                    Box::new(Wait {
                        since: Instant::now(),
                        memory: None,
                        retry: Box::pin(sleep(RETRY)),
                    })
                });
                let patience = if has_fetched {
                    PATIENCE_BESIDE_FETCHES
                } else {
                    PATIENCE
                };
                if wait.since.elapsed().max(push.disk_delay()) >= patience {
                    push.give_up();
                    self.wait = None;
                } else {
                    let memory = wait.memory.get_or_insert_with(|| account.reserve(bytes));
                    if memory.poll_unpin(cx).is_pending() {
                        ready!(wait.retry.poll_unpin(cx));
                        wait.retry.as_mut().reset((Instant::now() + RETRY).into());
                    }
                    wait.memory = None;
                }
            }
        }
        Poll::Ready(Ok(push.wanted().is_none()))
    }

    pub(super) fn outcome(self) -> Result<BlockPushReturnCode, Error> {
        match self.body {
            Body::Block(push) => push.reply(),
            Body::Refused { error, .. } => Err(error),
        }
    }
}
