//! What the requests for one shuffle tell about those to come.
//!
//! Reducers run in waves of neighbours, and neighbours lie side by side in each map file. So where
//! the partitions asked for so far lie close together, the rest of each file will be wanted soon.

use std::ops::Range;
use std::time::{Duration, Instant};

/// What was learnt counts for this period and the next, so that a sparse rerun is seen as such.
const PERIOD: Duration = Duration::from_secs(60);
/// Reducers are told apart by their first partition, modulo this.
const SLOTS: usize = 8192;
/// So many reducers make a wave if they cover so much of the partitions between them, in percent.
const EVIDENCE: [(u64, u64); 2] = [(4, 75), (16, 33)];
/// Shorter windows spare too few seeks.
const LEAST_WINDOW: u64 = 64 << 10;
/// The window is halved after this many misses, or one for every second map if that is more. A
/// few lost pages cost less than twice the seeks would.
const LEAST_MISSES: u64 = 16;

pub(super) struct Wave {
    began: Instant,
    pub(super) last_request: Instant,
    last_seek: Option<Instant>,
    requests: Requests,
    /// The [maps](Requests::maps) of the last period, if that had a wave.
    earlier_maps: Option<u64>,
    /// Lowered when the kernel evicts what was read ahead before it is used.
    most_window: u64,
    misses: u64,
    /// In this period.
    traffic: Traffic,
    /// What was loaded and has not been served.
    unused_bytes: u64,
}

/// Bytes that were queued for the disk's elevator, and bytes of blocks that were ready.
#[derive(Clone, Copy, Default)]
pub(super) struct Traffic {
    pub(super) loaded: u64,
    pub(super) served: u64,
}

#[derive(Default)]
struct Requests {
    /// A bit for each slot.
    seen: Vec<u64>,
    reducers: u64,
    blocks: u64,
    partitions: u64,
    span: Option<Range<u64>>,
}

impl Requests {
    fn add(&mut self, partitions: Range<u64>) {
        self.blocks += 1;
        let slot = partitions.start as usize % SLOTS;
        let (word, bit) = (slot / 64, 1 << (slot % 64));
        if self.seen.len() <= word {
            self.seen.resize((word + 1).next_power_of_two(), 0);
        }
        if self.seen[word] & bit != 0 {
            return;
        }
        self.seen[word] |= bit;
        self.reducers += 1;
        self.partitions += partitions.end - partitions.start;
        let span = self.span.get_or_insert(partitions.clone());
        *span = span.start.min(partitions.start)..span.end.max(partitions.end);
    }

    /// About how many map files the reducers read, if they make a wave.
    fn maps(&self) -> Option<u64> {
        let span = self.span.as_ref().map(|span| span.end - span.start)?;
        let is_met = |&(reducers, percent): &(u64, u64)| {
            self.reducers >= reducers && self.partitions * 100 >= span * percent
        };
        (EVIDENCE.iter().any(is_met)).then(|| self.blocks / self.reducers)
    }
}

