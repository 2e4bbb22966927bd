//! Interoperability runs and benchmarks against the real peers.

mod bare_echo;
#[cfg(target_os = "linux")]
mod bench;
mod echo;
mod interop;
mod kerberos_peer;
mod plot;
mod sim;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use croupier_bench::remote::floor;

#[derive(Parser)]
#[command(name = "cargo xtask", about)]
enum Task {
    /// Run real Spark and Hadoop code against the croupier binary
    Interop(interop::Options),
    /// Measure the croupier binary beside the real peers
    #[cfg(target_os = "linux")]
    Bench(bench::Options),
    /// Draw docs/cpu.svg from the tables in docs/performance.md
    Plot,
    /// Run a cluster under seeded faults, in simulated time
    Sim(sim::Options),
    /// Build a .deb and a tarball in target/package
    Package,
    /// Compile all Java sources against their peers, with warnings denied
    LintJava,
    /// Our side in the Kerberos cases
    #[command(hide = true)]
    KerberosPeer,
    /// The floor of the rpc benchmark
    #[command(hide = true)]
    BareEcho,
    /// The server that the rpc benchmark measures
    #[command(hide = true)]
    EchoServer,
    /// The bare server beside which workers are measured
    #[command(hide = true)]
    FloorServer { file: PathBuf },
    /// The bare server beside which fetches are measured
    #[cfg(target_os = "linux")]
    #[command(hide = true)]
    FetchFloor(bench::FloorPlan),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Interop(options) => interop::run(&options),
        #[cfg(target_os = "linux")]
        Task::Bench(options) => bench::run(&options),
        Task::Plot => plot::run(),
        Task::KerberosPeer => kerberos_peer::run(),
        Task::BareEcho => bare_echo::serve(),
        Task::Sim(options) => sim::run(&options),
        Task::EchoServer => echo::serve(),
        Task::FloorServer { file } => floor::serve(&file).map_err(Into::into),
        #[cfg(target_os = "linux")]
        Task::FetchFloor(plan) => bench::serve_floor(&plan),
        Task::Package => xtask::package::build()
            .map(|built| println!("{}\n{}", built.deb.display(), built.tarball.display())),
        Task::LintJava => xtask::java::lint(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
