//! Key derivation, for the key exchange and for each GCM message.

use aws_lc_rs::hkdf::{HKDF_SHA256, KeyType, Salt};

use crate::{AuthError, Secret};

pub(super) fn hkdf(
    material: &Secret,
    salt: &[u8],
    info: &[u8],
    length: usize,
) -> Result<Secret, AuthError> {
    struct Length(usize);
    impl KeyType for Length {
        fn len(&self) -> usize {
            self.0
        }
    }
    let mut output = vec![0; length];
    Salt::new(HKDF_SHA256, salt)
        .extract(material.expose())
        .expand(&[info], Length(length))?
        .fill(&mut output)?;
    Ok(output.into())
}
