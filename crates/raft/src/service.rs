//! Answers to other masters.

use openraft::raft::{AppendEntriesRequest, AppendError, TransferLeaderRequest, VoteRequest};
use prost::Message;
use tokio::time::Instant;

use crate::error::{CallError, Error};
use crate::group::{Group, Shared};
use crate::incoming::IncomingSnapshot;
use crate::pb::{self, reply::Answer, request::Call};
use crate::storage::Snapshot;
use crate::types::{Applied, Encoded, Entry, LogId, Types, Vote, read, write};

/// Well above what the master's own limits allow its records.
const MAX_SNAPSHOT_BYTES: usize = 1 << 30;
pub const DONE: Answer = Answer::Done(pb::Nothing {});

impl Group {
    /// Answers a request that came to the Raft port. `forwarded` answers what another master has
    /// passed to [`forward`](Self::forward).
    pub async fn answer<F: Future<Output = Result<Vec<u8>, CallError>>>(
        &self,
        request: &[u8],
        forwarded: impl FnOnce(Vec<u8>) -> F,
    ) -> Vec<u8> {
        let outcome = match self.0.open(request) {
            Ok(Call::Forwarded(request)) => forwarded(request).await.map(Answer::Forwarded),
            Ok(call) => self.0.carry_out(call).await,
            Err(error) => Err(error),
        };
        let answer = Some(outcome.unwrap_or_else(|error| match error {
            CallError::Refused(reason) => Answer::Refused(reason),
            CallError::Unavailable(reason) => Answer::Unavailable(reason),
        }));
        pb::Reply { answer }.encode_to_vec()
    }
}

impl Shared {
    /// Lets only a greeting through unless the request is for this very member of this very group.
    fn open(&self, request: &[u8]) -> Result<Call, CallError> {
        let request = pb::Request::decode(request).map_err(|_| CallError::malformed())?;
        let (call, group) = (request.call.ok_or_else(CallError::malformed)?, self.group());
        if matches!(call, Call::Hello(_) | Call::Join(_))
            || request.target == self.id && [0, request.group].contains(&group)
        {
            return Ok(call);
        }
        // An elected leader has this address among its members, so the lone master is the stray.
        if matches!(call, Call::Append(_))
            && request.group != group
            && self.metrics().membership_config.nodes().count() == 1
        {
            let others = "the masters that have its address as a member".to_owned();
            self.failure.send_replace(Some(Error::OtherCluster(others)));
        }
        Err(CallError::unavailable(
            "another master has this address now",
        ))
    }

    pub async fn carry_out(&self, call: Call) -> Result<Answer, CallError> {
        match call {
            Call::Append(append) => self.append(append).await,
            Call::Vote(_) | Call::PreVote(_) | Call::Snapshot(_) | Call::Transfer(_)
                if self.mirror.is_out_of_order() =>
            {
                Err(out_of_order())
            }
            Call::Vote(ballot) => self.vote(ballot, false).await,
            Call::PreVote(ballot) => self.vote(ballot, true).await,
            Call::Snapshot(part) => self.take_snapshot_part(part).await,
            Call::Transfer(transfer) => {
                let vote = read(transfer.vote).ok_or_else(CallError::malformed)?;
                let request =
                    TransferLeaderRequest::new(vote, transfer.successor, read(transfer.last));
                let outcome = self.raft.handle_transfer_leader(request).await;
                let outcome = outcome.map_err(CallError::unavailable)?;
                outcome.map(|()| DONE).map_err(CallError::unavailable)
            }
            Call::Hello(_) => Ok(Answer::Greeting(self.greeting())),
            Call::Join(greeting) => self.admit(greeting).await.map(|()| DONE),
            Call::List(_) => {
                self.check_lead().await?;
                let members = self.roster(&self.metrics());
                Ok(Answer::Roster(pb::Roster { members }))
            }
            Call::Add(peer) => self.invite(peer).await.map(|()| DONE),
            Call::Remove(name) => self.remove(&name).await.map(|()| DONE),
            Call::HandOver(name) => self.hand_over(&name).await.map(|()| DONE),
            Call::Forwarded(_) => Err(CallError::malformed()),
        }
    }

    async fn append(&self, append: pb::Append) -> Result<Answer, CallError> {
        let request = checked(append).ok_or_else(CallError::malformed)?;
        let leader = request.vote.leader_id.node_id;
        if self.mirror.is_out_of_order() {
            // openraft may be stuck in a write, and would never learn who leads now.
            let newest = (*self.successor.borrow()).max(Some(self.metrics().vote.leader_id));
            if Some(request.vote.leader_id) >= newest {
                self.successor.send_replace(Some(request.vote.leader_id));
                self.heard.send_replace(Some((leader, Instant::now())));
            }
            return Err(out_of_order());
        }
        let outcome = self.raft.append_entries(request).await;
        Ok(match outcome.map_err(CallError::unavailable)? {
            Ok(_) => {
                self.heard.send_replace(Some((leader, Instant::now())));
                DONE
            }
            Err(AppendError::Conflict { .. }) => Answer::Conflict(pb::Nothing {}),
            Err(AppendError::HigherVote(vote)) => Answer::Vote(vote.to_message()),
        })
    }

