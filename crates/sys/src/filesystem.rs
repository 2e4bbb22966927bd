use std::fs::File;
use std::io;
use std::os::fd::AsFd;

/// A number that tells the file system holding `fd` from any other mounted in its place.
pub fn filesystem_id(fd: impl AsFd) -> io::Result<u64> {
    // Device numbers can change between boots, so they serve only where there is no better id.
    match rustix::fs::fstatvfs(&fd)?.f_fsid {
        0 => {
            use std::os::unix::fs::MetadataExt;
            Ok(File::from(fd.as_fd().try_clone_to_owned()?)
                .metadata()?
                .dev())
        }
        id => Ok(id),
    }
}

/// A number that changes when the file system holding `fd` is mounted anew, or 0 if the system has
/// none. Before Linux 6.8 a new mount can get the old one's.
pub fn mount_id(fd: impl AsFd) -> u64 {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{AtFlags, StatxFlags, statx};
        const MNT_ID_UNIQUE: StatxFlags = StatxFlags::from_bits_retain(0x4000);
        let wanted = StatxFlags::MNT_ID | MNT_ID_UNIQUE;
        statx(fd, "", AtFlags::EMPTY_PATH, wanted).map_or(0, |found| found.stx_mnt_id)
    }
    #[cfg(not(target_os = "linux"))]
    {
        let _ = fd;
        0
    }
}

/// A number from the UUID of the XFS file system that holds `directory`; `None` on any other.
///
/// There the [`filesystem_id`] is the device's number, which a reboot can change.
#[cfg(target_os = "linux")]
pub fn xfs_id(directory: impl AsFd) -> Option<u64> {
    use rustix::fs::{Mode, OFlags};
    use rustix::ioctl::{Getter, Opcode, ioctl, opcode};

    /// `struct xfs_fsop_geom_v1`, whose UUID is in words 8 and 9.
    type Geometry = [u64; 14];
    const GET_GEOMETRY: Opcode = opcode::read::<Geometry>(b'X', 100);
    const XFS_MAGIC: rustix::fs::FsWord = 0x5846_5342;

    if rustix::fs::fstatfs(&directory).ok()?.f_type != XFS_MAGIC {
        return None;
    }
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let readable = rustix::fs::openat(directory, ".", flags, Mode::empty()).ok()?;
    // SAFETY: the descriptor is on XFS, which answers this request by writing exactly as many
    // bytes as the opcode states, and any bytes are valid integers.
    let geometry = unsafe { ioctl(readable, Getter::<GET_GEOMETRY, Geometry>::new()) }.ok()?;
    Some(geometry[8] ^ geometry[9])
}

/// Only Linux has XFS.
#[cfg(not(target_os = "linux"))]
pub fn xfs_id(_: impl AsFd) -> Option<u64> {
    None
}

/// Whether the file is on tmpfs or ramfs, which a reboot empties.
pub fn is_in_memory(file: &File) -> bool {
    #[cfg(target_os = "linux")]
    {
        const TMPFS: u32 = 0x0102_1994;
        const RAMFS: u32 = 0x8584_58f6;
        rustix::fs::fstatfs(file).is_ok_and(|fs| [TMPFS, RAMFS].contains(&(fs.f_type as u32)))
    }
    #[cfg(not(target_os = "linux"))]
    {
        let _ = file;
        false
    }
}

/// Sends a part of a file to its device and waits for that, so that a sync has less left to do.
/// An error here is not reported again by the sync. Does nothing where the call is missing.
pub fn write_back(file: &File, offset: u64, len: u64) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        let fd = std::os::fd::AsRawFd::as_raw_fd(file);
        let flags = libc::SYNC_FILE_RANGE_WAIT_BEFORE
            | libc::SYNC_FILE_RANGE_WRITE
            | libc::SYNC_FILE_RANGE_WAIT_AFTER;
        // SAFETY: the call takes only integers, and `file` keeps the descriptor open.
        if unsafe { libc::sync_file_range(fd, offset as _, len as _, flags) } != 0 {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Unsupported {
                return Err(error);
            }
        }
    }
    #[cfg(not(target_os = "linux"))]
    let _ = (file, offset, len);
    Ok(())
}

/// Starts reading a range without waiting for all of it. Only a hint, so it cannot fail.
pub fn advise_will_need(file: &File, offset: u64, len: u64) {
    #[cfg(target_os = "linux")]
    if len > 0 {
        let _ = rustix::fs::fadvise(
            file,
            offset,
            len.try_into().ok(),
            rustix::fs::Advice::WillNeed,
        );
    }
    #[cfg(not(target_os = "linux"))]
    let _ = (file, offset, len);
}
