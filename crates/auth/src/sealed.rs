//! Small values sealed under a 32-byte key: secrets at rest, and secrets in control calls.
//!
//! The form is a random 12-byte nonce, then AES-256-GCM ciphertext and its 16-byte tag. The
//! `context` is the associated data: it ties a value to its use, such as one application's id.

use aws_lc_rs::aead::{AES_128_GCM, AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use zeroize::Zeroizing;

use crate::{AuthError, Secret, random};

/// A key that nobody else has.
pub fn new_key() -> Result<[u8; 32], AuthError> {
    random()
}

/// The key that all holders of `secret` arrive at for one purpose.
pub fn derive_key(secret: &Secret, purpose: &[u8]) -> [u8; 32] {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.expose()), purpose);
    std::array::from_fn(|index| tag.as_ref()[index])
}

/// Seals `plain`.
pub fn seal(key: &[u8; 32], context: &[u8], plain: &[u8]) -> Result<Vec<u8>, AuthError> {
    seal_with(&gcm_key(key)?, context, plain)
}

/// Opens what [`seal`] made, or fails with [`AuthError::WrongSecret`] if anything differs.
pub fn unseal(key: &[u8; 32], context: &[u8], sealed: &[u8]) -> Result<Secret, AuthError> {
    unseal_with(&gcm_key(key)?, context, sealed)
}

/// AES-128 or AES-256, by the length of `key`.
pub(crate) fn gcm_key(key: &[u8]) -> Result<LessSafeKey, AuthError> {
    let algorithm = match key.len() {
        16 => &AES_128_GCM,
        _ => &AES_256_GCM,
    };
    Ok(LessSafeKey::new(UnboundKey::new(algorithm, key)?))
}

pub(crate) fn seal_with(
    key: &LessSafeKey,
    context: &[u8],
    plain: &[u8],
) -> Result<Vec<u8>, AuthError> {
    let nonce = random::<NONCE_LEN>()?;
    let mut sealed = nonce.to_vec();
    let nonce = Nonce::assume_unique_for_key(nonce);
    key.seal_out_of_place_append(nonce, Aad::from(context), plain, &[], &mut sealed)?;
    Ok(sealed)
}

pub(crate) fn unseal_with(
    key: &LessSafeKey,
    context: &[u8],
    sealed: &[u8],
) -> Result<Secret, AuthError> {
    let (nonce, ciphertext) = sealed
        .split_first_chunk::<NONCE_LEN>()
        .ok_or(AuthError::WrongSecret)?;
    let mut buffer = Zeroizing::new(ciphertext.to_vec());
    let plain = key
        .open_in_place(Nonce::from(nonce), Aad::from(context), &mut buffer)
        .map_err(|_| AuthError::WrongSecret)?;
    Ok(Secret::from(&*plain))
}
