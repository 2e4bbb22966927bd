//! All that the leader knows of workers and applications, a page at a time, so that a large cluster
//! fits in messages between masters and no reader holds the lock for long.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use prost::Message;

use super::leader_state::LeaderState;
use crate::protocol::{DecodeError, WorkerId, pb};

/// A page ends with the entry that passes this.
const PAGE_BYTES: usize = 1 << 20;
/// Of all workers together, which get equal parts. It holds for users, and again for applications.
const MAX_CONSUMERS: usize = 100_000;

impl LeaderState {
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
        let room = MAX_CONSUMERS / cluster.workers.all.len().max(1);
        let workers = page(rest.map(|(id, one)| pb::WorkerDetails {
            id: Some(id.to_info()),
            standing: one.standing().name().to_owned(),
            rack: one.record.rack.clone(),
            internal_port: one.record.internal_port,
            disks: one.record.disks.clone(),
            consumption: match asked.wants_consumption {
                true => largest(one.usage.consumption(), room),
                false => BTreeMap::new(),
            },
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

/// Keeps so many users, and so many of their applications.
fn largest(
    users: BTreeMap<String, pb::ResourceConsumption>,
    mut room: usize,
) -> BTreeMap<String, pb::ResourceConsumption> {
    let mut users = top(users, room, |user| user.disk_bytes_written);
    for (_, user) in &mut users {
        let all = std::mem::take(&mut user.applications);
        user.applications
            .extend(top(all, room, |one| one.disk_bytes_written));
        room -= user.applications.len();
    }
    users.into_iter().collect()
}

fn top<T>(all: BTreeMap<String, T>, count: usize, bytes: fn(&T) -> i64) -> Vec<(String, T)> {
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|(_, one)| Reverse(bytes(one)));
    all.truncate(count);
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user(total: i64, applications: &[i64]) -> (String, pb::ResourceConsumption) {
        let application = |&bytes: &i64| {
            let held = pb::ApplicationConsumption {
                disk_bytes_written: bytes,
                disk_file_count: 1,
                hdfs_bytes_written: 0,
            };
            (bytes.to_string(), held)
        };
        let held = pb::ResourceConsumption {
            disk_bytes_written: total,
            applications: applications.iter().map(application).collect(),
            ..Default::default()
        };
        (total.to_string(), held)
    }

    #[test]
    fn without_room_for_all_the_largest_are_listed_and_totals_stay() {
        let all = BTreeMap::from([user(1, &[1]), user(5, &[2, 3]), user(9, &[9])]);
        assert_eq!(largest(all.clone(), 4), all);
        assert_eq!(largest(all, 2), [user(5, &[3]), user(9, &[9])].into());
    }
}
