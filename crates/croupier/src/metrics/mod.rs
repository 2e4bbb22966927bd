//! Metrics as Prometheus text in our names and in Celeborn's, as JSON, and as a report in the log.

pub mod celeborn;
pub mod json;
pub mod process;
pub mod prometheus;

use std::time::Duration;

use croupier_base::metrics::{Distribution, Metric, Reading};
use croupier_base::settings::Setting;
use tokio::sync::watch;
use tracing::info;

pub const REPORT_INTERVAL: Setting<Duration> = Setting::seconds(
    "croupier.metrics.report.interval",
    "0",
    "How often every metric is written to the log; 0 is never. A reload applies it.",
);

/// That of the metrics library that Spark uses.
const SAMPLE_INTERVAL: Duration = Duration::from_secs(5);

/// Moving averages advance when they are read, so this keeps them true between rare readers.
pub async fn keep_sampling(metrics: impl Fn() -> Vec<Metric>) {
    loop {
        tokio::time::sleep(SAMPLE_INTERVAL).await;
        metrics().iter().for_each(|metric| drop(metric.read()));
    }
}

/// Writes the report at the interval in force.
pub async fn keep_reporting(
    mut setting: watch::Receiver<Duration>,
    metrics: impl Fn() -> Vec<Metric>,
) {
    loop {
        let interval = *setting.borrow_and_update();
        tokio::select! {
            _ = setting.changed() => {}
            () = tokio::time::sleep(interval), if !interval.is_zero() => {
                metrics().iter().for_each(|metric| info!("{}", report_line(metric)));
            }
        }
    }
}

fn report_line(metric: &Metric) -> String {
    let mut line = format!("metric {}", metric.name());
    for (label, value) in metric.labels() {
        line += &format!(" {label}={value:?}");
    }
    for (name, figure) in figures(&metric.read()) {
        line += &match figure {
            Figure::Count(count) => format!(" {name}={count}"),
            Figure::Value(value) => format!(" {name}={value}"),
            Figure::PerSecond(rate) => format!(" {name}={rate:.2}/s"),
            Figure::Millis(time) => format!(" {name}={time:.3}ms"),
        };
    }
    line
}

enum Figure {
    Count(u64),
    Value(f64),
    PerSecond(f64),
    Millis(f64),
}

/// A reading's numbers, under the names that Spark's metrics servlet gives them.
fn figures(reading: &Reading) -> Vec<(&'static str, Figure)> {
    let (rates, timings) = match reading {
        Reading::Counter(count) => return vec![("count", Figure::Count(*count))],
        Reading::Meter(rates) => (rates, None),
        Reading::Timer(timings) => (&timings.rates, Some(timings)),
        Reading::Histogram(sizes) => {
            let bytes = statistics(sizes).map(|(name, bytes)| (name, Figure::Value(bytes.round())));
            let count = ("count", Figure::Count(sizes.count));
            return [count].into_iter().chain(bytes).collect();
        }
        gauge => return vec![("value", Figure::Value(gauge.value()))],
    };
    let mut figures = vec![
        ("count", Figure::Count(rates.count)),
        ("mean_rate", Figure::PerSecond(rates.mean)),
        ("m1_rate", Figure::PerSecond(rates.one_minute)),
        ("m5_rate", Figure::PerSecond(rates.five_minutes)),
        ("m15_rate", Figure::PerSecond(rates.fifteen_minutes)),
    ];
    if let Some(timings) = timings {
        let times = statistics(timings.distribution());
        figures.extend(times.map(|(name, millis)| (name, Figure::Millis(millis))));
    }
    figures
}

fn statistics(samples: &Distribution) -> [(&'static str, f64); 10] {
    [
        ("mean", samples.mean()),
        ("stddev", samples.std_dev()),
        ("min", samples.quantile(0.0)),
        ("p50", samples.quantile(0.5)),
        ("p75", samples.quantile(0.75)),
        ("p95", samples.quantile(0.95)),
        ("p98", samples.quantile(0.98)),
        ("p99", samples.quantile(0.99)),
        ("p999", samples.quantile(0.999)),
        ("max", samples.quantile(1.0)),
    ]
}
