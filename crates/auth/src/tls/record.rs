//! TLS records: their framing, and their protection in one direction under one key.
//!
//! The forms are those of RFC 8446 section 5.2 (TLS 1.3), RFC 5288 (TLS 1.2 with AES-GCM) and
//! RFC 7905 (TLS 1.2 with ChaCha20).

use aws_lc_rs::aead::{
    AES_128_GCM, AES_256_GCM, Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey,
};
use rustls::crypto::cipher::{self, Iv, make_tls12_aad};
use rustls::{ConnectionTrafficSecrets, ContentType, Error, PeerMisbehaved, ProtocolVersion};

pub(super) const MAX_TEXT_BYTES: usize = 16 * 1024;
/// The most that a record of ours adds to its text.
pub(super) const MAX_OVERHEAD_BYTES: usize = HEADER_BYTES + EXPLICIT_NONCE_BYTES + TAG_BYTES;
const HEADER_BYTES: usize = 5;
const EXPLICIT_NONCE_BYTES: usize = 8;
const TAG_BYTES: usize = 16;
/// The longest body that any version allows.
const MAX_BODY_BYTES: usize = MAX_TEXT_BYTES + 2048;
/// Both versions put this in the header.
const VERSION: [u8; 2] = [3, 3];

/// The record that `wire` starts with, once it is whole. A header that is not one of TLS comes
/// alone and at once, to be refused.
pub(super) fn first_record(wire: &[u8]) -> Option<&[u8]> {
    let header @ &[kind, major_version, _, high, low] = wire.first_chunk::<HEADER_BYTES>()?;
    match (kind, major_version, u16::from_be_bytes([high, low]).into()) {
        (20..=24, 3, body @ ..=MAX_BODY_BYTES) => wire.get(..HEADER_BYTES + body),
        _ => Some(header),
    }
}

/// One direction's key, and its place in the sequence of records.
pub(super) struct RecordKey {
    key: LessSafeKey,
    iv: Iv,
    is_tls13: bool,
    /// How much of the nonce travels in each record.
    explicit_bytes: usize,
    sequence: u64,
}

impl RecordKey {
    pub(super) fn new(
        (sequence, secrets): (u64, ConnectionTrafficSecrets),
        is_tls13: bool,
    ) -> Result<Self, Error> {
        let of_gcm = if is_tls13 { 0 } else { EXPLICIT_NONCE_BYTES };
        let (algorithm, key, iv, explicit_bytes) = match secrets {
            ConnectionTrafficSecrets::Aes128Gcm { key, iv } => (&AES_128_GCM, key, iv, of_gcm),
            ConnectionTrafficSecrets::Aes256Gcm { key, iv } => (&AES_256_GCM, key, iv, of_gcm),
            ConnectionTrafficSecrets::Chacha20Poly1305 { key, iv } => {
                (&CHACHA20_POLY1305, key, iv, 0)
            }
            _ => return Err(Error::General("the cipher is unknown".to_owned())),
        };
        let key = UnboundKey::new(algorithm, key.as_ref()).map_err(|_| Error::EncryptError)?;
        Ok(Self {
            key: LessSafeKey::new(key),
            iv,
            is_tls13,
            explicit_bytes,
            sequence,
        })
    }

    /// How many records the key has protected.
    pub(super) fn sequence(&self) -> u64 {
        self.sequence
    }

    /// The next record's number and nonce. Neither is ever given twice.
    fn advance(&mut self) -> Option<(u64, [u8; NONCE_LEN])> {
        let sequence = self.sequence;
        self.sequence = sequence.checked_add(1)?;
        Some((sequence, cipher::Nonce::new(&self.iv, sequence).0))
    }

    /// Appends one record. `text` has at most [`MAX_TEXT_BYTES`].
    pub(super) fn seal(
        &mut self,
        kind: ContentType,
        text: &[u8],
        wire: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let (sequence, nonce) = self.advance().ok_or(Error::EncryptError)?;
        let (outer_kind, inner_kind): (_, &[u8]) = match self.is_tls13 {
            true => (ContentType::ApplicationData, &[kind.into()]),
            false => (kind, &[]),
        };
        let body_bytes = self.explicit_bytes + text.len() + inner_kind.len() + TAG_BYTES;
        let [high, low] = (body_bytes as u16).to_be_bytes();
        let header = [outer_kind.into(), VERSION[0], VERSION[1], high, low];
        wire.extend(header);
        wire.extend(&nonce[NONCE_LEN - self.explicit_bytes..]);
        let older = make_tls12_aad(sequence, kind, ProtocolVersion::TLSv1_2, text.len());
        let aad = Aad::from(if self.is_tls13 { &header[..] } else { &older });
        let nonce = Nonce::assume_unique_for_key(nonce);
        (self.key)
            .seal_out_of_place_append(nonce, aad, text, inner_kind, wire)
            .map_err(|_| Error::EncryptError)
    }

    /// Appends the text of a whole record and returns its kind. On an error it appends nothing.
    pub(super) fn open(&mut self, record: &[u8], text: &mut Vec<u8>) -> Result<ContentType, Error> {
        let start = text.len();
        (self.decrypt(record, text)).inspect_err(|_| text.truncate(start))
    }

    fn decrypt(&mut self, record: &[u8], text: &mut Vec<u8>) -> Result<ContentType, Error> {
        let parts = record.split_first_chunk().and_then(|(header, body)| {
            let (explicit, sealed) = body.split_at_checked(self.explicit_bytes)?;
            Some((header, explicit, sealed.split_last_chunk::<TAG_BYTES>()?))
        });
        let (header, explicit, (ciphertext, tag)) = parts.ok_or(Error::DecryptError)?;
        if ciphertext.len() > MAX_TEXT_BYTES + usize::from(self.is_tls13) {
            return Err(Error::PeerSentOversizedRecord);
        }
        let (sequence, mut nonce) = self.advance().ok_or(Error::DecryptError)?;
        nonce[NONCE_LEN - explicit.len()..].copy_from_slice(explicit);
        let &[kind, major, minor, _, _]: &[u8; HEADER_BYTES] = header;
        let version = u16::from_be_bytes([major, minor]).into();
        let older = make_tls12_aad(sequence, kind.into(), version, ciphertext.len());
        let aad = Aad::from(if self.is_tls13 { &header[..] } else { &older });
        let (nonce, start) = (Nonce::assume_unique_for_key(nonce), text.len());
        text.resize(start + ciphertext.len(), 0);
        (self.key)
            .open_separate_gather(nonce, aad, ciphertext, tag, &mut text[start..])
            .map_err(|_| Error::DecryptError)?;
        if !self.is_tls13 {
            return Ok(kind.into());
        }
        // The real kind is the last byte that is not padding.
        let end = (text[start..].iter().rposition(|&byte| byte != 0))
            .filter(|_| ContentType::from(kind) == ContentType::ApplicationData)
            .ok_or(PeerMisbehaved::IllegalTlsInnerPlaintext)?;
        let kind = text[start + end];
        text.truncate(start + end);
        Ok(kind.into())
    }
}
