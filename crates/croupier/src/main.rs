//! A shuffle service for Apache Spark.

mod compat;
mod config;
mod control;
mod control_key;
mod control_protocol;
mod daemon;
mod doctor;
mod effective;
mod hadoop;
mod health;
mod health_script;
mod http;
mod http_access;
mod import;
mod inspect;
mod kerberos;
mod listeners;
mod logging;
mod manuals;
mod metrics;
mod problems;
#[cfg(test)]
mod reference;
mod remote;
mod remote_store;
mod rest;
mod role;
mod runner;
mod serve;
mod status;
mod upgrade;
mod usage;
mod yarn;

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// A shuffle service for Apache Spark
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve this node's shuffle files, in place of Spark's external shuffle service
    Serve(config::ServeArgs),
    /// Store and serve shuffle data for Celeborn's clients
    Worker(remote::WorkerArgs),
    /// Place the shuffles of Celeborn's clients on workers
    Master(remote::MasterArgs),
    #[command(flatten)]
    Control(control::commands::Command),
    /// Print the token with which scripts make changes through the REST API of a master or a worker
    HttpToken(control::client::Location),
    /// Check the ports, permissions, limits and settings that a daemon would need
    Doctor(doctor::Args),
    /// Check and print a shuffle file or a state directory
    Inspect(inspect::InspectArgs),
    /// Take over the registrations, secrets and merges of Spark's own service
    Import(import::Args),
    /// Tell a NodeManager, as one of its health scripts, whether the daemon works
    YarnHealth(health_script::Args),
    Bench(croupier_bench::Args),
    /// Write the man pages and the shell completions under a `share` directory
    #[command(hide = true)]
    Manuals {
        share: PathBuf,
    },
}

fn main() -> ExitCode {
    croupier_sys::tune_allocator();
    run(Cli::parse().command).unwrap_or_else(|error| {
        let line = logging::one_line(&error.to_string());
        // With standard error gone, the exit code is all that is left to say it.
        let _ = writeln!(io::stderr(), "croupier: {line}");
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> Result<ExitCode, Box<dyn Error>> {
    match command {
        Command::Serve(args) => serve::run(args)?,
        Command::Worker(args) => remote::worker::run(args)?,
        Command::Master(args) => remote::master::run(args)?,
        Command::Import(args) => return import::run(&args),
        Command::Control(command) => return control::commands::run(command),
        Command::HttpToken(location) => rest::token::print(&location)?,
        Command::Doctor(args) => return Ok(doctor::run(&args)?),
        Command::Manuals { share } => manuals::write(Cli::command(), &share)?,
        Command::Inspect(args) => return Ok(inspect::run(&args)?),
        Command::YarnHealth(args) => health_script::run(&args)?,
        Command::Bench(args) => croupier_bench::run(&args)?,
    }
    Ok(ExitCode::SUCCESS)
}
