use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::context::Context;
use super::shuffles::Shuffles;
use super::storage::Volumes;

/// What a worker stores, as all of its ports see it.
pub(super) struct WorkerStorage {
    pub context: Arc<Context>,
    pub volumes: Volumes,
    pub shuffles: Shuffles,
    pub draining: AtomicBool,
    pub about_to_stop: AtomicBool,
}

impl WorkerStorage {
    /// Whether new data is turned away.
    pub fn is_draining(&self) -> bool {
        self.draining.load(SeqCst)
    }

    /// Whether files that stay open will soon be lost.
    pub fn is_about_to_stop(&self) -> bool {
        self.about_to_stop.load(SeqCst)
    }
}
