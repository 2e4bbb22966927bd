//! Spares a hard disk its seeks, for the shuffles that have to be read from it.
//!
//! Their blocks are sorted and joined by the disk's elevator. If their reducers come in a
//! [`Wave`], whole windows of each map file are loaded in place of single blocks.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use croupier_base::budget::page_cache_room;
use croupier_base::metrics::{Counter, Metric};
use croupier_base::settings::Setting;
use croupier_disk::{Arrival, Io, OpenFile, Prefetch, Tenant};
use foldhash::HashMap;
use parking_lot::Mutex;

use super::BlockList;
use super::wave::Wave;
use crate::protocol::BlockId;

pub(crate) const READ_AHEAD: Setting<u64> = Setting::size(
    "croupier.disk.readAhead",
    "4m",
    "The most that is [read ahead](operations.md#hard-disks) in each map file, up to 64m; 0 for nothing.",
);

const LARGEST_WINDOW: u64 = 64 << 20;
/// Each takes up to 1 KiB. The one that was last asked for longest ago makes room.
const MOST_SHUFFLES: usize = 512;
/// Of a longer block, the rest is loaded while it is sent.
const LONGEST_LOAD: u64 = 4 << 20;
/// For one trip to a disk, so that a reducer's first block does not wait for all of its others.
const MOST_LOADS: usize = 16;
const ROOM_VALID_FOR: Duration = Duration::from_secs(1);

type Shuffle = (Tenant, i32);

/// The shuffles that are being read.
pub(crate) struct ReadAhead {
    most_window: u64,
    waves: Mutex<HashMap<Shuffle, Wave>>,
    /// The page cache's room, and when that was found.
    room: Mutex<Option<(u64, Instant)>>,
    evictions: Counter,
}

/// How the blocks of one shuffle get into memory.
#[derive(Clone, Copy)]
enum Plan {
    /// They are there, or come from a fast device.
    Direct,
    Blocks,
    Windows(u64),
}

impl ReadAhead {
    pub(crate) fn new(most_window: u64) -> Self {
        Self {
            most_window: most_window.min(LARGEST_WINDOW),
            waves: Mutex::default(),
            room: Mutex::default(),
            evictions: Counter::default(),
        }
    }

    /// Learns from a request for map outputs.
    pub(crate) fn note_request(&self, tenant: Tenant, blocks: &BlockList, now: Instant) {
        let first = (blocks.len() > 0).then(|| blocks.get(0));
        let Some(shuffle) = first.and_then(|block| shuffle_of(tenant, block)) else {
            return;
        };
        let mut waves = self.waves.lock();
        if waves.len() >= MOST_SHUFFLES && !waves.contains_key(&shuffle) {
            let oldest = waves.iter().min_by_key(|(_, wave)| wave.last_request);
            let oldest = oldest.map_or(shuffle, |(&oldest, _)| oldest);
            waves.remove(&oldest);
        }
        let wave = waves.entry(shuffle).or_insert_with(|| Wave::new(now));
        wave.note_request(blocks.partitions(), now);
    }

    /// The windows of all files that are being read share half of the page cache's room, since a
    /// wave often lies across two of them.
    fn plan(&self, io: &Io<'_>, shuffle: Shuffle) -> Plan {
        let now = io.started().into_std();
        let room = self.room(now);
        let waves = self.waves.lock();
        let Some(wave) = waves.get(&shuffle).filter(|wave| wave.is_cold(now)) else {
            return Plan::Direct;
        };
        let cold = waves.values().filter(|wave| wave.is_cold(now));
        let maps: u64 = cold.filter_map(Wave::maps).sum();
        let most = self.most_window.min(room / 2 / maps.max(1));
        wave.window(most).map_or(Plan::Blocks, Plan::Windows)
    }

    fn room(&self, now: Instant) -> u64 {
        if let Some((room, at)) = *self.room.lock()
            && now - at < ROOM_VALID_FOR
        {
            return room;
        }
        let room = page_cache_room().unwrap_or(u64::MAX);
        *self.room.lock() = Some((room, now));
        room
    }

    fn with_wave(&self, shuffle: Shuffle, change: impl FnOnce(&mut Wave)) {
        self.waves.lock().get_mut(&shuffle).map(change);
    }

    pub(crate) fn metric(&self) -> Metric {
        let help = "Times that what was read ahead had left the page cache before its use.";
        Metric::counter("readAheadEvictions", help, &self.evictions)
    }
}

