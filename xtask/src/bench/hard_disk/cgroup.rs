//! A memory cgroup that limits a service's page cache, whatever memory the service itself takes.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

const ADJUST_EVERY: Duration = Duration::from_millis(20);

/// The names that differ between the two versions of cgroups.
struct Version {
    limit: &'static str,
    usage: &'static str,
    /// In `memory.stat`.
    page_cache: &'static str,
}

const V1: Version = Version {
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    page_cache: "cache ",
};
/// Unlike `memory.max`, this limit kills nobody.
const V2: Version = Version {
    limit: "memory.high",
    usage: "memory.current",
    page_cache: "file ",
};

/// Removed when dropped, which its processes must not outlive.
pub struct Cgroup {
    path: PathBuf,
    version: Version,
}

impl Cgroup {
    pub fn new(name: &str) -> Result<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup")?;
        let own = |marker| (memberships.lines()).find_map(|line| Some(line.split_once(marker)?.1));
        let root = Path::new("/sys/fs/cgroup");
        let (parent, version) = match own(":memory:/") {
            Some(own) => (root.join("memory").join(own), V1),
            // In version 2, a group that has processes cannot give its children a memory limit.
            None => {
                let own = Path::new(own("0::/").context("this process is in no cgroup")?);
                (root.join(own.parent().unwrap_or(own)), V2)
            }
        };
        let path = parent.join(format!("croupier-bench-{}-{name}", std::process::id()));
        fs::create_dir(&path).with_context(|| format!("cannot create {}", path.display()))?;
        let group = Self { path, version };
        if group.version.limit == V1.limit {
            // A process that outgrows the limit waits for the next adjustment.
            fs::write(group.path.join("memory.oom_control"), "1")?;
        }
        group.usage().context("the cgroup has no memory control")?;
        Ok(group)
    }

    /// A command that runs its arguments in the group.
    pub fn wrapper(&self) -> Vec<String> {
        let script = r#"echo $$ > "$0/cgroup.procs" && exec "$@""#;
        let words = ["sh", "-c", script, &self.path.to_string_lossy()];
        words.map(str::to_owned).into()
    }

    /// Keeps the limit `room` bytes above the group's other memory during `work`. Also returns the
    /// most page cache that the group had.
    pub fn with_page_cache<T>(&self, room: u64, work: impl FnOnce() -> T) -> Result<(T, u64)> {
        let (working, ended) = mpsc::channel::<()>();
        self.adjust(room)?;
        thread::scope(|scope| {
            let adjuster = scope.spawn(move || {
                let mut most = 0;
                while ended.recv_timeout(ADJUST_EVERY) == Err(RecvTimeoutError::Timeout) {
                    most = most.max(self.adjust(room)?);
                }
                anyhow::Ok(most)
            });
            let outcome = work();
            drop(working);
            Ok((outcome, adjuster.join().expect("the adjuster panicked")?))
        })
    }

    /// Returns the size of the page cache.
    fn adjust(&self, room: u64) -> Result<u64> {
        let stat = fs::read_to_string(self.path.join("memory.stat"))?;
        let cache = (stat.lines()).find_map(|line| line.strip_prefix(self.version.page_cache));
        let cache: u64 = cache.context("no page cache in memory.stat")?.parse()?;
        let limit = self.usage()?.saturating_sub(cache) + room;
        match fs::write(self.path.join(self.version.limit), limit.to_string()) {
            // Pages that are being read cannot be dropped yet.
            Err(error) if error.kind() == ErrorKind::ResourceBusy => Ok(cache),
            written => Ok(written.map(|()| cache)?),
        }
    }

    fn usage(&self) -> Result<u64> {
        let text = fs::read_to_string(self.path.join(self.version.usage))?;
        Ok(text.trim().parse()?)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(&self.path) {
            eprintln!("warning: cannot remove {}: {error}", self.path.display());
        }
    }
}
