//! `AES/GCM/NoPadding`: messages, each under a key of its own and cut into tagged segments.
//!
//! A message is its length, a header (header length, salt, nonce prefix) and its segments. Nothing
//! ties it to a direction or a position, so this side adds what it can without changing the
//! format: it refuses its own messages, and repeats of recent ones.

use std::collections::VecDeque;

use aws_lc_rs::aead::{Aad, LessSafeKey, Nonce};

use super::kdf::hkdf;
use crate::sealed::gcm_key;
use crate::{AuthError, RecordLayer, Secret, random};

const LENGTH_BYTES: usize = 8;
const PREFIX_BYTES: usize = 7;
const TAG_BYTES: usize = 16;
const SEGMENT_BYTES: usize = 32 * 1024;
const SEGMENT_PLAIN_BYTES: usize = SEGMENT_BYTES - TAG_BYTES;
/// Spark hands a message on only once it is whole, so a long one would hold back its first frames.
const MESSAGE_PLAIN_BYTES: usize = 32 * SEGMENT_PLAIN_BYTES;
const REMEMBERED_MESSAGES: usize = 1024;

pub(super) struct GcmLayer {
    key: Secret,
    /// The same in all our messages, which is safe since their salts give them different keys.
    own_prefix: [u8; PREFIX_BYTES],
    inbound: Option<Inbound>,
    recent_salts: VecDeque<u64>,
}

/// A message whose header has been read.
struct Inbound {
    segments: Segments,
    remaining_bytes: u64,
    salt_start: u64,
}

struct Segments {
    key: LessSafeKey,
    prefix: [u8; PREFIX_BYTES],
    next: u32,
}

impl Segments {
    fn new(
        key: &Secret,
        salt: &[u8],
        length: u64,
        prefix: [u8; PREFIX_BYTES],
    ) -> Result<Self, AuthError> {
        let key = hkdf(key, salt, &length.to_be_bytes(), salt.len())?;
        Ok(Self {
            key: gcm_key(key.expose())?,
            prefix,
            next: 0,
        })
    }

    fn next_nonce(&mut self, last: bool) -> Result<Nonce, AuthError> {
        let mut nonce = [u8::from(last); 12];
        nonce[..PREFIX_BYTES].copy_from_slice(&self.prefix);
        nonce[PREFIX_BYTES..11].copy_from_slice(&self.next.to_be_bytes());
        self.next = (self.next.checked_add(1))
            .ok_or(AuthError::BadRecord("a GCM message has too many segments"))?;
        Ok(Nonce::assume_unique_for_key(nonce))
    }
}

/// The value of a message's ninth byte under a key of this length.
pub(super) const fn header_bytes(key_bytes: usize) -> usize {
    1 + key_bytes + PREFIX_BYTES
}

impl GcmLayer {
    pub(super) fn new(key: Secret) -> Result<Self, AuthError> {
        Ok(Self {
            key,
            own_prefix: random()?,
            inbound: None,
            recent_salts: VecDeque::new(),
        })
    }

    fn seal_message(&self, plain: &[u8], wire: &mut Vec<u8>) -> Result<(), AuthError> {
        let key_bytes = self.key.expose().len();
        let salt = &random::<32>()?[..key_bytes];
        let count = plain.len().div_ceil(SEGMENT_PLAIN_BYTES);
        let length = LENGTH_BYTES + header_bytes(key_bytes) + plain.len() + count * TAG_BYTES;
        wire.reserve(length);
        wire.extend((length as u64).to_be_bytes());
        wire.push(header_bytes(key_bytes) as u8);
        wire.extend_from_slice(salt);
        wire.extend(self.own_prefix);
        let mut segments = Segments::new(&self.key, salt, length as u64, self.own_prefix)?;
        for (index, segment) in plain.chunks(SEGMENT_PLAIN_BYTES).enumerate() {
            let nonce = segments.next_nonce(index + 1 == count)?;
            (segments.key).seal_out_of_place_append(nonce, Aad::empty(), segment, &[], wire)?;
        }
        Ok(())
    }

