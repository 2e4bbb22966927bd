//! Checks a committed file that was not synced, after something that can have lost its pages.

use std::io;
use std::sync::Arc;

use croupier_disk::Io;
use croupier_storage::ExtentMap;

use super::format1::HeaderWalk;
use super::{Leased, Partition};

pub struct Verification {
    partition: Arc<Partition>,
    extents: Arc<Leased<ExtentMap>>,
    /// Of its volume, at the beginning.
    outages: u64,
    checked: usize,
    walk: HeaderWalk,
}

impl Verification {
    pub fn new(partition: Arc<Partition>, extents: Arc<Leased<ExtentMap>>) -> Self {
        Self {
            outages: partition.directory().volume.outages(),
            partition,
            extents,
            checked: 0,
            walk: HeaderWalk::default(),
        }
    }

    /// Says whether the whole file has been checked.
    pub fn step(&mut self, io: &Io<'_>) -> io::Result<bool> {
        let (commit, name) = (self.partition.commit.clone(), self.partition.name);
        let verdict = match &commit.listed {
            Some(page) => self.walk.step(io, &commit.directory, page.find(name)?)?,
            None => self.check_extents(io)?,
        };
        let Some(is_whole) = verdict else {
            return Ok(false);
        };
        if !is_whole {
            let directory = commit.directory.spelling("");
            tracing::warn!(
                "{name} in {} has lost data, and is not served",
                directory.display()
            );
        }
        commit.note_verified(name, is_whole, self.outages);
        commit.is_verified(name).map(|_| true)
    }

    fn check_extents(&mut self, io: &Io<'_>) -> io::Result<Option<bool>> {
        while let Some(extent) = self.extents.get(self.checked) {
            if !extent.is_intact(io, &**self.partition.directory())? {
                return Ok(Some(false));
            }
            self.checked += 1;
            if io.slice_is_over() {
                return Ok(None);
            }
        }
        Ok(Some(self.extents.size() == self.partition.size()))
    }
}
