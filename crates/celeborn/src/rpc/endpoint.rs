//! A control port: many requests at once, answered as they finish.

use std::fmt::Display;

use croupier_base::budget::{Account, Lease};
use croupier_net::{Buffer, Closed, Link, Options, Part};
use futures_util::FutureExt;
use tokio::time::Instant;

use super::EndpointMetrics;
use super::session::{Reply, Session, SessionLimits, malformed, misplaced};
use crate::protocol::control::{Content, Exception, Request, VERIFIER};
use crate::protocol::{Bare, Header};
use crate::security::{Caller, Received};

/// An application commits each of its shuffles on one connection.
const MAX_UNDER_WAY: usize = 128;
const MAX_HEADER_BYTES: usize = 1024;
/// A peer with this much to read gets no more until it has.
const MAX_UNREAD_BYTES: u64 = 64 << 10;
/// Reserved before a request is started, so that none starts while replies hold all memory.
const USUAL_REPLY_BYTES: usize = 1024;

pub(crate) type Answer = Result<Bare<'static>, Rejection>;

/// Why a request has no reply. The caller retries it only if it names a leader.
pub(crate) struct Rejection(pub Exception);

impl<E: Display> From<E> for Rejection {
    fn from(error: E) -> Self {
        let (message, leader) = (error.to_string(), None);
        Self(Exception { message, leader })
    }
}

/// The longest request that a port takes. Its input pool must be able to lend that much.
#[derive(Clone, Copy)]
pub(crate) struct FrameLimit {
    pub bytes: usize,
    /// What a refusal says of it.
    pub origin: &'static str,
}

/// Serves the endpoint of `metrics` until the connection ends or the server stops.
pub(crate) async fn serve<F: Future<Output = Answer> + Send>(
    link: &mut Link,
    caller: &Caller,
    options: &Options,
    metrics: &EndpointMetrics,
    frame_limit: FrameLimit,
    answer: impl Fn(Received<'static>) -> F + Sync,
) -> Result<(), Closed> {
    let endpoint = Endpoint {
        caller,
        metrics,
        requests: link.account(&options.input),
        replies: link.account(&options.replies),
    };
    let limits = SessionLimits {
        frame_bytes: frame_limit.bytes,
        frame_bytes_origin: frame_limit.origin,
        header_bytes: MAX_HEADER_BYTES,
        pending_replies: MAX_UNDER_WAY,
        unread_bytes: MAX_UNREAD_BYTES,
    };
    let mut session = Session::new(link, limits);
    let outcome = endpoint.take_requests(&mut session, &answer).await;
    // What was begun is finished, also for a peer that did not wait for the reply.
    if let Err(closed @ (Closed::Protocol(_) | Closed::ByPeer)) = &outcome {
        session.drain().await?;
        if matches!(closed, Closed::Protocol(_)) {
            session.link.finish().await;
        }
    }
    outcome
}

struct Endpoint<'a> {
    caller: &'a Caller,
    metrics: &'a EndpointMetrics,
    requests: Account,
    replies: Account,
}

/// What it takes to reply to a request.
struct ReplyContext {
    /// Absent for a one-way message.
    id: Option<i64>,
    is_plain: bool,
    reply: Lease,
    _request: Lease,
}

impl<'a> Endpoint<'a> {
    async fn take_requests<F: Future<Output = Answer> + Send + 'a>(
        &self,
        session: &mut Session<'a>,
        answer: &'a (impl Fn(Received<'static>) -> F + Sync),
    ) -> Result<(), Closed> {
        while let Some(len) = session.next_frame().await? {
            let arrived = Instant::now();
            let reply = self.replies.reserve(USUAL_REPLY_BYTES);
            let reply = session.pause_until(reply).await?;
            let (header, body) = Header::decode_frame(session.link.input()).map_err(malformed)?;
            let (id, routed) = match header {
                Header::RpcRequest { id } => (Some(id), self.route(body)),
                Header::OneWayMessage => (None, self.route(body)),
                Header::Heartbeat => (None, Ok(Routed::Heartbeat)),
                _ => return Err(misplaced()),
            };
            match (routed, id) {
                (Ok(Routed::Message { message, is_plain }), _) => {
                    // The copy takes the place of input that is given back next.
                    let mut _request = self.requests.empty_lease();
                    _request.settle(message.payload.len());
                    let context = ReplyContext {
                        id,
                        is_plain,
                        reply,
                        _request,
                    };
                    let received = Received::sent_by(self.caller, Request::sender(body), message);
                    let work = self.metrics.measure(arrived, move || answer(received));
                    let later = work.map(|answer| context.reply(answer));
                    session.reply_later(later.boxed());
                }
                (Ok(Routed::Heartbeat), _) => session.reply(Reply::heartbeat()),
                (Ok(Routed::Exists(exists)), Some(id)) => {
                    let body = Content::Boolean(exists).encode();
                    session.reply(Reply::Short(Header::RpcResponse { id }.frame(&body)));
                }
                (Err(Rejection(why)), Some(id)) => session.reply(Reply::failure(id, why.message)),
                (_, None) => {}
            }
            session.link.consume(len);
        }
        Ok(())
    }

    fn route(&self, body: &[u8]) -> Result<Routed, Rejection> {
        if Bare::decode(body).is_ok_and(|bare| bare.payload.len() + 8 == body.len()) {
            return Err("this port has authentication off, and takes no bare message".into());
        }
        let Request { endpoint, content } = Request::decode(body)?;
        let is_plain = matches!(content, Content::Plain(_));
        match content {
            Content::CheckExistence(name) if endpoint == VERIFIER => {
                Ok(Routed::Exists(name == self.metrics.name))
            }
            Content::Message(message) | Content::Plain(message)
                if endpoint == self.metrics.name =>
            {
                let message = message.into_owned();
                Ok(Routed::Message { message, is_plain })
            }
            _ => Err(format!("this port takes only messages for {}", self.metrics.name).into()),
        }
    }
}

enum Routed {
    Heartbeat,
    Exists(bool),
    Message {
        message: Bare<'static>,
        is_plain: bool,
    },
}

impl ReplyContext {
    fn reply(mut self, answer: Answer) -> Reply {
        let content = match answer {
            Ok(reply) if self.is_plain => Content::Plain(reply),
            Ok(reply) => Content::Message(reply),
            Err(Rejection(exception)) => {
                tracing::debug!("rejected a request: {}", exception.message);
                Content::Failure(exception)
            }
        };
        let Some(id) = self.id else {
            return Reply::Parts(Vec::new());
        };
        // An offer can be 80 MB, so no more than two copies exist at once.
        let body = content.encode();
        drop(content);
        let frame = Header::RpcResponse { id }.frame(&body);
        self.reply.settle(frame.capacity());
        Reply::Parts(vec![Part::Bytes(Buffer::new(frame, self.reply))])
    }
}
