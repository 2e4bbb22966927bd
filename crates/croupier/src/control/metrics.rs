//! Metrics under the names and types that Spark's YARN service gives to Hadoop's metrics2.

use croupier_base::metrics::{self, Reading};

use super::protocol::{Metric, metric::Kind};

const PERCENTILES: [(&str, f64); 9] = [
    ("_1stPercentile", 0.01),
    ("_5thPercentile", 0.05),
    ("_25thPercentile", 0.25),
    ("_50thPercentile", 0.5),
    ("_75thPercentile", 0.75),
    ("_95thPercentile", 0.95),
    ("_98thPercentile", 0.98),
    ("_99thPercentile", 0.99),
    ("_999thPercentile", 0.999),
];

pub fn flatten(metric: &metrics::Metric) -> Vec<Metric> {
    // metrics2 has no labels, and its sinks would keep a name for every application ever run.
    if (metric.labels()).any(|(label, _)| matches!(label, "application" | "applicationId")) {
        return Vec::new();
    }
    let append = |name, (_, value)| format!("{name}.{value}");
    let name = metric.labels().fold(metric.name().to_owned(), append);
    let flat = |(suffix, kind, value): (&str, Kind, f64)| {
        let is_double = kind == Kind::DoubleGauge;
        Metric {
            name: format!("{name}{suffix}"),
            description: metric.help().to_owned(),
            kind: kind.into(),
            long_value: if is_double { 0 } else { value.round() as i64 },
            double_value: if is_double { value } else { 0.0 },
        }
    };
    values(&metric.read()).into_iter().map(flat).collect()
}

fn values(reading: &Reading) -> Vec<(&'static str, Kind, f64)> {
    let (rates, timings) = match reading {
        Reading::Meter(rates) => (rates, None),
        Reading::Timer(timings) => (&timings.rates, Some(timings)),
        // Spark's gauges are whole numbers, and it gives its counters as gauges.
        single => return vec![("", Kind::LongGauge, single.value())],
    };
    let mut values = vec![
        ("_count", Kind::Counter, rates.count as f64),
        ("_rate1", Kind::DoubleGauge, rates.one_minute),
        ("_rate5", Kind::DoubleGauge, rates.five_minutes),
        ("_rate15", Kind::DoubleGauge, rates.fifteen_minutes),
        ("_rateMean", Kind::DoubleGauge, rates.mean),
    ];
    if let Some(timings) = timings {
        values.extend([
            ("_min", Kind::LongGauge, timings.quantile(0.0)),
            ("_max", Kind::LongGauge, timings.quantile(1.0)),
            ("_mean", Kind::DoubleGauge, timings.mean()),
            ("_stdDev", Kind::DoubleGauge, timings.std_dev()),
        ]);
        let percentile =
            |(suffix, fraction)| (suffix, Kind::DoubleGauge, timings.quantile(fraction));
        values.extend(PERCENTILES.map(percentile));
    }
    values
}
