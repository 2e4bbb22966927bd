//! The ranges of remote segments that a disk caches, by place and by last use.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::object::BLOCK_BYTES;

/// Each is a file, and takes a few hundred bytes of memory.
const MOST_SPANS: usize = 16 << 10;

/// Whose segments it is among, and its number there.
pub type SegmentId = (u64, u32);
type Key = (SegmentId, u32);

/// Ranges that do not overlap, each with a `T`. One whose `T` is shared is in use, and stays.
pub struct Spans<T> {
    by_place: BTreeMap<Key, Span<T>>,
    by_last_use: BTreeMap<u64, Key>,
    uses: u64,
    bytes: u64,
}

/// One of [`Spans`].
pub struct Span<T> {
    /// In its segment.
    pub range: Range<u32>,
    /// What holds the bytes.
    pub content: Arc<T>,
    /// How many of its bytes readers have asked for.
    pub wanted: u32,
    last_use: (u64, Instant),
}

impl<T> Default for Spans<T> {
    fn default() -> Self {
        Self {
            by_place: BTreeMap::new(),
            by_last_use: BTreeMap::new(),
            uses: 0,
            bytes: 0,
        }
    }
}

impl<T> Spans<T> {
    /// The sum of their lengths.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The one that has this byte.
    pub fn find(&self, segment: SegmentId, offset: u32) -> Option<&Span<T>> {
        let mut before = self.by_place.range((segment, 0)..=(segment, offset));
        (before.next_back().map(|(_, span)| span)).filter(|span| span.range.contains(&offset))
    }

    /// As [`find`](Self::find), and counts it as used now.
    pub fn touch(&mut self, segment: SegmentId, offset: u32) -> Option<&mut Span<T>> {
        let key = (segment, self.find(segment, offset)?.range.start);
        let span = self.by_place.get_mut(&key)?;
        self.uses += 1;
        self.by_last_use.remove(&span.last_use.0);
        self.by_last_use.insert(self.uses, key);
        span.last_use = (self.uses, Instant::now());
        Some(span)
    }

    /// A range to fetch for bytes whose first is in no span: the `window` that has that byte, made
    /// longer for the others up to `longest`, without what is here already. Windows lie on a grid,
    /// so that readers in any order come to the same ranges. Both sizes are powers of two.
    pub fn gap(
        &self,
        segment: SegmentId,
        bytes: Range<u32>,
        window: u32,
        longest: u32,
    ) -> Range<u32> {
        let mut before = self.by_place.range((segment, 0)..(segment, bytes.start));
        let mut after = self
            .by_place
            .range((segment, bytes.start)..=(segment, u32::MAX));
        let window = window.max(BLOCK_BYTES);
        let start = bytes.start - bytes.start % window;
        let end = bytes
            .end
            .checked_next_multiple_of(window)
            .unwrap_or(u32::MAX);
        let end = end.min(start.saturating_add(longest.max(window)));
        let start = before
            .next_back()
            .map_or(start, |(_, span)| start.max(span.range.end));
        start
            ..after
                .next()
                .map_or(end, |(_, span)| end.min(span.range.start))
    }

    /// Adds a [gap](Self::gap), or the first part of one.
    pub fn insert(&mut self, segment: SegmentId, range: Range<u32>, content: Arc<T>) {
        let key = (segment, range.start);
        self.uses += 1;
        self.bytes += range.len() as u64;
        self.by_last_use.insert(self.uses, key);
        let span = Span {
            range,
            content,
            wanted: 0,
            last_use: (self.uses, Instant::now()),
        };
        self.by_place.insert(key, span);
    }

    /// Evicts until one more of `len` bytes fits the `capacity`, and says whether it does.
    pub fn make_room(&mut self, len: u64, capacity: u64, evicted: &mut Vec<Arc<T>>) -> bool {
        while self.bytes + len > capacity || self.by_place.len() >= MOST_SPANS {
            match self.evict(Duration::ZERO) {
                Some(content) => evicted.push(content),
                None => return false,
            }
        }
        true
    }

    /// Takes out the least recently used, if nobody has used it for `idle`.
    pub fn evict(&mut self, idle: Duration) -> Option<Arc<T>> {
        let is_free = |key: &&Key| Arc::strong_count(&self.by_place[*key].content) == 1;
        let oldest = *self.by_last_use.values().find(is_free)?;
        (self.by_place[&oldest].last_use.1.elapsed() >= idle).then(|| self.take(oldest))?
    }

    /// Takes out the span of this `content`, which begins at `start`.
    pub fn remove(&mut self, segment: SegmentId, start: u32, content: &Arc<T>) {
        let found = self.by_place.get(&(segment, start));
        if found.is_some_and(|span| Arc::ptr_eq(&span.content, content)) {
            self.take((segment, start));
        }
    }

    /// Takes out all of one owner's.
    pub fn remove_all_of(&mut self, owner: u64) -> Vec<Arc<T>> {
        let all = self.by_place.range(((owner, 0), 0)..((owner + 1, 0), 0));
        let keys: Vec<Key> = all.map(|(&key, _)| key).collect();
        keys.into_iter().filter_map(|key| self.take(key)).collect()
    }

    fn take(&mut self, key: Key) -> Option<Arc<T>> {
        let span = self.by_place.remove(&key)?;
        self.by_last_use.remove(&span.last_use.0);
        self.bytes -= span.range.len() as u64;
        Some(span.content)
    }
}
