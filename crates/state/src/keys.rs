//! The storage key and the control key, and their files.

use std::io::{self, ErrorKind};
use std::path::Path;

use aws_lc_rs::digest::{SHA256, digest};
use zeroize::Zeroizing;

use crate::storage::{Directory, Draft, File, Readers, set_aside};

pub const STORAGE_KEY: &str = "storage.key";
pub const CONTROL_KEY: &str = "control.key";

/// Reads the control key of the daemon that uses the state directory `directory`.
///
/// The error names the file. The caller must be the daemon's user or in the key's group.
pub fn read_control_key(directory: &Path) -> io::Result<[u8; 32]> {
    read_key_file(&directory.join(CONTROL_KEY))
}

/// The same, from a copy of its file.
pub fn read_key_file(path: &Path) -> io::Result<[u8; 32]> {
    let read = || {
        let bytes = Zeroizing::new(std::fs::read(path)?);
        <[u8; 32]>::try_from(&bytes[..])
            .map_err(|_| io::Error::new(ErrorKind::InvalidData, "it is not 32 bytes long"))
    };
    read().map_err(|error| {
        let text = format!("cannot read the control key {}: {error}", path.display());
        io::Error::new(error.kind(), text)
    })
}

/// Identifies a key without revealing it. The log's header holds one for each key, which is how
/// damage to a key file is noticed.
pub type Fingerprint = u64;

#[derive(Clone, PartialEq, Eq)]
pub struct Key(Zeroizing<[u8; 32]>);

impl Key {
    pub fn generate() -> Self {
        Self(Zeroizing::new(random_bytes()))
    }

    pub fn bytes(&self) -> &[u8; 32] {
        &self.0
    }

    pub fn fingerprint(&self) -> Fingerprint {
        bytes::Buf::get_u64_le(&mut digest(&SHA256, self.bytes()).as_ref())
    }
}

pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("AWS-LC aborts rather than fail to give random bytes");
    bytes
}

#[derive(Clone)]
pub struct Keys {
    pub storage: Key,
    pub control: Key,
}

/// What a directory holds under a key's name.
#[derive(Clone)]
pub enum KeyFile {
    Absent,
    WrongSize,
    Present(Key),
}

impl KeyFile {
    pub fn read(file: Option<Box<dyn File>>) -> io::Result<Self> {
        let Some(file) = file else {
            return Ok(Self::Absent);
        };
        let mut key = Zeroizing::new([0; 32]);
        if file.size()? != key.len() as u64 {
            return Ok(Self::WrongSize);
        }
        file.read_at(&mut *key, 0)?;
        Ok(Self::Present(Key(key)))
    }

    pub fn matching(&self, fingerprint: Fingerprint) -> Option<&Key> {
        match self {
            Self::Present(key) if key.fingerprint() == fingerprint => Some(key),
            _ => None,
        }
    }

    /// Makes the file `name`, whose content is `self`, hold `key` for `readers`.
    pub fn restore(
        &self,
        directory: &dyn Directory,
        name: &str,
        key: &Key,
        readers: Readers,
    ) -> io::Result<()> {
        if self.matching(key.fingerprint()).is_none() {
            let (draft, ()) = Draft::write(directory, |file| file.write_at(key.bytes(), 0))?;
            if !matches!(self, Self::Absent) {
                set_aside(directory, name)?;
            }
            draft.publish(directory, name)?;
        }
        directory.set_readers(name, readers)
    }
}
