//! Who may connect: TLS, Spark's handshakes, the secrets they need, and the count of refusals.
//!
//! What an admitted client may then ask for is decided where requests are authorised.

mod handshake;
mod secrets;
pub(crate) mod settings;
pub(crate) mod tls_settings;

use std::sync::Arc;

use croupier_auth::spark::Options;
use croupier_base::metrics::Metric;
use croupier_base::settings::{Declaration, SettingError, Settings};
use croupier_net::admission::{self, Certificate, HandshakeSupervisor};
pub(crate) use croupier_net::admission::{Cause, Refusal};
use croupier_net::{Closed, Link};
use croupier_state::Store;

use self::handshake::authenticate;
use self::secrets::Secrets;
pub use self::secrets::{SecretError, SecretStorage};
use self::settings::{configured_secret, handshake_options, process_environment};
use self::tls_settings::TlsSettings;
use crate::handover::Admission;

pub(crate) struct Security {
    /// `None` while authentication is off.
    options: Option<Options>,
    certificate: Option<Certificate>,
    pub(crate) secrets: Secrets,
    pub(crate) handshakes: HandshakeSupervisor,
}

impl Security {
    /// Reads key files and stored secrets, so it blocks.
    pub(crate) fn new(settings: &Settings, store: Arc<Store>) -> Result<Self, SettingError> {
        let options = handshake_options(settings)?;
        let shared_secret = match options {
            Some(_) => configured_secret(settings, process_environment)?,
            None => None,
        };
        let watch = |tls: TlsSettings| {
            let tls = Arc::new(tls);
            let reader = tls.clone();
            Certificate::watch(
                settings,
                move || reader.read_key_files(),
                move |files| tls.acceptor(files),
            )
        };
        let tls = TlsSettings::new(settings, process_environment)?;
        Ok(Self {
            options,
            certificate: tls.map(watch).transpose()?,
            secrets: Secrets::recover(shared_secret, settings.get(&secrets::WAIT)?, store),
            handshakes: HandshakeSupervisor::new(settings, "spark.ssl.rpc.enabled")?,
        })
    }

    pub(crate) fn declarations() -> impl Iterator<Item = Declaration> {
        let sparks = settings::DECLARATIONS
            .iter()
            .chain(tls_settings::DECLARATIONS);
        (sparks.chain(admission::DECLARATIONS).copied()).chain([secrets::WAIT.declaration])
    }

    pub(crate) fn metrics(&self) -> impl Iterator<Item = Metric> {
        self.handshakes.metrics().chain(self.secrets.metrics())
    }

    pub(crate) fn authenticates(&self) -> bool {
        self.options.is_some()
    }

    pub(crate) fn has_ciphers(&self) -> bool {
        self.options.is_some() || self.certificate.is_some()
    }

    /// Secures a new connection, and returns its application unless authentication is off.
    pub(crate) async fn admit(&self, link: &mut Link) -> Result<Option<String>, Closed> {
        if let Some(certificate) = &self.certificate {
            link.push_layer(certificate.acceptor().accept()?)?;
        }
        let Some(options) = self.options else {
            return Ok(None);
        };
        let peer = link.peer().ip();
        let handshake = authenticate(link, options, &self.secrets);
        let attempt = self.handshakes.supervise(peer, handshake).await;
        self.handshakes.conclude(link, attempt).await.map(Some)
    }

    /// What [`Self::admit`] has established for `link`.
    pub(crate) fn admission(&self, link: &Link, app_id: Option<String>) -> Admission {
        let has_tls = self.certificate.is_some();
        Admission {
            app_id,
            has_tls,
            has_cipher: link.cipher_count() > usize::from(has_tls),
        }
    }

    /// Whether a connection that another process admitted has all the protection required here.
    pub(crate) fn would_admit(&self, admission: &Admission) -> bool {
        let is_enough = |options: Options| {
            let needs_cipher = options.sasl_server_always_encrypts
                || (options.aes.is_some() && !options.sasl_fallback);
            admission.app_id.is_some() && (admission.has_cipher || !needs_cipher)
        };
        (admission.has_tls || self.certificate.is_none()) && self.options.is_none_or(is_enough)
    }

    /// Notes how a connection ended, if that was over a record.
    pub(crate) async fn note_end(&self, link: &mut Link, closed: &Closed) {
        self.handshakes.note_end(link, closed).await;
    }
}
