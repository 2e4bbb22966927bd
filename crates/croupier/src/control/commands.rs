//! The commands that ask a running daemon.

use std::process::ExitCode;

use super::client::Found;
use super::options::{Options, Outcome, WaitFlags, explain, verdict};
use super::protocol::drain_request::Action;
use super::protocol::{
    AddMasterRequest, ApplicationStoppedRequest, DescribeApplicationRequest, DrainRequest,
    DrainResponse, HandOverRequest, ListApplicationsRequest, ListMastersRequest,
    ListSettingsRequest, ListShufflesRequest, LogLevelRequest, ReloadRequest, RemoveMasterRequest,
};
use super::report;
use super::workers::{self, WorkerAction};
use crate::logging::one_line;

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

fn ask_to_drain(action: Action, options: &Options) -> Outcome<DrainResponse> {
    let request = DrainRequest {
        action: action.into(),
    };
    options.connect()?.control.drain(request).map_err(explain)
}
