//! One connection with any number of requests under way.

use std::future::poll_fn;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use croupier_base::budget::{Account, Pool};
use croupier_net::{Buffer, Closed, Link, Options, Part};
use tokio::sync::{mpsc, oneshot};

use super::Error;
use crate::protocol::control::{Content, Request};
use crate::protocol::{Bare, DecodeError, Header, Mode, Slice, Typed, pb};
use crate::rpc::client::{Call, Client, Key, Response};

const QUEUED_FRAMES: usize = 64;
/// As much as a frame can announce.
const LARGEST_REPLY: usize = i32::MAX as usize;

/// What callers have under way bounds the memory, so the pools never make a connection wait.
static OPTIONS: LazyLock<Options> = LazyLock::new(|| Options {
    threads: 0,
    max_connections: 0,
    idle_timeout: Duration::ZERO,
    stall_timeout: Duration::ZERO,
    receive_buffer: None,
    send_buffer: None,
    keep_alive: false,
    input: Pool::new(1 << 40),
    replies: Pool::new(1 << 40),
    counters: Default::default(),
});

/// A connection to any port of a master or a worker. It closes when dropped.
pub struct Connection {
    calls: mpsc::Sender<Call<Waiter>>,
    account: Account,
    /// Why it ended, once it has.
    end: Arc<OnceLock<String>>,
    next_id: AtomicI64,
}

/// The body of a reply.
pub struct Reply {
    /// When its header arrived.
    pub began: Instant,
    /// All of it.
    pub body: Bytes,
}

type Waiter = oneshot::Sender<Result<Reply, Error>>;

impl Connection {
    /// Connects over plain TCP.
    pub async fn open(host: &str, port: u16) -> Result<Self, Error> {
        let failed = |cause| Error::Connect {
            address: format!("{host}:{port}"),
            cause,
        };
        let link = Link::dial((host, port), &OPTIONS).await.map_err(failed)?;
        let (calls, queue) = mpsc::channel(QUEUED_FRAMES);
        let end = Arc::new(OnceLock::new());
        tokio::spawn(converse(link, queue, end.clone()));
        Ok(Self {
            calls,
            account: OPTIONS.replies.account(),
            end,
            next_id: AtomicI64::new(0),
        })
    }

    /// Whether it has not ended, as far as this side knows.
    pub fn is_open(&self) -> bool {
        !self.calls.is_closed()
    }

    /// Asks an endpoint on a control port.
    pub async fn ask<R: Typed>(&self, endpoint: &str, message: &impl Typed) -> Result<R, Error> {
        let content = Content::Message(message.to_bare());
        let reply = self.rpc(&Request { endpoint, content }.encode()).await?;
        match Content::decode(&reply)? {
            Content::Message(reply) => Ok(reply.parse()?),
            Content::Failure(exception) => Err(Error::Failure(exception.message)),
            _ => Err(DecodeError::Invalid("class of a reply").into()),
        }
    }

    /// Asks a push port or a fetch port.
    pub async fn call<R: Typed>(&self, message: &impl Typed) -> Result<R, Error> {
        let reply = self.rpc(&message.to_bare().encode()).await?;
        Ok(Bare::decode(&reply)?.parse()?)
    }

    /// Sends any body as an RPC.
    pub async fn rpc(&self, body: &[u8]) -> Result<Bytes, Error> {
        self.request(|id| Header::RpcRequest { id }, body).await
    }

    /// Pushes one batch to a primary. The reply is empty, or a status.
    pub async fn push(
        &self,
        shuffle_key: &str,
        unique_id: &str,
        batch: &[u8],
    ) -> Result<Bytes, Error> {
        let header = |id| Header::PushData {
            id,
            mode: Mode::Primary,
            shuffle_key,
            unique_id,
        };
        self.request(header, batch).await
    }

