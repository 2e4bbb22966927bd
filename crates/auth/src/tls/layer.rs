//! One TLS connection, from its handshake to its failure.

use std::mem;

use super::handshake::{Handshake, Side};
use super::record::first_record;
use super::traffic::Traffic;
use crate::{AuthError, RecordLayer};

const FAILED: AuthError = AuthError::BadRecord("the TLS connection has failed");

pub(super) struct TlsLayer<S: Side> {
    pub(super) phase: Phase<S>,
    /// Records that go before any that are sealed later.
    output: Vec<u8>,
}

pub(super) enum Phase<S: Side> {
    Handshake(Box<Handshake<S>>),
    Traffic(Box<Traffic<S::Data>>),
    /// The keys are gone, so nothing more is sent or accepted.
    Failed,
}

impl<S: Side> TlsLayer<S> {
    pub(super) fn new(side: S) -> Result<Self, AuthError> {
        let (mut handshake, mut output) = (Box::new(Handshake::new(side)), Vec::new());
        handshake.step(&[], &mut output)?;
        let phase = Phase::Handshake(handshake);
        Ok(Self { phase, output })
    }

    fn open_record(&mut self, record: &[u8], plain: &mut Vec<u8>) -> Result<(), AuthError> {
        let output = &mut self.output;
        self.phase = match mem::replace(&mut self.phase, Phase::Failed) {
            Phase::Handshake(mut handshake) => match handshake.step(record, output)? {
                true => Phase::Traffic(Box::new(handshake.finish(output)?)),
                false => Phase::Handshake(handshake),
            },
            Phase::Traffic(mut traffic) => {
                (traffic.open(record, plain))
                    .inspect_err(|error| traffic.explain(error, output))?;
                Phase::Traffic(traffic)
            }
            Phase::Failed => return Err(FAILED),
        };
        Ok(())
    }
}

impl<S: Side> RecordLayer for TlsLayer<S> {
    fn seal(&mut self, plain: &[u8], wire: &mut Vec<u8>) -> Result<(), AuthError> {
        self.take_output(wire);
        self.phase = match mem::replace(&mut self.phase, Phase::Failed) {
            Phase::Handshake(mut handshake) => {
                handshake.early.extend_from_slice(plain);
                Phase::Handshake(handshake)
            }
            Phase::Traffic(mut traffic) => {
                traffic.seal(plain, wire)?;
                Phase::Traffic(traffic)
            }
            Phase::Failed => return Err(FAILED),
        };
        Ok(())
    }

    /// An incomplete record stays with the caller, who pays for it and sees if it is cut short.
    fn open(&mut self, wire: &[u8], plain: &mut Vec<u8>) -> Result<usize, AuthError> {
        let mut consumed = 0;
        while let Some(record) = first_record(&wire[consumed..]) {
            self.open_record(record, plain)?;
            consumed += record.len();
        }
        Ok(consumed)
    }

    fn take_output(&mut self, wire: &mut Vec<u8>) {
        wire.extend(mem::take(&mut self.output));
    }
}
