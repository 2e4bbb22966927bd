//! Replies on their way out, in order.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::ops::Deref;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use croupier_base::budget::{Account, Lease};

use crate::layers::Layers;
use crate::system::Socket;
use crate::{Closed, Sink, Source, Step};

/// Short replies that a peer may leave unread before its requests stop being read.
const SHORT_REPLY_BYTES: usize = 64 << 10;
/// Sent before the thread's other connections get a turn. It caps each call too, since a socket
/// can take several MiB at once. From the page cache it takes no longer than a cipher's batch.
const TURN_BYTES: usize = 1 << 20;
const MAX_SLICES: usize = 32;
/// The most that the kernel handles as one packet.
const PACKET_BYTES: usize = 64 << 10;

/// Bytes with the memory they were granted.
pub struct Buffer {
    bytes: Content,
    lease: Lease,
}

enum Content {
    Own(Vec<u8>),
    Shared(Bytes),
    /// More may be added.
    ShortReplies(Vec<u8>),
}

impl Buffer {
    /// The lease is returned when the bytes are out.
    pub fn new(bytes: Vec<u8>, lease: Lease) -> Self {
        let bytes = Content::Own(bytes);
        Self { bytes, lease }
    }

    /// As [`new`](Self::new), for bytes that others hold too.
    pub fn shared(bytes: Bytes, lease: Lease) -> Self {
        let bytes = Content::Shared(bytes);
        Self { bytes, lease }
    }
}

impl Content {
    fn seal(self, layers: &mut Layers) -> Result<Self, Closed> {
        Ok(Self::Own(match self {
            Self::Own(bytes) | Self::ShortReplies(bytes) => layers.seal(bytes.into())?,
            Self::Shared(bytes) => layers.seal(bytes[..].into())?,
        }))
    }
}

impl Deref for Content {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Own(bytes) | Self::ShortReplies(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }
}

/// A piece of a reply.
#[allow(missing_docs, reason = "the types say it")]
pub enum Part {
    Bytes(Buffer),
    Source(Box<dyn Source>),
}

impl Part {
    fn len(&self) -> u64 {
        match self {
            Self::Bytes(buffer) => buffer.bytes.len() as u64,
            Self::Source(source) => source.remaining(),
        }
    }

    /// Whether it has bytes that can be sent without waiting.
    fn is_ready(&self) -> bool {
        match self {
            Self::Bytes(buffer) => !buffer.bytes.is_empty(),
            Self::Source(source) => source.is_ready(),
        }
    }
}

/// What a flush ended on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Obstacle {
    None,
    Peer,
    Disk,
}

/// The queue of a connection's replies.
pub struct Outbox {
    /// Ready for the socket, and ahead of all `parts`.
    wire: VecDeque<Buffer>,
    sent_of_first: usize,
    parts: VecDeque<Part>,
    queued: u64,
    short_replies: Account,
    pub(crate) obstacle: Obstacle,
    pub(crate) has_sent: bool,
    /// Bytes sent since the link last counted them.
    pub(crate) uncounted: u64,
}

impl Outbox {
    pub(crate) fn new(short_replies: Account) -> Self {
        Self {
            wire: VecDeque::new(),
            sent_of_first: 0,
            parts: VecDeque::new(),
            queued: 0,
            short_replies,
            obstacle: Obstacle::None,
            has_sent: false,
            uncounted: 0,
        }
    }

    /// Bytes that the socket has not taken yet, in memory or in files.
    pub fn queued(&self) -> u64 {
        self.queued
    }

    /// Queues a part.
    pub fn push(&mut self, part: Part) {
        self.queued += part.len();
        self.parts.push_back(part);
    }

    /// Whether a short reply may be added. If not, flushing will change that.
    pub fn has_room(&self) -> bool {
        let held = self.short_replies.held();
        held == 0 || (held < SHORT_REPLY_BYTES && self.short_replies.pool().spare() > 0)
    }

    /// Queues a reply of at most a few hundred bytes, which is charged after the fact.
    pub fn push_short(&mut self, encode: impl FnOnce(&mut Vec<u8>)) {
        let takes_more = |last: &Part| matches!(last, Part::Bytes(last) if matches!(last.bytes, Content::ShortReplies(_)));
        if !self.parts.back().is_some_and(takes_more) {
            self.push(Part::Bytes(Buffer {
                bytes: Content::ShortReplies(Vec::with_capacity(64)),
                lease: self.short_replies.empty_lease(),
            }));
        }
        if let Some(Part::Bytes(last)) = self.parts.back_mut()
            && let Content::ShortReplies(bytes) = &mut last.bytes
        {
            let before = bytes.len();
            encode(bytes);
            self.queued += (bytes.len() - before) as u64;
            last.lease.settle(bytes.capacity() + size_of::<Part>());
        }
    }

    /// Queues bytes that a layer has sealed already.
    pub(crate) fn push_sealed(&mut self, bytes: Vec<u8>) -> Result<(), Closed> {
        if self.short_replies.held() > 4 * SHORT_REPLY_BYTES {
            return Err(Closed::Protocol(
                "the peer does not read its handshake".to_owned(),
            ));
        }
        let mut lease = self.short_replies.empty_lease();
        lease.settle(bytes.capacity() + size_of::<Buffer>());
        self.queued += bytes.len() as u64;
        self.wire.push_back(Buffer::new(bytes, lease));
        Ok(())
    }

