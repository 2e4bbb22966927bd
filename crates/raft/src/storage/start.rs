//! What a start finds in the directories, and the state of a group that it founds alone.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use croupier_base::host::wall_clock;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use openraft::EntryPayload;
use prost::Message;
use redb::backends::FileBackend;
use tokio::time::{Instant, timeout_at};
use tracing::warn;

use super::directory::{LogDirectory, on};
use super::file::{FILE_NAME, LogFile, VERSION};
use super::keys::{self, APPLIED, IDENTITY, Image, PURGED, VOTE};
use super::{log, records};
use crate::error::Error;
use crate::pb::{self, Change};
use crate::types::{Applied, Encoded, Entry, Membership};

/// How long a directory may be silent, while no other has a good copy and once one has.
const PATIENCE: Duration = Duration::from_secs(30);
const PATIENCE_WITH_A_COPY: Duration = Duration::from_secs(1);

/// One master's state.
pub struct Stored {
    pub image: Image,
    pub generation: u64,
}

/// Takes the most recent good copy. Without one it is a first start only if no directory fails.
pub async fn load(
    directories: &[Arc<dyn LogDirectory>],
    start_empty: bool,
) -> Result<Stored, Error> {
    let read = async |(number, directory)| (number, on(directory, LogFile::read).await);
    let mut reads = FuturesUnordered::from_iter(directories.iter().enumerate().map(read));
    let mut failures = Vec::from_iter(directories.iter().map(|_| Some(None)));
    let (mut stored, mut deadline) = (None::<Stored>, Instant::now() + PATIENCE);
    let path = |number: usize| directories[number].path().join(FILE_NAME);
    while let Ok(Some((number, outcome))) = timeout_at(deadline, reads.next()).await {
        failures[number] = None;
        match outcome {
            Ok(Some((pb::Header { version, .. }, _))) if version > VERSION => {
                let path = path(number);
                return Err(Error::NewerFormat { path, version });
            }
            Ok(Some((pb::Header { generation, .. }, image))) => {
                deadline = deadline.min(Instant::now() + PATIENCE_WITH_A_COPY);
                stored.take_if(|other| other.generation < generation);
                stored.get_or_insert(Stored { image, generation });
            }
            Ok(None) => {}
            Err(error) => failures[number] = Some(Some(error)),
        }
    }
    for (number, failure) in failures.into_iter().enumerate() {
        let Some(error) = failure else { continue };
        let path = path(number);
        let cause = (error.as_ref()).map_or("it does not answer".to_owned(), io::Error::to_string);
        if stored.is_none() && !start_empty {
            return Err(Error::Damaged { path, cause });
        }
        warn!("starting without {}: {cause}", path.display());
        if error.is_some() {
            let _ = timeout_at(deadline, on(&directories[number], LogFile::set_aside)).await;
        }
    }
    let mut stored = stored.unwrap_or_else(Stored::blank);
    // A copy that was absent has then a lower one, also if it had been started apart.
    let now = wall_clock().duration_since(UNIX_EPOCH).unwrap_or_default();
    stored.generation = (stored.generation + 1).max(now.as_micros() as u64);
    Ok(stored)
}

impl Stored {
    fn blank() -> Self {
        let identity = pb::Identity {
            id: fastrand::u64(1..),
        };
        Self {
            image: [(IDENTITY.into(), identity.encode_to_vec().into())].into(),
            generation: 0,
        }
    }

    pub fn id(&self) -> u64 {
        keys::own_id(&self.image)
    }

    /// The last one in the log, whether it is committed or not.
    pub fn membership(&self) -> Membership {
        let logged = self.unapplied().filter_map(|entry| match entry.payload {
            EntryPayload::Membership(membership) => Some(membership),
            _ => None,
        });
        (logged.last()).unwrap_or_else(|| self.applied().last_membership.membership().clone())
    }

    /// The records as they would be if the whole log were committed.
    pub fn records(&self) -> Vec<Change> {
        let mut image = self.image.clone();
        for entry in self.unapplied() {
            let EntryPayload::Normal(pb::Changes { changes }) = entry.payload else {
                continue;
            };
            for write in changes.into_iter().map(records::write_of) {
                match write {
                    (key, Some(value)) => image.insert(key, value),
                    (key, None) => image.remove(&key),
                };
            }
        }
        records::RecordSet::of(&image).into_changes().collect()
    }

    /// Becomes the only member of a new group, as if it had led that and purged its log.
    pub fn found_alone(&mut self, profile: pb::Profile, records: Vec<Change>) {
        self.image = Self::blank().image;
        let id = self.id();
        let last = pb::LogId {
            term: 1,
            leader: id,
            index: 1,
        };
        let vote = pb::Vote {
            term: 1,
            candidate: id,
            is_committed: true,
        };
        let node = Some(pb::Node::new(fastrand::u64(1..), profile));
        let applied = pb::Applied {
            last: Some(last),
            membership_id: Some(last),
            membership: Some(pb::Membership {
                voters: vec![pb::Voters { ids: vec![id] }],
                members: vec![pb::Member { id, node }],
            }),
        };
        self.image.extend([
            (VOTE.into(), vote.encode_to_vec().into()),
            (PURGED.into(), last.encode_to_vec().into()),
            (APPLIED.into(), applied.encode_to_vec().into()),
        ]);
        let writes = records.into_iter().map(records::write_of);
        (self.image).extend(writes.filter_map(|(key, value)| Some((key, value?))));
    }

    fn applied(&self) -> Applied {
        keys::get(&self.image, APPLIED).unwrap_or_default()
    }

    fn unapplied(&self) -> impl Iterator<Item = Entry> {
        let first = self.applied().last_log_id.map_or(0, |last| last.index + 1);
        log::between(&self.image, first..).filter_map(|(_, entry)| Entry::from_bytes(entry))
    }
}

/// The records of a state directory, with the changes that may not be committed yet. It blocks,
/// and changes no file.
pub fn read_records(directory: &Path) -> io::Result<Vec<Change>> {
    let file = FileBackend::new(std::fs::File::open(directory.join(FILE_NAME))?);
    let (header, image) = LogFile::read_from(Box::new(file))?;
    let generation = header.generation;
    Ok(Stored { image, generation }.records())
}
