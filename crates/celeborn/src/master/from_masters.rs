//! What a master asks of the leader, which may be itself, for a new application or an operator.

use std::collections::BTreeMap;

use croupier_auth::Secret;
use croupier_base::host::epoch_millis;
use tokio::time::Instant;

use super::from_workers::ids;
use super::leader_state::{Cluster, LeaderState};
use crate::protocol::{Bare, DecodeError, ShuffleKey, Typed, WorkerId, check_app_id, pb};
use crate::rpc::Answer;
use crate::security::Received;

impl LeaderState {
    pub(super) async fn answer_master(&self, message: Received<'_>) -> Answer {
        Ok(match message.kind()? {
            pb::RegisterApplicationRequest::TYPE => {
                let pb::RegisterApplicationRequest { id, secret } = message.parse()?;
                check_app_id(&id)?;
                let secret = Secret::from(secret);
                self.contend(&id, |cluster, now| {
                    cluster.applications.set_secret(&id, secret.clone(), now)
                })
                .await?;
                pb::RegisterApplicationResponse { status: true }.to_bare()
            }
            pb::EndApplication::TYPE => {
                let pb::EndApplication { app_id } = message.parse()?;
                let reply = self.apply(|Cluster { applications, .. }, now| {
                    let live = applications.get(&app_id).filter(|one| !one.has_ended);
                    let may_return = live.map(|one| !one.has_hung_up);
                    pb::EndApplicationResponse {
                        was_running: may_return.is_some() && applications.end(&app_id, now).is_ok(),
                        may_return: may_return.unwrap_or(false),
                    }
                });
                reply.to_bare()
            }
            pb::DynamicConfigRequest::TYPE | pb::ChangeSettings::TYPE | pb::ChangeTag::TYPE => {
                return self.answer_dynamic(&message);
            }
            pb::CensusRequest::TYPE => self.census().to_bare(),
            pb::OverviewRequest::TYPE => self.overview().to_bare(),
            pb::ListWorkers::TYPE => self.list_workers(message.parse()?)?.to_bare(),
            pb::ListApplications::TYPE => self.list_applications(message.parse()?).to_bare(),
            pb::ListExclusions::TYPE => worker_ids(&self.cluster.lock().workers.exclusions),
            pb::ExcludeWorkers::TYPE => {
                let request: pb::ExcludeWorkers = message.parse()?;
                let (add, remove) = (ids(&request.add)?, ids(&request.remove)?);
                self.apply(|Cluster { workers, .. }, _| {
                    let outcome = workers.exclude(&add, &remove);
                    let named = add.iter().chain(&remove);
                    outcome.map(|()| worker_ids(named.filter(|id| !workers.has(id))))
                })?
            }
            pb::ForgetWorkers::TYPE => {
                let mut ids = ids(&message.parse::<pb::ForgetWorkers>()?.workers)?;
                self.apply(|cluster, _| ids.retain(|id| !cluster.workers.forget(id)));
                worker_ids(&ids)
            }
            pb::OrderWorkers::TYPE => {
                let request: pb::OrderWorkers = message.parse()?;
                worker_ids(&self.order(ids(&request.workers)?, request.event()))
            }
            pb::SetInterruptions::TYPE => {
                let times = message.parse::<pb::SetInterruptions>()?.times.into_iter();
                let times = times.map(|(id, time)| Ok((id.parse()?, time)));
                let times = times.collect::<Result<BTreeMap<_, _>, DecodeError>>()?;
                self.apply(|Cluster { workers, .. }, _| {
                    workers.set_interruptions(&times);
                    worker_ids(times.keys().filter(|id| !workers.has(id)))
                })
            }
            pb::ChangeShuffles::TYPE => self.change_shuffles(message.parse()?)?,
            _ => return self.answer_worker(&message),
        })
    }

    fn change_shuffles(&self, request: pb::ChangeShuffles) -> Answer {
        let keys = (request.shuffle_ids.iter()).map(|&id| ShuffleKey::new(&request.app_id, id));
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        self.apply(|Cluster { applications, .. }, now| {
            let mut unchanged = Vec::new();
            for key in keys {
                if !applications.set_live(&key, request.are_live, now)? {
                    unchanged.push(key.shuffle_id);
                }
            }
            Ok(pb::ChangeShufflesResponse { unchanged }.to_bare())
        })
    }

    pub(super) fn overview(&self) -> pb::Overview {
        let quotas = self.apply(|cluster, _| cluster.quotas()).rows();
        let cluster = self.cluster.lock();
        let applications = (cluster.applications.live()).map(|(id, one)| pb::ApplicationOverview {
            id: id.clone(),
            shuffle_ids: one.shuffle_ids(),
            user: Some(one.user.clone()),
            usage: None,
            interruption: one.interruption.clone().unwrap_or_default(),
        });
        let tags_of = cluster.dynamic.tags().by_worker();
        let workers = cluster.workers.all.iter().map(|(id, one)| {
            let total = |figure: fn(&pb::DiskInfo) -> i64| {
                let figures = one
                    .record
                    .disks
                    .iter()
                    .map(|disk| figure(disk).max(0) as u64);
                figures.fold(0, u64::saturating_add)
            };
            pb::WorkerOverview {
                id: id.to_string(),
                standing: one.standing().name().to_owned(),
                rack: one.record.rack.clone(),
                tags: tags_of(id).into_iter().map(String::from).collect(),
                disks: one.record.disks.len() as u32,
                free_bytes: total(|disk| disk.usable_space),
                used_slots: total(|disk| disk.used_slots),
                seconds_since_heartbeat: (one.heard_at)
                    .map(|at| (epoch_millis() - at).max(0) as u64 / 1000),
                is_excluded_manually: cluster.workers.exclusions.contains(id),
                event: one.pending_event().into(),
                stored_bytes: one.usage.stored()[0],
                total_bytes: total(|disk| disk.total_space),
            }
        });
        let mut overview = pb::Overview {
            refusals: pb::RecentFailures::of(&self.metrics.refusals),
            applications: applications.collect(),
            workers: workers.collect(),
            quotas,
            ..Default::default()
        };
        let workers = &cluster.workers;
        let present = workers.with_standing(|standing| !standing.is_gone());
        let (shares, interval) = (
            present.map(|(_, one)| &one.usage),
            workers.report_interval(),
        );
        (workers.usage).describe(&mut overview, shares, interval, Instant::now());
        overview
    }
}

fn worker_ids<'a>(ids: impl IntoIterator<Item = &'a WorkerId>) -> Bare<'static> {
    let workers = ids.into_iter().map(WorkerId::to_info).collect();
    pb::WorkerIds { workers }.to_bare()
}
