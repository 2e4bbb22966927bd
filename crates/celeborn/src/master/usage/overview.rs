//! The table as operators see it.

use std::collections::BTreeMap;
use std::time::Duration;

use croupier_base::activity::{Activity, SAMPLE_INTERVAL};
use tokio::time::Instant;

use super::{Amount, Share, Usage, share, traffic};
use crate::protocol::pb;

impl Usage {
    /// Adds usage to an overview that lists the live applications. `shares` are those of the
    /// workers that are not lost, each of which reports a change within `report_interval`.
    pub fn describe<'a>(
        &self,
        overview: &mut pb::Overview,
        shares: impl Iterator<Item = &'a Share>,
        report_interval: Duration,
        now: Instant,
    ) {
        let window_start = self.timeline.window_start(now);
        let (mut users, mut applications) = (Vec::new(), BTreeMap::new());
        for (key, user) in &self.users {
            let (name, mut recent) = (pb::UserIdentifier::from_key(key), pb::Traffic::default());
            for (id, one) in &user.applications {
                let own = one.recent.since(window_start);
                if share::is_held(&one.stored) || own != pb::Traffic::default() {
                    recent = traffic::sum([recent, own]);
                    // An id can have passed from one user to another.
                    let (_, sum) = (applications.entry(id))
                        .or_insert_with(|| (name.clone(), pb::Usage::default()));
                    *sum = add(*sum, usage(one.stored.get(), own));
                }
            }
            if share::is_held(&user.stored) || recent != pb::Traffic::default() {
                users.push(pb::UserOverview {
                    user: Some(name),
                    usage: Some(usage(user.stored(), recent)),
                });
            }
        }

        for live in &mut overview.applications {
            if let Some((user, usage)) = applications.remove(&live.id) {
                live.usage = Some(usage);
                // A driver names its user when it starts, which this master may have missed.
                live.user =
                    (live.user.take().filter(|known| !known.name.is_empty())).or(Some(user));
            }
        }
        let ended = applications.into_iter();
        let ended = ended.map(|(id, (user, usage))| pb::ApplicationOverview {
            id: id.clone(),
            user: Some(user),
            usage: Some(usage),
            ..Default::default()
        });
        overview.ended_applications = ended.collect();

        let (samples, ago) = self.timeline.samples(report_interval, now);
        let stored = users.iter().filter_map(|user| user.usage);
        let mut cluster = pb::ClusterUsage {
            total: Some(pb::Usage {
                recent: Some(self.timeline.total(now)),
                ..stored.fold(pb::Usage::default(), add)
            }),
            users,
            samples,
            sample_millis: SAMPLE_INTERVAL.as_millis() as u64,
            last_sample_ended_millis_ago: ago.as_millis() as u64,
            ..Default::default()
        };
        for share in shares {
            cluster.unheard_workers += u32::from(share.stored.is_none());
            cluster.workers_without_traffic += u32::from(share.lacks_traffic);
        }
        overview.usage = Some(cluster);
    }
}

impl pb::RecentFailures {
    /// Of each cause that has had any.
    pub fn of(activity: &Activity) -> Vec<Self> {
        let all = activity
            .failures()
            .into_iter()
            .map(|(cause, failures)| Self {
                cause: cause.to_owned(),
                count: failures.recent(),
                last_seconds_ago: failures.last_at.elapsed().as_secs(),
                last_application: failures.last_application,
                last_message: failures.last_message,
            });
        all.filter(|failures| failures.count > 0).collect()
    }
}

fn usage([stored_bytes, files, _]: Amount, recent: pb::Traffic) -> pb::Usage {
    pb::Usage {
        stored_bytes,
        files,
        recent: Some(recent),
    }
}

fn add(left: pb::Usage, right: pb::Usage) -> pb::Usage {
    pb::Usage {
        stored_bytes: left.stored_bytes.saturating_add(right.stored_bytes),
        files: left.files.saturating_add(right.files),
        recent: Some(traffic::sum(left.recent.into_iter().chain(right.recent))),
    }
}
