//! What workers and operators ask of a master.

use super::leader_state::LeaderState;
use crate::protocol::pb::{self, WorkerState};
use crate::protocol::{DecodeError, Typed, WorkerId};
use crate::rpc::Answer;
use crate::security::{Denied, Received};

impl LeaderState {
    pub(super) fn answer_worker(&self, message: &Received<'_>) -> Answer {
        Ok(match message.kind()? {
            pb::RegisterWorker::TYPE => {
                let request: pb::RegisterWorker = message.parse()?;
                let id = request.worker()?;
                let (name, internal_port) = (request.durable_name.clone(), request.internal_port);
                let outcome = self.apply(|cluster, now| {
                    cluster.drivers.note_registration(&id);
                    let outcome = cluster.workers.register(id.clone(), request, now);
                    outcome.map(|()| cluster.names.note_registration(&name, &id, internal_port))
                });
                let refusal = outcome.err();
                if let Some(why) = &refusal {
                    let message = format!("{id}: {why}");
                    self.metrics
                        .refusals
                        .note_failure("worker refused", "", &message);
                }
                self.worker_arrived.notify_waiters();
                let reply = pb::RegisterWorkerResponse {
                    success: refusal.is_none(),
                    message: refusal.map(|why| why.to_string()).unwrap_or_default(),
                };
                reply.to_bare()
            }
            pb::HeartbeatFromWorker::TYPE => {
                self.heartbeat_from_worker(message.parse()?)?.to_bare()
            }
            pb::CurrentRunRequest::TYPE => {
                let request: pb::CurrentRunRequest = message.parse()?;
                let key = request.shuffle_key.parse()?;
                let run = self.apply(|cluster, _| cluster.applications.current_run(&key, &request));
                run.to_bare()
            }
            pb::ReportWorkerUnavailable::TYPE => {
                let request: pb::ReportWorkerUnavailable = message.parse()?;
                self.note_leaving(&request.workers, WorkerState::InGraceful)?
            }
            pb::ReportWorkerDecommission::TYPE => {
                let request: pb::ReportWorkerDecommission = message.parse()?;
                self.note_leaving(&request.workers, WorkerState::InDecommission)?
            }
            pb::WorkerLost::TYPE => {
                let id = message.parse::<pb::WorkerLost>()?.worker()?;
                self.apply(|cluster, _| cluster.workers.lose(&id));
                pb::WorkerLostResponse { success: true }.to_bare()
            }
            pb::WorkerEventRequest::TYPE => {
                let request: pb::WorkerEventRequest = message.parse()?;
                let unknown = self.order(ids(&request.workers)?, request.event());
                let unknown = unknown.first();
                let reply = pb::WorkerEventResponse {
                    success: unknown.is_none(),
                    message: unknown.map_or_else(String::new, |id| format!("no worker {id}")),
                };
                reply.to_bare()
            }
            pb::ApplicationMetaRequest::TYPE => {
                let pb::ApplicationMetaRequest { app_id } = message.parse()?;
                let secret = self.apply(|cluster, _| cluster.applications.secret_of(&app_id));
                let secret = secret.ok_or("no such application")?;
                let secret = String::from_utf8_lossy(secret.expose()).into_owned();
                pb::ApplicationMeta { app_id, secret }.to_bare()
            }
            other => return Err(Denied::NotServed(other).into()),
        })
    }

    fn heartbeat_from_worker(
        &self,
        mut request: pb::HeartbeatFromWorker,
    ) -> Result<pb::HeartbeatFromWorkerResponse, DecodeError> {
        let id = request.worker()?;
        let mut keys = std::mem::take(&mut request.active_shuffle_keys);
        let known = request.settings_fingerprint;
        let settings = known.and_then(|known| self.cluster.lock().dynamic.news_for_worker(known));
        let in_store = request.has_store.then(|| {
            let names = &mut self.cluster.lock().names;
            let asked = Some(&request.asked_name).filter(|name| !name.is_empty());
            let former = asked.and_then(|name| names.holder(name));
            (names.name_cluster().to_owned(), former)
        });
        let (cluster, former) = in_store.unwrap_or_default();
        let (event, readiness, interval) = self.apply(|cluster, now| {
            (cluster.drivers).note_files(&id, &keys, &request.open_shuffle_keys, now);
            let applications = &mut cluster.applications;
            keys.retain(|key| {
                let held = request.placements.get(key);
                key.parse().is_ok_and(|key| {
                    applications.has_expired(&key, now)
                        || held.is_some_and(|&held| applications.is_superseded(&key, held))
                })
            });
            let event = cluster.workers.heartbeat(&id, request, now);
            let standing = cluster.workers.all.get(&id).map(|one| one.standing());
            let readiness = standing.map(|standing| cluster.drivers.readiness(&id, standing, now));
            (event, readiness, cluster.workers.report_interval())
        });
        Ok(pb::HeartbeatFromWorkerResponse {
            expired_shuffle_keys: keys,
            registered: event.is_some(),
            event: event.unwrap_or_default().into(),
            readiness,
            knows_runs: true,
            report_interval_millis: interval.as_millis() as u32,
            settings: settings.as_deref().cloned(),
            cluster,
            former,
        })
    }

    fn note_leaving(&self, workers: &[pb::WorkerInfo], state: WorkerState) -> Answer {
        let ids = ids(workers)?;
        self.apply(|cluster, _| {
            (ids.iter()).for_each(|id| cluster.workers.note_leaving(id, state))
        });
        Ok(pb::OneWayMessageResponse {}.to_bare())
    }

    /// Gives the order to each worker that is there, and returns the others.
    pub(super) fn order(&self, mut ids: Vec<WorkerId>, event: pb::WorkerEvent) -> Vec<WorkerId> {
        self.apply(|cluster, _| ids.retain(|id| !cluster.workers.order(id, event)));
        ids
    }
}

pub(super) fn ids(workers: &[pb::WorkerInfo]) -> Result<Vec<WorkerId>, DecodeError> {
    workers.iter().map(pb::WorkerInfo::worker).collect()
}
