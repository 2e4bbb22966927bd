//! Finds Hadoop's configuration files as Hadoop does. The crate `hadoop-rpc` reads them.

pub mod class_path;

use std::path::{Path, PathBuf};

use croupier_base::settings::{Setting, SettingError, Settings};
use hadoop_rpc::__private::may_exist;
use hadoop_rpc::{Configuration, ConfigurationError};

use crate::compat::{celeborn, variable};

pub const CONF_DIR: Setting<String> = Setting::text(
    "croupier.hadoop.confDir",
    "",
    "The directory of Hadoop's XML files, for Kerberos and the remote store. By default that of \
     `--hadoop-conf-dir`, else `$HADOOP_CONF_DIR`, else `$HADOOP_HOME/etc/hadoop`.",
);
const CONF_DIR_VARIABLE: &str = "HADOOP_CONF_DIR";
/// Settings that start like this override the files.
const HADOOP_KEYS: [&str; 3] = ["hadoop.", "ipc.", "yarn."];

pub fn conf_dir(settings: &Settings) -> Result<Option<PathBuf>, SettingError> {
    let own = Some(settings.get(&CONF_DIR)?).filter(|path| !path.is_empty());
    let named = (own.map(|path| (CONF_DIR.key(), path)))
        .or_else(|| Some((CONF_DIR_VARIABLE, variable(CONF_DIR_VARIABLE)?)));
    match named {
        Some((_, path)) if Path::new(&path).is_dir() => Ok(Some(path.into())),
        Some((key, path)) => Err(SettingError::invalid(
            key,
            format!("{path} is not a directory"),
        )),
        None => Ok(variable("HADOOP_HOME").map(|home| Path::new(&home).join("etc/hadoop"))),
    }
}

/// What the cluster says about security and its ResourceManagers.
pub fn configuration(settings: &Settings) -> Result<Configuration, SettingError> {
    let read = |directory| Configuration::read(directory, &["core-site.xml", "yarn-site.xml"]);
    // Celeborn's directory comes first on a stock server's class path.
    let celeborns = (celeborn::WORKER.conf_dir()).filter(|one| {
        settings.text(CONF_DIR.key()).is_none() && may_exist(&one.join("core-site.xml"))
    });
    let files = celeborns.or(conf_dir(settings)?).map(read).transpose();
    let mut configuration = files.map_err(setting_error)?.unwrap_or_default();
    for (key, value) in settings.iter() {
        if HADOOP_KEYS.iter().any(|start| key.starts_with(start)) {
            configuration.set(key, value);
        }
    }
    Ok(configuration)
}

pub fn setting_error(error: ConfigurationError) -> SettingError {
    match error {
        ConfigurationError::Unreadable { path, cause } => SettingError::Unreadable { path, cause },
        ConfigurationError::Malformed { path, problem } => {
            SettingError::Malformed { path, problem }
        }
        ConfigurationError::Invalid { key, problem } => SettingError::Invalid { key, problem },
        other => CONF_DIR.invalid(other.to_string()),
    }
}
