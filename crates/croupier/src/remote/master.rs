//! `croupier master`.

use std::sync::Arc;

use croupier_base::activity::Activity;
use croupier_base::metrics::Metric;
use croupier_base::settings::Settings;
use croupier_celeborn::master::Master;
use croupier_celeborn::security::Security;
use croupier_ess::DiskStatus;
use croupier_storage::remote::RemoteStore;

use super::running_master::{RunningMaster, Sockets};
use super::{MasterArgs, REPLY_DEADLINE, ports};
use crate::control_protocol::Application;
use crate::daemon::{Daemon, SettingsSource};
use crate::listeners::Listeners;
use crate::logging::Log;
use crate::metrics::celeborn;
use crate::problems::{self, Problem};
use crate::role::Role;
use crate::runner::{self, Runner, StartError};
use crate::{config, remote_store};

/// Serves until SIGTERM or SIGINT, or until its group turns it away.
pub fn run(args: MasterArgs) -> Result<(), StartError> {
    let (start_empty, leave_group) = (args.common.start_empty, args.leave_group);
    let source = SettingsSource::new(super::declarations(), start_empty, move || args.settings());
    runner::with_log(source, |source, settings, log| {
        serve(source, settings, log, leave_group)
    })
}

fn serve(
    source: SettingsSource,
    settings: &Settings,
    log: &Log,
    leave_group: bool,
) -> Result<(), StartError> {
    let security = Security::for_master(settings)?;
    Master::check(settings, &security)?;
    let remote = remote_store::open(settings)?;
    let mut listeners = Listeners::default();
    let sockets = Sockets::open(&mut listeners, settings, &security)?;
    let http = listeners.open(&ports::MASTER_HTTP, settings)?;
    let control = listeners.open(&ports::CONTROL, settings)?;
    let store = runner::open_store(&config::state_dirs(settings)?, settings, source.start_empty)?;
    let mut setup = sockets.setup(
        settings,
        &store,
        &security,
        remote.clone(),
        source.start_empty,
    )?;
    setup.leave_group = leave_group;
    let mut running = RunningMaster::start(settings, setup, sockets)?;
    let role = MasterRole {
        master: running.master.clone(),
        security: security.clone(),
        remote,
    };
    let daemon = Daemon::new(role, store, source, settings, log)?;
    let mut runner = Runner::start(daemon, http, control, listeners)?;
    runner.announce(security.warning());
    if let Some(error) = runner.until_signal(running.failure()) {
        std::mem::forget(running);
        runner.abandon();
        return Err(error);
    }
    runner.stop(REPLY_DEADLINE, || running.stop())
}

struct MasterRole {
    master: Master,
    security: Arc<Security>,
    remote: Option<Arc<RemoteStore>>,
}

impl Role for MasterRole {
    fn name(&self) -> &'static str {
        "master"
    }

    fn metrics(&self) -> Vec<Metric> {
        let mut metrics = self.master.metrics();
        metrics.extend(self.security.metrics());
        metrics
    }

    fn celeborn_metrics(&self) -> Vec<celeborn::Source> {
        vec![celeborn::Source::master(self.metrics())]
    }

    fn disks(&self) -> Vec<DiskStatus> {
        Vec::new()
    }

    fn activity(&self) -> Activity {
        self.master.activity().clone()
    }

    fn problems(&self) -> Vec<Problem> {
        problems::of_master(&self.master)
    }

    fn obstacle(&self) -> Option<String> {
        self.master.group().obstacle().map(str::to_owned)
    }

    fn applications(&self) -> Vec<Application> {
        let overview = self.master.own_overview().unwrap_or_default();
        overview.applications.into_iter().map(Into::into).collect()
    }

    fn remote_store(&self) -> Option<&Arc<RemoteStore>> {
        self.remote.as_ref()
    }

    fn master(&self) -> Option<&Master> {
        Some(&self.master)
    }
}
