//! The commands that ask a running daemon.

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::client::{self, Found, Location};
use super::protocol::drain_request::Action;
use super::protocol::{
    AddMasterRequest, ApplicationStoppedRequest, DescribeApplicationRequest, DrainRequest,
    DrainResponse, HandOverRequest, ListApplicationsRequest, ListMastersRequest,
    ListSettingsRequest, ListShufflesRequest, LogLevelRequest, ReloadRequest, RemoveMasterRequest,
};
use super::report;
use super::workers::{self, WorkerAction};
use crate::logging::one_line;

/// 1 is a failure, and 2 a mistake on the command line.
const EXIT_NOT_YET: u8 = 3;
const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(super) type Outcome<T> = Result<T, Box<dyn Error>>;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the running daemon's health, addresses and counts
    Status(Options),
    /// List the applications that the daemon knows
    Apps {
        #[command(subcommand)]
        action: Option<AppAction>,
        #[command(flatten)]
        options: Options,
    },
    /// Stop a worker taking new data, and tell whether this node is safe to remove (exit code 0)
    /// or still held (3)
    ///
    /// The worker takes none until `drain --cancel`. `serve` only tells.
    Drain {
        /// Only tell, and change nothing
        #[arg(long, conflicts_with = "cancel")]
        ask: bool,
        /// Let a worker take new data again
        #[arg(long, conflicts_with = "wait")]
        cancel: bool,
        #[command(flatten)]
        waiting: WaitFlags,
        #[command(flatten)]
        options: Options,
    },
    /// Tell whether a rolling restart may go on to the next node (exit code 0) or not yet (3)
    ///
    /// A worker is ready once its master gives it slots and every running driver uses it again.
    /// A master is ready once it votes and is in touch with a leader.
    Ready {
        #[command(flatten)]
        waiting: WaitFlags,
        #[command(flatten)]
        options: Options,
    },
    /// List the workers that a master knows, or drain, exclude or forget some
    Workers {
        #[command(subcommand)]
        action: Option<WorkerAction>,
        #[command(flatten)]
        options: Options,
    },
    /// List the shuffles of a master's cluster, or those on a worker
    Shuffles(Options),
    /// List the settings that the daemon runs with, as far as they differ from the defaults
    Settings {
        /// List the defaults too
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        options: Options,
    },
    /// List the masters with their roles and lag, or change them
    Masters {
        #[command(subcommand)]
        action: Option<MasterAction>,
        #[command(flatten)]
        options: Options,
    },
    #[command(flatten)]
    Tenants(super::tenants::Command),
    /// Show the log level, or change it until the daemon restarts
    LogLevel {
        /// error, warn, info, debug or trace
        level: Option<String>,
        #[command(flatten)]
        options: Options,
    },
    /// Have the daemon read its settings file again
    Reload(Options),
}

#[derive(clap::Subcommand)]
pub enum AppAction {
    /// List an application's executors and their directories
    Describe { app: String },
    /// Forget an application, its executors and its secret, so that its blocks are served no more
    Remove {
        app: String,
        /// Also delete its files
        #[arg(long)]
        delete_files: bool,
    },
}

#[derive(clap::Subcommand)]
pub enum MasterAction {
    /// Let a master join; then start it with a peer list that includes it
    Add {
        /// Its id in its settings, or its entry in --peers
        name: String,
        /// Where the other masters reach it [default: the name]
        #[arg(value_name = "HOST:RAFT_PORT")]
        address: Option<String>,
    },
    /// Take a master out of the group; if it runs, it stops
    Remove { name: String },
    /// Have another master lead
    HandOver {
        /// The next leader [default: the follower that is least behind]
        name: Option<String>,
    },
}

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
    /// Ask the daemon at this control port, not the one of the state directory
    #[arg(
        long,
        value_name = "HOST:PORT",
        global = true,
        requires = "key_file", conflicts_with_all = ["state_dir", "hadoop_conf_dir"]
    )]
    remote: Option<String>,
    /// For --remote: a copy of control.key from that daemon's state directory
    #[arg(long, value_name = "FILE", global = true, requires = "remote")]
    key_file: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

