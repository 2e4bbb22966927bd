//! What applications ask of a master.

use std::sync::Arc;
use std::time::Duration;

use croupier_base::budget::Pool;
use croupier_base::host::epoch_millis;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{info, warn};

use super::applications::Refused;
use super::leader_state::{Cluster, LeaderState};
use super::offer::Offer;
use super::quota;
use super::tags::Needs;
use super::workers::{Standing, Worker};
use crate::protocol::{
    Bare, MAX_PARTITIONS, ShuffleKey, Status, StorageType, Typed, check_app_id, pb,
};
use crate::rpc::{Answer, Rejection};
use crate::security::{Caller, Received};

const MAX_SHUFFLES_NAMED: usize = 1 << 18;
/// For a client that does not ask for the packed encoding, as all do from 0.5 on.
const MAX_PLAIN_PARTITIONS: usize = 1 << 16;
/// A larger offer takes milliseconds, and would hold up the other connections of its thread.
const QUICK_OFFER_BYTES: usize = 1 << 20;
const PARTITION_SIZES: std::ops::RangeInclusive<u64> = 8 << 20..=2 << 30;
/// How long a newcomer waits for news that the holder of its id has gone, and how often it looks.
const HANG_UP_PATIENCE: Duration = Duration::from_secs(2);
const HANG_UP_PAUSE: Duration = Duration::from_millis(50);
const SUCCESS: i32 = Status::Success as i32;

impl LeaderState {
    /// Answers all but `RequestSlots`. `named` keeps the last application that the connection spoke
    /// for. In a cluster without secrets a worker may use this port too.
    pub(super) async fn answer_application(
        &self,
        named: &Mutex<String>,
        message: &Received<'_>,
    ) -> Answer {
        let own = async |app_id: &str| self.admit(app_id, message.caller(), named).await;
        Ok(match message.kind()? {
            pb::RegisterApplicationInfo::TYPE => {
                let info: pb::RegisterApplicationInfo = message.parse()?;
                own(&info.app_id).await?;
                let consent = info.extra_info.get(quota::INTERRUPTS.key());
                let declines = consent.is_some_and(|value| value == "false");
                self.apply(|cluster, now| {
                    cluster.introduce(&info.app_id, info.user.as_ref(), now)?;
                    (cluster.applications).set_uninterruptible(&info.app_id, declines);
                    (cluster.applications).note_extra_info(&info.app_id, &info.extra_info);
                    Ok::<_, Refused>(())
                })?;
                pb::OneWayMessageResponse {}.to_bare()
            }
            pb::CheckQuota::TYPE => {
                let user = message.parse::<pb::CheckQuota>()?.user.unwrap_or_default();
                let objection = self.objection(&user, named).await;
                if let Some(reason) = &objection {
                    (self.metrics.refusals).note_failure("quota or tags", &named.lock(), reason);
                }
                quota::verdict(objection).to_bare()
            }
            pb::CheckWorkersAvailable::TYPE => {
                let (user, needs) = self.latest_needs(named);
                let available = self.has_workers(user.as_ref(), &needs).await;
                if !available {
                    let reason = "too few workers are available, so Spark keeps its next shuffle";
                    (self.metrics.refusals).note_failure("no workers", &named.lock(), reason);
                }
                pb::CheckWorkersAvailableResponse { available }.to_bare()
            }
            pb::HeartbeatFromApplication::TYPE => {
                let request: pb::HeartbeatFromApplication = message.parse()?;
                own(&request.app_id).await?;
                self.heartbeat_from_application(&request)?
            }
            pb::UnregisterShuffle::TYPE => {
                let request: pb::UnregisterShuffle = message.parse()?;
                own(&request.app_id).await?;
                self.set_live(&request.app_id, &[request.shuffle_id], false)?;
                pb::UnregisterShuffleResponse { status: SUCCESS }.to_bare()
            }
            pb::BatchUnregisterShuffles::TYPE => {
                let request: pb::BatchUnregisterShuffles = message.parse()?;
                own(&request.app_id).await?;
                self.set_live(&request.app_id, &request.shuffle_ids, false)?;
                let reply = pb::BatchUnregisterShuffleResponse {
                    status: SUCCESS,
                    shuffle_ids: request.shuffle_ids,
                };
                reply.to_bare()
            }
            pb::ReviseLostShuffles::TYPE => {
                let request: pb::ReviseLostShuffles = message.parse()?;
                own(&request.app_id).await?;
                self.set_live(&request.app_id, &request.lost_shuffles, true)?;
                let reply = pb::ReviseLostShufflesResponse {
                    success: true,
                    message: String::new(),
                };
                reply.to_bare()
            }
            pb::ApplicationLost::TYPE => {
                let pb::ApplicationLost { app_id, .. } = message.parse()?;
                own(&app_id).await?;
                self.apply(|cluster, now| cluster.applications.end(&app_id, now))?;
                info!("application {app_id} has ended");
                pb::ApplicationLostResponse { status: SUCCESS }.to_bare()
            }
            _ => return self.answer_worker(message),
        })
    }

