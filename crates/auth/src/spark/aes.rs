//! The key exchange of Spark's AES protocol: X25519, with public keys sealed under the secret.

use aws_lc_rs::aead::LessSafeKey;
use aws_lc_rs::agreement::{PrivateKey, UnparsedPublicKey, X25519, agree};

use super::ctr::CtrLayer;
use super::gcm::GcmLayer;
use super::kdf::hkdf;
use super::message::{AES_TAG, Message};
use super::{AesCipher, AesSuite, EngineVersion};
use crate::sealed::{gcm_key, seal_with, unseal_with};
use crate::{AuthError, RecordLayer, Secret, random};

/// One side's key pair, made for one connection.
pub(super) struct KeyPair(pub(super) PrivateKey);

impl KeyPair {
    pub(super) fn generate() -> Result<Self, AuthError> {
        Ok(Self(PrivateKey::generate(&X25519)?))
    }

    /// The challenge, or with `challenge` given, the response to it.
    pub(super) fn offer(
        &self,
        app_id: &str,
        secret: &Secret,
        challenge: &[u8],
    ) -> Result<Vec<u8>, AuthError> {
        let salt = random::<16>()?;
        let (key, context) = wrapping_key(app_id, secret, &salt, challenge)?;
        let sealed = seal_with(&key, &context, self.0.compute_public_key()?.as_ref())?;
        let arrays = [&salt[..], &sealed];
        Ok(Message { app_id, arrays }.encode(AES_TAG))
    }

    /// The secret shared with the peer whose [`Self::offer`] this is.
    pub(super) fn accept(
        &self,
        offer: &[u8],
        app_id: &str,
        secret: &Secret,
        challenge: &[u8],
    ) -> Result<Secret, AuthError> {
        let [salt, sealed] = Message::decode(AES_TAG, offer)?.arrays;
        let (key, context) = wrapping_key(app_id, secret, salt, challenge)?;
        let public_key = unseal_with(&key, &context, sealed)?;
        agree(
            &self.0,
            UnparsedPublicKey::new(&X25519, public_key.expose()),
            AuthError::Malformed("the public key is not valid"),
            |shared| Ok(Secret::from(shared)),
        )
    }
}

fn wrapping_key(
    app_id: &str,
    secret: &Secret,
    salt: &[u8],
    challenge: &[u8],
) -> Result<(LessSafeKey, Vec<u8>), AuthError> {
    let context = [app_id.as_bytes(), salt, challenge].concat();
    let key = hkdf(secret, salt, &context, 16)?;
    Ok((gcm_key(key.expose())?, context))
}

/// What a finished exchange leaves both sides with.
pub(super) struct Session {
    pub(super) shared: Secret,
    /// The challenge, then the response.
    pub(super) transcript: Vec<u8>,
}

/// Spark names the directions as its client sees them.
#[derive(Clone, Copy)]
pub(super) enum Sending {
    ToServer,
    ToClient,
}

impl Session {
    pub(super) fn key(&self, version: EngineVersion) -> Result<Secret, AuthError> {
        match version {
            EngineVersion::V1 => Ok(self.shared.clone()),
            EngineVersion::V2 => self.derive("derivedKey"),
        }
    }

    /// The layer of the side that sends in the given direction.
    pub(super) fn layer(
        &self,
        suite: AesSuite,
        sending: Sending,
    ) -> Result<Box<dyn RecordLayer>, AuthError> {
        let key = self.key(suite.version)?;
        if suite.cipher == AesCipher::Gcm {
            return Ok(Box::new(GcmLayer::new(key)?));
        }
        let (to_server, to_client) = (self.derive("outputIv")?, self.derive("inputIv")?);
        Ok(Box::new(match sending {
            Sending::ToServer => CtrLayer::new(&key, &to_server, &to_client)?,
            Sending::ToClient => CtrLayer::new(&key, &to_client, &to_server)?,
        }))
    }

    fn derive(&self, label: &str) -> Result<Secret, AuthError> {
        hkdf(&self.shared, &self.transcript, label.as_bytes(), 16)
    }
}
