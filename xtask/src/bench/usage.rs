//! What a process or the machine has used, as the kernel counts it.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use xtask::process::Process;

/// User and system time of all its threads so far.
pub fn cpu(process: &Process) -> Result<Duration> {
    cpu_of(&process.id().to_string())
}

/// The time that all cores have worked so far, less this process's, which is the load generator.
/// It is sampled at the kernel's ticks, so only differences over many ticks mean anything.
pub fn machine_seconds() -> Result<f64> {
    let stat = fs::read_to_string("/proc/stat")?;
    let fields: Vec<_> = stat.split_whitespace().skip(1).take(7).collect();
    let [user, nice, system, _idle, _iowait, irq, softirq] = fields[..] else {
        bail!("/proc/stat is short");
    };
    let busy = sum_ticks([user, nice, system, irq, softirq])?;
    Ok(busy.as_secs_f64() - cpu_of("self")?.as_secs_f64())
}

fn cpu_of(process: &str) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    // The name, which is field 2, can hold spaces. The times are fields 14 and 15.
    let (_, fields) = stat.rsplit_once(") ").context("no name in stat")?;
    sum_ticks(fields.split(' ').skip(11).take(2))
}

fn sum_ticks<'a>(fields: impl IntoIterator<Item = &'a str>) -> Result<Duration> {
    let ticks: Result<u64, _> = fields.into_iter().map(str::parse::<u64>).sum();
    Ok(Duration::from_secs(ticks?) / rustix::param::clock_ticks_per_second() as u32)
}

/// Its peak resident memory so far.
pub fn peak_mib(process: &Process) -> Result<f64> {
    mib_in(&format!("/proc/{}/status", process.id()), "VmHWM:").context("the process has ended")
}

/// All of the machine's memory.
pub fn machine_mib() -> Result<f64> {
    mib_in("/proc/meminfo", "MemTotal:")
}

fn mib_in(file: &str, label: &str) -> Result<f64> {
    let text = fs::read_to_string(file)?;
    let kib = text.lines().find_map(|line| line.strip_prefix(label));
    let kib = kib.with_context(|| format!("no {label} in {file}"))?;
    Ok(kib.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}
