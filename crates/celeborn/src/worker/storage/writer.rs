//! A partition that takes batches.

use std::io;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use croupier_base::budget::{Account, ArrivalQueue, Lease};
use croupier_storage::{Extent, Filling, Notes, Spool, Track};
use parking_lot::Mutex;
use roaring::RoaringBitmap;

use super::regions::{Mark, Regions};
use super::{CommitRecord, Directory, FileName, Index, Layout, Output, Room};
use crate::protocol::WorkerId;
use crate::worker::fairness::Producer;

/// What an application asked for when it reserved a slot.
pub struct Rules {
    pub kind: Kind,
    pub split_threshold: u64,
    pub splits_softly: bool,
    pub notes_maps: bool,
    pub replica: Option<Replica>,
    pub producer: Arc<Producer>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Any push can be split.
    Reduce,
    /// It is split only between regions, and only if its client has said that it `splits`.
    Map { splits: bool, has_segments: bool },
}

impl Rules {
    pub fn replica_worker(&self) -> Option<&WorkerId> {
        Some(&self.replica.as_ref()?.worker)
    }
}

/// Where a primary's batches go as well.
#[derive(Clone)]
pub struct Replica {
    pub worker: Arc<WorkerId>,
    pub timeout: Duration,
    /// Pays for the pushes that wait for that worker.
    pub backlog: Arc<ArrivalQueue>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Appended {
    Stored,
    /// Stored, and the client should move on to another file.
    SoftSplit,
    /// Not stored.
    HardSplit,
    /// This file has lost batches, for the reason given.
    Failed(Arc<str>),
}

/// A batch that has been checked.
pub enum Content<'a> {
    Bytes(&'a [u8]),
    /// Too large for memory, and so [written](Writer::write_fragment) as it arrived.
    Written(&'a [Extent]),
}

pub struct Writer {
    pub spool: Arc<Spool<Output>>,
    pub name: FileName,
    pub rules: Arc<Rules>,
    /// Taken after the spool's lock.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_closed: bool,
    /// From its first batch until it is sealed or abandoned.
    track: Option<Track>,
    len: u64,
    batches: u32,
    /// Most files of a wide shuffle need none.
    layout_builder: Option<Box<LayoutBuilder>>,
}

struct LayoutBuilder {
    /// Of all chunks but the last.
    chunk_ends: Vec<u64>,
    maps: RoaringBitmap,
    /// Of a map partition: where its task is, or why nothing of it will be committed.
    regions: Option<Result<Regions, Arc<str>>>,
    lease: Lease,
}

impl Writer {
    /// What an open slot takes in its shuffle's table and in its spool's.
    pub const BYTES: usize = size_of::<Self>() + 240;
    /// What a batch can take in memory beside its bytes.
    pub const BATCH_OVERHEAD: usize = Spool::<Output>::RECORD_OVERHEAD;
    /// The same on the disk: its notes, a link to those, a chunk's end and a map in a bitmap.
    const BATCH_INDEX_BYTES: u64 = (2 * Notes::EXTENT_BYTES + Notes::RECORD_BYTES + 24) as u64;

    pub fn new(spool: Arc<Spool<Output>>, name: FileName, rules: Arc<Rules>) -> Arc<Self> {
        (spool.tier().gauges().iter()).for_each(|open_slots| open_slots.add(1));
        Arc::new(Self {
            spool,
            name,
            rules,
            state: Mutex::default(),
        })
    }

    pub fn directory(&self) -> &Arc<Directory> {
        &self.spool.tier().directory
    }

    pub fn shares_spool_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.spool, &other.spool)
    }

    /// Takes one batch, into a `filling` of its spool. In a map partition, `map` is its subpartition.
    pub fn append(
        &self,
        filling: &mut Filling<'_, Output>,
        map: i32,
        batch: Content<'_>,
    ) -> Appended {
        let state = &mut *self.state.lock();
        let verdict = self.judge(state);
        if !verdict.is_stored() {
            return verdict;
        }
        let (len, unwritten) = match batch {
            Content::Bytes(bytes) => (bytes.len() as u64, bytes.len() as u64),
            Content::Written(extents) => (extents.iter().map(|one| u64::from(one.len)).sum(), 0),
        };
        let mut room = Room::of_bytes(unwritten + Self::BATCH_INDEX_BYTES);
        if state.batches == 0 {
            room = room + self.room_for_commit();
        }
        if !self.promise(room) {
            return Appended::HardSplit;
        }
        let number = state.batches;
        let tag = self.with_regions(state, |regions| regions.tag(number, map));
        let tag = match tag.unwrap_or(Ok(map as u32)) {
            Ok(tag) => tag,
            Err(cause) => return Appended::Failed(cause),
        };
        let track = *(state.track).get_or_insert_with(|| filling.begin(self.name.partition));
        match batch {
            Content::Bytes(bytes) => filling.add(track, tag, bytes),
            Content::Written(extents) => filling.add_stored(track, tag, extents.to_vec()),
        }
        self.note(state, map, len);
        verdict
    }

