//! What the kernel tells about a block device, and about the reads that reach it.

use std::fs::{self, File};
use std::ops::Range;
use std::os::fd::AsRawFd;

/// The kernel's default for read-ahead.
const USUAL_READ_BYTES: u64 = 128 << 10;

/// The traits of the device under a file system.
#[derive(Clone, Copy, Debug)]
pub struct Device {
    /// Whether the kernel calls it a hard disk. It says so of many virtual disks too.
    pub is_rotational: bool,
    /// The most that the kernel reads for one [hint](crate::advise_will_need). It drops the rest.
    pub largest_hint: u64,
}

impl Default for Device {
    fn default() -> Self {
        Self {
            is_rotational: false,
            largest_hint: USUAL_READ_BYTES,
        }
    }
}

impl Device {
    /// The device of this number. One that is no block device has the default traits.
    pub fn numbered(device: u64) -> Self {
        let (major, minor) = (
            rustix::fs::major(device as _),
            rustix::fs::minor(device as _),
        );
        // A partition has no queue of its own.
        let number = |name: &str| {
            ["queue", "../queue"].iter().find_map(|queue| {
                let path = format!("/sys/dev/block/{major}:{minor}/{queue}/{name}");
                fs::read_to_string(path).ok()?.trim().parse::<u64>().ok()
            })
        };
        let kib = number("max_sectors_kb").max(number("read_ahead_kb"));
        Self {
            is_rotational: number("rotational") == Some(1),
            largest_hint: kib.map_or(USUAL_READ_BYTES, |kib| kib.max(4) << 10),
        }
    }
}

/// The bytes that this thread has had block devices read, and so did not find in the page cache.
/// Always 0 where the kernel does not count them.
pub fn thread_device_bytes() -> u64 {
    #[cfg(target_os = "linux")]
    {
        let mut usage = std::mem::MaybeUninit::<libc::rusage>::zeroed();
        // SAFETY: the call writes only the `rusage` that it is given. That consists of integers, so
        // it is valid as zeroes too, should the call fail.
        let usage = unsafe {
            libc::getrusage(libc::RUSAGE_THREAD, usage.as_mut_ptr());
            usage.assume_init()
        };
        usage.ru_inblock as u64 * 512
    }
    #[cfg(not(target_os = "linux"))]
    0
}

/// Where on its device a byte of a file lies, if the file system tells and has decided.
#[cfg(target_os = "linux")]
pub fn position_on_device(file: &File, offset: u64) -> Option<u64> {
    use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

    /// `struct fiemap`.
    #[derive(Default)]
    #[repr(C)]
    struct Query {
        start: u64,
        length: u64,
        flags: u32,
        mapped_extents: u32,
        extent_count: u32,
        reserved: u32,
    }
    /// `struct fiemap_extent`.
    #[derive(Default)]
    #[repr(C)]
    struct Extent {
        logical: u64,
        physical: u64,
        length: u64,
        reserved64: [u64; 2],
        flags: u32,
        reserved: [u32; 3],
    }
    #[repr(C)]
    struct Mapping(Query, Extent);
    const FIEMAP: Opcode = opcode::read_write::<Query>(b'f', 11);
    const LOCATION_UNKNOWN: u32 = 2;

    let query = Query {
        start: offset,
        length: 1,
        extent_count: 1,
        ..Query::default()
    };
    let mut mapping = Mapping(query, Extent::default());
    // SAFETY: the kernel reads and updates the query, and writes at most `extent_count` extents
    // after it, for which there is room. Any bytes are valid integers.
    unsafe { ioctl(file, Updater::<FIEMAP, Mapping>::new(&mut mapping)) }.ok()?;
    let Mapping(query, extent) = mapping;
    let within = offset.saturating_sub(extent.logical);
    (query.mapped_extents == 1 && extent.flags & LOCATION_UNKNOWN == 0)
        .then(|| extent.physical.saturating_add(within))
}

/// Only Linux tells.
#[cfg(not(target_os = "linux"))]
pub fn position_on_device(_: &File, _: u64) -> Option<u64> {
    None
}

/// Whether all of a range that is not empty is in the page cache. It starts no read. Of a file
/// that this process neither owns nor may write, the kernel always says yes.
pub fn is_resident(file: &File, range: Range<u64>) -> bool {
    let page = rustix::param::page_size();
    let start = range.start - range.start % page as u64;
    let len = (range.end - start) as usize;
    let mut pages = vec![0_u8; len.div_ceil(page)];
    let (fd, anywhere) = (file.as_raw_fd(), std::ptr::null_mut());
    // SAFETY: the mapping is new, is never read, and is gone before the block ends. `mincore`
    // writes one byte for each of its pages, and `pages` has that many.
    let status = unsafe {
        let mapped = libc::mmap(
            anywhere,
            len,
            libc::PROT_NONE,
            libc::MAP_SHARED,
            fd,
            start as _,
        );
        if mapped == libc::MAP_FAILED {
            return false;
        }
        let status = libc::mincore(mapped, len, pages.as_mut_ptr().cast());
        libc::munmap(mapped, len);
        status
    };
    status == 0 && pages.iter().all(|page| page & 1 == 1)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn what_was_just_written_is_resident_and_a_hole_is_not() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(64 << 20).unwrap();
        // The kernel may evict it at any time.
        let is_found =
            |_| file.write_all_at(b"bytes", 5000).is_ok() && is_resident(&file, 5000..5005);
        assert!((0..100).any(is_found));
        assert!(!is_resident(&file, 5000..64 << 20));
    }
}
