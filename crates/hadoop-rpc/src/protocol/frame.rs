//! Length-prefixed frames, inside SASL wrapping once that is agreed.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message;

use super::messages::{RpcRequestHeaderProto, RpcSaslProto, SaslState};
use super::{SASL_CALL_ID, Unwrap, WireError, Wrap, put_delimited, take_bytes, take_delimited};

const READ_BYTES: usize = 16 << 10;
/// A buffer that grew beyond this for one large frame is given back.
const KEPT_BYTES: usize = 1 << 20;
/// Stays under the 64 KiB that SASL peers announce.
const WRAPPED_TEXT_BYTES: usize = 60 << 10;
/// Java wraps a whole frame at once, adding a header, padding and a MAC.
const WRAPPING_BYTES: usize = 128;

pub fn put_frame(header: &impl Message, body: &[u8], output: &mut Vec<u8>) {
    let header_bytes = header.encoded_len();
    let length = prost::length_delimiter_len(header_bytes) + header_bytes + body.len();
    output.reserve(length + 4);
    // Both sides check bodies against a limit that fits.
    output.put_u32(length as u32);
    put_delimited(header, output);
    output.put_slice(body);
}

/// Cuts received bytes into frames. Memory follows the bytes received, never a stated length.
#[derive(Default)]
pub struct Inbound {
    received: BytesMut,
    unwrapper: Option<Box<dyn Unwrap>>,
    unwrapped: BytesMut,
}

impl Inbound {
    /// Where to append what the socket gives.
    pub fn buffer(&mut self) -> &mut BytesMut {
        if self.received.capacity() - self.received.len() < READ_BYTES / 4 {
            self.received.reserve(READ_BYTES);
        }
        &mut self.received
    }

    pub fn protect(&mut self, unwrapper: Box<dyn Unwrap>) {
        self.unwrapper = Some(unwrapper);
    }

    /// Takes bytes that are not framed.
    pub fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let taken = *self.received.first_chunk()?;
        self.received.advance(N);
        Some(taken)
    }

    /// The next whole frame, without its length.
    pub fn next_frame(&mut self, limit: usize) -> Result<Option<Bytes>, WireError> {
        let Some(unwrapper) = &mut self.unwrapper else {
            return split_frame(&mut self.received, limit);
        };
        loop {
            if let Some(frame) = split_frame(&mut self.unwrapped, limit)? {
                return Ok(Some(frame));
            }
            let Some(mut wrap) = split_frame(&mut self.received, limit + WRAPPING_BYTES)? else {
                return Ok(None);
            };
            // The header is not signed, so nothing in it may count.
            let header_bytes =
                prost::decode_length_delimiter(&mut wrap).map_err(WireError::invalid)?;
            take_bytes(&mut wrap, header_bytes)?;
            let sasl = take_delimited::<RpcSaslProto>(&mut wrap)
                .ok()
                .filter(|sasl| sasl.is(SaslState::Wrap))
                .ok_or_else(|| WireError::invalid("a frame lacks the agreed protection"))?;
            let mut text = Vec::new();
            unwrapper.unwrap(sasl.token(), &mut text)?;
            self.unwrapped.put_slice(&text);
        }
    }
}

fn split_frame(input: &mut BytesMut, limit: usize) -> Result<Option<Bytes>, WireError> {
    let Some(prefix) = input.first_chunk() else {
        return Ok(None);
    };
    let length = WireError::check_length(i32::from_be_bytes(*prefix).into(), limit)?;
    if input.len() - 4 < length {
        return Ok(None);
    }
    input.advance(4);
    let frame = input.split_to(length).freeze();
    if length > KEPT_BYTES {
        *input = BytesMut::from(&input[..]);
    }
    Ok(Some(frame))
}

/// Frames on their way to the socket. All that gather between two writes are wrapped together.
#[derive(Default)]
pub struct Outbound {
    frames: Vec<u8>,
    wrapping: Option<Envelope>,
    wire: Vec<u8>,
    sent: usize,
}

struct Envelope {
    wrapper: Box<dyn Wrap>,
    put_frame: fn(&[u8], &mut Vec<u8>),
}

impl Outbound {
    /// Where to append frames.
    pub fn frames(&mut self) -> &mut Vec<u8> {
        &mut self.frames
    }

    /// Wraps a client's frames from here on.
    pub fn protect_requests(&mut self, wrapper: Box<dyn Wrap>) {
        self.protect(wrapper, |body, wire| {
            put_frame(&sasl_header(), body, wire);
        });
    }

    /// Wraps a server's frames from here on.
    pub fn protect_replies(&mut self, wrapper: Box<dyn Wrap>) {
        self.protect(wrapper, |body, wire| {
            put_frame(&sasl_header().success(), body, wire);
        });
    }

    fn protect(&mut self, wrapper: Box<dyn Wrap>, put_frame: fn(&[u8], &mut Vec<u8>)) {
        self.wire.append(&mut self.frames);
        self.wrapping = Some(Envelope { wrapper, put_frame });
    }

    pub fn unsent_bytes(&self) -> usize {
        self.frames.len() + self.wire.len() - self.sent
    }

    /// What to write next. Empty when everything is out.
    pub fn chunk(&mut self) -> Result<&[u8], WireError> {
        if self.sent == self.wire.len() {
            self.sent = 0;
            empty(&mut self.wire);
            match &mut self.wrapping {
                None => std::mem::swap(&mut self.frames, &mut self.wire),
                Some(wrapping) => {
                    for text in self.frames.chunks(WRAPPED_TEXT_BYTES) {
                        wrapping.wrap(text, &mut self.wire)?;
                    }
                    empty(&mut self.frames);
                }
            }
        }
        Ok(&self.wire[self.sent..])
    }

    pub fn advance(&mut self, written: usize) {
        self.sent += written;
    }
}

impl Envelope {
    fn wrap(&mut self, text: &[u8], wire: &mut Vec<u8>) -> Result<(), WireError> {
        let mut token = Vec::with_capacity(text.len() + WRAPPING_BYTES);
        self.wrapper.wrap(text, &mut token)?;
        let message = RpcSaslProto::new(SaslState::Wrap, Some(token), Vec::new());
        (self.put_frame)(&message.encode_length_delimited_to_vec(), wire);
        Ok(())
    }
}

pub fn sasl_header() -> RpcRequestHeaderProto {
    RpcRequestHeaderProto::out_of_band(SASL_CALL_ID, Bytes::new())
}

fn empty(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.shrink_to(KEPT_BYTES);
}
