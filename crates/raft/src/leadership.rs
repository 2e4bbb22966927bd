//! Leading, and finding the master that does.

use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::impls::ProgressResponder;
use openraft::{Instant, ReadPolicy};
use tokio::time::{sleep, timeout};

use crate::error::{CallError, Deposed};
use crate::group::{Group, Shared};
use crate::network::LONG_PATIENCE;
use crate::pb::{self, Change, Profile, reply::Answer, request::Call};
use crate::types::{LeaderId, Metrics, in_parts};

/// Between attempts of a leader that is not in touch with a majority.
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// A time in which this master leads without a break. No other commits anything within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term(LeaderId);

/// Another master, which leads.
#[derive(Clone, Debug)]
pub struct Leader {
    id: u64,
    /// Who it is.
    pub profile: Profile,
}

impl Group {
    /// Resolves when this master leads, and its records hold all that was ever committed.
    pub async fn lead(&self) -> Term {
        let _ = self.0.has_looked.subscribe().wait_for(|&has| has).await;
        let mut changes = self.0.raft.server_metrics();
        loop {
            if let Some(term) = self.0.term() {
                if self.confirm(term).await.is_ok() {
                    return term;
                }
            } else if changes.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    /// Resolves when the term is known to be over.
    pub async fn deposed(&self, term: Term) {
        let mut changes = self.0.raft.server_metrics();
        let mut successors = self.0.successor.subscribe();
        while self.0.term() == Some(term) {
            tokio::select! {
                outcome = changes.changed() => if outcome.is_err() {
                    return;
                },
                _ = successors.changed() => {}
            }
        }
    }

    /// Proves that the term had not ended at the call. Waits while no majority answers.
    pub async fn confirm(&self, term: Term) -> Result<(), Deposed> {
        while self.0.term() == Some(term) {
            match self.0.raft.ensure_linearizable(ReadPolicy::ReadIndex).await {
                Ok(read) if *read.committed_leader_id() == term.0 => return Ok(()),
                _ => sleep(RETRY_PAUSE).await,
            }
        }
        Err(Deposed)
    }

    /// Commits changes, which also confirms the term. Waits while no majority answers. Of more
    /// than 256 KiB, the end of the term can leave only the first ones committed.
    pub async fn commit(&self, term: Term, changes: Vec<Change>) -> Result<(), Deposed> {
        for changes in in_parts(changes) {
            let entry = pb::Changes { changes };
            loop {
                let (responder, outcome) = ProgressResponder::complete_only();
                let write = self.0.raft.write(entry.clone()).with_leader(term.0);
                write.responder(responder).await.map_err(|_| Deposed)?;
                if let Ok(Ok(_)) = outcome.await {
                    break;
                }
                sleep(RETRY_PAUSE).await;
                self.confirm(term).await?;
            }
        }
        Ok(())
    }

    /// Resolves at the next sign of life from another master that leads. Waiting for that, rather
    /// than naming the last one known, keeps clients from being sent to a master that has died.
    pub async fn next_leader(&self) -> Leader {
        let mut signs = self.0.heard.subscribe();
        loop {
            let _ = signs.changed().await;
            let heard = *signs.borrow_and_update();
            if let Some((id, _)) = heard
                && let Some(profile) = self.0.member(id).and_then(|node| node.profile)
            {
                return Leader { id, profile };
            }
        }
    }

    /// Carries a request to the `forwarded` of the leader's [`answer`](Self::answer).
    pub async fn forward(&self, leader: &Leader, request: Vec<u8>) -> Result<Vec<u8>, CallError> {
        match self.0.ask(leader, Call::Forwarded(request)).await? {
            Answer::Forwarded(reply) => Ok(reply),
            _ => Err(CallError::malformed()),
        }
    }
}

impl Shared {
    pub fn term(&self) -> Option<Term> {
        let changes = self.raft.server_metrics();
        let server = changes.borrow_watched();
        let (own, successor) = (server.vote.leader_id, *self.successor.borrow());
        (server.state.is_leader() && Some(own) >= successor).then_some(Term(own))
    }

    /// How long a member may be silent and still count as in touch.
    pub fn longest_silence(&self) -> Duration {
        2 * self.election_timeout
    }

    /// The leader that this master is in touch with, which may be itself.
    pub fn leader(&self, metrics: &Metrics) -> Option<u64> {
        let (leader, silence) = match self.term().is_some() {
            true if metrics.membership_config.voter_ids().count() == 1 => return Some(self.id),
            true => (self.id, metrics.last_quorum_acked?.elapsed()),
            false => (self.heard.borrow()).map(|(id, at)| (id, at.elapsed()))?,
        };
        (silence < self.longest_silence()).then_some(leader)
    }

    /// Resolves when this master has heard from the leader with this id.
    pub async fn hear_from(&self, leader: u64) -> bool {
        let mut signs = self.heard.subscribe();
        let heard = async {
            while signs.changed().await.is_ok() && signs.borrow().is_none_or(|(id, _)| id != leader)
            {
            }
        };
        timeout(self.longest_silence(), heard).await.is_ok()
    }

    pub async fn ask(&self, leader: &Leader, call: Call) -> Result<Answer, CallError> {
        let _turn = self.forwarding.acquire().await;
        let request = pb::Request {
            target: leader.id,
            group: self.group(),
            call: Some(call),
        };
        let address = &leader.profile.raft_address;
        self.network.call(address, request, LONG_PATIENCE).await
    }
}
