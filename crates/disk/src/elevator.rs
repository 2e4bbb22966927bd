//! Brings ranges of files into the page cache in the order of their positions, for a disk that seeks.
//!
//! It holds no bytes and no descriptors, and reports no errors. Whoever waited reads the range
//! afterwards as usual, so nothing here can change what is served.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use croupier_base::host::{HashMap, HashSet, HashState};
use croupier_base::metrics::Counter;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::sweep::{Read, Sweeps};
use crate::{Disk, Io, OpenFile, Tenant};

/// Loaded ranges are remembered in two generations, each of which ends after this time or number.
const GENERATION: Duration = Duration::from_secs(60);
const GENERATION_RANGES: usize = 7000;
/// Beyond this, only a tenant with a short queue gets more in.
const MOST_QUEUED: usize = 2048;

/// What has become of a range that was [asked for](OpenFile::prefetch).
pub enum Prefetch {
    /// It was in the page cache lately. The kernel may have evicted it since.
    Loaded,
    /// This call has queued it.
    Queued(Arrival),
    /// An earlier call has.
    Awaited(Arrival),
    /// The queue is too long.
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
    path: PathBuf,
    _ends_arrival: watch::Sender<()>,
}

pub(crate) struct Elevator {
    /// One thread stays free for what is cached, and one tenant cannot take all the others.
    most_jobs: usize,
    most_jobs_each: usize,
    keys: HashState,
    state: Mutex<State>,
    pub(crate) reads: Counter,
    pub(crate) bytes: Counter,
}

#[derive(Default)]
struct State {
    /// Those with reads or jobs, the next to have a turn first.
    queues: VecDeque<Queue>,
    queued: HashMap<RangeKey, Arrival>,
    /// The newer generation, and the older.
    loaded: [HashSet<RangeKey>; 2],
    generation_began: Option<Instant>,
    is_closed: bool,
}

struct Queue {
    tenant: Tenant,
    sweeps: Sweeps<Request>,
    jobs: usize,
}

impl State {
    fn find(&mut self, key: RangeKey) -> Option<Prefetch> {
        if self.loaded[0].contains(&key) {
            return Some(Prefetch::Loaded);
        } else if self.loaded[1].remove(&key) {
            self.note_loaded(key);
            return Some(Prefetch::Loaded);
        }
        self.queued.get(&key).cloned().map(Prefetch::Awaited)
    }

    fn refuses(&self, tenant: Tenant, is_urgent: bool) -> bool {
        let is_long = |queue: &Queue| queue.tenant == tenant && queue.sweeps.is_long();
        let has_room = is_urgent && self.queued.len() < MOST_QUEUED;
        self.is_closed || !has_room && self.queues.iter().any(is_long)
    }

    fn queue_of(&mut self, tenant: Tenant) -> &mut Queue {
        let at = self.queues.iter().position(|queue| queue.tenant == tenant);
        if at.is_none() {
            self.queues.push_back(Queue {
                tenant,
                sweeps: Sweeps::default(),
                jobs: 0,
            });
        }
        let at = at.unwrap_or(self.queues.len() - 1);
        &mut self.queues[at]
    }

    fn note_loaded(&mut self, key: RangeKey) {
        if self.loaded[0].len() >= GENERATION_RANGES {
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
    /// It `is_urgent` if the caller has nothing else to go on with.
    pub fn prefetch(
        &self,
        io: &Io<'_>,
        tenant: Tenant,
        range: Range<u64>,
        is_urgent: bool,
    ) -> Prefetch {
        let elevator = &io.disk().0.elevator;
        let key = elevator.keys.hash_one((self.identity(), &range));
        if let Some(known) = elevator.state.lock().find(key) {
            return known;
        }
        if self.is_resident(io, range.clone()) {
            elevator.state.lock().note_loaded(key);
            return Prefetch::Loaded;
        }
        // File systems tend to lay files out in the order of their inodes.
        let inode = self.identity().inode;
        let position = croupier_sys::position_on_device(self.file(), range.start)
            .unwrap_or((inode << 32).wrapping_add(range.start));

        let mut state = elevator.state.lock();
        if let Some(known) = state.find(key) {
            return known;
        } else if state.refuses(tenant, is_urgent) {
            return Prefetch::Refused;
        }
        let (_ends_arrival, arrival) = watch::channel(());
        let request = Request {
            key,
            path: self.path().to_owned(),
            _ends_arrival,
        };
        state.queue_of(tenant).sweeps.push(Read {
            position,
            inode,
            range,
            wanted_by: vec![request],
        });
        state.queued.insert(key, Arrival(arrival.clone()));
        elevator.start_turn(&mut state, io.disk());
        Prefetch::Queued(Arrival(arrival))
    }
}

impl Elevator {
    pub(crate) fn new(threads: usize) -> Self {
        Self {
            most_jobs: (threads - 1).max(1),
            most_jobs_each: threads.div_ceil(2),
            keys: HashState::default(),
            state: Mutex::default(),
            reads: Counter::default(),
            bytes: Counter::default(),
        }
    }

    /// Says whether one was due.
    fn start_turn(&self, state: &mut State, disk: &Disk) -> bool {
        let queues = &mut state.queues;
        let has_thread = queues.iter().map(|queue| queue.jobs).sum::<usize>() < self.most_jobs;
        let is_due = |queue: &Queue| queue.jobs < self.most_jobs_each && !queue.sweeps.is_empty();
        let next = queues.iter().position(is_due).filter(|_| has_thread);
        let Some(mut queue) = next.and_then(|at| queues.remove(at)) else {
            return false;
        };
        let (tenant, reads) = (queue.tenant, queue.sweeps.take_turn());
        queue.jobs += 1;
        queues.push_back(queue);
        // Aside, or it would queue behind all the jobs that are about to wait for it.
        disk.spawn(tenant.aside(), move |io| {
            let elevator = &io.disk().0.elevator;
            elevator.load(io, &reads);
            elevator.end_turn(io.disk(), tenant, &reads);
        });
        true
    }

    /// It waits for the device, or one tenant could fill the device's own queue out of turn.
    fn load(&self, io: &Io<'_>, reads: &[Read<Request>]) {
        let began = Instant::now();
        let ranges = (reads.iter()).map(|read| (&*read.wanted_by[0].path, read.range.clone()));
        // One at a time, since an open costs nothing beside a seek.
        let files = ranges.clone();
        let files = files.filter_map(|(path, range)| Some((io.open(path.into()).ok()?, range)));
        (files.clone()).for_each(|(file, range)| file.will_need(io, range));
        for (file, range) in files {
            file.wait_for(io, &range);
            self.reads.add(1);
            self.bytes.add(range.end - range.start);
        }
        io.note_reads(began.elapsed(), ranges);
    }

    fn end_turn(&self, disk: &Disk, tenant: Tenant, reads: &[Read<Request>]) {
        let mut state = self.state.lock();
        for request in reads.iter().flat_map(|read| &read.wanted_by) {
            state.queued.remove(&request.key);
            state.note_loaded(request.key);
        }
        state.queues.retain_mut(|queue| {
            queue.jobs -= usize::from(queue.tenant == tenant);
            queue.jobs > 0 || !queue.sweeps.is_empty()
        });
        while self.start_turn(&mut state, disk) {}
    }

    pub(crate) fn expire(&self, now: Instant) {
        let mut state = self.state.lock();
        if (state.generation_began).is_some_and(|at| now.duration_since(at) >= GENERATION) {
            state.begin_generation();
        }
    }

    pub(crate) fn close(&self) {
        *self.state.lock() = State {
            is_closed: true,
            ..State::default()
        };
    }
}
