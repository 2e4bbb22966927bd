//! The handshake, which rustls conducts.

use std::ops::Deref;

use rustls::client::{ClientConnectionData, UnbufferedClientConnection};
use rustls::kernel::KernelConnection;
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncodeTlsData, UnbufferedConnectionCommon, UnbufferedStatus,
};
use rustls::{Error, ExtractedSecrets};

use super::traffic::Traffic;
use crate::AuthError;

/// The client's or the server's end, for which rustls has no common type.
pub(super) trait Side:
    Deref<Target = UnbufferedConnectionCommon<Self::Data>> + Send
{
    type Data: Send;
    const IS_CLIENT: bool;
    /// The most that the peer's part of the handshake may take.
    const PEER_BYTES: usize;

    fn process<'c, 'i>(&'c mut self, input: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data>;

    fn into_keys(self) -> Result<(ExtractedSecrets, KernelConnection<Self::Data>), Error>;
}

impl Side for UnbufferedServerConnection {
    type Data = ServerConnectionData;
    const IS_CLIENT: bool = false;
    /// The peer is still a stranger. A client without a certificate sends 2 KiB at most.
    const PEER_BYTES: usize = 16 * 1024;

    fn process<'c, 'i>(&'c mut self, input: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data> {
        self.process_tls_records(input)
    }

    fn into_keys(self) -> Result<(ExtractedSecrets, KernelConnection<Self::Data>), Error> {
        self.dangerous_into_kernel_connection()
    }
}

impl Side for UnbufferedClientConnection {
    type Data = ClientConnectionData;
    const IS_CLIENT: bool = true;
    /// Twice the longest chain of certificates that rustls accepts.
    const PEER_BYTES: usize = 128 * 1024;

    fn process<'c, 'i>(&'c mut self, input: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data> {
        self.process_tls_records(input)
    }

    fn into_keys(self) -> Result<(ExtractedSecrets, KernelConnection<Self::Data>), Error> {
        self.dangerous_into_kernel_connection()
    }
}

pub(super) struct Handshake<S> {
    side: S,
    /// The records of a message that is not whole yet.
    input: Vec<u8>,
    received_bytes: usize,
    /// Text that waits for the keys. The caller bounds what it seals.
    pub(super) early: Vec<u8>,
}

impl<S: Side> Handshake<S> {
    pub(super) fn new(side: S) -> Self {
        Self {
            side,
            input: Vec::new(),
            received_bytes: 0,
            early: Vec::new(),
        }
    }

    /// Takes one record, so that rustls never sees those after the handshake, and appends our
    /// answer or alert to `output`. Says whether the handshake is over.
    pub(super) fn step(&mut self, record: &[u8], output: &mut Vec<u8>) -> Result<bool, AuthError> {
        self.received_bytes += record.len();
        if self.received_bytes > S::PEER_BYTES {
            return Err(AuthError::Malformed("the TLS handshake is too long"));
        }
        self.input.extend_from_slice(record);
        let mut failure = None;
        while failure.is_none() || self.side.wants_write() {
            let UnbufferedStatus { discard, state } = self.side.process(&mut self.input);
            let mut is_waiting = false;
            match state {
                Ok(ConnectionState::EncodeTlsData(data)) => encode(data, output)?,
                Ok(ConnectionState::TransmitTlsData(data)) => data.done(),
                Ok(ConnectionState::BlockedHandshake | ConnectionState::WriteTraffic(_)) => {
                    is_waiting = true;
                }
                Ok(_) => return Err(AuthError::Malformed("the TLS handshake ends early")),
                Err(error) if failure.is_none() => failure = Some(error),
                Err(_) => break,
            }
            self.input.drain(..discard.min(self.input.len()));
            if is_waiting {
                break;
            }
        }
        match failure {
            Some(error) => Err(error.into()),
            None => Ok(!self.side.is_handshaking()),
        }
    }

    /// Takes over the keys, and appends the early text to `output`.
    pub(super) fn finish(self, output: &mut Vec<u8>) -> Result<Traffic<S::Data>, AuthError> {
        if !self.input.is_empty() {
            return Err(AuthError::Malformed("a TLS message outlasts the handshake"));
        }
        let (secrets, schedule) = self.side.into_keys()?;
        let mut traffic = Traffic::new(secrets, schedule, S::IS_CLIENT)?;
        traffic.seal(&self.early, output)?;
        Ok(traffic)
    }
}

fn encode<D>(mut data: EncodeTlsData<'_, D>, output: &mut Vec<u8>) -> Result<(), AuthError> {
    let start = output.len();
    // Only a failed attempt tells the size.
    if let Err(EncodeError::InsufficientSize(size)) = data.encode(&mut []) {
        output.resize(start + size.required_size, 0);
        (data.encode(&mut output[start..])).map_err(|_| AuthError::Crypto)?;
    }
    Ok(())
}