/// The loads that one job on a disk's thread asks for.
pub(crate) struct Loads<'a> {
    read_ahead: &'a ReadAhead,
    tenant: Tenant,
    /// Of the last block.
    plan: Option<(Shuffle, Plan)>,
    /// Of the first block that was ready, which is the one that a seek is put down to.
    first_ready: Option<(Shuffle, Plan)>,
    seeks: usize,
    arrivals: Vec<Arrival>,
    is_refused: bool,
}

impl<'a> Loads<'a> {
    pub(crate) fn new(read_ahead: &'a ReadAhead, tenant: Tenant) -> Self {
        Self {
            read_ahead,
            tenant,
            plan: None,
            first_ready: None,
            seeks: 0,
            arrivals: Vec::new(),
            is_refused: false,
        }
    }

    /// Whether the job should look at no further blocks.
    pub(crate) fn is_full(&self) -> bool {
        self.is_refused || self.arrivals.len() >= MOST_LOADS
    }

    /// Whether a block that was just located is to be read now. If not, it is left to a later job.
    pub(crate) fn is_ready(
        &mut self,
        io: &Io<'_>,
        block: BlockId,
        file: &Arc<OpenFile>,
        range: &Range<u64>,
    ) -> bool {
        let Some(shuffle) = shuffle_of(self.tenant, block).filter(|_| !range.is_empty()) else {
            return true;
        };
        let plan = self.plan(io, shuffle);
        let mut is_ready = true;
        for load in plan.loads(range, file.identity().size) {
            match file.prefetch(io, self.tenant, load.clone()) {
                Prefetch::Loaded => {}
                Prefetch::Queued(arrival) => {
                    self.arrivals.push(arrival);
                    is_ready = false;
                }
                // With nothing else to do, the job waits for the device itself.
                Prefetch::Refused if self.arrivals.is_empty() && self.first_ready.is_none() => {
                    file.prefetch_now(io, load);
                    (self.seeks, self.is_refused) = (io.seeks(), true);
                }
                Prefetch::Refused => (is_ready, self.is_refused) = (false, true),
            }
        }
        if is_ready {
            self.first_ready.get_or_insert((shuffle, plan));
        }
        is_ready
    }

    fn plan(&mut self, io: &Io<'_>, shuffle: Shuffle) -> Plan {
        // If its index had to be sought, its blocks will have to be.
        if std::mem::replace(&mut self.seeks, io.seeks()) < io.seeks() {
            (self.read_ahead).with_wave(shuffle, |wave| wave.note_seek(Instant::now()));
            self.plan = None;
        }
        if !io.disk().is_seeking() {
            return Plan::Direct;
        }
        self.plan.take_if(|(last, _)| *last != shuffle);
        let plan = || (shuffle, self.read_ahead.plan(io, shuffle));
        self.plan.get_or_insert_with(plan).1
    }

    /// Learns from the reading of the ready blocks, and returns what the others wait for.
    pub(crate) fn finish(self, io: &Io<'_>) -> Vec<Arrival> {
        if let Some((shuffle, plan)) = self.first_ready.filter(|_| io.seeks() > self.seeks) {
            self.read_ahead.with_wave(shuffle, |wave| {
                wave.note_seek(Instant::now());
                if let Plan::Windows(window) = plan {
                    wave.note_eviction(window);
                    self.read_ahead.evictions.add(1);
                }
            });
        }
        self.arrivals
    }
}

impl Plan {
    /// What to load for a block that is not empty. Windows lie on a grid, so that all of a wave's
    /// reducers name the same ones, in whichever order they come.
    fn loads(self, block: &Range<u64>, file_size: u64) -> impl Iterator<Item = Range<u64>> + use<> {
        let (all, step) = match self {
            Self::Direct => (0..0, 1),
            Self::Windows(window) if block.end - block.start < window => {
                let end = block.end.next_multiple_of(window).min(file_size);
                (block.start - block.start % window..end, window)
            }
            _ => {
                let end = block.end.min(block.start + LONGEST_LOAD);
                (block.start..end, LONGEST_LOAD)
            }
        };
        let end = all.end;
        (all.step_by(step as usize)).map(move |start| start..end.min(start + step))
    }
}

fn shuffle_of(tenant: Tenant, block: BlockId) -> Option<Shuffle> {
    match block {
        BlockId::Shuffle { shuffle_id, .. } | BlockId::ShuffleBatch { shuffle_id, .. } => {
            Some((tenant, shuffle_id))
        }
        BlockId::Rdd { .. } | BlockId::MergedChunk { .. } => None,
    }
}
