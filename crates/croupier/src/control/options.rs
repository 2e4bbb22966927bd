//! What the commands share: how they reach the daemon, wait for it and print its answer.

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::client::{self, Found, Location};
use crate::logging::one_line;

/// 1 is a failure, and 2 a mistake on the command line.
const EXIT_NOT_YET: u8 = 3;
const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(super) type Outcome<T> = Result<T, Box<dyn Error>>;

#[derive(clap::Args)]
pub struct WaitFlags {
    /// Wait until it is
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long
    #[arg(long, value_name = "SECONDS", requires = "wait")]
    timeout: Option<u64>,
}

impl WaitFlags {
    /// Asks again until an answer has no obstacle or time is up, and returns the last one.
    pub(super) fn wait_out<T>(
        &self,
        mut answer: Outcome<T>,
        ask_again: impl Fn() -> Outcome<T>,
        obstacle: impl Fn(&T) -> Option<String>,
    ) -> Outcome<T> {
        let limit = self.timeout.map_or(Duration::MAX, Duration::from_secs);
        let (began, mut last_news) = (Instant::now(), String::new());
        while self.wait && began.elapsed() < limit {
            let news = match answer.as_ref().map(&obstacle) {
                Ok(None) => break,
                Ok(Some(news)) => news,
                Err(error) => format!("still waiting: {error}"),
            };
            if news != last_news {
                // Progress is only a courtesy.
                let _ = writeln!(io::stderr(), "{}", one_line(&news));
                last_news = news;
            }
            thread::sleep(POLL_INTERVAL);
            answer = ask_again();
        }
        answer
    }
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    location: Location,
    /// Ask the daemon at this control port, with --key-file or else your Kerberos ticket
    #[arg(
        long,
        value_name = "HOST:PORT",
        global = true,
        conflicts_with_all = ["state_dir", "hadoop_conf_dir"]
    )]
    remote: Option<String>,
    /// For --remote: a copy of control.key from that daemon's state directory
    #[arg(long, value_name = "FILE", global = true, requires = "remote")]
    key_file: Option<PathBuf>,
    /// For --remote with Kerberos: that daemon's principal [default: croupier/_HOST]
    #[arg(
        long,
        value_name = "PRINCIPAL",
        global = true,
        requires = "remote",
        conflicts_with = "key_file"
    )]
    server_principal: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

impl Options {
    pub(super) fn connect(&self) -> Outcome<Found> {
        Ok(match (&self.remote, &self.key_file) {
            (Some(address), Some(key_file)) => client::connect_remote(address, key_file)?,
            (Some(address), None) => {
                client::connect_with_ticket(address, self.server_principal.as_deref())?
            }
            (None, _) => client::connect(&self.location.directories()?)?,
        })
    }

    pub(super) fn print<T: Serialize>(
        &self,
        answer: &T,
        text: impl Fn(&T) -> String,
    ) -> Outcome<ExitCode> {
        let output = if self.json {
            serde_json::to_string_pretty(answer)?
        } else {
            text(answer)
        };
        match writeln!(io::stdout(), "{output}") {
            // `head` has seen enough.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(ExitCode::SUCCESS),
        }
    }
}

pub(super) fn verdict(is_so: bool) -> ExitCode {
    if is_so { 0 } else { EXIT_NOT_YET }.into()
}

/// A Java class name means nothing at a terminal.
pub(super) fn explain(error: hadoop_rpc::Error) -> Box<dyn Error> {
    match error {
        hadoop_rpc::Error::Remote(exception) => exception.message.into(),
        other => other.into(),
    }
}
