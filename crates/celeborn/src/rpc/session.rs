//! A connection to any port: frames come in one at a time, replies go out when they are ready.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use croupier_base::metrics::Timer;
use croupier_net::{Closed, Link, Part};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::time::Instant;

use super::transfers::Transfers;
use crate::protocol::{DecodeError, Header, Prefix};

/// The types of frame whose header starts with a request id.
const REQUEST_FRAMES: [u8; 3] = [3, 11, 12];

pub(crate) enum Reply {
    /// A frame of at most a few hundred bytes.
    Short(Vec<u8>),
    Parts(Vec<Part>),
    /// One whose work is done, and that is held back on purpose. It has paid for its memory.
    Held(BoxFuture<'static, Reply>),
    /// Parts whose way into the socket is timed.
    Chunk(Vec<Part>),
    /// In this order.
    Several(Vec<Reply>),
    /// Work that begins once what comes before it is queued. It has paid for its memory.
    Later(BoxFuture<'static, Reply>),
}

impl Reply {
    pub fn heartbeat() -> Self {
        Self::Short(Header::Heartbeat.frame(&[]))
    }

    pub fn failure(id: i64, error: impl std::fmt::Display) -> Self {
        let error = &error.to_string();
        Self::Short(Header::RpcFailure { id, error }.frame(&[]))
    }
}

/// What a port takes.
#[derive(Clone, Copy)]
pub(crate) struct SessionLimits {
    /// A longer request is skipped and answered with a failure.
    pub frame_bytes: usize,
    /// What the failure says of that limit's origin.
    pub frame_bytes_origin: &'static str,
    /// A longer header shows that the peer speaks another protocol.
    pub header_bytes: usize,
    /// No frame is taken while this many replies are being worked on.
    pub pending_replies: usize,
    /// No work goes on while the peer has this much to read.
    pub unread_bytes: u64,
}

impl SessionLimits {
    /// For a port whose requests pay for their replies in advance, so that the budget bounds them.
    pub fn prepaid(frame_bytes: usize) -> Self {
        Self {
            frame_bytes,
            frame_bytes_origin: "which follows from croupier.memory.limit",
            header_bytes: usize::MAX,
            pending_replies: usize::MAX,
            unread_bytes: u64::MAX,
        }
    }
}

pub(crate) struct Session<'a> {
    pub link: &'a mut Link,
    /// Each has paid for its memory.
    pending: FuturesUnordered<BoxFuture<'a, Reply>>,
    held: FuturesUnordered<BoxFuture<'static, Reply>>,
    limits: SessionLimits,
    /// What is still to come of a frame that was refused.
    unwanted: usize,
    stops_at_header: bool,
    transfers: Option<Transfers<'a>>,
}

impl<'a> Session<'a> {
    pub fn new(link: &'a mut Link, limits: SessionLimits) -> Self {
        link.admit();
        Self {
            link,
            pending: FuturesUnordered::new(),
            held: FuturesUnordered::new(),
            limits,
            unwanted: 0,
            stops_at_header: false,
            transfers: None,
        }
    }

    /// Has `timer` record how long each [`Reply::Chunk`] takes to enter the socket.
    pub fn time_chunks(&mut self, timer: &'a Timer) {
        self.transfers = Some(Transfers::new(timer));
    }

    pub fn reply(&mut self, reply: Reply) {
        let (before, is_chunk) = (
            self.link.outbox().queued(),
            matches!(reply, Reply::Chunk(_)),
        );
        match reply {
            Reply::Several(all) => return all.into_iter().for_each(|one| self.reply(one)),
            Reply::Later(reply) => self.pending.push(reply),
            Reply::Held(reply) => self.held.push(reply),
            Reply::Short(frame) => self.link.send_bytes(frame),
            Reply::Parts(parts) | Reply::Chunk(parts) => {
                (parts.into_iter()).for_each(|part| self.link.outbox().push(part))
            }
        }
        if let Some(transfers) = &mut self.transfers {
            let bytes = self.link.outbox().queued() - before;
            transfers.note_queued(bytes, is_chunk, Instant::now());
        }
    }

    pub fn reply_later(&mut self, reply: BoxFuture<'a, Reply>) {
        self.pending.push(reply);
    }

    /// Waits until the input starts with a whole frame, and returns its length. `None` means that
    /// the server is stopping and everything has been answered.
    pub async fn next_frame(&mut self) -> Result<Option<usize>, Closed> {
        self.next(false, |_| ()).await
    }

    /// As [`next_frame`](Self::next_frame), but stops after the header of a frame that the input
    /// pool could not do without for long. It shows the link to `before_sleep` whenever it waits.
    pub async fn next_frame_or_header(
        &mut self,
        before_sleep: impl Fn(&Link),
    ) -> Result<Option<usize>, Closed> {
        self.next(true, before_sleep).await
    }

    async fn next(
        &mut self,
        stops_at_header: bool,
        before_sleep: impl Fn(&Link),
    ) -> Result<Option<usize>, Closed> {
        self.stops_at_header = stops_at_header;
        tokio::task::coop::consume_budget().await;
        if self.takes_frames()
            && let Ok(len) = self.whole_frame()?
        {
            return Ok(Some(len));
        }
        let next = poll_fn(|cx| {
            let next = self.poll_next_frame(cx);
            (self.link).report(!self.pending.is_empty() || !self.held.is_empty());
            if next.is_pending() {
                before_sleep(self.link);
            }
            next
        });
        let next = next.await?;
        if next.is_none() {
            self.link.finish().await;
        }
        Ok(next)
    }

    /// Has the next `len` bytes of input thrown away.
    pub fn skip(&mut self, len: usize) {
        self.unwanted += len;
    }

