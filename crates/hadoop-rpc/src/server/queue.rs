//! The bounded call queue, in which users take turns.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::responder::Job;
use crate::{Authentication, Caller};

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
}

impl CallQueue {
    pub fn new(capacity: usize, is_simple_one_user: bool) -> Self {
        Self {
            capacity,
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
