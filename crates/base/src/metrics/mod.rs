//! Metric types of the kinds Spark reports. Recording is lock-free; reading does the sums.

mod histogram;
mod meter;
mod timer;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use histogram::{Distribution, Histogram};
pub use meter::{Meter, Rates};
pub use timer::{Timer, Timings};

/// A number that the service moves up, and for some also down. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Counter(Arc<AtomicU64>);

impl Counter {
    /// Adds `n`.
    pub fn add(&self, n: u64) {
        self.0.fetch_add(n, Relaxed);
    }

    /// Takes back `n` that were added.
    pub fn sub(&self, n: u64) {
        self.0.fetch_sub(n, Relaxed);
    }

    /// The number now.
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// One unit of a [`Counter`], taken back however its holder ends.
pub struct Counted(Counter);

impl Counted {
    /// Adds it.
    pub fn new(level: &Counter) -> Self {
        level.add(1);
        Self(level.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.sub(1);
    }
}

/// What a metric measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MetricKind {
    /// A count. As in Spark, some go down again; see [`Metric::only_grows`].
    Counter,
    /// A value at this moment.
    Gauge,
    /// A count of events, with their rates.
    Meter,
    /// A count of events, with their rates and durations.
    Timer,
    /// A count of events, with their sizes.
    Histogram,
}

/// The value of a metric at one moment.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Reading {
    /// Of a [`MetricKind::Counter`].
    Counter(u64),
    /// Of a [`MetricKind::Gauge`].
    Gauge(f64),
    /// Of a [`MetricKind::Meter`].
    Meter(Rates),
    /// Of a [`MetricKind::Timer`].
    Timer(Timings),
    /// Of a [`MetricKind::Histogram`].
    Histogram(Distribution),
}

impl Reading {
    /// The count, or a gauge's value.
    pub fn value(&self) -> f64 {
        match self {
            Self::Counter(count) => *count as f64,
            Self::Gauge(value) => *value,
            Self::Meter(rates) => rates.count as f64,
            Self::Timer(timings) => timings.rates.count as f64,
            Self::Histogram(sizes) => sizes.count as f64,
        }
    }
}

/// A named, live metric: keep it, and [`read`](Self::read) it whenever a value is wanted.
#[derive(Clone)]
pub struct Metric {
    name: String,
    help: &'static str,
    labels: Vec<(&'static str, String)>,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Total(Counter),
    Level(Counter),
    Gauge(Arc<dyn Fn() -> f64 + Send + Sync>),
    Meter(Meter),
    Timer(Timer),
    Histogram(Histogram),
}

#[doc(hidden)]
impl Metric {
    fn new(name: &str, help: &'static str, source: Source) -> Self {
        Self {
            name: name.to_owned(),
            help,
            labels: Vec::new(),
            source,
        }
    }

    pub fn counter(name: &str, help: &'static str, counter: &Counter) -> Self {
        Self::new(name, help, Source::Total(counter.clone()))
    }

    /// A counter that has been read already.
    pub fn total(name: &str, help: &'static str, count: u64) -> Self {
        Self::counter(name, help, &Counter(Arc::new(count.into())))
    }

    /// A gauge that has been read already.
    pub fn value(name: &str, help: &'static str, value: f64) -> Self {
        Self::gauge(name, help, move || value)
    }

    /// A counter that also goes down.
    pub fn level(name: &str, help: &'static str, counter: &Counter) -> Self {
        Self::new(name, help, Source::Level(counter.clone()))
    }

    pub fn gauge(
        name: &str,
        help: &'static str,
        read: impl Fn() -> f64 + Send + Sync + 'static,
    ) -> Self {
        Self::new(name, help, Source::Gauge(Arc::new(read)))
    }

    pub fn meter(name: &str, help: &'static str, meter: &Meter) -> Self {
        Self::new(name, help, Source::Meter(meter.clone()))
    }

    pub fn timer(name: &str, help: &'static str, timer: &Timer) -> Self {
        Self::new(name, help, Source::Timer(timer.clone()))
    }

    pub fn histogram(name: &str, help: &'static str, histogram: &Histogram) -> Self {
        Self::new(name, help, Source::Histogram(histogram.clone()))
    }

    /// Adds a label to those that it has.
    #[must_use]
    pub fn labelled(mut self, label: &'static str, value: impl Into<String>) -> Self {
        self.labels.push((label, value.into()));
        self
    }
}

impl Metric {
    /// Its name: Spark's, where Spark has the metric.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it measures, in a sentence.
    pub fn help(&self) -> &'static str {
        self.help
    }

    /// What tells it from others of the same name, such as `("disk", "/data1")`.
    pub fn label(&self) -> Option<(&str, &str)> {
        self.labels().next()
    }

    /// All of its labels, of which [`label`](Self::label) is the first.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        (self.labels.iter()).map(|(label, value)| (*label, value.as_str()))
    }

    /// Its kind.
    pub fn kind(&self) -> MetricKind {
        match self.source {
            Source::Total(_) | Source::Level(_) => MetricKind::Counter,
            Source::Gauge(_) => MetricKind::Gauge,
            Source::Meter(_) => MetricKind::Meter,
            Source::Timer(_) => MetricKind::Timer,
            Source::Histogram(_) => MetricKind::Histogram,
        }
    }

    /// Whether its count never goes down.
    pub fn only_grows(&self) -> bool {
        !matches!(self.source, Source::Level(_) | Source::Gauge(_))
    }

    /// The same metric named `<prefix>.<name>`.
    #[must_use]
    pub fn with_prefix(mut self, prefix: &str) -> Self {
        self.name = format!("{prefix}.{}", self.name);
        self
    }

    /// Its value now.
    pub fn read(&self) -> Reading {
        match &self.source {
            Source::Total(counter) | Source::Level(counter) => Reading::Counter(counter.get()),
            Source::Gauge(read) => Reading::Gauge(read()),
            Source::Meter(meter) => Reading::Meter(meter.read()),
            Source::Timer(timer) => Reading::Timer(timer.read()),
            Source::Histogram(histogram) => Reading::Histogram(histogram.read()),
        }
    }
}

impl fmt::Debug for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Metric")
            .field(&self.name)
            .field(&self.labels)
            .field(&self.kind())
            .finish()
    }
}
