//! How much a directory holds at most, as its file system counts it.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, thread};

use anyhow::Result;

use crate::sandbox::Sandbox;

const INTERVAL: Duration = Duration::from_millis(20);

/// What a directory held at one moment. The larger of two has more bytes.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Footprint {
    /// The sum of the sizes.
    pub bytes: u64,
    /// Each file with its size.
    pub files: BTreeMap<PathBuf, u64>,
}

/// Runs `work`, and also returns the most that was seen below `directory` meanwhile.
pub fn peak_during<T>(
    sandbox: &Sandbox,
    directory: &Path,
    work: impl FnOnce() -> Result<T>,
) -> Result<(T, Footprint)> {
    thread::scope(|scope| {
        let (working, ended) = mpsc::channel::<()>();
        let watcher = scope.spawn(move || {
            let mut peak = Footprint::default();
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
fn held(sandbox: &Sandbox, directory: &Path) -> Footprint {
    let sizes = || -> BTreeMap<_, _> {
        let files = sandbox.walk(directory).filter_map(|path| {
            let file = path.metadata().ok()?;
            Some((path, file.len().min(file.blocks() * 512)))
        });
        files.collect()
    };
    let (first, second) = (sizes(), sizes());
    let in_both = first.into_iter().filter_map(|(path, size)| {
        let size = size.min(*second.get(&path)?);
        Some((
            path.strip_prefix(directory).unwrap_or(&path).to_owned(),
            size,
        ))
    });
    let files = BTreeMap::from_iter(in_both);
    Footprint {
        bytes: files.values().sum(),
        files,
    }
}
