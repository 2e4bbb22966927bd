//! Finds the slots of a push's batches, and stores the batches in them.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::outcome::Outcome;
use super::request::Push;
use crate::protocol::{Mode, Status};
use crate::security::Caller;
use crate::worker::error::RequestError;
use crate::worker::shuffles::Shuffle;
use crate::worker::storage::{Appended, Content, FileName, Replica, Volume, Writer};
use crate::worker::worker_storage::WorkerStorage;

/// The batches of a push that have an open slot, by position. Those of one spool lie together,
/// there is one at least, and all have their replica on the same worker.
pub struct Slots(pub Vec<(usize, Arc<Writer>)>);

/// What the slots have made of a push.
#[derive(Default)]
pub struct Taken {
    /// By position.
    pub splits: BTreeMap<usize, Status>,
    /// For a replica: the positions of those that were stored, and their bytes in that order.
    pub stored: Vec<usize>,
    pub bytes: Vec<Bytes>,
}

impl Slots {
    /// Checks the batches too, if their `body` has come.
    pub fn find(
        storage: &WorkerStorage,
        caller: &Caller,
        push: &mut Push<'_>,
        body: Option<&[u8]>,
    ) -> Result<Self, Outcome> {
        let mode = push.envelope.mode;
        let found = storage.shuffles.find(caller, push.shuffle_key);
        let shuffle = found.map_err(|error| match error {
            RequestError::UnknownShuffle => {
                Outcome::Failed(Status::PartitionNotFound, error.to_string())
            }
            other => Outcome::refused(mode, other),
        })?;
        push.is_of_map_partition = shuffle.owner.has_map_partitions;
        if push.is_of_map_partition {
            return Self::of_map_partition(&shuffle, push, body);
        }
        body.map_or(Ok(()), |body| push.check_all(body))?;
        let (files, mut open) = (shuffle.files.read(), Vec::with_capacity(push.batches.len()));
        for (position, batch) in push.batches.iter().enumerate() {
            let name = FileName::from_unique_id(batch.unique_id, mode == Mode::Replica);
            let name = name.ok_or_else(|| Outcome::refused(mode, "invalid partition id"))?;
            match files.get(name).and_then(|slot| slot.writer()) {
                Some(writer) => open.push((position, writer)),
                None if batch.map.is_some_and(|map| files.has_ended(map)) => {
                    return Err(Outcome::MapEnded);
                }
                None => {}
            }
        }
        let (Some((_, first)), false) = (open.first(), storage.is_draining()) else {
            return Err(Outcome::all_split(push.batches.len()));
        };
        let differs = |(_, other): &(_, &Arc<Writer>)| {
            !Arc::ptr_eq(&other.rules, &first.rules)
                && other.rules.replica_worker() != first.rules.replica_worker()
        };
        if open.iter().any(differs) {
            let problem = "the batches' replicas are on different workers";
            return Err(Outcome::refused(mode, problem));
        }
        open.sort_by_key(|(_, writer)| writer.directory().serial);
        // Only now, since each count would keep the next lookup's cache miss from overlapping.
        let held = open.into_iter().map(|(at, writer)| (at, writer.clone()));
        Ok(Self(held.collect()))
    }

    /// Flink takes any answer but a failure to mean that the batch is stored.
    fn of_map_partition(
        shuffle: &Shuffle,
        push: &mut Push<'_>,
        body: Option<&[u8]>,
    ) -> Result<Self, Outcome> {
        let mode = push.envelope.mode;
        let name = FileName::from_unique_id(push.batches[0].unique_id, mode == Mode::Replica);
        let writer = name.and_then(|name| shuffle.files.read().get(name)?.writer().cloned());
        let closed =
            || Outcome::Failed(Status::PartitionNotFound, "the slot is not open".to_owned());
        let slots = Self(vec![(0, writer.ok_or_else(closed)?)]);
        let checked = match push.envelope.is_merged {
            true => Err(Outcome::refused(
                mode,
                "a map partition takes no merged pushes",
            )),
            false => body.map_or(Ok(()), |body| push.check_all(body)),
        };
        checked.inspect_err(|refusal| slots.note_refusal(refusal))?;
        Ok(slots)
    }

    /// A reduce partition's batch is pushed again, but a map partition's leaves a gap.
    pub fn note_refusal(&self, refusal: &Outcome) {
        if let Outcome::Failed(_, cause) = refusal {
            self.first().spoil(cause);
        }
    }

    pub fn first(&self) -> &Writer {
        &self.0[0].1
    }

    pub fn replica(&self) -> Option<&Replica> {
        self.first().rules.replica.as_ref()
    }

    /// Where the batches go.
    pub fn volumes(&self) -> impl Iterator<Item = &Volume> {
        let groups = (self.0).chunk_by(|(_, one), (_, next)| one.shares_spool_with(next));
        groups.map(|group| &*group[0].1.directory().volume)
    }

    /// Each writer with the length of its batch.
    pub fn sizes(&self, push: &Push<'_>) -> impl Iterator<Item = (&Arc<Writer>, usize)> {
        (self.0.iter()).map(|(position, writer)| (writer, push.batches[*position].span.len()))
    }

    /// Stores checked batches. One without `content` is split.
    pub fn append<'a>(
        &self,
        push: &Push<'_>,
        content: impl Fn(usize) -> Option<Content<'a>>,
    ) -> Result<Taken, Outcome> {
        let mut taken = Taken::default();
        if self.0.len() < push.batches.len() {
            let all = 0..push.batches.len();
            taken.splits = all.map(|position| (position, Status::HardSplit)).collect();
        }
        let sharer = (self.replica()).map(|replica| Arc::as_ptr(&replica.backlog).addr());
        for group in (self.0).chunk_by(|(_, one), (_, next)| one.shares_spool_with(next)) {
            let first = &group[0].1;
            let mut filling = first.spool.fill(sharer.zip(Some(&mut taken.bytes)));
            for &(position, ref writer) in group {
                let batch = push.batches[position].map.zip(content(position));
                let appended = batch.map(|(map, batch)| writer.append(&mut filling, map, batch));
                if sharer.is_some() && appended.as_ref().is_some_and(Appended::is_stored) {
                    taken.stored.push(position);
                }
                match appended {
                    Some(Appended::Stored) => taken.splits.remove(&position),
                    Some(Appended::SoftSplit) => taken.splits.insert(position, Status::SoftSplit),
                    Some(Appended::Failed(reason)) => {
                        return Err(Outcome::write_failed(push.envelope.mode, reason));
                    }
                    _ if push.is_of_map_partition => {
                        let cause = "the file is closed or has too many batches, or its disk is full or has failed";
                        writer.spoil(cause);
                        return Err(Outcome::write_failed(push.envelope.mode, cause));
                    }
                    _ => taken.splits.insert(position, Status::HardSplit),
                };
            }
            drop(filling);
            first.directory().volume.write_behind.relieve();
        }
        Ok(taken)
    }
}