    /// Takes what the task of a map partition says between its batches.
    ///
    /// A split is the last resort. It fails the task with client 0.7.0, which a worker cannot tell
    /// from others, and it can deadlock hybrid shuffle's reader.
    pub fn mark(&self, mark: Mark, is_about_to_stop: bool) -> Appended {
        let Kind::Map {
            splits,
            has_segments,
        } = self.rules.kind
        else {
            return Appended::Failed(
                "the shuffle has reduce partitions, and those have no regions".into(),
            );
        };
        let state = &mut *self.state.lock();
        let may_move = matches!(mark, Mark::Handshake { .. } | Mark::RegionStart { .. });
        // Files share their segments, so size matters only to a client that asks for hard splits.
        let is_too_large = !self.rules.splits_softly && state.len > self.rules.split_threshold;
        // A task that is cut off runs again, but nothing mends an output whose readers hang.
        let is_cut_off = is_about_to_stop && !has_segments;
        // Half of the batches that an index can have are left for the last region.
        let is_due = is_too_large || is_cut_off || self.must_leave(state, 2);
        match self.judge(state) {
            Appended::Failed(cause) => Appended::Failed(cause),
            _ if may_move && (state.is_closed || (splits && is_due)) => Appended::HardSplit,
            _ if state.is_closed => Appended::Failed("the file is closed".into()),
            _ => match self.with_regions(state, |regions| regions.apply(mark)) {
                Some(Err(cause)) => Appended::Failed(cause),
                _ => Appended::Stored,
            },
        }
    }

    /// A map partition has missed a batch, so it can never be committed.
    pub fn spoil(&self, cause: &str) {
        let state = &mut *self.state.lock();
        if !state.is_closed {
            self.with_regions(state, |_| Err::<(), _>(cause));
        }
    }

    /// `None` for a reduce partition. An error spoils the file.
    fn with_regions<T, E: ToString>(
        &self,
        state: &mut State,
        work: impl FnOnce(&mut Regions) -> Result<T, E>,
    ) -> Option<Result<T, Arc<str>>> {
        let Kind::Map { has_segments, .. } = self.rules.kind else {
            return None;
        };
        let memory = &self.spool.tier().context.memory.slots;
        let layout_builder = state
            .layout_builder
            .get_or_insert_with(|| LayoutBuilder::new(memory));
        let regions =
            (layout_builder.regions).get_or_insert_with(|| Ok(Regions::new(has_segments)));
        let outcome = match regions {
            Ok(regions) => work(regions).map_err(|cause| cause.to_string().into()),
            Err(cause) => Err(Arc::clone(cause)),
        };
        let outcome = match layout_builder.pay() {
            false if has_segments => {
                Err("its segments need more memory than croupier.memory.limit allows".into())
            }
            _ => outcome,
        };
        Some(outcome.inspect_err(|cause| layout_builder.regions = Some(Err(Arc::clone(cause)))))
    }

    fn promise(&self, room: Room) -> bool {
        match self.rules.kind {
            Kind::Reduce => self.spool.tier().promise(room),
            Kind::Map { .. } => self.spool.tier().insist(room),
        }
    }

    /// Writes a part of a batch that it may get later. `None` if there is no room.
    pub async fn write_fragment(&self, bytes: Vec<u8>, lease: Lease) -> io::Result<Option<Extent>> {
        let room = Room::of_bytes((bytes.len() + Notes::EXTENT_BYTES) as u64);
        if !self.promise(room) {
            return Ok(None);
        }
        Ok(self.spool.write_apart(vec![bytes], lease).await?.pop())
    }

    /// Whether a batch would be stored now, if there is space for it.
    pub fn takes_batches(&self, is_draining: bool) -> bool {
        !(is_draining && self.rules.kind == Kind::Reduce)
            && self.judge(&self.state.lock()).is_stored()
    }

    /// Whether it has reached the size at which its primary is split.
    pub fn is_due_to_split(&self) -> bool {
        self.state.lock().len > self.rules.split_threshold
    }

    /// It may be committed with a record of its own.
    fn room_for_commit(&self) -> Room {
        let file_system = &self.directory().volume.file_system;
        file_system.room_for(CommitRecord::HEAD_BYTES) + Room::of_bytes(Layout::HEAD_BYTES)
    }

    /// Whether it should go on elsewhere, or has the `part` of the batches that an index can have.
    fn must_leave(&self, state: &State, part: usize) -> bool {
        let (context, volume) = (&self.spool.tier().context, &self.directory().volume);
        // Large files leave first, so that the many small ones can end in the room that is left.
        volume.is_out_of_service()
            || (state.len > context.config.split_min && volume.usable_bytes() == 0)
            || state.batches as usize >= self.most_batches() / part
    }

    fn most_batches(&self) -> usize {
        Index::most_entries(self.spool.tier().context.memory.indexes.pool())
    }

