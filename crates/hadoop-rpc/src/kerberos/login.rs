//! A client's identity, and the tickets that prove it.

use std::fs::File;
use std::hash::{Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use croupier_sys::gss::{self, Context, Credential, Name};
use tokio::sync::Mutex;

use super::KerberosError;
use super::principal::on_this_host;
use crate::thread::on_own_thread;

/// Where a client's tickets come from. Nothing is read before they are needed.
#[derive(Clone, Debug)]
pub struct Login {
    source: Arc<Source>,
    /// However many connections wait for a silent KDC, they hold one thread.
    turn: Arc<Mutex<()>>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Source {
    Keytab { principal: String, path: PathBuf },
    Cache(Option<String>),
}

impl PartialEq for Login {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Eq for Login {}

impl Hash for Login {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.source.hash(state);
    }
}

impl Login {
    /// Logs in as `principal`, which may have `_HOST` in it. The tickets stay in memory. A new
    /// connection that finds them half spent or expired reads the keytab and logs in again.
    pub fn keytab(principal: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        let (principal, path) = (principal.into(), path.into());
        Self::new(Source::Keytab { principal, path })
    }

    /// The tickets that `kinit` has left in the user's cache, or in `$KRB5CCNAME`. Each new
    /// connection reads them again, so they last as long as `kinit -R` or the like renews them.
    pub fn ticket_cache() -> Self {
        Self::new(Source::Cache(None))
    }

    /// The same with another cache, such as `FILE:/run/app/tickets`.
    pub fn ticket_cache_at(name: impl Into<String>) -> Self {
        Self::new(Source::Cache(Some(name.into())))
    }

    fn new(source: Source) -> Self {
        Self {
            source: Arc::new(source),
            turn: Arc::default(),
        }
    }

    /// Makes sure of a ticket now, and returns its principal. It blocks.
    pub fn check(&self) -> Result<String, KerberosError> {
        self.log_in().map(|(_, principal)| principal)
    }

    /// Runs `work`, which may block.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, KerberosError> + Send + 'static,
    ) -> Result<T, KerberosError> {
        let (turn, login) = (self.turn.clone().lock_owned().await, self.clone());
        let outcome = on_own_thread(move || {
            let _turn = turn;
            work(&login)
        });
        outcome.await.map_err(KerberosError::other)?
    }

    /// Gets a ticket for `server`, and returns the token that shows it.
    pub(crate) fn initiate(&self, server: &str) -> Result<(Initiated, Vec<u8>), KerberosError> {
        let (credential, principal) = self.log_in()?;
        let failed = |error| KerberosError::of(error, &format!("{principal} calling {server}"));
        let server = Name::new(server).map_err(failed)?;
        let (context, token) = Context::initiate(&credential, &server).map_err(failed)?;
        let initiated = Initiated {
            principal,
            context,
            credential,
            server,
        };
        Ok((initiated, token))
    }

    fn log_in(&self) -> Result<(Credential, String), KerberosError> {
        let (principal, path) = match &*self.source {
            Source::Keytab { principal, path } => (on_this_host(principal), path),
            Source::Cache(cache) => {
                let cache = cache.as_deref().map(str::as_bytes);
                let credential = Credential::for_initiating(None, cache, None);
                return unless_expired(credential, "reading the ticket cache");
            }
        };
        // The library would only say that it has no ticket.
        let (name, _) = keys_of(&principal, path)?;
        let (keytab, doing) = (keytab_name(path), format!("logging in as {principal}"));
        let cache = [b"MEMORY:hadoop-rpc ", principal.as_bytes(), b" ", &keytab].concat();
        let attempt = || {
            let credential = Credential::for_initiating(Some(&name), Some(&cache), Some(&keytab));
            unless_expired(credential, &doing)
        };
        match attempt() {
            // While it has an old ticket, the library hides why it could not get a new one.
            Err(KerberosError::ExpiredTicket(_)) => {
                gss::destroy_cache(&cache).map_err(|error| KerberosError::of(error, &doing))?;
                attempt()
            }
            outcome => outcome,
        }
    }
}

fn unless_expired(
    credential: Result<Credential, gss::Error>,
    doing: &str,
) -> Result<(Credential, String), KerberosError> {
    let failed = |error| KerberosError::of(error, doing);
    let credential = credential.map_err(failed)?;
    match credential.inquire().map_err(failed)? {
        (principal, 0) => Err(KerberosError::ExpiredTicket(format!(
            "{doing}: it is that of {principal}"
        ))),
        (principal, _) => Ok((credential, principal)),
    }
}

/// The keys of `principal` as the keytab has them now.
pub(super) fn keys_of(principal: &str, keytab: &Path) -> Result<(Name, Credential), KerberosError> {
    let doing = format!("looking for {principal} in {}", keytab.display());
    let failed = |error| match KerberosError::of(error, &doing) {
        KerberosError::NoTicket(text) => KerberosError::WrongPrincipal(text),
        other => other,
    };
    let name = Name::new(principal).map_err(failed)?;
    File::open(keytab).map_err(|cause| {
        KerberosError::UnreadableKeytab(format!("{}: {cause}", keytab.display()))
    })?;
    let keys = Credential::for_accepting(&name, &keytab_name(keytab)).map_err(failed)?;
    Ok((name, keys))
}

fn keytab_name(path: &Path) -> Vec<u8> {
    [b"FILE:", path.as_os_str().as_bytes()].concat()
}

/// A client that has shown its ticket.
pub struct Initiated {
    pub principal: String,
    context: Context,
    credential: Credential,
    server: Name,
}

impl Initiated {
    /// Checks the server's reply. It may block.
    pub fn confirm(mut self, reply: &[u8]) -> Result<Context, KerberosError> {
        let confirmed = self.context.confirm(&self.credential, &self.server, reply);
        confirmed.map_err(|error| KerberosError::of(error, "checking the server's reply"))?;
        Ok(self.context)
    }
}
