//! A worker's ports, and who is let in at each.

use std::io;
use std::sync::Arc;

use croupier_net::{Closed, Link, Listener, Options, Server};
use tokio::time::Instant;

use super::Shared;
use super::epochs::PriorUse;
use crate::protocol::{Status, Typed, check_app_id, pb};
use crate::rpc::{self, Answer, FrameLimit};
use crate::security::{Module, Received};
use crate::worker::Port;

/// The sockets that a worker listens on.
#[allow(missing_docs, reason = "Celeborn's own names")]
pub struct Listeners {
    pub rpc: Listener,
    pub push: Listener,
    pub fetch: Listener,
    pub replicate: Listener,
    /// With internal ports only.
    pub internal: Option<Listener>,
}

#[derive(Clone, Copy)]
enum PortRole {
    Applications(Port, Module),
    Replicate,
    Internal,
}

impl Listeners {
    pub(super) fn serve(self, shared: &Arc<Shared>) -> io::Result<Vec<Server>> {
        let public =
            |listener, port, module| (listener, port, PortRole::Applications(port, module));
        let ports = [
            public(self.rpc, Port::Rpc, Module::Rpc),
            public(self.push, Port::Push, Module::Push),
            public(self.fetch, Port::Fetch, Module::Fetch),
            (self.replicate, Port::Replicate, PortRole::Replicate),
        ];
        let internal = (self.internal).map(|listener| (listener, Port::Rpc, PortRole::Internal));
        let start = |(listener, port, role)| {
            let (shared, options) = (shared.clone(), Arc::new(shared.data.net_options(port)));
            Server::start(listener, Options::clone(&options), move |link| {
                let (shared, options) = (shared.clone(), options.clone());
                async move { shared.converse(link, role, &options).await }
            })
        };
        ports.into_iter().chain(internal).map(start).collect()
    }
}

/// A reservation of a million slots with replicas is 42 MB. The margin is for what follows a frame.
fn frame_limit(options: &Options) -> FrameLimit {
    FrameLimit {
        bytes: options.input.largest_lease() / 16 * 15,
        origin: "which follows from croupier.memory.limit",
    }
}

impl Shared {
    async fn converse(
        &self,
        mut link: Link,
        role: PortRole,
        options: &Options,
    ) -> Result<(), Closed> {
        let (security, data) = (&self.security, &self.data);
        let outcome = match role {
            PortRole::Applications(port, module) => {
                let caller = (security.admit_application(&mut link, module, &self.secrets)).await?;
                if module != Module::Rpc {
                    return data.serve(port, link, caller).await;
                }
                let answer = |message| self.answer_driver(message);
                rpc::serve(
                    &mut link,
                    &caller,
                    options,
                    &self.metrics.public,
                    frame_limit(options),
                    answer,
                )
                .await
            }
            PortRole::Replicate => {
                let caller = security.admit_peer(&mut link, Module::Replicate).await?;
                return data.serve(Port::Replicate, link, caller).await;
            }
            PortRole::Internal => {
                let caller = security.admit_peer(&mut link, Module::Rpc).await?;
                let answer = |message| std::future::ready(self.answer_master(&message));
                rpc::serve(
                    &mut link,
                    &caller,
                    options,
                    &self.metrics.internal,
                    frame_limit(options),
                    answer,
                )
                .await
            }
        };
        if let Err(closed) = &outcome {
            security.note_end(&mut link, closed).await;
        }
        outcome
    }

    async fn answer_driver(&self, message: Received<'_>) -> Answer {
        if message.kind()? != pb::ReserveSlots::TYPE {
            return Ok(self.data.answer(message).await?);
        }
        let request: pb::ReserveSlots = message.parse()?;
        let caller = message.caller();
        let is_in_touch = *self.in_touch.borrow() != Some(false);
        let run = match check_app_id(&request.application_id) {
            Ok(()) => self.runs.current(caller, &request, is_in_touch).await,
            Err(_) => pb::CurrentRun::default(),
        };
        let (app_id, epochs) = (request.application_id.clone(), request.epochs());
        let key = format!("{app_id}-{}", request.shuffle_id);
        let retired = self.epochs.retired(&app_id, caller.driver());
        let reply = self.data.reserve(caller, request, run, retired).await?;
        if reply.status == i32::from(Status::Success) {
            let (driver, now) = (caller.driver(), Instant::now());
            let (new, past) = (
                self.data.current_use(&key),
                self.epochs.past(&app_id, driver),
            );
            let is_reused =
                past == PriorUse::Rival || new.as_ref().is_some_and(|new| new.is_successor);
            // Most keys are used once, and their reservations wait for no disk.
            let succession = (new.filter(|_| is_reused || past == PriorUse::Restart))
                .and_then(|new| self.successions.note(key, new, now));
            let run = self.epochs.note(&app_id, driver, epochs, now);
            for commit in [succession, run].into_iter().flatten() {
                commit.await?;
            }
            if is_reused && self.store.unwritten() > 0 {
                return Err(
                    "this id was used before, and the worker cannot write its state".into(),
                );
            }
        }
        Ok(reply.to_bare())
    }

    /// Celeborn's master sends a secret ahead of its application.
    fn answer_master(&self, message: &Received<'_>) -> Answer {
        self.secrets.insert(message.parse()?)?;
        Ok(pb::OneWayMessageResponse {}.to_bare())
    }
}
