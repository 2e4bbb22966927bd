//! Finds Spark's stores and copies them, since opening one would change it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use croupier_base::settings::Setting;
use rustix::process::{Flock, FlockType, fcntl_getlk};

use super::error::ReadError;

pub const BACKEND: Setting<Option<Backend>> = Setting::new(
    "spark.shuffle.service.db.backend",
    "LEVELDB or ROCKSDB",
    "",
    "The stores that `croupier import` reads where both kinds exist.",
    Backend::parse,
);

/// Spark's service always has the first. The others exist only on YARN.
const NAMES: [&str; 3] = [
    "registeredExecutors",
    "sparkShuffleRecovery",
    "sparkShuffleMergeRecovery",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    LevelDb,
    RocksDb,
}

impl Backend {
    fn parse(text: &str) -> Result<Option<Self>, String> {
        match &*text.to_ascii_uppercase() {
            "" => Ok(None),
            "LEVELDB" => Ok(Some(Self::LevelDb)),
            "ROCKSDB" => Ok(Some(Self::RocksDb)),
            _ => Err("LEVELDB or ROCKSDB".to_owned()),
        }
    }

    fn stores(self, directory: &Path) -> Result<Vec<Store>, ReadError> {
        let suffix = match self {
            Self::LevelDb => "ldb",
            Self::RocksDb => "rdb",
        };
        let mut stores = Vec::new();
        for name in NAMES {
            let path = directory.join(name).with_extension(suffix);
            // One that cannot be looked at must not pass for absent.
            if path.try_exists().map_err(ReadError::at(&path))? {
                stores.push(Store(path));
            }
        }
        Ok(stores)
    }
}

/// Spark leaves the old stores behind when its backend changes, so there may be both kinds.
pub fn find(
    directory: &Path,
    preferred: Option<Backend>,
) -> Result<(Backend, Vec<Store>), ReadError> {
    fs::metadata(directory).map_err(ReadError::at(directory))?;
    let level = Backend::LevelDb.stores(directory)?;
    let rocks = Backend::RocksDb.stores(directory)?;
    match (level.is_empty(), rocks.is_empty(), preferred) {
        (true, true, _) => Err(ReadError::NoStore(directory.to_owned())),
        (false, false, None) => Err(ReadError::TwoBackends(directory.to_owned())),
        (false, true, _) | (false, false, Some(Backend::LevelDb)) => Ok((Backend::LevelDb, level)),
        (true, false, _) | (false, false, Some(Backend::RocksDb)) => Ok((Backend::RocksDb, rocks)),
    }
}

/// The directory of one store.
pub struct Store(PathBuf);

impl Store {
    /// Both libraries hold a record lock on this file. It is tested, never taken.
    pub fn require_closed(&self) -> Result<(), ReadError> {
        let path = self.0.join("LOCK");
        let wanted = Flock::from(FlockType::WriteLock);
        match File::open(&path).and_then(|file| Ok(fcntl_getlk(file, &wanted)?)) {
            Ok(None) => Ok(()),
            Ok(Some(_)) => Err(ReadError::InUse(self.0.clone())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(error) => Err(ReadError::at(&path)(error)),
        }
    }

    /// Returns the path of the copy.
    pub fn copy_into(&self, directory: &Path) -> Result<PathBuf, ReadError> {
        let copy = directory.join(self.0.file_name().unwrap_or_default());
        fs::create_dir(&copy).map_err(ReadError::at(&copy))?;
        for entry in fs::read_dir(&self.0).map_err(ReadError::at(&self.0))? {
            let entry = entry.map_err(ReadError::at(&self.0))?;
            let (from, to) = (entry.path(), copy.join(entry.file_name()));
            // The libraries' own diaries can be far larger than the data.
            if !from.is_file() || entry.file_name().as_encoded_bytes().starts_with(b"LOG") {
                continue;
            }
            // Not `fs::copy`, which would keep a mode that forbids writing.
            let mut source = File::open(&from).map_err(ReadError::at(&from))?;
            File::create(&to)
                .and_then(|mut target| io::copy(&mut source, &mut target))
                .map_err(ReadError::at(&to))?;
        }
        Ok(copy)
    }
}
