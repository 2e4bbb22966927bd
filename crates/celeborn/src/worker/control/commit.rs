//! A commit's answer is read from the state of its slots, so a repeated request gets the same
//! one, also after a restart.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLockWriteGuard;
use tokio::time::{Instant, timeout_at};

use super::settle::settle;
use super::{Named, named};
use crate::protocol::{Status, StorageType, pb};
use crate::security::Caller;
use crate::worker::context::Signal;
use crate::worker::error::RequestError;
use crate::worker::fetch::Reader;
use crate::worker::files::FileState;
use crate::worker::shuffles::Shuffle;
use crate::worker::storage::{Commit, FileName, Layout, Writer};

/// For how long the index of a file that is committed may keep a commit that has timed out waiting.
const LEAST_WAIT_FOR_INDEX: Duration = Duration::from_millis(200);
/// Only files from this size on feed the master's estimate of a partition's size.
const ESTIMATED_FROM: u64 = 8 << 20;

pub async fn commit(
    reader: &Arc<Reader>,
    caller: &Caller,
    request: pb::CommitFiles,
) -> Result<pb::CommitFilesResponse, RequestError> {
    let storage = &reader.storage;
    let key = format!("{}-{}", request.application_id, request.shuffle_id);
    let (context, began) = (&storage.context, Instant::now());
    let deadline = began + context.config.commit_timeout;
    if let Some(remote) = &context.remote
        && (remote.is_superseded()
            || (remote.is_awaited() && timeout_at(deadline, remote.ready()).await.is_err()))
    {
        return Ok(all_failed(request, Status::CommitFileException));
    }
    let shuffle = match storage.shuffles.find(caller, &key) {
        Err(RequestError::UnknownShuffle) => {
            return Ok(all_failed(request, Status::ShuffleUnregistered));
        }
        found => found?,
    };
    if request.mock_failure {
        return Ok(all_failed(request, Status::CommitFilesMockFailure));
    }
    let unsettled = begin(reader, &shuffle, &request);
    let settled = async {
        for signal in unsettled {
            signal.raised().await;
        }
    };
    let outcome = timeout_at(deadline, settled).await;
    let (mut response, is_late) = response(reader, &shuffle, &request, deadline).await;
    // The files of the disks that have answered are committed all the same.
    if (outcome.is_err() || is_late) && response.status != i32::from(Status::Success) {
        response.status = Status::CommitFileException.into();
    }
    let failures = response.failed_primary_ids.len() + response.failed_replica_ids.len();
    context.metrics.commit_failures.add(failures as u64);
    if failures > 0 {
        let (owner, text) = (&shuffle.owner, format!("{failures} files of shuffle {key}"));
        (context.activity).note_failure("commit failed", &owner.application, &text);
    }
    context.metrics.commit_time.record(began.elapsed());
    Ok(response)
}

/// Closes the slots that are open, and returns what there is to wait for.
fn begin(reader: &Arc<Reader>, shuffle: &Arc<Shuffle>, request: &pb::CommitFiles) -> Vec<Signal> {
    let mut unsettled = Vec::new();
    let mut by_spool = Vec::<(Signal, Vec<Arc<Writer>>)>::new();
    let mut files = shuffle.files.write();
    files.note_ended_maps(&request.map_attempts);
    for name in named(&request.primary_ids, &request.replica_ids).filter_map(|one| one.name) {
        // Network threads wait for this lock.
        RwLockWriteGuard::bump(&mut files);
        match files.get(name) {
            Some(FileState::Closing(earlier)) => unsettled.push(earlier.clone()),
            Some(FileState::Open(writer)) => {
                let is_its = |(_, all): &(_, Vec<Arc<Writer>>)| all[0].shares_spool_with(writer);
                let group = by_spool.iter().position(is_its).unwrap_or_else(|| {
                    by_spool.push(Default::default());
                    by_spool.len() - 1
                });
                let (done, writers) = &mut by_spool[group];
                writers.extend(files.begin_closing(name, done));
            }
            _ => {}
        }
    }
    drop(files);
    for (done, writers) in by_spool {
        unsettled.push(done.clone());
        let (background, reader, shuffle) = (
            &reader.storage.context.background,
            reader.clone(),
            shuffle.clone(),
        );
        background.spawn(async move {
            settle(&reader, &shuffle, writers).await;
            done.raise();
        });
    }
    unsettled
}

