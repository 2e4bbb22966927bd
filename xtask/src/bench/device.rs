//! The page cache, and the block device under it.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use rustix::fs::{Advice, fadvise, major, minor};
use xtask::process::run_tool;

const SECTOR_BYTES: u64 = 512;

/// Writes out the file system of `path`. A child does it, so that the work is not taken for the
/// load generator's.
pub fn write_back(path: &Path) -> Result<()> {
    run_tool(Command::new("sync").arg("--file-system").arg(path)).map(drop)
}

/// Drops these files alone from the page cache, which takes no privilege.
pub fn evict(files: impl IntoIterator<Item = PathBuf>) -> Result<()> {
    for path in files {
        match File::open(path) {
            // Spark may still be clearing up after an executor.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            file => fadvise(file?, 0, None, Advice::DontNeed)?,
        }
    }
    Ok(())
}

/// Brings these files into the page cache. Some machines page out whatever has lain idle.
pub fn touch(files: impl IntoIterator<Item = PathBuf>) -> Result<()> {
    let mut buffer = vec![0; 256 << 10];
    for path in files {
        let mut file = File::open(path)?;
        while file.read(&mut buffer)? > 0 {}
    }
    Ok(())
}

/// Where sysfs describes the device under `path`.
pub fn directory(path: &Path) -> Result<PathBuf> {
    let device = path.metadata()?.dev();
    Ok(format!("/sys/dev/block/{}:{}", major(device), minor(device)).into())
}

/// The reads, and their bytes, that the device under `path` has completed.
pub fn reads(path: &Path) -> Result<(u64, u64)> {
    let stat = directory(path)?.join("stat");
    let stat = fs::read_to_string(stat).context("TMPDIR must be on a block device")?;
    let field = |index| -> Result<u64> {
        Ok(stat
            .split_whitespace()
            .nth(index)
            .context("a short device stat")?
            .parse()?)
    };
    Ok((field(0)?, field(2)? * SECTOR_BYTES))
}
