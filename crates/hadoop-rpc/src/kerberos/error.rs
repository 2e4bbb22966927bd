use croupier_sys::gss;

/// Why Kerberos failed. Each text has the particulars, and no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KerberosError {
    /// MIT's library cannot be loaded.
    #[error("the Kerberos library is missing: {0}")]
    MissingLibrary(String),
    /// The keytab cannot be opened.
    #[error("cannot read the keytab {0}")]
    UnreadableKeytab(String),
    /// The KDC or the keytab does not know a principal, their keys for it differ, or the server
    /// is not the one expected.
    #[error("wrong Kerberos principal or key: {0}")]
    WrongPrincipal(String),
    /// The ticket cache is absent or empty.
    #[error("there is no Kerberos ticket: {0}")]
    NoTicket(String),
    /// The ticket's time is over.
    #[error("the Kerberos ticket has expired: {0}")]
    ExpiredTicket(String),
    /// Two of the client, the server and the KDC disagree about the time.
    #[error("clock skew is too great for Kerberos: {0}")]
    ClockSkew(String),
    /// No KDC is known for the realm, or none answers.
    #[error("the KDC is unreachable: {0}")]
    UnreachableKdc(String),
    /// The server did not take the ticket, and this is all that it said.
    #[error("the server refused the Kerberos ticket: {0}")]
    Refused(String),
    /// Anything else.
    #[error("Kerberos failed: {0}")]
    Other(String),
}

/// Where the numbers of MIT's error table `krb5` begin.
const TABLE_BASE: i32 = -1_765_328_384;
const NO_CRED: u8 = 7;
const CREDENTIALS_EXPIRED: u8 = 11;

impl KerberosError {
    /// Classifies a failure of what `doing` describes.
    pub(super) fn of(error: gss::Error, doing: &str) -> Self {
        let (routine, code, text) = match error {
            gss::Error::NoLibrary(cause) => return Self::MissingLibrary(cause),
            gss::Error::Status {
                routine,
                code,
                text,
            } => (routine, code, text),
        };
        let kind = match (code.wrapping_sub(TABLE_BASE), routine) {
            // The KDC's C_PRINCIPAL_UNKNOWN, S_PRINCIPAL_UNKNOWN and PREAUTH_FAILED.
            (6 | 7 | 24, _)
            // BAD_INTEGRITY, NOT_US, BADMATCH, MODIFIED, BADKEYVER and NOKEY.
            | (31 | 35 | 36 | 41 | 44 | 45, _)
            // KT_NOTFOUND, the client's PREAUTH_FAILED, and KT_KVNONOTFOUND.
            | (181 | 210 | 230, _) => Self::WrongPrincipal,
            // TKT_NYV, SKEW and KDCREP_SKEW.
            (33 | 37 | 148, _) => Self::ClockSkew,
            // REALM_UNKNOWN, KDC_UNREACH and REALM_CANT_RESOLVE.
            (154 | 156 | 220, _) => Self::UnreachableKdc,
            // TKT_EXPIRED.
            (32, _) | (_, CREDENTIALS_EXPIRED) => Self::ExpiredTicket,
            // CC_NOTFOUND and FCC_NOFILE.
            (141 | 195, _) | (_, NO_CRED) => Self::NoTicket,
            _ => Self::Other,
        };
        kind(format!("{doing}: {text}"))
    }

    pub(crate) fn other(cause: impl ToString) -> Self {
        Self::Other(cause.to_string())
    }
}
