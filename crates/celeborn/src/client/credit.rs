//! Map partitions: Flink's batches, and a connection that reads credit streams.

use std::ops::RangeInclusive;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Error;
use crate::protocol::{Bare, DecodeError, Header, Prefix, Typed, pb};

const READ_BYTES: usize = 256 << 10;

/// A batch for [`Connection::push`](super::Connection::push), between the calls that start and
/// finish its region.
pub fn map_batch(subpartition: i32, attempt: i32, id: i32, payload: &[u8]) -> Vec<u8> {
    let header = [subpartition, attempt, id, payload.len() as i32].map(i32::to_be_bytes);
    [header.as_flattened(), payload].concat()
}

/// What a worker has sent.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields say it")]
pub enum Event {
    /// The answer to an open.
    Opened { request: i64, stream: i64 },
    /// Any request has failed.
    Refused { request: i64, error: String },
    /// So many more batches wait for credit.
    Backlog { stream: i64, batches: i32 },
    /// One batch, with its header. Only hybrid shuffle's frames name their subpartition.
    Data {
        stream: i64,
        subpartition: Option<i32>,
        batch: Bytes,
    },
    /// The stream has sent all.
    End { stream: i64 },
    /// The stream has failed.
    Failed { stream: i64, error: String },
}

/// A connection to a fetch port. Requests go out while it waits for the [next](Self::next) event.
pub struct CreditConnection {
    socket: TcpStream,
    input: BytesMut,
    output: BytesMut,
    next_id: i64,
}

impl CreditConnection {
    /// Connects over plain TCP.
    pub async fn connect(host: &str, port: u16) -> Result<Self, Error> {
        let failed = |cause| Error::Connect {
            address: format!("{host}:{port}"),
            cause,
        };
        let socket = TcpStream::connect((host, port)).await.map_err(failed)?;
        socket.set_nodelay(true).map_err(failed)?;
        Ok(Self {
            socket,
            input: BytesMut::new(),
            output: BytesMut::new(),
            next_id: 0,
        })
    }

    /// Asks for some subpartitions of a file. Returns the request's id, as the others do.
    pub fn open(
        &mut self,
        shuffle_key: &str,
        file_name: &str,
        subpartitions: RangeInclusive<i32>,
    ) -> i64 {
        self.send(&pb::OpenStream {
            shuffle_key: shuffle_key.to_owned(),
            file_name: file_name.to_owned(),
            start_index: *subpartitions.start(),
            end_index: *subpartitions.end(),
            ..Default::default()
        })
    }

    /// Lets the worker send so many more batches.
    pub fn add_credit(&mut self, stream_id: i64, credit: i32) -> i64 {
        self.send(&pb::ReadAddCredit { stream_id, credit })
    }

    /// Lets the worker go on into a segment of hybrid shuffle.
    pub fn require_segment(&mut self, stream_id: i64, subpartition: i32, segment: i32) -> i64 {
        self.send(&pb::NotifyRequiredSegment {
            stream_id,
            required_segment_id: segment,
            sub_partition_id: subpartition,
        })
    }

    /// Leaves a stream, as Flink also does after its end.
    pub fn end(&mut self, stream_id: i64) -> i64 {
        self.send(&pb::BufferStreamEnd::of_credit_stream(stream_id))
    }

    /// Waits for the next event. Empty answers are passed over. Nothing is lost if it is cancelled.
    pub async fn next(&mut self) -> Result<Event, Error> {
        loop {
            while let Some(frame) = self.take_frame()? {
                if let Some(event) = event_of(&frame)? {
                    return Ok(event);
                }
            }
            self.input.reserve(READ_BYTES);
            let (mut reading, mut writing) = self.socket.split();
            let moved = tokio::select! {
                biased;
                written = writing.write(&self.output), if !self.output.is_empty() => {
                    written.inspect(|&count| self.output.advance(count))
                }
                read = reading.read_buf(&mut self.input) => read,
            };
            if moved.map_err(|error| Error::Lost(error.to_string()))? == 0 {
                return Err(Error::Lost("closed".to_owned()));
            }
        }
    }

    fn send(&mut self, message: &impl Typed) -> i64 {
        self.next_id += 1;
        let frame = Header::RpcRequest { id: self.next_id }.frame(&message.to_bare().encode());
        self.output.extend_from_slice(&frame);
        self.next_id
    }

    fn take_frame(&mut self) -> Result<Option<Bytes>, DecodeError> {
        if self.input.len() < Prefix::LEN {
            return Ok(None);
        }
        let len = Prefix::decode(&self.input)?.frame_len();
        Ok((len <= self.input.len()).then(|| self.input.split_to(len).freeze()))
    }
}

fn event_of(frame: &Bytes) -> Result<Option<Event>, DecodeError> {
    let (header, body) = Header::decode_frame(frame)?;
    let data = |stream, subpartition| Event::Data {
        stream,
        subpartition,
        batch: frame.slice_ref(body),
    };
    Ok(Some(match header {
        Header::RpcResponse { .. } if body.is_empty() => return Ok(None),
        Header::RpcResponse { id } => Event::Opened {
            request: id,
            stream: Bare::decode(body)?.parse::<pb::StreamHandler>()?.stream_id,
        },
        Header::RpcFailure { id, error } => Event::Refused {
            request: id,
            error: error.to_owned(),
        },
        Header::RpcRequest { .. } => Event::End {
            stream: Bare::decode(body)?
                .parse::<pb::BufferStreamEnd>()?
                .stream_id,
        },
        Header::BacklogAnnouncement { stream_id, backlog } => Event::Backlog {
            stream: stream_id,
            batches: backlog,
        },
        Header::ReadData { stream_id } => data(stream_id, None),
        Header::SubPartitionReadData {
            stream_id,
            subpartition,
        } => data(stream_id, Some(subpartition)),
        Header::TransportableError { stream_id, error } => Event::Failed {
            stream: stream_id,
            error: error.to_owned(),
        },
        _ => return Err(DecodeError::Invalid("frame of a credit stream")),
    }))
}
