//! Open streams. They belong to the worker, not to a connection, and many are never ended.

use std::ops::Range;
use std::sync::Arc;

use croupier_base::budget::Lease;
use croupier_base::host::HashMap;
use parking_lot::Mutex;

use crate::security::Caller;
use crate::worker::context::Context;
use crate::worker::error::RequestError;
use crate::worker::metrics::Counted;
use crate::worker::shuffles::Shuffle;
use crate::worker::storage::{Cut, Partition};

/// A stream's place in the table.
const ENTRY_BYTES: usize = size_of::<Stream>() + 2 * size_of::<(i64, Entry)>() + 32;

pub struct Stream {
    pub shuffle: Arc<Shuffle>,
    pub partition: Arc<Partition>,
    /// The borders of its chunks, if it is a range of maps and not the whole file.
    pub cuts: Option<Box<[Cut]>>,
}

/// Where a chunk lies.
pub struct Chunk {
    /// In the original for the whole file, in the sorted copy for a range.
    pub bytes: Range<u64>,
    /// For a range, its batches in the index.
    pub entries: Option<Range<usize>>,
}

impl Stream {
    /// The borders of its chunks, with both ends.
    pub fn offsets(&self) -> Vec<i64> {
        match &self.cuts {
            Some(cuts) => cuts.iter().map(|cut| cut.offset as i64).collect(),
            None => {
                let ends = self.partition.chunk_ends.iter().map(|&end| end as i64);
                std::iter::once(0).chain(ends).collect()
            }
        }
    }

    pub fn chunks(&self) -> usize {
        let whole = self.partition.chunk_ends.len();
        self.cuts.as_ref().map_or(whole, |cuts| cuts.len() - 1)
    }

    pub fn chunk(&self, number: usize) -> Option<Chunk> {
        let Some(cuts) = &self.cuts else {
            let ends = &self.partition.chunk_ends;
            let end = *ends.get(number)?;
            let start = number.checked_sub(1).map_or(0, |before| ends[before]);
            return Some(Chunk {
                bytes: start..end,
                entries: None,
            });
        };
        let (from, to) = (cuts.get(number)?, cuts.get(number + 1)?);
        Some(Chunk {
            bytes: from.offset..to.offset,
            entries: Some(from.entry..to.entry),
        })
    }
}

pub struct Streams {
    context: Arc<Context>,
    table: Mutex<Table>,
}

struct Table {
    entries: HashMap<i64, Entry>,
    /// Gives both ids and times of use. It starts at random, so that an id from before a restart
    /// leads to no other file.
    clock: i64,
}

struct Entry {
    stream: Arc<Stream>,
    last_use: i64,
    _lease: Lease,
    _counted: Counted,
}

impl Streams {
    pub fn new(context: Arc<Context>) -> Self {
        let table = Mutex::new(Table {
            entries: HashMap::default(),
            clock: fastrand::i64(0..i64::MAX / 2),
        });
        Self { context, table }
    }

    /// Returns its id. When the table is full, those that have lain unused longest make way.
    pub fn add(&self, stream: Stream) -> Result<i64, RequestError> {
        let Context {
            memory, metrics, ..
        } = &*self.context;
        let cuts = stream.cuts.as_deref().map_or(0, size_of_val);
        let bytes = ENTRY_BYTES + stream.partition.bytes() + cuts;
        if bytes > memory.streams.pool().largest_lease() {
            return Err(RequestError::TooLarge("the stream's list of chunks"));
        }
        let mut table = self.table.lock();
        // Under the lock, or it could slip in behind `remove_shuffle` and keep the files for ever.
        if stream.shuffle.expired.is_raised() {
            return Err(RequestError::Expired);
        }
        let _lease = loop {
            match memory.streams.try_reserve(bytes) {
                Some(lease) => break lease,
                None => metrics.evicted_streams.add(table.evict() as u64),
            }
        };
        table.clock += 1;
        let (id, _counted) = (table.clock, Counted::new(&metrics.streams));
        let entry = Entry {
            stream: stream.into(),
            last_use: id,
            _lease,
            _counted,
        };
        table.entries.insert(id, entry);
        Ok(id)
    }

    /// One for a stream that is kept elsewhere. Flink tells its streams from all workers apart by
    /// their ids alone.
    pub fn new_id(&self) -> i64 {
        let mut table = self.table.lock();
        table.clock += 1;
        table.clock
    }

    pub fn get(&self, caller: &Caller, id: i64) -> Result<Arc<Stream>, RequestError> {
        let table = &mut *self.table.lock();
        let entry = table
            .entries
            .get_mut(&id)
            .ok_or(RequestError::UnknownStream(id))?;
        caller.authorize(&entry.stream.shuffle.owner.application)?;
        if !entry.stream.shuffle.may_be_of(caller) {
            return Err(RequestError::UnknownStream(id));
        }
        table.clock += 1;
        entry.last_use = table.clock;
        Ok(entry.stream.clone())
    }

    pub fn end(&self, caller: &Caller, id: i64) {
        if self.get(caller, id).is_ok() {
            self.table.lock().entries.remove(&id);
        }
    }

    pub fn remove_shuffle(&self, shuffle: &Arc<Shuffle>) {
        let entries = &mut self.table.lock().entries;
        entries.retain(|_, entry| !Arc::ptr_eq(&entry.stream.shuffle, shuffle));
    }
}

impl Table {
    /// An eighth at a time, since finding them means looking at all.
    fn evict(&mut self) -> usize {
        let mut uses: Vec<i64> = self.entries.values().map(|entry| entry.last_use).collect();
        let count = uses.len().div_ceil(8);
        if count > 0 {
            let newest = *uses.select_nth_unstable(count - 1).1;
            self.entries.retain(|_, entry| entry.last_use > newest);
        }
        count
    }
}
