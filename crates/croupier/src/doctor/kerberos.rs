//! Whether the daemon can log in, be shown tickets, and ask a secure ResourceManager.

use croupier_base::settings::SettingError;
use hadoop_rpc::Error;
use hadoop_rpc::kerberos::KerberosError;

use super::finding::Finding;
use super::plan::{Plan, bad_setting};
use crate::kerberos::{self, Operators};
use crate::yarn::resource_manager::Watcher;

const SUBJECT: &str = "kerberos";

pub fn check(plan: &Plan) -> Vec<Finding> {
    findings(plan).unwrap_or_else(|error| vec![bad_setting(error)])
}

fn findings(plan: &Plan) -> Result<Vec<Finding>, SettingError> {
    let (settings, mut findings) = (&plan.settings, Vec::new());
    let watcher = plan
        .resource_manager
        .as_ref()
        .filter(|one| one.uses_kerberos);
    if watcher.is_some() || kerberos::keytab(settings)?.is_some() {
        match kerberos::login(settings)?.check() {
            Ok(principal) => findings.push(Finding::ok(SUBJECT, format!("logs in as {principal}"))),
            // The other checks would only repeat it.
            Err(error) => return Ok(vec![problem(&error)]),
        }
    }
    if let Some(Operators { acceptor, .. }) = Operators::new(settings)? {
        let detail = format!(
            "the control port takes tickets for {}",
            acceptor.principal()
        );
        findings.push(match acceptor.check() {
            Ok(()) => Finding::ok(SUBJECT, detail),
            Err(error) => problem(&error),
        });
    }
    findings.extend(watcher.map(ask));
    Ok(findings)
}

fn ask(watcher: &Watcher) -> Finding {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let outcome = match runtime {
        Ok(runtime) => runtime.block_on(watcher.ask_once()),
        Err(error) => return Finding::problem(SUBJECT, error, "check again"),
    };
    let place = format!("the ResourceManager at {}", watcher.addresses);
    let Err(error) = outcome else {
        return Finding::ok(SUBJECT, format!("{place} answers"));
    };
    let detail = format!("cannot ask {place}: {error}");
    match &error {
        Error::Kerberos(cause) => Finding::problem(SUBJECT, detail, kerberos::fix(cause)),
        Error::Authentication(_) | Error::Remote(_) => {
            let fix = "compare core-site.xml with the ResourceManager's, and see that \
                       security.applicationclient.protocol.acl admits the daemon";
            Finding::problem(SUBJECT, detail, fix)
        }
        _ => Finding::warning(SUBJECT, detail, "check that it runs, and the network"),
    }
}

fn problem(error: &KerberosError) -> Finding {
    Finding::problem(SUBJECT, error, kerberos::fix(error))
}
