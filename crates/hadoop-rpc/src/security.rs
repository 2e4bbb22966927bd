//! Tokens, levels of protection, and who a server takes a client for.

use std::hash::{Hash, Hasher};

use base64::prelude::{BASE64_STANDARD, Engine};
use croupier_auth::Secret;
use croupier_auth::digest_md5::Qop;

/// Open to all who may call anything, since Java asks it over any connection.
pub(crate) const INFO_PROTOCOL: &str = "org.apache.hadoop.ipc.ProtocolMetaInfoPB";

/// A Hadoop token. Its kind and service only select it in Java, and are never sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token {
    pub(crate) sasl_user: String,
    pub(crate) sasl_password: Secret,
}

impl Token {
    /// A token from its raw identifier and password.
    pub fn new(identifier: &[u8], password: &[u8]) -> Self {
        Self {
            sasl_user: BASE64_STANDARD.encode(identifier),
            sasl_password: BASE64_STANDARD.encode(password).into(),
        }
    }
}

impl Hash for Token {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.sasl_user.hash(state);
    }
}

/// What a server knows about a token's identifier.
#[derive(Debug)]
pub struct TokenOwner {
    pub(crate) user: String,
    pub(crate) sasl_password: Secret,
}

impl TokenOwner {
    /// Whoever proves to have `password` calls as `user`.
    pub fn new(user: impl Into<String>, password: &[u8]) -> Self {
        Self {
            user: user.into(),
            sasl_password: BASE64_STANDARD.encode(password).into(),
        }
    }
}

/// A value of `hadoop.rpc.protection`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Protection {
    /// Calls travel unprotected once the caller is known.
    Authentication,
    /// Calls are signed.
    Integrity,
    /// Calls are signed and encrypted. With a token, the ciphers are the dated ones of DIGEST-MD5.
    Privacy,
}

impl Protection {
    pub(crate) const ALL: [Self; 3] = [Self::Authentication, Self::Integrity, Self::Privacy];

    pub(crate) fn qops(protections: &[Self]) -> Vec<Qop> {
        let qop = |protection: &Self| match protection {
            Self::Authentication => Qop::Authentication,
            Self::Integrity => Qop::Integrity,
            Self::Privacy => Qop::Privacy,
        };
        protections.iter().map(qop).collect()
    }

    pub(crate) fn from_qop(qop: Qop) -> Self {
        match qop {
            Qop::Authentication => Self::Authentication,
            Qop::Integrity => Self::Integrity,
            Qop::Privacy => Self::Privacy,
        }
    }
}

/// The user behind a connection.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Caller {
    /// The user's name. A principal has been turned into it by the `auth_to_local` rules.
    pub user: String,
    /// How the name was established.
    pub authentication: Authentication,
    /// The proxy user who calls on behalf of `user`, and whom `authentication` is about.
    pub real_user: Option<String>,
    /// The principal whose ticket was shown.
    pub principal: Option<String>,
    /// Those that service ACLs leave open, if there are such.
    pub(crate) protocols: Option<Vec<String>>,
}

impl Caller {
    pub(crate) fn new(user: String, authentication: Authentication) -> Self {
        Self {
            user,
            authentication,
            real_user: None,
            principal: None,
            protocols: None,
        }
    }

    pub(crate) fn check_access(&self, protocol: &str) -> Result<(), String> {
        let is_closed = |open: &Vec<String>| {
            !(open.iter()).any(|one| one == protocol || protocol == INFO_PROTOCOL)
        };
        if self.protocols.as_ref().is_some_and(is_closed) {
            let user = &self.user;
            return Err(format!(
                "User {user} is not authorized for protocol {protocol}"
            ));
        }
        Ok(())
    }
}

/// How a caller was identified.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Authentication {
    /// The name is only the caller's claim.
    Simple,
    /// The caller proved to have a token.
    Token(Protection),
    /// The caller showed a Kerberos ticket.
    Kerberos(Protection),
}
