//! What a power cut can undo in a worker's directories. Their files are real, and only grow.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use fastrand::Rng;

use crate::history::{self, Event};

/// Smaller than a real one, as the files are.
const SECTOR_BYTES: usize = 128;

#[derive(Default)]
pub struct Unsynced {
    synced_len: BTreeMap<PathBuf, usize>,
    /// Those that were in their directory when it was synced.
    synced_names: BTreeSet<PathBuf>,
    /// No deletion is synced, so each file can come back.
    deleted: BTreeMap<PathBuf, Vec<u8>>,
}

impl Unsynced {
    pub fn note_sync(&mut self, path: &Path) -> io::Result<()> {
        match fs::metadata(path)? {
            found if found.is_dir() => {
                self.synced_names.extend(list(path)?);
                self.deleted
                    .retain(|deleted, _| deleted.parent() != Some(path));
            }
            found => drop((self.synced_len).insert(path.to_owned(), found.len() as usize)),
        }
        Ok(())
    }

    pub fn note_deletion(&mut self, path: &Path) {
        if let Ok(bytes) = fs::read(path) {
            history::count(Event::Deletion);
            self.deleted.insert(path.to_owned(), bytes);
        }
    }

    /// Each name, length and sector that was not synced has reached the disk or not, by chance.
    pub fn cut_power(&mut self, home: &Path) -> io::Result<()> {
        let deleted = self
            .deleted
            .extract_if(.., |path, _| path.starts_with(home));
        for (path, bytes) in deleted.filter(|_| fastrand::bool()) {
            fs::create_dir_all(path.parent().unwrap_or(home))?;
            fs::write(path, bytes)?;
        }
        for directory in list(home)?.iter().filter(|path| path.is_dir()) {
            if self.is_name_lost(directory) {
                fs::remove_dir_all(directory)?;
                continue;
            }
            for file in list(directory)? {
                match self.is_name_lost(&file) {
                    true => fs::remove_file(&file)?,
                    false => self.damage(&file)?,
                }
            }
        }
        Ok(())
    }

    fn is_name_lost(&mut self, path: &Path) -> bool {
        let is_lost = self.synced_names.insert(path.to_owned()) && fastrand::u8(..8) == 0;
        if is_lost {
            history::count(Event::UnsyncedLoss);
        }
        is_lost
    }

    fn damage(&mut self, path: &Path) -> io::Result<()> {
        // Its own, since a record's length depends on the machine that runs the simulation.
        let mut random = Rng::new();
        let mut bytes = fs::read(path)?;
        let synced = (self.synced_len.get(path)).map_or(0, |&len| len.min(bytes.len()));
        // A damaged record would hide whatever has become of its segments.
        let odds = if is_record(path) { 0.2 } else { 0.7 };
        let is_damaged = synced < bytes.len() && random.f64() < odds;
        if is_damaged && random.u8(..3) == 0 {
            bytes.truncate(random.usize(synced..bytes.len()));
        } else if is_damaged {
            let first = random.usize(synced..bytes.len()) / SECTOR_BYTES * SECTOR_BYTES;
            let end = bytes.len().min(first + SECTOR_BYTES);
            bytes[first.max(synced)..end].fill(0);
        }
        self.synced_len.insert(path.to_owned(), bytes.len());
        if is_damaged {
            history::count(Event::UnsyncedLoss);
            fs::write(path, bytes)?;
        }
        Ok(())
    }
}

pub fn is_record(path: &Path) -> bool {
    (path.file_name()).is_some_and(|name| name.as_encoded_bytes().starts_with(b"commit-"))
}

/// In the order of their names.
pub fn list(directory: &Path) -> io::Result<BTreeSet<PathBuf>> {
    (fs::read_dir(directory)?.map(|entry| Ok(entry?.path()))).collect()
}
