//! Picks batches out of the original file in the order of their maps.

use std::ops::Range;

use super::Index;

/// Yields the runs of batches that lie together in the file.
pub struct Picker {
    entries: Range<usize>,
    /// What is left of the run that was begun.
    begun: Range<u64>,
}

impl Picker {
    pub fn new(entries: Range<usize>) -> Self {
        let begun = 0..0;
        Self { entries, begun }
    }

    /// The runs of the next `bytes`, or of all that are left.
    pub fn take(&mut self, index: &Index, mut bytes: u64) -> impl Iterator<Item = Range<u64>> {
        std::iter::from_fn(move || {
            let run = self.next_run(index, bytes)?;
            bytes -= run.end - run.start;
            Some(run)
        })
    }

    /// The next run, or its first `most` bytes.
    fn next_run(&mut self, index: &Index, most: u64) -> Option<Range<u64>> {
        let entries = &index.entries;
        if self.begun.is_empty() {
            let start = entries[self.entries.clone()].first()?.offset;
            self.begun = start..start;
        }
        while self.begun.end - self.begun.start < most
            && let Some(entry) = entries[self.entries.clone()].first()
            && entry.offset == self.begun.end
        {
            self.begun.end += u64::from(entry.len);
            self.entries.start += 1;
        }
        let start = self.begun.start;
        self.begun.start = self.begun.end.min(start.saturating_add(most));
        Some(start..self.begun.start).filter(|run| !run.is_empty())
    }
}
