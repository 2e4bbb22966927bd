//! `/metrics/json`.

use croupier_base::metrics::Metric;
use serde_json::{Value, json};

use super::{Figure, figures};

/// An object keyed by name. Each label of a metric puts it two keys deeper: the label, then its value.
pub fn encode(metrics: &[Metric]) -> Value {
    let mut all = json!({});
    for metric in metrics {
        let mut entry = &mut all[metric.name()];
        for (label, value) in metric.labels() {
            entry = &mut entry[label][value];
        }
        for (name, figure) in figures(&metric.read()) {
            entry[name] = match figure {
                Figure::Count(count) => count.into(),
                // Most gauges count things, and a typed reader refuses `3.0` for an integer.
                Figure::Value(value) if value == value as i64 as f64 => (value as i64).into(),
                Figure::Value(value) | Figure::PerSecond(value) | Figure::Millis(value) => {
                    value.into()
                }
            };
        }
    }
    all
}
