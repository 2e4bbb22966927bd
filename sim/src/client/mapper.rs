//! An attempt of a map task: it pushes its batches, and asks the driver for new slots as needed.

use std::sync::Arc;
use std::time::Duration;

use croupier_celeborn::client::Connection;
use croupier_celeborn::protocol::{Location, Place, Status, WorkerId};
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;
use tracing::debug;

use super::JobError;
use super::connections::{CallError, Connections};
use super::rows::Partition;
use super::slots::REPLICA_PATIENCE;

/// Failures of one batch. A split does not count.
const PUSH_TRIES: usize = 5;
/// A stock client has no such limit, but a worker that splits for ever has to fail the job.
const MOST_SPLITS: usize = 50;

/// A request for a later epoch than that of `old`.
pub struct Revive {
    pub old: Location,
    /// The worker that a failure points to. `None` after a split.
    pub culprit: Option<Arc<WorkerId>>,
    pub reply: oneshot::Sender<Location>,
}

pub struct Mapper {
    pub key: String,
    pub map: i32,
    pub attempt: i32,
    /// Each partition, and its latest primary as far as this task knows.
    pub partitions: Vec<(Partition, Location)>,
    pub longest_pause: Duration,
    pub connections: Arc<Connections>,
    /// Closed once the driver is dead or the stage is over.
    pub driver: mpsc::Sender<Revive>,
}

enum Answer {
    Stored,
    SoftSplit,
    HardSplit,
    MapEnded,
    Failed(Option<Arc<WorkerId>>),
}

impl Mapper {
    pub async fn run(mut self) -> Result<(), JobError> {
        for (partition, mut primary) in std::mem::take(&mut self.partitions) {
            for id in partition.batches(self.map, self.attempt) {
                sleep(self.longest_pause.mul_f64(fastrand::f64())).await;
                self.deliver(&partition.batch(id), &mut primary).await?;
            }
        }
        Ok(())
    }

    async fn deliver(&self, batch: &[u8], primary: &mut Location) -> Result<(), JobError> {
        let (mut failures, mut splits) = (0, 0);
        while failures < PUSH_TRIES && splits < MOST_SPLITS {
            match self.push(batch, primary).await {
                Answer::Stored => return Ok(()),
                Answer::SoftSplit => {
                    // The batch is stored, so the task goes on even if there is no new slot.
                    let _ = self.revive(primary, None).await;
                    return Ok(());
                }
                Answer::MapEnded => break,
                Answer::HardSplit => {
                    splits += 1;
                    self.revive(primary, None).await?;
                }
                Answer::Failed(culprit) => {
                    failures += 1;
                    self.revive(primary, culprit).await?;
                }
            }
        }
        Err(JobError::Push)
    }

    async fn push(&self, batch: &[u8], primary: &Location) -> Answer {
        let (worker, id) = (&primary.place.worker, &primary.unique_id());
        let push = |to: Arc<Connection>| async move { to.push(&self.key, id, batch).await };
        let address = (&*worker.host, worker.push_port);
        let reply = match self
            .connections
            .call(address, 2 * REPLICA_PATIENCE, push)
            .await
        {
            Ok(reply) => reply,
            Err(error) => {
                debug!("a push to {id} of {} on {}: {error}", self.key, worker.host);
                return Answer::Failed(culprit(&error, primary).map(|it| it.worker.clone()));
            }
        };
        match reply
            .first()
            .and_then(|&status| Status::from_wire(status.into()))
        {
            Some(Status::SoftSplit) => Answer::SoftSplit,
            Some(Status::HardSplit) => Answer::HardSplit,
            Some(Status::MapEnded) => Answer::MapEnded,
            _ => Answer::Stored,
        }
    }

    async fn revive(
        &self,
        primary: &mut Location,
        culprit: Option<Arc<WorkerId>>,
    ) -> Result<(), JobError> {
        let ((reply, revived), old) = (oneshot::channel(), primary.clone());
        let revive = Revive {
            old,
            culprit,
            reply,
        };
        self.driver.send(revive).await.map_err(|_| JobError::Push)?;
        *primary = revived.await.map_err(|_| JobError::Push)?;
        Ok(())
    }
}

/// Stock clients go by the start of an error's text.
fn culprit<'a>(error: &CallError, primary: &'a Location) -> Option<&'a Place> {
    const OF_REPLICA: [Status; 4] = [
        Status::WriteFailReplica,
        Status::CreateConnectionFailReplica,
        Status::ConnectionExceptionReplica,
        Status::TimeoutReplica,
    ];
    let CallError::Refused(text) = error else {
        return Some(&primary.place);
    };
    let says = |status: &Status| text.starts_with(status.name());
    match OF_REPLICA.iter().any(says) {
        true => primary.peer.as_ref(),
        false => says(&Status::WriteFailPrimary).then_some(&primary.place),
    }
}
