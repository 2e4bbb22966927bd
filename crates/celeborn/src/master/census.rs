//! Whether the cluster can take work, as any of its masters can tell without waiting.

use std::time::Duration;

use tokio::time::sleep;

use super::leader_state::LeaderState;
use super::{Master, Standing};
use crate::protocol::pb;

const CENSUS_INTERVAL: Duration = Duration::from_secs(2);

impl Master {
    /// How many workers there are. A follower gives the leader's last word, if it has any.
    pub fn census(&self) -> Option<pb::Census> {
        match self.0.leader_state() {
            Some(leader_state) => Some(leader_state.census()),
            None => *self.0.leader_s_census.lock(),
        }
    }

    /// Keeps a follower's [`census`](Self::census) current.
    pub async fn keep_census(self) {
        loop {
            let census = match self.0.leader_state() {
                Some(_) => None,
                None => self.0.ask_leader(&pb::CensusRequest {}).await.ok(),
            };
            *self.0.leader_s_census.lock() = census;
            sleep(CENSUS_INTERVAL).await;
        }
    }
}

impl LeaderState {
    pub(super) fn census(&self) -> pb::Census {
        let mut census = pb::Census::default();
        for worker in self.cluster.lock().workers.all.values() {
            match worker.standing() {
                Standing::Available => census.available += 1,
                Standing::Excluded => census.excluded += 1,
                Standing::Lost => census.lost += 1,
                Standing::Decommissioned => {}
                _ => census.leaving += 1,
            }
        }
        census
    }
}
