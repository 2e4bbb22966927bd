//! What connections are made from.

use std::net::Ipv4Addr;
use std::sync::Arc;

use rustls::client::{Resumption, UnbufferedClientConnection};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::ServerName;
use rustls::server::{NoServerSessionStorage, UnbufferedServerConnection};
use rustls::sign::SingleCertAndKey;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ServerConfig, SupportedCipherSuite, SupportedProtocolVersion};

use super::layer::TlsLayer;
use super::verifier::Verifier;
use super::{Certificates, Identity, SetupError};
use crate::{AuthError, RecordLayer};

/// One protocol version, and the cipher suites allowed with it.
#[derive(Clone, Debug)]
pub struct Policy {
    version: &'static SupportedProtocolVersion,
    provider: Arc<CryptoProvider>,
}

impl Policy {
    /// Takes Java's names. Unknown suites are skipped, as in Java; an empty list allows all.
    pub fn new(protocol: &str, suites: &[&str]) -> Result<Self, SetupError> {
        let version = match protocol {
            "TLSv1.3" => &TLS13,
            "TLSv1.2" => &TLS12,
            _ => return Err(SetupError::Protocol),
        };
        let mut provider = aws_lc_rs::default_provider();
        let allowed = &mut provider.cipher_suites;
        allowed.retain(|suite| {
            suite.version() == version
                && (suites.is_empty() || suites.contains(&&*java_name(suite)))
        });
        if allowed.is_empty() {
            return Err(SetupError::Suites);
        }
        allowed.sort_by_key(|suite| !java_name(suite).contains("AES_128"));
        let provider = Arc::new(provider);
        Ok(Self { version, provider })
    }
}

pub(super) fn java_name(suite: &SupportedCipherSuite) -> String {
    let name = suite.suite().as_str().unwrap_or_default();
    name.replace("TLS13_", "TLS_")
}

/// Makes the server's end of connections. It asks for no client certificate.
#[derive(Clone)]
pub struct Acceptor(pub(super) Arc<ServerConfig>);

impl Acceptor {
    /// Presents `identity`.
    pub fn new(identity: Identity, policy: &Policy) -> Result<Self, SetupError> {
        let mut config = ServerConfig::builder_with_provider(policy.provider.clone())
            .with_protocol_versions(&[policy.version])?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity.0)));
        // Spark's client lists ChaCha20 first, which costs more than AES in hardware.
        config.ignore_client_order = true;
        // Connections last long, so resuming them is not worth a shared table.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        config.enable_secret_extraction = true;
        Ok(Self(Arc::new(config)))
    }

    /// The layer for a connection that was just accepted.
    pub fn accept(&self) -> Result<Box<dyn RecordLayer>, AuthError> {
        Ok(Box::new(self.layer()?))
    }

    pub(super) fn layer(&self) -> Result<TlsLayer<UnbufferedServerConnection>, AuthError> {
        TlsLayer::new(UnbufferedServerConnection::new(self.0.clone())?)
    }
}

/// Makes the client's end of connections. Like Spark's client, it checks no host name.
#[derive(Clone, Debug)]
pub struct Connector(pub(super) Arc<ClientConfig>);

impl Connector {
    /// Accepts a certificate that is in `trusted` or chains to one; with `None`, any at all.
    pub fn new(trusted: Option<Certificates>, policy: &Policy) -> Result<Self, SetupError> {
        let algorithms = policy.provider.signature_verification_algorithms;
        let mut config = ClientConfig::builder_with_provider(policy.provider.clone())
            .with_protocol_versions(&[policy.version])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier {
                trusted,
                algorithms,
            }))
            .with_no_client_auth();
        config.resumption = Resumption::disabled();
        config.enable_secret_extraction = true;
        Ok(Self(Arc::new(config)))
    }

    /// The layer for a new connection. Its first output is waiting to be taken.
    pub fn connect(&self) -> Result<Box<dyn RecordLayer>, AuthError> {
        Ok(Box::new(self.layer()?))
    }

    pub(super) fn layer(&self) -> Result<TlsLayer<UnbufferedClientConnection>, AuthError> {
        // rustls wants a name, and does not send one that is an address.
        let unnamed = ServerName::from(Ipv4Addr::UNSPECIFIED);
        TlsLayer::new(UnbufferedClientConnection::new(self.0.clone(), unnamed)?)
    }
}
