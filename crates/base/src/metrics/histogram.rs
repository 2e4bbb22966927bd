use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const BUCKETS_PER_DOUBLING: usize = 4;
/// How fast old samples lose their weight in the percentiles.
const DECAY_SECONDS: f64 = 60.0;

/// Counts sizes in bytes. Clones share the samples.
#[derive(Clone)]
pub struct Histogram(Arc<Samples>);

/// The range of a histogram's buckets.
pub(super) struct Scale {
    /// The bound of the first bucket, in the unit that is recorded.
    pub least: f64,
    pub doublings: usize,
    /// How many of the unit that is recorded make one of the unit that is read.
    pub per_unit: f64,
}

struct Samples {
    scale: Scale,
    sum: AtomicU64,
    buckets: Box<[AtomicU64]>,
    recent: Mutex<Recent>,
}

struct Recent {
    decayed_at: Instant,
    seen: Vec<u64>,
    weights: Vec<f64>,
}

/// A histogram at one moment. The statistics favour the last minutes and are within 10%.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Distribution {
    /// Samples since the start.
    pub count: u64,
    /// Their exact sum.
    pub sum: f64,
    /// Upper bounds, each with the number of samples since the start that were no larger.
    pub buckets: Vec<(f64, u64)>,
    /// The time since a reading last found a new sample.
    pub idle_for: Duration,
    /// Recent samples in rising order, each with its share of the weight.
    recent: Vec<(f64, f64)>,
}

impl Default for Histogram {
    /// From a byte to a tebibyte.
    fn default() -> Self {
        Self::new(Scale {
            least: 1.0,
            doublings: 40,
            per_unit: 1.0,
        })
    }
}

impl Histogram {
    pub(super) fn new(scale: Scale) -> Self {
        let buckets = scale.doublings * BUCKETS_PER_DOUBLING + 1;
        let recent = Recent {
            decayed_at: Instant::now(),
            seen: vec![0; buckets],
            weights: vec![0.0; buckets],
        };
        Self(Arc::new(Samples {
            scale,
            sum: 0.into(),
            buckets: (0..buckets).map(|_| AtomicU64::new(0)).collect(),
            recent: Mutex::new(recent),
        }))
    }

    /// Records one sample.
    pub fn record(&self, value: u64) {
        let (buckets, multiple) = (&self.0.buckets, value as f64 / self.0.scale.least);
        let bucket = (multiple.max(1.0).log2() * BUCKETS_PER_DOUBLING as f64).ceil() as usize;
        buckets[bucket.min(buckets.len() - 1)].fetch_add(1, Relaxed);
        self.0.sum.fetch_add(value, Relaxed);
    }

    /// The samples so far.
    pub fn read(&self) -> Distribution {
        let (scale, mut recent) = (&self.0.scale, self.0.recent.lock());
        let counts = Vec::from_iter(self.0.buckets.iter().map(|bucket| bucket.load(Relaxed)));
        recent.add(&counts, Instant::now());
        let total: f64 = recent.weights.iter().sum();
        let weighted = (recent.weights.iter().enumerate()).filter(|(_, weight)| **weight > 0.0);
        Distribution {
            count: counts.iter().sum(),
            sum: self.0.sum.load(Relaxed) as f64 / scale.per_unit,
            buckets: (0..counts.len() - 1)
                .step_by(2 * BUCKETS_PER_DOUBLING)
                .map(|last| (scale.bound(last as f64), counts[..=last].iter().sum()))
                .collect(),
            idle_for: recent.decayed_at.elapsed(),
            recent: weighted
                .map(|(bucket, weight)| (scale.bound(bucket as f64 - 0.5), weight / total))
                .collect(),
        }
    }
}

impl Scale {
    fn bound(&self, bucket: f64) -> f64 {
        (bucket / BUCKETS_PER_DOUBLING as f64).exp2() * self.least / self.per_unit
    }
}

impl Recent {
    fn add(&mut self, counts: &[u64], now: Instant) {
        if counts == self.seen {
            return;
        }
        let kept = (-now.duration_since(self.decayed_at).as_secs_f64() / DECAY_SECONDS).exp();
        for ((weight, count), seen) in self.weights.iter_mut().zip(counts).zip(&self.seen) {
            let old = Some(*weight * kept)
                .filter(|&old| old > 0.01)
                .unwrap_or(0.0);
            *weight = old + (count - seen) as f64;
        }
        self.seen.copy_from_slice(counts);
        self.decayed_at = now;
    }
}

impl Distribution {
    /// The value that `fraction` of the samples stayed within: 0 gives the least, 1 the most.
    pub fn quantile(&self, fraction: f64) -> f64 {
        let mut share_so_far = 0.0;
        let reached = self.recent.iter().find(|(_, share)| {
            share_so_far += share;
            share_so_far >= fraction
        });
        reached
            .or(self.recent.last())
            .map_or(0.0, |(value, _)| *value)
    }

    /// The mean.
    pub fn mean(&self) -> f64 {
        self.recent
            .iter()
            .fold(0.0, |sum, (value, share)| sum + value * share)
    }

    /// The standard deviation.
    pub fn std_dev(&self) -> f64 {
        let mean = self.mean();
        let square = |sum, (value, share): &(f64, f64)| sum + (value - mean).powi(2) * share;
        self.recent.iter().fold(0.0, square).sqrt()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_from_bytes_to_gibibytes_are_within_a_tenth() {
        let (histogram, sizes) = (Histogram::default(), [100, 8 << 20, 50 << 30]);
        sizes.into_iter().for_each(|size| histogram.record(size));
        let all = histogram.read();
        assert_eq!((all.count, all.sum), (3, sizes.iter().sum::<u64>() as f64));
        for (fraction, exact) in [0.0, 0.5, 1.0].into_iter().zip(sizes) {
            let found = all.quantile(fraction);
            assert!((found / exact as f64 - 1.0).abs() < 0.1, "{found}");
        }
    }
}
