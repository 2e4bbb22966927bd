//! All that the leader knows of workers and applications, a page at a time, so that a large cluster
//! fits in messages between masters and no reader holds the lock for long.

use std::ops::Bound::{Excluded, Unbounded};

use prost::Message;

use super::tenure::Tenure;
use crate::protocol::{DecodeError, WorkerId, pb};

/// A page ends with the entry that passes this.
const PAGE_BYTES: usize = 1 << 20;

impl Tenure {
    pub(super) fn list_workers(
        &self,
        asked: pb::ListWorkers,
    ) -> Result<pb::WorkerList, DecodeError> {
        let start = match asked.after.as_str() {
            "" => Unbounded,
            id => Excluded(id.parse::<WorkerId>()?),
        };
        let cluster = self.cluster.lock();
        let rest = cluster.workers.all.range((start, Unbounded));
        let workers = page(rest.map(|(id, one)| pb::WorkerDetails {
            id: Some(id.to_info()),
            standing: one.standing().name().to_owned(),
            rack: one.record.rack.clone(),
            internal_port: one.record.internal_port,
            disks: one.record.disks.clone(),
            consumption: one.usage.consumption(),
            status: Some(pb::WorkerStatus {
                state: one.record.state,
                state_start_time: one.state_since,
            }),
            heard_at: one.heard_at,
            gone_at: one.gone_at,
            interruption_at: one.record.interruption_at,
            event: one.pending_event().into(),
            event_at: one.record.event_at,
        }));
        Ok(pb::WorkerList { workers })
    }

    pub(super) fn list_applications(&self, asked: pb::ListApplications) -> pb::ApplicationList {
        let cluster = self.cluster.lock();
        let rest = cluster.applications.live_after(&asked.after);
        let applications = page(rest.map(|(id, one)| pb::ApplicationDetails {
            id: id.clone(),
            user: Some(one.user.clone()),
            registration: one.registration.clone(),
            heard_at: one.heard_at,
        }));
        pb::ApplicationList { applications }
    }
}

fn page<T: Message>(entries: impl Iterator<Item = T>) -> Vec<T> {
    let mut bytes = 0;
    let fits = |entry: &T| {
        let had_room = bytes < PAGE_BYTES;
        bytes += entry.encoded_len();
        had_room
    };
    entries.take_while(fits).collect()
}
