//! How far a master's log has come.

use openraft::async_runtime::WatchReceiver;

use crate::Group;
use crate::types::LogId;

/// An entry of the log, or zeros for none.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs, reason = "Raft's own names")]
pub struct Position {
    pub term: u64,
    pub index: u64,
}

/// The latest entry at each stage.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// The id of the group, or 0 while this master is in none.
    pub group: u64,
    /// In its log.
    pub last: Position,
    /// Known to be in the logs of a majority.
    pub committed: Position,
    /// Reflected in the records.
    pub applied: Position,
    /// Reflected in a checkpoint.
    pub checkpoint: Position,
}

impl Group {
    /// That of this master.
    pub fn progress(&self) -> Progress {
        let data = self.0.raft.data_metrics().borrow_watched().clone();
        let position = |id: Option<LogId>| {
            id.map_or_else(Position::default, |id| Position {
                term: id.leader_id.term,
                index: id.index,
            })
        };
        Progress {
            group: self.0.group(),
            last: position(data.last_log),
            committed: position(data.local_committed),
            applied: position(data.last_applied),
            checkpoint: position(data.snapshot),
        }
    }
}
