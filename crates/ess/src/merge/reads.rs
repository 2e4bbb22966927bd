//! What reducers may read of a merge: only the partitions that finalize reported.

use std::sync::atomic::Ordering::SeqCst;

use croupier_base::budget::Lease;
use croupier_base::checksum::crc32c;

use super::Merges;
use super::attempt::Attempt;
use crate::Error;
use crate::blocks::MergedFiles;
use crate::protocol::{BlockId, Names};
use crate::streams::Source;

impl Merges {
    pub(crate) fn source(&self, app_id: &str) -> Result<Source, Error> {
        let attempt = self.attempt(app_id)?;
        let files = attempt.readable_files();
        let check = move |block| match block {
            BlockId::MergedChunk {
                shuffle_id,
                shuffle_merge_id,
                reduce_id,
                ..
            } => attempt.check_readable([shuffle_id, shuffle_merge_id, reduce_id]),
            _ => Err(Error::BadArgument(format!("{block} is not a merged chunk"))),
        };
        Ok(Source::Merged(Box::new(check), files))
    }

    /// For reducers on this host. At an error they read the original blocks.
    pub(crate) fn directories(&self, app_id: &str) -> Result<Names, Error> {
        let attempt = self.attempt(app_id)?;
        if attempt.is_in_doubt.load(SeqCst) {
            return Err(Error::inconsistent(
                "the merged files have not been checked since a reboot or an import",
            ));
        }
        Ok(attempt.paths.clone())
    }

    /// The number of a partition's chunks and their bitmaps, which `lease` grows to cover.
    pub(crate) async fn meta(
        &self,
        app_id: &str,
        ids: [i32; 3],
        lease: Lease,
    ) -> Result<(i32, Vec<u8>, Lease), Error> {
        self.attempt(app_id)?.meta(ids, lease).await
    }
}

impl Attempt {
    pub(super) async fn meta(
        &self,
        ids: [i32; 3],
        mut lease: Lease,
    ) -> Result<(i32, Vec<u8>, Lease), Error> {
        self.check_readable(ids)?;
        let files = self.readable_files();
        let names = MergedFiles::new(&files.app_id, ids[0], ids[1], ids[2]);
        let index_disk = names.place(&files.dirs, "index")?.disk();
        let meta_disk = names.place(&files.dirs, "meta")?.disk();

        let (dirs, has_sums) = (files.dirs.clone(), files.has_sums(ids[0], ids[1]));
        let summary = index_disk.run(files.tenant, move |io| {
            names
                .summary(io, &dirs, has_sums)
                .map(|summary| (names, summary))
        });
        let (names, (chunks, checksum)) = summary.await??;
        let Ok(chunks @ 1..) = i32::try_from(chunks) else {
            return Err(Error::inconsistent("the merged partition has no chunks"));
        };
        let dirs = files.dirs.clone();
        let read = meta_disk.run(files.tenant, move |io| {
            let file = names.open(io, &dirs, "meta")?;
            let (size, mut bitmaps) = (file.identity().size, Vec::new());
            // Not a transient error: the original blocks are a better way out than a retry.
            if !lease.try_grow_to((size as usize).saturating_mul(2)) {
                let cause = "there is no memory for the reply (croupier.memory.limit)";
                return Err(Error::Io(std::io::Error::other(cause)));
            }
            (file.read(io, 0..size, &mut bitmaps)).map_err(Error::reading("merged files"))?;
            if !has_sums {
                MergedFiles::check_meta(file.identity(), &bitmaps, chunks)?;
            }
            if checksum.is_some_and(|sum| sum != crc32c(&bitmaps)) {
                return Err(Error::inconsistent(
                    "the merged meta file fails its checksum",
                ));
            }
            Ok((chunks, bitmaps, lease))
        });
        read.await?
    }
}
