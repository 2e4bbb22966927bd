//! What a connection knows about each chunk of its open streams.
//!
//! Chunks queue by linking to each other, in memory that their stream paid for when it was opened.
//! So a request for a chunk never needs memory, and never holds up the requests behind it.

use croupier_base::budget::Lease;
use foldhash::HashMap;

use crate::Stream;
use crate::requests::{BYTES_PER_CHUNK, BYTES_PER_STREAM};
use crate::streams::Source;

/// Different causes of failure that one stream keeps.
const MAX_CAUSES: usize = 8;
const FURTHER_CAUSE: &str = "java.io.IOException: one of many failures of this request";

/// A chunk's state up to this value is how often its files changed under it.
const MAX_CHANGES: u8 = 6;
const ANSWERED: u8 = 16;
/// And upward, for each cause.
const FAILED: u8 = 17;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C, packed(4))]
pub(super) struct Chunk {
    pub(super) stream_id: i64,
    pub(super) index: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C, packed)]
struct Slot {
    /// The chunk behind this one in its queue.
    next: Chunk,
    state: u8,
}

const _: () = assert!(size_of::<Slot>() == BYTES_PER_CHUNK);
const _: () = assert!(size_of::<OpenStream>() <= BYTES_PER_STREAM);

/// A chunk is in at most one queue.
#[derive(Clone, Copy, Default)]
pub(super) struct Queue {
    first: Chunk,
    last: Chunk,
    len: usize,
}

/// Lets chunks through one at a time.
#[derive(Clone, Copy, Default)]
pub(super) struct Sequencer {
    pub(super) current: Option<Chunk>,
    pub(super) waiting: Queue,
}

pub(super) struct OpenStream {
    pub(super) stream: Stream,
    /// The next chunk that may be asked for.
    pub(super) requested: u32,
    /// Every chunk below it has had its reply.
    answered: u32,
    slots: Box<[Slot]>,
    /// Few streams ever fail.
    failures: Option<Box<Failures>>,
    /// Merged chunks go out in order: after a failure the client fetches the originals of all
    /// later ones, and would read twice what it had already.
    pub(super) sequencer: Option<Sequencer>,
    pub(super) is_changed: bool,
}

struct Failures {
    causes: Vec<String>,
    lease: Lease,
}

impl OpenStream {
    pub(super) fn new(stream: Stream) -> Self {
        let len = stream.0.blocks.len();
        Self {
            sequencer: matches!(stream.0.source, Source::Merged(..)).then(Sequencer::default),
            stream,
            requested: 0,
            answered: 0,
            slots: vec![Slot::default(); len].into(),
            failures: None,
            is_changed: false,
        }
    }

    pub(super) fn len(&self) -> u32 {
        self.slots.len() as u32
    }

    /// For what serving it takes besides.
    pub(super) fn empty_lease(&self) -> Lease {
        self.stream.0.lease.account().empty_lease()
    }

    pub(super) fn mark_answered(&mut self, index: u32) {
        self.slots[index as usize].state = ANSWERED;
    }

    /// Says whether the cause is new to this stream.
    pub(super) fn mark_failed(&mut self, index: u32, cause: String) -> bool {
        let account = self.stream.0.lease.account();
        let Failures { causes, lease } = &mut **self.failures.get_or_insert_with(|| {
            let (causes, mut lease) = (Vec::with_capacity(MAX_CAUSES), account.empty_lease());
            lease.settle(size_of::<Failures>() + MAX_CAUSES * size_of::<String>());
            Box::new(Failures { causes, lease })
        });
        let known = causes.iter().position(|known| *known == cause);
        self.slots[index as usize].state = FAILED + known.unwrap_or(causes.len()) as u8;
        let is_new = known.is_none() && causes.len() < MAX_CAUSES;
        if is_new {
            lease.settle(lease.bytes() + cause.capacity());
            causes.push(cause);
        }
        is_new
    }

    /// Says whether the chunk may be tried again.
    pub(super) fn mark_changed(&mut self, index: u32) -> bool {
        self.slots[index as usize].state += 1;
        self.slots[index as usize].state <= MAX_CHANGES
    }

    /// Why a chunk failed, until that is answered.
    pub(super) fn failure(&self, index: u32) -> Option<&str> {
        let cause = self.slots.get(index as usize)?.state.checked_sub(FAILED)?;
        let known = self.failures.as_ref()?.causes.get(usize::from(cause));
        Some(known.map_or(FURTHER_CAUSE, String::as_str))
    }

    /// `None` once the stream is served.
    pub(super) fn first_unanswered(&mut self) -> Option<u32> {
        while self.slots.get(self.answered as usize)?.state == ANSWERED {
            self.answered += 1;
        }
        Some(self.answered)
    }
}

/// A stream stays here until all its chunks are answered, so every queued chunk has its stream.
#[derive(Default)]
pub(super) struct Streams(pub(super) HashMap<i64, Box<OpenStream>>);

impl Streams {
    pub(super) fn of(&mut self, chunk: Chunk) -> &mut OpenStream {
        self.0
            .get_mut(&{ chunk.stream_id })
            .expect("an unanswered chunk keeps its stream")
    }

    fn slot(&mut self, chunk: Chunk) -> &mut Slot {
        &mut self.of(chunk).slots[chunk.index as usize]
    }
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn first(&self) -> Option<Chunk> {
        (self.len > 0).then_some(self.first)
    }

    pub(super) fn push_back(&mut self, streams: &mut Streams, chunk: Chunk) {
        match self.len {
            0 => self.first = chunk,
            _ => streams.slot(self.last).next = chunk,
        }
        self.last = chunk;
        self.len += 1;
    }

    pub(super) fn push_front(&mut self, streams: &mut Streams, chunk: Chunk) {
        match self.len {
            0 => self.last = chunk,
            _ => streams.slot(chunk).next = self.first,
        }
        self.first = chunk;
        self.len += 1;
    }

    pub(super) fn pop(&mut self, streams: &mut Streams) -> Option<Chunk> {
        let first = self.first()?;
        self.first = streams.slot(first).next;
        self.len -= 1;
        Some(first)
    }
}

impl Sequencer {
    /// Says whether the chunk may go on now; if not, it waits.
    pub(super) fn enter(&mut self, streams: &mut Streams, chunk: Chunk) -> bool {
        match self.current {
            Some(_) => self.waiting.push_back(streams, chunk),
            None => self.current = Some(chunk),
        }
        self.current == Some(chunk)
    }

    /// The chunk that may go on now that this one is answered.
    pub(super) fn leave(&mut self, streams: &mut Streams, chunk: Chunk) -> Option<Chunk> {
        if self.current != Some(chunk) {
            return None;
        }
        self.current = self.waiting.pop(streams);
        self.current
    }
}
