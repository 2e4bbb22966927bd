//! Traffic in time. A report comes after the span that it covers, and is spread evenly over it.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use croupier_base::activity::{CHECKPOINT_INTERVAL, SAMPLE_INTERVAL, WINDOW};
use tokio::time::Instant;

use crate::protocol::pb::{self, Traffic};

/// Since the start of the timeline. What a worker reports to a new leader can lie before it.
type Millis = i64;

const SAMPLE: Millis = SAMPLE_INTERVAL.as_millis() as Millis;
const PERIOD: Millis = CHECKPOINT_INTERVAL.as_millis() as Millis;

pub(super) struct Span {
    /// Never empty.
    whole: Range<Millis>,
    window_start: Millis,
}

impl Span {
    /// The number of each step of this length in the window, and its part of `traffic`. The parts
    /// of a span that lies in the window add up exactly.
    fn spread(&self, traffic: Traffic, step: Millis) -> impl Iterator<Item = (i64, Traffic)> {
        let Range { start, end } = self.whole;
        let first = start.max(self.window_start).div_euclid(step);
        (first..=(end - 1).div_euclid(step)).map(move |number| {
            let until = |figure: u64, moment: Millis| {
                let elapsed = (moment.clamp(start, end) - start) as u128;
                (u128::from(figure) * elapsed / (end - start) as u128) as u64
            };
            let part = |figure| until(figure, (number + 1) * step) - until(figure, number * step);
            (number, combine(traffic, traffic, |figure, _| part(figure)))
        })
    }
}

/// Traffic by the number of a step, in rising order and without the steps that had none.
#[derive(Default)]
struct Steps<const STEP: Millis>(VecDeque<(i64, Traffic)>);

impl<const STEP: Millis> Steps<STEP> {
    fn add(&mut self, span: &Span, traffic: Traffic) {
        self.forget_before(span.window_start);
        let parts = span.spread(traffic, STEP);
        for (number, part) in parts.filter(|(_, part)| *part != Traffic::default()) {
            match self.find(number) {
                Ok(index) => self.0[index].1 = sum([self.0[index].1, part]),
                Err(index) => self.0.insert(index, (number, part)),
            }
        }
    }

    fn find(&self, number: i64) -> Result<usize, usize> {
        self.0.binary_search_by_key(&number, |step| step.0)
    }

    fn forget_before(&mut self, moment: Millis) {
        let (Ok(count) | Err(count)) = self.find(moment.div_euclid(STEP));
        self.0.drain(..count);
    }

    fn since(&self, moment: Millis) -> Traffic {
        let kept = self.0.iter().filter(|step| (step.0 + 1) * STEP > moment);
        sum(kept.map(|step| step.1))
    }
}

/// One application's traffic in the window.
#[derive(Default)]
pub(super) struct Recent(Steps<PERIOD>);

impl Recent {
    pub fn add(&mut self, span: &Span, traffic: Traffic) {
        self.0.add(span, traffic);
    }

    pub fn forget_before(&mut self, window_start: Millis) {
        self.0.forget_before(window_start);
    }

    pub fn is_empty(&self) -> bool {
        self.0.0.is_empty()
    }

    pub fn since(&self, window_start: Millis) -> Traffic {
        self.0.since(window_start)
    }
}

/// The whole cluster's traffic in the window.
pub(super) struct Timeline {
    start: Instant,
    samples: Steps<SAMPLE>,
}

impl Timeline {
    pub fn new(start: Instant) -> Self {
        let samples = Steps::default();
        Self { start, samples }
    }

    /// At the start of a period, so that the total covers the same time as its parts.
    pub fn window_start(&self, now: Instant) -> Millis {
        (self.millis(now) - WINDOW.as_millis() as Millis).div_euclid(PERIOD) * PERIOD
    }

    pub fn span(&self, report: &pb::TrafficReport, now: Instant) -> Span {
        let moment = |ago: u64| self.millis(now) - Millis::from(ago.min(u32::MAX.into()) as u32);
        let end = moment(report.ended_millis_ago);
        Span {
            whole: moment(report.began_millis_ago).min(end - 1)..end,
            window_start: self.window_start(now),
        }
    }

    pub fn add(&mut self, span: &Span, traffic: Traffic) {
        self.samples.add(span, traffic);
    }

    pub fn total(&self, now: Instant) -> Traffic {
        self.samples.since(self.window_start(now))
    }

    /// The samples, and how long ago the last one ended. They stop where reports may still be on
    /// their way, since a plot would otherwise always end in a fall.
    pub fn samples(&self, report_interval: Duration, now: Instant) -> (Vec<Traffic>, Duration) {
        let now = self.millis(now);
        let first = (now - WINDOW.as_millis() as Millis).max(0) / SAMPLE;
        let end = (now - report_interval.as_millis() as Millis - SAMPLE / 2).max(0) / SAMPLE;
        let sample = |number| match self.samples.find(number) {
            Ok(index) => self.samples.0[index].1,
            Err(_) => Traffic::default(),
        };
        let ago = Duration::from_millis((now - end * SAMPLE) as u64);
        ((first..end).map(sample).collect(), ago)
    }

    fn millis(&self, now: Instant) -> Millis {
        now.saturating_duration_since(self.start).as_millis() as Millis
    }
}

pub(super) fn sum(all: impl IntoIterator<Item = Traffic>) -> Traffic {
    let add = |sum, one| combine(sum, one, u64::saturating_add);
    all.into_iter().fold(Traffic::default(), add)
}

fn combine(left: Traffic, right: Traffic, operation: impl Fn(u64, u64) -> u64) -> Traffic {
    Traffic {
        sent_bytes: operation(left.sent_bytes, right.sent_bytes),
        received_bytes: operation(left.received_bytes, right.received_bytes),
        disk_wait_micros: operation(left.disk_wait_micros, right.disk_wait_micros),
        network_wait_micros: operation(left.network_wait_micros, right.network_wait_micros),
    }
}
