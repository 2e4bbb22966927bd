//! `/metrics`, in the OpenMetrics text format.

use std::fmt;

use croupier_base::metrics::{Distribution, Metric, MetricKind, Reading};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn encode(mut metrics: Vec<Metric>) -> Result<String, fmt::Error> {
    metrics.sort_by(|one, other| one.name().cmp(other.name()));
    let mut registry = Registry::default();
    registry.register_collector(Box::new(SortedMetrics(metrics)));
    let mut output = String::new();
    text::encode(&mut output, &registry)?;
    Ok(output)
}

pub(super) fn safe_name(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

#[derive(Debug)]
struct SortedMetrics(Vec<Metric>);

impl Collector for SortedMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for family in self.0.chunk_by(|one, other| one.name() == other.name()) {
            let first = &family[0];
            let name = safe_name(first.name());
            let kind = match first.kind() {
                MetricKind::Timer | MetricKind::Histogram => MetricType::Histogram,
                _ if first.only_grows() => MetricType::Counter,
                _ => MetricType::Gauge,
            };
            let mut samples = encoder.encode_descriptor(&name, first.help(), None, kind)?;
            for metric in family {
                let labels = Vec::from_iter(metric.labels());
                match labels.is_empty() {
                    true => encode_sample(metric, &mut samples)?,
                    false => encode_sample(metric, &mut samples.encode_family(&labels)?)?,
                }
            }
        }
        Ok(())
    }
}

fn encode_sample(metric: &Metric, encoder: &mut MetricEncoder) -> fmt::Result {
    match metric.read() {
        Reading::Timer(timings) => encode_histogram(timings.distribution(), encoder),
        Reading::Histogram(sizes) => encode_histogram(&sizes, encoder),
        reading if metric.only_grows() => {
            encoder.encode_counter::<NoLabelSet, _, u64>(&(reading.value() as u64), None)
        }
        reading => encoder.encode_gauge(&reading.value()),
    }
}

fn encode_histogram(samples: &Distribution, encoder: &mut MetricEncoder) -> fmt::Result {
    // The encoder takes each bucket's own count.
    let mut below = 0;
    let bounds = (samples.buckets.iter().copied()).chain([(f64::INFINITY, samples.count)]);
    let own = |(bound, within)| (bound, within - std::mem::replace(&mut below, within));
    let buckets = Vec::from_iter(bounds.map(own));
    encoder.encode_histogram::<NoLabelSet>(samples.sum, samples.count, &buckets, None)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use croupier_base::metrics::{Counter, Timer};

    use super::*;

    #[test]
    fn each_kind_has_its_type_and_names_and_labels_are_made_safe() {
        let (counter, timer) = (Counter::default(), Timer::default());
        counter.add(3);
        [1, 10, 1_000_000]
            .map(Duration::from_millis)
            .into_iter()
            .for_each(|took| timer.record(took));
        let text = encode(vec![
            Metric::level("queue", "Help.", &counter).labelled("disk", "a\"\n"),
            Metric::counter("shuffle-server.errors", "Help.", &counter),
            Metric::level("queue", "Help.", &counter).labelled("disk", "b"),
            Metric::timer("wait", "Help.", &timer),
        ]);
        let text = text.unwrap();
        for line in [
            "# TYPE queue gauge",
            r#"queue{disk="a\"\n"} 3.0"#,
            "shuffle_server_errors_total 3",
            r#"wait_bucket{le="1.024"} 1"#,
            r#"wait_bucket{le="16.384"} 2"#,
            r#"wait_bucket{le="+Inf"} 3"#,
            "wait_sum 1000011.0",
        ] {
            assert_eq!(
                text.lines().filter(|own| *own == line).count(),
                1,
                "{line} in {text}"
            );
        }
    }
}
