//! Calls to other masters.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use prost::Message;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::error::CallError;
use crate::pb::{self, reply::Answer, request::Call};
use crate::storage::{RecordSet, Snapshot};
use crate::types::{Encoded, Types, Vote, in_parts, read, write};

/// For a call that carries data, or waits for the peer's disk.
pub const LONG_PATIENCE: Duration = Duration::from_secs(10);
/// For other calls. It includes connecting.
pub const PATIENCE: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const MAX_IDLE_CONNECTIONS: usize = 4;
const MAX_ADDRESSES: usize = 64;

/// Connects to the Raft ports of other masters, and proves who is calling.
pub trait Dialer: Send + Sync {
    /// The address is `host:port`.
    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Connection>>>;
}

/// Carries a request to [`Group::answer`](crate::Group::answer) on another master.
pub trait Connection: Send {
    /// Not used again after an error, or if the future is dropped.
    fn call<'a>(&'a mut self, request: &'a [u8]) -> BoxFuture<'a, io::Result<Vec<u8>>>;
}

type Idle = BTreeMap<String, Vec<Box<dyn Connection>>>;

/// The connections to other masters. Clones share them.
#[derive(Clone)]
pub struct Network {
    dialer: Arc<dyn Dialer>,
    idle: Arc<Mutex<Idle>>,
    /// The members whose last call failed.
    silent: Arc<Mutex<BTreeSet<u64>>>,
}

impl Network {
    pub fn new(dialer: Arc<dyn Dialer>) -> Self {
        Self {
            dialer,
            idle: Arc::default(),
            silent: Arc::default(),
        }
    }

    pub async fn call(
        &self,
        address: &str,
        request: pb::Request,
        patience: Duration,
    ) -> Result<Answer, CallError> {
        let failed = |cause: io::Error| CallError::Unavailable(format!("{address}: {cause}"));
        let reply = timeout(patience, self.exchange(address, &request.encode_to_vec())).await;
        let reply = reply.unwrap_or_else(|_| {
            // The others would each be as silent, if the peer's machine has restarted.
            self.idle.lock().remove(address);
            Err(io::ErrorKind::TimedOut.into())
        });
        let reply = pb::Reply::decode(&*reply.map_err(failed)?).ok();
        match reply.and_then(|reply| reply.answer) {
            Some(Answer::Refused(reason)) => Err(CallError::Refused(reason)),
            Some(Answer::Unavailable(reason)) => Err(CallError::Unavailable(reason)),
            Some(answer) => Ok(answer),
            None => Err(failed(io::ErrorKind::InvalidData.into())),
        }
    }

    async fn exchange(&self, address: &str, request: &[u8]) -> io::Result<Vec<u8>> {
        let kept = self.idle.lock().get_mut(address).and_then(Vec::pop);
        if let Some(mut connection) = kept
            && let Ok(reply) = connection.call(request).await
        {
            self.keep(address, connection);
            return Ok(reply);
        }
        // The peer may have restarted since the kept one was used.
        let mut connection = self.dialer.dial(address).await?;
        let reply = connection.call(request).await?;
        self.keep(address, connection);
        Ok(reply)
    }

    /// Logs when a member stops answering, and when it answers again.
    fn note(&self, id: u64, name: &str, error: Option<&CallError>) {
        let mut silent = self.silent.lock();
        if silent.len() >= MAX_ADDRESSES {
            silent.clear();
        }
        match error {
            Some(error) if silent.insert(id) => warn!("cannot reach master {name}: {error}"),
            None if silent.remove(&id) => info!("master {name} answers again"),
            _ => {}
        }
    }

