//! Brings each request to the leader: served here, sent on, or held until there is one.

use std::sync::Arc;
use std::time::Duration;

use croupier_auth::{Secret, sealed};
use croupier_raft::{CallError, Leader};
use tokio::time::{Instant, sleep, timeout};

use super::Shared;
use super::leader_state::LeaderState;
use super::records::SECRET;
use crate::protocol::{Bare, Typed, control, pb};
use crate::rpc::{Answer, Rejection};
use crate::security::{Caller, Received, Secrets};

/// How long a call waits for a leader. It covers an election, and is short enough that a master
/// which is cut off from the others does not keep clients from them. Stock clients try 16 times.
const HOLD: Duration = Duration::from_secs(3);
/// Stock clients try a handshake once at each master, and wait 30 s for each step.
const HANDSHAKE_HOLD: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// What makes a stock client try its next endpoint.
pub(super) const NO_LEADER: &str = "leader is not present";

/// This master cannot answer, and names the one that can, if it knows of any.
pub(super) struct NotLeader(Option<Leader>);

impl Shared {
    /// Does `work` as the leader, and returns its outcome once that cannot be taken back.
    pub(super) async fn as_leader<F: Future>(
        &self,
        work: impl Fn(Arc<LeaderState>) -> F,
    ) -> Result<F::Output, NotLeader> {
        loop {
            let leader_state = self.find_leader().await?;
            let outcome = work(leader_state.clone()).await;
            match timeout(HOLD, leader_state.settle()).await {
                Ok(Ok(())) => return Ok(outcome),
                Ok(Err(_deposed)) => {}
                Err(_) => return Err(NotLeader(None)),
            }
        }
    }

    /// For an answer that must not be given from memory alone. Clients ask again after a failure.
    pub(super) async fn make_durable(&self) -> Result<(), Rejection> {
        timeout(HOLD, self.group.durable()).await.map_err(|_| {
            let mut rejection = Rejection::from(NotLeader(None));
            rejection.0.message =
                "this id was used before, and the master cannot write its log".to_owned();
            rejection
        })
    }

    async fn find_leader(&self) -> Result<Arc<LeaderState>, NotLeader> {
        let mut leader_states = self.leader_state.subscribe();
        let own = async { leader_states.wait_for(Option::is_some).await.ok()?.clone() };
        tokio::select! {
            biased;
            Some(leader_state) = own => Ok(leader_state),
            leader = self.group.next_leader() => Err(NotLeader(Some(leader))),
            () = sleep(HOLD) => Err(NotLeader(None)),
        }
    }

    /// Has the leader answer a request that cannot be sent back to its author.
    pub(super) async fn ask_leader<R: Typed>(&self, request: &impl Typed) -> Result<R, CallError> {
        let request = request.to_bare().encode();
        let reply = match self.answer_as_leader(&request).await {
            Ok(outcome) => outcome?,
            Err(NotLeader(Some(leader))) => self.group.forward(&leader, request).await?,
            Err(NotLeader(None)) => return Err(no_leader()),
        };
        let reply = Bare::decode(&reply).and_then(|reply| reply.parse());
        reply.map_err(|error| CallError::Refused(error.to_string()))
    }

    /// It is not sent on again, lest it go round in a circle.
    pub(super) async fn answer_forwarded(&self, request: Vec<u8>) -> Result<Vec<u8>, CallError> {
        (self.answer_as_leader(&request).await).unwrap_or_else(|_| Err(no_leader()))
    }

    async fn answer_as_leader(
        &self,
        request: &[u8],
    ) -> Result<Result<Vec<u8>, CallError>, NotLeader> {
        let work = async |leader_state: Arc<LeaderState>| {
            let caller = Caller::master();
            let message = Received::new(&caller, Bare::decode(request)?);
            leader_state.answer_master(message).await
        };
        let answer: Answer = self.as_leader(work).await?;
        let refused = |rejection: Rejection| CallError::Refused(rejection.0.message);
        Ok(answer.map(|reply| reply.encode()).map_err(refused))
    }

    /// For a client in its handshake, which no redirect can reach.
    async fn ask_patiently<R: Typed>(&self, request: &impl Typed) -> Result<R, CallError> {
        let deadline = Instant::now() + HANDSHAKE_HOLD;
        loop {
            // A leader that has stopped answering is given up in time to ask its successor.
            let attempt = timeout(HOLD + HOLD / 3, self.ask_leader(request)).await;
            match attempt.unwrap_or_else(|_| Err(no_leader())) {
                Err(CallError::Unavailable(_)) if Instant::now() < deadline => {}
                outcome => return outcome,
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}

fn no_leader() -> CallError {
    CallError::Unavailable("no master leads".to_owned())
}

impl From<NotLeader> for Rejection {
    fn from(NotLeader(leader): NotLeader) -> Self {
        let (peer, internal_peer) = match leader {
            Some(Leader { profile, .. }) => (profile.address, profile.internal_address),
            None => (NO_LEADER.to_owned(), NO_LEADER.to_owned()),
        };
        Self(control::Exception {
            message: format!("this master is not the leader; suggested: {peer}"),
            leader: Some(control::Leader {
                peer,
                internal_peer,
            }),
        })
    }
}

impl Secrets for Shared {
    fn known(&self, app_id: &str) -> Option<Secret> {
        let (name, key) = (
            format!("{SECRET}{app_id}"),
            self.keyring.current(&self.group),
        );
        sealed::unseal(&key, name.as_bytes(), &self.group.get(&name)?).ok()
    }

    /// This master's records may be behind the leader's.
    async fn look_up(&self, app_id: &str) -> Option<Secret> {
        let app_id = app_id.to_owned();
        let request = pb::ApplicationMetaRequest { app_id };
        let meta: pb::ApplicationMeta = self.ask_patiently(&request).await.ok()?;
        Some(meta.secret.into())
    }

    async fn register(&self, app_id: &str, secret: Secret) -> Result<(), String> {
        let request = pb::RegisterApplicationRequest {
            id: app_id.to_owned(),
            secret: String::from_utf8_lossy(secret.expose()).into_owned(),
        };
        let reply = self.ask_patiently::<pb::RegisterApplicationResponse>(&request);
        reply.await.map(drop).map_err(|error| error.to_string())
    }
}
