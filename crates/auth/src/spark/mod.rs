//! Spark's handshakes, which are the first RPCs on a connection, and the layers they start.
//!
//! Both sides take and return RPC bodies. The last reply travels unprotected, and the layer
//! applies from the next byte in both directions.

mod aes;
mod client;
mod ctr;
mod gcm;
mod kdf;
mod message;
mod mismatch;
mod sasl;
mod server;

pub use client::{ClientHandshake, ClientStep};
pub use server::{Authenticated, ServerHandshake, ServerStep};

/// Spark's settings that shape a handshake. The default is Spark's: SASL, without encryption.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Options {
    /// Present when `spark.network.crypto.enabled` is set.
    pub aes: Option<AesSuite>,
    /// `spark.network.crypto.saslFallback`.
    pub sasl_fallback: bool,
    /// `spark.authenticate.enableSaslEncryption`, which only clients read.
    pub sasl_client_encrypts: bool,
    /// `spark.network.sasl.serverAlwaysEncrypt`, which only servers read.
    pub sasl_server_always_encrypts: bool,
    /// `spark.network.sasl.maxEncryptedBlockSize`: the most text in one record, either way.
    pub sasl_max_block_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            aes: None,
            sasl_fallback: true,
            sasl_client_encrypts: false,
            sasl_server_always_encrypts: false,
            sasl_max_block_bytes: 64 * 1024,
        }
    }
}

/// The two choices of the AES protocol. They are not negotiated, so both sides must be set alike.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AesSuite {
    /// `spark.network.crypto.authEngineVersion`.
    pub version: EngineVersion,
    /// `spark.network.crypto.cipher`.
    pub cipher: AesCipher,
}

/// How the session key is made from the shared X25519 secret.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EngineVersion {
    /// The shared secret itself, as an AES-256 key.
    V1,
    /// An AES-128 key derived from it and from the handshake.
    V2,
}

impl EngineVersion {
    /// The value of the setting.
    pub fn name(self) -> &'static str {
        match self {
            Self::V1 => "1",
            Self::V2 => "2",
        }
    }
}

/// How the stream is encrypted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AesCipher {
    /// One key stream per direction, without integrity.
    Ctr,
    /// Messages made of authenticated segments.
    Gcm,
}

impl AesCipher {
    /// The value of the setting.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ctr => "AES/CTR/NoPadding",
            Self::Gcm => "AES/GCM/NoPadding",
        }
    }
}

#[cfg(test)]
mod vectors;
