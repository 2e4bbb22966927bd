//! The bounded call queue, in which users take turns.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::responder::{Job, Responder};
use crate::protocol::messages::RpcRequestHeaderProto;
use crate::{Authentication, Caller, RemoteException};

/// Bounds the bodies of waiting calls. One call is admitted whatever its size.
const MAX_WAITING_BYTES: usize = 256 << 20;

/// What a handler takes.
pub enum Work {
    Waiting(Job),
    Started(Started),
}

/// A call that is running.
pub struct Started {
    pub header: RpcRequestHeaderProto,
    pub answer: Pin<Box<dyn Future<Output = Result<Bytes, RemoteException>> + Send>>,
    pub responder: Arc<Responder>,
}

pub struct CallQueue {
    handlers: usize,
    /// The most calls that wait and run together, so that an idle handler counts as room.
    capacity: usize,
    queues: Mutex<UserQueues>,
    work: Notify,
}

#[derive(Default)]
struct UserQueues {
    /// One for each user with waiting calls, in the order of their turns. They are few, so a search
    /// costs less than a hash.
    turns: VecDeque<VecDeque<Job>>,
    /// An empty one, so that a lone call allocates nothing.
    spare: VecDeque<Job>,
    /// Otherwise a stranger would get a turn for each name that it makes up.
    is_simple_one_user: bool,
    waiting: usize,
    waiting_bytes: usize,
    running: usize,
    /// Among the running ones, those that a connection has begun and no handler has taken yet.
    started: VecDeque<Started>,
}

impl CallQueue {
    pub fn new(handlers: usize, waiting: usize, is_simple_one_user: bool) -> Self {
        Self {
            handlers,
            capacity: handlers + waiting,
            queues: Mutex::new(UserQueues {
                is_simple_one_user,
                ..UserQueues::default()
            }),
            work: Notify::new(),
        }
    }

    /// Queues `jobs` with one wake-up, and returns the calls that must back off.
    pub fn admit(&self, jobs: impl Iterator<Item = Job>) -> Vec<Job> {
        let mut refused = Vec::new();
        let mut queues = self.queues.lock();
        for job in jobs {
            let mut newcomer = Some(queues.push(job));
            while queues.waiting + queues.running > self.capacity
                || (queues.waiting_bytes > MAX_WAITING_BYTES && queues.waiting > 1)
            {
                let Some(job) = queues.shed(&mut newcomer) else {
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
    pub fn take(&self, finished_one: bool) -> Option<Work> {
        let mut queues = self.queues.lock();
        queues.running -= usize::from(finished_one);
        if let Some(call) = queues.started.pop_front() {
            return Some(Work::Started(call));
        }
        if queues.running == self.handlers {
            return None;
        }
        let job = queues.pop()?;
        queues.running += 1;
        Some(Work::Waiting(job))
    }

    /// Gives a connection the room of one running call, unless that would jump the queue.
    pub fn lend_handler(&self) -> bool {
        let mut queues = self.queues.lock();
        let is_free = queues.waiting == 0 && queues.running < self.handlers;
        queues.running += usize::from(is_free);
        is_free
    }

    /// Takes that room back, or passes it to a handler with the call that is `unfinished`.
    pub fn return_handler(&self, unfinished: Option<Started>) {
        let mut queues = self.queues.lock();
        match unfinished {
            Some(call) => queues.started.push_back(call),
            None => queues.running -= 1,
        }
        if queues.has_work() {
            self.work.notify_one();
        }
    }

    /// Wakes another handler if there is work for it.
    pub fn hand_over(&self) {
        if self.queues.lock().has_work() {
            self.work.notify_one();
        }
    }

    pub async fn wait(&self) {
        self.work.notified().await;
    }
}

impl UserQueues {
    fn has_work(&self) -> bool {
        self.waiting > 0 || !self.started.is_empty()
    }

    /// Returns the place of its user's queue.
    fn push(&mut self, job: Job) -> usize {
        self.waiting += 1;
        self.waiting_bytes += job.call.body.len();
        let caller = &job.call.context.caller;
        let is_own =
            |queue: &VecDeque<Job>| self.is_same_user(&queue[0].call.context.caller, caller);
        let place = self.turns.iter().rposition(is_own).unwrap_or_else(|| {
            self.turns.push_back(std::mem::take(&mut self.spare));
            self.turns.len() - 1
        });
        self.turns[place].push_back(job);
        place
    }

    fn is_same_user(&self, one: &Arc<Caller>, other: &Arc<Caller>) -> bool {
        let is_simple = |caller: &Caller| caller.authentication == Authentication::Simple;
        one == other || (self.is_simple_one_user && is_simple(one) && is_simple(other))
    }

    fn pop(&mut self) -> Option<Job> {
        let mut queue = self.turns.pop_front()?;
        let job = queue.pop_front()?;
        if queue.is_empty() {
            self.spare = queue;
        } else {
            self.turns.push_back(queue);
        }
        Some(self.leave(job))
    }

    /// Removes the newest call of the longest queue. Among equals, the one at `newcomer` loses.
    fn shed(&mut self, newcomer: &mut Option<usize>) -> Option<Job> {
        let queues = self.turns.iter_mut().enumerate();
        let (place, queue) =
            queues.max_by_key(|(place, queue)| (queue.len(), Some(*place) == *newcomer))?;
        let job = queue.pop_back()?;
        if queue.is_empty() {
            // All were as short, so this was the newcomer's, unless that has gone already.
            self.turns.remove(place);
            *newcomer = None;
        }
        Some(self.leave(job))
    }

    fn leave(&mut self, job: Job) -> Job {
        self.waiting -= 1;
        self.waiting_bytes -= job.call.body.len();
        job
    }
}
