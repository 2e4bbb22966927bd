use super::named;
use crate::protocol::{Status, pb};
use crate::security::Caller;
use crate::worker::error::RequestError;
use crate::worker::fetch::Reader;
use crate::worker::files::FileState;

/// Gives up open slots. A slot that is not here counts as destroyed, so that a repeated request
/// succeeds. Committed reduce partitions stay, since they may have readers. Flink destroys each map
/// partition that it is done with, and unregisters their shuffle only when its job ends.
pub fn destroy(
    reader: &Reader,
    caller: &Caller,
    request: pb::DestroyWorkerSlots,
) -> Result<pb::DestroyWorkerSlotsResponse, RequestError> {
    let storage = &reader.storage;
    let shuffle = match storage.shuffles.find(caller, &request.shuffle_key) {
        Err(RequestError::UnknownShuffle) => {
            return Ok(all_failed(request, Status::ShuffleUnregistered));
        }
        found => found?,
    };
    if request.mock_failure {
        return Ok(all_failed(request, Status::DestroySlotsMockFailure));
    }
    let mut response = pb::DestroyWorkerSlotsResponse::default();
    for one in named(&request.primary_locations, &request.replica_locations) {
        let Some(name) = one.name else { continue };
        let mut files = shuffle.files.write();
        if let Some(writer) = files.get(name).and_then(FileState::writer) {
            writer.abandon();
            files.remove(name);
        }
        if shuffle.owner.has_map_partitions {
            files.release(name);
        }
        if files.commit_of(name).is_none() {
            continue;
        }
        response.status = Status::PartialSuccess.into();
        match one.is_replica {
            true => response.failed_replicas.push(one.id.clone()),
            false => response.failed_primaries.push(one.id.clone()),
        }
    }
    if shuffle.owner.has_map_partitions && storage.shuffles.expire_if_empty(&shuffle) {
        reader.forget(&shuffle);
    }
    Ok(response)
}

fn all_failed(request: pb::DestroyWorkerSlots, status: Status) -> pb::DestroyWorkerSlotsResponse {
    pb::DestroyWorkerSlotsResponse {
        status: status.into(),
        failed_primaries: request.primary_locations,
        failed_replicas: request.replica_locations,
    }
}