    async fn admit(
        &self,
        app_id: &str,
        caller: &Caller,
        named: &Mutex<String>,
    ) -> Result<(), Rejection> {
        check_app_id(app_id)?;
        app_id.clone_into(&mut named.lock());
        let admit = |cluster: &mut Cluster, now| cluster.applications.admit(app_id, caller, now);
        Ok(self.contend(app_id, admit).await?)
    }

    /// Makes a change that another run may stand in the way of. The end of that run's connection
    /// can reach the master a moment after its successor.
    pub(super) async fn contend(
        &self,
        app_id: &str,
        change: impl Fn(&mut Cluster, Instant) -> Result<(), Refused>,
    ) -> Result<(), Refused> {
        let deadline = Instant::now() + HANG_UP_PATIENCE;
        loop {
            match self.apply(&change) {
                Err(Refused::Taken) if Instant::now() < deadline => {}
                Err(Refused::Taken) => {
                    warn!(
                        "refused a second run of application {app_id}, since the first may be alive"
                    );
                    return Err(Refused::Taken);
                }
                outcome => return outcome,
            }
            tokio::time::sleep(HANG_UP_PAUSE).await;
        }
    }

    /// Why the user should keep the next shuffle in Spark. A refusal of slots would come too late
    /// for that, and this is the only earlier request that names the user or takes a reason.
    async fn objection(&self, user: &pb::UserIdentifier, named: &Mutex<String>) -> Option<String> {
        let (_, needs) = self.latest_needs(named);
        let (excess, tags) = self.apply(|cluster, _| {
            let tags = cluster.dynamic.tags_for(user, &needs);
            (cluster.excess(user), tags)
        });
        if excess.is_some() || tags.is_empty() || self.has_workers(Some(user), &needs).await {
            return excess;
        }
        Some(format!("too few available workers have the tags {tags}"))
    }

    /// The user of the connection's application, if known, and what its latest shuffle needed.
    fn latest_needs(&self, named: &Mutex<String>) -> (Option<pb::UserIdentifier>, Needs) {
        let app_id = named.lock().clone();
        let cluster = self.cluster.lock();
        let application = cluster.applications.get(&app_id);
        let user = application.map(|one| one.user.clone());
        let needs = application.and_then(|one| one.needs.clone());
        (
            user.filter(|user| *user != pb::UserIdentifier::default()),
            needs.unwrap_or_default(),
        )
    }

