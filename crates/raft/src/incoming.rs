//! A snapshot on its way from the leader.

use crate::storage::RecordSet;
use crate::types::{Applied, Vote};

/// The parts of a snapshot that have arrived.
#[derive(Default)]
pub struct IncomingSnapshot {
    pub of: Option<(Vote, Applied)>,
    pub records: RecordSet,
    pub bytes: usize,
}
