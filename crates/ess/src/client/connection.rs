//! One connection shared by many requests: a task writes them, and matches the replies to them.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::Error;
use super::transport::Transport;
use crate::protocol::Frame;

const QUEUED_COMMANDS: usize = 64;
/// Requests wait while this many bytes are unwritten.
const MAX_BACKLOG: usize = 256 << 10;
/// The connection is not read while a streaming fetch has this many pieces that nobody took.
const QUEUED_PIECES: usize = 16;

/// A request that is answered by its id.
pub(super) enum Call {
    Rpc(Vec<u8>),
    Upload {
        meta: Vec<u8>,
        data: Bytes,
    },
    MergedMeta {
        app_id: String,
        shuffle_id: i32,
        shuffle_merge_id: i32,
        reduce_id: i32,
    },
}

/// How the chunks of an open stream are asked for.
#[derive(Clone, Copy)]
pub(super) enum Delivery {
    Whole,
    Streamed,
}

/// Bytes of a fetched block.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Piece {
    /// The block's place in the request.
    pub block: usize,
    /// Where `data` lies in the block. A retry starts an unfinished block again at 0.
    pub offset: u64,
    /// Shares a buffer with its neighbours: copy a small piece in order to keep it for long.
    pub data: Bytes,
    /// Whether this completes the block, which happens once.
    pub is_last: bool,
}

/// `Piece::block` is the chunk's index here. The channel closes if the connection fails.
pub(super) type Pieces = mpsc::Receiver<Result<Piece, Error>>;
type PieceSender = mpsc::Sender<Result<Piece, Error>>;
type ReplySender = oneshot::Sender<Result<Bytes, Error>>;

enum Command {
    Call(Call, ReplySender),
    OneWay(Vec<u8>),
    Read {
        stream_id: i64,
        chunks: usize,
        delivery: Delivery,
        pieces: PieceSender,
    },
}

#[derive(Clone)]
pub(super) struct Connection {
    commands: mpsc::Sender<Command>,
    failure: Arc<OnceLock<Error>>,
}

impl Connection {
    /// The task ends when the connection fails or every handle is dropped.
    pub(super) fn start(transport: Transport, idle_timeout: Duration) -> Self {
        let (commands, mut queue) = mpsc::channel(QUEUED_COMMANDS);
        let failure = Arc::new(OnceLock::new());
        let connection = Self {
            commands,
            failure: failure.clone(),
        };
        let mut driver = Driver {
            transport,
            last_request_id: 0,
            calls: HashMap::default(),
            reads: HashMap::default(),
            streamed: VecDeque::new(),
            body: None,
        };
        tokio::spawn(async move {
            if let Err(error) = driver.run(&mut queue, idle_timeout).await {
                // Before the channels close, which is when the waiters look.
                failure.get_or_init(|| error);
            }
        });
        connection
    }

    pub(super) fn is_closed(&self) -> bool {
        self.failure.get().is_some() || self.commands.is_closed()
    }

    pub(super) fn failure(&self) -> Error {
        let aborted = || Error::connection(ErrorKind::ConnectionAborted);
        self.failure.get().cloned().unwrap_or_else(aborted)
    }

    /// The body of the reply.
    pub(super) async fn call(&self, call: Call) -> Result<Bytes, Error> {
        let (sender, reply) = oneshot::channel();
        self.command(Command::Call(call, sender)).await?;
        reply.await.map_err(|_| self.failure())?
    }

    pub(super) async fn send(&self, body: Vec<u8>) -> Result<(), Error> {
        self.command(Command::OneWay(body)).await
    }

    /// Asks for all the chunks of a stream at once, as Spark does. There is at least one.
    pub(super) async fn read(
        &self,
        stream_id: i64,
        chunks: usize,
        delivery: Delivery,
    ) -> Result<Pieces, Error> {
        let (pieces, receiver) = mpsc::channel(match delivery {
            Delivery::Whole => chunks,
            Delivery::Streamed => QUEUED_PIECES,
        });
        self.command(Command::Read {
            stream_id,
            chunks,
            delivery,
            pieces,
        })
        .await?;
        Ok(receiver)
    }

