//! Finds the local daemon through its state directories.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use croupier_base::settings::{SettingError, Settings};
use hadoop_rpc::kerberos::{KerberosError, Login};
use hadoop_rpc::{BlockingClient, Client, Credentials, Error, Protection, Target};

use super::address;
use super::protocol::{ControlProxy, StatusRequest, StatusResponse};
use crate::config;
use crate::control_key::ControlKey;
use crate::kerberos;
use crate::yarn::site::Site;

const PATIENCE: Duration = Duration::from_secs(10);
const DEFAULT_PRINCIPAL: &str = "croupier/_HOST";

/// The flags that say where the daemon is.
#[derive(clap::Args)]
pub struct Location {
    /// A state directory of the daemon; repeat it to try each copy
    /// [default: $STATE_DIRECTORY, else ~/.local/state/croupier]
    #[arg(long, value_name = "DIR", global = true, value_delimiter = ',')]
    state_dir: Vec<PathBuf>,
    /// On YARN: take the state directories from yarn-site.xml in DIR
    #[arg(long, value_name = "DIR", global = true)]
    hadoop_conf_dir: Option<PathBuf>,
}

impl Location {
    pub fn directories(&self) -> Result<Vec<PathBuf>, SettingError> {
        if !self.state_dir.is_empty() {
            return Ok(self.state_dir.clone());
        }
        let none = Settings::default();
        match &self.hadoop_conf_dir {
            Some(directory) => {
                let directories = Site::read(directory, &none)?.state_dirs()?;
                Ok(directories.into_iter().map(PathBuf::from).collect())
            }
            None => config::state_dirs(&none),
        }
    }
}

/// A daemon that has accepted our token or ticket.
pub struct Found {
    pub control: ControlProxy<BlockingClient>,
    /// What it said when it was found.
    pub status: StatusResponse,
}

/// What each state directory led to.
#[derive(Debug, thiserror::Error)]
#[error("cannot reach the daemon: {}", .0.join("; "))]
pub struct Unreachable(Vec<String>);

/// Tries all `directories` at once, so that a hung disk hides nothing while another works.
pub fn connect(directories: &[PathBuf]) -> Result<Found, Unreachable> {
    let (sender, outcomes) = mpsc::channel();
    let mut reasons = Vec::new();
    for (index, directory) in directories.iter().cloned().enumerate() {
        reasons.push(format!(
            "no answer by way of {} within {PATIENCE:?}",
            directory.display()
        ));
        let sender = sender.clone();
        thread::spawn(move || drop(sender.send((index, connect_through(&directory)))));
    }
    drop(sender);
    let deadline = Instant::now() + PATIENCE;
    let time_left = || deadline.saturating_duration_since(Instant::now());
    while let Ok((index, outcome)) = outcomes.recv_timeout(time_left()) {
        match outcome {
            Ok(found) => return Ok(found),
            Err(reason) => reasons[index] = reason.to_string(),
        }
    }
    Err(Unreachable(reasons))
}

/// Asks a daemon on any machine.
pub fn connect_remote(address: &str, key_file: &Path) -> Result<Found, Unreachable> {
    let key = croupier_state::read_key_file(key_file);
    let found = key.and_then(|key| {
        greet(address, holder_of(&key))
            .map_err(|problem| io::Error::other(format!("{address}: {problem}")))
    });
    found.map_err(|error| Unreachable(vec![error.to_string()]))
}

/// The same with the user's Kerberos ticket.
pub fn connect_with_ticket(address: &str, principal: Option<&str>) -> Result<Found, Unreachable> {
    let (login, principal) = (
        Login::ticket_cache(),
        principal.unwrap_or(DEFAULT_PRINCIPAL),
    );
    let credentials = Credentials::kerberos(login, principal, &[Protection::Privacy]);
    greet(address, credentials)
        .map_err(|problem| Unreachable(vec![format!("{address}: {problem}")]))
}

fn connect_through(directory: &Path) -> io::Result<Found> {
    let key = croupier_state::read_control_key(directory).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => io::Error::other(format!("{error}; give its --state-dir")),
        _ => error,
    })?;
    let address = address::read(directory)?;
    greet(&address.to_string(), holder_of(&key)).map_err(|problem| {
        let file = directory.join(address::FILE);
        io::Error::other(format!("{address}, named in {}: {problem}", file.display()))
    })
}

fn holder_of(key: &[u8; 32]) -> Credentials {
    let token = ControlKey::new(key).token("command line");
    Credentials::token(token, &[Protection::Privacy])
}

fn greet(address: &str, credentials: Credentials) -> io::Result<Found> {
    let client = BlockingClient::new(Client::new())?;
    let control: ControlProxy<_> = client.proxy(Target::new(address, credentials).idempotent());
    let status = control.get_status(StatusRequest {});
    let status = status.map_err(|error| io::Error::other(explain(&error)))?;
    Ok(Found { control, status })
}

fn explain(error: &Error) -> String {
    match error {
        Error::Connect { cause, .. } => cause.to_string(),
        Error::Remote(refusal) if refusal.class.ends_with(".SaslException") => {
            "the daemon there has another control key".to_owned()
        }
        Error::Remote(refusal) if refusal.class.ends_with(".AuthorizationException") => {
            format!("{}; see croupier.control.operators", refusal.message)
        }
        Error::Kerberos(KerberosError::WrongPrincipal(_)) => {
            format!("{error}; name the daemon's with --server-principal")
        }
        Error::Kerberos(cause) => format!("{error}; {}", kerberos::fix(cause)),
        Error::Authentication(_) => format!("{error}; a daemon without operators needs --key-file"),
        other => other.to_string(),
    }
}
