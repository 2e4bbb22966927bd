use std::io;
use std::ops::Range;
use std::path::Path;

use crate::Space;

/// A kind of operation on a disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "they are the system calls of these names")]
pub enum Op {
    Open,
    Create,
    Stat,
    Read,
    Write,
    Truncate,
    Sync,
    Rename,
    Unlink,
    List,
    Probe,
}

/// Makes a disk slow, hung, failing or full, for tests.
pub trait Faults: Send + Sync {
    /// Runs on the disk's thread before each operation, and may block. An error takes the place of
    /// the operation; a failed write leaves its first half behind.
    fn before(&self, op: Op, path: &Path) -> io::Result<()>;

    /// Whether a read that has just ended counts as a seek of a hard disk. By default that is measured.
    fn has_sought(&self, _path: &Path, _range: Range<u64>) -> Option<bool> {
        None
    }

    /// Whether a range is in the page cache. By default the kernel is asked.
    fn is_resident(&self, _path: &Path, _range: Range<u64>) -> Option<bool> {
        None
    }

    /// The space of the file system that holds `path`.
    fn space(&self, path: &Path) -> io::Result<Space> {
        Space::of(path)
    }

    /// The machine's boot id. Another one than before stands for a reboot.
    fn boot_id(&self) -> Option<u128> {
        croupier_sys::boot_id()
    }

    /// Resolves when the disk under `root` takes its next job. In a simulation, nothing may block.
    #[cfg(feature = "simulation")]
    fn wait_for_device(&self, root: &Path) -> std::pin::Pin<Box<dyn Future<Output = ()> + Send>>;
}
