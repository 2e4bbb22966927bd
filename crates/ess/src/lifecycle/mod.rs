//! Finds out that applications and executors have ended, which nothing on the wire says.
//!
//! Forgetting a running application costs it its shuffle output, so each watcher acts only on
//! proof. They share a thread, and none waits for another.

mod directories;
mod drivers;
mod executors;
mod masters;
mod options;
mod processes;
#[cfg(test)]
mod tests;
mod web_ui;
mod workers;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use croupier_base::host::Background;
use croupier_base::metrics::{Counter, Metric};

use self::directories::DirectoryWatcher;
use self::drivers::DriverWatcher;
use self::executors::ExecutorWatcher;
use self::masters::MasterWatcher;
pub use self::options::{CLEANUP_INTERVAL, Options, declarations};
use self::workers::WorkerWatcher;
use crate::Error;
use crate::registry::Registry;

/// What the watchers ask of the service.
pub trait Applications: Clone + Send + Sync + 'static {
    /// The applications that are known now.
    fn ids(&self) -> Vec<String>;

    /// Forgets an application if there is proof that all its directories are gone, and says
    /// whether it did. Takes as long as its slowest disk.
    fn remove_if_directories_are_gone(&self, app_id: &str) -> impl Future<Output = bool> + Send;

    /// Acts on a report that was asked for at `asked_at`, and says whether it did. What has
    /// registered since then is a later run under the same id.
    fn remove_application(
        &self,
        app_id: &str,
        delete_files: bool,
        asked_at: Instant,
    ) -> impl Future<Output = Result<bool, Error>> + Send;

    /// The same for an executor. It acts once for each registration.
    fn remove_executor(
        &self,
        app_id: &str,
        exec_id: &str,
        asked_at: Instant,
    ) -> impl Future<Output = Result<bool, Error>> + Send;
}

trait Watcher: Send + 'static {
    /// Looks once, and acts on what it has found.
    fn round(&mut self, applications: &impl Applications) -> impl Future<Output = ()> + Send;
}

/// What the watchers have done.
#[derive(Clone, Default)]
pub struct Counters {
    without_directories: Counter,
    without_driver: Counter,
    finished_at_master: Counter,
    finished_at_worker: Counter,
    poll_failures: Counter,
}

impl Counters {
    pub fn metrics(&self) -> [Metric; 5] {
        [
            Metric::counter(
                "applicationsWithoutDirectories",
                "Applications removed because all their directories were gone.",
                &self.without_directories,
            ),
            Metric::counter(
                "applicationsWithoutDriver",
                "Applications removed because their Worker was gone and their driver no longer listened.",
                &self.without_driver,
            ),
            Metric::counter(
                "applicationsFinishedAtMaster",
                "Applications removed because a standalone Master reported them finished.",
                &self.finished_at_master,
            ),
            Metric::counter(
                "executorsFinishedAtWorker",
                "Executors cleaned up because a standalone Worker reported them finished.",
                &self.finished_at_worker,
            ),
            Metric::counter(
                "standalonePollFailures",
                "Requests to a standalone Master or Worker that got no usable answer.",
                &self.poll_failures,
            ),
        ]
    }
}

/// Dropping it stops the watchers, and never waits for a disk or a cluster manager.
pub struct Watchers {
    background: Option<Background>,
    counters: Counters,
}

impl Watchers {
    pub(crate) fn start(
        options: &Options,
        applications: impl Applications,
        registry: Arc<Registry>,
    ) -> io::Result<Self> {
        let (counters, interval) = (&Counters::default(), options.interval);
        let background = (!interval.is_zero()).then(|| Background::start("cleanup", 1));
        let background = background.transpose()?;
        if let Some(runtime) = background.as_ref().map(Background::handle) {
            runtime.spawn(processes::find(registry.clone()));
            runtime.spawn(processes::find_recovered(registry.clone()));
            runtime.spawn(watch(
                DriverWatcher::new(options, counters, registry.clone()),
                applications.clone(),
                interval,
            ));
            runtime.spawn(watch(
                ExecutorWatcher::new(options, registry),
                applications.clone(),
                interval,
            ));
            runtime.spawn(watch(
                DirectoryWatcher::new(counters),
                applications.clone(),
                interval,
            ));
            runtime.spawn(watch(
                MasterWatcher::new(options, counters),
                applications.clone(),
                interval,
            ));
            runtime.spawn(watch(
                WorkerWatcher::new(options, counters),
                applications,
                interval,
            ));
        }
        Ok(Self {
            background,
            counters: counters.clone(),
        })
    }

    pub fn stop(&self) {
        self.background.iter().for_each(Background::stop);
    }

    pub fn metrics(&self) -> [Metric; 5] {
        self.counters.metrics()
    }
}

async fn watch(mut watcher: impl Watcher, applications: impl Applications, interval: Duration) {
    loop {
        tokio::time::sleep(interval).await;
        watcher.round(&applications).await;
    }
}
