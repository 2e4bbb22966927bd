//! `/metrics/prometheus`: the same metrics, named and labelled as Celeborn's dashboard asks for them.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use croupier_base::metrics::{Distribution, Metric, Reading};
use croupier_base::settings::Setting;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub type Labels = BTreeMap<String, String>;

pub const EXTRA_LABELS: Setting<Labels> = Setting::new(
    "celeborn.metrics.extraLabels",
    "list",
    "",
    "Labels for every series of `/metrics/prometheus`, each as `NAME=VALUE`.",
    parse_labels,
);

/// Celeborn empties a timer at each scrape. That would let one scraper blind another, so here the
/// durations fall to zero this long after the last event.
const TIMER_MEMORY: Duration = Duration::from_secs(120);

/// Metrics whose series have another name. In `/metrics` a cluster's figure must not share its name
/// with a worker's, since a sum would count it twice and a worker may run a master.
const RENAMED: [(&str, &str); 16] = [
    ("ClusterCapacityBytes", "DeviceCelebornTotalBytes"),
    ("ClusterFileCount", "ActiveShuffleFileCount"),
    ("ClusterFreeBytes", "DeviceCelebornFreeBytes"),
    ("ClusterStoredBytes", "ActiveShuffleSize"),
    ("ClusterUserBytes", "diskBytesWritten"),
    ("ClusterUserFileCount", "diskFileCount"),
    ("DeviceCapacityBytes", "DeviceCelebornTotalBytes"),
    ("DeviceCelebornFreeBytes", "DirectoryFreeBytes"),
    ("DeviceCelebornTotalBytes", "DirectoryTotalBytes"),
    ("DeviceUsableBytes", "DeviceCelebornFreeBytes"),
    ("DirectMemoryUsedBytes", "NettyMemory"),
    ("RaftAppliedIndex", "RatisApplyCompletedIndex"),
    ("StoredApplicationCount", "RunningApplicationCount"),
    ("TopApplicationBytes", "diskBytesWritten"),
    ("TopApplicationFileCount", "diskFileCount"),
    // The dashboard makes its list of instances from this one.
    ("processCpuNanos", "JVMCPUTime"),
];

/// Counters that Celeborn gives as gauges.
const AS_GAUGES: [&str; 9] = [
    "ApplicationFallbackCount",
    "ApplicationTotalCount",
    "JVMCPUTime",
    "PausePushData",
    "PausePushDataAndReplicate",
    "PausePushDataAndReplicateTime",
    "PausePushDataTime",
    "ShuffleFallbackCount",
    "ShuffleTotalCount",
];
/// The gauge that Celeborn gives as a counter.
const AS_COUNTER: &str = "ActiveConnectionCount";
/// The dashboard asks for the first under the second name, which Celeborn itself never serves.
const MISSPELT: (&str, &str) = ("FetchLocalChunkTime_Max", "LocalFetchChunkTime_Max");

const COUNT: &str = "Count";
const VALUE: &str = "Value";
const QUANTILES: [(&str, f64); 8] = [
    ("Min", 0.0),
    ("50thPercentile", 0.5),
    ("75thPercentile", 0.75),
    ("95thPercentile", 0.95),
    ("98thPercentile", 0.98),
    ("99thPercentile", 0.99),
    ("999thPercentile", 0.999),
    ("Max", 1.0),
];

/// The metrics of one of Celeborn's roles.
pub struct Source {
    role: &'static str,
    pub metrics: Vec<Metric>,
}

impl Source {
    pub fn master(metrics: Vec<Metric>) -> Self {
        let role = "Master";
        Self { role, metrics }
    }

    pub fn worker(metrics: Vec<Metric>) -> Self {
        let role = "Worker";
        Self { role, metrics }
    }
}

/// In Prometheus' text format. The library that writes `/metrics` would rename the counters.
pub fn encode(sources: &[Source], instance: &str, extra_labels: &Labels) -> String {
    let mut families = BTreeMap::<String, String>::new();
    for Source { role, metrics } in sources {
        for metric in metrics {
            let extra = (extra_labels.iter()).map(|(label, value)| (&**label, &**value));
            let own = (metric.labels()).chain([("instance", instance), ("role", *role)]);
            let labels = label_text(extra.chain(own).collect());
            for (series, value) in series(metric) {
                let lines = families.entry(series.clone()).or_insert_with(|| {
                    let is_counter = series.rsplit('_').next() == Some(COUNT);
                    let kind = if is_counter { "counter" } else { "gauge" };
                    format!("# TYPE metrics_{series} {kind}\n")
                });
                let _ = writeln!(lines, "metrics_{series}{{{labels}}} {value}");
            }
        }
    }
    families.into_values().collect()
}

