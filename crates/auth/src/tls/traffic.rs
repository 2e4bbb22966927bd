//! A connection after its handshake: text, key updates and alerts.
//!
//! rustls copies each record twice on its way out and three times on its way in. So it only derives
//! the keys, and records go through the cipher straight from one of the caller's buffers to another.

use rustls::kernel::KernelConnection;
use rustls::{
    AlertDescription, ContentType, Error, ExtractedSecrets, HandshakeType, InvalidMessage,
    PeerMisbehaved, SupportedCipherSuite,
};

use super::record::{MAX_OVERHEAD_BYTES, MAX_TEXT_BYTES, RecordKey};

/// How many records in a row may come without text. rustls and BoringSSL allow as many.
const MAX_IDLE_RECORDS: u8 = 32;
const WARNING: u8 = 1;
const FATAL: u8 = 2;
const NEW_SESSION_TICKET: u8 = 4;
const KEY_UPDATE: u8 = 24;

pub(super) struct Traffic<Data> {
    schedule: KernelConnection<Data>,
    is_tls13: bool,
    is_client: bool,
    outbound: RecordKey,
    inbound: RecordKey,
    /// The most records that the suite allows under one key.
    pub(super) record_limit: u64,
    owes_key_update: bool,
    /// The first bytes of a handshake message, which may span records.
    message: Vec<u8>,
    /// What is left of a session ticket. Sessions are never resumed, so it is skipped.
    ticket_bytes: usize,
    idle_records: u8,
    has_peer_closed: bool,
}

impl<Data> Traffic<Data> {
    pub(super) fn new(
        secrets: ExtractedSecrets,
        schedule: KernelConnection<Data>,
        is_client: bool,
    ) -> Result<Self, Error> {
        let (is_tls13, suite) = match schedule.negotiated_cipher_suite() {
            SupportedCipherSuite::Tls13(suite) => (true, &suite.common),
            SupportedCipherSuite::Tls12(suite) => (false, &suite.common),
        };
        Ok(Self {
            schedule,
            is_tls13,
            is_client,
            outbound: RecordKey::new(secrets.tx, is_tls13)?,
            inbound: RecordKey::new(secrets.rx, is_tls13)?,
            record_limit: suite.confidentiality_limit,
            owes_key_update: false,
            message: Vec::new(),
            ticket_bytes: 0,
            idle_records: 0,
            has_peer_closed: false,
        })
    }

    pub(super) fn seal(&mut self, plain: &[u8], wire: &mut Vec<u8>) -> Result<(), Error> {
        let records = plain.chunks(MAX_TEXT_BYTES);
        // One more, for a key update.
        wire.reserve(plain.len() + (records.len() + 1) * MAX_OVERHEAD_BYTES);
        for text in records {
            // A key's last record is kept for the update, or for an alert.
            if self.owes_key_update || self.outbound.sequence() >= self.record_limit - 1 {
                self.update_outbound_key(wire)?;
            }
            (self.outbound).seal(ContentType::ApplicationData, text, wire)?;
        }
        Ok(())
    }

    fn update_outbound_key(&mut self, wire: &mut Vec<u8>) -> Result<(), Error> {
        if !self.is_tls13 {
            let problem = "the key is used up, and TLS 1.2 cannot change it";
            return Err(Error::General(problem.to_owned()));
        }
        (self.outbound).seal(ContentType::Handshake, &[KEY_UPDATE, 0, 0, 1, 0], wire)?;
        self.outbound = RecordKey::new(self.schedule.update_tx_secret()?, true)?;
        self.owes_key_update = false;
        Ok(())
    }