    async fn command(&self, command: Command) -> Result<(), Error> {
        self.commands
            .send(command)
            .await
            .map_err(|_| self.failure())
    }
}

struct Driver {
    transport: Transport,
    last_request_id: i64,
    calls: HashMap<i64, ReplySender>,
    /// By stream id: where its chunks go, and how many are still due.
    reads: HashMap<i64, (PieceSender, usize)>,
    /// Stream requests, whose replies come in this order.
    streamed: VecDeque<StreamedChunk>,
    body: Option<Body>,
}

struct StreamedChunk {
    name: String,
    index: usize,
    pieces: PieceSender,
}

/// The raw bytes that follow a `StreamResponse`.
struct Body {
    chunk: StreamedChunk,
    offset: u64,
    length: u64,
}

impl Driver {
    async fn run(
        &mut self,
        commands: &mut mpsc::Receiver<Command>,
        idle_timeout: Duration,
    ) -> Result<(), Error> {
        let mut alarm = pin!(sleep(idle_timeout));
        let mut last_progress = Instant::now();
        let mut in_use = true;
        while in_use || self.transport.backlog() > 0 {
            let has_room = self.transport.backlog() < MAX_BACKLOG;
            let is_waiting = self.is_waiting();
            // Commands come first, so that those which are ready share one write.
            tokio::select! {
                biased;
                command = commands.recv(), if in_use && has_room => match command {
                    Some(command) => {
                        if !is_waiting {
                            last_progress = Instant::now();
                        }
                        self.write(command);
                    }
                    None => in_use = false,
                },
                progress = self.transport.advance() => {
                    progress?;
                    self.deliver().await?;
                    last_progress = Instant::now();
                }
                () = &mut alarm, if is_waiting => {
                    let left = idle_timeout.checked_sub(last_progress.elapsed());
                    alarm.set(sleep(left.ok_or(Error::Timeout(idle_timeout))?));
                }
            }
        }
        Ok(())
    }

    fn is_waiting(&self) -> bool {
        let due = self.calls.len() + self.reads.len() + self.streamed.len();
        due > 0 || self.body.is_some() || self.transport.backlog() > 0
    }

    fn write(&mut self, command: Command) {
        let out = &mut self.transport.output;
        match command {
            Command::Call(call, reply) => {
                self.last_request_id += 1;
                self.calls.insert(self.last_request_id, reply);
                call.encode(self.last_request_id, out);
            }
            Command::OneWay(body) => Frame::OneWayMessage { body: &body }.encode(out),
            Command::Read {
                stream_id,
                chunks,
                delivery: Delivery::Whole,
                pieces,
            } => {
                self.reads.insert(stream_id, (pieces, chunks));
                for chunk_index in 0..chunks as i32 {
                    Frame::ChunkFetchRequest {
                        stream_id,
                        chunk_index,
                    }
                    .encode(out);
                }
            }
            Command::Read {
                stream_id,
                chunks,
                delivery: Delivery::Streamed,
                pieces,
            } => {
                for index in 0..chunks {
                    let (name, pieces) = (format!("{stream_id}_{index}"), pieces.clone());
                    Frame::StreamRequest { stream_id: &name }.encode(out);
                    self.streamed.push_back(StreamedChunk {
                        name,
                        index,
                        pieces,
                    });
                }
            }
        }
    }

