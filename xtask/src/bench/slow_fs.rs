//! A really slow file system: FUSE over a directory, and ext4 on a loop device over that.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};
use std::{io, thread};

use anyhow::{Context, Result};
use fuser::{
    BackgroundSession, Config, Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags,
    Generation, INodeNo, InitFlags, KernelConfig, LockOwner, OpenFlags, ReplyAttr, ReplyData,
    ReplyEntry, ReplyOpen, ReplyWrite, Request, WriteFlags,
};
use rustix::process::setpriority_process;
use xtask::process::run_tool;

use super::arm::Arm;

const READ_TIME: Duration = Duration::from_millis(50);
const WRITTEN_BYTES_A_SECOND: u32 = 10_000_000;
/// Requests served at once. Any others, also `open` and `stat`, wait behind them.
pub const QUEUE_DEPTH: usize = 4;
/// No name or size changes while it is mounted.
const VALID_FOR: Duration = Duration::from_secs(3600);
/// More than a loop device has under way, so that the arm sees them all.
const HARD_DISK_REQUESTS: u16 = 512;
/// A hard disk's threads do not queue for a core behind the services.
const HARD_DISK_NICENESS: i32 = -15;
/// The name of the ext4 image in the mirrored directory.
pub const IMAGE: &str = "ext4.img";

/// A mirror of a directory's files, fast until told otherwise. Unmounted when dropped.
pub struct SlowMount {
    speed: Arc<Speed>,
    _session: BackgroundSession,
}

#[derive(Default)]
struct Speed {
    is_slow: AtomicBool,
    slow_reads: AtomicU64,
    /// In bytes a second. Zero for no limit.
    write_speed: AtomicU32,
    /// Locked for the time of a write, so that all writers share the one rate.
    slowly_written: Mutex<u64>,
    /// If there is one, it alone times slow reads and writes.
    arm: Option<Arm>,
}

impl SlowMount {
    pub fn new(source: &Path, mount_point: &Path) -> Result<Self> {
        Self::with_arm(source, mount_point, None)
    }

    /// One that is slow as a hard disk is. Only its image may be used.
    pub fn hard_disk(source: &Path, mount_point: &Path) -> Result<Self> {
        // Niceness belongs to a thread, and to those that it starts.
        let mount = || {
            setpriority_process(None, HARD_DISK_NICENESS)?;
            Self::with_arm(source, mount_point, Some(Arm::start()))
        };
        thread::scope(|scope| scope.spawn(mount).join()).expect("mounting panicked")
    }

    fn with_arm(source: &Path, mount_point: &Path, arm: Option<Arm>) -> Result<Self> {
        let speed = Arc::new(Speed {
            arm,
            ..Speed::default()
        });
        let mirror = Mirror {
            speed: speed.clone(),
            paths: Mutex::new(vec![source.to_owned()]),
        };
        let mut config = Config::default();
        config.n_threads = Some(QUEUE_DEPTH);
        let session = fuser::spawn_mount(mirror, mount_point, &config);
        Ok(Self {
            speed,
            _session: session.context("cannot mount FUSE")?,
        })
    }

    pub fn arm(&self) -> Option<&Arm> {
        self.speed.arm.as_ref()
    }

    pub fn slow_down(&self) {
        self.speed.is_slow.store(true, Relaxed);
        self.slow_down_writes(WRITTEN_BYTES_A_SECOND);
    }

    pub fn slow_down_writes(&self, bytes_a_second: u32) {
        self.speed.write_speed.store(bytes_a_second, Relaxed);
    }

    /// The bytes that have been written slowly so far.
    pub fn slowly_written(&self) -> u64 {
        *self.speed.slowly_written.lock().unwrap()
    }

    /// Returns how many reads were slow.
    pub fn speed_up(&self) -> u64 {
        self.speed.is_slow.store(false, Relaxed);
        self.speed.write_speed.store(0, Relaxed);
        self.speed.slow_reads.swap(0, Relaxed)
    }
}

/// An ext4 image on a loop device, which goes with the mount. Unmounted when dropped.
pub struct LoopMount(PathBuf);

impl LoopMount {
    /// Makes an image that holds a copy of `contents`.
    pub fn make_image(contents: &Path, image: &Path, bytes: u64) -> Result<()> {
        File::create(image)?.set_len(bytes)?;
        let options = ["-q", "-b", "4096", "-i", "8192", "-O", "^has_journal", "-d"];
        run_tool(
            Command::new("mkfs.ext4")
                .args(options)
                .args([contents, image]),
        )
        .map(drop)
    }

