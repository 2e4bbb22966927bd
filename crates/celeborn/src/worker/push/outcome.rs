//! What became of a push, in the forms that clients and stock workers of 0.5 to 0.7 understand.

use std::collections::BTreeMap;
use std::fmt::Display;

use croupier_base::planted::Bug;

use crate::protocol::{Bare, Header, Mode, Status, Typed, pb};

/// How much of a replica's error is passed on.
const QUOTED_CHARS: usize = 200;

/// What it takes to answer a push.
#[derive(Clone, Copy)]
pub struct Envelope {
    pub id: i64,
    pub mode: Mode,
    pub is_merged: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Every batch was stored, except those whose position has a hard split.
    Taken(BTreeMap<usize, Status>),
    /// Every batch was stored, and the holder of this copy asks the client to slow down.
    Congested(Mode),
    MapEnded,
    Failed(Status, String),
}

impl Outcome {
    /// A failure for which the client should not blame the worker.
    pub fn refused(mode: Mode, problem: impl Display) -> Self {
        let status = match mode {
            Mode::Primary => Status::NonCriticalPrimary,
            Mode::Replica => Status::NonCriticalReplica,
        };
        Self::Failed(status, problem.to_string())
    }

    pub fn write_failed(mode: Mode, reason: impl Display) -> Self {
        let status = match mode {
            Mode::Primary => Status::WriteFailPrimary,
            Mode::Replica => Status::WriteFailReplica,
        };
        Self::Failed(status, reason.to_string())
    }

    pub fn all_split(batches: usize) -> Self {
        Self::Taken(
            (0..batches)
                .map(|position| (position, Status::HardSplit))
                .collect(),
        )
    }

    pub fn has_stored_all(&self) -> bool {
        match self {
            Self::Taken(splits) => splits.values().all(|&split| split != Status::HardSplit),
            Self::Congested(_) => true,
            Self::MapEnded | Self::Failed(..) => false,
        }
    }

    pub fn has_splits(&self) -> bool {
        matches!(self, Self::Taken(splits) if !splits.is_empty())
    }

    /// The frame that answers the push.
    pub fn frame(&self, envelope: Envelope) -> Vec<u8> {
        let mut frame = Vec::new();
        self.encode(envelope, &mut frame);
        frame
    }

    /// Appends the frame that answers the push.
    pub fn encode(&self, Envelope { id, is_merged, .. }: Envelope, out: &mut Vec<u8>) {
        let mut respond = |body: &[u8]| {
            Header::RpcResponse { id }.encode(body.len(), out);
            out.extend_from_slice(body);
        };
        match self {
            Self::Taken(splits) if splits.is_empty() && is_merged => {
                respond(&[Status::Success as u8])
            }
            Self::Taken(splits) if splits.is_empty() => respond(&[]),
            Self::Taken(splits) => {
                let is_hard = splits.values().any(|&split| split == Status::HardSplit);
                let mut body = vec![if is_hard {
                    Status::HardSplit
                } else {
                    Status::SoftSplit
                } as u8];
                if is_merged {
                    let list = pb::PushMergedDataSplitPartitionInfo {
                        split_partition_indexes: splits.keys().map(|&at| at as i32).collect(),
                        status_codes: splits.values().map(|&split| split.into()).collect(),
                    };
                    body.extend(list.to_bare().encode());
                }
                respond(&body);
            }
            Self::Congested(Mode::Primary) => respond(&[Status::PrimaryCongested as u8]),
            Self::Congested(Mode::Replica) => respond(&[Status::ReplicaCongested as u8]),
            Self::MapEnded => respond(&[Status::MapEnded as u8]),
            Self::Failed(status, reason) => {
                let error = &format!("{status}: {reason}");
                Header::RpcFailure { id, error }.encode(0, out);
            }
        }
    }

    /// Reads a replica's answer to a push of so many batches.
    pub fn of_replica(body: &[u8], batches: usize) -> Self {
        let Some((&status, list)) = body.split_first() else {
            return Self::Taken(BTreeMap::new());
        };
        let unreadable = || Self::refused(Mode::Replica, "the replica's answer cannot be read");
        match Status::from_wire(status.into()) {
            Some(Status::Success) => Self::Taken(BTreeMap::new()),
            Some(Status::MapEnded) => Self::MapEnded,
            Some(Status::PrimaryCongested | Status::ReplicaCongested) => {
                Self::Congested(Mode::Replica)
            }
            Some(split @ (Status::HardSplit | Status::SoftSplit)) if list.is_empty() => {
                Self::Taken((0..batches).map(|position| (position, split)).collect())
            }
            Some(Status::HardSplit | Status::SoftSplit) => {
                read_splits(list, batches).map_or_else(unreadable, Self::Taken)
            }
            _ => unreadable(),
        }
    }

    /// Reads a replica's failure.
    pub fn of_replica_failure(error: &str) -> Self {
        let quoted: String = error.chars().take(QUOTED_CHARS).collect();
        match error.starts_with(Status::WriteFailReplica.name()) {
            true => Self::Failed(Status::WriteFailReplica, quoted),
            false => Self::Failed(Status::NonCriticalReplica, quoted),
        }
    }

    /// Adds the primary's splits to the outcome at its replica, which got the batches at `positions`.
    pub fn with_primary(self, mut splits: BTreeMap<usize, Status>, positions: &[usize]) -> Self {
        match self {
            Self::Taken(of_replica) => {
                // Those that were forwarded have no hard split yet, so none is overwritten.
                splits.extend(
                    of_replica
                        .into_iter()
                        .map(|(at, split)| (positions[at], split)),
                );
                Self::Taken(splits)
            }
            Self::Failed(..) if Bug::IgnoredReplica.is_planted() => Self::Taken(splits),
            Self::Congested(_) if !splits.is_empty() => Self::Taken(splits),
            other => other,
        }
    }
}

fn read_splits(list: &[u8], batches: usize) -> Option<BTreeMap<usize, Status>> {
    let list: pb::PushMergedDataSplitPartitionInfo = Bare::decode(list).ok()?.parse().ok()?;
    if list.split_partition_indexes.len() != list.status_codes.len() {
        return None;
    }
    let split = |(position, code): (i32, i32)| {
        let position = usize::try_from(position).ok().filter(|&at| at < batches)?;
        let is_split = |status: &Status| matches!(status, Status::HardSplit | Status::SoftSplit);
        Some((position, Status::from_wire(code).filter(is_split)?))
    };
    (list
        .split_partition_indexes
        .into_iter()
        .zip(list.status_codes))
    .map(split)
    .collect()
}
