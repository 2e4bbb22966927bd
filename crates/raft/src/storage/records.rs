//! The state machine: the records that the committed entries add up to.

use std::io;
use std::ops::Bound::{Excluded, Included, Unbounded};

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder};

use super::keys::{self, APPLIED, Bytes, Image, RECORD};
use super::mirror::{Mirror, Urgency};
use crate::pb::Change;
use crate::types::{Applied, Encoded, LogId, Types};

pub type Snapshot = SnapshotOf<Types, RecordSet>;

const SCAN_STEP: usize = 1024;

#[derive(Clone)]
pub struct Records(pub Mirror);

impl Records {
    pub fn get(&self, key: &str) -> Option<Vec<u8>> {
        (self.0).read(|image| image.get(&keys::record(key)).map(|value| value.to_vec()))
    }

    /// Visits each record under `prefix`, with the rest of its key. Raft goes on meanwhile, so a
    /// record that changes is seen in either form.
    pub fn scan(&self, prefix: &str, mut visit: impl FnMut(&str, &[u8])) {
        let prefix = keys::record(prefix);
        let mut start = Included(prefix.clone());
        loop {
            let step: Vec<_> = self.0.read(|image| {
                let rest = image.range((start, Unbounded));
                let rest = rest.take_while(|(key, _)| key.starts_with(&prefix));
                rest.take(SCAN_STEP).map(shared).collect()
            });
            for (key, value) in &step {
                visit(&String::from_utf8_lossy(&key[prefix.len()..]), value);
            }
            let Some((last, _)) = step.last() else { return };
            start = Excluded(last.clone());
        }
    }

    fn applied(&self) -> Applied {
        (self.0.read(|image| keys::get(image, APPLIED))).unwrap_or_default()
    }

    fn snapshot(&self) -> Snapshot {
        self.0.read(|image| Snapshot {
            meta: keys::get(image, APPLIED).unwrap_or_default(),
            snapshot: RecordSet::of(image),
        })
    }
}

fn shared((key, value): (&Bytes, &Bytes)) -> (Bytes, Bytes) {
    (key.clone(), value.clone())
}

/// All records at one moment. It shares their bytes, since it is made on Raft's thread.
#[derive(Clone, Debug, Default)]
pub struct RecordSet(Vec<(Bytes, Bytes)>);

impl RecordSet {
    pub(super) fn of(image: &Image) -> Self {
        Self(keys::under(image, RECORD).map(shared).collect())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn extend(&mut self, records: Vec<Change>) {
        let writes = records.into_iter().map(write_of);
        self.0
            .extend(writes.filter_map(|(key, value)| Some((key, value?))));
    }

    pub fn into_changes(self) -> impl Iterator<Item = Change> {
        self.0.into_iter().map(|(key, value)| Change {
            key: String::from_utf8_lossy(&key[RECORD.len()..]).into_owned(),
            value: Some(value.to_vec()),
        })
    }
}

pub(super) fn write_of(change: Change) -> (Bytes, Option<Bytes>) {
    (keys::record(&change.key), change.value.map(Bytes::from))
}

impl RaftStateMachine<Types> for Records {
    type SnapshotData = RecordSet;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let applied = self.applied();
        Ok((applied.last_log_id, applied.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut applied = self.applied();
        while let Some((entry, responder)) = entries.try_next().await? {
            let mut writes = Vec::new();
            applied.last_log_id = Some(entry.log_id);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(all) => writes.extend(all.changes.into_iter().map(write_of)),
                EntryPayload::Membership(membership) => {
                    applied.last_membership =
                        StoredMembershipOf::<Types>::new(applied.last_log_id, membership);
                }
            }
            writes.push((APPLIED.into(), Some(applied.to_bytes().into())));
            self.0.write(writes, Urgency::Deferred);
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &Applied, records: RecordSet) -> io::Result<()> {
        let removal = |(key, _): (&Bytes, &Bytes)| (key.clone(), None);
        let mut writes: Vec<_> =
            (self.0).read(|image| keys::under(image, RECORD).map(removal).collect());
        writes.extend(records.0.into_iter().map(|(key, value)| (key, Some(value))));
        writes.push((APPLIED.into(), Some(meta.to_bytes().into())));
        self.0.write(writes, Urgency::Checkpoint);
        self.0.flush().await
    }

    /// The records are their own snapshot, so it is always the latest.
    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(Some(self.snapshot()).filter(|one| one.meta.last_log_id.is_some()))
    }
}

impl RaftSnapshotBuilder<Types> for Records {
    type SnapshotData = RecordSet;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        Ok(self.snapshot())
    }
}
