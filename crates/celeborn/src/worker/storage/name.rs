use std::{fmt, io};

use roaring::{RoaringBitmap, RoaringTreemap};

use super::{Layout, Page};

/// Names a partition file within its shuffle. Paths are made from these numbers, never from a
/// client's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FileName {
    pub partition: u32,
    pub epoch: u32,
    pub is_replica: bool,
}

/// A set of a shuffle's file names.
#[derive(Clone, Default)]
pub struct FileNames(RoaringTreemap);

impl FileName {
    /// From `<partition>-<epoch>`.
    pub fn from_unique_id(id: &str, is_replica: bool) -> Option<Self> {
        let (partition, epoch) = id.split_once('-')?;
        Some(Self {
            partition: partition.parse().ok()?,
            epoch: epoch.parse::<i32>().ok()?.try_into().ok()?,
            is_replica,
        })
    }

    /// From `<partition>-<epoch>-<mode>`.
    pub fn parse(name: &str) -> Option<Self> {
        match name.rsplit_once('-')? {
            (id, "0") => Self::from_unique_id(id, false),
            (id, "1") => Self::from_unique_id(id, true),
            _ => None,
        }
    }

    /// Epochs come from the wire as positive 32-bit numbers, so their top bit is free.
    pub fn number(self) -> u64 {
        u64::from(self.epoch) << 33 | u64::from(self.is_replica) << 32 | u64::from(self.partition)
    }
}

impl FileNames {
    pub fn insert(&mut self, name: FileName) {
        self.0.insert(name.number());
    }

    pub fn contains(&self, name: FileName) -> bool {
        self.0.contains(name.number())
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Their [numbers](FileName::number).
    pub fn numbers(&self) -> impl Iterator<Item = u64> {
        self.0.iter()
    }

    pub fn has_number(&self, number: u64) -> bool {
        self.0.contains(number)
    }

    pub fn add_all(&mut self, others: &Self) {
        self.0 |= &others.0;
    }

    pub fn without(&self, others: &Self) -> Self {
        Self(&self.0 - &others.0)
    }

    pub fn replicas(&self) -> Self {
        let of_replicas = self.0.bitmaps().filter(|(high, _)| high & 1 == 1);
        Self(RoaringTreemap::from_bitmaps(
            of_replicas.map(|(high, low)| (high, low.clone())),
        ))
    }

    /// At least what it takes in memory, where lists grow by doubling.
    pub fn bytes(&self) -> usize {
        let containers = |one: &RoaringBitmap| one.statistics().n_containers as usize;
        let bytes = |one| 256 + 96 * containers(one) + 2 * one.serialized_size();
        self.0.bitmaps().map(|(_, one)| bytes(one)).sum()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        (self.0.serialize_into(&mut bytes)).expect("a vector takes any write");
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> io::Result<Self> {
        RoaringTreemap::deserialize_from(bytes).map(Self)
    }
}

impl FromIterator<FileName> for FileNames {
    fn from_iter<I: IntoIterator<Item = FileName>>(names: I) -> Self {
        Self(names.into_iter().map(FileName::number).collect())
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mode = u8::from(self.is_replica);
        write!(f, "{}-{}-{mode}", self.partition, self.epoch)
    }
}

impl Page {
    pub fn find(&self, name: FileName) -> io::Result<&Layout> {
        let found = (self.files).binary_search_by_key(&name.number(), |one| one.name().number());
        let missing = |_| io::Error::other(format!("the index of its commit lacks {name}"));
        found.map(|at| &self.files[at]).map_err(missing)
    }
}

impl Layout {
    pub fn name(&self) -> FileName {
        FileName {
            partition: self.partition,
            epoch: self.epoch,
            is_replica: self.is_replica,
        }
    }
}
