//! The daemon's flags, and how they combine with the settings file and the environment.

use std::env;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use croupier_base::settings::{Declaration, Setting, SettingError, Settings};

use crate::compat::{Known, spark};
use crate::listeners::{self, Endpoint};
use crate::yarn::{resource_manager, site::Site};
use crate::{kerberos, logging, metrics, upgrade};

const LOCAL_DIRS_KEY: &str = "spark.local.dir";
pub const STATE_DIRS: Setting<Vec<String>> = Setting::list(
    "croupier.state.dir",
    "",
    "Directories that each keep a copy of the [state](state.md). By default `$STATE_DIRECTORY`, \
     else `$XDG_STATE_HOME/croupier`, else `~/.local/state/croupier`.",
);
pub const CONTROL_KEY_GROUP: Setting<String> = Setting::text(
    "croupier.control.key.group",
    "",
    "The name or number of the group that may read the control key. By default the daemon's own.",
);

/// The settings of every role, apart from its ports.
pub const COMMON: [Declaration; 4] = [
    logging::LEVEL.declaration,
    metrics::REPORT_INTERVAL.declaration,
    STATE_DIRS.declaration,
    CONTROL_KEY_GROUP.declaration,
];

/// The ports of `serve`.
pub const ENDPOINTS: [&Endpoint; 3] = [&listeners::SHUFFLE, &listeners::HTTP, &listeners::CONTROL];

/// Every setting that `serve` reads.
pub fn declarations() -> Vec<Declaration> {
    let mut declarations = croupier_ess::declarations();
    for endpoint in ENDPOINTS {
        declarations.extend([endpoint.port.declaration, endpoint.bind.declaration]);
    }
    declarations.extend(COMMON);
    declarations.extend(kerberos::DECLARATIONS);
    declarations.push(resource_manager::ADDRESSES.declaration);
    declarations.push(upgrade::TIMEOUT.declaration);
    declarations
}

fn known() -> Known {
    let declarations = declarations();
    let tls = (declarations.iter()).filter_map(|one| one.key.strip_prefix("spark.ssl.rpc."));
    Known {
        variants: tls.map(|name| format!("spark.ssl.{name}")).collect(),
        declarations,
    }
}

/// The flags of `croupier serve`.
#[derive(clap::Args)]
pub struct ServeArgs {
    /// The shuffle port; 0 picks a free one [default: 7337]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// The shuffle port's IP address [default: every interface]
    #[arg(long, value_name = "ADDR")]
    bind: Option<IpAddr>,
    /// The port for the status page, /metrics and /health, on loopback unless croupier.http.bind
    /// is set [default: 7338]
    #[arg(long, value_name = "N")]
    http_port: Option<u16>,
    /// The port for commands such as `status`, on loopback unless croupier.control.bind is set
    /// [default: 7339]
    #[arg(long, value_name = "N")]
    control_port: Option<u16>,
    /// If no copy of the state is good, start without it rather than stop
    #[arg(long)]
    pub start_empty: bool,
    /// If a service with these state directories is running, take over its ports and connections
    #[arg(long)]
    pub take_over: bool,
    #[command(flatten)]
    node: NodeArgs,
}

/// The flags that say where a node's files, state and settings are.
#[derive(clap::Args)]
pub struct NodeArgs {
    /// A directory under which executors keep their files; repeat it for each disk
    /// [default: $SPARK_LOCAL_DIRS, else spark.local.dir, else the temporary directory]
    #[arg(long, value_name = "DIR")]
    local_dir: Vec<String>,
    /// On YARN: take directories and settings from the NodeManager's XML files in DIR
    #[arg(long, value_name = "DIR")]
    hadoop_conf_dir: Option<PathBuf>,
    /// Where registrations are kept; repeat it for a copy on another disk
    /// [default: $STATE_DIRECTORY, else ~/.local/state/croupier]
    #[arg(long, value_name = "DIR")]
    state_dir: Vec<String>,
    /// A file of settings
    /// [default: spark-defaults.conf in $SPARK_CONF_DIR, else in $SPARK_HOME/conf]
    #[arg(long, value_name = "FILE")]
    properties_file: Option<PathBuf>,
    /// One setting, which overrides the file
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    conf: Vec<(String, String)>,
}

