//! Builds and runs the simulation, which is a workspace of its own.

use std::env;
use std::ffi::OsString;
use std::process::Command;

use anyhow::{Context, Result, ensure};

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Options {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<()> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // Cargo looks for `sim/.cargo/config.toml` from its working directory.
    cargo.current_dir(xtask::repository().join("sim"));
    // The variable would take the place of that file's flags.
    if let Ok(flags) = env::var("RUSTFLAGS") {
        cargo.env("RUSTFLAGS", format!("{flags} --cfg tokio_unstable"));
    }
    cargo
        .args(["run", "--locked", "--"])
        .args(&options.arguments);
    let status = cargo.status().context("cannot run cargo")?;
    ensure!(status.success(), "the simulation has failed");
    Ok(())
}
