//! `cargo xtask interop`: chooses cases and runs them, one at a time.

mod case;
pub mod celeborn;
mod chart;
pub mod driver;
mod flink;
mod hadoop;
mod install;
mod kerberos;
mod migration;
mod monitoring;
pub mod operations;
pub mod spark;
pub mod store;
mod yarn;

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, ensure};
use xtask::process::{in_private_network, run_tool};
use xtask::sandbox::Sandbox;
use xtask::stock::{self, Stock};
use xtask::{croupier, shipped};

use case::{Case, Context, Suite};

/// How long past its limit a case may take to notice, before the runner gives up on it.
const GRACE: Duration = Duration::from_secs(30);

fn all_cases(stock: Option<&Stock>) -> Vec<Case> {
    let mut cases = Vec::new();
    cases.extend(hadoop::cases());
    cases.extend(kerberos::cases());
    cases.extend(spark::cases());
    cases.extend(celeborn::cases(stock));
    cases.extend(flink::cases(stock));
    cases.extend(operations::cases());
    cases.extend(store::cases());
    cases.extend(yarn::cases());
    cases.extend(stock.map(yarn::mapreduce::case));
    cases.extend(migration::cases());
    cases.extend(monitoring::cases());
    cases.extend(install::cases());
    cases.extend(chart::cases());
    cases
}

#[derive(clap::Args)]
pub struct Options {
    /// Run the whole matrix, not only the short suite
    #[arg(long)]
    full: bool,
    /// Run the cases, short or full, whose name contains PATTERN (repeatable)
    #[arg(long, value_name = "PATTERN")]
    only: Vec<String>,
    /// Print the names of the chosen cases instead of running them
    #[arg(long)]
    list: bool,
    /// Test this binary instead of building one with the dev profile
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Add the cases with Celeborn 0.7, unpacked from its binary archive into DIR
    #[arg(long, value_name = "DIR")]
    celeborn_home: Option<PathBuf>,
    /// Keep the logs and files of cases that pass, too
    #[arg(long)]
    keep: bool,
    /// This process is in the private network that the chosen case needs
    #[arg(long, hide = true)]
    in_private_network: bool,
}

impl Options {
    fn chooses(&self, case: &Case) -> bool {
        if self.only.is_empty() {
            self.full || case.suite == Suite::Short
        } else {
            self.only.iter().any(|pattern| case.name.contains(pattern))
        }
    }
}

pub fn run(options: &Options) -> Result<()> {
    let stock = options
        .celeborn_home
        .as_deref()
        .map(Stock::open)
        .transpose()?;
    let mut cases = all_cases(stock.as_ref());
    cases.retain(|case| options.chooses(case));
    ensure!(!cases.is_empty(), "no case matches; see --full --list");
    if options.list {
        for case in &cases {
            println!("{}", case.name);
        }
        return Ok(());
    }

    let binary = croupier::binary(options.binary.as_deref(), "dev")?;
    if stock.is_some() {
        cases.iter().try_for_each(fetch_for)?;
        stock::isolate()?;
    }
    let total = cases.len();
    let mut failed = Vec::new();
    for case in cases {
        let name = case.name.clone();
        let started = Instant::now();
        let outcome = if case.needs_private_network && !options.in_private_network {
            run_in_private_network(&case, &binary, options.keep)
        } else {
            run_case(case, &binary, options.keep)
        };
        let seconds = started.elapsed().as_secs_f64();
        match outcome {
            Ok(()) => println!("ok    {name} ({seconds:.1} s)"),
            Err(error) => {
                println!("FAIL  {name} ({seconds:.1} s)\n{error:#}\n");
                failed.push(name);
            }
        }
    }
    println!("{} passed, {} failed", total - failed.len(), failed.len());
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

/// Fetches what the case could not from inside a private network.
fn fetch_for(case: &Case) -> Result<()> {
    for peer in &case.peers {
        peer.jars()?;
    }
    (case.download)()?;
    shipped::YARN_BRIDGE.jar().map(drop)
}

/// Has another xtask run the case.
fn run_in_private_network(case: &Case, binary: &Path, keep: bool) -> Result<()> {
    fetch_for(case)?;
    let output = run_tool(
        in_private_network(&std::env::current_exe()?)
            .args(["interop", "--in-private-network", "--only", &case.name])
            .arg("--binary")
            .arg(binary)
            .args(keep.then_some("--keep")),
    )?;
    if keep {
        println!("{}", output.lines().next().unwrap_or_default());
    }
    Ok(())
}

fn run_case(case: Case, binary: &Path, keep: bool) -> Result<()> {
    for peer in &case.peers {
        peer.jars()?;
    }
    let limit = case.limit;
    let mut sandbox = Sandbox::new(limit)?;
    sandbox.set_kept(true);
    let files = format!("logs and files are in {}", sandbox.path().display());
    let mut context = Context {
        sandbox,
        binary: binary.to_owned(),
    };

    // On a thread of its own, a case that panics or blocks for good fails only itself.
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let outcome = (case.body)(&context);
        context.sandbox.set_kept(keep || outcome.is_err());
        drop(context);
        sender.send(outcome)
    });
    let outcome = match receiver.recv_timeout(limit + GRACE) {
        Ok(outcome) => outcome,
        Err(RecvTimeoutError::Timeout) => Err(anyhow!("still running after {limit:?}")),
        Err(RecvTimeoutError::Disconnected) => Err(anyhow!("panicked")),
    };
    if keep && outcome.is_ok() {
        println!("{files}");
    }
    outcome.context(files)
}