/// Also says whether a disk has kept the answer for some file waiting past the `deadline`.
async fn response(
    reader: &Reader,
    shuffle: &Shuffle,
    request: &pb::CommitFiles,
    deadline: Instant,
) -> (pb::CommitFilesResponse, bool) {
    let mut response = pb::CommitFilesResponse::default();
    let mut all: Vec<_> = named(&request.primary_ids, &request.replica_ids).collect();
    // So that each page is read once.
    all.sort_by_key(|one| one.name.map_or(u64::MAX, FileName::number));
    let mut late = Vec::<Arc<Commit>>::new();
    for one in all {
        tokio::task::coop::consume_budget().await;
        let name = one.name.filter(|_| !shuffle.expired.is_raised());
        let found =
            name.and_then(|name| Some((name, shuffle.files.read().commit_of(name)?.clone())));
        let is_committed = match found {
            // An empty file is in neither list, so that no reader asks for it.
            Some((name, commit)) if commit.empty.contains(name) => true,
            Some((name, commit)) if !late.iter().any(|one| Arc::ptr_eq(one, &commit)) => {
                let deadline = deadline.max(Instant::now() + LEAST_WAIT_FOR_INDEX);
                match timeout_at(deadline, reader.indexes.page(&commit, name)).await {
                    Ok(page) => page.is_ok_and(|page| {
                        let add = |layout| add(&mut response, &one, &commit, layout);
                        page.find(name).map(add).is_ok()
                    }),
                    Err(_) => {
                        late.push(commit);
                        false
                    }
                }
            }
            _ => false,
        };
        if !is_committed {
            response.status = Status::PartialSuccess.into();
            match one.is_replica {
                true => response.failed_replica_ids.push(one.id.clone()),
                false => response.failed_primary_ids.push(one.id.clone()),
            }
        }
    }
    (response, !late.is_empty())
}

fn add(response: &mut pb::CommitFilesResponse, one: &Named<'_>, commit: &Commit, layout: &Layout) {
    let (ids, infos) = match one.is_replica {
        true => (
            &mut response.committed_replica_ids,
            &mut response.committed_replica_storage_infos,
        ),
        false => (
            &mut response.committed_primary_ids,
            &mut response.committed_primary_storage_infos,
        ),
    };
    let size = layout.size();
    if infos.contains_key(one.id) {
        return;
    }
    // Only for this type does every client read through the worker, wherever the bytes are by then.
    let storage_type = match commit.directory.folder {
        Some(_) => StorageType::Memory,
        None => commit.directory.volume.storage_type(),
    };
    let info = pb::StorageInfo {
        storage_type: storage_type.into(),
        final_result: true,
        file_size: size as i64,
        chunk_offsets: layout.chunk_offsets().map(|offset| offset as i64).collect(),
        ..Default::default()
    };
    ids.push(one.id.clone());
    infos.insert(one.id.clone(), info);
    if !layout.maps.is_empty() {
        response
            .map_id_bitmap
            .insert(one.id.clone(), layout.maps.clone());
    }
    if size >= ESTIMATED_FROM {
        response.total_written += size as i64;
        response.file_count += 1;
    }
}

fn all_failed(request: pb::CommitFiles, status: Status) -> pb::CommitFilesResponse {
    pb::CommitFilesResponse {
        status: status.into(),
        failed_primary_ids: request.primary_ids,
        failed_replica_ids: request.replica_ids,
        ..Default::default()
    }
}
