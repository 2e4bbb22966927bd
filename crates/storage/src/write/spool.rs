//! Collects the records of many tracks, so that writes are large however narrow the tracks are.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use croupier_base::budget::{Account, Lease};
use croupier_base::host::HashMap;
use croupier_disk::{Io, Tenant};
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::appender::Appender;
use super::flush::{Flushing, Target};
use super::run::{Cursor, Run};
use super::tracks::Tracks;
use super::{Flush, Pages, Track, WriteBehind, Written};
use crate::{Extent, Hold, Tier};

/// Longer runs give longer extents, but one must fit the backlog beside arriving pushes.
const MOST_RUN_BYTES: usize = 64 << 20;

/// What a [`Spool`] works with.
pub struct SpoolOptions {
    /// Its disk and its memory.
    pub destination: Arc<WriteBehind>,
    /// Where its pages come from.
    pub pages: Arc<Pages>,
    /// Pays for the notes of open tracks.
    pub notes: Account,
    /// Whose turn at the disk it takes.
    pub tenant: Tenant,
    /// How much of a track to collect on average, while memory allows.
    pub extent_bytes: usize,
    /// Where it waits for room on the disk.
    pub background: Handle,
}

/// Network threads fill it, and one disk thread at a time empties it. No method blocks.
pub struct Spool<T> {
    tier: T,
    options: SpoolOptions,
    /// These two are never held across I/O, and are taken in this order.
    state: Mutex<State>,
    tracks: Mutex<Tracks>,
    /// Copies of what `tracks` knows, for the path of every record.
    open_tracks: AtomicUsize,
    has_failed: AtomicBool,
    /// Held across I/O, and only by disk threads.
    appender: Mutex<Appender>,
    /// Keeps all but one of those who write beside the runs from waiting on a disk thread.
    turn: tokio::sync::Mutex<()>,
    /// The number of the last run that is done with.
    flushed: watch::Sender<u64>,
}

struct State {
    run: Run,
    cursors: HashMap<usize, Cursor>,
    /// As the destination was told.
    held_back: usize,
    is_listed: bool,
    due: VecDeque<(u64, Flushing)>,
    handed_over: u64,
    is_writing: bool,
}

/// A spool, locked for the records of one push.
pub struct Filling<'a, T: Tier> {
    spool: &'a Arc<Spool<T>>,
    state: MutexGuard<'a, State>,
    /// Who also gets the bytes, and those so far.
    sharer: Option<(usize, &'a mut Vec<Bytes>)>,
}

impl<T: Tier> Spool<T> {
    /// What a record can take beside its bytes, until it is written.
    pub const RECORD_OVERHEAD: usize = Run::RECORD_OVERHEAD;

    /// An empty one.
    pub fn new(tier: T, options: SpoolOptions) -> Arc<Self> {
        Arc::new(Self {
            tier,
            state: Mutex::new(State {
                run: Run::new(&options.destination.memory),
                cursors: HashMap::default(),
                held_back: 0,
                is_listed: false,
                due: VecDeque::new(),
                handed_over: 0,
                is_writing: false,
            }),
            tracks: Tracks::new(&options.notes).into(),
            options,
            open_tracks: 0.into(),
            has_failed: false.into(),
            appender: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
            flushed: watch::Sender::new(0),
        })
    }

    /// Where it writes.
    pub fn tier(&self) -> &T {
        &self.tier
    }

