//! A real store, as the cases and the benchmarks see it.

use anyhow::Result;
use xtask::settings::Settings;

/// What a daemon needs to reach a store.
#[derive(Clone, Default)]
pub struct Access {
    pub settings: Settings,
    pub environment: Settings,
}

/// A file, an object or an HDFS directory.
#[derive(Debug, PartialEq)]
pub struct Entry {
    /// That of a directory ends in `/`.
    pub path: String,
    pub bytes: u64,
}

pub trait Server: Send {
    /// A URL, and the rest in the environment, as this store's users usually give it.
    fn access(&self) -> Access;

    /// Everything in it, by its own account.
    fn list(&mut self) -> Result<Vec<Entry>>;

    /// Has a standby take over, in a store that has one.
    fn fail_over(&mut self) -> Result<()> {
        Ok(())
    }

    /// All that lies below workers' folders, but for the record of who has each name.
    fn shuffle_data(&mut self) -> Result<Vec<Entry>> {
        let mut entries = self.list()?;
        entries.retain(|entry| {
            let mut names = entry.path.split('/').skip_while(|&name| name != "croupier");
            !matches!(names.nth(3), None | Some("" | "holders"))
        });
        Ok(entries)
    }

    /// The size of [`Self::shuffle_data`].
    fn shuffle_bytes(&mut self) -> Result<u64> {
        Ok(self.shuffle_data()?.iter().map(|entry| entry.bytes).sum())
    }
}