    fn keep(&self, address: &str, connection: Box<dyn Connection>) {
        let mut idle = self.idle.lock();
        if idle.len() >= MAX_ADDRESSES {
            idle.clear();
        }
        let idle = idle.entry(address.to_owned()).or_default();
        idle.push(connection);
        idle.truncate(MAX_IDLE_CONNECTIONS);
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Route;

    async fn new_client(&mut self, target: u64, node: &pb::Node) -> Route {
        Route {
            network: self.clone(),
            target,
            node: node.clone(),
        }
    }
}

/// The way to one member.
pub struct Route {
    network: Network,
    target: u64,
    node: pb::Node,
}

impl Route {
    /// `unpack` gives `None` for an answer that does not fit the call.
    async fn call<T>(
        &self,
        call: Call,
        patience: Duration,
        unpack: impl FnOnce(Answer) -> Option<T>,
    ) -> Result<T, Unreachable<Types>> {
        let request = pb::Request {
            target: self.target,
            group: self.node.group,
            call: Some(call),
        };
        let answer = (self.network).call(self.node.raft_address(), request, patience);
        let outcome = answer.await.map(unpack);
        (self.network).note(self.target, self.node.name(), outcome.as_ref().err());
        (outcome.and_then(|unpacked| unpacked.ok_or_else(CallError::malformed)))
            .map_err(|error| Unreachable::new(&error))
    }

    async fn wait_for_member(&self) {
        let is_member = |answer| match answer {
            Answer::Greeting(greeting) if greeting.id == self.target => Some(()),
            _ => None,
        };
        while (self
            .call(Call::Hello(pb::Nothing {}), PATIENCE, is_member)
            .await)
            .is_err()
        {
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn ballot(
        &self,
        kind: fn(pb::Ballot) -> Call,
        request: VoteRequest<Types>,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let ballot = pb::Ballot {
            vote: Some(request.vote.to_message()),
            last: write(&request.last_log_id),
            handed_over_by: write(&request.leadership_transfer_from),
        };
        let unpack = |answer| match answer {
            Answer::Verdict(verdict) => Some(VoteResponse {
                vote: read(verdict.vote)?,
                vote_granted: verdict.is_granted,
                last_log_id: read(verdict.last),
            }),
            _ => None,
        };
        Ok(self.call(kind(ballot), PATIENCE, unpack).await?)
    }
}

impl RaftNetworkV2<Types> for Route {
    type SnapshotData = RecordSet;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let append = pb::Append {
            vote: Some(request.vote.to_message()),
            previous: write(&request.prev_log_id),
            entries: request.entries.iter().map(Encoded::to_message).collect(),
            committed: write(&request.leader_commit),
        };
        let unpack = |answer| match answer {
            Answer::Done(_) => Some(Ok(request.last_log_id())),
            Answer::Conflict(_) => Some(Err(AppendError::Conflict {
                log_id: request.prev_log_id?,
                hint: None,
            })),
            Answer::Vote(vote) => Some(Err(AppendError::HigherVote(read(Some(vote))?))),
            _ => None,
        };
        Ok(self.call(Call::Append(append), PATIENCE, unpack).await?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ballot(Call::Vote, request).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ballot(Call::PreVote, request).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancelled: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let send = async {
            // After a failure openraft would copy all records again, for as long as it is down.
            self.wait_for_member().await;
            let (total, mut offset, mut theirs) = (snapshot.snapshot.len(), 0, vote);
            for records in in_parts(snapshot.snapshot.into_changes()) {
                let end = offset + records.len();
                let part = pb::SnapshotPart {
                    vote: Some(vote.to_message()),
                    applied: Some(snapshot.meta.to_message()),
                    offset: std::mem::replace(&mut offset, end) as u64,
                    records,
                    is_last: end == total,
                };
                let unpack = |answer| match answer {
                    Answer::Vote(theirs) => read(Some(theirs)),
                    Answer::Done(_) if end < total => Some(vote),
                    _ => None,
                };
                theirs = (self.call(Call::Snapshot(part), LONG_PATIENCE, unpack)).await?;
            }
            Ok(SnapshotResponse::new(theirs))
        };
        tokio::select! {
            outcome = send => outcome,
            closed = cancelled => Err(closed.into()),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let transfer = pb::Transfer {
            vote: Some(request.from_leader().to_message()),
            successor: *request.to_node_id(),
            last: request.last_log_id().map(Encoded::to_message),
        };
        Ok((self.call(Call::Transfer(transfer), PATIENCE, |_| Some(Ok(())))).await?)
    }
}
