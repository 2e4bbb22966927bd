//! What a master asks of the leader, which may be itself, for a new application or an operator.

use croupier_auth::Secret;

use super::tenure::{Cluster, Tenure};
use crate::protocol::{Bare, Typed, check_app_id, pb};
use crate::rpc::Answer;
use crate::security::Caller;

impl Tenure {
    pub(super) async fn answer_master(&self, message: Bare<'_>) -> Answer {
        Ok(match message.kind {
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
                let was_running = self.apply(|Cluster { applications, .. }, now| {
                    let is_live = applications.live().any(|(id, _)| *id == app_id);
                    is_live && applications.end(&app_id, now).is_ok()
                });
                pb::EndApplicationResponse { was_running }.to_bare()
            }
            pb::OverviewRequest::TYPE => self.overview().to_bare(),
            _ => return self.answer_worker(&Caller::unrestricted(), &message),
        })
    }

    pub(super) fn overview(&self) -> pb::Overview {
        let cluster = self.cluster.lock();
        let applications = (cluster.applications.live()).map(|(id, one)| pb::ApplicationOverview {
            id: id.clone(),
            shuffle_ids: one.shuffle_ids(),
        });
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
                disks: one.record.disks.len() as u32,
                free_bytes: total(|disk| disk.usable_space),
                used_slots: total(|disk| disk.used_slots),
                seconds_since_heartbeat: one.last_seen.elapsed().as_secs(),
                stored_bytes: (one.usage.values())
                    .map(|held| held.disk_bytes_written.max(0) as u64)
                    .fold(0, u64::saturating_add),
            }
        });
        pb::Overview {
            applications: applications.collect(),
            workers: workers.collect(),
        }
    }
}
