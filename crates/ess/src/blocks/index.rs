//! Index files, and the cache of them.
//!
//! A cached index belongs to the one data file that was open when it was read. It is used only
//! after that file has been seen still in place, and its own file is checked every few seconds.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use croupier_base::budget::{Account, Pool};
use croupier_base::metrics::{Counter, Metric};
use croupier_disk::{FileKey, Identity, Io, OpenFile};
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};

use crate::Error;

const RECHECK_AFTER: Duration = Duration::from_secs(4);
/// Larger ones are read two offsets at a time.
const LARGEST_CACHED_FILE: u64 = 1 << 20;
/// An entry's allocations and its slots in the cache, which double as they grow.
const ENTRY_OVERHEAD: usize = 320;
const SHARDS: usize = 4;
const OFFSET_BYTES: u64 = 8;

pub(super) struct Index {
    data: Identity,
    own: Identity,
    checked_at_millis: AtomicU64,
    pub(super) is_confirmed: AtomicBool,
    /// Half the size of the file; the index of a data file over 4 GiB is not cached.
    offsets: Box<[u32]>,
}

impl Index {
    pub(super) fn range(&self, partitions: Range<i64>) -> Result<Range<u64>, Error> {
        let (start, end) = within(partitions, self.offsets.len() as u64)?;
        Ok(self.offsets[start as usize].into()..self.offsets[end as usize].into())
    }
}

#[derive(Clone)]
struct RealBytes;

impl Weighter<FileKey, Arc<Index>> for RealBytes {
    fn weight(&self, _: &FileKey, index: &Arc<Index>) -> u64 {
        (ENTRY_OVERHEAD + size_of_val(&*index.offsets)) as u64
    }
}

pub(crate) struct Indexes {
    cache: Cache<FileKey, Arc<Index>, RealBytes, foldhash::fast::RandomState>,
    limit: usize,
    tables: Arc<Pool>,
    /// Pays for indexes while they are read.
    loading: Account,
    epoch: Instant,
    loads: Counter,
}

impl Indexes {
    pub(crate) fn new(limit: usize, tables: Arc<Pool>) -> Arc<Self> {
        let options = OptionsBuilder::new()
            .shards(SHARDS)
            .estimated_items_capacity(limit.min(tables.guaranteed()) / 4096 + 1)
            .weight_capacity(0)
            .build()
            .expect("both capacities are given");
        let indexes = Self {
            cache: Cache::with_options(
                options,
                RealBytes,
                Default::default(),
                DefaultLifecycle::default(),
            ),
            limit,
            loading: Pool::new(tables.guaranteed() / 16).account(),
            tables,
            epoch: Instant::now(),
            loads: Counter::default(),
        };
        indexes.fit();
        Arc::new(indexes)
    }

    /// Sizes the cache to what the tables leave of their share.
    pub(crate) fn fit(&self) {
        let step = self.tables.guaranteed() / 256;
        let taken = (self.tables.used() + self.loading.pool().limit()).next_multiple_of(step);
        let capacity = self
            .tables
            .guaranteed()
            .saturating_sub(taken)
            .min(self.limit) as u64;
        if self.cache.capacity().abs_diff(capacity) >= SHARDS as u64 {
            self.cache.set_capacity(capacity);
        }
    }

    /// The cached index of this very data file, unless it is due for a check.
    pub(super) fn get(&self, io: &Io<'_>, key: &FileKey, data: Identity) -> Option<Arc<Index>> {
        let index = self.cache.get(key)?;
        let age = self
            .millis(io)
            .saturating_sub(index.checked_at_millis.load(Relaxed));
        (index.data == data && age < RECHECK_AFTER.as_millis() as u64).then_some(index)
    }

    pub(crate) fn forget(&self, key: &FileKey) {
        self.cache.remove(key);
    }

