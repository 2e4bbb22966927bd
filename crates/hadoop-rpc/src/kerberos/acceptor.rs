//! A server's identity, and who it takes its callers for.

use std::path::PathBuf;
use std::sync::Arc;

use croupier_sys::gss::Context;

use super::login::keys_of;
use super::principal::{Principal, default_realm, on_this_host};
use super::rules::Rules;
use super::{KerberosError, Login};
use crate::protocol::messages::SaslAuth;
use crate::{Configuration, ConfigurationError};

const RULES: &str = "hadoop.security.auth_to_local";
const MECHANISM: &str = "hadoop.security.auth_to_local.mechanism";

/// What a server needs to check tickets. It never asks a KDC, and it reads the keytab for each
/// connection, so new keys need no restart.
#[derive(Clone, Debug)]
pub struct Acceptor {
    principal: String,
    pub(crate) offer: SaslAuth,
    keytab: PathBuf,
    rules: Arc<Rules>,
    default_realm: Option<String>,
}

/// A client whose ticket is good.
pub struct Accepted {
    pub context: Context,
    pub principal: String,
    /// Empty unless the client wants the server to prove itself.
    pub reply: Vec<u8>,
}

impl Acceptor {
    /// Serves as `principal`, which is `SERVICE/HOST[@REALM]` and may have `_HOST` in it. Callers
    /// of the default realm are known by their first component, and others are refused.
    ///
    /// It blocks while it checks that `keytab` has the principal's keys.
    pub fn new(principal: &str, keytab: impl Into<PathBuf>) -> Result<Self, KerberosError> {
        let (principal, keytab) = (on_this_host(principal), keytab.into());
        let Some(Principal {
            service,
            host: Some(host),
            ..
        }) = Principal::parse(&principal)
        else {
            let problem = format!("a server's must be SERVICE/HOST@REALM, unlike {principal:?}");
            return Err(KerberosError::WrongPrincipal(problem));
        };
        keys_of(&principal, &keytab)?;
        Ok(Self {
            offer: SaslAuth::kerberos(service, host),
            principal,
            keytab,
            rules: Arc::default(),
            default_realm: default_realm()?,
        })
    }

    /// Names callers by `hadoop.security.auth_to_local` and its `.mechanism`.
    /// The patterns cannot look around or refer back.
    pub fn with_rules_of(mut self, cluster: &Configuration) -> Result<Self, ConfigurationError> {
        let is_mit = cluster.is_second_of(MECHANISM, ["hadoop", "mit"])?;
        let text = cluster.get(RULES).unwrap_or_else(|| "DEFAULT".to_owned());
        let rules = Rules::parse(&text, is_mit);
        self.rules = Arc::new(rules.map_err(|why| ConfigurationError::invalid(RULES, why))?);
        Ok(self)
    }

    /// Its principal, with `_HOST` replaced.
    pub fn principal(&self) -> &str {
        &self.principal
    }

    /// Has the KDC make a ticket for this server, and accepts it. That finds a keytab which is out
    /// of date, and a clock that differs from the KDC's. It blocks.
    pub fn check(&self) -> Result<(), KerberosError> {
        let login = Login::keytab(&self.principal, &self.keytab);
        let (_, token) = login.initiate(&self.principal)?;
        self.accept(&token).map(drop)
    }

    /// Blocks.
    pub(crate) fn accept(&self, token: &[u8]) -> Result<Accepted, KerberosError> {
        let (_, keys) = keys_of(&self.principal, &self.keytab)?;
        let doing = format!("{} checking a ticket", self.principal);
        let (context, principal, reply) =
            Context::accept(&keys, token).map_err(|error| KerberosError::of(error, &doing))?;
        Ok(Accepted {
            context,
            principal,
            reply,
        })
    }

    pub(crate) fn user_of(&self, principal: &str) -> Result<String, String> {
        self.rules.user_of(principal, self.default_realm.as_deref())
    }
}
