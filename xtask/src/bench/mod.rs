//! `cargo xtask bench`: Croupier beside the real peer, in one run. docs/performance.md has the method.

mod arm;
mod cold;
mod cost;
mod device;
mod fetch;
mod file_writes;
mod finalize;
mod floor;
mod hard_disk;
mod push;
mod registrations;
mod remote;
mod restart;
mod routes;
mod rpc;
mod runs;
mod scale;
mod scenarios;
mod service;
mod slow_disk;
mod slow_fs;
mod table;
mod usage;

use std::io::{self, PipeWriter};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Resource, geteuid, getrlimit, setrlimit};
use tokio::runtime::Runtime;
use xtask::peer::Peer;
use xtask::sandbox::Sandbox;
use xtask::settings::Settings;
use xtask::stock::{self, Stock};

pub use self::floor::{Plan as FloorPlan, serve as serve_floor};
use self::scenarios::{SCENARIOS, Scenario};
use self::table::Figure;

/// Set in the environment by [`restart`].
const RESTARTED: &str = "CROUPIER_BENCH_RESTARTED";
/// Set in the environment by [`run_isolated`].
const REMOTE_ONLY: &str = "CROUPIER_BENCH_REMOTE_ONLY";
/// What Celeborn's start scripts give its daemons.
const STOCK_MEMORY: [&str; 2] = ["-Xmx1g", "-XX:MaxDirectMemorySize=1g"];

#[derive(clap::Args)]
pub struct Options {
    /// The scenarios to run [default: all but beyond-cache]; the slow- and hard-disk ones need root
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = Vec::from_iter(SCENARIOS.iter().map(|scenario| scenario.name)))]
    only: Vec<String>,
    /// The length of each measurement [default: 2 to 20, by scenario]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=3600))]
    seconds: Option<u64>,
    /// Measurements of each side, whose median is given, in the scenarios that alternate
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=100))]
    runs: u32,
    /// The loads to run, of a scenario that has several, such as 16k [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    load: Vec<String>,
    /// The one way to the service in the scenarios of CPU time [default: both]
    #[arg(long, value_name = "WAY")]
    over: Option<routes::Way>,
    /// Seconds of load before a new JVM is measured
    #[arg(long, value_name = "SECONDS", default_value_t = 18)]
    warm_up: u16,
    /// The croupier binary [default: a release build]
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Apache Celeborn 0.7, unpacked, as the peer in the scenarios of remote shuffle
    #[arg(long, value_name = "DIR")]
    celeborn_home: Option<PathBuf>,
    /// A setting for Croupier
    #[arg(long, value_name = "KEY=VALUE")]
    conf: Vec<String>,
    /// A setting for Spark's service
    #[arg(long, value_name = "KEY=VALUE")]
    spark_conf: Vec<String>,
    /// A flag for the peer's JVM, such as -XX:+UseParallelGC
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    jvm_flag: Vec<String>,
    /// Measure one side alone, as when tuning it
    #[arg(long, value_name = "SIDE", num_args = 0..=1, default_missing_value = "croupier")]
    alone: Option<Contender>,
    #[command(flatten)]
    shapes: remote::shapes::Choice,
    /// The maps of a stage in the `hard-disk` scenarios [default: 200, or 100 with blocks of 64 KiB]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=500))]
    maps: Option<u32>,
    /// The size of the shuffle in `beyond-cache` [default: the machine's memory and a quarter]
    #[arg(long, value_name = "GIB", value_parser = clap::value_parser!(u16).range(1..))]
    data_gib: Option<u16>,
    /// The size of the shuffle in the `store-` scenarios
    #[arg(long, value_name = "MIB", default_value_t = 2048, value_parser = clap::value_parser!(u64).range(32..=1 << 20))]
    store_mib: u64,
    /// The tasks, of 125 MiB each, in a round of the `flink-` scenarios
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=1000))]
    flink_tasks: u32,
    /// TPC-H's scale factor in `queries`
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0)]
    tpch_scale: f64,
    /// Do not build the load generator for release: enough to try a scenario, not to measure
    #[arg(long)]
    unoptimized: bool,
}