    /// Returns the bytes consumed: none until the whole header is there.
    fn open_header(&mut self, wire: &[u8]) -> Result<usize, AuthError> {
        const MALFORMED: AuthError = AuthError::BadRecord("a GCM message has a wrong header");
        let header_bytes = header_bytes(self.key.expose().len());
        let Some((length, header)) = wire
            .split_first_chunk::<LENGTH_BYTES>()
            .and_then(|(length, tail)| Some((length, tail.get(..header_bytes)?)))
        else {
            return Ok(0);
        };
        let consumed = LENGTH_BYTES + header_bytes;
        let length = u64::from_be_bytes(*length);
        let remaining_bytes = length.checked_sub(consumed as u64).ok_or(MALFORMED)?;
        let (salt, prefix) = header
            .strip_prefix(&[header_bytes as u8])
            .and_then(<[u8]>::split_last_chunk::<PREFIX_BYTES>)
            .ok_or(MALFORMED)?;
        let salt_start = u64::from_be_bytes(*salt.first_chunk().ok_or(MALFORMED)?);
        if *prefix == self.own_prefix || self.recent_salts.contains(&salt_start) {
            return Err(AuthError::BadRecord("a GCM message was replayed"));
        }
        if remaining_bytes > 0 {
            self.inbound = Some(Inbound {
                segments: Segments::new(&self.key, salt, length, *prefix)?,
                remaining_bytes,
                salt_start,
            });
        }
        Ok(consumed)
    }

    /// Only verified messages come here, so forged ones cannot push others out.
    fn remember(&mut self, salt_start: u64) {
        if self.recent_salts.len() == REMEMBERED_MESSAGES {
            self.recent_salts.pop_front();
        }
        self.recent_salts.push_back(salt_start);
    }
}

impl Inbound {
    /// Returns the bytes consumed: none until the whole segment is there.
    fn open_segment(&mut self, wire: &[u8], plain: &mut Vec<u8>) -> Result<usize, AuthError> {
        let length = self.remaining_bytes.min(SEGMENT_BYTES as u64);
        let Some(segment) = wire.get(..length as usize) else {
            return Ok(0);
        };
        let (ciphertext, tag) = segment
            .split_last_chunk::<TAG_BYTES>()
            .ok_or(AuthError::BadRecord("a GCM segment is cut short"))?;
        let nonce = self.segments.next_nonce(length == self.remaining_bytes)?;
        let start = plain.len();
        plain.resize(start + ciphertext.len(), 0);
        let (key, output) = (&self.segments.key, &mut plain[start..]);
        let opened = key.open_separate_gather(nonce, Aad::empty(), ciphertext, tag, output);
        if opened.is_err() {
            plain.truncate(start);
            return Err(AuthError::BadRecord("a GCM segment fails its check"));
        }
        self.remaining_bytes -= length;
        Ok(segment.len())
    }
}

impl RecordLayer for GcmLayer {
    fn seal(&mut self, plain: &[u8], wire: &mut Vec<u8>) -> Result<(), AuthError> {
        (plain.chunks(MESSAGE_PLAIN_BYTES)).try_for_each(|message| self.seal_message(message, wire))
    }

    fn open(&mut self, wire: &[u8], plain: &mut Vec<u8>) -> Result<usize, AuthError> {
        let mut consumed = 0;
        loop {
            let step = match &mut self.inbound {
                Some(inbound) => inbound.open_segment(&wire[consumed..], plain)?,
                None => self.open_header(&wire[consumed..])?,
            };
            if step == 0 {
                return Ok(consumed);
            }
            consumed += step;
            if let Some(whole) = self.inbound.take_if(|inbound| inbound.remaining_bytes == 0) {
                self.remember(whole.salt_start);
            }
        }
    }

    fn is_inside_record(&self) -> bool {
        self.inbound.is_some()
    }

    /// Whole segments, so that a full batch does not end in a sliver.
    fn batch_bytes(&self) -> usize {
        8 * SEGMENT_PLAIN_BYTES
    }
}
