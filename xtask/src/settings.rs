//! Spark-style settings, for whichever side of a run needs them.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result};

use crate::repository;

/// Keys and values. Setting a key again replaces its value.
#[derive(Clone, Debug, Default)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    /// No settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// The block that `docs/remote-shuffle.md` gives to users of Celeborn's client.
    pub fn of_celeborn_client() -> Result<Self> {
        Self::documented("remote-shuffle.md", "## Spark settings")
    }

    /// The first block below `heading` in a page of the docs, in lines of `key value` or `key: value`.
    pub fn documented(page: &str, heading: &str) -> Result<Self> {
        let page = fs::read_to_string(repository().join("docs").join(page))?;
        let block = || {
            let (_, section) = page.split_once(&format!("\n{heading}\n"))?;
            let (_language, rest) = section.split_once("```")?.1.split_once('\n')?;
            rest.split_once("```")
        };
        let (block, _) = block().with_context(|| format!("no block below {heading}"))?;
        let mut lines = (block.lines()).filter(|line| !line.is_empty() && !line.starts_with('#'));
        lines.try_fold(Self::new(), |settings, line| {
            let (key, value) =
                (line.split_once(' ')).with_context(|| format!("no value: {line}"))?;
            Ok(settings.with(key.trim_end_matches(':'), value.trim()))
        })
    }

    /// These settings and one more.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.0.insert(key.to_owned(), value.to_string());
        self
    }

    /// These settings, overlaid by `other`.
    #[must_use]
    pub fn and(mut self, other: &Self) -> Self {
        self.0.extend(other.0.clone());
        self
    }

    /// These settings, less those whose keys are `unwanted`.
    #[must_use]
    pub fn without(mut self, unwanted: impl Fn(&str) -> bool) -> Self {
        self.0.retain(|key, _| !unwanted(key));
        self
    }

    /// Each key with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    /// Each setting as `key=value`.
    pub fn assignments(&self) -> impl Iterator<Item = String> {
        self.iter().map(|(key, value)| format!("{key}={value}"))
    }

    /// Each setting as the two arguments `--conf key=value`.
    pub fn conf_arguments(&self) -> impl Iterator<Item = String> {
        self.assignments()
            .flat_map(|assignment| ["--conf".to_owned(), assignment])
    }
}