/// What a scenario works with.
struct Bench {
    sandbox: Sandbox,
    /// For set-up. Each load has its own.
    runtime: Runtime,
    binary: PathBuf,
    /// The length of each measurement.
    length: Duration,
    runs: u32,
    loads: Vec<String>,
    way: Option<routes::Way>,
    /// For a new JVM.
    warm_up: Duration,
    croupier_settings: Settings,
    spark_settings: Settings,
    /// For the peer.
    jvm_flags: Vec<String>,
    stock: Option<Stock>,
    /// Whether it runs in a network namespace of its own.
    is_isolated: bool,
    alone: Option<Contender>,
    shapes: remote::shapes::Choice,
    maps: Option<u32>,
    data_gib: Option<u16>,
    store_mib: u64,
    flink_tasks: u32,
    tpch_scale: f64,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Contender {
    /// What Croupier replaces
    Peer,
    Croupier,
    /// Croupier as a user who can read the files and does not own them. It takes root to start.
    #[value(skip)]
    Unprivileged,
    /// A bare loop that sends the same bytes.
    #[value(skip)]
    Floor,
}

impl Contender {
    const BOTH: [Self; 2] = [Self::Peer, Self::Croupier];

    fn name(self) -> &'static str {
        match self {
            Self::Peer => "peer",
            Self::Croupier => "Croupier",
            Self::Unprivileged => "unprivileged",
            Self::Floor => "floor",
        }
    }
}

