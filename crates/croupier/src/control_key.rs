//! What is derived from the control key: tokens, and the key that seals secrets.

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use croupier_auth::{AuthError, Secret, sealed};
use hadoop_rpc::{Token, TokenOwner};

const MAX_NAME_BYTES: usize = 64;

#[derive(Clone)]
pub struct ControlKey(hmac::Key);

impl ControlKey {
    pub fn new(key: &[u8; 32]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, key))
    }

    /// A token for a caller who wants to be logged as `name`.
    pub fn token(&self, name: &str) -> Token {
        Token::new(name.as_bytes(), &self.password(name))
    }

    /// What the holder of a token with this identifier has to prove.
    pub fn owner_of(&self, identifier: &[u8]) -> Option<TokenOwner> {
        let is_name = (1..=MAX_NAME_BYTES).contains(&identifier.len())
            && identifier.iter().all(|byte| (b' '..=b'~').contains(byte));
        let name = str::from_utf8(identifier).ok().filter(|_| is_name)?;
        Some(TokenOwner::new(name, &self.password(name)))
    }

    pub fn unseal(&self, app_id: &str, secret: &[u8]) -> Result<Secret, AuthError> {
        sealed::unseal(
            &self.derive("croupier control seal"),
            app_id.as_bytes(),
            secret,
        )
    }

    /// The name of the socket at which the daemon waits for its successor. It is no secret.
    pub fn upgrade_socket(&self) -> String {
        let tag = self.derive("croupier upgrade socket");
        format!("croupier-{}", BASE64_URL_SAFE_NO_PAD.encode(tag))
    }

    /// For changes through the REST API. It crosses the network as it is, so it opens nothing else.
    pub fn http_token(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.derive("croupier http token"))
    }

    fn password(&self, name: &str) -> [u8; 32] {
        self.derive(&format!("croupier control token:{name}"))
    }

    fn derive(&self, purpose: &str) -> [u8; 32] {
        let tag = hmac::sign(&self.0, purpose.as_bytes());
        tag.as_ref().try_into().expect("SHA-256 gives 32 bytes")
    }
}
