//! Faults for tests.

use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use redb::StorageBackend;

use crate::{LocalDirectory, LogDirectory};

type Job = Box<dyn FnOnce() + Send>;

/// A real directory whose jobs can be held back.
pub struct HangingDirectory {
    local: LocalDirectory,
    held: Mutex<Option<Vec<Job>>>,
}

impl HangingDirectory {
    /// It works at first.
    pub fn new(path: PathBuf) -> Self {
        Self {
            local: LocalDirectory::new(path, false),
            held: Mutex::default(),
        }
    }

    /// Holds back every job from now on.
    pub fn hang(&self) {
        self.held.lock().get_or_insert_default();
    }

    /// Runs them.
    pub fn resume(&self) {
        let jobs = self.held.lock().take();
        jobs.into_iter()
            .flatten()
            .for_each(|job| self.local.run(job));
    }
}

impl LogDirectory for HangingDirectory {
    fn path(&self) -> &Path {
        self.local.path()
    }

    fn run(&self, job: Job) {
        match &mut *self.held.lock() {
            Some(held) => held.push(job),
            None => self.local.run(job),
        }
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn StorageBackend>> {
        self.local.open(name)
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn StorageBackend>> {
        self.local.create(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.local.rename(from, to)
    }
}
