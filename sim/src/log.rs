//! One log for all machines, in simulated time.

use std::fmt;

use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;
use tracing_subscriber::prelude::*;

use crate::history;

struct TimeAndMachine;

impl FormatTime for TimeAndMachine {
    fn format_time(&self, out: &mut Writer<'_>) -> fmt::Result {
        let (now, host) = (history::now(), history::running());
        let host = host.map(|host| host.to_string()).unwrap_or_default();
        write!(out, "{:3}.{:03} {host:7}", now / 1000, now % 1000)
    }
}

/// Prints what `filter` lets through.
pub fn print(filter: Targets) {
    let lines = tracing_subscriber::fmt::layer().with_timer(TimeAndMachine);
    let lines = lines.with_target(false).with_filter(filter);
    tracing_subscriber::registry().with(lines).init();
}
