//! What a worker does unasked: it watches its disks, frees memory for pushes, and paces replies.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::worker_storage::WorkerStorage;

const MEASURE_EVERY: Duration = Duration::from_millis(500);
const LEAST_PAUSE: Duration = Duration::from_millis(2);

pub(super) async fn watch_volumes(storage: Arc<WorkerStorage>) {
    loop {
        tokio::time::sleep(MEASURE_EVERY).await;
        storage
            .volumes
            .all
            .iter()
            .for_each(|volume| volume.measure());
        storage.context.memory.pages.trim();
        let mut disks = HashSet::new();
        let once = (storage.volumes.all.iter()).filter(|one| disks.insert(one.disk().number()));
        once.for_each(|volume| volume.hot_blocks.trim());
        if storage.context.memory.writes.wanted() > 0 {
            storage.context.memory.shortage.notify_one();
        }
    }
}

pub(super) async fn relieve_memory(storage: Arc<WorkerStorage>) {
    let memory = &storage.context.memory;
    loop {
        if memory.writes.wanted() == 0 {
            memory.shortage.notified().await;
        }
        let began = Instant::now();
        (storage.volumes.all.iter()).for_each(|volume| volume.write_behind.relieve());
        // The shortage lasts while a disk is the bottleneck, and looking again does not end it.
        tokio::time::sleep(LEAST_PAUSE.max(4 * began.elapsed())).await;
    }
}

pub(super) async fn release_replies(storage: Arc<WorkerStorage>) {
    let (fairness, written) = (
        &storage.context.fairness,
        &storage.context.metrics.flushed_bytes,
    );
    fairness.run(written, || storage.is_draining()).await;
}
