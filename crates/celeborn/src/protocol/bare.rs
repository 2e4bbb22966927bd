//! A protobuf message with its type, as every port carries it.

use std::borrow::Cow;

use bytes::BufMut;
use prost::encoding::{DecodeContext, decode_key, skip_field};

use super::wire::{WireReader, put_bytes};
use super::{DecodeError, pb};

/// Two bytes can stand for a list entry of two hundred, so their number is bounded too.
const MAX_FIELDS: usize = 1 << 18;
/// These name each of a worker's files. Beyond [`MAX_FIELDS`], ids are longer than `ID_BYTES`.
const LISTS_OF_IDS: [i32; 4] = [
    pb::CommitFiles::TYPE,
    pb::CommitFilesResponse::TYPE,
    pb::DestroyWorkerSlots::TYPE,
    pb::DestroyWorkerSlotsResponse::TYPE,
];
const ID_BYTES: usize = 7;

/// A protobuf message that has a number in Celeborn's `MessageType`.
pub trait Typed: prost::Message + Default {
    /// That number.
    const TYPE: i32;

    /// The application that it names, if no other may send it.
    fn owner(&self) -> Option<&str>;

    /// The message with its type.
    fn to_bare(&self) -> Bare<'static> {
        Bare {
            kind: Self::TYPE,
            payload: self.encode_to_vec().into(),
        }
    }
}

/// A message whose payload has not been read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bare<'a> {
    /// Its [`Typed::TYPE`].
    pub kind: i32,
    /// Its protobuf encoding.
    pub payload: Cow<'a, [u8]>,
}

impl<'a> Bare<'a> {
    /// Reads an RPC's body.
    pub fn decode(body: &'a [u8]) -> Result<Self, DecodeError> {
        let mut input = WireReader(body);
        Ok(Self {
            kind: input.i32("message type")?,
            payload: input.bytes("payload")?.into(),
        })
    }

    /// An RPC's body.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.payload.len() + 8);
        out.put_i32(self.kind);
        put_bytes(&self.payload, &mut out);
        out
    }

    /// Reads the payload, which must be an `M`.
    pub fn parse<M: Typed>(&self) -> Result<M, DecodeError> {
        if self.kind != M::TYPE {
            return Err(DecodeError::UnexpectedMessage {
                expected: M::TYPE,
                found: self.kind,
            });
        }
        let limit = match LISTS_OF_IDS.contains(&M::TYPE) {
            true => MAX_FIELDS.max(self.payload.len() / ID_BYTES),
            false => MAX_FIELDS,
        };
        if self.payload.len() > 2 * limit {
            check_field_count(&self.payload, limit)?;
        }
        Ok(M::decode(&*self.payload)?)
    }

    /// A copy that borrows nothing.
    pub fn into_owned(self) -> Bare<'static> {
        Bare {
            kind: self.kind,
            payload: self.payload.into_owned().into(),
        }
    }
}

fn check_field_count(mut payload: &[u8], limit: usize) -> Result<(), DecodeError> {
    for _ in 0..=limit {
        if payload.is_empty() {
            return Ok(());
        }
        let (tag, wire_type) = decode_key(&mut payload)?;
        skip_field(wire_type, tag, &mut payload, DecodeContext::default())?;
    }
    Err(DecodeError::TooMany {
        what: "fields in a message",
        limit,
    })
}
