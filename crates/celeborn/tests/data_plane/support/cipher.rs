use croupier_auth::{AuthError, RecordLayer};

/// A cipher of this batch size that changes nothing, so that a plain client can face it.
pub struct Transparent(pub usize);

impl RecordLayer for Transparent {
    fn seal(&mut self, plain: &[u8], wire: &mut Vec<u8>) -> Result<(), AuthError> {
        wire.extend_from_slice(plain);
        Ok(())
    }

    fn open(&mut self, wire: &[u8], plain: &mut Vec<u8>) -> Result<usize, AuthError> {
        plain.extend_from_slice(wire);
        Ok(wire.len())
    }

    fn batch_bytes(&self) -> usize {
        self.0
    }
}