/// A missed goal is a result, and is printed. Only a scenario that breaks makes the run fail.
pub fn run(options: &Options) -> Result<()> {
    let is_named = |scenario: &Scenario| options.only.iter().any(|name| name == scenario.name);
    let chosen = SCENARIOS
        .iter()
        .filter(|scenario| options.only.is_empty() || is_named(scenario));
    let is_root = geteuid().is_root();
    let stock = open_stock(options)?;
    if env::var_os(RESTARTED).is_none() {
        let mounts = is_root && chosen.clone().any(|scenario| scenario.mounts);
        return restart(options, mounts);
    }
    let binary = xtask::croupier::binary(options.binary.as_deref(), "release")?;
    let mut descriptors = getrlimit(Resource::Nofile);
    descriptors.current = descriptors.maximum;
    setrlimit(Resource::Nofile, descriptors)?;

    let is_remote_only = env::var_os(REMOTE_ONLY).is_some();
    if is_remote_only {
        for peer in chosen.clone().flat_map(|scenario| scenario.peers) {
            peer.home()?;
        }
        stock::isolate()?;
    } else {
        println!("{}\n", machine()?);
    }
    let needs_isolation =
        |scenario: &&Scenario| scenario.slows_loopback || (scenario.is_remote && stock.is_some());
    let (here, elsewhere): (Vec<_>, Vec<_>) =
        chosen.partition(|scenario| needs_isolation(scenario) == is_remote_only);
    let mut failed = Vec::new();
    for scenario in here {
        println!("### {} (`{}`)\n", scenario.title, scenario.name);
        if scenario.mounts && !is_root {
            ensure!(!is_named(scenario), "{} needs root", scenario.name);
            println!("Not run: it needs root, to mount file systems.\n");
            continue;
        }
        if scenario.is_on_request && !is_named(scenario) {
            println!("Not run: ask for it with `--only {}`.\n", scenario.name);
            continue;
        }
        let length = Duration::from_secs(options.seconds.unwrap_or(scenario.seconds));
        let warm_up = Duration::from_secs(options.warm_up.into());
        let bench = Bench {
            sandbox: Sandbox::new(Duration::from_secs(1800) + 20 * (length + warm_up))?,
            runtime: croupier_bench::runtime()?,
            binary: binary.clone(),
            length,
            runs: options.runs,
            loads: options.load.clone(),
            way: options.over,
            warm_up,
            croupier_settings: parse_settings(&options.conf)?,
            spark_settings: parse_settings(&options.spark_conf)?,
            jvm_flags: options.jvm_flag.clone(),
            stock: stock.clone(),
            is_isolated: is_remote_only,
            alone: options.alone,
            shapes: options.shapes.clone(),
            maps: options.maps,
            data_gib: options.data_gib,
            store_mib: options.store_mib,
            flink_tasks: options.flink_tasks,
            tpch_scale: options.tpch_scale,
        };
        if let Err(error) = (scenario.run)(&bench) {
            println!("Failed: {error:#}\n");
            bench.print_log_ends()?;
            failed.push(scenario.name);
        }
    }
    if !is_remote_only && !elsewhere.is_empty() && !run_isolated()? {
        failed.push("remote shuffle");
    }
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

fn open_stock(options: &Options) -> Result<Option<Stock>> {
    let Some(home) = &options.celeborn_home else {
        return Ok(None);
    };
    let mut stock = Stock::open(home)?;
    stock.jvm_flags.extend(STOCK_MEMORY.map(str::to_owned));
    stock.jvm_flags.extend_from_slice(&options.jvm_flag);
    Ok(Some(stock))
}

/// Runs the scenarios of remote shuffle in a process of their own, since the others cannot download
/// or mount in stock Celeborn's namespace. Returns whether they passed.
fn run_isolated() -> Result<bool> {
    let mut command = Command::new(env::current_exe()?);
    command.args(env::args_os().skip(1)).env(REMOTE_ONLY, "1");
    Ok(command.status()?.success())
}

impl Bench {
    /// Measures the peer and then Croupier, prints the table, and returns the peer's figures.
    fn compare(
        &self,
        peer_name: &str,
        mut measure: impl FnMut(Contender) -> Result<Vec<Figure>>,
    ) -> Result<Vec<Figure>> {
        let mut figures = |contender, name: &str| {
            if !self.includes(contender) {
                return Ok(Vec::new());
            }
            measure(contender).context(name.to_owned())
        };
        let peer = figures(Contender::Peer, peer_name)?;
        let croupier = figures(Contender::Croupier, "Croupier");
        table::print(peer_name, &peer, croupier.as_deref().unwrap_or_default());
        croupier.map(|_| peer)
    }

    fn includes(&self, contender: Contender) -> bool {
        contender == Contender::Floor || self.alone.is_none_or(|alone| alone == contender)
    }

    /// The sandbox is too large to keep, so this is all that remains of a failure.
    fn print_log_ends(&self) -> Result<()> {
        for log in self.sandbox.path().join("logs").read_dir()? {
            let log = log?;
            let text = fs::read_to_string(log.path())?;
            let lines: Vec<_> = text.lines().collect();
            let end = lines[lines.len().saturating_sub(15)..].join("\n");
            eprintln!("{} ends:\n{end}\n", log.file_name().display());
        }
        Ok(())
    }
}

/// Replaces this xtask by a release build, since the load generator runs inside it. With `mounts`
/// it gets a namespace, whose mounts and loop devices the kernel undoes however the run ends.
fn restart(options: &Options, mounts: bool) -> Result<()> {
    let xtask = if cfg!(debug_assertions) && !options.unoptimized {
        xtask::croupier::build("xtask", "release")?
    } else {
        env::current_exe()?
    };
    let mut command = Command::new(if mounts { "unshare" } else { "env" });
    let (scratch, lifeline) = scratch_directory()?;
    let error = command
        .args(mounts.then_some("--mount"))
        .arg(xtask)
        .args(env::args_os().skip(1))
        .env(RESTARTED, "1")
        .env("TMPDIR", scratch)
        .stdin(lifeline)
        .exec();
    bail!("cannot run {}: {error}", command.get_program().display())
}

/// A directory that is deleted when the pipe closes, so that Ctrl-C leaves no gigabyte behind.
fn scratch_directory() -> Result<(PathBuf, PipeWriter)> {
    let directory = tempfile::TempDir::with_prefix("croupier-bench-")?.keep();
    let (reader, writer) = io::pipe()?;
    // The pause lets the services die and the mounts go.
    Command::new("sh")
        .args(["-c", r#"read line; sleep 1; rm -rf "$0""#])
        .arg(&directory)
        .process_group(0)
        .stdin(reader)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .context("cannot start sh")?;
    Ok((directory, writer))
}

/// What the figures depend on.
fn machine() -> Result<String> {
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model = (processors.lines())
        .find_map(|line| line.strip_prefix("model name")?.split_once(':'))
        .map_or(env::consts::ARCH, |(_, model)| model.trim());
    let cores = std::thread::available_parallelism()?;
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let (kernel, spark) = (kernel.trim(), Peer::SPARK_4_3.version());
    Ok(format!(
        "{cores} cores ({model}), Linux {kernel}, Spark {spark}."
    ))
}

fn parse_settings(assignments: &[String]) -> Result<Settings> {
    assignments
        .iter()
        .try_fold(Settings::new(), |settings, text| {
            let (key, value) = text
                .split_once('=')
                .context("a setting must be KEY=VALUE")?;
            Ok(settings.with(key, value))
        })
}
