//! ext4 on a loop device that behaves as a hard disk, and what a cold stage costs it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use xtask::process::run_tool;
use xtask::sandbox::Sandbox;

use crate::bench::arm::DISK_BYTES;
use crate::bench::device;
use crate::bench::slow_fs::{IMAGE, LoopMount, SlowMount};
use crate::bench::table::{Figure, Goal};

/// What Linux gives a SATA disk.
const QUEUE: [(&str, &str); 3] = [
    ("rotational", "1"),
    ("scheduler", "mq-deadline"),
    ("read_ahead_kb", "128"),
];

/// It is as fast as the CPU allows, except during [`Self::read_cold`]. Unmounted when dropped.
pub struct Drive<'a> {
    sandbox: &'a Sandbox,
    pub path: PathBuf,
    /// A loop device keeps its settings for its next user, so they are put back.
    former_settings: Vec<(PathBuf, String)>,
    _ext4: LoopMount,
    fuse: SlowMount,
}

/// What a stage took.
pub struct Reading {
    time: Duration,
    reads: u64,
    seeks: u64,
    bytes_per_byte: f64,
}

impl<'a> Drive<'a> {
    pub fn new(sandbox: &'a Sandbox, name: &str) -> Result<Self> {
        let dir = |part| sandbox.directory(&format!("{name}/{part}"));
        let (source, mirror, path) = (dir("source")?, dir("fuse")?, dir("disk")?);
        LoopMount::make_image(&path, &source.join(IMAGE), DISK_BYTES)?;
        let fuse = SlowMount::hard_disk(&source, &mirror)?;
        let ext4 = LoopMount::new(&mirror.join(IMAGE), &path, "noatime,noinit_itable")?;
        let device = device::directory(&path)?.canonicalize()?;
        // Otherwise the loop device would pass on one request at a time.
        let node = Path::new("/dev").join(device.file_name().context("a nameless device")?);
        run_tool(Command::new("losetup").arg("--direct-io=on").arg(node))?;
        let mut drive = Self {
            sandbox,
            path,
            former_settings: Vec::new(),
            _ext4: ext4,
            fuse,
        };
        for (name, value) in QUEUE {
            let file = device.join("queue").join(name);
            let former = fs::read_to_string(&file)?;
            // Of several choices, the current one is in brackets.
            let former = former.split(['[', ']']).nth(1).unwrap_or(&former);
            fs::write(&file, value).with_context(|| format!("cannot set {}", file.display()))?;
            drive.former_settings.push((file, former.to_owned()));
        }
        Ok(drive)
    }

    /// A new directory on it.
    pub fn directory(&self, name: &str) -> Result<PathBuf> {
        let path = self.path.join(name);
        fs::create_dir(&path)?;
        Ok(path)
    }

    /// Drops the drive's files from the page cache, and runs `stage` at a hard disk's speed. That
    /// returns its time and the bytes that it received.
    pub fn read_cold(&self, stage: impl FnOnce() -> Result<(Duration, u64)>) -> Result<Reading> {
        device::write_back(&self.path)?;
        device::evict(self.sandbox.files_in(&self.path))?;
        let arm = self.fuse.arm().context("not a hard disk")?;
        let ((reads_before, bytes_before), seeks_before) =
            (device::reads(&self.path)?, arm.seeks());
        self.fuse.slow_down();
        // What was read ahead in vain counts too.
        let outcome = stage().and_then(|outcome| {
            (self.sandbox).wait_until("the disk to rest", || Ok(arm.is_idle()))?;
            Ok(outcome)
        });
        self.fuse.speed_up();
        let (time, received) = outcome?;
        let (reads, bytes) = device::reads(&self.path)?;
        let bytes_per_byte = (bytes - bytes_before) as f64 / received as f64;
        ensure!(
            bytes_per_byte >= 0.98,
            "the cache was not cold: the device gave {bytes_per_byte:.2} bytes a byte"
        );
        Ok(Reading {
            time,
            reads: reads - reads_before,
            seeks: arm.seeks() - seeks_before,
            bytes_per_byte,
        })
    }
}

impl Drop for Drive<'_> {
    fn drop(&mut self) {
        for (file, value) in &self.former_settings {
            if let Err(error) = fs::write(file, value) {
                eprintln!("warning: cannot restore {}: {error}", file.display());
            }
        }
    }
}

impl Reading {
    /// With the goals for the time, the reads and the bytes.
    pub fn figures(&self, load: &str, [time, reads, bytes]: [Goal; 3]) -> Vec<Figure> {
        let figure = |name, value, goal| Figure::new(format!("{load}: {name}"), value, goal);
        vec![
            figure("stage, s", self.time.as_secs_f64(), time),
            figure("device reads", self.reads as f64, reads),
            figure("seeks", self.seeks as f64, Goal::None),
            figure("device bytes per byte", self.bytes_per_byte, bytes),
        ]
    }
}