    /// Waits until the input has `len` bytes of a frame that is taken in pieces.
    pub async fn next_bytes(&mut self, len: usize) -> Result<(), Closed> {
        poll_fn(|cx| {
            let _ = self.poll_replies(cx)?;
            let filled = loop {
                self.discard_unwanted();
                let wanted = if self.unwanted > 0 { 1 } else { len };
                let filled = self.link.poll_fill(cx, wanted)?;
                if filled.is_pending() || self.unwanted == 0 {
                    break filled.map(Ok);
                }
            };
            self.link.report(false);
            filled
        })
        .await
    }

    /// Reads nothing until `event`, but goes on answering.
    pub async fn pause_until<T>(&mut self, event: impl Future<Output = T>) -> Result<T, Closed> {
        let mut event = pin!(event);
        let mut has_rested = false;
        poll_fn(|cx| {
            if let Poll::Ready(value) = event.as_mut().poll(cx) {
                return Poll::Ready(Ok(value));
            }
            // Resting moves the unread input, which is not worth it for an event that is due.
            if !std::mem::replace(&mut has_rested, true) {
                self.link.rest();
            }
            let _ = self.poll_replies(cx)?;
            self.link.report(true);
            Poll::Pending
        })
        .await
    }

    /// Reads no more, and answers what it has taken, except for replies that are held.
    pub async fn drain(&mut self) -> Result<(), Closed> {
        poll_fn(|cx| {
            let answered = self.poll_replies(cx);
            self.link.report(!self.pending.is_empty());
            answered
        })
        .await
    }

    fn takes_frames(&mut self) -> bool {
        self.link.outbox().has_room()
            && self.pending.len() < self.limits.pending_replies
            && self.takes_replies()
    }

    fn takes_replies(&mut self) -> bool {
        self.link.outbox().queued() < self.limits.unread_bytes
    }

    fn poll_next_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<usize>, Closed>> {
        let is_stopping = self.link.is_stopping(cx);
        loop {
            let is_answered = self.poll_replies(cx)?.is_ready() && self.held.is_empty();
            if !self.takes_frames() {
                return Poll::Pending;
            }
            let queued = self.link.outbox().queued();
            let wanted = match self.whole_frame()? {
                Ok(len) => return Poll::Ready(Ok(Some(len))),
                Err(wanted) => wanted,
            };
            // A refusal or a cipher may have queued something.
            if self.link.poll_fill(cx, wanted)?.is_pending()
                && self.link.outbox().queued() == queued
            {
                let is_over = is_stopping && is_answered && self.link.input().is_empty();
                return if is_over {
                    Poll::Ready(Ok(None))
                } else {
                    Poll::Pending
                };
            }
        }
    }

    /// Ready once every request so far has its answer in the socket, or held.
    fn poll_replies(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Closed>> {
        loop {
            while self.takes_replies()
                && let Poll::Ready(Some(reply)) = self.pending.poll_next_unpin(cx)
            {
                self.reply(reply);
            }
            while let Poll::Ready(Some(reply)) = self.held.poll_next_unpin(cx) {
                self.reply(reply);
            }
            let was_held_back = !self.takes_replies();
            let flushed = self.link.poll_flush(cx)?;
            if let Some(transfers) = &mut self.transfers {
                transfers.note_unsent(self.link.outbox().queued(), Instant::now());
            }
            if !(was_held_back && self.takes_replies()) {
                ready!(flushed);
                break;
            }
        }
        if self.pending.is_empty() {
            Poll::Ready(Ok(()))
        } else {
            Poll::Pending
        }
    }

    fn discard_unwanted(&mut self) {
        let skipped = self.unwanted.min(self.link.input().len());
        self.link.consume(skipped);
        self.unwanted -= skipped;
    }

    /// The length of the first frame if enough of it is there, else how much input to wait for.
    fn whole_frame(&mut self) -> Result<Result<usize, usize>, Closed> {
        loop {
            self.discard_unwanted();
            let input = self.link.input();
            if self.unwanted > 0 {
                return Ok(Err(1));
            } else if input.len() < Prefix::LEN {
                return Ok(Err(Prefix::LEN));
            }
            let prefix = Prefix::decode(input).map_err(malformed)?;
            if prefix.header_len > self.limits.header_bytes {
                let problem = "not a request for this port; do both ends agree on TLS?";
                return Err(Closed::Protocol(problem.to_owned()));
            }
            let (len, limit) = (prefix.frame_len(), self.limits.frame_bytes);
            if len <= limit {
                let arrived = input.len();
                let stops = self.stops_at_header && arrived < len && !self.link.try_speculate(len);
                let wanted = if stops { prefix.body_start() } else { len };
                return Ok(if wanted <= arrived {
                    Ok(len)
                } else {
                    Err(wanted)
                });
            }
            let origin = self.limits.frame_bytes_origin;
            let problem =
                format!("a frame of {len} bytes is over this port's limit of {limit}, {origin}");
            if !REQUEST_FRAMES.contains(&prefix.kind) {
                return Err(Closed::Protocol(problem));
            }
            let Some(id) = input[Prefix::LEN..].first_chunk() else {
                return Ok(Err(Prefix::LEN + size_of::<i64>()));
            };
            self.reply(Reply::failure(i64::from_be_bytes(*id), problem));
            self.unwanted = len;
        }
    }
}

pub(crate) fn malformed(error: DecodeError) -> Closed {
    Closed::Protocol(error.to_string())
}

pub(crate) fn misplaced() -> Closed {
    Closed::Protocol("a frame of a type that this port does not take".to_owned())
}
