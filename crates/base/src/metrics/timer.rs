use std::time::Duration;

use super::histogram::Scale;
use super::{Distribution, Histogram, Meter, Rates};

/// Counts events and how long they took. Clones share the samples.
#[derive(Clone)]
pub struct Timer {
    meter: Meter,
    nanos: Histogram,
}

/// Durations in milliseconds. The statistics favour the last minutes and are within 10%.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Timings {
    /// How many events, and how often.
    pub rates: Rates,
    /// The exact sum of all durations.
    pub total_millis: f64,
    /// Upper bounds, each with the number of events since the start that took no longer.
    pub histogram: Vec<(f64, u64)>,
    millis: Distribution,
}

impl Default for Timer {
    /// From a microsecond to about two minutes.
    fn default() -> Self {
        let scale = Scale {
            least: 1e3,
            doublings: 27,
            per_unit: 1e6,
        };
        Self {
            meter: Meter::default(),
            nanos: Histogram::new(scale),
        }
    }
}

impl Timer {
    /// Records one event.
    pub fn record(&self, took: Duration) {
        self.nanos.record(took.as_nanos() as u64);
        self.meter.mark(1);
    }

    /// The events so far.
    pub fn count(&self) -> u64 {
        self.meter.read().count
    }

    /// The count, rates and durations now.
    pub fn read(&self) -> Timings {
        let millis = self.nanos.read();
        Timings {
            rates: self.meter.read(),
            total_millis: millis.sum,
            histogram: millis.buckets.clone(),
            millis,
        }
    }
}

impl Timings {
    /// The duration that `fraction` of the events stayed within: 0 gives the least, 1 the most.
    pub fn quantile(&self, fraction: f64) -> f64 {
        self.millis.quantile(fraction)
    }

    /// The mean duration.
    pub fn mean(&self) -> f64 {
        self.millis.mean()
    }

    /// The standard deviation.
    pub fn std_dev(&self) -> f64 {
        self.millis.std_dev()
    }

    #[doc(hidden)]
    pub fn distribution(&self) -> &Distribution {
        &self.millis
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statistics_are_within_a_tenth() {
        let timer = Timer::default();
        (1..=1000).for_each(|millis| timer.record(Duration::from_millis(millis)));
        let timings = timer.read();
        assert_eq!(
            (timings.rates.count, timings.total_millis),
            (1000, 500_500.0)
        );
        let figures = [
            (timings.quantile(0.0), 1.0),
            (timings.quantile(0.5), 500.0),
            (timings.quantile(1.0), 1000.0),
            (timings.mean(), 500.5),
            (timings.std_dev(), 288.7),
        ];
        for (found, exact) in figures {
            assert!((found / exact - 1.0).abs() < 0.1, "{found} for {exact}");
        }
        assert!(timings.histogram.contains(&(16.384, 16)));
    }
}
