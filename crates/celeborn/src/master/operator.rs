//! What an operator asks of a master. A follower has the leader answer, and a change is in the log
//! when its call returns.

use croupier_raft::CallError;

use super::Master;
use super::from_workers::ids;
use crate::protocol::{DecodeError, ShuffleKey, Typed, WorkerId, pb};

impl Master {
    /// All that is known of each worker, by id, with those that have gone in the last half hour.
    /// What each holds of each user can be many times the rest, so it has to be asked for.
    pub async fn workers(
        &self,
        wants_consumption: bool,
    ) -> Result<Vec<pb::WorkerDetails>, CallError> {
        let (mut all, mut request) = (Vec::new(), pb::ListWorkers::default());
        request.wants_consumption = wants_consumption;
        loop {
            let pb::WorkerList { workers } = self.0.ask_leader(&request).await?;
            let Some(last) = workers.last().and_then(|one| one.id.as_ref()) else {
                return Ok(all);
            };
            request.after = last.worker().map_err(refusal)?.to_string();
            all.extend(workers);
        }
    }

    /// All that is known of each application that has not ended, by id.
    pub async fn applications(&self) -> Result<Vec<pb::ApplicationDetails>, CallError> {
        let (mut all, mut request) = (Vec::new(), pb::ListApplications::default());
        loop {
            let pb::ApplicationList { applications } = self.0.ask_leader(&request).await?;
            let Some(last) = applications.last() else {
                return Ok(all);
            };
            request.after = last.id.clone();
            all.extend(applications);
        }
    }

    /// The shuffles whose data is kept, in order.
    pub async fn shuffles(&self) -> Result<Vec<ShuffleKey>, CallError> {
        let applications = self.overview().await?.applications.into_iter();
        let keys = applications.flat_map(|one| {
            (one.shuffle_ids.into_iter()).map(move |shuffle_id| ShuffleKey {
                app_id: one.id.clone(),
                shuffle_id,
            })
        });
        Ok(keys.collect())
    }

    /// The workers that an operator has excluded, whether or not they are in the cluster.
    pub async fn exclusions(&self) -> Result<Vec<WorkerId>, CallError> {
        self.ask_for_ids(&pb::ListExclusions {}).await
    }

    /// Gives no more slots to the first workers, and gives them to the second again. That holds for
    /// a worker that is not in the cluster too; such workers are returned.
    pub async fn exclude_workers(
        &self,
        add: &[WorkerId],
        remove: &[WorkerId],
    ) -> Result<Vec<WorkerId>, CallError> {
        let (add, remove) = (infos(add), infos(remove));
        self.ask_for_ids(&pb::ExcludeWorkers { add, remove }).await
    }

    /// Takes lost and decommissioned workers off the list. Returns those that were neither.
    pub async fn forget_workers(&self, workers: &[WorkerId]) -> Result<Vec<WorkerId>, CallError> {
        let workers = infos(workers);
        self.ask_for_ids(&pb::ForgetWorkers { workers }).await
    }

    /// Gives workers an order with their next heartbeats; `None` takes back one that has not reached
    /// them. Returns those that are not in the cluster.
    pub async fn order_workers(
        &self,
        workers: &[WorkerId],
        event: pb::WorkerEvent,
    ) -> Result<Vec<WorkerId>, CallError> {
        let (workers, event) = (infos(workers), event.into());
        self.ask_for_ids(&pb::OrderWorkers { workers, event }).await
    }

    /// Replaces the notices of when workers' machines will go, in milliseconds since 1970. Returns
    /// the workers that are not in the cluster.
    pub async fn set_interruptions(
        &self,
        times: &[(WorkerId, i64)],
    ) -> Result<Vec<WorkerId>, CallError> {
        let times = times.iter().map(|(id, at)| (id.to_string(), *at)).collect();
        self.ask_for_ids(&pb::SetInterruptions { times }).await
    }

    /// Has workers delete these shuffles. Returns those that were not registered.
    pub async fn unregister_shuffles(
        &self,
        app_id: &str,
        ids: &[i32],
    ) -> Result<Vec<i32>, CallError> {
        self.change_shuffles(app_id, ids, false).await
    }

    /// Registers shuffles again, which saves what workers have not deleted yet. Returns those that
    /// were registered already.
    pub async fn revise_shuffles(&self, app_id: &str, ids: &[i32]) -> Result<Vec<i32>, CallError> {
        self.change_shuffles(app_id, ids, true).await
    }

    async fn change_shuffles(
        &self,
        app_id: &str,
        ids: &[i32],
        are_live: bool,
    ) -> Result<Vec<i32>, CallError> {
        let request = pb::ChangeShuffles {
            app_id: app_id.to_owned(),
            shuffle_ids: ids.to_vec(),
            are_live,
        };
        let reply: pb::ChangeShufflesResponse = self.0.ask_leader(&request).await?;
        Ok(reply.unchanged)
    }

    async fn ask_for_ids(&self, request: &impl Typed) -> Result<Vec<WorkerId>, CallError> {
        let pb::WorkerIds { workers } = self.0.ask_leader(request).await?;
        ids(&workers).map_err(refusal)
    }
}

fn infos(workers: &[WorkerId]) -> Vec<pb::WorkerInfo> {
    workers.iter().map(WorkerId::to_info).collect()
}

fn refusal(error: DecodeError) -> CallError {
    CallError::Refused(error.to_string())
}
