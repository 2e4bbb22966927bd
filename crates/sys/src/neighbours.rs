//! The other processes of this machine, as far as `/proc` shows them.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use crate::boot::{boot_id, since_boot};

/// Room for a long class path.
const MAX_COMMAND_LINE_BYTES: u64 = 1 << 20;

/// Tells a process from every other, also from one that gets its number later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProcessId {
    /// The machine's [boot id](boot_id).
    pub boot_id: u128,
    /// The inode of the namespace in which it has this number.
    pub namespace: u64,
    /// Its number.
    pub number: u32,
    /// When it started, in clock ticks since the boot.
    pub start_ticks: u64,
}

/// The processes that run the program of this name, each with its arguments. Blocks.
pub fn processes_named(name: &str) -> impl Iterator<Item = (ProcessId, Vec<String>)> {
    let here = boot_id().zip(own_namespace());
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(move |entry| {
        let ((boot_id, namespace), number) = (here?, entry.file_name().to_str()?.parse().ok()?);
        let start_ticks = Status::of(number)
            .filter(|status| status.name == name)?
            .start_ticks;
        let (file, mut line) = (File::open(entry.path().join("cmdline")).ok()?, Vec::new());
        file.take(MAX_COMMAND_LINE_BYTES)
            .read_to_end(&mut line)
            .ok()?;
        let line = String::from_utf8_lossy(&line);
        let id = ProcessId {
            boot_id,
            namespace,
            number,
            start_ticks,
        };
        Some((id, line.split('\0').map(str::to_owned).collect()))
    })
}

impl ProcessId {
    /// `None` if this process cannot tell. Blocks.
    pub fn is_running(&self) -> Option<bool> {
        if boot_id()? != self.boot_id {
            return Some(false);
        }
        own_namespace().filter(|&own| own == self.namespace)?;
        match Status::of(self.number) {
            Some(status) => Some(status.start_ticks == self.start_ticks && !status.has_exited),
            // `/proc` can hide a process, or fail for want of a descriptor. This call does neither.
            None => {
                let answer = test_kill_process(Pid::from_raw(self.number.try_into().ok()?)?);
                (answer == Err(Errno::SRCH)).then_some(false)
            }
        }
    }

    /// Its parent, if that runs the program of this name. Blocks.
    pub fn parent_named(&self, name: &str) -> Option<Self> {
        let own = Status::of(self.number).filter(|own| own.start_ticks == self.start_ticks)?;
        let parent = Status::of(own.parent).filter(|parent| parent.name == name)?;
        Some(Self {
            number: own.parent,
            start_ticks: parent.start_ticks,
            ..*self
        })
    }

    /// Whether it had started by then, to within a clock tick.
    pub fn had_started(&self, by: Instant) -> bool {
        let started =
            self.start_ticks.saturating_mul(1000) / rustix::param::clock_ticks_per_second();
        let waited = by.elapsed();
        since_boot().is_some_and(|now| Duration::from_millis(started) + waited <= now)
    }
}

struct Status {
    name: String,
    has_exited: bool,
    parent: u32,
    start_ticks: u64,
}

impl Status {
    fn of(number: u32) -> Option<Self> {
        let line = fs::read_to_string(format!("/proc/{number}/stat")).ok()?;
        // The name may itself hold spaces and brackets.
        let (name, rest) = line.split_once('(')?.1.rsplit_once(") ")?;
        let mut fields = rest.split(' ');
        Some(Self {
            name: name.to_owned(),
            has_exited: matches!(fields.next()?, "Z" | "X"),
            parent: fields.next()?.parse().ok()?,
            start_ticks: fields.nth(17)?.parse().ok()?,
        })
    }
}

fn own_namespace() -> Option<u64> {
    Some(fs::metadata("/proc/self/ns/pid").ok()?.ino())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn only_proof_counts_as_an_end() {
        let number = std::process::id();
        let mut named = Vec::from_iter(processes_named(&Status::of(number).unwrap().name));
        named.retain(|(id, _)| id.number == number);
        let own = named[0].0;
        assert_eq!(named[0].1[0], std::env::args().next().unwrap());
        assert!(own.had_started(Instant::now()));
        assert_eq!(own.is_running(), Some(true));

        let predecessor = ProcessId {
            start_ticks: own.start_ticks - 1,
            ..own
        };
        let before_reboot = ProcessId {
            boot_id: !own.boot_id,
            ..own
        };
        let in_a_container = ProcessId {
            namespace: !own.namespace,
            ..predecessor
        };
        assert_eq!(predecessor.is_running(), Some(false));
        assert_eq!(before_reboot.is_running(), Some(false));
        assert_eq!(in_a_container.is_running(), None);
    }
}
