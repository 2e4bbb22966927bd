//! AES-128 in place, in the record sizes of Spark's modes, with no key exchange.

use anyhow::{Result, anyhow};
use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::cipher::{AES_128, EncryptingKey, EncryptionContext, UnboundCipherKey};
use aws_lc_rs::error::Unspecified;

/// It protects nothing: only the work counts.
const KEY: [u8; 16] = [7; 16];
const TAG_BYTES: usize = 16;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Mode {
    Plain,
    Ctr,
    Gcm,
    Tls,
}

/// One direction of a connection. The tags of a batch follow its text.
pub struct Cipher {
    key: Key,
    records: u128,
}

enum Key {
    None,
    Ctr(EncryptingKey),
    Gcm {
        key: LessSafeKey,
        record_bytes: usize,
    },
}

impl Cipher {
    pub fn new(mode: Mode) -> Result<Self> {
        let gcm = |record_bytes| {
            let key = LessSafeKey::new(UnboundKey::new(&AES_128_GCM, &KEY)?);
            Ok(Key::Gcm { key, record_bytes })
        };
        let key = match mode {
            Mode::Plain => Ok(Key::None),
            Mode::Ctr => {
                (UnboundCipherKey::new(&AES_128, &KEY).and_then(EncryptingKey::ctr)).map(Key::Ctr)
            }
            Mode::Gcm => gcm(32 << 10),
            Mode::Tls => gcm(16 << 10),
        };
        let key = key.map_err(failed)?;
        Ok(Self { key, records: 0 })
    }

    /// The size of a batch with so much text.
    pub fn wire_bytes(&self, text_bytes: usize) -> usize {
        match self.key {
            Key::Gcm { record_bytes, .. } => {
                text_bytes + text_bytes.div_ceil(record_bytes) * TAG_BYTES
            }
            Key::None | Key::Ctr(_) => text_bytes,
        }
    }

    pub fn seal(&mut self, batch: &mut [u8], text_bytes: usize) -> Result<()> {
        self.apply(batch, text_bytes, |key, nonce, record, tag| {
            let made = key.seal_in_place_separate_tag(nonce, Aad::empty(), record)?;
            tag.copy_from_slice(made.as_ref());
            Ok(())
        })
    }

    pub fn open(&mut self, batch: &mut [u8], text_bytes: usize) -> Result<()> {
        self.apply(batch, text_bytes, |key, nonce, record, tag| {
            (key.open_in_place_separate_tag(nonce, Aad::empty(), tag, record)).map(drop)
        })
    }

    fn apply(
        &mut self,
        batch: &mut [u8],
        text_bytes: usize,
        gcm: impl Fn(&LessSafeKey, Nonce, &mut [u8], &mut [u8]) -> Result<(), Unspecified>,
    ) -> Result<()> {
        let (text, tags) = batch.split_at_mut(text_bytes);
        let mut next_iv = || {
            self.records += 1;
            self.records.to_le_bytes()
        };
        match &self.key {
            Key::None => {}
            Key::Ctr(key) => {
                let context = EncryptionContext::Iv128(next_iv().into());
                key.less_safe_encrypt(text, context).map_err(failed)?;
            }
            Key::Gcm { key, record_bytes } => {
                for (record, tag) in
                    (text.chunks_mut(*record_bytes)).zip(tags.chunks_mut(TAG_BYTES))
                {
                    let nonce = Nonce::try_assume_unique_for_key(&next_iv()[..12]);
                    gcm(key, nonce.map_err(failed)?, record, tag).map_err(failed)?;
                }
            }
        }
        Ok(())
    }
}

fn failed(_: Unspecified) -> anyhow::Error {
    anyhow!("the floor's cipher failed")
}
