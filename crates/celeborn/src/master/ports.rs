//! A master's ports, and who is let in at each.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use croupier_base::budget::Pool;
use croupier_base::planted::Bug;
use croupier_base::settings::{SettingError, Settings};
use croupier_net::{Closed, Link, Listener, Options, Server};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Shared;
use super::leader_state::LeaderState;
use super::routing::NO_LEADER;
use super::transport::MAX_MESSAGE_BYTES;
use crate::protocol::{Typed, pb};
use crate::rpc::{self, Answer, FrameLimit, Rejection};
use crate::security::{Module, Received};

const INPUT_BYTES: usize = 64 << 20;
/// Holds the widest offer while it is made, and leaves room for small replies.
const REPLY_BYTES: usize = 256 << 20;
const MAX_CONNECTIONS: usize = 1 << 15;
const MAX_RAFT_CONNECTIONS: usize = 1024;
const FRAME_LIMIT: FrameLimit = FrameLimit {
    bytes: MAX_MESSAGE_BYTES,
    origin: "which holds for each control request",
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Port {
    Public,
    Internal,
    Raft,
}

/// Those of the ports for applications and workers, and those of the Raft port.
pub(super) fn options(settings: &Settings) -> Result<(Options, Options), SettingError> {
    let clients = Options {
        threads: 2,
        max_connections: MAX_CONNECTIONS,
        // Celeborn's master keeps idle connections too. TCP's probes find the dead ones.
        idle_timeout: Duration::ZERO,
        stall_timeout: settings.get(&croupier_net::STALL_TIMEOUT)?,
        receive_buffer: None,
        send_buffer: None,
        keep_alive: true,
        input: Pool::new(INPUT_BYTES),
        replies: Pool::new(REPLY_BYTES),
        counters: Default::default(),
    };
    let masters = Options {
        threads: 1,
        max_connections: MAX_RAFT_CONNECTIONS,
        input: Pool::new(INPUT_BYTES),
        replies: Pool::new(INPUT_BYTES),
        ..clients.clone()
    };
    Ok((clients, masters))
}

impl Shared {
    pub(super) fn serve(self: &Arc<Self>, listener: Listener, port: Port) -> io::Result<Server> {
        let (shared, options) = match port {
            Port::Raft => (self.clone(), self.raft_options.clone()),
            _ => (self.clone(), self.options.clone()),
        };
        Server::start(listener, options, move |mut link| {
            let shared = shared.clone();
            async move {
                let outcome = match port {
                    Port::Public => shared.serve_application(&mut link).await,
                    Port::Internal => shared.serve_worker(&mut link).await,
                    Port::Raft => shared.serve_master(&mut link).await,
                };
                if let Err(closed) = &outcome {
                    shared.security.note_end(&mut link, closed).await;
                }
                outcome
            }
        })
    }

    /// Serves a connection, and notes if a driver has closed it.
    async fn serve_application(&self, link: &mut Link) -> Result<(), Closed> {
        let caller = (self.security.admit_application(link, Module::Rpc, self)).await?;
        let named = Mutex::new(caller.app_id().unwrap_or_default().to_owned());
        if let Some((app_id, leader_state)) = caller.app_id().zip(self.leader_state()) {
            leader_state.apply(|cluster, _| cluster.applications.note_connection(app_id, &caller));
        }
        let answer = async |message| {
            let answer = self.answer_application(&named, message);
            (answer.await).inspect_err(|rejection| self.note_rejection(&named.lock(), rejection))
        };
        let outcome = rpc::serve(
            link,
            &caller,
            &self.options,
            &self.metrics.public,
            FRAME_LIMIT,
            answer,
        )
        .await;
        if outcome.as_ref().is_err_and(Closed::is_ordinary)
            && let Some(leader_state) = self.leader_state()
        {
            leader_state
                .apply(|cluster, _| cluster.applications.note_hang_up(&named.lock(), &caller));
        }
        outcome
    }

    async fn answer_application(
        &self,
        named: &Mutex<String>,
        message: Received<'static>,
    ) -> Answer {
        let (caller, message) = (message.caller(), &message);
        if Bug::StaleLeader.is_planted()
            && message.kind()? == pb::HeartbeatFromWorker::TYPE
            && let Some(leader_state) = self.leader_state()
        {
            return leader_state.answer_worker(message);
        }
        if message.kind()? != pb::RequestSlots::TYPE {
            let work = async |leader_state: Arc<LeaderState>| {
                leader_state.answer_application(named, message).await
            };
            return self.as_leader(work).await?;
        }
        // The shuffle is committed before any slot exists, so no worker can report one that a
        // leader does not know, and no large reply waits for the commit.
        let (began, request) = (Instant::now(), message.parse::<pb::RequestSlots>()?);
        let work = async |leader_state: Arc<LeaderState>| {
            leader_state
                .register_shuffle(caller, named, &request)
                .await?;
            Ok::<_, Rejection>(leader_state)
        };
        let leader_state = self.as_leader(work).await??;
        if leader_state.is_reused(&request.application_id) {
            self.make_durable().await?;
        }
        let reply = leader_state
            .offer_slots(request, &self.options.replies)
            .await;
        self.metrics.offer_time.record(began.elapsed());
        reply
    }

    /// To point to the leader is no refusal.
    fn note_rejection(&self, app_id: &str, Rejection(exception): &Rejection) {
        let cause = match &exception.leader {
            None => "request refused",
            Some(leader) if leader.peer == NO_LEADER => "no leader",
            Some(_) => return,
        };
        (self.metrics.refusals).note_failure(cause, app_id, &exception.message);
    }

    async fn serve_worker(&self, link: &mut Link) -> Result<(), Closed> {
        let caller = self.security.admit_peer(link, Module::Rpc).await?;
        let answer = |message: Received<'static>| async move {
            let work = async |leader_state: Arc<LeaderState>| leader_state.answer_worker(&message);
            (self.as_leader(work).await?)
                .inspect_err(|rejection| self.note_rejection("", rejection))
        };
        rpc::serve(
            link,
            &caller,
            &self.options,
            &self.metrics.internal,
            FRAME_LIMIT,
            answer,
        )
        .await
    }

    async fn serve_master(&self, link: &mut Link) -> Result<(), Closed> {
        let caller = self.security.admit_master(link).await?;
        let answer = |message: Received<'static>| async move {
            let pb::RaftMessage { body } = message.parse()?;
            let body = self
                .group
                .answer(&body, |request| self.answer_forwarded(request))
                .await;
            Ok(pb::RaftMessage { body }.to_bare())
        };
        rpc::serve(
            link,
            &caller,
            &self.raft_options,
            &self.metrics.raft,
            FRAME_LIMIT,
            answer,
        )
        .await
    }
}
