//! Who a client claims to be, and how it proves that.

use croupier_auth::digest_md5::Qop;

use crate::kerberos::Login;
use crate::{Configuration, ConfigurationError, Protection, Token};

const FALL_BACK: &str = "ipc.client.fallback-to-simple-auth-allowed";

/// The identity a client calls under. Connections are never shared between different ones.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Credentials {
    pub(crate) proof: Proof,
    pub(crate) effective_user: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Proof {
    Simple(String),
    Token(Token, Vec<Qop>),
    Kerberos(KerberosProof),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct KerberosProof {
    pub login: Login,
    pub server: String,
    pub protections: Vec<Protection>,
    pub may_fall_back: bool,
}

impl Credentials {
    /// SIMPLE authentication: the server takes the name on trust.
    pub fn user(name: impl Into<String>) -> Self {
        Proof::Simple(name.into()).into()
    }

    /// TOKEN authentication, at the first of `protections` that the server offers.
    /// A server that offers none of them, or no TOKEN at all, is sent no call.
    pub fn token(token: Token, protections: &[Protection]) -> Self {
        Proof::Token(token, Protection::qops(protections)).into()
    }

    /// KERBEROS authentication, at the first of `protections` that the server offers.
    /// A server that offers none of them, or no KERBEROS at all, is sent no call.
    ///
    /// The server must prove to be the principal `server`. There `_HOST` stands for the host that
    /// is called, a glob such as `rm/*@EXAMPLE.COM` allows several, and the realm may be left out.
    pub fn kerberos(login: Login, server: impl Into<String>, protections: &[Protection]) -> Self {
        Proof::Kerberos(KerberosProof {
            login,
            server: server.into(),
            protections: protections.to_vec(),
            may_fall_back: false,
        })
        .into()
    }

    /// KERBEROS as a cluster's files ask for it. `server_key`, or its `.pattern` if that is set,
    /// gives the server's principal, and `hadoop.rpc.protection` the levels.
    ///
    /// With `ipc.client.fallback-to-simple-auth-allowed`, a server that offers no KERBEROS is
    /// called with SIMPLE. A failure of Kerberos itself never leads to SIMPLE.
    pub fn from_configuration(
        cluster: &Configuration,
        login: Login,
        server_key: &str,
    ) -> Result<Self, ConfigurationError> {
        let pattern = cluster.trimmed(&format!("{server_key}.pattern"));
        let principal = cluster.trimmed(server_key);
        let server = match (
            pattern,
            principal.as_ref().and_then(|one| one.split_once('@')),
        ) {
            // An offer names no realm, and the server's need not be the default one.
            (Some(pattern), Some((_, realm))) if !pattern.contains('@') => {
                Some(format!("{pattern}@{realm}"))
            }
            (pattern, _) => pattern.or(principal),
        };
        let unset = || ConfigurationError::invalid(server_key, "set it to the server's principal");
        Ok(Proof::Kerberos(KerberosProof {
            login,
            server: server.ok_or_else(unset)?,
            protections: cluster.protections()?,
            may_fall_back: cluster.flag(FALL_BACK)?,
        })
        .into())
    }

    /// Calls as `user`, which the server allows only its proxy users, and never with a token.
    #[must_use]
    pub fn on_behalf_of(mut self, user: impl Into<String>) -> Self {
        self.effective_user = Some(user.into());
        self
    }
}

impl From<Proof> for Credentials {
    fn from(proof: Proof) -> Self {
        Self {
            proof,
            effective_user: None,
        }
    }
}
