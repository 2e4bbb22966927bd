//! What a worker does unasked: it watches its disks, frees memory for pushes, and paces replies.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::parts::Parts;

const MEASURE_EVERY: Duration = Duration::from_millis(500);
const LEAST_PAUSE: Duration = Duration::from_millis(2);

pub(super) async fn watch_volumes(parts: Arc<Parts>) {
    loop {
        tokio::time::sleep(MEASURE_EVERY).await;
        parts.volumes.all.iter().for_each(|volume| volume.measure());
        parts.context.memory.pages.trim();
        let mut disks = HashSet::new();
        let once = (parts.volumes.all.iter()).filter(|one| disks.insert(one.disk().number()));
        once.for_each(|volume| volume.read_ahead.trim());
        if parts.context.memory.writes.wanted() > 0 {
            parts.context.memory.shortage.notify_one();
        }
    }
}

pub(super) async fn relieve_memory(parts: Arc<Parts>) {
    let memory = &parts.context.memory;
    loop {
        if memory.writes.wanted() == 0 {
            memory.shortage.notified().await;
        }
        let began = Instant::now();
        (parts.volumes.all.iter()).for_each(|volume| volume.write_behind.relieve());
        // The shortage lasts while a disk is the bottleneck, and looking again does not end it.
        tokio::time::sleep(LEAST_PAUSE.max(4 * began.elapsed())).await;
    }
}

pub(super) async fn release_replies(parts: Arc<Parts>) {
    let (fairness, written) = (
        &parts.context.fairness,
        &parts.context.metrics.flushed_bytes,
    );
    fairness.run(written, || parts.is_draining()).await;
}
