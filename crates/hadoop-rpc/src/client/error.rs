use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::kerberos::KerberosError;
use crate::{ErrorCode, RemoteException, WireError};

/// Why a call failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server answered with an exception.
    #[error("{0}{hint}", hint = kerberos_hint(.0))]
    Remote(RemoteException),
    /// No connection could be made, so the call was not sent.
    #[error("cannot connect to {address}: {cause}")]
    Connect {
        /// The server tried last.
        address: String,
        /// What went wrong.
        cause: Arc<io::Error>,
    },
    /// The connection broke. The call may have run.
    #[error("the connection was lost: {0}")]
    Disconnected(Arc<io::Error>),
    /// No reply came in time. The call may have run.
    #[error("no reply within {0:?}")]
    Timeout(Duration),
    /// The server does not offer the authentication or protection demanded, or failed to prove
    /// that it knows the token. The call was not sent.
    #[error("cannot authenticate: {0}")]
    Authentication(String),
    /// No ticket could be had, or the server did not take it. The call was not sent.
    #[error(transparent)]
    Kerberos(#[from] KerberosError),
    /// The request could not be encoded, or the reply decoded.
    #[error("bad message: {0}")]
    Wire(#[from] WireError),
}

impl Error {
    pub(super) fn disconnected(cause: impl Into<io::Error>) -> Self {
        Self::Disconnected(Arc::new(cause.into()))
    }

    pub(super) fn is_remote(&self, class: &str) -> bool {
        matches!(self, Self::Remote(exception) if exception.class == class)
    }

    /// Whether the server may simply not be there, or not be ready, yet.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Connect { .. } | Self::Disconnected(_) | Self::Timeout(_)
        ) || self.is_remote(RemoteException::STANDBY)
            || self.is_remote(RemoteException::RETRIABLE)
    }
}

pub(super) const NEEDS_KERBEROS: &str =
    " (the server takes Kerberos, and this client has no login)";

/// A server that refuses SIMPLE lists what it would take only in its message.
fn kerberos_hint(exception: &RemoteException) -> &'static str {
    let is_refusal = exception.code == Some(ErrorCode::FatalUnauthorized);
    if is_refusal && exception.message.contains("KERBEROS") {
        NEEDS_KERBEROS
    } else {
        ""
    }
}
