//! One copy of the log, as a redb file. Everything here blocks.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use prost::Message;
use redb::backends::InMemoryBackend;
use redb::{Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition};

use super::directory::LogDirectory;
use super::keys::{Bytes, HEADER, Image};
use crate::pb::Header;

/// The name of the log in a state directory.
pub const FILE_NAME: &str = "raft.redb";
pub const VERSION: u32 = 1;
const DRAFT_NAME: &str = "raft.redb.tmp";
const TABLE: TableDefinition<&[u8], &[u8]> = TableDefinition::new("raft");
/// Only writes use it, since everything is read once, at the start.
const CACHE_BYTES: usize = 2 << 20;

/// Keys with their new values, or `None` for a removal.
pub type Writes = Vec<(Bytes, Option<Bytes>)>;

pub struct LogFile(Database);

impl LogFile {
    /// Checks and reads the whole file. `None` if there is none.
    pub fn read(directory: &dyn LogDirectory) -> io::Result<Option<(Header, Image)>> {
        match directory.open(FILE_NAME) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => Self::read_from(opened?).map(Some),
        }
    }

    pub fn read_from(backend: Box<dyn StorageBackend>) -> io::Result<(Header, Image)> {
        // redb writes to a file as it opens it, which a full disk would make look like damage.
        let backend = copy_of(&*backend).map_err(io::Error::other)?;
        // It can also panic over a damaged one.
        let scanned = catch_unwind(AssertUnwindSafe(|| Self::scan(backend)));
        let scanned = scanned.map_err(|_| io::Error::other("its structure is broken"))?;
        let mut image = scanned.map_err(io::Error::other)?;
        let header = (image.remove(HEADER)).ok_or_else(|| io::Error::other("it has no header"))?;
        Ok((Header::decode(&*header)?, image))
    }

    fn scan(backend: InMemoryBackend) -> Result<Image, redb::Error> {
        let mut builder = Database::builder();
        builder.set_cache_size(CACHE_BYTES);
        builder.set_check_integrity_on_open(true);
        let database = builder.create_with_backend(backend)?;
        let mut image = Image::new();
        for pair in database.begin_read()?.open_table(TABLE)?.iter()? {
            let (key, value) = pair?;
            image.insert(key.value().into(), value.value().into());
        }
        Ok(image)
    }

    /// Writes a new file, which takes the place of the old one only when it is whole.
    pub fn replace(
        directory: &dyn LogDirectory,
        generation: u64,
        content: &Writes,
    ) -> io::Result<Self> {
        let backend = Backend(directory.create(DRAFT_NAME)?);
        let database = (Database::builder().set_cache_size(CACHE_BYTES))
            .create_with_backend(backend)
            .map_err(io::Error::other)?;
        let file = Self(database);
        file.write(generation, content)?;
        directory.rename(DRAFT_NAME, FILE_NAME)?;
        Ok(file)
    }

    /// Keeps a damaged file for the operator.
    pub fn set_aside(directory: &dyn LogDirectory) -> io::Result<()> {
        directory.rename(FILE_NAME, &format!("{FILE_NAME}.damaged"))
    }

    /// Makes all of the writes durable, or none.
    pub fn write(&self, generation: u64, writes: &Writes) -> io::Result<()> {
        self.commit(generation, writes).map_err(io::Error::other)
    }

    fn commit(&self, generation: u64, writes: &Writes) -> Result<(), redb::Error> {
        let mut transaction = self.0.begin_write()?;
        // With one phase, redb takes damage to the last commit for a crash, and drops it silently.
        transaction.set_two_phase_commit(true);
        let mut table = transaction.open_table(TABLE)?;
        for (key, value) in writes {
            match value {
                Some(value) => table.insert(&**key, &**value)?,
                None => table.remove(&**key)?,
            };
        }
        let header = Header {
            version: VERSION,
            generation,
        };
        table.insert(HEADER, &*header.encode_to_vec())?;
        drop(table);
        Ok(transaction.commit()?)
    }
}

fn copy_of(file: &dyn StorageBackend) -> Result<InMemoryBackend, redb::BackendError> {
    const STEP: u64 = 1 << 20;
    let (len, copy) = (file.len()?, InMemoryBackend::new());
    copy.set_len(len)?;
    for offset in (0..len).step_by(STEP as usize) {
        let mut piece = vec![0; STEP.min(len - offset) as usize];
        file.read(offset, &mut piece)?;
        copy.write(offset, &piece)?;
    }
    Ok(copy)
}

/// redb takes no boxed backend.
#[derive(Debug)]
struct Backend(Box<dyn StorageBackend>);

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, redb::BackendError> {
        self.0.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), redb::BackendError> {
        self.0.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Result<(), redb::BackendError> {
        self.0.set_len(len)
    }

    fn sync_data(&self) -> Result<(), redb::BackendError> {
        self.0.sync_data()
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), redb::BackendError> {
        self.0.write(offset, data)
    }
}
