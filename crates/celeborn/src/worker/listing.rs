//! What a worker lists for its operator: its open slots, and the peers that it cannot reach.

use std::collections::BTreeMap;
use std::sync::Arc;

use croupier_base::host::epoch_millis;
use parking_lot::Mutex;

use super::worker_storage::WorkerStorage;
use crate::protocol::{StorageType, WorkerId};

const MAX_UNREACHABLE: usize = 4096;
const UNREACHABLE_MILLIS: i64 = 60_000;

/// A file that is reserved and not committed.
#[allow(missing_docs, reason = "the names say it")]
pub struct OpenSlot {
    pub shuffle_key: String,
    pub partition: u32,
    pub epoch: u32,
    pub is_replica: bool,
    pub storage: StorageType,
    /// Where a primary's batches go as well.
    pub replica: Option<Arc<WorkerId>>,
}

pub(super) fn open_slots(storage: &WorkerStorage, most: usize) -> Vec<OpenSlot> {
    let mut slots = Vec::new();
    for shuffle in storage.shuffles.all() {
        let (files, room) = (shuffle.files.read(), most - slots.len());
        slots.extend(files.writers().take(room).map(|writer| OpenSlot {
            shuffle_key: shuffle.owner.shuffle_key(),
            partition: writer.name.partition,
            epoch: writer.name.epoch,
            is_replica: writer.name.is_replica,
            storage: writer.directory().volume.storage_type(),
            replica: (writer.rules.replica.as_ref()).map(|replica| replica.worker.clone()),
        }));
    }
    slots
}

/// When each peer was last dialled in vain, in milliseconds since 1970.
#[derive(Default)]
pub(super) struct Unreachable(Mutex<BTreeMap<WorkerId, i64>>);

impl Unreachable {
    pub fn note(&self, peer: &WorkerId, was_reached: bool) {
        let mut peers = self.0.lock();
        peers.remove(peer);
        if !was_reached {
            peers.retain(|_, at| is_recent(*at));
            if peers.len() < MAX_UNREACHABLE {
                peers.insert(peer.clone(), epoch_millis());
            }
        }
    }

    pub fn list(&self) -> Vec<(WorkerId, i64)> {
        let peers = self.0.lock().clone().into_iter();
        peers.filter(|(_, at)| is_recent(*at)).collect()
    }
}

fn is_recent(at: i64) -> bool {
    epoch_millis() - at < UNREACHABLE_MILLIS
}
