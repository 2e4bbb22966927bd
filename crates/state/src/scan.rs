//! What a directory holds when its copy's thread first looks.

use std::io;

use crate::history::History;
use crate::keys::{CONTROL_KEY, Key, KeyFile, Keys, STORAGE_KEY};
use crate::log::{self, Header, LOG, ReadError};
use crate::storage::File;
use crate::table::Table;

/// Opens one of the directory's files, if it exists.
type Open<'a> = dyn Fn(&str) -> io::Result<Option<Box<dyn File>>> + 'a;

/// Why a directory cannot be used for now. Nothing in it is changed.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("it is in use by another process")]
    InUse,
    #[error(transparent)]
    Log(ReadError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Clone)]
pub enum LogFile {
    Absent,
    Damaged(String),
    Intact(Header, History),
}

#[derive(Clone)]
pub struct DirectoryScan {
    pub log: LogFile,
    pub storage_key: KeyFile,
    pub control_key: KeyFile,
}

impl DirectoryScan {
    /// Reads the directory. The table is empty unless the log is intact.
    ///
    /// A read error may pass, so it counts as damage only if the caller has run out of patience.
    pub fn take(
        open: &Open<'_>,
        unreadable_is_damaged: bool,
        progress: &dyn Fn(),
    ) -> Result<(Self, Table), Fault> {
        let (log, table) = match open(LOG)?.map(|file| log::read(&*file, progress)) {
            None => (LogFile::Absent, Table::default()),
            Some(Ok((header, table))) => (LogFile::Intact(header, table.history.clone()), table),
            Some(Err(error @ ReadError::Newer(_))) => return Err(Fault::Log(error)),
            Some(Err(error @ ReadError::Io(_))) if !unreadable_is_damaged => {
                return Err(Fault::Log(error));
            }
            Some(Err(error)) => (LogFile::Damaged(error.to_string()), Table::default()),
        };
        let scan = Self {
            log,
            storage_key: KeyFile::read(open(STORAGE_KEY)?)?,
            control_key: KeyFile::read(open(CONTROL_KEY)?)?,
        };
        Ok((scan, table))
    }

    /// What is wrong with the directory, taken alone. A new one has nothing wrong with it.
    ///
    /// A new directory gets its log before its keys. So keys without a log mean that the log was
    /// lost, while an unused log without keys is only a first start that was interrupted.
    pub fn damage(&self) -> Option<String> {
        match &self.log {
            LogFile::Damaged(cause) => Some(cause.clone()),
            LogFile::Absent => match (&self.storage_key, &self.control_key) {
                (KeyFile::Absent, KeyFile::Absent) => None,
                _ => Some(format!("{LOG} is missing")),
            },
            LogFile::Intact(_, history) if history.highest().is_none() => None,
            LogFile::Intact(header, _) => [
                (STORAGE_KEY, &self.storage_key, header.storage_key),
                (CONTROL_KEY, &self.control_key, header.control_key),
            ]
            .into_iter()
            .find(|(_, file, fingerprint)| file.matching(*fingerprint).is_none())
            .map(|(name, ..)| format!("{name} is missing or corrupt")),
        }
    }

    /// The key that the log's secrets are sealed under, if the directory still has it.
    pub fn own_storage_key(&self) -> Option<&Key> {
        match &self.log {
            LogFile::Intact(header, _) => self.storage_key.matching(header.storage_key),
            _ => None,
        }
    }

    /// The log's header, if the log holds exactly `history` under `keys` and can be appended to.
    pub fn resumable(&self, history: &History, keys: &Keys) -> Option<Header> {
        let LogFile::Intact(header, own) = &self.log else {
            return None;
        };
        let same_keys = header.storage_key == keys.storage.fingerprint()
            && header.control_key == keys.control.fingerprint();
        (same_keys && own == history).then_some(*header)
    }
}
