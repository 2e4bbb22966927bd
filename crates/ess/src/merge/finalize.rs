//! Finalize: the one moment at which a merge promises anything.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use croupier_base::budget::Lease;
use futures_util::{StreamExt, stream};
use roaring::RoaringBitmap;

use super::attempt::{Attempt, Partitions};
use super::ledger::bitmap_bytes;
use super::partition::{Declined, Partition};
use crate::Error;
use crate::protocol::MergeStatuses;

/// Partitions in a disk's queue at once. More would delay the application's reads.
const AT_ONCE: usize = 16;
/// Half of the time that Spark's driver waits by default, so a hung disk costs only its own.
const PATIENCE: Duration = Duration::from_secs(5);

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
        partitions.values().for_each(Partition::close);
        let mut unfinished = Unfinished {
            attempt: self.clone(),
            ids: [shuffle_id, merge_id],
            partitions: Some(partitions.values().cloned().collect()),
        };
        Ok(async move {
            let (mut finished, mut has_leftovers) = (BTreeMap::new(), false);
            let mut outcomes = stream::select_all(by_disk(partitions).map(|partitions| {
                let finishing = partitions.into_iter().map(finish);
                Box::pin(stream::iter(finishing).buffer_unordered(AT_ONCE))
            }));
            while let Some((reduce_id, partition, outcome)) = outcomes.next().await {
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

type Numbered = (i32, Arc<Partition>);

fn by_disk(partitions: Partitions) -> impl Iterator<Item = Vec<Numbered>> {
    let mut groups = BTreeMap::<usize, Vec<_>>::new();
    for numbered in partitions {
        let disk = numbered.1.write_behind().disk.number();
        groups.entry(disk).or_default().push(numbered);
    }
    groups.into_values()
}

async fn finish(
    (reduce_id, partition): Numbered,
) -> (i32, Arc<Partition>, Option<(RoaringBitmap, u64)>) {
    // Once one partition has waited in vain, the others on that disk need not.
    let is_stuck = ["data", "meta", "index"].into_iter().any(|suffix| {
        let place = partition.names.place(&partition.files.dirs, suffix);
        place.is_ok_and(|place| place.disk().stalled_for() >= PATIENCE)
    });
    let mut outcome = None;
    if !is_stuck
        && let Ok(Ok((mut maps, size))) = tokio::time::timeout(PATIENCE, partition.finish()).await
    {
        maps.optimize();
        outcome = Some((maps, size));
    }
    (reduce_id, partition, outcome)
}
