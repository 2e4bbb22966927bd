//! How much a directory holds at most, as its file system counts it.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, thread};

use anyhow::Result;

use crate::sandbox::Sandbox;

const INTERVAL: Duration = Duration::from_millis(20);

/// Runs `work`, and also returns the most bytes that were seen below `directory` meanwhile.
pub fn peak_during<T>(
    sandbox: &Sandbox,
    directory: &Path,
    work: impl FnOnce() -> Result<T>,
) -> Result<(T, u64)> {
    thread::scope(|scope| {
        let (working, ended) = mpsc::channel::<()>();
        let watcher = scope.spawn(move || {
            let mut peak = 0;
            while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(held(sandbox, directory));
            }
            peak.max(held(sandbox, directory))
        });
        let outcome = work();
        drop(working);
        let peak = (watcher.join()).unwrap_or_else(|cause| panic::resume_unwind(cause));
        Ok((outcome?, peak))
    })
}

/// One walk could count both a file and the one that took its room. What two walks both find was
/// there at the same time.
fn held(sandbox: &Sandbox, directory: &Path) -> u64 {
    let sizes = || -> HashMap<_, _> {
        let files = sandbox.walk(directory).filter_map(|path| {
            let file = path.metadata().ok()?;
            Some((path, file.len().min(file.blocks() * 512)))
        });
        files.collect()
    };
    let (first, second) = (sizes(), sizes());
    (first.iter())
        .filter_map(|(path, size)| Some(size.min(second.get(path)?)))
        .sum()
}
