//! The handlers.
//!
//! Wake-ups and writes cost far more than a quick call does. So while no call waits, a connection
//! runs its quick calls itself. Otherwise one handler runs quick calls back to back and writes their
//! replies together, and wakes another only when it is about to wait or has used up its slice.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::queue::{CallQueue, Started, Work};
use super::responder::{Job, Responder};
use crate::{Handler, RemoteException};

/// How long a task keeps replies, and its thread, to itself.
const SLICE: Duration = Duration::from_micros(200);
/// A connection that overran its slice leaves its calls to the handlers for this many times as
/// long, so that calls which compute can run side by side.
const PAUSE_FACTOR: u32 = 16;

pub async fn run(queue: Arc<CallQueue>, handler: Arc<impl Handler>) {
    let mut unflushed: Vec<Arc<Responder>> = Vec::new();
    let mut slice_began = Instant::now();
    let mut took_one = false;
    loop {
        let work = queue.take(took_one);
        took_one = work.is_some();
        let call = match work {
            Some(Work::Started(call)) => Some(call),
            Some(Work::Waiting(job)) => start(job, &handler),
            None => {
                flush(&mut unflushed);
                queue.wait().await;
                slice_began = Instant::now();
                continue;
            }
        };
        let Some(mut call) = call else {
            continue;
        };
        poll_fn(|context| {
            let polled = call.poll(context);
            if polled.is_pending() {
                flush(&mut unflushed);
                queue.hand_over();
            }
            polled
        })
        .await;
        let Started { responder, .. } = call;
        if !unflushed.iter().any(|known| Arc::ptr_eq(known, &responder)) {
            unflushed.push(responder);
        }
        if slice_began.elapsed() > SLICE {
            flush(&mut unflushed);
            queue.hand_over();
            tokio::task::yield_now().await;
            slice_began = Instant::now();
        }
    }
}

/// Runs one connection's calls on its own task, in the place of an idle handler.
pub struct InlineHandler<H> {
    handler: Arc<H>,
    paused_until: Instant,
}

impl<H: Handler> InlineHandler<H> {
    pub fn new(handler: Arc<H>) -> Self {
        Self {
            handler,
            paused_until: Instant::now(),
        }
    }

    /// Takes `jobs` until one has to wait, which a handler then finishes, or the slice is over.
    /// The replies are left to be flushed.
    pub fn run(&mut self, jobs: &mut impl Iterator<Item = Job>, queue: &CallQueue) {
        let began = Instant::now();
        if began < self.paused_until || !queue.lend_handler() {
            return;
        }
        let mut unfinished = None;
        for mut call in jobs.filter_map(|job| start(job, &self.handler)) {
            if (call.poll(&mut Context::from_waker(Waker::noop()))).is_pending() {
                unfinished = Some(call);
            }
            let took = began.elapsed();
            if took > SLICE {
                self.paused_until = began + took * PAUSE_FACTOR;
            }
            if took > SLICE || unfinished.is_some() {
                break;
            }
        }
        queue.return_handler(unfinished);
    }
}

/// `None` if the reply has nowhere to go now.
fn start(job: Job, handler: &Arc<impl Handler>) -> Option<Started> {
    let Job {
        header,
        call,
        responder,
    } = job.responder.clone().clear_to_run(job)?;
    let handler = handler.clone();
    Some(Started {
        header,
        answer: Box::pin(async move { handler.call(call).await }),
        responder,
    })
}

impl Started {
    /// Adds the reply once there is one.
    fn poll(&mut self, context: &mut Context) -> Poll<()> {
        let polled = catch_unwind(AssertUnwindSafe(|| {
            Pin::new(&mut self.answer).poll(context)
        }));
        let polled = polled.unwrap_or_else(|_| Poll::Ready(Err(panicked())));
        polled.map(|result| self.responder.reply(&self.header, result))
    }
}

fn flush(responders: &mut Vec<Arc<Responder>>) {
    responders.drain(..).for_each(|responder| responder.flush());
}

fn panicked() -> RemoteException {
    RemoteException::new("java.lang.RuntimeException", "The handler panicked")
}
