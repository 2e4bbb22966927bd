//! SASL's protection of frames, whichever mechanism has agreed on it.

use croupier_auth::digest_md5;

use super::WireError;

/// Makes tokens, which must be sent in the order they were made.
pub trait Wrap: Send {
    fn wrap(&mut self, text: &[u8], token: &mut Vec<u8>) -> Result<(), WireError>;
}

/// Checks tokens. After an error the connection must be closed.
pub trait Unwrap: Send {
    fn unwrap(&mut self, token: &[u8], text: &mut Vec<u8>) -> Result<(), WireError>;
}

/// Both directions.
pub struct Wrapping {
    pub wrapper: Box<dyn Wrap>,
    pub unwrapper: Box<dyn Unwrap>,
}

impl From<digest_md5::Protection> for Wrapping {
    fn from(protection: digest_md5::Protection) -> Self {
        Self {
            wrapper: Box::new(protection.wrapper),
            unwrapper: Box::new(protection.unwrapper),
        }
    }
}

impl Wrap for digest_md5::Wrapper {
    fn wrap(&mut self, text: &[u8], token: &mut Vec<u8>) -> Result<(), WireError> {
        Self::wrap(self, text, token).map_err(WireError::invalid)
    }
}

impl Unwrap for digest_md5::Unwrapper {
    fn unwrap(&mut self, token: &[u8], text: &mut Vec<u8>) -> Result<(), WireError> {
        Self::unwrap(self, token, text).map_err(WireError::invalid)
    }
}