    pub fn new(image: &Path, mount_point: &Path, options: &str) -> Result<Self> {
        let options = ["-t", "ext4", "-o", "loop", "-o", options];
        run_tool(
            Command::new("mount")
                .args(options)
                .args([image, mount_point]),
        )?;
        Ok(Self(mount_point.to_owned()))
    }
}

impl Drop for LoopMount {
    fn drop(&mut self) {
        if let Err(error) = run_tool(Command::new("umount").arg("--lazy").arg(&self.0)) {
            eprintln!("warning: {error}");
        }
    }
}

struct Mirror {
    speed: Arc<Speed>,
    /// The source of inode 1, 2 and so on.
    paths: Mutex<Vec<PathBuf>>,
}

impl Mirror {
    /// Replies at once, unless a hard disk's arm has to get there first.
    fn complete(&self, offset: u64, bytes: usize, reply: impl FnOnce() + Send + 'static) {
        match &self.speed.arm {
            Some(arm) if self.speed.is_slow.load(Relaxed) => {
                arm.submit(offset, bytes as u64, reply)
            }
            _ => reply(),
        }
    }

    fn path(&self, inode: INodeNo) -> PathBuf {
        self.paths.lock().unwrap()[inode.0 as usize - 1].clone()
    }

    fn inode(&self, path: PathBuf) -> INodeNo {
        let mut paths = self.paths.lock().unwrap();
        let known = paths.iter().position(|known| known.as_os_str() == path);
        let index = known.unwrap_or_else(|| {
            paths.push(path);
            paths.len() - 1
        });
        INodeNo(index as u64 + 1)
    }

    fn attributes(&self, ino: INodeNo) -> io::Result<FileAttr> {
        let source = self.path(ino).metadata()?;
        Ok(FileAttr {
            ino,
            size: source.len(),
            blocks: source.blocks(),
            atime: UNIX_EPOCH,
            mtime: source.modified()?,
            ctime: UNIX_EPOCH,
            crtime: UNIX_EPOCH,
            kind: if source.is_dir() {
                FileType::Directory
            } else {
                FileType::RegularFile
            },
            perm: source.mode() as u16 & 0o777,
            nlink: source.nlink() as u32,
            uid: source.uid(),
            gid: source.gid(),
            rdev: 0,
            flags: 0,
            blksize: 4096,
        })
    }
}

impl Filesystem for Mirror {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        if self.speed.arm.is_some() {
            let is_queued = config.add_capabilities(InitFlags::FUSE_ASYNC_DIO).is_ok()
                && config.set_max_background(HARD_DISK_REQUESTS).is_ok();
            if !is_queued {
                return Err(io::Error::other("FUSE cannot queue direct reads"));
            }
            // Where the kernel can, this frees a killed xtask that waits for its own disk.
            let _ = config.set_request_timeout(Duration::from_secs(120));
        }
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        match self.attributes(self.inode(self.path(parent).join(name))) {
            Ok(attributes) => reply.entry(&VALID_FOR, &attributes, Generation(0)),
            Err(error) => reply.error(Errno::from(error)),
        }
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        match self.attributes(inode) {
            Ok(attributes) => reply.attr(&VALID_FOR, &attributes),
            Err(error) => reply.error(Errno::from(error)),
        }
    }

    fn open(&self, _: &Request, inode: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        // Files are cached as on any disk. The image is the disk, so it is not.
        let is_image = self.path(inode).ends_with(IMAGE);
        let flags = if is_image {
            FopenFlags::FOPEN_DIRECT_IO
        } else {
            FopenFlags::FOPEN_KEEP_CACHE
        };
        reply.opened(FileHandle(0), flags);
    }

    fn read(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        if self.speed.arm.is_none() && self.speed.is_slow.load(Relaxed) {
            self.speed.slow_reads.fetch_add(1, Relaxed);
            thread::sleep(READ_TIME);
        }
        let mut data = vec![0; size as usize];
        match File::open(self.path(inode)).and_then(|file| file.read_at(&mut data, offset)) {
            Ok(count) => self.complete(offset, count, move || reply.data(&data[..count])),
            Err(error) => reply.error(Errno::from(error)),
        }
    }

    fn write(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        if let (None, speed @ 1..) = (&self.speed.arm, self.speed.write_speed.load(Relaxed)) {
            let mut written = self.speed.slowly_written.lock().unwrap();
            thread::sleep(Duration::from_secs(data.len() as u64) / speed);
            *written += data.len() as u64;
        }
        let bytes = data.len();
        let file = File::options().write(true).open(self.path(inode));
        match file.and_then(|file| file.write_all_at(data, offset)) {
            Ok(()) => self.complete(offset, bytes, move || reply.written(bytes as u32)),
            Err(error) => reply.error(Errno::from(error)),
        }
    }
}