    /// Appends the text of one whole record, if it has any.
    pub(super) fn open(&mut self, record: &[u8], plain: &mut Vec<u8>) -> Result<(), Error> {
        // What follows the peer's `close_notify` means nothing.
        if self.has_peer_closed {
            return Ok(());
        }
        let start = plain.len();
        let kind = self.inbound.open(record, plain)?;
        let is_inside_message = !self.message.is_empty() || self.ticket_bytes > 0;
        if kind == ContentType::ApplicationData && plain.len() > start && !is_inside_message {
            self.idle_records = 0;
            return Ok(());
        }
        let content = plain.split_off(start);
        if self.idle_records == MAX_IDLE_RECORDS {
            return Err(PeerMisbehaved::TooManyEmptyFragments.into());
        }
        self.idle_records += 1;
        match kind {
            // In TLS 1.2 it would be a renegotiation.
            ContentType::Handshake if self.is_tls13 && !content.is_empty() => {
                self.take_messages(&content)
            }
            _ if is_inside_message => {
                Err(PeerMisbehaved::MessageInterleavedWithHandshakeMessage.into())
            }
            ContentType::ApplicationData => Ok(()),
            ContentType::Alert => self.take_alert(&content),
            got_type => Err(Error::InappropriateMessage {
                expect_types: vec![ContentType::ApplicationData],
                got_type,
            }),
        }
    }

    fn take_messages(&mut self, mut content: &[u8]) -> Result<(), Error> {
        loop {
            let skipped = self.ticket_bytes.min(content.len());
            self.ticket_bytes -= skipped;
            let Some((&byte, rest)) = content[skipped..].split_first() else {
                return Ok(());
            };
            content = rest;
            self.message.push(byte);
            match self.message[..] {
                [_] | [_, _] | [_, _, _] | [KEY_UPDATE, 0, 0, 1] => continue,
                [NEW_SESSION_TICKET, 0, high, low] if self.is_client => {
                    self.ticket_bytes = u16::from_be_bytes([high, low]).into();
                }
                [KEY_UPDATE, 0, 0, 1, is_asking @ (0 | 1)] if content.is_empty() => {
                    self.inbound = RecordKey::new(self.schedule.update_rx_secret()?, true)?;
                    // Ours goes before our next text, so many requests get one answer.
                    self.owes_key_update |= is_asking == 1;
                }
                [KEY_UPDATE, ..] => return Err(InvalidMessage::InvalidKeyUpdate.into()),
                _ => {
                    return Err(Error::InappropriateHandshakeMessage {
                        expect_types: vec![HandshakeType::KeyUpdate],
                        got_type: self.message[0].into(),
                    });
                }
            }
            self.message.clear();
        }
    }

    fn take_alert(&mut self, content: &[u8]) -> Result<(), Error> {
        let &[level @ (WARNING | FATAL), description] = content else {
            return Err(InvalidMessage::UnexpectedMessage("a malformed alert").into());
        };
        match (level, description.into()) {
            (_, AlertDescription::CloseNotify) => self.has_peer_closed = true,
            // Java sends it before it closes.
            (WARNING, AlertDescription::UserCanceled) => {}
            (WARNING, _) if !self.is_tls13 => {}
            (_, description) => return Err(Error::AlertReceived(description)),
        }
        Ok(())
    }

    /// Appends the alert that tells the peer why its record was refused.
    pub(super) fn explain(&mut self, error: &Error, wire: &mut Vec<u8>) {
        let description = match error {
            Error::AlertReceived(_) => return,
            Error::DecryptError => AlertDescription::BadRecordMac,
            Error::PeerSentOversizedRecord => AlertDescription::RecordOverflow,
            Error::InvalidMessage(_) => AlertDescription::DecodeError,
            _ => AlertDescription::UnexpectedMessage,
        };
        // The connection is lost either way.
        let _ = (self.outbound).seal(ContentType::Alert, &[FATAL, description.into()], wire);
    }

    /// Appends a record of any kind, as a peer that breaks the rules would.
    #[cfg(test)]
    pub(super) fn seal_record(&mut self, kind: ContentType, text: &[u8], wire: &mut Vec<u8>) {
        self.outbound.seal(kind, text, wire).unwrap();
    }
}
