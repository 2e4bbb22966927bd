//! Bytes to values and back, with no socket or clock.

mod frame;
pub mod messages;
mod wrapping;

use bytes::{Buf, Bytes};
pub use frame::{Inbound, Outbound, put_frame, sasl_header};
use prost::Message;
pub use wrapping::{Unwrap, Wrap, Wrapping};

pub const MAGIC: &[u8; 4] = b"hrpc";
pub const IPC_VERSION: u8 = 9;
pub const AUTH_NONE: u8 = 0;
pub const AUTH_SASL: u8 = 0xdf;

pub const UNKNOWN_CALL_ID: i32 = -1;
pub const CONTEXT_CALL_ID: i32 = -3;
pub const PING_CALL_ID: i32 = -4;
pub const SASL_CALL_ID: i32 = -33;

pub const SASL_REALM: &str = "default";
pub const SASL_DIGEST_URI: &str = "/default";

/// The largest frame taken from a peer before the handshake is over.
pub const HANDSHAKE_FRAME_BYTES: usize = 64 << 10;
/// Hadoop's default limit on requests and on replies.
pub const DEFAULT_FRAME_BYTES: usize = 128 << 20;

/// A value that cannot be read from, or written to, the wire.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WireError {
    /// The input ends inside a value.
    #[error("the input ends inside a value")]
    Truncated,
    /// A length is negative or over its limit.
    #[error("a length of {length} is outside 0 to {limit}")]
    Length {
        /// The length stated.
        length: i64,
        /// The largest allowed.
        limit: usize,
    },
    /// An object is of another Java class than the declaration says.
    #[error("expected a {expected}, found a {found:?}")]
    Class {
        /// The class declared.
        expected: String,
        /// The class sent.
        found: String,
    },
    /// Anything else, in words.
    #[error("{0}")]
    Invalid(String),
}

impl WireError {
    pub(crate) fn invalid(cause: impl ToString) -> Self {
        Self::Invalid(cause.to_string())
    }

    /// Checks a length that a peer stated, or that is about to be.
    pub(crate) fn check_length(length: i64, limit: usize) -> Result<usize, Self> {
        let fitting = usize::try_from(length).ok().filter(|&size| size <= limit);
        fitting.ok_or(Self::Length { length, limit })
    }
}

impl From<bytes::TryGetError> for WireError {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Truncated
    }
}

pub fn take_bytes(input: &mut Bytes, length: usize) -> Result<Bytes, WireError> {
    if length > input.remaining() {
        return Err(WireError::Truncated);
    }
    Ok(input.split_to(length))
}

pub fn take_delimited<M: Message + Default>(input: &mut Bytes) -> Result<M, WireError> {
    M::decode_length_delimited(input).map_err(WireError::invalid)
}

pub fn put_delimited(message: &impl Message, output: &mut Vec<u8>) {
    output.reserve(message.encoded_len() + 5);
    message
        .encode_length_delimited(output)
        .expect("a Vec grows as needed");
}
