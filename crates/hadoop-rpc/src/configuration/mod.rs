//! Hadoop's configuration, read by the rules of its `Configuration` class.

pub mod variables;
pub mod xml;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use crate::Protection;

const AUTHENTICATION: &str = "hadoop.security.authentication";
const PROTECTION: &str = "hadoop.rpc.protection";

/// The properties of a cluster's XML files, with `final`, XInclude and `${variables}` as in
/// Hadoop. Included files must be local. Values may be secret, so it cannot be printed.
#[derive(Clone, Default)]
pub struct Configuration {
    directory: PathBuf,
    values: BTreeMap<String, String>,
    finals: BTreeSet<String>,
}

/// A file or a value that cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigurationError {
    /// A file cannot be opened.
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A file is not one of Hadoop's.
    #[error("{}: {problem}", path.display())]
    Malformed {
        /// The file.
        path: PathBuf,
        /// What is wrong, and where.
        problem: String,
    },
    /// A value is wrong or lacking.
    #[error("{key}: {problem}")]
    Invalid {
        /// The key to correct.
        key: String,
        /// What is wrong.
        problem: String,
    },
}

impl ConfigurationError {
    pub(crate) fn invalid(key: &str, problem: impl Into<String>) -> Self {
        let (key, problem) = (key.to_owned(), problem.into());
        Self::Invalid { key, problem }
    }
}

impl Configuration {
    /// Those of `files` that are in `directory`, such as `core-site.xml`. Later ones win.
    pub fn read(directory: impl AsRef<Path>, files: &[&str]) -> Result<Self, ConfigurationError> {
        let mut configuration = Self {
            directory: directory.as_ref().to_owned(),
            ..Self::default()
        };
        for name in files {
            if xml::may_exist(&configuration.directory.join(name)) {
                configuration.load(name)?;
            }
        }
        Ok(configuration)
    }

    /// Adds a file that must exist. A relative path starts at the directory.
    pub fn load(&mut self, file: impl AsRef<Path>) -> Result<(), ConfigurationError> {
        self.load_file(&self.directory.join(file), 0)
    }

    /// Adds the content of a file, which errors call `origin`.
    pub fn load_content(&mut self, xml: &[u8], origin: &Path) -> Result<(), ConfigurationError> {
        self.load_bytes(xml, origin, 0)
    }

    /// Overrides the files, `final` or not.
    pub fn set(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.values.insert(key.into(), value.into());
    }

    /// A value with its variables expanded, up to the first that is unknown.
    pub fn get(&self, key: &str) -> Option<String> {
        let property = |name: &str| self.values.get(name).cloned();
        let expanded = variables::expand(self.values.get(key)?, property);
        Some(expanded.unwrap_or_else(|unexpanded| unexpanded.text))
    }

    /// Every key, with its value as it is written.
    pub fn unexpanded(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(key, value)| (&**key, &**value))
    }

    /// Whether `hadoop.security.authentication` is `kerberos`.
    pub fn uses_kerberos(&self) -> Result<bool, ConfigurationError> {
        self.is_second_of(AUTHENTICATION, ["simple", "kerberos"])
    }

    /// The levels in `hadoop.rpc.protection`.
    pub fn protections(&self) -> Result<Vec<Protection>, ConfigurationError> {
        let level = |name: &str| {
            let mut all = Protection::ALL.into_iter();
            let level = all.find(|one| name.trim().eq_ignore_ascii_case(&format!("{one:?}")));
            level.ok_or_else(|| {
                let expected = "expected authentication, integrity or privacy";
                ConfigurationError::invalid(PROTECTION, format!("{expected}, found {name:?}"))
            })
        };
        match self.trimmed(PROTECTION) {
            None => Ok(vec![Protection::Authentication]),
            Some(names) => names.split(',').map(level).collect(),
        }
    }

    pub(crate) fn trimmed(&self, key: &str) -> Option<String> {
        Some(self.get(key)?.trim().to_owned()).filter(|text| !text.is_empty())
    }

    pub(crate) fn flag(&self, key: &str) -> Result<bool, ConfigurationError> {
        self.is_second_of(key, ["false", "true"])
    }

    /// The first word is the default. A misspelt one is refused, lest it turn a protection off.
    pub(crate) fn is_second_of(
        &self,
        key: &str,
        [first, second]: [&str; 2],
    ) -> Result<bool, ConfigurationError> {
        match self.trimmed(key) {
            Some(word) if word.eq_ignore_ascii_case(second) => Ok(true),
            Some(word) if !word.eq_ignore_ascii_case(first) => {
                let problem = format!("expected {first} or {second}, found {word:?}");
                Err(ConfigurationError::invalid(key, problem))
            }
            _ => Ok(false),
        }
    }
}
