//! Transport frames: a [`Prefix`], a [`Header`] and a body.

use bytes::BufMut;

use super::pb::Slice;
use super::wire::{WireReader, count, put_bytes};
use super::{DecodeError, Mode};

/// The first bytes of every frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prefix {
    /// The frame's type.
    pub kind: u8,
    /// The length of the header, which follows.
    pub header_len: usize,
    /// The length of the body, which follows the header.
    pub body_len: usize,
}

impl Prefix {
    /// Its own length.
    pub const LEN: usize = 9;

    /// Reads the start of `input`.
    pub fn decode(input: &[u8]) -> Result<Self, DecodeError> {
        const FIELD: &str = "frame length";
        let mut input = WireReader(input);
        let (header_len, kind, body_len) = (input.i32(FIELD)?, input.u8(FIELD)?, input.i32(FIELD)?);
        match (header_len, body_len, header_len.checked_add(body_len)) {
            (0.., 0.., Some(1..)) => Ok(Self {
                kind,
                header_len: header_len as usize,
                body_len: body_len as usize,
            }),
            _ => Err(DecodeError::Invalid(FIELD)),
        }
    }

    /// Where in the frame the body starts.
    pub fn body_start(&self) -> usize {
        Self::LEN + self.header_len
    }

    /// The length of the whole frame.
    pub fn frame_len(&self) -> usize {
        self.body_start() + self.body_len
    }
}

impl Slice {
    fn read(input: &mut WireReader) -> Result<Self, DecodeError> {
        Ok(Self {
            stream_id: input.i64("stream id")?,
            chunk_index: input.i32("chunk index")?,
            offset: input.i32("chunk offset")?,
            len: input.i32("chunk length")?,
        })
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.put_i64(self.stream_id);
        out.put_i32(self.chunk_index);
        out.put_i32(self.offset);
        out.put_i32(self.len);
    }
}

/// What a frame is, without its body.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "Celeborn's own names")]
pub enum Header<'a> {
    ChunkFetchRequest(Slice),
    ChunkFetchSuccess(Slice),
    ChunkFetchFailure(Slice, &'a str),
    RpcRequest {
        id: i64,
    },
    RpcResponse {
        id: i64,
    },
    RpcFailure {
        id: i64,
        error: &'a str,
    },
    OneWayMessage,
    PushData {
        id: i64,
        mode: Mode,
        shuffle_key: &'a str,
        unique_id: &'a str,
    },
    PushMergedData {
        id: i64,
        mode: Mode,
        shuffle_key: &'a str,
        unique_ids: Vec<&'a str>,
        offsets: Vec<i32>,
    },
    ReadData {
        stream_id: i64,
    },
    SubPartitionReadData {
        stream_id: i64,
        subpartition: i32,
    },
    BacklogAnnouncement {
        stream_id: i64,
        backlog: i32,
    },
    TransportableError {
        stream_id: i64,
        error: &'a str,
    },
    BufferStreamEnd {
        stream_id: i64,
    },
    Heartbeat,
}

impl<'a> Header<'a> {
    /// Reads the header of a frame of type `kind`.
    pub fn decode(kind: u8, header: &'a [u8]) -> Result<Self, DecodeError> {
        let input = &mut WireReader(header);
        let id = |input: &mut WireReader| input.i64("request id");
        let mode = |input: &mut WireReader| Mode::from_wire(input.u8("mode")?.into());
        Ok(match kind {
            0 => Self::ChunkFetchRequest(Slice::read(input)?),
            1 => Self::ChunkFetchSuccess(Slice::read(input)?),
            2 => Self::ChunkFetchFailure(Slice::read(input)?, input.str("error")?),
            3 => Self::RpcRequest { id: id(input)? },
            4 => Self::RpcResponse { id: id(input)? },
            5 => Self::RpcFailure {
                id: id(input)?,
                error: input.str("error")?,
            },
            9 => Self::OneWayMessage,
            11 => Self::PushData {
                id: id(input)?,
                mode: mode(input)?,
                shuffle_key: input.str("shuffle key")?,
                unique_id: input.str("partition id")?,
            },
            12 => Self::PushMergedData {
                id: id(input)?,
                mode: mode(input)?,
                shuffle_key: input.str("shuffle key")?,
                unique_ids: input.array("partition ids", WireReader::str)?,
                offsets: input.array("batch offsets", WireReader::i32)?,
            },
            17 => Self::ReadData {
                stream_id: input.i64("stream id")?,
            },
            19 => Self::BacklogAnnouncement {
                stream_id: input.i64("stream id")?,
                backlog: input.i32("backlog")?,
            },
            20 => Self::TransportableError {
                stream_id: input.i64("stream id")?,
                error: input.str("error")?,
            },
            25 => Self::SubPartitionReadData {
                stream_id: input.i64("stream id")?,
                subpartition: input.i32("subpartition")?,
            },
            21 => Self::BufferStreamEnd {
                stream_id: input.i64("stream id")?,
            },
            22 => Self::Heartbeat,
            other => return Err(DecodeError::UnknownFrame(other)),
        })
    }

