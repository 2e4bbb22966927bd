//! A master's state directory, in memory.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use croupier_raft::LogDirectory;
use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

use super::Device;
use crate::history::{self, Event};

/// The unit that a disk writes whole or not at all.
const SECTOR_BYTES: usize = 4096;

pub struct MemoryDirectory {
    device: Arc<Device>,
    files: Mutex<BTreeMap<String, File>>,
}

#[derive(Clone)]
struct File {
    device: Arc<Device>,
    content: Arc<Mutex<Content>>,
}

#[derive(Default)]
struct Content {
    len: u64,
    /// Those that were written. The rest are zeros.
    sectors: BTreeMap<u64, Vec<u8>>,
    synced_len: u64,
    /// What the disk has in place of each sector that has changed since the last sync.
    synced_sectors: BTreeMap<u64, Option<Vec<u8>>>,
}

impl MemoryDirectory {
    pub fn new(device: Arc<Device>) -> Arc<Self> {
        let files = Mutex::default();
        Arc::new(Self { device, files })
    }

    /// Each length and sector that was not synced has reached the disk or not, by chance.
    pub fn cut_power(&self) {
        for file in self.files.lock().values() {
            let content = &mut *file.content.lock();
            let mut unsynced = std::mem::take(&mut content.synced_sectors);
            unsynced.retain(|_, _| fastrand::bool());
            if !unsynced.is_empty() {
                history::count(Event::UnsyncedLogLoss);
            }
            for (number, synced) in unsynced {
                match synced {
                    Some(bytes) => content.sectors.insert(number, bytes),
                    None => content.sectors.remove(&number),
                };
            }
            if fastrand::bool() {
                content.len = content.synced_len;
            }
            content.synced_len = content.len;
        }
    }
}

impl LogDirectory for MemoryDirectory {
    fn path(&self) -> &Path {
        Path::new("state")
    }

    fn run(&self, job: Box<dyn FnOnce() + Send>) {
        let device = self.device.clone();
        tokio::spawn(async move {
            device.wait().await;
            history::record("a job on the log");
            job();
        });
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn StorageBackend>> {
        let file = self.files.lock().get(name).cloned();
        Ok(Box::new(file.ok_or(ErrorKind::NotFound)?))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn StorageBackend>> {
        self.device.before_change(false)?;
        self.device.before_growth()?;
        let file = File {
            device: self.device.clone(),
            content: Arc::default(),
        };
        self.files.lock().insert(name.to_owned(), file.clone());
        Ok(Box::new(file))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.device.before_change(false)?;
        let mut files = self.files.lock();
        let file = files.remove(from).ok_or(ErrorKind::NotFound)?;
        files.insert(to.to_owned(), file);
        Ok(())
    }
}

impl StorageBackend for File {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.content.lock().len)
    }

    fn read(&self, offset: u64, mut out: &mut [u8]) -> Result<(), BackendError> {
        let content = self.content.lock();
        if offset + out.len() as u64 > content.len {
            return Err(io::Error::from(ErrorKind::UnexpectedEof).into());
        }
        for (number, within) in pieces(offset, out.len()) {
            let piece = out.split_off_mut(..within.len()).unwrap_or_default();
            match content.sectors.get(&number) {
                Some(sector) => piece.copy_from_slice(&sector[within]),
                None => piece.fill(0),
            }
        }
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.device.before_change(false)?;
        let content = &mut *self.content.lock();
        content.len = len;
        for (number, old) in content
            .sectors
            .split_off(&len.div_ceil(SECTOR_BYTES as u64))
        {
            content.synced_sectors.entry(number).or_insert(Some(old));
        }
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.device.before_change(false)?;
        let content = &mut *self.content.lock();
        content.synced_sectors.clear();
        content.synced_len = content.len;
        Ok(())
    }

    /// On a full disk, as on one that copies on write, even a sector that exists cannot be written.
    fn write(&self, offset: u64, mut bytes: &[u8]) -> Result<(), BackendError> {
        self.device.before_change(false)?;
        self.device.before_growth()?;
        let content = &mut *self.content.lock();
        content.len = content.len.max(offset + bytes.len() as u64);
        for (number, within) in pieces(offset, bytes.len()) {
            let old = || content.sectors.get(&number).cloned();
            content.synced_sectors.entry(number).or_insert_with(old);
            let sector = (content.sectors.entry(number)).or_insert_with(|| vec![0; SECTOR_BYTES]);
            let piece = bytes.split_off(..within.len()).unwrap_or_default();
            sector[within].copy_from_slice(piece);
        }
        Ok(())
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a file of {}", self.device.host)
    }
}

/// The sectors that a range of bytes touches, and its part of each.
fn pieces(offset: u64, len: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
    let (start, end) = (offset as usize, offset as usize + len);
    (start / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES)).map(move |number| {
        let first = number * SECTOR_BYTES;
        let within = start.saturating_sub(first)..SECTOR_BYTES.min(end - first);
        (number as u64, within)
    })
}
