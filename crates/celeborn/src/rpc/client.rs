//! The calling side of a connection: frames go out in order, and each reply finds its waiter.

use std::collections::VecDeque;
use std::task::{Context, Poll, ready};

use croupier_base::host::HashMap;
use croupier_net::{Closed, Link, Part};
use tokio::time::Instant;

use crate::protocol::{DecodeError, Header, Prefix, Slice};

/// The rest waits where it can still be dropped when its waiter gives up.
const OUTBOX_BYTES: u64 = 256 << 10;

/// What a reply repeats of its request.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    Rpc(i64),
    Chunk(Slice),
}

/// A request on its way.
pub(crate) struct Call<W> {
    pub frame: Vec<Part>,
    /// Absent if the request has no reply.
    pub waiter: Option<(Key, W)>,
}

/// A reply, still in the connection's input.
pub(crate) struct Response<'a, W> {
    /// Absent if nobody waits for it, or not any more.
    pub waiter: Option<W>,
    /// When its first bytes arrived.
    pub began: Instant,
    /// The body, or the text of a failure.
    pub outcome: Result<&'a [u8], &'a str>,
}

/// The calls under way to one peer. Whoever queues them bounds their number.
pub(crate) struct Client<W> {
    unsent: VecDeque<Call<W>>,
    unanswered: HashMap<Key, W>,
    largest_reply: usize,
    reply_began: Option<Instant>,
}

impl<W> Client<W> {
    pub fn new(largest_reply: usize) -> Self {
        Self {
            unsent: VecDeque::new(),
            unanswered: HashMap::default(),
            largest_reply,
            reply_began: None,
        }
    }

    pub fn queue(&mut self, call: Call<W>) {
        self.unsent.push_back(call);
    }

    /// Waits for the reply to a request that is in the link's outbox already.
    pub fn expect(&mut self, key: Key, waiter: W) {
        self.unanswered.insert(key, waiter);
    }

    pub fn unsent(&self) -> usize {
        self.unsent.len()
    }

    pub fn is_idle(&self) -> bool {
        self.unsent.is_empty() && self.unanswered.is_empty()
    }

    /// Forgets the calls whose waiters have given up.
    pub fn retain(&mut self, still_waits: impl Fn(&W) -> bool) {
        (self.unsent).retain(|call| call.waiter.as_ref().is_none_or(|(_, it)| still_waits(it)));
        self.unanswered.retain(|_, waiter| still_waits(waiter));
    }

    /// Gives up every call, for a connection that has ended.
    pub fn abandon(&mut self) -> impl Iterator<Item = W> {
        self.reply_began = None;
        let unsent = self.unsent.drain(..).filter_map(|call| call.waiter);
        (unsent.chain(self.unanswered.drain())).map(|(_, waiter)| waiter)
    }

    /// Ready once the socket has taken every request.
    pub fn poll_send(&mut self, cx: &mut Context<'_>, link: &mut Link) -> Poll<Result<(), Closed>> {
        loop {
            while link.outbox().queued() < OUTBOX_BYTES
                && let Some(call) = self.unsent.pop_front()
            {
                (call.frame.into_iter()).for_each(|part| link.outbox().push(part));
                self.unanswered.extend(call.waiter);
            }
            ready!(link.poll_flush(cx))?;
            if self.unsent.is_empty() {
                return Poll::Ready(Ok(()));
            }
        }
    }

    /// Hands the next reply to `take`. Heartbeats are answered on the way, so send afterwards.
    pub fn poll_response<T>(
        &mut self,
        cx: &mut Context<'_>,
        link: &mut Link,
        take: impl FnOnce(Response<'_, W>) -> T,
    ) -> Poll<Result<T, Closed>> {
        loop {
            ready!(link.poll_fill(cx, Prefix::LEN))?;
            let began = *self.reply_began.get_or_insert_with(Instant::now);
            let len = Prefix::decode(link.input()).map_err(malformed)?.frame_len();
            if len > self.largest_reply {
                let limit = self.largest_reply;
                let problem = format!("a reply exceeds {limit} bytes; do both ends agree on TLS?");
                return Poll::Ready(Err(Closed::Protocol(problem)));
            }
            ready!(link.poll_fill(cx, len))?;
            self.reply_began = None;
            let (key, outcome) = match Header::decode_frame(link.input()).map_err(malformed)? {
                (Header::RpcResponse { id }, body) => (Key::Rpc(id), Ok(body)),
                (Header::RpcFailure { id, error }, _) => (Key::Rpc(id), Err(error)),
                (Header::ChunkFetchSuccess(slice), body) => (Key::Chunk(slice), Ok(body)),
                (Header::ChunkFetchFailure(slice, error), _) => (Key::Chunk(slice), Err(error)),
                (Header::Heartbeat, _) => {
                    link.consume(len);
                    if link.outbox().has_room() {
                        link.send_bytes(Header::Heartbeat.frame(&[]));
                    }
                    continue;
                }
                _ => return Poll::Ready(Err(malformed(DecodeError::Invalid("type of frame")))),
            };
            let taken = take(Response {
                waiter: self.unanswered.remove(&key),
                began,
                outcome,
            });
            link.consume(len);
            return Poll::Ready(Ok(taken));
        }
    }
}

fn malformed(error: DecodeError) -> Closed {
    Closed::Protocol(format!("bad reply: {error}"))
}