    /// Reads the frame that `input` starts with, which must be whole, and returns its body too.
    pub fn decode_frame(input: &'a [u8]) -> Result<(Self, &'a [u8]), DecodeError> {
        let prefix = Prefix::decode(input)?;
        let mut input = WireReader(&input[Prefix::LEN..]);
        let header = Self::decode(prefix.kind, input.take(prefix.header_len, "header")?)?;
        Ok((header, input.take(prefix.body_len, "body")?))
    }

    /// Appends the prefix and the header of a frame whose body will have `body_len` bytes.
    pub fn encode(&self, body_len: usize, out: &mut Vec<u8>) {
        let start = out.len();
        out.put_bytes(0, Prefix::LEN);
        let kind = self.write(count(body_len), out);
        let header_len = count(out.len() - start - Prefix::LEN);
        let mut prefix = &mut out[start..];
        prefix.put_i32(header_len);
        prefix.put_u8(kind);
        prefix.put_i32(count(body_len));
    }

    /// A whole frame.
    pub fn frame(&self, body: &[u8]) -> Vec<u8> {
        let mut out = Vec::with_capacity(body.len() + 32);
        self.encode(body.len(), &mut out);
        out.put_slice(body);
        out
    }

    /// Returns the frame's type.
    fn write(&self, body_len: i32, out: &mut Vec<u8>) -> u8 {
        match self {
            Self::ChunkFetchRequest(slice) => {
                slice.write(out);
                0
            }
            Self::ChunkFetchSuccess(slice) => {
                slice.write(out);
                1
            }
            Self::ChunkFetchFailure(slice, error) => {
                slice.write(out);
                put_bytes(error, out);
                2
            }
            Self::RpcRequest { id } => {
                out.put_i64(*id);
                out.put_i32(body_len);
                3
            }
            Self::RpcResponse { id } => {
                out.put_i64(*id);
                out.put_i32(body_len);
                4
            }
            Self::RpcFailure { id, error } => {
                out.put_i64(*id);
                put_bytes(error, out);
                5
            }
            Self::OneWayMessage => {
                out.put_i32(body_len);
                9
            }
            Self::PushData {
                id,
                mode,
                shuffle_key,
                unique_id,
            } => {
                out.put_i64(*id);
                out.put_u8(*mode as u8);
                put_bytes(shuffle_key, out);
                put_bytes(unique_id, out);
                11
            }
            Self::PushMergedData {
                id,
                mode,
                shuffle_key,
                unique_ids,
                offsets,
            } => {
                out.put_i64(*id);
                out.put_u8(*mode as u8);
                put_bytes(shuffle_key, out);
                out.put_i32(count(unique_ids.len()));
                unique_ids.iter().for_each(|id| put_bytes(id, out));
                out.put_i32(count(offsets.len()));
                offsets.iter().for_each(|offset| out.put_i32(*offset));
                12
            }
            Self::ReadData { stream_id } => {
                out.put_i64(*stream_id);
                17
            }
            Self::BacklogAnnouncement { stream_id, backlog } => {
                out.put_i64(*stream_id);
                out.put_i32(*backlog);
                19
            }
            Self::TransportableError { stream_id, error } => {
                out.put_i64(*stream_id);
                put_bytes(error, out);
                20
            }
            Self::SubPartitionReadData {
                stream_id,
                subpartition,
            } => {
                out.put_i64(*stream_id);
                out.put_i32(*subpartition);
                25
            }
            Self::BufferStreamEnd { stream_id } => {
                out.put_i64(*stream_id);
                21
            }
            Self::Heartbeat => {
                out.put_u8(0);
                22
            }
        }
    }
}
