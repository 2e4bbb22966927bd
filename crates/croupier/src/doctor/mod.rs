//! `croupier doctor`: checks what a daemon with the same flags would need. See docs/diagnostics.md.

mod directories;
mod finding;
mod host;
mod kerberos;
mod plan;
mod ports;
mod store;

use std::io::{self, Write};
use std::process::ExitCode;

use croupier_base::settings::SettingError;

use self::finding::{Finding, Verdict};
use self::plan::Plan;
use crate::config::ServeArgs;
use crate::control::client;
use crate::remote::{MasterArgs, WorkerArgs};

/// The flags of `croupier doctor`.
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    role: Option<Role>,
    #[command(flatten)]
    serve: ServeArgs,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Role {
    /// Check for `croupier serve`, which is the default
    Serve(ServeArgs),
    /// Check for `croupier worker`
    Worker(WorkerArgs),
    /// Check for `croupier master`
    Master(MasterArgs),
}

/// Fails if it finds a problem. Warnings do not count.
pub fn run(args: &Args) -> io::Result<ExitCode> {
    let findings = match plan(args) {
        Ok(plan) => examine(&plan),
        Err(error) => vec![plan::bad_setting(error)],
    };
    let mut out = io::stdout().lock();
    match args.json {
        true => writeln!(out, "{}", serde_json::to_string_pretty(&findings)?)?,
        false => findings
            .iter()
            .try_for_each(|finding| write!(out, "{finding}"))?,
    }
    let has_problem = findings
        .iter()
        .any(|finding| finding.verdict == Verdict::Problem);
    Ok(ExitCode::from(u8::from(has_problem)))
}

fn plan(args: &Args) -> Result<Plan, SettingError> {
    match &args.role {
        None => Plan::of_serve(args.serve.settings()?),
        Some(Role::Serve(serve)) => Plan::of_serve(serve.settings()?),
        Some(Role::Worker(worker)) => Plan::of_worker(worker.settings()?),
        Some(Role::Master(master)) => Plan::of_master(master.settings()?),
    }
}

fn examine(plan: &Plan) -> Vec<Finding> {
    let running = client::connect(&plan.state_dirs)
        .ok()
        .map(|found| found.status);
    let mut findings = plan.rehearse();
    findings.extend(running.as_ref().map(|status| {
        let detail = format!(
            "`croupier {}` runs, and its health is {}",
            status.role, status.health
        );
        match &*status.health {
            "ok" => Finding::ok("daemon", detail),
            _ => {
                let reasons = status.problems.iter().map(|problem| &*problem.reason);
                let detail = format!("{detail}. {}", Vec::from_iter(reasons).join(" "));
                Finding::warning("daemon", detail, "see /health and its log")
            }
        }
    }));
    findings.extend(ports::check(plan, running.as_ref()));
    findings.extend(directories::check(plan));
    findings.extend(kerberos::check(plan));
    findings.extend(plan.remote_store.iter().flat_map(store::check));
    findings.extend(host::check(plan));
    findings
}
