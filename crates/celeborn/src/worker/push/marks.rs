//! What a task says between the batches of a map partition. Each is applied before the connection's
//! next frame is read.

use croupier_base::metrics::{Counter, Timer};
use tokio::time::Instant;

use crate::protocol::{Bare, Header, Mode, Status, Typed, pb};
use crate::rpc::session::Reply;
use crate::security::{Caller, Received};
use crate::worker::error::RequestError;
use crate::worker::metrics::Metrics;
use crate::worker::shuffles::application_of;
use crate::worker::storage::{Appended, FileName, Mark};
use crate::worker::worker_storage::WorkerStorage;

struct Marked {
    mode: i32,
    shuffle_key: String,
    unique_id: String,
    mark: Mark,
}

pub fn answer(storage: &WorkerStorage, caller: &Caller, id: i64, body: &[u8]) -> Reply {
    let (began, context) = (Instant::now(), &storage.context);
    let marked = match decode(caller, body) {
        Ok(marked) => marked,
        Err(error) => return Reply::failure(id, error),
    };
    let (time, failures) = figures(&context.metrics, marked.mark);
    let outcome = apply(storage, caller, &marked);
    time.record(began.elapsed());
    match outcome {
        Ok(Appended::Stored) => Reply::Short(Header::RpcResponse { id }.frame(&[])),
        Ok(Appended::SoftSplit | Appended::HardSplit) => {
            context.metrics.hard_splits.add(1);
            Reply::Short(Header::RpcResponse { id }.frame(&[Status::HardSplit as u8]))
        }
        Ok(Appended::Failed(cause)) | Err(cause) => {
            failures.add(1);
            let application = application_of(&marked.shuffle_key).unwrap_or_default();
            context
                .activity
                .note_failure("region failed", application, &cause);
            Reply::failure(id, cause)
        }
    }
}

fn apply(
    storage: &WorkerStorage,
    caller: &Caller,
    marked: &Marked,
) -> Result<Appended, std::sync::Arc<str>> {
    let shuffle = storage
        .shuffles
        .find(caller, &marked.shuffle_key)
        .map_err(|error| error.to_string())?;
    let name = FileName::from_unique_id(&marked.unique_id, marked.mode != Mode::Primary as i32);
    let writer = name.and_then(|name| shuffle.files.read().get(name)?.writer().cloned());
    let writer = writer.ok_or("the shuffle has no open slot of that id on this worker")?;
    Ok(writer.mark(marked.mark, storage.is_about_to_stop()))
}

fn decode(caller: &Caller, body: &[u8]) -> Result<Marked, RequestError> {
    let message = Received::new(caller, Bare::decode(body)?);
    macro_rules! marked {
        ($type:ident, $it:ident => $mark:expr) => {{
            let $it: pb::$type = message.parse()?;
            Marked {
                mark: $mark,
                mode: $it.mode,
                shuffle_key: $it.shuffle_key,
                unique_id: $it.partition_unique_id,
            }
        }};
    }
    Ok(match message.kind()? {
        pb::PushDataHandShake::TYPE => marked!(PushDataHandShake, it => Mark::Handshake {
            subpartitions: it.num_partitions,
        }),
        pb::RegionStart::TYPE => marked!(RegionStart, it => Mark::RegionStart {
            index: it.current_region_index,
            is_broadcast: it.is_broadcast,
        }),
        pb::RegionFinish::TYPE => marked!(RegionFinish, it => Mark::RegionFinish),
        pb::SegmentStart::TYPE => marked!(SegmentStart, it => Mark::SegmentStart {
            subpartition: it.sub_partition_id,
            segment: it.segment_id,
        }),
        other => return Err(RequestError::Unsupported(other)),
    })
}

fn figures(metrics: &Metrics, mark: Mark) -> (&Timer, &Counter) {
    match mark {
        Mark::Handshake { .. } => (&metrics.handshake_time, &metrics.handshake_failures),
        Mark::RegionStart { .. } => (&metrics.region_start_time, &metrics.region_start_failures),
        Mark::RegionFinish => (&metrics.region_finish_time, &metrics.region_finish_failures),
        Mark::SegmentStart { .. } => (&metrics.segment_start_time, &metrics.segment_start_failures),
    }
}
