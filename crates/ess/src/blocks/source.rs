//! Finds a block in its files, each on its own disk's thread.
//!
//! The order keeps offsets with their data: open the data file, read the index, then see that the
//! data file is still in place.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use croupier_base::checksum::crc32c_append;
use croupier_disk::{Disk, FileKey, Identity, Io, OpenFile, Tenant};

use super::list::partitions;
use super::names::map_output;
use super::{Indexes, MergedFiles};
use crate::Error;
use crate::protocol::BlockId;
use crate::registry::HashedDirs;

/// The files of one executor, or the merged files of one application.
#[derive(Clone)]
pub(crate) struct Files {
    pub(crate) app_id: Arc<str>,
    pub(crate) tenant: Tenant,
    pub(crate) dirs: Arc<HashedDirs>,
    /// The shuffle and merge ids that Spark's service finalized, and so left without checksums.
    pub(crate) unchecked_merges: Option<Arc<HashSet<[i32; 2]>>>,
    indexes: Arc<Indexes>,
    only_disk: Option<Disk>,
}

/// What an index said about a block of one particular data file.
pub(crate) struct Found {
    data: Identity,
    range: Range<u64>,
    checksum: Option<u32>,
    /// Whether the two files were seen in place together before.
    is_confirmed: bool,
}

/// A [`Found`], or the error that stands if that data file is still in place.
pub(crate) type Lookup = Result<Found, (Identity, Error)>;

pub(crate) enum Located {
    Here(Arc<OpenFile>, Range<u64>),
    /// Its index has to be read, and lies on this other disk.
    IndexOn(Disk),
    /// The files changed meanwhile; start again.
    Changed,
}

impl Files {
    pub(crate) fn new(app_id: &str, dirs: Arc<HashedDirs>, indexes: &Arc<Indexes>) -> Self {
        let (tenant, only_disk) = (Tenant::named(app_id), dirs.only_disk().cloned());
        Self {
            app_id: app_id.into(),
            tenant,
            dirs,
            unchecked_merges: None,
            indexes: indexes.clone(),
            only_disk,
        }
    }

    pub(crate) fn has_sums(&self, shuffle_id: i32, merge_id: i32) -> bool {
        (self.unchecked_merges.as_ref()).is_none_or(|ids| !ids.contains(&[shuffle_id, merge_id]))
    }

    /// Where the block's bytes are. Touches no disk.
    pub(crate) fn data_disk(&self, block: BlockId) -> Result<&Disk, Error> {
        match &self.only_disk {
            Some(disk) => Ok(disk),
            None => Ok(self.dirs.place(&self.name(block, "data"))?.disk()),
        }
    }

    /// On the data disk. `lookup` is what [`look_up`](Self::look_up) said, if it was asked.
    pub(crate) fn locate(
        &self,
        io: &Io<'_>,
        block: BlockId,
        lookup: Option<Lookup>,
    ) -> Result<Located, Error> {
        let (key, data) = (self.key(block), self.open_data(io, block)?);
        let identity = data.identity();
        let lookup = match (lookup, block) {
            (Some(lookup), _) => lookup,
            (None, BlockId::Rdd { .. }) => return Ok(Located::Here(data, 0..identity.size)),
            (None, _) => match self
                .indexes
                .get(io, &key, identity)
                .filter(|index| index.is_confirmed.load(Relaxed))
            {
                Some(index) => return Ok(Located::Here(data, index.range(partitions(block))?)),
                None => match self.index_disk(block)? {
                    disk if disk != io.disk() => return Ok(Located::IndexOn(disk.clone())),
                    _ => self.look_up(io, block, identity),
                },
            },
        };
        let looked_up_for = lookup
            .as_ref()
            .map_or_else(|(data, _)| *data, |found| found.data);
        let is_confirmed = lookup.as_ref().is_ok_and(|found| found.is_confirmed);
        if looked_up_for != identity || !(is_confirmed || data.is_current(io)) {
            io.forget(&key);
            return Ok(Located::Changed);
        }
        self.indexes.confirm(&key, identity);
        let Found {
            range, checksum, ..
        } = lookup.map_err(|(_, error)| error)?;
        if let Some(expected) = checksum {
            let mut actual = 0;
            let scanned = data.scan(io, range.clone(), |bytes| {
                actual = crc32c_append(actual, bytes)
            });
            scanned.map_err(Error::reading("data file"))?;
            if actual != expected {
                return Err(Error::inconsistent("the merged chunk fails its checksum"));
            }
        }
        Ok(Located::Here(data, range))
    }

    /// On the data disk.
    pub(crate) fn open_data(&self, io: &Io<'_>, block: BlockId) -> Result<Arc<OpenFile>, Error> {
        io.cached(self.key(block), || {
            let name = self.name(block, "data");
            let path = self.dirs.place(&name)?.path(io, &name);
            path.and_then(|path| io.open(path))
                .map_err(Error::reading("data file"))
        })
    }

