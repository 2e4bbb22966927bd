//! Commits the closed files of one directory. Only then can they be read.

use std::sync::Arc;

use parking_lot::RwLockWriteGuard;

use crate::worker::error::RequestError;
use crate::worker::fetch::Reader;
use crate::worker::files::FileState;
use crate::worker::metrics::Counted;
use crate::worker::shuffles::Shuffle;
use crate::worker::storage::{Commit, FileName, InMemory, Layout, Leased, Sealed, Writer, seal};

/// The `writers` share a spool, and there is one at least.
pub async fn settle(reader: &Reader, shuffle: &Shuffle, writers: Vec<Arc<Writer>>) {
    let commit = tokio::select! {
        commit = write_out(reader, shuffle, &writers) => Some(commit),
        // A hung disk would keep their buffers for ever.
        () = shuffle.expired.raised() => None,
    };
    let mut files = shuffle.files.write();
    commit.iter().for_each(|it| files.add_commit(it.clone()));
    for writer in writers {
        // Network threads wait for this lock.
        RwLockWriteGuard::bump(&mut files);
        if commit.as_ref().is_some_and(|it| it.contains(writer.name)) {
            files.remove(writer.name);
        } else {
            writer.abandon();
            files.set(writer.name, FileState::Lost);
        }
    }
}

async fn write_out(reader: &Reader, shuffle: &Shuffle, writers: &[Arc<Writer>]) -> Arc<Commit> {
    let (config, spool) = (&reader.storage.context.config, &writers[0].spool);
    // With `fsync` they are read back instead.
    let keep = |place, page| {
        if !config.fsync {
            reader.indexes.offer(&spool.tier().directory, place, page);
        }
    };
    let mut sealed = seal(spool, writers, keep).await;
    if config.fsync {
        read_back(reader, &mut sealed).await;
    }
    let may_keep = config.memory_for_files > 0 && !shuffle.owner.has_map_partitions;
    let is_small = |size| may_keep && size <= config.memory_file_size as u64;
    let small = sealed.files.iter().filter(|&&(_, size, _)| is_small(size));
    let small: Vec<_> = small.map(|&(name, ..)| name).collect();
    let commit = Arc::new(sealed.record(shuffle.owner.clone()).await);
    for name in small.into_iter().filter(|&name| commit.contains(name)) {
        // One that cannot be read now is served from its disk.
        let _ = keep_in_memory(reader, &commit, name).await;
    }
    commit
}

/// A sync does not vouch for writes through earlier descriptors. Pages that those have lost are no
/// longer cached, so reading the files back shows the loss.
async fn read_back(reader: &Reader, sealed: &mut Sealed) {
    let commit = Arc::new(sealed.unverified());
    for file @ (name, ..) in std::mem::take(&mut sealed.files) {
        let partition = reader.indexes.partition(&commit, name).await;
        if let Ok(partition) = partition
            && reader.verified(&partition).await.is_ok()
        {
            sealed.files.push(file);
        }
    }
}

async fn keep_in_memory(
    reader: &Reader,
    commit: &Arc<Commit>,
    name: FileName,
) -> Result<(), RequestError> {
    let partition = reader.indexes.partition(commit, name).await?;
    let (size, memory) = (partition.size(), &reader.storage.context.memory.files);
    let of_index = partition.index_bytes() + partition.bytes();
    let Some(lease) = memory.try_reserve(size as usize + of_index + 512) else {
        return Ok(());
    };
    reader.verified(&partition).await?;
    let _counted = Counted::new(&reader.storage.context.metrics.files_in_memory);
    let read = commit.directory.run(move |io| {
        let (index, mut bytes) = (partition.load_index(io)?, Vec::new());
        (partition.original(index.extents.clone())).read(io, 0..size, false, &mut bytes)?;
        let layout = Layout {
            chunk_ends: partition.chunk_ends.to_vec(),
            batches: partition.batches,
            extents: partition.extents,
            range_chunk_size: partition.range_chunk_size,
            ..Layout::default()
        };
        std::io::Result::Ok(InMemory {
            layout,
            index: Leased::new(index, None).into(),
            content: Leased::new(bytes, Some(lease)),
            _counted,
        })
    });
    commit.keep_in_memory(name, read.await??);
    Ok(())
}
