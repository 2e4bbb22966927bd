//! A model of the page cache over a hard disk. The files are real, and only the waiting is not.

use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

const PAGE: u64 = 4096;

#[derive(Default)]
pub struct PageCache {
    pages: HashSet<(PathBuf, u64)>,
    /// The bytes of each read of a data file that reached the device.
    pub data_reads: Vec<u64>,
}

impl PageCache {
    pub fn evict_all(&mut self) {
        self.pages.clear();
    }

    pub fn has(&self, path: &Path, range: Range<u64>) -> bool {
        let mut pages = range.start / PAGE..range.end.div_ceil(PAGE);
        pages.all(|page| self.pages.contains(&(path.to_owned(), page)))
    }

    /// Says whether any of the range was missing.
    pub fn read(&mut self, path: &Path, range: Range<u64>) -> bool {
        let pages = range.start / PAGE..range.end.div_ceil(PAGE);
        let is_new = |&page: &u64| !range.is_empty() && self.pages.insert((path.to_owned(), page));
        let missing = pages.filter(is_new).count() as u64;
        if missing > 0 && path.extension().is_some_and(|suffix| suffix == "data") {
            self.data_reads.push(missing * PAGE);
        }
        missing > 0
    }
}
