//! Checks the finalized merges that a reboot may have damaged, since their files are not synced,
//! and those that Spark's service left.
//!
//! Reads through the service are always checked. A reducer on this host opens the files itself,
//! and takes an empty index for no rows. But after a reboot it has to ask for the directories
//! first, and is not told until what is damaged has been deleted.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use croupier_disk::Deletion;
use parking_lot::Mutex;
use roaring::RoaringBitmap;

use super::attempt::Attempt;
use super::record::Reached;
use crate::Error;
use crate::backoff::Backoff;
use crate::blocks::MergedFiles;
use crate::protocol::BlockId;

impl Attempt {
    /// `merges` holds pairs of shuffle and merge id.
    pub(super) async fn verify(self: Arc<Self>, merges: Vec<[i32; 2]>) {
        let mut lost = 0;
        for &merge in &merges {
            let reported = self.with_reported(merge, |reported| reported.clone());
            for reduce_id in reported.unwrap_or_default() {
                let ids = [merge[0], merge[1], reduce_id as i32];
                if self.read_whole(ids).await.is_err() {
                    let was_needed = self.with_reported(merge, |all| all.remove(reduce_id));
                    lost += u64::from(was_needed == Some(true));
                }
            }
        }
        if lost > 0 {
            self.shared.counts.lost_partitions.add(lost);
            tracing::warn!(
                "{lost} merged partitions of {:?} did not survive a reboot: \
                 reducers will read the original blocks",
                self.files.app_id
            );
        }
        let mut backoff = Backoff::default();
        // A disk that is away now may come back with damaged files.
        while !(self.files.dirs.exist().await
            && self.delete_damaged_imports().await
            && self.sweep().finished().await)
        {
            if self.has_ended() {
                return;
            }
            backoff.pause().await;
        }
        for merge @ [shuffle_id, merge_id] in merges {
            self.with_reported(merge, |reported| {
                drop(self.store(shuffle_id, merge_id, Reached::Finalized(reported)));
            });
        }
        self.is_in_doubt.store(false, SeqCst);
    }

    /// Spark's service keeps no list of partitions, so this goes by the directories. Says whether
    /// it got through them all.
    async fn delete_damaged_imports(&self) -> bool {
        let files = self.readable_files();
        if files
            .unchecked_merges
            .as_ref()
            .is_none_or(|ids| ids.is_empty())
        {
            return true;
        }
        let found = Arc::new(Mutex::new(HashMap::<_, RoaringBitmap>::new()));
        let (listing, noted) = (Deletion::default(), found.clone());
        self.files.dirs.delete(&listing, false, move |name| {
            if let Some([shuffle_id, merge_id, reduce_id]) = MergedFiles::parse(&files.app_id, name)
                && !files.has_sums(shuffle_id, merge_id)
            {
                (noted.lock().entry([shuffle_id, merge_id]).or_default()).insert(reduce_id as u32);
            }
            false
        });
        if !listing.finished().await {
            return false;
        }
        let mut damaged = std::mem::take(&mut *found.lock());
        for (&[shuffle_id, merge_id], partitions) in &mut damaged {
            for reduce_id in partitions.clone() {
                if (self
                    .read_whole([shuffle_id, merge_id, reduce_id as i32])
                    .await)
                    .is_ok()
                {
                    partitions.remove(reduce_id);
                }
            }
        }
        let (lost, app_id) = (
            damaged.values().map(RoaringBitmap::len).sum(),
            self.files.app_id.clone(),
        );
        if lost == 0 {
            return true;
        }
        self.shared.counts.lost_partitions.add(lost);
        tracing::warn!(
            "{lost} imported merged partitions of {app_id:?} are damaged or from before a reboot: \
             reducers will read the original blocks"
        );
        let deletion = Deletion::default();
        self.files.dirs.delete(&deletion, false, move |name| {
            MergedFiles::parse(&app_id, name).is_some_and(|[shuffle_id, merge_id, reduce_id]| {
                (damaged.get(&[shuffle_id, merge_id]))
                    .is_some_and(|all| all.contains(reduce_id as u32))
            })
        });
        deletion.finished().await
    }

    /// Reads a partition as a remote reducer would, which compares each checksum.
    async fn read_whole(&self, ids: [i32; 3]) -> Result<(), Error> {
        let [shuffle_id, shuffle_merge_id, reduce_id] = ids;
        let (chunks, ..) = self.meta(ids, self.shared.tables.empty_lease()).await?;
        let files = self.readable_files();
        for chunk_id in 0..chunks {
            let chunk = BlockId::MergedChunk {
                shuffle_id,
                shuffle_merge_id,
                reduce_id,
                chunk_id,
            };
            files.with_block(chunk, |_, _, _| Ok(())).await?;
        }
        Ok(())
    }
}