    /// Finds partitions in the index file at `path`, on that file's disk. The answer, also an
    /// error, holds only if `data` is still in place afterwards, unless it comes with `true`: this
    /// very index was confirmed for it before.
    pub(super) fn look_up(
        &self,
        io: &Io<'_>,
        key: FileKey,
        path: PathBuf,
        data: Identity,
        partitions: Range<i64>,
    ) -> Result<(Range<u64>, bool), Error> {
        let unreadable = Error::reading("index file");
        if let Some(index) = self.cache.peek(&key)
            && io.identity(&path).map_err(&unreadable)? == index.own
        {
            if index.data == data {
                index.checked_at_millis.store(self.millis(io), Relaxed);
                return Ok((index.range(partitions)?, index.is_confirmed.load(Relaxed)));
            }
            if index.is_confirmed.load(Relaxed) && index.data.inode != data.inode {
                return Err(Error::inconsistent(
                    "the data file was replaced, and its index was not",
                ));
            }
        }
        let file = io.open(path).map_err(&unreadable)?;
        let (own, count) = (file.identity(), offset_count(&file)?);
        let is_worth_caching = data.size <= u32::MAX.into()
            && own.size <= LARGEST_CACHED_FILE.min(self.cache.shard_capacity() / 4);
        let lease = is_worth_caching.then(|| self.loading.try_reserve(own.size as usize / 2));
        if !matches!(lease, Some(Some(_))) {
            return Ok((read_range(io, &file, data, partitions)?, false));
        }
        let mut offsets = Vec::with_capacity(count as usize);
        let mut is_in_range = true;
        let keep = |bytes: &[u8]| {
            for offset in bytes
                .as_chunks()
                .0
                .iter()
                .map(|&offset| u64::from_be_bytes(offset))
            {
                is_in_range &= offset <= data.size;
                offsets.push(offset as u32);
            }
        };
        file.scan(io, 0..own.size, keep).map_err(&unreadable)?;
        if !is_in_range || !offsets.is_sorted() || offsets.last() != Some(&(data.size as u32)) {
            return Err(mismatch());
        }
        let (checked_at_millis, offsets) = (self.millis(io).into(), offsets.into());
        let index = Index {
            data,
            own,
            checked_at_millis,
            is_confirmed: false.into(),
            offsets,
        };
        let range = index.range(partitions);
        self.loads.add(1);
        self.fit();
        self.cache.insert(key, Arc::new(index));
        Ok((range?, false))
    }

    /// Notes that the data file was seen in place after its index was read.
    pub(super) fn confirm(&self, key: &FileKey, data: Identity) {
        if let Some(index) = self.cache.peek(key).filter(|index| index.data == data) {
            index.is_confirmed.store(true, Relaxed);
        }
    }

    pub(crate) fn metrics(self: &Arc<Self>) -> [Metric; 2] {
        let indexes = self.clone();
        [
            Metric::gauge("indexCacheBytes", "Memory of cached indexes.", move || {
                indexes.cache.weight() as f64
            }),
            Metric::counter(
                "indexCacheLoads",
                "Index files read into the cache.",
                &self.loads,
            ),
        ]
    }

    fn millis(&self, io: &Io<'_>) -> u64 {
        (io.started().into_std().duration_since(self.epoch)).as_millis() as u64
    }
}

pub(super) fn offset_count(index: &OpenFile) -> Result<u64, Error> {
    match index.identity().size {
        size if size > 0 && size.is_multiple_of(OFFSET_BYTES) => Ok(size / OFFSET_BYTES),
        _ => Err(Error::inconsistent("the index file is cut short")),
    }
}

/// Reads only the offsets that are needed, and the last, which must be the data file's length.
pub(super) fn read_range(
    io: &Io<'_>,
    index: &OpenFile,
    data: Identity,
    partitions: Range<i64>,
) -> Result<Range<u64>, Error> {
    let count = offset_count(index)?;
    let (start, end) = within(partitions, count)?;
    let mut bytes = Vec::with_capacity(3 * OFFSET_BYTES as usize);
    for place in [start, end, count - 1] {
        let range = place * OFFSET_BYTES..(place + 1) * OFFSET_BYTES;
        index
            .read(io, range, &mut bytes)
            .map_err(Error::reading("index file"))?;
    }
    let offsets: [u64; 3] = std::array::from_fn(|at| u64::from_be_bytes(bytes.as_chunks().0[at]));
    if !offsets.is_sorted() || offsets[2] != data.size {
        return Err(mismatch());
    }
    Ok(offsets[0]..offsets[1])
}

fn within(partitions: Range<i64>, offsets: u64) -> Result<(u64, u64), Error> {
    match (
        u64::try_from(partitions.start),
        u64::try_from(partitions.end),
    ) {
        (Ok(start), Ok(end)) if start <= end && end < offsets => Ok((start, end)),
        _ => Err(Error::BadArgument(format!(
            "out of range: the index has {} entries",
            offsets - 1
        ))),
    }
}

fn mismatch() -> Error {
    Error::inconsistent("the index does not match the data file: one of them is short or damaged")
}