/// Their names lack the prefix `metrics_`.
fn series(metric: &Metric) -> Vec<(String, f64)> {
    let renamed = RENAMED.iter().find(|(ours, _)| *ours == metric.name());
    let name = renamed.map_or(metric.name(), |(_, theirs)| theirs);
    let figures = match metric.read() {
        Reading::Timer(timings) => {
            let millis = timings.distribution();
            let is_recent = millis.idle_for < TIMER_MEMORY;
            statistics(millis, |time| if is_recent { time } else { 0.0 })
        }
        Reading::Histogram(sizes) => statistics(&sizes, f64::round),
        Reading::Meter(rates) => vec![
            (COUNT, rates.count as f64),
            ("MeanRate", rates.mean),
            ("OneMinuteRate", rates.one_minute),
            ("FiveMinuteRate", rates.five_minutes),
            ("FifteenMinuteRate", rates.fifteen_minutes),
        ],
        Reading::Counter(count) if !AS_GAUGES.contains(&name) => vec![(COUNT, count as f64)],
        gauge if name == AS_COUNTER => vec![(COUNT, gauge.value())],
        gauge => vec![(VALUE, gauge.value())],
    };
    let name = super::prometheus::safe_name(name);
    let named = |(suffix, value)| (format!("{name}_{suffix}"), value);
    let mut all = Vec::from_iter(figures.into_iter().map(named));
    if let Some(&(_, value)) = all.iter().find(|(series, _)| series == MISSPELT.0) {
        all.push((MISSPELT.1.to_owned(), value));
    }
    all
}

fn statistics(samples: &Distribution, shown: impl Fn(f64) -> f64) -> Vec<(&'static str, f64)> {
    let mut all = vec![
        (COUNT, samples.count as f64),
        ("Mean", shown(samples.mean())),
    ];
    all.extend(QUANTILES.map(|(suffix, fraction)| (suffix, shown(samples.quantile(fraction)))));
    all
}

fn label_text(labels: BTreeMap<&str, &str>) -> String {
    let pair = |(label, value): (&str, &str)| {
        let value = (value.replace('\\', r"\\").replace('"', "\\\"")).replace('\n', r"\n");
        format!("{label}=\"{value}\"")
    };
    Vec::from_iter(labels.into_iter().map(pair)).join(",")
}

/// Prometheus drops a whole scrape over one label with a name that it does not allow.
fn parse_labels(text: &str) -> Result<Labels, String> {
    let is_name = |name: &str| {
        name.starts_with(|first: char| !first.is_ascii_digit())
            && !name.starts_with("__")
            && super::prometheus::safe_name(name) == name
    };
    let parse = |item: &str| {
        let (name, value) = item.split_once('=')?;
        is_name(name.trim()).then(|| (name.trim().to_owned(), value.trim().to_owned()))
    };
    let items = text.split(',').filter(|item| !item.trim().is_empty());
    (items.map(parse).collect::<Option<_>>()).ok_or_else(|| {
        "NAME=VALUE, with a name of letters, digits and `_` that starts with no digit or `__`"
            .to_owned()
    })
}

#[cfg(test)]
mod tests {
    use croupier_base::metrics::{Histogram, Timer};

    use super::*;

    #[test]
    fn each_kind_has_celeborns_suffixes_and_labels_stay_text() {
        let (timer, sizes) = (Timer::default(), Histogram::default());
        timer.record(Duration::from_millis(20));
        sizes.record(1000);
        let worker = vec![
            Metric::value("diskBytesWritten", "", 5.0).labelled("name", "a\"} 1\n\\"),
            Metric::total("SlotsAllocated", "", 3),
            Metric::total("PausePushData", "", 2),
            Metric::value("ActiveConnectionCount", "", 7.0),
            Metric::timer("FetchLocalChunkTime", "", &timer),
            Metric::histogram("PartitionFileSizeBytes", "", &sizes),
        ];
        let master = vec![Metric::value("ClusterUserBytes", "", 9.0).labelled("name", "b")];
        let sources = [Source::worker(worker), Source::master(master)];
        let text = encode(&sources, "h:1", &parse_labels("env = qa, role=x,").unwrap());
        let of_worker = r#"{env="qa",instance="h:1",role="Worker"} "#;
        for (series, exact) in [
            ("SlotsAllocated_Count", 3.0),
            ("PausePushData_Value", 2.0),
            ("ActiveConnectionCount_Count", 7.0),
            ("FetchLocalChunkTime_Count", 1.0),
            ("FetchLocalChunkTime_Mean", 20.0),
            ("LocalFetchChunkTime_Max", 20.0),
            ("PartitionFileSizeBytes_99thPercentile", 1000.0),
        ] {
            let start = format!("metrics_{series}{of_worker}");
            let found = text.lines().find_map(|line| line.strip_prefix(&start));
            let found: f64 = found.expect(series).parse().unwrap();
            assert!((found / exact - 1.0).abs() < 0.1, "{series} is {found}");
        }
        let family = r#"# TYPE metrics_diskBytesWritten_Value gauge
metrics_diskBytesWritten_Value{env="qa",instance="h:1",name="a\"} 1\n\\",role="Worker"} 5
metrics_diskBytesWritten_Value{env="qa",instance="h:1",name="b",role="Master"} 9
"#;
        assert!(text.contains(family), "{text}");
    }

    #[test]
    fn a_label_that_prometheus_would_refuse_is_refused() {
        for bad in ["env", "=a", "1st=a", "__name__=a", "a-b=c", "ok=1,é=2"] {
            assert!(parse_labels(bad).is_err(), "{bad}");
        }
    }
}