impl Options {
    pub(super) fn connect(&self) -> Outcome<Found> {
        Ok(match (&self.remote, &self.key_file) {
            (Some(address), Some(key_file)) => client::connect_remote(address, key_file)?,
            _ => client::connect(&self.location.directories()?)?,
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

pub fn run(command: Command) -> Outcome<ExitCode> {
    match command {
        Command::Status(options) => options.print(&options.connect()?.status, report::status),
        Command::Apps { action, options } => apps(action, &options),
        Command::Drain {
            cancel: true,
            options,
            ..
        } => {
            let answer = ask_to_drain(Action::Cancel, &options)?;
            options.print(&answer, |_| "The worker takes new data again.".to_owned())
        }
        Command::Drain {
            ask,
            waiting,
            options,
            ..
        } => drain(
            if ask { Action::Ask } else { Action::Begin },
            &waiting,
            &options,
        ),
        Command::Ready { waiting, options } => ready(&waiting, &options),
        Command::Workers { action, options } => workers::run(action, &options),
        Command::Shuffles(options) => {
            let answer = options
                .connect()?
                .control
                .list_shuffles(ListShufflesRequest {});
            options.print(&answer.map_err(explain)?, |list| {
                report::shuffles(&list.shuffles)
            })
        }
        Command::Settings { all, options } => {
            let answer = options
                .connect()?
                .control
                .list_settings(ListSettingsRequest {});
            let mut list = answer.map_err(explain)?;
            list.settings.retain(|setting| all || !setting.is_default);
            options.print(&list, |list| report::settings(&list.settings))
        }
        Command::Masters { action, options } => masters(action, &options),
        Command::Tenants(command) => super::tenants::run(command),
        Command::LogLevel { level, options } => {
            let request = LogLevelRequest {
                level: level.unwrap_or_default(),
            };
            let answer = options
                .connect()?
                .control
                .set_log_level(request)
                .map_err(explain)?;
            options.print(&answer, |answer| one_line(&answer.level))
        }
        Command::Reload(options) => {
            let answer = options.connect()?.control.reload_settings(ReloadRequest {});
            options.print(&answer.map_err(explain)?, report::reload)
        }
    }
}

fn apps(action: Option<AppAction>, options: &Options) -> Outcome<ExitCode> {
    let Found { control, status } = options.connect()?;
    match action {
        None => {
            let list = control
                .list_applications(ListApplicationsRequest {})
                .map_err(explain)?;
            options.print(&list, |list| report::usage(&status.role, list))
        }
        Some(AppAction::Describe { app }) => {
            let answer = control.describe_application(DescribeApplicationRequest { app_id: app });
            options.print(&answer.map_err(explain)?, report::executors)
        }
        Some(AppAction::Remove { app, delete_files }) => {
            let request = ApplicationStoppedRequest {
                app_id: app.clone(),
                delete_files,
            };
            let answer = control.application_stopped(request).map_err(explain)?;
            if !answer.known {
                return Err(format!("the daemon knows no application {app:?}").into());
            }
            options.print(&answer, |answer| {
                report::removal(&status.role, &app, answer)
            })
        }
    }
}

fn masters(action: Option<MasterAction>, options: &Options) -> Outcome<ExitCode> {
    let control = options.connect()?.control;
    let (done, text) = match action {
        None => {
            let list = control
                .list_masters(ListMastersRequest {})
                .map_err(explain)?;
            return options.print(&list, |list| report::masters(&list.masters));
        }
        Some(MasterAction::Add { name, address }) => {
            let text = format!("Master {name} joins when it runs.");
            let raft_address = address.unwrap_or_else(|| name.clone());
            (
                control.add_master(AddMasterRequest { name, raft_address }),
                text,
            )
        }
        Some(MasterAction::Remove { name }) => {
            let text = format!("Removed master {name}.");
            (control.remove_master(RemoveMasterRequest { name }), text)
        }
        Some(MasterAction::HandOver { name }) => {
            let name = name.unwrap_or_default();
            (
                control.hand_over(HandOverRequest { name }),
                "The lead is handed over.".to_owned(),
            )
        }
    };
    options.print(&done.map_err(explain)?, |_| one_line(&text))
}

fn drain(action: Action, waiting: &WaitFlags, options: &Options) -> Outcome<ExitCode> {
    let Found { control, status } = options.connect()?;
    let request = DrainRequest {
        action: action.into(),
    };
    let first = control.drain(request).map_err(explain)?;
    let holders = |answer: &DrainResponse| {
        (!answer.safe_to_remove).then(|| match &answer.holders[..] {
            [last] => format!("waiting for {}", last.app_id),
            holders => format!("waiting for {} applications", holders.len()),
        })
    };
    // Finding the daemon anew each time lets the wait outlast a restart.
    let answer = waiting.wait_out(Ok(first), || ask_to_drain(action, options), holders)?;
    options.print(&answer, |answer| report::drain(&status.role, answer))?;
    Ok(verdict(answer.safe_to_remove))
}

/// The daemon may not have started yet.
fn ready(waiting: &WaitFlags, options: &Options) -> Outcome<ExitCode> {
    let ask = || options.connect().map(|found| found.status);
    let status = waiting.wait_out(ask(), ask, |status| {
        (!status.ready).then(|| format!("still waiting: {}", status.obstacle))
    })?;
    options.print(&status, report::readiness)?;
    Ok(verdict(status.ready))
}

pub(super) fn verdict(is_so: bool) -> ExitCode {
    if is_so { 0 } else { EXIT_NOT_YET }.into()
}

fn ask_to_drain(action: Action, options: &Options) -> Outcome<DrainResponse> {
    let request = DrainRequest {
        action: action.into(),
    };
    options.connect()?.control.drain(request).map_err(explain)
}

/// A Java class name means nothing at a terminal.
pub(super) fn explain(error: hadoop_rpc::Error) -> Box<dyn Error> {
    match error {
        hadoop_rpc::Error::Remote(exception) => exception.message.into(),
        other => other.into(),
    }
}
