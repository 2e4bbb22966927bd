//! What `changeWorkers` does. A name that fits no worker refuses the whole call.

use std::collections::BTreeSet;

use croupier_celeborn::master::{Master, Standing};
use croupier_celeborn::protocol::pb::WorkerEvent;
use croupier_celeborn::protocol::{WorkerId, unbracketed};
use croupier_raft::CallError;

use super::protocol::change_workers_request::Change;

/// Returns the workers that the names stand for.
pub async fn make(
    master: &Master,
    change: Change,
    names: &[String],
) -> Result<Vec<WorkerId>, CallError> {
    let (candidates, kind) = candidates(master, change).await?;
    let mut ids = BTreeSet::new();
    for name in names {
        let is_named = |id: &&WorkerId| id.host == unbracketed(name) || id.to_string() == *name;
        let mut found = Vec::from_iter(candidates.iter().filter(is_named).cloned());
        if change == Change::Exclude {
            // So that a worker can be kept out before it starts.
            found.extend(name.parse::<WorkerId>());
        }
        if found.is_empty() {
            return Err(CallError::Refused(format!("{name:?} names no {kind}")));
        }
        ids.extend(found);
    }
    let ids = Vec::from_iter(ids);
    match change {
        Change::Drain => {
            master
                .order_workers(&ids, WorkerEvent::DecommissionThenIdle)
                .await
        }
        Change::Recommission => master.order_workers(&ids, WorkerEvent::Recommission).await,
        Change::Exclude => master.exclude_workers(&ids, &[]).await,
        Change::Include => master.exclude_workers(&[], &ids).await,
        Change::Forget => master.forget_workers(&ids).await,
        Change::None => Ok(Vec::new()),
    }?;
    Ok(ids)
}

/// The workers that can be changed so, and what they have in common.
async fn candidates(
    master: &Master,
    change: Change,
) -> Result<(Vec<WorkerId>, &'static str), CallError> {
    let (have_gone, kind) = match change {
        Change::None => return Err(CallError::Refused("no change is named".to_owned())),
        Change::Include => {
            return Ok((
                master.exclusions().await?,
                "worker that was excluded by hand",
            ));
        }
        Change::Exclude => (None, "worker"),
        Change::Forget => (Some(true), "lost or decommissioned worker"),
        Change::Drain | Change::Recommission => (Some(false), "worker that is in the cluster"),
    };
    let gone = [Standing::Lost, Standing::Decommissioned].map(Standing::name);
    let mut workers = master.overview().await?.workers;
    workers.retain(|one| have_gone.is_none_or(|wanted| wanted == gone.contains(&&*one.standing)));
    Ok((
        workers.iter().flat_map(|one| one.id.parse()).collect(),
        kind,
    ))
}
