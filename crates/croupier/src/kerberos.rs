//! The daemon's Kerberos identity, and the operators whose tickets it takes. See docs/kerberos.md.

use croupier_base::settings::{Declaration, Setting, SettingError, Settings};
use croupier_stores::Keytab;
use hadoop_rpc::Acl;
use hadoop_rpc::kerberos::{Acceptor, KerberosError, Login};

use crate::hadoop;

pub const PRINCIPAL: Setting<String> = Setting::text(
    "croupier.kerberos.principal",
    "",
    "The daemon's [Kerberos](kerberos.md) principal, such as `croupier/_HOST@EXAMPLE.COM`.",
);
pub const KEYTAB: Setting<String> = Setting::text(
    "croupier.kerberos.keytab",
    "",
    "The file with the keys of that principal.",
);
const OPERATORS: Setting<Vec<String>> = Setting::list(
    "croupier.control.operators",
    "",
    "The users who may [control the daemon with a Kerberos ticket](kerberos.md#let-operators-use-their-tickets).",
);
const OPERATOR_GROUPS: Setting<Vec<String>> = Setting::list(
    "croupier.control.operatorGroups",
    "",
    "The groups on the daemon's host whose members may do the same.",
);

pub const DECLARATIONS: [Declaration; 5] = [
    PRINCIPAL.declaration,
    KEYTAB.declaration,
    OPERATORS.declaration,
    OPERATOR_GROUPS.declaration,
    hadoop::CONF_DIR.declaration,
];

/// The daemon's own.
pub fn keytab(settings: &Settings) -> Result<Option<Keytab>, SettingError> {
    keytab_in(settings, &PRINCIPAL, &KEYTAB)
}

pub fn keytab_in(
    settings: &Settings,
    principal_key: &Setting<String>,
    path_key: &Setting<String>,
) -> Result<Option<Keytab>, SettingError> {
    let (principal, path) = (settings.get(principal_key)?, settings.get(path_key)?);
    match (principal.is_empty(), path.is_empty()) {
        (false, false) => Ok(Some(Keytab { principal, path })),
        (true, true) => Ok(None),
        _ => Err(path_key.invalid(format!("set both this and {}", principal_key.key()))),
    }
}

/// By the daemon's keytab, or else by its user's ticket cache.
pub fn login(settings: &Settings) -> Result<Login, SettingError> {
    Ok(Keytab::login(keytab(settings)?.as_ref()))
}

/// Who may use a ticket on the control port, and what checks it.
#[derive(Clone)]
pub struct Operators {
    pub acceptor: Acceptor,
    pub acl: Acl,
}

impl Operators {
    /// `None` if the settings name nobody. It reads the keytab, and asks no KDC.
    pub fn new(settings: &Settings) -> Result<Option<Self>, SettingError> {
        let (users, groups) = (settings.get(&OPERATORS)?, settings.get(&OPERATOR_GROUPS)?);
        let keytab = keytab(settings)?;
        if users.is_empty() && groups.is_empty() {
            return Ok(None);
        }
        let needed = || KEYTAB.invalid("the daemon needs one to check operators' tickets");
        let Keytab { principal, path } = keytab.ok_or_else(needed)?;
        let acceptor = Acceptor::new(&principal, path)
            .map_err(|error| KEYTAB.invalid(format!("{error}; {}", fix(&error))))?;
        let acceptor = acceptor.with_rules_of(&hadoop::configuration(settings)?);
        Ok(Some(Self {
            acceptor: acceptor.map_err(hadoop::setting_error)?,
            acl: Acl::new(users, groups),
        }))
    }
}

/// What an operator can do about `error`.
pub fn fix(error: &KerberosError) -> &'static str {
    match error {
        KerberosError::MissingLibrary(_) => "install libgssapi-krb5-2 (Debian) or krb5-libs (RHEL)",
        KerberosError::UnreadableKeytab(_) => "let the daemon's user read the keytab",
        KerberosError::WrongPrincipal(_) => {
            "compare the principal with `klist -k KEYTAB` and with the KDC's"
        }
        KerberosError::NoTicket(_) | KerberosError::ExpiredTicket(_) => "run kinit",
        KerberosError::ClockSkew(_) => "set this host's clock, and the KDC's, by NTP",
        KerberosError::UnreachableKdc(_) => "check the realm's kdc in krb5.conf, and the network",
        KerberosError::Refused(_) => "check the server's clock and keytab",
        _ => "set KRB5_TRACE=/dev/stderr to see each step",
    }
}
