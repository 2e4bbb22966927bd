//! Finalize: the one moment at which a merge promises anything.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use croupier_base::budget::Lease;
use croupier_disk::{Disk, Tenant};
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use roaring::RoaringBitmap;

use super::attempt::Attempt;
use super::file::Kind;
use super::ledger::bitmap_bytes;
use super::partition::{Declined, Partition};
use super::writes::PATIENCE;
use crate::Error;
use crate::protocol::MergeStatuses;

/// Jobs in a disk's queue at once. More would delay the application's reads.
const AT_ONCE: usize = 8;

impl Attempt {
    /// Closes the merge now. The future reports the partitions whose files it could complete, and
    /// that `lease` could grow for.
    pub(super) fn finalize(
        self: Arc<Self>,
        shuffle_id: i32,
        merge_id: i32,
        mut lease: Lease,
    ) -> Result<impl Future<Output = Result<(MergeStatuses, Lease), Error>>, Error> {
        let refusal = move |declined| {
            let problem = match declined {
                Declined::Collision => "there is no room for it (croupier.memory.limit)",
                _ => {
                    "stale shuffle finalize request as shuffle blocks of a higher shuffleMergeId \
                     for the shuffle is already being pushed, or it is finalized or removed"
                }
            };
            Error::BadArgument(format!("shuffle {shuffle_id}, merge {merge_id}: {problem}"))
        };
        let partitions = self.begin_finalize(shuffle_id, merge_id).map_err(refusal)?;
        let mut partitions = Vec::from_iter(partitions);
        partitions.iter().for_each(|(_, one)| one.close());
        partitions.sort_unstable_by_key(|&(reduce_id, _)| reduce_id);
        let mut unfinished = Unfinished {
            attempt: self.clone(),
            ids: [shuffle_id, merge_id],
            partitions: Some(partitions.iter().map(|(_, one)| one.clone()).collect()),
        };
        Ok(async move {
            let disks = self.shared.disks.all();
            let mut files = vec![Vec::new(); disks.len()];
            for (_, partition) in &partitions {
                for kind in Kind::ALL {
                    files[partition.disk_of(kind).number()].push((partition.clone(), kind));
                }
            }
            let on_disk = |(disk, files)| complete(disk, self.files.tenant, files);
            join_all(disks.iter().zip(files).map(on_disk)).await;

            let (mut finished, mut has_leftovers) = (BTreeMap::new(), false);
            for (reduce_id, partition) in partitions {
                let outcome = partition.take_outcome();
                let is_empty = outcome.as_ref().is_some_and(|(maps, _)| maps.is_empty());
                // The bitmap, the message and its frame.
                let cost = |maps| bitmap_bytes(maps) + 3 * maps.serialized_size() + 160;
                match outcome {
                    Some((maps, size))
                        if !is_empty && lease.try_grow_to(lease.bytes() + cost(&maps)) =>
                    {
                        finished.insert(reduce_id, (maps, size as i64));
                    }
                    _ => {
                        (self.shared.counts.lost_partitions).add((!is_empty).into());
                        has_leftovers = true;
                        partition.discard();
                    }
                }
            }
            let reported = finished.keys().map(|&id| id as u32).collect();
            unfinished.disarm();
            let commit = self.end_finalize(shuffle_id, merge_id, reported, has_leftovers);
            let commit = commit.ok_or_else(|| refusal(Declined::Discarded))?;
            let stored = tokio::time::timeout(PATIENCE, commit).await;
            stored.map_err(|_| io::Error::other("no state directory has stored the merge"))??;
            let reduce_ids = finished.keys().copied().collect();
            let (maps, sizes) = finished.into_values().unzip();
            let statuses = MergeStatuses {
                shuffle_id,
                shuffle_merge_id: merge_id,
                maps,
                reduce_ids,
                sizes,
            };
            Ok((statuses, lease))
        })
    }
}

/// Gives a merge up if its finalize is dropped, since jobs that are queued on a hung disk would
/// keep its partitions' memory.
struct Unfinished {
    attempt: Arc<Attempt>,
    ids: [i32; 2],
    partitions: Option<Vec<Arc<Partition>>>,
}

impl Unfinished {
    fn disarm(&mut self) {
        self.partitions = None;
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let Some(partitions) = &self.partitions {
            partitions.iter().for_each(Partition::discard);
            let [shuffle_id, merge_id] = self.ids;
            (self.attempt).end_finalize(shuffle_id, merge_id, RoaringBitmap::new(), true);
        }
    }
}

/// Completes the files that lie on one disk, for as long as that makes progress. A job takes many,
/// since handing one over would cost about as much as writing it.
async fn complete(disk: &Disk, tenant: Tenant, files: Vec<(Arc<Partition>, Kind)>) {
    if disk.stalled_for() >= PATIENCE {
        return;
    }
    let (count, queue) = (files.len(), Arc::new(Mutex::new(files.into_iter())));
    let start_job = || {
        // So that a job that hangs keeps no partition but its own.
        let queue = Arc::downgrade(&queue);
        disk.run(tenant, move |io| {
            while let Some((partition, kind)) = queue.upgrade().and_then(|all| all.lock().next()) {
                partition.complete(io, kind);
                if io.slice_is_over() {
                    return true;
                }
            }
            false
        })
    };
    let mut jobs = FuturesUnordered::from_iter((0..AT_ONCE.min(count)).map(|_| start_job()));
    while let Ok(Some(goes_on)) = tokio::time::timeout(PATIENCE, jobs.next()).await {
        if matches!(goes_on, Ok(true)) {
            jobs.push(start_job());
        }
    }
}