    /// Hands out all that has arrived. A caller that has gone away is no error.
    async fn deliver(&mut self) -> Result<(), Error> {
        loop {
            if let Some(body) = &mut self.body {
                let (block, offset) = (body.chunk.index, body.offset);
                let data = self.transport.take_bytes(body.length - offset);
                body.offset += data.len() as u64;
                let is_last = body.offset == body.length;
                if data.is_empty() && !is_last {
                    return Ok(());
                }
                let piece = Piece {
                    block,
                    offset,
                    data,
                    is_last,
                };
                let _ = body.chunk.pieces.send(Ok(piece)).await;
                if is_last {
                    self.body = None;
                }
            } else if let Some(frame) = self.transport.take_frame()? {
                self.receive(frame).await?;
            } else {
                return Ok(());
            }
        }
    }

    async fn receive(&mut self, frame: Bytes) -> Result<(), Error> {
        let refused = |error: &str| Error::Refused(error.to_owned());
        match Frame::decode(&frame)? {
            Frame::ChunkFetchSuccess {
                stream_id,
                chunk_index,
                body,
            } => {
                let (block, data) = (chunk_index as usize, frame.slice_ref(body));
                let piece = Piece {
                    block,
                    offset: 0,
                    data,
                    is_last: true,
                };
                self.finish_chunk(stream_id, Ok(piece))?;
            }
            Frame::ChunkFetchFailure {
                stream_id, error, ..
            } => self.finish_chunk(stream_id, Err(refused(error)))?,
            Frame::RpcResponse { request_id, body }
            | Frame::MergedBlockMetaSuccess {
                request_id, body, ..
            } => {
                self.finish_call(request_id, Ok(frame.slice_ref(body)))?;
            }
            Frame::RpcFailure { request_id, error } => {
                self.finish_call(request_id, Err(refused(error)))?
            }
            Frame::StreamResponse {
                stream_id,
                byte_count,
            } => {
                let (chunk, length) = (self.next_streamed(stream_id)?, byte_count as u64);
                self.body = Some(Body {
                    chunk,
                    offset: 0,
                    length,
                });
            }
            Frame::StreamFailure { stream_id, error } => {
                let chunk = self.next_streamed(stream_id)?;
                let _ = chunk.pieces.send(Err(refused(error))).await;
            }
            _ => return Err(Error::unexpected("request")),
        }
        Ok(())
    }

    fn finish_call(&mut self, request_id: i64, reply: Result<Bytes, Error>) -> Result<(), Error> {
        let caller = self.calls.remove(&request_id);
        let _ = caller
            .ok_or_else(|| Error::unexpected("request id"))?
            .send(reply);
        Ok(())
    }

    fn finish_chunk(&mut self, stream_id: i64, reply: Result<Piece, Error>) -> Result<(), Error> {
        let Some((pieces, due)) = self.reads.get_mut(&stream_id) else {
            return Err(Error::unexpected("stream id"));
        };
        // The channel has room for every chunk.
        let _ = pieces.try_send(reply);
        *due -= 1;
        if *due == 0 {
            self.reads.remove(&stream_id);
        }
        Ok(())
    }

    /// Spark's client would give an out-of-order reply to the wrong request; this one refuses it.
    fn next_streamed(&mut self, name: &str) -> Result<StreamedChunk, Error> {
        let next = self.streamed.pop_front_if(|chunk| chunk.name == name);
        next.ok_or_else(|| Error::unexpected("order of stream replies"))
    }
}

impl Call {
    fn encode(&self, request_id: i64, out: &mut Vec<u8>) {
        match *self {
            Self::Rpc(ref body) => Frame::RpcRequest { request_id, body }.encode(out),
            Self::Upload { ref meta, ref data } => {
                let byte_count = data.len() as i64;
                Frame::UploadStream {
                    request_id,
                    meta,
                    byte_count,
                }
                .encode(out);
                out.extend_from_slice(data);
            }
            Self::MergedMeta {
                ref app_id,
                shuffle_id,
                shuffle_merge_id,
                reduce_id,
            } => {
                Frame::MergedBlockMetaRequest {
                    request_id,
                    app_id,
                    shuffle_id,
                    shuffle_merge_id,
                    reduce_id,
                }
                .encode(out);
            }
        }
    }
}