    /// Sends a frame whose header takes a new request id, and returns the reply's body.
    pub async fn request<'a>(
        &self,
        header: impl FnOnce(i64) -> Header<'a>,
        body: &[u8],
    ) -> Result<Bytes, Error> {
        let id = self.new_id();
        let reply = self.exchange(Key::Rpc(id), header(id).frame(body)).await?;
        Ok(reply.body)
    }

    /// Fetches a whole chunk.
    pub async fn fetch_chunk(&self, stream_id: i64, chunk_index: i32) -> Result<Reply, Error> {
        let slice = Slice {
            stream_id,
            chunk_index,
            offset: 0,
            len: i32::MAX,
        };
        let frame = self.rpc_frame(&pb::ChunkFetchRequest { slice: Some(slice) });
        self.exchange(Key::Chunk(slice), frame).await
    }

    /// Ends a stream. There is no reply.
    pub async fn end_stream(&self, stream_id: i64) -> Result<(), Error> {
        let frame = self.rpc_frame(&pb::BufferStreamEnd {
            stream_type: 0,
            stream_id,
        });
        self.send(frame, None).await
    }

    fn new_id(&self) -> i64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    fn rpc_frame(&self, message: &impl Typed) -> Vec<u8> {
        Header::RpcRequest { id: self.new_id() }.frame(&message.to_bare().encode())
    }

    async fn exchange(&self, key: Key, frame: Vec<u8>) -> Result<Reply, Error> {
        let (sender, reply) = oneshot::channel();
        self.send(frame, Some((key, sender))).await?;
        reply.await.map_err(|_| self.lost())?
    }

    async fn send(&self, frame: Vec<u8>, waiter: Option<(Key, Waiter)>) -> Result<(), Error> {
        let frame = vec![Part::Bytes(Buffer::new(frame, self.account.empty_lease()))];
        (self.calls.send(Call { frame, waiter }).await).map_err(|_| self.lost())
    }

    fn lost(&self) -> Error {
        Error::Lost(self.end.get().map_or("closed", String::as_str).to_owned())
    }
}

async fn converse(
    mut link: Link,
    mut queue: mpsc::Receiver<Call<Waiter>>,
    end: Arc<OnceLock<String>>,
) {
    let mut client = Client::new(LARGEST_REPLY);
    let outcome = poll_fn(|cx| {
        while let Poll::Ready(delivered) = client.poll_response(cx, &mut link, deliver)? {
            delivered?;
        }
        poll_calls(cx, &mut client, &mut link, &mut queue)
    });
    if let Err(closed) = outcome.await {
        // Set before the waiters are dropped, since they then look for it.
        end.get_or_init(|| closed.to_string());
    }
}

/// Ready once the [`Connection`] is dropped and all that it queued is sent.
fn poll_calls(
    cx: &mut Context<'_>,
    client: &mut Client<Waiter>,
    link: &mut Link,
    queue: &mut mpsc::Receiver<Call<Waiter>>,
) -> Poll<Result<(), Closed>> {
    loop {
        while client.unsent() < QUEUED_FRAMES {
            match queue.poll_recv(cx) {
                Poll::Ready(Some(call)) => client.queue(call),
                Poll::Ready(None) => return client.poll_send(cx, link),
                Poll::Pending => {
                    ready!(client.poll_send(cx, link))?;
                    return Poll::Pending;
                }
            }
        }
        ready!(client.poll_send(cx, link))?;
    }
}

fn deliver(response: Response<'_, Waiter>) -> Result<(), Closed> {
    let began = response.began.into_std();
    let outcome = match response.outcome {
        Ok(body) => Ok(Reply {
            began,
            body: Bytes::copy_from_slice(body),
        }),
        Err(text) => Err(Error::Failure(text.to_owned())),
    };
    match (response.waiter, outcome) {
        (Some(waiter), outcome) => drop(waiter.send(outcome)),
        // A fetch that is failed by its request id would otherwise wait for ever.
        (None, Err(failure)) => return Err(Closed::Protocol(failure.to_string())),
        (None, Ok(_)) => {}
    }
    Ok(())
}
