//! The bounded call queue, in which users take turns.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::responder::Job;
use crate::Caller;

/// Bounds the bodies of waiting calls. One call is admitted whatever its size.
const MAX_WAITING_BYTES: usize = 256 << 20;

pub struct CallQueue {
    /// The most calls that wait and run together, so that an idle handler counts as room.
    capacity: usize,
    queues: Mutex<UserQueues>,
    work: Notify,
}

#[derive(Default)]
struct UserQueues {
    /// A user's queue is here, and once in `turns`, exactly while it has calls.
    by_caller: HashMap<Arc<Caller>, VecDeque<Job>>,
    turns: VecDeque<Arc<Caller>>,
    waiting: usize,
    waiting_bytes: usize,
    running: usize,
}

impl CallQueue {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            queues: Mutex::default(),
            work: Notify::new(),
        }
    }

    /// Queues `jobs` with one wake-up, and returns the calls that must back off.
    pub fn admit(&self, jobs: impl Iterator<Item = Job>) -> Vec<Job> {
        let mut refused = Vec::new();
        let mut queues = self.queues.lock();
        for job in jobs {
            let caller = job.call.context.caller.clone();
            queues.push(job);
            while queues.waiting + queues.running > self.capacity
                || (queues.waiting_bytes > MAX_WAITING_BYTES && queues.waiting > 1)
            {
                let Some(job) = queues.shed(&caller) else {
                    break;
                };
                refused.push(job);
            }
        }
        drop(queues);
        self.work.notify_one();
        refused
    }

    /// The next call. `finished_one` gives back the room of the handler's previous call.
    pub fn take(&self, finished_one: bool) -> Option<Job> {
        let mut queues = self.queues.lock();
        queues.running -= usize::from(finished_one);
        let job = queues.pop()?;
        queues.running += 1;
        Some(job)
    }

    /// Wakes another handler if calls are waiting.
    pub fn hand_over(&self) {
        if self.queues.lock().waiting > 0 {
            self.work.notify_one();
        }
    }

    pub async fn wait(&self) {
        self.work.notified().await;
    }
}

impl UserQueues {
    fn push(&mut self, job: Job) {
        self.waiting += 1;
        self.waiting_bytes += job.call.body.len();
        let caller = &job.call.context.caller;
        let queue = self.by_caller.entry(caller.clone()).or_default();
        if queue.is_empty() {
            self.turns.push_back(caller.clone());
        }
        queue.push_back(job);
    }

    fn pop(&mut self) -> Option<Job> {
        let caller = self.turns.pop_front()?;
        let queue = self.by_caller.get_mut(&caller)?;
        let job = queue.pop_front()?;
        if queue.is_empty() {
            self.by_caller.remove(&caller);
        } else {
            self.turns.push_back(caller);
        }
        Some(self.leave(job))
    }

    /// Removes the newest call of the longest queue. Among equals, the newcomer's loses.
    fn shed(&mut self, newcomer: &Arc<Caller>) -> Option<Job> {
        let queues = self.by_caller.iter_mut();
        let (caller, queue) =
            queues.max_by_key(|(caller, queue)| (queue.len(), *caller == newcomer))?;
        let job = queue.pop_back()?;
        if queue.is_empty() {
            let caller = caller.clone();
            self.by_caller.remove(&caller);
            self.turns.retain(|other| *other != caller);
        }
        Some(self.leave(job))
    }

    fn leave(&mut self, job: Job) -> Job {
        self.waiting -= 1;
        self.waiting_bytes -= job.call.body.len();
        job
    }
}