    /// The first half of `RequestSlots`.
    pub(super) async fn register_shuffle(
        &self,
        caller: &Caller,
        named: &Mutex<String>,
        request: &pb::RequestSlots,
    ) -> Result<(), Rejection> {
        self.admit(&request.application_id, caller, named).await?;
        let key = ShuffleKey::new(&request.application_id, request.shuffle_id)?;
        check_width(&key, request)?;
        let (user, needs) = (
            request.user.clone().unwrap_or_default(),
            Needs::of(request)?,
        );
        if needs.store {
            let mask = request.available_storage_types;
            StorageType::check_served(mask, true)?;
            self.has_workers(None, &Needs::default()).await;
            StorageType::check_served(mask, self.cluster.lock().workers.any_has_store())?;
        }
        self.has_workers(Some(&user), &needs).await;
        self.contend(&key.app_id, |cluster, now| {
            // The id may have passed on during the wait for workers.
            cluster.applications.admit(&key.app_id, caller, now)?;
            cluster.applications.place(&key, caller, now)?;
            (cluster.applications).note_host(&key.app_id, &request.hostname);
            let application = cluster.applications.touch(&key.app_id, now)?;
            if application.needs.replace(needs.clone()).is_none() {
                (cluster.dynamic).warn_if_overruled(&key.app_id, &user, &needs);
            }
            cluster.introduce(&key.app_id, request.user.as_ref(), now)
        })
        .await?;
        Ok(())
    }

    /// The second half, once the first is committed.
    pub(super) async fn offer_slots(
        self: Arc<Self>,
        request: pb::RequestSlots,
        replies: &Arc<Pool>,
    ) -> Answer {
        let key = ShuffleKey::new(&request.application_id, request.shuffle_id)?;
        let reply = match Offer::bytes(&request) {
            ..QUICK_OFFER_BYTES => self.make_offer(&key, &request),
            bytes => {
                let (leader_state, lease) = (self.clone(), replies.account().reserve(bytes).await);
                let key = key.clone();
                let make = move || (leader_state.make_offer(&key, &request), lease);
                tokio::task::spawn_blocking(make).await?.0
            }
        };
        Ok(reply.unwrap_or_else(|status| {
            let reason = format!("too few workers are available for shuffle {key}");
            warn!("{reason}");
            (self.metrics.refusals).note_failure("no slots", &key.app_id, &reason);
            self.metrics.note_failed_offer(status);
            let reply = pb::RequestSlotsResponse {
                status: status.into(),
                ..Default::default()
            };
            reply.to_bare()
        }))
    }

