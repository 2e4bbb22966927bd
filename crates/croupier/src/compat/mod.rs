//! Reads Spark's and Celeborn's settings as their own servers do, and accounts for every one: it
//! is honoured, or gets a remark, or stops the start. The roles and `doctor` all read them here.

pub mod celeborn;
mod environment;
mod review;
pub mod spark;
mod spelling;

use std::path::Path;

use croupier_base::settings::{Declaration, SettingError, Settings, expand};

pub use self::environment::{system_property, variable};
pub use self::review::{Effect, Protection, Rule, no_effect};

/// How one kind of server is configured.
pub struct Server {
    /// Starts each of its keys, in files and in `-D` options.
    pub prefix: &'static str,
    pub conf_dir_variable: &'static str,
    /// Names the installation, whose `conf` is the default of that directory.
    pub home_variable: &'static str,
    pub defaults_file: &'static str,
    /// What its start scripts run, to set variables.
    pub script: &'static str,
    /// Variables with options for its JVM. The later one wins.
    pub java_options: &'static [&'static str],
    /// The other variables that are honoured.
    pub variables: &'static [&'static str],
    /// Those that are not, each with the reason.
    pub unused_variables: &'static [(&'static str, &'static str)],
    /// Each key with its other names. The earlier name wins.
    pub aliases: &'static [(&'static str, &'static [&'static str])],
    /// Keys whose `${...}` its clients take literally.
    pub literal_keys: &'static [&'static str],
    /// For the keys that are not declared. The first that matches applies.
    pub rules: &'static [Rule],
    pub protections: &'static [Protection],
}

impl Server {
    /// `conf` beats the JVM's options, which beat `file` or else the usual one.
    pub fn read(
        &self,
        file: Option<&Path>,
        conf: &[(String, String)],
    ) -> Result<Settings, SettingError> {
        let usual = self.file_in_conf_dir(self.defaults_file);
        let mut settings = self.read_file(file.or(usual.as_deref()))?;
        settings.overlay(self.with_current_names(self.java_properties()?));
        settings.overlay(self.with_current_names(conf.iter().cloned().collect()));
        self.review_variables(&mut settings);
        self.review_script(&mut settings)?;
        Ok(settings)
    }

    /// That file alone, if there is one.
    pub fn read_file(&self, file: Option<&Path>) -> Result<Settings, SettingError> {
        let settings = file.map(Settings::from_file).transpose()?;
        Ok(self.with_current_names(settings.unwrap_or_default()))
    }

    /// Done for each source by itself, so that a stronger source wins under either name.
    fn with_current_names(&self, mut settings: Settings) -> Settings {
        for (key, aliases) in self.aliases {
            for alias in *aliases {
                if let Some(value) = settings.text(alias).map(str::to_owned) {
                    stand_in(&mut settings, key, &value, alias);
                }
            }
        }
        settings
    }

    /// Replaces the references in the keys that Croupier reads. Others' keys may be anything.
    pub fn expand(&self, settings: &mut Settings, known: &Known) -> Result<(), SettingError> {
        let is_read = |key: &str| known.has(key) || self.aliases.iter().any(|(own, _)| *own == key);
        self.expand_only(settings, known, is_read)
    }

    /// The same, in the keys that `is_read` chooses.
    pub fn expand_only(
        &self,
        settings: &mut Settings,
        known: &Known,
        is_read: impl Fn(&str) -> bool,
    ) -> Result<(), SettingError> {
        let (written, properties) = (settings.clone(), self.java_properties()?);
        let has_reference = |(key, text): &(&str, &str)| text.contains("${") && is_read(key);
        for (key, text) in written.iter().filter(has_reference) {
            if self.literal_keys.contains(&key) {
                if text.contains("${env:") {
                    let finding = format!("{key} is taken as it is written, as clients take it");
                    settings.remark(finding, "write the value itself");
                }
                continue;
            }
            let mut unset = None;
            let expanded = expand(text, |reference| {
                let value = match reference.split_once(':') {
                    Some(("env", name)) => std::env::var(name).ok(),
                    Some(("system", name)) => {
                        (properties.text(name).map(str::to_owned)).or_else(|| system_property(name))
                    }
                    _ => {
                        let value = written.text(reference).or(known.default(reference));
                        return value.map(str::to_owned);
                    }
                };
                if value.is_none() {
                    unset = Some(reference.to_owned());
                }
                value
            });
            let expanded = expanded.map_err(|problem| written.invalid(key, problem))?;
            match written.origin(key) {
                Some(origin) => settings.set_from(key, &expanded, origin),
                None => settings.set(key, expanded),
            }
            if let Some(reference) = unset {
                let finding = format!("{key} refers to ${{{reference}}}, which is not set");
                settings.remark(finding, "set it for the daemon, or write the value itself");
            }
        }
        Ok(())
    }
}

/// The keys that a role reads.
pub struct Known {
    pub declarations: Vec<Declaration>,
    /// Those that the reference describes under another key.
    pub variants: Vec<String>,
}

impl Known {
    fn keys(&self) -> impl Iterator<Item = &str> {
        let declared = self.declarations.iter().map(|declared| declared.key);
        declared.chain(self.variants.iter().map(String::as_str))
    }

    fn has(&self, key: &str) -> bool {
        self.keys().any(|known| known == key)
    }

    fn default(&self, key: &str) -> Option<&'static str> {
        let declaration = self.declarations.iter().find(|one| one.key == key)?;
        Some(declaration.default).filter(|default| !default.is_empty())
    }
}

/// Gives `key` the value that `origin` asks for, unless it has one.
pub fn stand_in(settings: &mut Settings, key: &str, value: &str, origin: &str) {
    match settings.text(key) {
        None => settings.set_from(key, value, origin),
        Some(own) if own == value => {}
        Some(_) => overridden(settings, origin, key),
    }
}

/// Remarks that `key` has a value, which beats what `loser` asks for.
pub fn overridden(settings: &mut Settings, loser: &str, key: &str) {
    let finding = match settings.origin(key) {
        Some(origin) => format!("{loser} has no effect on {key}, which {origin} sets"),
        None => format!("{loser} has no effect on {key}, which is set itself"),
    };
    settings.remark(finding, "keep one of the two");
}
