//! The log and the vote, as openraft wants them.

use std::io;
use std::ops::{Bound, RangeBounds};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogState, RaftLogReader};

use super::keys::{self, Bytes, Image, PURGED, VOTE};
use super::mirror::{Mirror, Urgency};
use crate::types::{Encoded, Entry, LogId, PART_BYTES, Types, Vote};

#[derive(Clone)]
pub struct Log(pub Mirror);

impl Log {
    fn entries(&self, range: impl RangeBounds<u64>, most_bytes: usize) -> io::Result<Vec<Entry>> {
        let mut bytes = 0;
        let has_room = |(_, entry): &(&Bytes, &Bytes)| {
            bytes += entry.len();
            bytes - entry.len() < most_bytes
        };
        self.0.read(|image| {
            let entries = between(image, range).take_while(has_room);
            entries.map(|(_, entry)| decode(entry)).collect()
        })
    }

    fn removals(&self, range: impl RangeBounds<u64>) -> Vec<(Bytes, Option<Bytes>)> {
        let removal = |(key, _): (&Bytes, &Bytes)| (key.clone(), None);
        (self.0).read(|image| between(image, range).map(removal).collect())
    }
}

pub(super) fn between(
    image: &Image,
    range: impl RangeBounds<u64>,
) -> impl DoubleEndedIterator<Item = (&Bytes, &Bytes)> {
    let first = match range.start_bound() {
        Bound::Included(&index) => index,
        Bound::Excluded(index) => index.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(index) => index.saturating_add(1),
        Bound::Excluded(&index) => index,
        Bound::Unbounded => u64::MAX,
    };
    image.range(keys::entry(first)..keys::entry(end.max(first)))
}

fn decode(entry: &[u8]) -> io::Result<Entry> {
    Entry::from_bytes(entry).ok_or_else(|| io::Error::other("an entry of the log is unreadable"))
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        self.entries(range, usize::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.entries(start..end, PART_BYTES)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.read(|image| keys::get(image, VOTE)))
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        self.0.read(|image| {
            let last = between(image, ..).next_back();
            let last = last.map(|(_, entry)| decode(entry)).transpose()?;
            let purged = keys::get(image, PURGED);
            Ok(LogState {
                last_purged_log_id: purged,
                last_log_id: last.map(|entry| entry.log_id).or(purged),
            })
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let write = (VOTE.into(), Some(vote.to_bytes().into()));
        self.0.write(vec![write], Urgency::Now);
        self.0.flush().await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let write = |entry: Entry| {
            if let EntryPayload::Membership(membership) = &entry.payload {
                self.0.note_members(membership.nodes().map(|(&id, _)| id));
            }
            let key = keys::entry(entry.log_id.index);
            (key, Some(entry.to_bytes().into()))
        };
        let writes = entries.into_iter().map(write).collect();
        self.0.write(writes, Urgency::Now);
        self.0.after_flush(|| flushed.io_completed(Ok(())));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let first = last.map_or(0, |last| last.index + 1);
        self.0.write(self.removals(first..), Urgency::Now);
        Ok(())
    }

    /// The records that stand for the entries reach the files in the same step.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let mut writes = self.removals(..=last.index);
        writes.push((PURGED.into(), Some(last.to_bytes().into())));
        self.0.write(writes, Urgency::Checkpoint);
        Ok(())
    }
}