    /// On the index disk.
    pub(crate) fn look_up(&self, io: &Io<'_>, block: BlockId, data: Identity) -> Lookup {
        let find = || match block {
            BlockId::MergedChunk {
                shuffle_id,
                shuffle_merge_id,
                reduce_id,
                chunk_id,
            } => {
                let files = MergedFiles::new(&self.app_id, shuffle_id, shuffle_merge_id, reduce_id);
                let has_sums = self.has_sums(shuffle_id, shuffle_merge_id);
                let (range, checksum) = files.chunk(io, &self.dirs, data, chunk_id, has_sums)?;
                Ok(Found {
                    data,
                    range,
                    checksum,
                    is_confirmed: false,
                })
            }
            _ => {
                let name = self.name(block, "index");
                let path = self
                    .dirs
                    .place(&name)?
                    .path(io, &name)
                    .map_err(Error::reading("index file"))?;
                let (range, is_confirmed) =
                    self.indexes
                        .look_up(io, self.key(block), path, data, partitions(block))?;
                Ok(Found {
                    data,
                    range,
                    checksum: None,
                    is_confirmed,
                })
            }
        };
        find().map_err(|error| (data, error))
    }

    /// Makes a deletion show at once. On the disk of the file that was deleted.
    pub(crate) fn forget(&self, io: &Io<'_>, block: BlockId) {
        io.forget(&self.key(block));
        self.indexes.forget(&self.key(block));
    }

    /// Runs `work` on one block's bytes, visiting whichever disks that takes.
    pub(crate) async fn with_block<T: Send + 'static>(
        &self,
        block: BlockId,
        work: impl Fn(&Io<'_>, &OpenFile, Range<u64>) -> std::io::Result<T> + Clone + Send + 'static,
    ) -> Result<T, Error> {
        const ATTEMPTS: usize = 6;
        let mut lookup = None;
        for _ in 0..ATTEMPTS {
            let (files, work, known) = (self.clone(), work.clone(), lookup.take());
            let step = self.data_disk(block)?.run(self.tenant, move |io| {
                Ok::<_, Error>(match files.locate(io, block, known)? {
                    Located::Here(file, range) => {
                        Ok(work(io, &file, range).map_err(Error::reading("data file"))?)
                    }
                    Located::IndexOn(disk) => {
                        Err(Some((disk, files.open_data(io, block)?.identity())))
                    }
                    Located::Changed => Err(None),
                })
            });
            match step.await?? {
                Ok(value) => return Ok(value),
                Err(Some((disk, data))) => {
                    let files = self.clone();
                    lookup = Some(
                        disk.run(self.tenant, move |io| files.look_up(io, block, data))
                            .await?,
                    );
                }
                Err(None) => {}
            }
        }
        Err(Self::keeps_changing())
    }

    pub(crate) fn keeps_changing() -> Error {
        Error::busy("the block's files keep changing")
    }

    fn index_disk(&self, block: BlockId) -> Result<&Disk, Error> {
        match &self.only_disk {
            Some(disk) => Ok(disk),
            None => Ok(self.dirs.place(&self.name(block, "index"))?.disk()),
        }
    }

    fn name(&self, block: BlockId, suffix: &str) -> String {
        match block {
            BlockId::Shuffle {
                shuffle_id, map_id, ..
            }
            | BlockId::ShuffleBatch {
                shuffle_id, map_id, ..
            } => map_output(shuffle_id, map_id, suffix),
            BlockId::Rdd { .. } => block.to_string(),
            BlockId::MergedChunk {
                shuffle_id,
                shuffle_merge_id,
                reduce_id,
                ..
            } => {
                MergedFiles::new(&self.app_id, shuffle_id, shuffle_merge_id, reduce_id).name(suffix)
            }
        }
    }

    /// Names a block's data file, and with it its index.
    fn key(&self, block: BlockId) -> FileKey {
        let pair = |high: i32, low: i32| u64::from(high as u32) << 32 | u64::from(low as u32);
        let (kind, id, within) = match block {
            BlockId::Shuffle {
                shuffle_id, map_id, ..
            }
            | BlockId::ShuffleBatch {
                shuffle_id, map_id, ..
            } => (0, shuffle_id, map_id as u64),
            BlockId::Rdd { rdd_id, split } => (1, rdd_id, split as u64),
            BlockId::MergedChunk {
                shuffle_id,
                shuffle_merge_id,
                reduce_id,
                ..
            } => (2, shuffle_id, pair(shuffle_merge_id, reduce_id)),
        };
        [self.dirs.serial, pair(kind, id), within]
    }
}