impl ServeArgs {
    pub fn settings(&self) -> Result<Settings, SettingError> {
        let mut flags = Settings::new();
        set(&mut flags, listeners::SHUFFLE.port.key(), self.port);
        set(&mut flags, listeners::SHUFFLE.bind.key(), self.bind);
        set(&mut flags, listeners::HTTP.port.key(), self.http_port);
        set(&mut flags, listeners::CONTROL.port.key(), self.control_port);
        self.node.settings(&flags)
    }
}

impl NodeArgs {
    /// Reads the settings: these and other `flags` beat `--conf`, which beats the file.
    pub fn settings(&self, flags: &Settings) -> Result<Settings, SettingError> {
        // On YARN, Spark's own file and variable are the jobs' and not the service's.
        let is_standalone = self.hadoop_conf_dir.is_none();
        let (server, file) = (&spark::SERVICE, self.properties_file.as_deref());
        let mut settings = match is_standalone {
            true => server.read(file, &self.conf)?,
            false => server.read_file(file)?,
        };
        settings.extend(self.conf.iter().cloned());

        // As in Spark, the variable beats the setting.
        let exported = env::var(spark::LOCAL_DIRS)
            .ok()
            .filter(|dirs| is_standalone && !dirs.is_empty());
        set(
            &mut settings,
            LOCAL_DIRS_KEY,
            list(&self.local_dir).or(exported),
        );
        set(&mut settings, STATE_DIRS.key(), list(&self.state_dir));
        settings.extend(flags.iter());
        if let Some(directory) = &self.hadoop_conf_dir {
            settings = Site::read(directory, &settings)?.settings()?;
        }
        let known = known();
        server.expand(&mut settings, &known)?;
        server.review(&mut settings, &known)?;
        spark::review_encryption(&mut settings);
        Ok(settings)
    }
}

/// Lets a flag that was given override a setting.
pub fn set(settings: &mut Settings, key: &str, flag: Option<impl ToString>) {
    settings.extend(flag.map(|value| (key, value.to_string())));
}

/// A repeated flag as the value of a setting.
pub fn list(items: &[String]) -> Option<String> {
    (!items.is_empty()).then(|| items.join(","))
}

pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// Refuses a list that, taken literally, would create a directory that nobody meant.
pub fn check_directories(settings: &Settings, key: &str) -> Result<(), SettingError> {
    let is_misspelt = |path: &&str| {
        let is_followed = (path.split_whitespace().skip(1)).any(|word| word.starts_with('/'));
        let has_comment = path.split_whitespace().any(|word| word.starts_with('#'));
        let has_stray = [";/", "; ", "${", "\u{fffd}"]
            .iter()
            .any(|stray| path.contains(stray));
        is_followed || has_comment || has_stray || path.starts_with(['"', '\'', '~', '$', ':'])
    };
    let mut paths = settings
        .text(key)
        .unwrap_or_default()
        .split(',')
        .map(str::trim);
    let Some(path) = paths.find(is_misspelt) else {
        return Ok(());
    };
    let problem = format!(
        "expected a path in UTF-8, or several with commas between them, and no quotes, comment, ~ \
         or unknown variable, found {path:?}"
    );
    Err(settings.invalid(key, &problem))
}

/// The configured state directories, or else the default ones.
pub fn state_dirs(settings: &Settings) -> Result<Vec<PathBuf>, SettingError> {
    let given = settings.get(&STATE_DIRS)?;
    check_directories(settings, STATE_DIRS.key())?;
    if !given.is_empty() {
        return Ok(given.into_iter().map(PathBuf::from).collect());
    }
    let absolute = |name| env::var_os(name).filter(|value| Path::new(value).is_absolute());
    if let Some(from_systemd) = absolute("STATE_DIRECTORY") {
        return Ok(env::split_paths(&from_systemd).collect());
    }
    let home = || env::home_dir().map(|home| home.join(".local/state"));
    match absolute("XDG_STATE_HOME").map(PathBuf::from).or_else(home) {
        Some(base) => Ok(vec![base.join("croupier")]),
        None => Err(STATE_DIRS.invalid("this user has no home directory, so pass --state-dir")),
    }
}