    /// Locks it. The caller holds a lease on the destination's backlog for what it will add. A
    /// `sharer` is a number above 0 for somebody who gets the same bytes, in its list, uncopied.
    pub fn fill<'a>(
        self: &'a Arc<Self>,
        sharer: Option<(usize, &'a mut Vec<Bytes>)>,
    ) -> Filling<'a, T> {
        Filling {
            spool: self,
            state: self.state.lock(),
            sharer,
        }
    }

    /// Why the track has lost records, if it has.
    pub fn failure(&self, track: Track) -> Option<Arc<str>> {
        (self.has_failed.load(Relaxed)).then(|| self.tracks.lock().failure(track))?
    }

    /// Resolves when every record so far is written, or its track has failed.
    pub async fn drain(self: &Arc<Self>) {
        let last = {
            let state = &mut *self.state.lock();
            self.hand_over(state);
            state.handed_over
        };
        let _ = self.flushed.subscribe().wait_for(|&run| run >= last).await;
    }

    /// Ends a track. What has not been [drained](Self::drain) is dropped.
    pub fn end(&self, track: Track) -> Result<Written, Arc<str>> {
        let (state, mut tracks) = (&mut *self.state.lock(), self.tracks.lock());
        let ended = tracks.end(track);
        self.open_tracks.store(tracks.count(), Relaxed);
        if tracks.count() == 0 {
            // A hung disk would keep them for ever.
            (state.run, state.cursors) = (self.new_run(), HashMap::default());
            state.due.clear();
            self.count_held_back(state);
            self.note_flushed(state.handed_over);
        }
        ended
    }

    /// Writes blocks that belong to no track, or to none yet. `lease` pays for them.
    pub async fn write_apart(
        self: &Arc<Self>,
        blocks: Vec<Vec<u8>>,
        lease: Lease,
    ) -> io::Result<Vec<Extent>> {
        let bytes = blocks.iter().map(|block| block.len() as u64).sum();
        let room = self.tier.room(bytes).await;
        let write = move |spool: &Self, io: &Io<'_>| {
            let extents = (spool.appender.lock()).append_blocks(io, &spool.tier, &blocks);
            drop((blocks, lease, room));
            extents
        };
        self.in_turn(write).await?
    }

    /// [Confirms](Tier::confirm) the segments from `first` on. Returns the end of their numbers,
    /// and the last that has failed.
    pub async fn confirm(
        self: &Arc<Self>,
        first: u32,
        sync: bool,
    ) -> io::Result<(u32, Option<u32>)> {
        let list = |spool: &Self, _: &Io<'_>| spool.appender.lock().segments.clone();
        let (mut end, mut failure) = (first, None);
        for (segment, len) in self.in_turn(list).await? {
            if segment >= first {
                let (spool, options) = (self.clone(), &self.options);
                let confirm = move |io: &Io<'_>| spool.tier.confirm(io, segment, len, sync);
                let outcome = options
                    .destination
                    .disk
                    .run(options.tenant, confirm)
                    .await?;
                failure = outcome.is_err().then_some(segment).or(failure);
                end = segment + 1;
            }
        }
        Ok((end, failure))
    }

    async fn in_turn<R: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &Io<'_>) -> R + Send + 'static,
    ) -> io::Result<R> {
        let (_turn, spool) = (self.turn.lock().await, self.clone());
        let disk = &self.options.destination.disk;
        (disk.run(self.options.tenant, move |io| work(&spool, io))).await
    }

    fn new_run(&self) -> Run {
        Run::new(&self.options.destination.memory)
    }

    fn count_held_back(&self, state: &mut State) {
        let (destination, bytes) = (&self.options.destination, state.run.lease.bytes());
        if bytes != state.held_back {
            destination.hold_back(bytes);
            destination.release(std::mem::replace(&mut state.held_back, bytes));
        }
    }

    fn hand_over(self: &Arc<Self>, state: &mut State) {
        if state.run.pieces.is_empty() {
            return;
        }
        let mut run = std::mem::replace(&mut state.run, self.new_run());
        (state.cursors.values_mut()).for_each(|cursor| run.part_with(cursor));
        self.count_held_back(state);
        state.handed_over += 1;
        let flushing = Flushing::new(run, &self.options.destination);
        state.due.push_back((state.handed_over, flushing));
        if !std::mem::replace(&mut state.is_writing, true) {
            self.clone().queue_write(None);
        }
    }

    /// `room` is for the first step.
    fn queue_write(self: Arc<Self>, mut room: Option<Hold>) {
        let (disk, tenant) = (self.options.destination.disk.clone(), self.options.tenant);
        disk.spawn(tenant, move |io| {
            while self.write_step(io, room.take()) {
                if io.slice_is_over() {
                    return self.queue_write(None);
                }
            }
        });
    }

    /// Says whether it has written anything. Without room it goes on by itself later.
    fn write_step(self: &Arc<Self>, io: &Io<'_>, room: Option<Hold>) -> bool {
        let mut state = self.state.lock();
        let Some((number, mut flushing)) = state.due.pop_front() else {
            state.is_writing = false;
            return false;
        };
        let bytes = flushing.step_bytes();
        let Some(_room) = room.or_else(|| self.tier.try_room(bytes)) else {
            state.due.push_front((number, flushing));
            drop(state);
            let spool = self.clone();
            self.options.background.spawn(async move {
                let room = spool.tier.room(bytes).await;
                spool.queue_write(Some(room));
            });
            return false;
        };
        drop(state);
        let mut appender = self.appender.lock();
        let mut target = Target {
            tier: &self.tier,
            appender: &mut appender,
            tracks: &self.tracks,
            has_failed: false,
        };
        let is_done = flushing.step(io, &mut target);
        self.has_failed.fetch_or(target.has_failed, Relaxed);
        MutexGuard::unlock_fair(appender);
        if is_done {
            flushing.recycle(&self.options.pages);
            self.note_flushed(number);
        } else {
            self.state.lock().due.push_front((number, flushing));
        }
        true
    }

    fn note_flushed(&self, run: u64) {
        self.flushed.send_modify(|last| *last = run.max(*last));
    }
}