    async fn vote(&self, ballot: pb::Ballot, is_trial: bool) -> Result<Answer, CallError> {
        let vote = read::<Vote>(ballot.vote).filter(|vote| !vote.committed);
        let request = VoteRequest {
            vote: vote.ok_or_else(CallError::malformed)?,
            last_log_id: read(ballot.last),
            leadership_transfer_from: read(ballot.handed_over_by),
        };
        let response = match is_trial {
            true => self.raft.pre_vote(request).await,
            false => self.raft.vote(request).await,
        };
        let response = response.map_err(CallError::unavailable)?;
        Ok(Answer::Verdict(pb::Verdict {
            vote: Some(response.vote.to_message()),
            is_granted: response.vote_granted,
            last: write(&response.last_log_id),
        }))
    }

    async fn take_snapshot_part(&self, part: pb::SnapshotPart) -> Result<Answer, CallError> {
        let of = leader_s(part.vote).zip(read::<Applied>(part.applied));
        let of = of.filter(|(vote, meta)| {
            let is_behind = |last: LogId| last.leader_id <= vote.leader_id;
            meta.last_log_id.is_some_and(is_behind)
                && *meta.last_membership.log_id() <= meta.last_log_id
        });
        let (vote, meta) = of.clone().ok_or_else(CallError::malformed)?;
        let records = {
            let incoming = &mut *self.incoming.lock();
            if part.offset == 0 {
                *incoming = IncomingSnapshot::default();
            } else if incoming.of != of || incoming.records.len() as u64 != part.offset {
                return Err(CallError::unavailable("a part of the snapshot is missing"));
            }
            incoming.of = of;
            let bytes = |record: &pb::Change| record.bytes() + size_of::<pb::Change>();
            incoming.bytes += part.records.iter().map(bytes).sum::<usize>();
            incoming.records.extend(part.records);
            if incoming.bytes > MAX_SNAPSHOT_BYTES {
                *incoming = IncomingSnapshot::default();
                return Err(CallError::Refused("the snapshot exceeds 1 GiB".to_owned()));
            } else if !part.is_last {
                return Ok(DONE);
            }
            std::mem::take(incoming).records
        };
        let snapshot = Snapshot {
            meta,
            snapshot: records,
        };
        let response = self.raft.install_full_snapshot(vote, snapshot).await;
        let response = response.map_err(CallError::unavailable)?;
        Ok(Answer::Vote(response.vote.to_message()))
    }
}

fn out_of_order() -> CallError {
    CallError::unavailable("it cannot write its log")
}

fn leader_s(vote: Option<pb::Vote>) -> Option<Vote> {
    read::<Vote>(vote).filter(|vote| vote.committed)
}

/// openraft takes it for granted that entries follow each other, and are not ahead of their leader.
fn checked(append: pb::Append) -> Option<AppendEntriesRequest<Types>> {
    let entries = append.entries.into_iter().map(Entry::from_message);
    let request = AppendEntriesRequest::<Types> {
        vote: leader_s(append.vote)?,
        prev_log_id: read(append.previous),
        entries: entries.collect::<Option<_>>()?,
        leader_commit: read(append.committed),
    };
    let follows = |last: Option<LogId>, entry: &Entry| {
        let (next, id) = (last.map_or(0, |last| last.index + 1), entry.log_id);
        (id.index == next && last < Some(id)).then_some(Some(id))
    };
    let last = (request.entries.iter()).try_fold(request.prev_log_id, follows)?;
    (last.is_none_or(|last| last.leader_id <= request.vote.leader_id)).then_some(request)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn append(previous: Option<(u64, u64)>, entries: &[(u64, u64)]) -> pb::Append {
        let id = |(term, index)| pb::LogId {
            term,
            leader: 1,
            index,
        };
        let entry = |&at| pb::Entry {
            id: Some(id(at)),
            payload: None,
        };
        pb::Append {
            vote: Some(pb::Vote {
                term: 5,
                candidate: 1,
                is_committed: true,
            }),
            previous: previous.map(id),
            entries: entries.iter().map(entry).collect(),
            committed: None,
        }
    }

    #[test]
    fn only_entries_that_a_leader_could_have_reach_openraft() {
        assert!(checked(append(None, &[(0, 0), (5, 1)])).is_some());
        assert!(checked(append(Some((4, 7)), &[])).is_some());
        let unelected = pb::Append {
            vote: Some(pb::Vote::default()),
            ..append(None, &[])
        };
        for wrong in [
            append(None, &[(1, 1)]),
            append(Some((4, 7)), &[(4, 9)]),
            append(Some((4, 7)), &[(3, 8)]),
            append(Some((4, 7)), &[(6, 8)]),
            append(Some((4, u64::MAX)), &[(4, 8)]),
            unelected,
        ] {
            assert!(checked(wrong).is_none());
        }
    }
}
