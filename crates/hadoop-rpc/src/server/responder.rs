//! A connection's unsent replies. Handlers write what the socket takes at once, and the
//! connection's own task finishes the rest, so that no handler ever waits for a client.

use std::io;
use std::net::Shutdown;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::net::tcp::OwnedWriteHalf;
use tokio::sync::Notify;

use crate::protocol::messages::RpcRequestHeaderProto;
use crate::protocol::{Outbound, Wrap, put_frame};
use crate::{Call, ErrorCode, RemoteException};

/// With more than this unsent, a connection's calls are neither read nor run.
const CONGESTED_BYTES: usize = 1 << 20;
/// Leaves room for the header in a frame's signed 32-bit length.
const MAX_REPLY_BYTES: usize = 1 << 30;

/// A call, and where its reply goes.
pub struct Job {
    pub header: RpcRequestHeaderProto,
    pub call: Call,
    pub responder: Arc<Responder>,
}

pub struct Responder {
    socket: OwnedWriteHalf,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    outbound: Outbound,
    /// Calls that left the queue while the connection was congested: at most a queue's worth.
    parked: Vec<Job>,
    blocked: bool,
    closing: bool,
    sent_bytes: u64,
}

/// What the connection's task has to know.
pub struct Status {
    /// The socket has refused bytes.
    pub blocked: bool,
    pub congested: bool,
    pub closing: bool,
    /// Parked calls that may run again.
    pub released: Vec<Job>,
}

impl State {
    fn is_congested(&self) -> bool {
        self.outbound.unsent_bytes() > CONGESTED_BYTES
    }
}

impl Responder {
    pub fn new(socket: OwnedWriteHalf) -> Self {
        Self {
            socket,
            state: Mutex::default(),
            changed: Notify::new(),
        }
    }

    /// Gives `job` back if its reply has somewhere to go now. Otherwise parks or drops it.
    pub fn clear_to_run(&self, job: Job) -> Option<Job> {
        let mut state = self.state.lock();
        if state.closing {
            return None;
        }
        if state.is_congested() {
            state.parked.push(job);
            return None;
        }
        Some(job)
    }

    /// Adds a reply, which the next [`flush`](Self::flush) sends.
    pub fn reply(&self, request: &RpcRequestHeaderProto, result: Result<Bytes, RemoteException>) {
        let fatal = result.as_ref().is_err_and(RemoteException::is_fatal);
        let (header, body) = match result {
            Ok(body) if body.len() <= MAX_REPLY_BYTES => (request.success(), body),
            Ok(_) => {
                let cause = ErrorCode::SerializingResponse
                    .raise(RemoteException::RPC_SERVER, "The reply is over 1 GiB");
                (request.failure(cause), Bytes::new())
            }
            Err(exception) => (request.failure(exception), Bytes::new()),
        };
        let mut state = self.state.lock();
        if !state.closing {
            put_frame(&header, &body, state.outbound.frames());
            state.closing = fatal;
        }
    }

    /// Adds bytes that answer no call. `wrapper` protects everything after them.
    pub fn send(&self, bytes: &[u8], wrapper: Option<Box<dyn Wrap>>) {
        let mut state = self.state.lock();
        state.outbound.frames().extend_from_slice(bytes);
        if let Some(wrapper) = wrapper {
            state.outbound.protect_replies(wrapper);
        }
    }

    /// Writes as much as the socket takes without waiting.
    pub fn flush(&self) {
        let mut state = self.state.lock();
        let was_held_up = state.blocked || state.is_congested();
        let outcome = self.write(&mut state);
        state.blocked = matches!(&outcome, Err(error) if error.kind() == io::ErrorKind::WouldBlock);
        state.closing |= outcome.is_err() && !state.blocked;
        if was_held_up || state.blocked || state.closing {
            self.changed.notify_one();
        }
    }

    fn write(&self, state: &mut State) -> io::Result<()> {
        loop {
            let chunk = state.outbound.chunk().map_err(io::Error::other)?;
            if chunk.is_empty() {
                return Ok(());
            }
            let written = self.socket.try_write(chunk)?;
            state.outbound.advance(written);
            state.sent_bytes += written as u64;
        }
    }

    pub fn status(&self) -> Status {
        let mut state = self.state.lock();
        let congested = state.is_congested();
        Status {
            blocked: state.blocked,
            congested,
            closing: state.closing,
            released: if congested {
                Vec::new()
            } else {
                std::mem::take(&mut state.parked)
            },
        }
    }

    pub fn sent_bytes(&self) -> u64 {
        self.state.lock().sent_bytes
    }

    /// Completes when the [`status`](Self::status) may have changed.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// Waits until the socket takes more, and writes it.
    pub async fn resume(&self) -> io::Result<()> {
        self.socket.writable().await?;
        self.flush();
        Ok(())
    }

    /// Sends what is left, takes no more replies, and ends the stream.
    pub async fn finish(&self) -> io::Result<()> {
        self.state.lock().closing = true;
        self.flush();
        while self.state.lock().blocked {
            self.resume().await?;
        }
        self.shut(Shutdown::Write)
    }

    /// Ends the connection now, although running calls still refer to it.
    pub fn close(&self) {
        *self.state.lock() = State {
            closing: true,
            ..State::default()
        };
        // Fails only if the peer has closed it already.
        let _ = self.shut(Shutdown::Both);
    }

    fn shut(&self, how: Shutdown) -> io::Result<()> {
        socket2::SockRef::from(self.socket.as_ref()).shutdown(how)
    }
}
