//! The scratch directory and the deadline of one case or benchmark.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{fs, iter};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::process::{Process, poll};

/// Everything a run writes goes here, and is deleted with it unless [kept](Self::set_kept).
pub struct Sandbox {
    directory: TempDir,
    deadline: Instant,
    processes_started: AtomicUsize,
}

impl Sandbox {
    /// Makes a sandbox under `TMPDIR`, in which every wait fails once `limit` has passed.
    pub fn new(limit: Duration) -> Result<Self> {
        let directory = TempDir::with_prefix_in("croupier-", std::env::temp_dir().canonicalize()?)?;
        fs::create_dir(directory.path().join("logs"))?;
        Ok(Self {
            directory,
            deadline: Instant::now() + limit,
            processes_started: AtomicUsize::new(0),
        })
    }

    /// The sandbox's own directory.
    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// The directory at the relative path `name`, created if need be.
    pub fn directory(&self, name: &str) -> Result<PathBuf> {
        let path = self.path().join(name);
        fs::create_dir_all(&path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(path)
    }

    /// Every file below the directory `name`. Files that vanish meanwhile may be left out.
    pub fn files_in(&self, name: impl AsRef<Path>) -> Vec<PathBuf> {
        self.walk(name.as_ref()).collect()
    }

    /// Like [`Self::files_in`], but looks no further than the caller does.
    pub fn walk(&self, name: &Path) -> Box<dyn Iterator<Item = PathBuf> + '_> {
        let entries = fs::read_dir(self.path().join(name)).into_iter().flatten();
        Box::new(entries.flatten().flat_map(|entry| match entry.path() {
            path if path.is_dir() => self.walk(&path),
            path => Box::new(iter::once(path)),
        }))
    }

    /// Starts `command`, with its output in `logs/<number>-<name>.log`. Unless it has a working
    /// directory, it gets the sandbox.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Process> {
        if command.get_current_dir().is_none() {
            command.current_dir(self.path());
        }
        let number = self.processes_started.fetch_add(1, Ordering::Relaxed);
        let log = self.path().join(format!("logs/{number:02}-{name}.log"));
        Process::spawn(name, command, log, self.deadline)
    }

    /// Runs `command` to a successful end and returns its output.
    pub fn run(&self, name: &str, command: &mut Command) -> Result<String> {
        self.spawn(name, command)?.finish()
    }

    /// Asks `probe` until it has a value. `what` completes "timed out waiting for".
    pub fn wait_for<T>(&self, what: &str, probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        poll(self.deadline, probe)?.with_context(|| format!("timed out waiting for {what}"))
    }

    /// Waits until `condition` holds.
    pub fn wait_until(
        &self,
        what: &str,
        mut condition: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        self.wait_for(what, || Ok(condition()?.then_some(())))
    }

    /// Whether to leave the files behind, for inspection.
    pub fn set_kept(&mut self, kept: bool) {
        self.directory.disable_cleanup(kept);
    }
}
