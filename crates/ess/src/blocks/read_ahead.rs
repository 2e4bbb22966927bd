//! Spares a hard disk its seeks, for the shuffles that have to be read from it.
//!
//! Their blocks are sorted and joined by the disk's elevator. If their reducers come in a
//! [`Wave`], whole windows of each map file are loaded in place of single blocks.

use std::ops::Range;
use std::time::{Duration, Instant};

use croupier_base::budget::page_cache_room;
use croupier_base::metrics::{Counter, Metric};
use croupier_base::settings::Setting;
use croupier_disk::{Arrival, Io, OpenFile, Prefetch, Tenant};
use foldhash::HashMap;
use parking_lot::Mutex;

use super::BlockList;
use super::wave::{Traffic, Wave};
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
    misses: Counter,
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
            misses: Counter::default(),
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
        let help = "Blocks that were read ahead, and had left the page cache before their use.";
        Metric::counter("readAheadMisses", help, &self.misses)
    }
}

/// The loads that one job on a disk's thread asks for.
pub(crate) struct Loads<'a> {
    read_ahead: &'a ReadAhead,
    tenant: Tenant,
    /// The shuffle of the last block, with what its wave has yet to be told.
    current: Option<(Shuffle, Plan, Traffic)>,
    /// The shuffle of the first block that was ready, which a seek is put down to.
    first_ready: Option<Shuffle>,
    /// The size of the windows that all ready blocks lie in, if they do.
    window: Option<u64>,
    has_ready_blocks: bool,
    seeks: usize,
    arrivals: Vec<Arrival>,
    is_refused: bool,
}

impl<'a> Loads<'a> {
    pub(crate) fn new(read_ahead: &'a ReadAhead, tenant: Tenant) -> Self {
        Self {
            read_ahead,
            tenant,
            current: None,
            first_ready: None,
            window: None,
            has_ready_blocks: false,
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
        file: &OpenFile,
        range: &Range<u64>,
    ) -> bool {
        if range.is_empty() {
            return true;
        }
        let shuffle = shuffle_of(self.tenant, block);
        let plan = shuffle.map_or(Plan::Direct, |shuffle| {
            self.plan(io, shuffle).for_block(range)
        });
        if !matches!(plan, Plan::Direct) && !self.load(io, plan, file, range) {
            return false;
        }
        let window = match plan {
            Plan::Windows(window) if !self.is_refused => Some(window),
            _ => None,
        };
        self.window = window.filter(|_| !self.has_ready_blocks || window == self.window);
        (self.first_ready, self.has_ready_blocks) = (self.first_ready.or(shuffle), true);
        true
    }

    /// Says whether there is nothing to wait for.
    fn load(&mut self, io: &Io<'_>, plan: Plan, file: &OpenFile, block: &Range<u64>) -> bool {
        let is_urgent = self.arrivals.is_empty() && !self.has_ready_blocks;
        let (awaited, mut loaded) = (self.arrivals.len(), 0);
        for range in plan.ranges(block, file.identity().size) {
            match file.prefetch(io, self.tenant, range.clone(), is_urgent) {
                Prefetch::Loaded => {}
                Prefetch::Queued(arrival) => {
                    loaded += range.end - range.start;
                    self.arrivals.push(arrival);
                }
                Prefetch::Awaited(arrival) => self.arrivals.push(arrival),
                Prefetch::Refused => self.is_refused = true,
            }
        }
        if let Some((_, _, traffic)) = &mut self.current {
            traffic.loaded += loaded;
        }
        // A job that could do nothing else reads a refused block by itself.
        self.arrivals.len() == awaited && (is_urgent || !self.is_refused)
    }

    /// The block that was last found ready goes into the job's replies.
    pub(crate) fn note_served(&mut self, bytes: u64) {
        if let Some((_, _, traffic)) = &mut self.current {
            traffic.served += bytes;
        }
    }

    fn plan(&mut self, io: &Io<'_>, shuffle: Shuffle) -> Plan {
        // If its index had to be sought, its blocks will have to be.
        let has_sought = std::mem::replace(&mut self.seeks, io.seeks()) < io.seeks();
        if has_sought {
            (self.read_ahead).with_wave(shuffle, |wave| wave.note_seek(Instant::now()));
        }
        if !io.disk().is_seeking() {
            return Plan::Direct;
        }
        if has_sought || self.current.is_some_and(|(last, ..)| last != shuffle) {
            self.report_traffic(io);
        }
        let begin = || {
            (
                shuffle,
                self.read_ahead.plan(io, shuffle),
                Traffic::default(),
            )
        };
        self.current.get_or_insert_with(begin).1
    }

    fn report_traffic(&mut self, io: &Io<'_>) {
        if let Some((shuffle, Plan::Blocks | Plan::Windows(_), traffic)) = self.current.take() {
            let room = self.read_ahead.room(io.started().into_std());
            (self.read_ahead).with_wave(shuffle, |wave| wave.note_traffic(traffic, room));
        }
    }

    /// Learns from the reading of the ready blocks, and returns what the others wait for.
    pub(crate) fn finish(mut self, io: &Io<'_>) -> Vec<Arrival> {
        self.report_traffic(io);
        let seeks = (io.seeks() - self.seeks) as u64;
        if let Some(shuffle) = self.first_ready.filter(|_| seeks > 0) {
            self.read_ahead.with_wave(shuffle, |wave| {
                wave.note_seek(Instant::now());
                if let Some(window) = self.window {
                    wave.note_misses(window, seeks);
                    self.read_ahead.misses.add(seeks);
                }
            });
        }
        self.arrivals
    }
}

impl Plan {
    /// A block as long as a window is loaded by itself.
    fn for_block(self, block: &Range<u64>) -> Self {
        match self {
            Self::Windows(window) if block.end - block.start >= window => Self::Blocks,
            plan => plan,
        }
    }

    /// What to load for a block that is not empty. Windows lie on a grid, so that all of a wave's
    /// reducers name the same ones, in whichever order they come.
    fn ranges(
        self,
        block: &Range<u64>,
        file_size: u64,
    ) -> impl Iterator<Item = Range<u64>> + use<> {
        let (start, end, step) = match self {
            Self::Windows(window) => {
                let end = block.end.next_multiple_of(window).min(file_size);
                (block.start - block.start % window, end, window)
            }
            _ => (
                block.start,
                block.end.min(block.start + LONGEST_LOAD),
                LONGEST_LOAD,
            ),
        };
        ((start..end).step_by(step as usize)).map(move |start| start..end.min(start + step))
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
