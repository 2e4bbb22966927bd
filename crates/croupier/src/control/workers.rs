//! `croupier workers`: lists a master's workers, or changes how it treats them.

use std::process::ExitCode;

use croupier_celeborn::master::Standing;

use super::options::{Options, Outcome, WaitFlags, explain, verdict};
use super::protocol::change_workers_request::Change;
use super::protocol::{ChangeWorkersRequest, ListWorkersRequest, ListWorkersResponse, Worker};
use super::report;
use crate::logging::one_line;

#[derive(clap::Subcommand)]
pub enum WorkerAction {
    /// Have workers take no new data, and tell whether they are safe to remove (exit code 0) or
    /// still held (3)
    Drain {
        #[command(flatten)]
        named: Named,
        /// Let them take new data again
        #[arg(long, conflicts_with = "wait")]
        cancel: bool,
        #[command(flatten)]
        waiting: WaitFlags,
    },
    /// Give workers no new shuffles, without telling them; files that are open there still grow
    Exclude {
        #[command(flatten)]
        named: Named,
        /// Give them shuffles again
        #[arg(long)]
        cancel: bool,
    },
    /// Take lost and decommissioned workers off the list
    Forget(Named),
}

#[derive(clap::Args)]
pub struct Named {
    /// A worker as `croupier workers` lists it, or a host for all its workers
    #[arg(value_name = "WORKER", required = true)]
    workers: Vec<String>,
}

pub fn run(action: Option<WorkerAction>, options: &Options) -> Outcome<ExitCode> {
    let (change, named, done) = match action {
        None => return options.print(&list(options)?, |list| report::workers(&list.workers)),
        Some(WorkerAction::Drain {
            cancel: false,
            named,
            waiting,
        }) => return drain(named, &waiting, options),
        Some(WorkerAction::Drain { named, .. }) => (
            Change::Recommission,
            named,
            "Takes new data after its next heartbeat",
        ),
        Some(WorkerAction::Exclude {
            named,
            cancel: false,
        }) => (Change::Exclude, named, "Excluded"),
        Some(WorkerAction::Exclude { named, .. }) => (Change::Include, named, "No longer excluded"),
        Some(WorkerAction::Forget(named)) => (Change::Forget, named, "Forgotten"),
    };
    let request = named.into_request(change);
    let answer = options.connect()?.control.change_workers(request);
    options.print(&answer.map_err(explain)?, |answer| {
        let lines = answer
            .workers
            .iter()
            .map(|id| format!("{done}: {}", one_line(id)));
        Vec::from_iter(lines).join("\n")
    })
}

fn drain(named: Named, waiting: &WaitFlags, options: &Options) -> Outcome<ExitCode> {
    let request = named.into_request(Change::Drain);
    let ordered = options.connect()?.control.change_workers(request);
    let ids = ordered.map_err(explain)?.workers;
    let ask = || {
        let mut list = list(options)?;
        list.workers.retain(|worker| ids.contains(&worker.id));
        Ok(list)
    };
    let is_drained = |worker: &&Worker| {
        [Standing::Idle, Standing::Decommissioned]
            .map(Standing::name)
            .contains(&&*worker.state)
    };
    // One that is lost or forgotten meanwhile may still have had files.
    let held =
        |list: &ListWorkersResponse| ids.len() - list.workers.iter().filter(is_drained).count();
    let list = waiting.wait_out(ask(), ask, |list| {
        (held(list) > 0).then(|| format!("waiting for {} of {}", held(list), ids.len()))
    })?;
    options.print(&list, |list| match held(list) {
        0 => report::workers(&list.workers) + "\nSafe to remove.",
        _ => report::workers(&list.workers) + "\nNot safe to remove until each is idle.",
    })?;
    Ok(verdict(held(&list) == 0))
}

fn list(options: &Options) -> Outcome<ListWorkersResponse> {
    let answer = options
        .connect()?
        .control
        .list_workers(ListWorkersRequest {});
    answer.map_err(explain)
}

impl Named {
    fn into_request(self, change: Change) -> ChangeWorkersRequest {
        ChangeWorkersRequest {
            change: change.into(),
            workers: self.workers,
        }
    }
}
