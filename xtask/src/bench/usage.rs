//! What a process or the machine has used, as the kernel counts it.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use xtask::process::Process;

/// User and system time of all its threads so far.
pub fn cpu(process: &Process) -> Result<Duration> {
    cpu_of(process.id())
}

/// The CPU time so far of each process and kernel thread, but for this one, which is the load
/// generator. The totals in `/proc/stat` are sampled at ticks, and miss threads that wake briefly.
pub struct MachineCpu(HashMap<u32, Duration>);

impl MachineCpu {
    pub fn now() -> Result<Self> {
        let entries = fs::read_dir("/proc")?.flatten();
        let times = entries
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .filter(|&id| id != std::process::id())
            // A process can end meanwhile.
            .filter_map(|id| Some((id, cpu_of(id).ok()?)));
        Ok(Self(times.collect()))
    }

    pub fn since(&self, earlier: &Self) -> Duration {
        let before = |id| earlier.0.get(id).copied().unwrap_or_default();
        (self.0.iter())
            .map(|(id, time)| time.saturating_sub(before(id)))
            .sum()
    }
}

/// The time so far in which any core worked, for whomever. It is sampled at ticks, which suits a
/// load that keeps the cores busy.
pub fn busy_time() -> Result<Duration> {
    let stat = fs::read_to_string("/proc/stat")?;
    let fields = Vec::from_iter(stat.split_whitespace().skip(1).take(7));
    let [user, nice, system, _idle, _iowait, irq, softirq] = fields[..] else {
        bail!("/proc/stat is too short");
    };
    sum_of_ticks([user, nice, system, irq, softirq].into_iter())
}

/// Like [`cpu`], by its id.
pub fn cpu_of(process: u32) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    // The name, which is field 2, can hold spaces. The times are fields 14 and 15.
    let (_, fields) = stat.rsplit_once(") ").context("no name in stat")?;
    sum_of_ticks(fields.split(' ').skip(11).take(2))
}

fn sum_of_ticks<'a>(times: impl Iterator<Item = &'a str>) -> Result<Duration> {
    let ticks: Result<u64, _> = times.map(str::parse::<u64>).sum();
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