    /// Readies the first part for the socket if it is in memory, and says whether it was.
    pub(crate) fn seal_next(&mut self, layers: &mut Layers) -> Result<bool, Closed> {
        let in_memory = |part: &mut Part| matches!(part, Part::Bytes(_));
        let Some(Part::Bytes(mut buffer)) = self.parts.pop_front_if(in_memory) else {
            return Ok(false);
        };
        self.queued -= buffer.bytes.len() as u64;
        if !layers.is_empty() {
            buffer.bytes = buffer.bytes.seal(layers)?;
        }
        self.queued += buffer.bytes.len() as u64;
        if !buffer.bytes.is_empty() {
            self.wire.push_back(buffer);
        }
        Ok(true)
    }

    pub(crate) fn poll_flush(
        &mut self,
        cx: &mut Context<'_>,
        socket: &Socket,
        layers: &mut Layers,
    ) -> Poll<Result<(), Closed>> {
        // Encrypting is slower than sending, so there a turn is one batch.
        let mut turn = layers.batch_bytes().unwrap_or(TURN_BYTES);
        while !(self.wire.is_empty() && self.parts.is_empty()) {
            if turn == 0 {
                self.obstacle = Obstacle::None;
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            self.obstacle = Obstacle::Peer;
            ready!(socket.poll_write_ready(cx))?;
            self.obstacle = Obstacle::Disk;
            let sent = ready!(self.poll_send(cx, socket, layers))?;
            self.queued -= sent as u64;
            self.has_sent |= sent > 0;
            self.uncounted += sent as u64;
            turn = turn.saturating_sub(sent);
        }
        self.obstacle = Obstacle::None;
        self.parts.shrink_to(8);
        Poll::Ready(Ok(()))
    }

    /// Takes one step, and returns the bytes that the socket took in it.
    fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        socket: &Socket,
        layers: &mut Layers,
    ) -> Poll<Result<usize, Closed>> {
        // What is sealed goes first: it may be the alert of a cipher that can seal no more.
        if layers.is_empty() || self.wire.is_empty() {
            while self.wire_has_room(layers) && self.seal_next(layers)? {}
        }
        if !self.wire.is_empty() {
            return Poll::Ready(Ok(self.send_wire(socket)?));
        }
        let sink = sink(socket, self.parts.get(1).is_some_and(Part::is_ready));
        let Some(Part::Source(source)) = self.parts.front_mut() else {
            return Poll::Ready(Ok(0));
        };
        let step = ready!(source.poll_step(cx, sink))?;
        self.parts.pop_front_if(|part| part.len() == 0);
        Poll::Ready(Ok(match step {
            Step::Sent(sent) => sent,
            Step::Loaded(window) => {
                self.parts.push_front(Part::Bytes(window));
                0
            }
        }))
    }

    /// Short parts share a write. A cipher gets little more than a batch ahead of the socket, so that
    /// what it has sealed is still in the processor's cache when the kernel copies it.
    fn wire_has_room(&self, layers: &Layers) -> bool {
        let next = self.parts.front().map_or(0, Part::len);
        let fits = |batch| self.wire_bytes() as u64 + next <= (batch + batch / 8) as u64;
        self.wire.is_empty()
            || (self.wire.len() < MAX_SLICES && layers.batch_bytes().is_none_or(fits))
    }

    fn wire_bytes(&self) -> usize {
        self.wire.iter().map(|buffer| buffer.bytes.len()).sum()
    }

    fn send_wire(&mut self, socket: &Socket) -> io::Result<usize> {
        if let Some(Part::Source(next)) = self.parts.front_mut() {
            next.read_ahead();
        }
        let more_follows = match self.parts.front() {
            // A short write may be a TLS handshake, whose answer the next part has to wait for.
            Some(next @ Part::Bytes(_)) => next.is_ready() && self.wire_bytes() >= PACKET_BYTES,
            next => next.is_some_and(Part::is_ready),
        };
        let sink = sink(socket, more_follows);
        let mut slices = [IoSlice::new(&[]); MAX_SLICES];
        let count = self.wire.len().min(MAX_SLICES);
        for (slice, buffer) in slices.iter_mut().zip(&self.wire) {
            *slice = IoSlice::new(&buffer.bytes);
        }
        slices[0].advance(self.sent_of_first);
        let slices = &slices[..count];
        let sent =
            sink.write(|socket| croupier_sys::send_vectored(socket, slices, sink.more_follows))?;
        self.sent_of_first += sent;
        while let Some(done) = self
            .wire
            .pop_front_if(|first| first.bytes.len() <= self.sent_of_first)
        {
            self.sent_of_first -= done.bytes.len();
        }
        Ok(sent)
    }
}

fn sink(socket: &Socket, more_follows: bool) -> Sink<'_> {
    Sink {
        socket,
        most: TURN_BYTES,
        more_follows,
    }
}

#[cfg(all(test, not(feature = "simulation")))]
mod tests;