    fn make_offer(
        &self,
        key: &ShuffleKey,
        request: &pb::RequestSlots,
    ) -> Result<Bare<'static>, Status> {
        let user = request.user.clone().unwrap_or_default();
        let needs = Needs::of(request).unwrap_or_default();
        let offer = {
            let cluster = &mut *self.cluster.lock();
            let (size, tags) = (
                cluster.partition_size,
                cluster.dynamic.tags_for(&user, &needs),
            );
            let is_fit = |id: &_, worker: &Worker| {
                cluster.dynamic.tags().matches(&tags, id)
                    && (worker.record.has_store || !needs.store)
            };
            let offer = Offer::make(request, &mut cluster.workers, is_fit, &self.config, size)?;
            (cluster.drivers).note_offer(key, request, offer.workers(), Instant::now());
            offer
        };
        Ok(offer.encode(request))
    }

    fn set_live(&self, app_id: &str, ids: &[i32], is_live: bool) -> Result<(), Rejection> {
        if ids.len() > MAX_SHUFFLES_NAMED {
            return Err(format!("a request may name {MAX_SHUFFLES_NAMED} shuffles").into());
        }
        self.apply(|Cluster { applications, .. }, now| {
            ids.iter().try_for_each(|&id| {
                let key = ShuffleKey::new(app_id, id)?;
                Ok(match is_live {
                    true => applications.register(&key, now),
                    false => applications.unregister(&key, now),
                }?)
            })
        })
    }

    fn heartbeat_from_application(&self, request: &pb::HeartbeatFromApplication) -> Answer {
        self.metrics.note_heartbeat(request);
        self.apply(|cluster, now| {
            if request.total_written > 0 && request.file_count > 0 {
                let size = (request.total_written / request.file_count) as u64;
                let size = size.clamp(*PARTITION_SIZES.start(), *PARTITION_SIZES.end());
                cluster.partition_size = cluster.partition_size / 8 * 7 + size / 8;
            }
            cluster.review_quotas(now);
            let application = cluster.applications.touch(&request.app_id, now)?;
            application.heard_at = Some(epoch_millis());
            cluster.drivers.note_heartbeat(request, now);
            if !request.should_response {
                return Ok(pb::OneWayMessageResponse {}.to_bare());
            }
            let registered_shuffles = application.shuffle_ids();
            let interruption = application.interruption.clone();
            let workers = &cluster.workers;
            let list = |wanted: &[Standing]| {
                let found = workers.with_standing(|standing| wanted.contains(&standing));
                Vec::from_iter(found.map(|(id, _)| id.to_info()))
            };
            // Flink gives up the files of an unknown worker, so a durable one gets time to return.
            let (mut excluded_workers, mut unknown_workers) =
                (list(&[Standing::Excluded]), Vec::new());
            for info in &request.workers_to_check {
                match info.worker().ok().filter(|id| workers.is_gone(id)) {
                    Some(id) if cluster.names.awaits(&id, self.config.worker_timeout, now) => {
                        excluded_workers.push(info.clone())
                    }
                    Some(_) => unknown_workers.push(info.clone()),
                    None => {}
                }
            }
            let reply = pb::HeartbeatFromApplicationResponse {
                status: SUCCESS,
                excluded_workers,
                unknown_workers,
                shutting_workers: list(&[
                    Standing::Stopping,
                    Standing::Decommissioning,
                    Standing::Idle,
                ]),
                registered_shuffles,
                check_quota_response: Some(quota::verdict(interruption)),
            };
            Ok(reply.to_bare())
        })
    }

    /// Just after a start without state, workers are on their way, and a "no" would fail a job.
    async fn has_workers(&self, user: Option<&pb::UserIdentifier>, needs: &Needs) -> bool {
        loop {
            let arrival = self.worker_arrived.notified();
            let is_available = |standing| standing == Standing::Available;
            let has = |cluster: &Cluster| {
                let tags = user.map(|user| cluster.dynamic.tags_for(user, needs));
                let tags = tags.unwrap_or_default();
                let mut found = (cluster.workers.with_standing(is_available))
                    .filter(|(_, worker)| worker.record.has_store || !needs.store)
                    .filter(|(id, _)| cluster.dynamic.tags().matches(&tags, id));
                found.nth(usize::from(needs.replicas)).is_some()
            };
            if has(&self.cluster.lock()) {
                return true;
            }
            let waited = tokio::time::timeout_at(self.workers_expected_by, arrival);
            if Instant::now() >= self.workers_expected_by || waited.await.is_err() {
                return false;
            }
        }
    }
}

fn check_width(key: &ShuffleKey, request: &pb::RequestSlots) -> Result<(), String> {
    let count = request.partition_ids.len();
    let limit = match request.packed {
        true => MAX_PARTITIONS,
        false => MAX_PLAIN_PARTITIONS,
    };
    if count <= limit {
        return Ok(());
    }
    let problem = format!(
        "shuffle {key} has {count} partitions, and the limit is {limit}: use fewer, or have Spark \
         keep such shuffles with spark.celeborn.client.spark.shuffle.fallback.numPartitionsThreshold"
    );
    warn!("{problem}");
    Err(problem)
}

impl Cluster {
    fn introduce(
        &mut self,
        app_id: &str,
        user: Option<&pb::UserIdentifier>,
        now: Instant,
    ) -> Result<(), Refused> {
        self.applications.touch(app_id, now)?;
        user.inspect(|user| self.applications.set_user(app_id, user));
        Ok(())
    }
}
