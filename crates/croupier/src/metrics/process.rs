//! What the process uses of its machine.

use std::sync::LazyLock;

use croupier_base::metrics::Metric;

/// Finding it out reads files.
static PROCESSORS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

pub fn metrics() -> impl Iterator<Item = Metric> {
    let cpu = croupier_sys::cpu_time().map(|time| {
        let help = "Processor time that this process has used.";
        Metric::total("processCpuNanos", help, time.as_nanos() as u64)
    });
    let load = croupier_sys::load_average().map(|load| {
        let help = "The machine's load average over a minute.";
        Metric::value("LastMinuteSystemLoad", help, load)
    });
    let help = "The processors that this process could use at its start.";
    let processors = Metric::value("AvailableProcessors", help, *PROCESSORS as f64);
    [cpu, load, Some(processors)].into_iter().flatten()
}
