//! The commit record: the file that says which partition files of a directory are whole.

use croupier_base::checksum::crc32c;
use croupier_storage::Extent;
use prost::Message;

const MAGIC: &[u8; 8] = b"CRPRCOMT";
/// Fields that an earlier release can do without are added under the same version.
const VERSION: u32 = 2;
/// A record's name is this and a number.
const PREFIX: &str = "commit-";

include!(concat!(env!("OUT_DIR"), "/stored.commit.rs"));

pub fn name_of(number: u64) -> String {
    format!("{PREFIX}{number}")
}

pub fn number_of(name: &str) -> Option<u32> {
    name.strip_prefix(PREFIX)?.parse().ok()
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    /// As a crash leaves it. Its commit was never answered.
    #[error("the record fails its checksum")]
    Damaged,
    #[error("the record has format {0}, which needs a newer Croupier")]
    Version(u32),
}

impl CommitRecord {
    /// The most that a record takes beside its files' names and pages.
    pub const HEAD_BYTES: u64 = 2048;

    /// Whether its files are sure to hold what was written to them.
    pub fn is_trusted(&self, boot_id: Option<u128>, mount_id: u64) -> bool {
        let is_same_boot = boot_id.is_some_and(|id| self.boot_id == id.to_le_bytes());
        self.is_synced || (is_same_boot && [0, mount_id].contains(&self.mount_id))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = [&MAGIC[..], &VERSION.to_le_bytes(), &self.encode_to_vec()].concat();
        bytes.extend(crc32c(&bytes).to_le_bytes());
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Unreadable> {
        let checked = || {
            let (content, checksum) = bytes.split_last_chunk()?;
            let is_whole = crc32c(content) == u32::from_le_bytes(*checksum);
            is_whole.then_some(content.strip_prefix(MAGIC)?.split_first_chunk()?)
        };
        let (version, body) = checked().ok_or(Unreadable::Damaged)?;
        match u32::from_le_bytes(*version) {
            1..=VERSION => Self::decode(body).map_err(|_| Unreadable::Damaged),
            other => Err(Unreadable::Version(other)),
        }
    }
}

impl Owner {
    pub fn shuffle_key(&self) -> String {
        format!("{}-{}", self.application, self.shuffle)
    }
}

impl PagePlace {
    pub fn extent(&self) -> Extent {
        Extent {
            segment: self.segment,
            offset: self.offset,
            len: self.len,
            checksum: self.checksum,
        }
    }

    /// The memory of the page once it is read.
    pub fn bytes(&self) -> usize {
        2 * self.len as usize + self.files as usize * 2 * size_of::<Layout>()
    }
}

impl Layout {
    /// The most that a file takes in a page and in a record, beside what its batches add.
    pub const HEAD_BYTES: u64 = 160;

    pub fn size(&self) -> u64 {
        self.chunk_ends.last().copied().unwrap_or(0)
    }

    /// From 0 to the size.
    pub fn chunk_offsets(&self) -> impl Iterator<Item = u64> {
        std::iter::once(0).chain(self.chunk_ends.iter().copied())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_not_synced_is_trusted_only_in_its_own_boot_and_mount() {
        let unsynced = CommitRecord {
            boot_id: 7_u128.to_le_bytes().into(),
            mount_id: 3,
            ..CommitRecord::default()
        };
        assert!(unsynced.is_trusted(Some(7), 3));
        let synced = CommitRecord {
            is_synced: true,
            ..unsynced.clone()
        };
        for (boot, mount) in [(Some(8), 3), (None, 3), (Some(7), 4)] {
            assert!(!unsynced.is_trusted(boot, mount));
            assert!(synced.is_trusted(boot, mount));
        }
    }
}