impl<T: Tier> Flush for Spool<T> {
    fn flush(self: Arc<Self>) {
        let state = &mut *self.state.lock();
        state.is_listed = false;
        self.hand_over(state);
    }
}

impl<T> Drop for Spool<T> {
    fn drop(&mut self) {
        (self.options.destination).release(self.state.get_mut().held_back);
    }
}

impl<T: Tier> Filling<'_, T> {
    /// A new track. Those of neighbouring `order` lie side by side.
    pub fn begin(&mut self, order: u32) -> Track {
        let mut tracks = self.spool.tracks.lock();
        let track = tracks.begin(order);
        self.spool.open_tracks.store(tracks.count(), Relaxed);
        track
    }

    /// Copies a record, which is not empty, to the end of a track.
    pub fn add(&mut self, track: Track, tag: u32, bytes: &[u8]) {
        let State { run, cursors, .. } = &mut *self.state;
        let number = self.sharer.as_ref().map_or(0, |&(number, _)| number);
        let memory = (
            cursors.entry(number).or_default(),
            &*self.spool.options.pages,
        );
        run.add(memory, (track, tag, bytes), |block| {
            if let Some((_, shared)) = &mut self.sharer {
                shared.push(block.clone());
            }
        });
    }

    /// Adds a record that was [written apart](Spool::write_apart).
    pub fn add_stored(&mut self, track: Track, tag: u32, extents: Vec<Extent>) {
        self.state.run.add_stored(track, tag, extents);
    }
}

impl<T: Tier> Drop for Filling<'_, T> {
    fn drop(&mut self) {
        let (spool, state) = (self.spool, &mut *self.state);
        if let Some((number, shared)) = &mut self.sharer
            && let Some(cursor) = state.cursors.get_mut(number)
        {
            shared.extend(state.run.close_block(cursor).cloned());
        }
        let enough = (spool.open_tracks.load(Relaxed)).saturating_mul(spool.options.extent_bytes);
        if state.run.record_bytes >= enough || state.run.lease.bytes() >= MOST_RUN_BYTES {
            return spool.hand_over(state);
        }
        spool.count_held_back(state);
        if !std::mem::replace(&mut state.is_listed, true) {
            let holder = Arc::<Spool<T>>::downgrade(spool);
            spool.options.destination.list(holder);
        }
    }
}
