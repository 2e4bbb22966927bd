//! The file that caches one span of a remote segment, from its download to its deletion.

use std::io::{self, ErrorKind, IoSlice};
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use croupier_base::metrics::Counted;
use croupier_disk::{FileKey, Io, Tenant};
use croupier_storage::remote::{RetryPolicy, object};
use tokio::sync::SetOnce;
use tokio::time::Instant;

use super::RemoteTier;
use super::spill::Purpose;
use crate::worker::storage::Directory;

pub const SPAN_PREFIX: &str = "cached-";

/// Deleted when it has been evicted and its last reader has let go.
pub struct SpanFile {
    pub directory: Weak<Directory>,
    pub segment: u32,
    pub range: Range<u32>,
    /// The segment is known to reach its end.
    pub is_exact: bool,
    pub number: u64,
    /// Of its volume, before it was written.
    pub outages: u64,
    /// What it counts against the volume's capacity, once it has a file.
    pub occupied: OnceLock<u64>,
    /// Where its bytes end, which is early if the segment does.
    pub loaded: SetOnce<Result<u32, Arc<io::Error>>>,
}

impl SpanFile {
    /// Returns where its bytes end.
    pub async fn load(
        self: &Arc<Self>,
        remote_tier: &RemoteTier,
        directory: &Arc<Directory>,
    ) -> io::Result<u32> {
        let RemoteTier {
            remote,
            spill,
            cache,
        } = remote_tier;
        let key = directory
            .folder
            .as_ref()
            .ok_or(ErrorKind::NotFound)?
            .key_of(self.segment);
        // From before the wait for memory, so that a queue behind a dead store fails together.
        let deadline = Instant::now() + remote.patience;
        let range = object::object_range(&self.range);
        let lease = cache
            .memory
            .reserve((range.end - range.start) as usize)
            .await;
        let retries = RetryPolicy::For(deadline.saturating_duration_since(Instant::now()));
        let asked = range.end - range.start;
        let unseal = |sealed: Bytes| match sealed.len() as u64 {
            len if self.is_exact && len < asked => Err(format!("{len} of {asked} bytes have come")),
            _ => object::unseal(&key, self.range.start, &sealed),
        };
        let blocks = remote.store.get(&key, Some(range), retries, unseal).await?;
        let len: u64 = blocks.iter().map(|block| block.len() as u64).sum();
        let granted = spill
            .room(directory, len, Purpose::Cache)
            .await
            .ok_or(ErrorKind::StorageFull)?;
        let (span, held) = (self.clone(), directory.clone());
        let write = move |io: &Io<'_>| {
            let (_lease, taken) = (lease, held.volume.file_system.room_for(len));
            let file = held.create_file(io, &span.name())?;
            granted.note_written(taken);
            let _ = span.occupied.set(taken.bytes);
            let mut slices: Vec<_> = blocks.iter().map(|block| IoSlice::new(block)).collect();
            file.write_all_of(io, 0, &mut slices)
        };
        directory
            .volume
            .disk()
            .run(directory.range_tenant, write)
            .await??;
        Ok(self.range.start + len as u32)
    }

    pub fn name(&self) -> String {
        format!("{SPAN_PREFIX}{}", self.number)
    }

    /// Segments and copies have lower numbers in the last place.
    pub fn file_key(&self, directory: &Directory) -> FileKey {
        [directory.serial, self.number, u64::MAX]
    }
}

impl Drop for SpanFile {
    fn drop(&mut self) {
        let (Some(&occupied), Some(directory)) = (self.occupied.get(), self.directory.upgrade())
        else {
            return;
        };
        let (name, key, disk) = (
            self.name(),
            self.file_key(&directory),
            directory.volume.disk().clone(),
        );
        let passing =
            (directory.folder.as_ref()).map(|one| Counted::new(&one.remote_tier.spill.passing));
        disk.spawn(Tenant::UPKEEP, move |io| {
            let _until_deleted = passing;
            io.forget(&key);
            if let Some(folder) = &directory.folder {
                // One that cannot be deleted now goes with its directory.
                let _ = folder
                    .remote_tier
                    .spill
                    .vacate(io, &directory, &name, occupied);
            }
        });
    }
}
