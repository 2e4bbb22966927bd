//! The applications and users that weigh most.

use std::cmp::Reverse;

use serde::Serialize;

use super::{Application, Usage, User};

/// How many lead in traffic, and how many in waiting time.
const LEADERS: usize = 10;
/// How many are listed by what they store.
const LARGEST: usize = 50;

#[derive(Serialize)]
pub struct Ranking {
    /// All that have not ended.
    count: usize,
    ended: usize,
    by_stored: Vec<Application>,
    by_bytes: Vec<Application>,
    by_wait: Vec<Application>,
}

#[derive(Serialize)]
pub struct UserRanking {
    count: usize,
    by_stored: Vec<User>,
}

impl Usage {
    pub fn rank_applications(&self) -> Ranking {
        let ended = self.applications.iter().filter(|one| one.has_ended).count();
        let stored = |one: &Application| (one.account.stored_bytes, !one.has_ended);
        let [by_bytes, by_wait] = self.busiest();
        Ranking {
            count: self.applications.len() - ended,
            ended,
            by_stored: self.leaders(LARGEST, stored),
            by_bytes,
            by_wait,
        }
    }

    pub fn rank_users(&self) -> UserRanking {
        let mut all = Vec::from_iter(&self.users);
        all.sort_unstable_by_key(|one| (Reverse(one.account.stored_bytes), one.account.name()));
        UserRanking {
            count: all.len(),
            by_stored: all.into_iter().take(LARGEST).cloned().collect(),
        }
    }

    /// The leaders in traffic, and those in waiting time. Among equals, the past decides.
    pub(super) fn busiest(&self) -> [Vec<Application>; 2] {
        let bytes = |Application { account, total, .. }: &Application| {
            let recent = (account.recent.sent_bytes).saturating_add(account.recent.received_bytes);
            (recent, total.sent + total.received)
        };
        let wait = |Application { account, total, .. }: &Application| {
            let seconds = account.recent.disk_wait_seconds + account.recent.network_wait_seconds;
            (
                (seconds * 1e9) as u128,
                total.disk_wait + total.network_wait,
            )
        };
        [self.leaders(LEADERS, bytes), self.leaders(LEADERS, wait)]
    }

    fn leaders<W: Ord>(
        &self,
        count: usize,
        weight: impl Fn(&Application) -> W,
    ) -> Vec<Application> {
        let mut all = Vec::from_iter(&self.applications);
        all.sort_unstable_by_key(|one| (Reverse(weight(one)), &one.id));
        all.into_iter().take(count).cloned().collect()
    }
}
