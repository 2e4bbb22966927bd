//! Messages from before protobuf, which travel in an RPC's body behind a type byte.

use bytes::BufMut;

use super::DecodeError;
use super::wire::{WireReader, put_bytes};

/// The legacy way to open a stream, and its reply.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "Celeborn's own names")]
pub enum Legacy<'a> {
    OpenStream {
        shuffle_key: &'a str,
        file_name: &'a str,
        start_index: i32,
        end_index: i32,
    },
    StreamHandle {
        stream_id: i64,
        num_chunks: i32,
    },
}

impl<'a> Legacy<'a> {
    /// Whether an RPC's body is in this form. A bare message starts with a zero.
    pub fn matches(body: &[u8]) -> bool {
        body.first().is_some_and(|&first| first != 0)
    }

    /// Reads an RPC's body.
    pub fn decode(body: &'a [u8]) -> Result<Self, DecodeError> {
        let mut input = WireReader(body);
        match input.u8("message type")? {
            6 => Ok(Self::OpenStream {
                shuffle_key: input.str("shuffle key")?,
                file_name: input.str("file name")?,
                start_index: input.i32("first map")?,
                end_index: input.i32("last map")?,
            }),
            7 => Ok(Self::StreamHandle {
                stream_id: input.i64("stream id")?,
                num_chunks: input.i32("chunk count")?,
            }),
            other => Err(DecodeError::UnknownFrame(other)),
        }
    }

    /// An RPC's body.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        match *self {
            Self::OpenStream {
                shuffle_key,
                file_name,
                start_index,
                end_index,
            } => {
                out.put_u8(6);
                put_bytes(shuffle_key, &mut out);
                put_bytes(file_name, &mut out);
                out.put_i32(start_index);
                out.put_i32(end_index);
            }
            Self::StreamHandle {
                stream_id,
                num_chunks,
            } => {
                out.put_u8(7);
                out.put_i64(stream_id);
                out.put_i32(num_chunks);
            }
        }
        out
    }
}