    fn judge(&self, state: &State) -> Appended {
        let config = &self.spool.tier().context.config;
        let failure = state.track.and_then(|track| self.spool.failure(track));
        if let Some(failure) = failure.or_else(|| state.spoilage().cloned()) {
            return Appended::Failed(failure);
        }
        if self.rules.kind != Kind::Reduce {
            let is_over = state.is_closed
                || self.directory().volume.is_out_of_service()
                || state.batches as usize >= self.most_batches();
            return if is_over {
                Appended::HardSplit
            } else {
                Appended::Stored
            };
        }
        if state.is_closed || self.must_leave(state, 1) {
            Appended::HardSplit
        } else if self.name.is_replica || state.len <= self.rules.split_threshold {
            Appended::Stored
        } else if self.rules.splits_softly && state.len < config.split_max {
            Appended::SoftSplit
        } else {
            Appended::HardSplit
        }
    }

    fn note(&self, state: &mut State, map: i32, len: u64) {
        let chunk_start = (state.layout_builder.as_ref())
            .and_then(|layout_builder| layout_builder.chunk_ends.last());
        let chunk = state.len - chunk_start.unwrap_or(&0);
        let context = &self.spool.tier().context;
        let ends_chunk = chunk > 0 && chunk + len > context.config.chunk_size;
        if ends_chunk || self.rules.notes_maps {
            let layout_builder = (state.layout_builder)
                .get_or_insert_with(|| LayoutBuilder::new(&context.memory.slots));
            layout_builder
                .chunk_ends
                .extend(ends_chunk.then_some(state.len));
            if self.rules.notes_maps {
                layout_builder.maps.insert(map as u32);
            }
            layout_builder.pay();
        }
        state.len += len;
        state.batches += 1;
        self.directory().add_bytes(len);
    }

    /// Every batch is either in the spool before this returns, or refused.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
    }

    /// Drops its batches. Those that were written stay in their segments, where nothing leads.
    pub fn abandon(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        self.directory().remove_bytes(take(&mut state.len));
        let track = state.track.take();
        drop(state);
        track.map(|track| self.spool.end(track));
    }

    /// Whether it has had no batches, and missed none.
    pub fn is_empty(&self) -> bool {
        let state = self.state.lock();
        state.batches == 0 && state.spoilage().is_none()
    }

    /// The layout of a closed file whose spool is drained, and the first segment that it lies in.
    /// `None` if it has lost batches.
    pub(super) fn finish(&self) -> Option<(Layout, u32)> {
        let track = self.state.lock().track.take()?;
        let written = self.spool.end(track).ok()?;
        let state = &mut *self.state.lock();
        let layout_builder = state
            .layout_builder
            .take()
            .map(|it| (it.chunk_ends, it.maps, it.regions));
        let (mut chunk_ends, maps, regions) = layout_builder.unwrap_or_default();
        let map = match regions {
            Some(regions) => Some(regions.ok()?.finish()?),
            None => None,
        };
        chunk_ends.push(state.len);
        let mut layout = Layout {
            partition: self.name.partition,
            epoch: self.name.epoch,
            is_replica: self.name.is_replica,
            chunk_ends,
            batches: state.batches,
            range_chunk_size: self.spool.tier().context.config.range_chunk_size,
            notes: written.notes,
            extents: written.extents,
            map,
            ..Layout::default()
        };
        if self.rules.notes_maps {
            (maps.serialize_into(&mut layout.maps)).expect("a vector takes any write");
        }
        Some((layout, written.first_segment))
    }
}

impl State {
    fn spoilage(&self) -> Option<&Arc<str>> {
        self.layout_builder
            .as_ref()?
            .regions
            .as_ref()?
            .as_ref()
            .err()
    }
}

impl LayoutBuilder {
    fn new(memory: &Account) -> Box<Self> {
        Box::new(Self {
            chunk_ends: Vec::new(),
            maps: RoaringBitmap::new(),
            regions: None,
            lease: memory.empty_lease(),
        })
    }

    /// In steps, as its lists grow. Says whether the budget had room for that.
    fn pay(&mut self) -> bool {
        let regions = self
            .regions
            .iter()
            .flatten()
            .map(Regions::bytes)
            .sum::<usize>();
        let lists = size_of_val(&self.chunk_ends[..]) + self.maps.serialized_size() + regions;
        let bytes = 2 * size_of::<Self>() + lists.next_power_of_two();
        let is_within = self.lease.try_grow_to(bytes);
        self.lease.settle(bytes);
        is_within
    }
}

impl Appended {
    pub fn is_stored(&self) -> bool {
        matches!(self, Self::Stored | Self::SoftSplit)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let output = self.spool.tier();
        if self.state.lock().batches > 0 {
            output.space.release(self.room_for_commit());
        }
        (output.gauges().iter()).for_each(|open_slots| open_slots.sub(1));
    }
}