impl Wave {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            began: now,
            last_request: now,
            last_seek: None,
            requests: Requests::default(),
            earlier_maps: None,
            most_window: u64::MAX,
            misses: 0,
            traffic: Traffic::default(),
            unused_bytes: 0,
        }
    }

    /// Takes the partitions of each block of a request.
    pub(super) fn note_request(&mut self, blocks: impl Iterator<Item = Range<u64>>, now: Instant) {
        if now - self.began >= PERIOD || self.requests.reducers >= SLOTS as u64 / 2 {
            let ended = std::mem::take(&mut self.requests);
            self.earlier_maps = ended.maps().filter(|_| now - self.last_request < PERIOD);
            let Traffic { loaded, served } = std::mem::take(&mut self.traffic);
            if loaded <= 2 * served {
                self.most_window = self.most_window.saturating_mul(2);
            }
            // Some of it is never asked for, as by reducers that read on this host.
            self.unused_bytes /= 2;
            (self.began, self.misses) = (now, 0);
        }
        self.last_request = now;
        blocks.for_each(|partitions| self.requests.add(partitions));
    }

    pub(super) fn note_seek(&mut self, now: Instant) {
        self.last_seek = Some(now);
    }

    /// So many blocks had to be sought although their windows, of this size, had been loaded.
    pub(super) fn note_misses(&mut self, window: u64, blocks: u64) {
        if window <= self.most_window {
            self.misses += blocks;
        }
        if self.misses >= LEAST_MISSES.max(self.maps().unwrap_or(0) / 2) {
            (self.most_window, self.misses) = (self.most_window.min(window / 2), 0);
        }
    }

    /// Stops reading ahead when more waits for its readers than the page cache has `room` for. The
    /// wave is then so wide that smaller windows would not help.
    pub(super) fn note_traffic(&mut self, traffic: Traffic, room: u64) {
        self.traffic.loaded += traffic.loaded;
        self.traffic.served += traffic.served;
        self.unused_bytes = (self.unused_bytes + traffic.loaded).saturating_sub(traffic.served);
        if self.unused_bytes > room {
            (self.most_window, self.unused_bytes) = (LEAST_WINDOW / 2, 0);
        }
    }

    /// Whether its blocks have lately had to come from a disk that seeks.
    pub(super) fn is_cold(&self, now: Instant) -> bool {
        self.last_seek.is_some_and(|at| now - at < PERIOD)
    }

    /// About how many map files are being read, if their readers make a wave.
    pub(super) fn maps(&self) -> Option<u64> {
        self.requests.maps().max(self.earlier_maps)
    }

    /// How much of a file to read at a time: a power of two up to `most`, if reading ahead pays.
    pub(super) fn window(&self, most: u64) -> Option<u64> {
        let most = most.min(self.most_window);
        (self.maps().is_some() && most >= LEAST_WINDOW).then(|| 1 << most.ilog2())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOST: u64 = 4 << 20;

    fn ask(wave: &mut Wave, reducers: impl IntoIterator<Item = Range<u64>>, now: Instant) {
        for partitions in reducers {
            wave.note_request(std::iter::repeat_n(partitions, 200), now);
        }
    }

    fn singles(ids: impl IntoIterator<Item = u64>) -> impl Iterator<Item = Range<u64>> {
        ids.into_iter().map(|id| id..id + 1)
    }

    fn after(reducers: impl IntoIterator<Item = Range<u64>>) -> Wave {
        let mut wave = Wave::new(Instant::now());
        ask(&mut wave, reducers, Instant::now());
        wave
    }

    #[test]
    fn neighbours_make_a_wave_and_scattered_or_repeated_readers_do_not() {
        assert_eq!(after(singles([7, 5, 4, 6])).maps(), Some(200));
        assert_eq!(
            after([0..90, 200..400, 90..200, 400..401]).maps(),
            Some(200)
        );
        assert_eq!(after(singles((0..40).step_by(2))).maps(), Some(200));
        assert_eq!(after(singles(0..100_000)).maps(), Some(200));
        assert_eq!(after(singles([4, 5, 6, 4, 5, 6])).maps(), None);
        assert_eq!(after([0..1000, 1000..2000]).maps(), None);
        assert_eq!(after(singles((0..100_000).step_by(20))).maps(), None);
    }

    #[test]
    fn a_sparse_rerun_is_not_taken_for_the_wave_before_it() {
        let mut wave = after(singles(0..200));
        ask(&mut wave, singles([3, 90]), Instant::now() + PERIOD);
        assert_eq!(wave.window(MOST), None);
    }

    #[test]
    fn loading_far_more_than_is_served_ends_the_reading_ahead_while_that_lasts() {
        let mut wave = after(singles(0..8));
        let traffic = |loaded, served| Traffic { loaded, served };
        (0..100).for_each(|_| wave.note_traffic(traffic(1000, 995), 1000));
        assert_eq!(wave.window(MOST), Some(MOST));
        wave.note_traffic(traffic(1_000_000, 10), 1000);
        ask(&mut wave, singles(8..16), Instant::now() + PERIOD);
        assert_eq!(wave.window(MOST), None);
    }

    #[test]
    fn evictions_halve_the_window_until_none_is_left_and_time_restores_it() {
        let mut wave = after(singles(0..8));
        assert_eq!(wave.window(3 << 20), Some(2 << 20));
        wave.note_misses(MOST, 99);
        assert_eq!(wave.window(MOST), Some(MOST));
        // Those of the old size are no news.
        (0..1000).for_each(|_| wave.note_misses(MOST, 1));
        assert_eq!(wave.window(MOST), Some(MOST / 2));
        wave.note_misses(LEAST_WINDOW, 100);
        assert_eq!(wave.window(MOST), None);
        ask(&mut wave, singles(8..16), Instant::now() + PERIOD);
        assert_eq!(wave.window(MOST), Some(LEAST_WINDOW));
    }
}
