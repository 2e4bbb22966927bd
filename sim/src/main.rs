//! The command line of the simulation.

use std::num::NonZero;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use croupier_base::planted::Bug;
use croupier_sim::campaign::{Campaign, Report};
use croupier_sim::history::Event;
use tracing_subscriber::filter::Targets;

/// Runs real masters and workers under seeded faults, and checks what they promise.
#[derive(Parser)]
#[command(name = "cargo xtask sim", bin_name = "cargo xtask sim")]
struct Options {
    /// How many seeds to run [default: 1000, or any number with --seconds]
    #[arg(long)]
    seeds: Option<u64>,
    /// Begin no seed after this long
    #[arg(long)]
    seconds: Option<u64>,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Run this seed alone
    #[arg(long, conflicts_with_all = ["seeds", "seconds", "from"])]
    seed: Option<u64>,
    /// Print the seed's log, at a level or by a filter such as `info,openraft=debug`
    #[arg(long, requires = "seed", value_name = "FILTER", num_args = 0..=1)]
    #[arg(default_missing_value = "debug,openraft=warn")]
    log: Option<Targets>,
    /// Plant a bug in the product, which should make some seed fail
    #[arg(long, value_parser = bugs())]
    plant: Option<Bug>,
    /// Begin no seed once so many have failed
    #[arg(long, default_value = "1")]
    failures: NonZero<usize>,
    /// Seeds at once [default: one for each core]
    #[arg(long)]
    threads: Option<NonZero<usize>>,
}

fn bugs() -> impl TypedValueParser<Value = Bug> {
    PossibleValuesParser::new(Bug::ALL.iter().map(|bug| bug.name())).try_map(|name| {
        let found = Bug::ALL.iter().copied().find(|bug| bug.name() == name);
        found.ok_or("no such bug")
    })
}

impl Options {
    fn campaign(&self) -> Campaign {
        let unbounded = self.seconds.map(|_| u64::MAX);
        let count = (self.seed.map(|_| 1).or(self.seeds).or(unbounded)).unwrap_or(1000);
        let first = self.seed.unwrap_or(self.from);
        let threads = self.threads.or(std::thread::available_parallelism().ok());
        Campaign {
            seeds: first..first.saturating_add(count),
            time: self.seconds.map(Duration::from_secs),
            threads: threads.map_or(1, usize::from),
            bug: self.plant,
            most_failures: self.failures.into(),
        }
    }
}

fn main() -> ExitCode {
    let (options, began) = (Options::parse(), Instant::now());
    if let Some(filter) = options.log.clone() {
        croupier_sim::log::print(filter);
    }
    match options.campaign().run() {
        Ok(report) => {
            summarize(&report, began.elapsed());
            judge(&report, options.plant)
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn summarize(report: &Report, took: Duration) {
    for event in Event::ALL {
        let count = report.counts.get(event).unwrap_or(&0);
        println!("{count:>10} {}", event.name());
    }
    println!("history {:016x}", report.digest);
    let (seeds, failed) = (report.seeds, report.failures.len());
    let simulated = report.simulated.as_secs();
    println!("{seeds} seeds, {failed} failed: {simulated} s simulated in {took:.1?}");
}

fn judge(report: &Report, bug: Option<Bug>) -> ExitCode {
    let plant = bug.map_or(String::new(), |bug| format!(" --plant {}", bug.name()));
    for (seed, outcome) in &report.failures {
        if let Some(violation) = &outcome.violation {
            eprintln!("seed {seed} fails at {} ms: {violation}", outcome.ended_at);
            eprintln!("  replay: cargo xtask sim --seed {seed}{plant} --log");
        }
    }
    let missing = report.missing_events();
    for event in &missing {
        eprintln!(
            "these seeds prove too little: there were no {}",
            event.name()
        );
    }
    match report.failures.is_empty() && missing.is_empty() {
        true => ExitCode::SUCCESS,
        false => ExitCode::FAILURE,
    }
}
