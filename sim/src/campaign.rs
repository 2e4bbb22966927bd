//! Many seeds on all cores.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, atomic::AtomicBool, atomic::Ordering::Relaxed};
use std::time::{Duration, Instant};

use croupier_base::planted::Bug;
use parking_lot::Mutex;

use crate::history::{Counts, Event, Outcome};
use crate::trial;

/// A seed that takes this long in real time is in an endless loop.
const STUCK_AFTER: Duration = Duration::from_secs(120);
/// In this many seeds, every kind of event is sure to happen.
const SEEDS_FOR_ALL_EVENTS: u64 = 250;

pub struct Campaign {
    pub seeds: Range<u64>,
    /// No seed is begun after this long.
    pub time: Option<Duration>,
    pub threads: usize,
    pub bug: Option<Bug>,
    /// No seed is begun once so many have failed.
    pub most_failures: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("seed {0} cannot be run: {1}")]
    Trial(u64, io::Error),
    #[error("seed {0} has not ended in {STUCK_AFTER:?} of real time")]
    Stuck(u64),
}

#[derive(Default)]
pub struct Report {
    pub seeds: u64,
    pub simulated: Duration,
    /// Of all histories, whatever the order in which they ended.
    pub digest: u64,
    pub counts: Counts,
    pub failures: BTreeMap<u64, Outcome>,
}

impl Campaign {
    pub fn run(&self) -> Result<Report, Error> {
        let seeds = Arc::new(Seeds {
            left: self.seeds.clone().into(),
            under_way: Mutex::default(),
            deadline: self.time.map(|time| Instant::now() + time),
            is_closed: false.into(),
        });
        let (sender, outcomes) = mpsc::channel();
        for sender in vec![sender; self.threads] {
            let (seeds, bug) = (seeds.clone(), self.bug);
            // Not scoped, since one that is stuck cannot be joined.
            std::thread::spawn(move || {
                while let Some(seed) = seeds.begin()
                    && sender.send((seed, trial::run(seed, bug))).is_ok()
                {}
            });
        }
        let mut report = Report::default();
        loop {
            match outcomes.recv_timeout(Duration::from_secs(1)) {
                Ok((seed, outcome)) => {
                    seeds.under_way.lock().remove(&seed);
                    report.add(seed, outcome.map_err(|error| Error::Trial(seed, error))?);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(report),
            }
            (seeds.is_closed).store(report.failures.len() >= self.most_failures, Relaxed);
            if let Some(seed) = seeds.stuck() {
                return Err(Error::Stuck(seed));
            }
        }
    }
}

struct Seeds {
    left: Mutex<Range<u64>>,
    under_way: Mutex<BTreeMap<u64, Instant>>,
    deadline: Option<Instant>,
    is_closed: AtomicBool,
}

impl Seeds {
    fn begin(&self) -> Option<u64> {
        let now = Instant::now();
        if self.is_closed.load(Relaxed) || self.deadline.is_some_and(|deadline| now >= deadline) {
            return None;
        }
        let seed = self.left.lock().next()?;
        self.under_way.lock().insert(seed, now);
        Some(seed)
    }

    fn stuck(&self) -> Option<u64> {
        let under_way = self.under_way.lock();
        let stuck = under_way
            .iter()
            .find(|(_, began)| began.elapsed() >= STUCK_AFTER);
        stuck.map(|(&seed, _)| seed)
    }
}

impl Report {
    fn add(&mut self, seed: u64, outcome: Outcome) {
        self.seeds += 1;
        self.simulated += Duration::from_millis(outcome.ended_at);
        self.digest = self.digest.wrapping_add(outcome.digest);
        for (&event, count) in &outcome.counts {
            *self.counts.entry(event).or_default() += count;
        }
        if outcome.violation.is_some() {
            self.failures.insert(seed, outcome);
        }
    }

    /// What should have happened in so many seeds, and never did.
    pub fn missing_events(&self) -> Vec<Event> {
        let is_missing =
            |event: &Event| self.seeds >= SEEDS_FOR_ALL_EVENTS && !self.counts.contains_key(event);
        Event::ALL.iter().copied().filter(is_missing).collect()
    }
}
