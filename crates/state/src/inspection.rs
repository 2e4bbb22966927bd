//! Reading a state directory without changing it, also while a daemon uses it.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::log::ReadError;
use crate::scan::{DirectoryScan, Fault, LogFile};
use crate::storage::File;
use crate::storage::local::LOCK;
use crate::storage::local::{FSTAB, awaited_mount};
use crate::table::Table;

/// What one directory holds.
pub struct Inspection {
    /// Whether it has a log at all. A new directory has none.
    pub has_log: bool,
    /// Whether a daemon holds its lock.
    pub is_in_use: bool,
    /// Why a start could not rely on this copy alone.
    pub damage: Option<String>,
    table: Table,
}

impl Inspection {
    /// Checks the log and the keys. A newer format is [`ErrorKind::Unsupported`].
    pub fn of(directory: &Path) -> io::Result<Self> {
        let open = |name: &str| match fs::File::open(directory.join(name)) {
            Ok(file) => Ok(Some(Box::new(file) as Box<dyn File>)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(io::Error::new(error.kind(), format!("{name}: {error}"))),
        };
        let (scan, table) =
            DirectoryScan::take(&open, false, &|| {}).map_err(|fault| match fault {
                Fault::Io(error) => error,
                Fault::Log(ReadError::Newer(_)) => io::Error::new(ErrorKind::Unsupported, fault),
                _ => io::Error::other(fault),
            })?;
        Ok(Self {
            has_log: !matches!(scan.log, LogFile::Absent),
            is_in_use: is_locked(directory),
            damage: scan.damage(),
            table,
        })
    }

    /// Each key with its value, in key order. A damaged log has none.
    pub fn records(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        (self.table.records()).filter_map(|record| Some((record.key(), record.value()?)))
    }
}

fn is_locked(directory: &Path) -> bool {
    let lock = fs::File::open(directory.join(LOCK));
    lock.is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(fs::TryLockError::WouldBlock)))
}

/// Where a file system has to be mounted before a store uses this directory. Blocks.
pub fn unmounted_disk(directory: &Path) -> Option<PathBuf> {
    awaited_mount(directory, FSTAB.as_ref())
}
