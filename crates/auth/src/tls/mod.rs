//! TLS as a [`RecordLayer`](crate::RecordLayer), with keys from the stores that Java uses.

mod config;
mod handshake;
mod java_store;
mod keys;
mod layer;
mod pem_key;
mod record;
#[cfg(test)]
mod tests;
mod traffic;
mod verifier;

pub use config::{Acceptor, Connector, Policy};
pub use keys::{Certificates, Identity};

/// Why keys, certificates or TLS settings cannot be used. No variant holds a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// The file is in no format that is read here.
    #[error("not a JKS or PKCS12 store (convert others with keytool -importkeystore)")]
    UnknownFormat,
    /// The store's integrity check failed.
    #[error("wrong store password, or a damaged store")]
    StorePassword,
    /// The private key could not be decrypted.
    #[error("wrong or missing password for the private key")]
    KeyPassword,
    /// The private key is encrypted in a way that is not read here.
    #[error("the private key's encryption is not supported (convert it with openssl pkcs8 -topk8)")]
    KeyEncryption,
    /// The file could not be parsed.
    #[error("unreadable: {0}")]
    Unreadable(String),
    /// The file has no private key.
    #[error("it holds no private key")]
    NoKey,
    /// The file has no certificate.
    #[error("it holds no certificate")]
    NoCertificate,
    /// The key is of a kind that TLS does not sign with, such as DSA.
    #[error("the private key is not RSA of 2048 bits or more, ECDSA or Ed25519")]
    KeyKind,
    /// The certificate is for another key.
    #[error("the private key does not belong to the first certificate")]
    KeyMismatch,
    /// The protocol's name is unknown.
    #[error("the protocol must be TLSv1.3 or TLSv1.2")]
    Protocol,
    /// No named cipher suite can be used.
    #[error("none of the cipher suites is an ECDHE and AEAD suite of the protocol")]
    Suites,
    /// The TLS library refused the configuration.
    #[error(transparent)]
    Tls(#[from] rustls::Error),
}

impl SetupError {
    fn unreadable(cause: impl ToString) -> Self {
        Self::Unreadable(cause.to_string())
    }
}
