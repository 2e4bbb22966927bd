//! What a stock server's start scripts take from the environment.

use std::env;
use std::path::PathBuf;

use croupier_base::settings::{SettingError, Settings, read_text};

use super::review::{is_on, misspelt, no_effect};
use super::{Server, spelling};

/// Keys that turn on a protection which Croupier gives.
const SWITCHES: [&str; 6] = [
    "spark.authenticate",
    "spark.network.crypto.enabled",
    "spark.network.sasl.serverAlwaysEncrypt",
    "spark.ssl.rpc.enabled",
    "celeborn.auth.enabled",
    "celeborn.ssl.enabled",
];

/// As in those scripts, an empty variable is not set.
pub fn variable(name: &str) -> Option<String> {
    let value = env::var_os(name)?.to_string_lossy().trim().to_owned();
    Some(value).filter(|value| !value.is_empty())
}

/// The system properties that every JVM has, and settings refer to.
pub fn system_property(name: &str) -> Option<String> {
    match name {
        "user.name" => uzers::get_current_username()?.into_string().ok(),
        "user.home" => env::home_dir()?.into_os_string().into_string().ok(),
        "java.io.tmpdir" => Some("/tmp".to_owned()),
        _ => None,
    }
}

impl Server {
    /// The directory of its settings, if a variable names one.
    pub fn conf_dir(&self) -> Option<PathBuf> {
        let path = |name| {
            env::var_os(name)
                .filter(|path| !path.is_empty())
                .map(PathBuf::from)
        };
        let in_home = || Some(path(self.home_variable)?.join("conf"));
        path(self.conf_dir_variable).or_else(in_home)
    }

    /// Many installations have the directory and no such file.
    pub(super) fn file_in_conf_dir(&self, name: &str) -> Option<PathBuf> {
        let file = self.conf_dir()?.join(name);
        // A file that cannot be looked at may turn authentication on, so reading it must fail.
        file.try_exists().unwrap_or(true).then_some(file)
    }

    /// The `-D` options among those for the JVM.
    pub(super) fn java_properties(&self) -> Result<Settings, SettingError> {
        let mut properties = Settings::new();
        for name in self.java_options {
            let options = shlex::split(&variable(name).unwrap_or_default())
                .ok_or_else(|| SettingError::invalid(name, "a quote is not closed"))?;
            for (key, value) in options.iter().filter_map(|option| property(option)) {
                properties.set_from(key, value, name);
            }
        }
        Ok(properties)
    }

    pub(super) fn review_variables(&self, settings: &mut Settings) {
        for (name, reason) in self.unused_variables {
            if variable(name).is_some() {
                no_effect(settings, name, reason);
            }
        }
        let is_a_setting = |option: &String| {
            property(option).is_some_and(|(key, _)| {
                key.starts_with(self.prefix) || key.starts_with("croupier.")
            })
        };
        for name in self.java_options {
            let options = variable(name).and_then(|options| shlex::split(&options));
            if !options.iter().flatten().all(is_a_setting) {
                let reason = format!("there is no JVM, and only -D{}* is read", self.prefix);
                no_effect(settings, &format!("part of {name}"), &reason);
            }
        }
        for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
            let meant = spelling::near_miss(
                &name,
                self.honoured_variables().chain([self.conf_dir_variable]),
            );
            if let Some(meant) = meant.filter(|meant| *meant != name) {
                misspelt(settings, &name, meant);
            }
        }
    }

    /// Only a shell can tell what the script sets, so what it seems to set is only pointed out.
    pub(super) fn review_script(&self, settings: &mut Settings) -> Result<(), SettingError> {
        let Some(path) = self.file_in_conf_dir(self.script) else {
            return Ok(());
        };
        let reason = "Croupier runs no scripts";
        let Ok(text) = read_text(&path) else {
            no_effect(settings, &path.display().to_string(), reason);
            return Ok(());
        };
        for word in shlex::Shlex::new(&text) {
            let Some((name, value)) = word.split_once('=') else {
                continue;
            };
            let name = name.trim_end_matches('+');
            if variable(name).is_some() || self.honoured_variables().all(|own| own != name) {
                continue;
            }
            let (place, fix) = (
                format!("{name} in {}", path.display()),
                "export it to the daemon",
            );
            for (key, value) in value.split_whitespace().filter_map(property) {
                let is_protection =
                    SWITCHES.contains(&key) || self.protections.iter().any(|one| one.key == key);
                if is_protection && is_on(value) && settings.text(key).is_none() {
                    let problem =
                        format!("{place} turns it on, but {reason}: {fix}, or set this key");
                    return Err(SettingError::invalid(key, problem));
                }
            }
            settings.remark(format!("{place} has no effect here: {reason}"), fix);
        }
        Ok(())
    }

    pub(super) fn honoured_variables(&self) -> impl Iterator<Item = &'static str> {
        self.variables.iter().chain(self.java_options).copied()
    }
}

fn property(option: &str) -> Option<(&str, &str)> {
    let property = option.strip_prefix("-D")?;
    Some(property.split_once('=').unwrap_or((property, "")))
}
