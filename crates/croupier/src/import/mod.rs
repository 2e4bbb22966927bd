//! `croupier import`: takes over what Spark's own shuffle service knew. See docs/migration.md.

mod entries;
mod error;
mod exporter;
mod stores;
mod summary;
mod transfer;

use std::env;
use std::error::Error;
use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use croupier_base::settings::Settings;
use croupier_ess::Handler;
use tempfile::TempDir;

use self::entries::Recovered;
use self::error::ReadError;
use self::exporter::Exporter;
pub use self::stores::BACKEND;
use self::stores::{Backend, Store};
use self::summary::Summary;
use crate::config::{self, NodeArgs};
use crate::runner;

/// Every write has been awaited by then, so this only bounds the stop of idle threads.
const CLOSE_DEADLINE: Duration = Duration::from_secs(10);

/// The flags of `croupier import`.
#[derive(clap::Args)]
pub struct Args {
    /// The directory that holds registeredExecutors.ldb or .rdb
    #[arg(long, value_name = "DIR")]
    from: PathBuf,
    /// A Spark, whose jars are used to read the stores
    #[arg(long, value_name = "DIR")]
    spark_home: PathBuf,
    /// Only say what would be imported; this works while Spark's service runs
    #[arg(long)]
    dry_run: bool,
    #[command(flatten, next_help_heading = "As for `croupier serve`")]
    node: NodeArgs,
}

pub fn run(args: &Args) -> Result<ExitCode, Box<dyn Error>> {
    let settings = args.node.settings(&Settings::new())?;
    let scratch = private_directory()?;
    let recovered = read(args, settings.get(&BACKEND)?, scratch.path())?;
    let state_dirs = match args.dry_run {
        true => vec![scratch.path().join("state")],
        false => config::state_dirs(&settings)?,
    };
    let summary = write(recovered, settings, &state_dirs, args.dry_run)?;
    write!(io::stdout(), "{summary}")?;
    Ok(ExitCode::from(u8::from(summary.has_refusals())))
}

/// The copies hold secrets.
fn private_directory() -> Result<TempDir, ReadError> {
    let mut builder = tempfile::Builder::new();
    builder
        .prefix("croupier-import-")
        .permissions(Permissions::from_mode(0o700));
    builder.tempdir().map_err(ReadError::at(&env::temp_dir()))
}

fn read(args: &Args, backend: Option<Backend>, scratch: &Path) -> Result<Recovered, ReadError> {
    let exporter = Exporter::new(&args.spark_home)?;
    let (backend, stores) = stores::find(&args.from, backend)?;
    if !args.dry_run {
        stores.iter().try_for_each(Store::require_closed)?;
    }
    let copies = stores.iter().map(|store| store.copy_into(scratch));
    let copies = copies.collect::<Result<Vec<_>, _>>()?;
    Recovered::parse(&exporter.export(backend, &copies, scratch)?)
}

/// Goes through the daemon's own handler, so that the same rules apply as to an executor.
fn write(
    recovered: Recovered,
    settings: Settings,
    state_dirs: &[PathBuf],
    is_dry_run: bool,
) -> Result<Summary, Box<dyn Error>> {
    let settings = settings.with(croupier_ess::CLEANUP_INTERVAL.key(), "0");
    let store = runner::open_store(state_dirs, &settings, false)?;
    let handler = Handler::with_store(&settings, store.clone())?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()?;
    let mut summary = Summary::new(is_dry_run, recovered.unknown);
    for (app_id, application) in recovered.applications {
        runtime.block_on(transfer::application(
            &handler,
            &app_id,
            application,
            &mut summary,
        ));
    }
    handler.close();
    // A daemon would write later what it could not write now, but this process ends.
    store.commit_durably(Default::default()).wait()?;
    store.close(CLOSE_DEADLINE);
    Ok(summary)
}
