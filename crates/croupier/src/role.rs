//! What the daemon serves, as the control plane and the HTTP port see it.

use std::pin::Pin;
use std::sync::Arc;

use croupier_base::activity::Activity;
use croupier_base::metrics::Metric;
use croupier_celeborn::master::Master;
use croupier_celeborn::member::Member;
use croupier_ess::{DiskStatus, Error, Handler};
use croupier_storage::remote::RemoteStore;

use crate::control_protocol::drain_request::Action;
use crate::control_protocol::{Application, DrainResponse, Shuffle};
use crate::metrics::celeborn;
use crate::problems::Problem;
use crate::yarn::resource_manager;

/// An answer that may have to wait for the state to be written.
pub type Pending<'a, T> = Pin<Box<dyn Future<Output = Result<T, Error>> + Send + 'a>>;

/// One of `serve`, `worker` and `master`. No method blocks.
pub trait Role: Send + Sync {
    /// The command that runs it.
    fn name(&self) -> &'static str;

    fn metrics(&self) -> Vec<Metric>;

    /// The same, by the roles of Celeborn that it plays, its own first.
    fn celeborn_metrics(&self) -> Vec<celeborn::Source> {
        Vec::new()
    }

    fn disks(&self) -> Vec<DiskStatus>;

    fn activity(&self) -> Activity;

    /// What is wrong, apart from its disks and its state directories.
    fn problems(&self) -> Vec<Problem> {
        Vec::new()
    }

    /// Why clients do not use it yet, apart from its health.
    fn obstacle(&self) -> Option<String> {
        None
    }

    /// In any order.
    fn applications(&self) -> Vec<Application>;

    /// Returns whether the application was known.
    fn remove_application<'a>(&'a self, _id: &'a str, _delete_files: bool) -> Pending<'a, bool> {
        Box::pin(async { Err(lacks(self.name(), "remove applications: ask the master")) })
    }

    /// Says which applications still need this node, in any order.
    fn drain(&self, _action: Action) -> Pending<'_, DrainResponse> {
        Box::pin(async { Err(lacks(self.name(), "drain")) })
    }

    /// Those that have slots or files on this node, in any order. `None` unless it is a worker.
    fn shuffles(&self) -> Option<Vec<Shuffle>> {
        None
    }

    /// The store behind the workers' disks.
    fn remote_store(&self) -> Option<&Arc<RemoteStore>> {
        None
    }

    /// The one in this process.
    fn master(&self) -> Option<&Master> {
        None
    }

    /// The worker in this process.
    fn member(&self) -> Option<&Member> {
        None
    }

    /// For the calls that only Spark's service has.
    fn shuffle_service(&self) -> Option<&Handler> {
        None
    }
}

/// The refusal of something that only other roles do.
pub fn lacks(role: &str, ability: &str) -> Error {
    Error::Unsupported(format!(
        "the daemon is `croupier {role}`, which does not {ability}"
    ))
}

/// The role of `croupier serve`.
pub struct ShuffleService {
    pub handler: Handler,
    pub resource_manager: resource_manager::Counters,
}

impl Role for ShuffleService {
    fn name(&self) -> &'static str {
        "serve"
    }

    fn metrics(&self) -> Vec<Metric> {
        let mut metrics = self.handler.metrics();
        metrics.extend(self.resource_manager.metrics());
        metrics
    }

    fn disks(&self) -> Vec<DiskStatus> {
        self.handler.disks()
    }

    fn activity(&self) -> Activity {
        self.handler.activity().clone()
    }

    fn applications(&self) -> Vec<Application> {
        let summary = |app_id: String| {
            let footprint = self.handler.footprint(&app_id);
            Application {
                executors: self.handler.executor_count(&app_id) as u32,
                bytes: footprint.bytes.unwrap_or(0),
                is_unmeasured: footprint.bytes.is_none(),
                user: footprint.user,
                app_id,
                ..Application::default()
            }
        };
        self.handler
            .application_ids()
            .into_iter()
            .map(summary)
            .collect()
    }

    fn remove_application<'a>(&'a self, id: &'a str, delete_files: bool) -> Pending<'a, bool> {
        Box::pin(async move {
            Ok(self
                .handler
                .remove_application(id, delete_files)
                .await?
                .was_known)
        })
    }

    /// The cluster manager places executors, so there is nothing to begin or cancel here.
    fn drain(&self, action: Action) -> Pending<'_, DrainResponse> {
        Box::pin(async move {
            if action == Action::Cancel {
                return Err(lacks(
                    self.name(),
                    "stop taking work, so there is nothing to cancel",
                ));
            }
            let mut holders = self.applications();
            holders.retain(|app| app.executors > 0);
            Ok(DrainResponse {
                safe_to_remove: holders.is_empty(),
                holders,
                decommissioning: false,
            })
        })
    }

    fn shuffle_service(&self) -> Option<&Handler> {
        Some(&self.handler)
    }
}
