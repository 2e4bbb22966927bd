//! Tells from a client's first encrypted bytes whether it is set to another version or cipher.
//!
//! Spark negotiates neither, so a mismatch would otherwise show only as an absurd frame length.
//! A stream starts with a 64-bit length whose high half is zero: in the clear under GCM, followed
//! by a header length that gives away the key's size, and encrypted under CTR.

use super::aes::{Sending, Session};
use super::{AesCipher, AesSuite, EngineVersion, gcm};
use crate::{AuthError, RecordLayer};

const TELLING_BYTES: usize = 9;
const VERSION_SETTING: &str = "spark.network.crypto.authEngineVersion";
const CIPHER_SETTING: &str = "spark.network.crypto.cipher";

/// The server's layer, which checks how the stream starts.
pub(super) struct CheckedLayer {
    layer: Box<dyn RecordLayer>,
    suite: AesSuite,
    /// Dropped after the check.
    session: Option<Session>,
}

impl CheckedLayer {
    pub(super) fn new(session: Session, suite: AesSuite) -> Result<Self, AuthError> {
        Ok(Self {
            layer: session.layer(suite, Sending::ToClient)?,
            suite,
            session: Some(session),
        })
    }
}

impl RecordLayer for CheckedLayer {
    fn seal(&mut self, plain: &[u8], wire: &mut Vec<u8>) -> Result<(), AuthError> {
        self.layer.seal(plain, wire)
    }

    fn seal_in_place(&mut self, bytes: &mut [u8]) -> Result<bool, AuthError> {
        self.layer.seal_in_place(bytes)
    }

    fn open(&mut self, wire: &[u8], plain: &mut Vec<u8>) -> Result<usize, AuthError> {
        if let Some(session) = &self.session {
            let Some(start) = wire.first_chunk() else {
                return Ok(0);
            };
            check(session, self.suite, start)?;
            self.session = None;
        }
        self.layer.open(wire, plain)
    }

    fn is_inside_record(&self) -> bool {
        self.layer.is_inside_record()
    }

    fn batch_bytes(&self) -> usize {
        self.layer.batch_bytes()
    }
}

fn check(session: &Session, ours: AesSuite, start: &[u8; TELLING_BYTES]) -> Result<(), AuthError> {
    if starts_like(session, ours, start)? {
        return Ok(());
    }
    for version in [EngineVersion::V1, EngineVersion::V2] {
        for cipher in [AesCipher::Ctr, AesCipher::Gcm] {
            let theirs = AesSuite { version, cipher };
            if starts_like(session, theirs, start)? {
                return Err(AuthError::SettingsDiffer(differences(ours, theirs)));
            }
        }
    }
    Err(AuthError::BadRecord(
        "the first bytes after the handshake are not under the session's key",
    ))
}

fn starts_like(
    session: &Session,
    suite: AesSuite,
    start: &[u8; TELLING_BYTES],
) -> Result<bool, AuthError> {
    const HIGH_HALF: [u8; 4] = [0; 4];
    if suite.cipher == AesCipher::Gcm {
        let header_bytes = gcm::header_bytes(session.key(suite.version)?.expose().len());
        return Ok(start.starts_with(&HIGH_HALF) && usize::from(start[8]) == header_bytes);
    }
    let mut plain = Vec::new();
    let mut layer = session.layer(suite, Sending::ToClient)?;
    layer.open(start, &mut plain)?;
    Ok(plain.starts_with(&HIGH_HALF))
}

fn differences(ours: AesSuite, theirs: AesSuite) -> String {
    let settings = [
        (VERSION_SETTING, ours.version.name(), theirs.version.name()),
        (CIPHER_SETTING, ours.cipher.name(), theirs.cipher.name()),
    ];
    let differing: Vec<_> = settings
        .into_iter()
        .filter(|(_, ours, theirs)| ours != theirs)
        .map(|(key, ours, theirs)| format!("{key} is {theirs} on the client and {ours} here"))
        .collect();
    differing.join(", and ")
}
