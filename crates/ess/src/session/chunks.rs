//! What a connection knows about each chunk of its open streams.
//!
//! Chunks queue by linking to each other, in memory that their stream paid for when it was opened.
//! So a request for a chunk never needs memory, and never holds up the requests behind it.

use croupier_base::budget::Lease;
use foldhash::HashMap;

use crate::Stream;
use crate::requests::BYTES_PER_CHUNK;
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

const _: () = assert!(size_of::<Chunk>() + size_of::<u8>() == BYTES_PER_CHUNK);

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
    states: Box<[u8]>,
    next: Box<[Chunk]>,
    causes: Vec<String>,
    causes_lease: Lease,
    /// Merged chunks go out in order: after a failure the client fetches the originals of all
    /// later ones, and would read twice what it had already.
    pub(super) sequencer: Option<Sequencer>,
    pub(super) is_changed: bool,
}

impl OpenStream {
    pub(super) fn new(stream: Stream) -> Self {
        let len = stream.0.blocks.len();
        Self {
            sequencer: matches!(stream.0.source, Source::Merged(..)).then(Sequencer::default),
            causes_lease: stream.0.lease.account().empty_lease(),
            stream,
            requested: 0,
            answered: 0,
            states: vec![0; len].into(),
            next: vec![Chunk::default(); len].into(),
            causes: Vec::new(),
            is_changed: false,
        }
    }

    pub(super) fn len(&self) -> u32 {
        self.states.len() as u32
    }

    /// For what serving it takes besides.
    pub(super) fn empty_lease(&self) -> Lease {
        self.causes_lease.account().empty_lease()
    }

    pub(super) fn mark_answered(&mut self, index: u32) {
        self.states[index as usize] = ANSWERED;
    }

    /// Says whether the cause is new to this stream.
    pub(super) fn mark_failed(&mut self, index: u32, cause: String) -> bool {
        let known = self.causes.iter().position(|known| *known == cause);
        self.states[index as usize] = FAILED + known.unwrap_or(self.causes.len()) as u8;
        let is_new = known.is_none() && self.causes.len() < MAX_CAUSES;
        if is_new {
            self.causes_lease
                .settle(self.causes_lease.bytes() + cause.capacity());
            self.causes.push(cause);
        }
        is_new
    }

    /// Says whether the chunk may be tried again.
    pub(super) fn mark_changed(&mut self, index: u32) -> bool {
        self.states[index as usize] += 1;
        self.states[index as usize] <= MAX_CHANGES
    }

    /// Why a chunk failed, until that is answered.
    pub(super) fn failure(&self, index: u32) -> Option<&str> {
        let cause = self.states.get(index as usize)?.checked_sub(FAILED)?;
        Some(
            self.causes
                .get(usize::from(cause))
                .map_or(FURTHER_CAUSE, String::as_str),
        )
    }

    /// `None` once the stream is served.
    pub(super) fn first_unanswered(&mut self) -> Option<u32> {
        while *self.states.get(self.answered as usize)? == ANSWERED {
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

    fn next_of(&mut self, chunk: Chunk) -> &mut Chunk {
        &mut self.of(chunk).next[chunk.index as usize]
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
            _ => *streams.next_of(self.last) = chunk,
        }
        self.last = chunk;
        self.len += 1;
    }

    pub(super) fn push_front(&mut self, streams: &mut Streams, chunk: Chunk) {
        match self.len {
            0 => self.last = chunk,
            _ => *streams.next_of(chunk) = self.first,
        }
        self.first = chunk;
        self.len += 1;
    }

    pub(super) fn pop(&mut self, streams: &mut Streams) -> Option<Chunk> {
        let first = self.first()?;
        self.first = *streams.next_of(first);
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
