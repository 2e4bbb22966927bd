//! Brings ranges of files into the page cache in the order of their positions, for a disk that seeks.
//!
//! It holds no bytes and reports no errors. Whoever waited reads the range afterwards as usual, so
//! nothing here can change what is served.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use croupier_base::host::{HashMap, HashSet};
use croupier_base::metrics::Counter;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::sweep::{Read, Sweeps};
use crate::{Disk, Io, OpenFile, Pinned, Tenant};

/// A range counts as loaded until twice this time has passed without a use, or this many others
/// have come twice over.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);
const REMEMBERED: usize = 7000;

/// What has become of a range that was [asked for](OpenFile::prefetch).
pub enum Prefetch {
    /// It was loaded lately. The kernel may have evicted it since.
    Loaded,
    /// It is queued, or being read.
    Queued(Arrival),
    /// The tenant's queue is full, or descriptors are short.
    Refused,
}

/// The end of a range's load.
#[derive(Clone)]
pub struct Arrival(watch::Receiver<()>);

impl Arrival {
    /// Also returns when the load has failed, or the disk is closed.
    pub async fn wait(mut self) {
        let _ = self.0.changed().await;
    }
}

/// A hash of a file's identity and a range. A collision costs one unsorted read.
type RangeKey = u64;

struct Request {
    key: RangeKey,
    file: Pinned,
    _ends_arrival: watch::Sender<()>,
}

pub(crate) struct Elevator {
    /// For each tenant. The disk's other threads stay free for what is cached.
    most_jobs: usize,
    state: Mutex<State>,
    pub(crate) reads: Counter,
    pub(crate) bytes: Counter,
}

#[derive(Default)]
struct State {
    /// With the number of jobs that empty each. It lasts as long as they do.
    queues: HashMap<Tenant, (Sweeps<Request>, usize)>,
    queued: HashMap<RangeKey, Arrival>,
    /// The newer generation, and the older.
    loaded: [HashSet<RangeKey>; 2],
    generation_began: Option<Instant>,
    is_closed: bool,
}

impl State {
    fn find(&mut self, key: RangeKey) -> Option<Prefetch> {
        if self.loaded[0].contains(&key) {
            return Some(Prefetch::Loaded);
        } else if self.loaded[1].remove(&key) {
            self.note_loaded(key);
            return Some(Prefetch::Loaded);
        }
        self.queued.get(&key).cloned().map(Prefetch::Queued)
    }

    fn note_loaded(&mut self, key: RangeKey) {
        if self.loaded[0].len() >= REMEMBERED {
            self.begin_generation();
        }
        self.generation_began.get_or_insert_with(Instant::now);
        self.loaded[0].insert(key);
    }

    fn begin_generation(&mut self) {
        self.loaded[1] = std::mem::take(&mut self.loaded[0]);
        self.generation_began = (!self.loaded[1].is_empty()).then(Instant::now);
    }
}

impl OpenFile {
    /// Has a range that is not empty loaded in its tenant's turn, together with its neighbours.
    pub fn prefetch(self: &Arc<Self>, io: &Io<'_>, tenant: Tenant, range: Range<u64>) -> Prefetch {
        let (elevator, key) = (&io.disk().0.elevator, self.range_key(&range));
        if let Some(known) = elevator.state.lock().find(key) {
            return known;
        }
        let Some(file) = self.pin() else {
            return Prefetch::Refused;
        };
        // File systems tend to lay files out in the order of their inodes.
        let inode = self.identity().inode;
        let position = croupier_sys::position_on_device(self.file(), range.start)
            .unwrap_or((inode << 32).wrapping_add(range.start));

        let mut state = elevator.state.lock();
        if let Some(known) = state.find(key) {
            return known;
        } else if state.is_closed {
            return Prefetch::Refused;
        }
        let (sweeps, jobs) = state.queues.entry(tenant).or_default();
        if sweeps.is_full() {
            return Prefetch::Refused;
        }
        let (_ends_arrival, arrival) = watch::channel(());
        let wanted_by = vec![Request {
            key,
            file,
            _ends_arrival,
        }];
        let read = Read {
            inode,
            range,
            wanted_by,
        };
        sweeps.push(position, read);
        let adds_job = *jobs < elevator.most_jobs;
        *jobs += usize::from(adds_job);
        state.queued.insert(key, Arrival(arrival.clone()));
        drop(state);
        if adds_job {
            queue_turn(io.disk(), tenant);
        }
        Prefetch::Queued(Arrival(arrival))
    }

    /// Loads a range that was [refused](Prefetch::Refused), within this job.
    pub fn prefetch_now(&self, io: &Io<'_>, range: Range<u64>) {
        let (elevator, key) = (&io.disk().0.elevator, self.range_key(&range));
        elevator.load(io, &[(self, range)]);
        elevator.state.lock().note_loaded(key);
    }

    fn range_key(&self, range: &Range<u64>) -> RangeKey {
        BuildHasherDefault::<DefaultHasher>::new().hash_one((self.identity(), range))
    }
}

fn queue_turn(disk: &Disk, tenant: Tenant) {
    disk.spawn(tenant, move |io| io.disk().0.elevator.take_turn(io, tenant));
}

impl Elevator {
    pub(crate) fn new(threads: usize) -> Self {
        Self {
            most_jobs: threads.div_ceil(2),
            state: Mutex::default(),
            reads: Counter::default(),
            bytes: Counter::default(),
        }
    }

    fn take_turn(&self, io: &Io<'_>, tenant: Tenant) {
        let turn = match self.state.lock().queues.get_mut(&tenant) {
            Some((sweeps, _)) => sweeps.take_turn(),
            None => return,
        };
        let ranges =
            (turn.iter()).map(|read| (&**read.wanted_by[0].file.file(), read.range.clone()));
        self.load(io, &Vec::from_iter(ranges));

        let mut state = self.state.lock();
        for request in turn.iter().flat_map(|read| &read.wanted_by) {
            state.queued.remove(&request.key);
            state.note_loaded(request.key);
        }
        match state.queues.get_mut(&tenant) {
            Some((sweeps, _)) if !sweeps.is_empty() => queue_turn(io.disk(), tenant),
            Some((_, jobs @ 2..)) => *jobs -= 1,
            _ => drop(state.queues.remove(&tenant)),
        }
    }

    /// It waits for the device, or one tenant could fill the device's own queue out of turn.
    fn load(&self, io: &Io<'_>, ranges: &[(&OpenFile, Range<u64>)]) {
        let began = Instant::now();
        (ranges.iter()).for_each(|(file, range)| file.will_need(io, range.clone()));
        for (file, range) in ranges {
            file.wait_for(io, range);
            self.reads.add(1);
            self.bytes.add(range.end - range.start);
        }
        let reads = ranges
            .iter()
            .map(|(file, range)| (file.path(), range.clone()));
        io.note_reads(began.elapsed(), reads);
    }

    pub(crate) fn expire(&self, now: Instant) {
        let mut state = self.state.lock();
        if (state.generation_began).is_some_and(|at| now.duration_since(at) >= REMEMBERED_FOR) {
            state.begin_generation();
        }
    }

    pub(crate) fn close(&self) {
        let closed = State {
            is_closed: true,
            ..State::default()
        };
        let waiting = std::mem::replace(&mut *self.state.lock(), closed);
        drop(waiting);
    }
}
