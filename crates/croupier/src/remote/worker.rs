//! `croupier worker`, with a master of its own unless it is given one.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use croupier_base::activity::Activity;
use croupier_base::metrics::Metric;
use croupier_base::settings::Settings;
use croupier_celeborn::master::{Master, Standing};
use croupier_celeborn::member::{self, Identity, Member};
use croupier_celeborn::protocol::Address;
use croupier_celeborn::protocol::pb::WorkerEvent;
use croupier_celeborn::security::Security;
use croupier_celeborn::worker::Backends;
use croupier_ess::{DiskStatus, Error};
use croupier_storage::remote::RemoteStore;
use tracing::{info, warn};

use super::ports::EarlierPorts;
use super::running_master::{RunningMaster, Sockets};
use super::{REPLY_DEADLINE, WorkerArgs, ports};
use crate::control_protocol::drain_request::Action;
use crate::control_protocol::{Application, DrainResponse, Shuffle};
use crate::daemon::{Daemon, SettingsSource};
use crate::listeners::Listeners;
use crate::logging::Log;
use crate::metrics::celeborn;
use crate::problems::{self, Problem};
use crate::role::{Pending, Role};
use crate::runner::{self, Runner, StartError};
use crate::{config, remote_store};

/// In the first state directory.
pub const DEFAULT_DIR: &str = "data";
/// A worker is ready without a master after this long, since it can serve its files.
const JOIN_PATIENCE: Duration = Duration::from_secs(10);

/// Serves until SIGTERM, SIGINT or a master's order to exit.
pub fn run(args: WorkerArgs) -> Result<(), StartError> {
    let source = SettingsSource::new(super::declarations(), args.common.start_empty, move || {
        args.settings()
    });
    runner::with_log(source, serve)
}

fn serve(source: SettingsSource, settings: &Settings, log: &Log) -> Result<(), StartError> {
    let security = member::security(settings)?;
    let has_internal = security.has_internal_ports();
    let mut masters = member::masters(settings, has_internal)?;
    let remote = remote_store::open(settings)?;
    let state_dirs = config::state_dirs(settings)?;
    let store = runner::open_store(&state_dirs, settings, source.start_empty)?;

    let mut listeners = Listeners::default();
    let master_sockets = (masters.is_empty())
        .then(|| Sockets::open(&mut listeners, settings, &security))
        .transpose()?;
    let http = listeners.open(&ports::WORKER_HTTP, settings)?;
    let earlier = match Identity::recall(&store) {
        own if own.ports.is_empty() => ask_for_ports(settings, &security, &masters)?,
        own => EarlierPorts::Remembered(own),
    };
    let own = ports::open_for_worker(&mut listeners, settings, &earlier, has_internal)?;
    let control = listeners.open(&ports::CONTROL, settings)?;

    let mut embedded = None;
    if let Some(sockets) = master_sockets {
        masters.push(sockets.local_address()?);
        let setup = sockets.setup(
            settings,
            &store,
            &security,
            remote.clone(),
            source.start_empty,
        )?;
        embedded = Some(RunningMaster::start(settings, setup, sockets)?);
    }
    let default_dir = state_dirs[0].join(DEFAULT_DIR);
    let (member, servers) = Member::start(
        settings,
        store.clone(),
        security.clone(),
        &default_dir,
        own,
        masters,
        Backends {
            store: remote,
            faults: None,
        },
    )?;

    let role = WorkerRole {
        member: member.clone(),
        master: embedded.as_ref().map(|running| running.master.clone()),
        security: security.clone(),
    };
    let daemon = Daemon::new(role, store, source, settings, log)?;
    let mut runner = Runner::start(daemon, http, control, listeners)?;
    if !take_part(&mut runner, &member, security.warning()) {
        warn!("stopped at once, on a second signal");
        // Dropping them would wait for their threads.
        std::mem::forget((servers, embedded));
        runner.abandon();
        return Ok(());
    }
    runner.stop(REPLY_DEADLINE, move || {
        member.data().begin_close();
        std::thread::scope(|scope| {
            scope.spawn(|| embedded.map(RunningMaster::stop));
            super::stop_all(servers);
        });
        member.data().close();
    })
}

/// For a worker without state, which may be replacing one whose commits were durable. It has
/// nothing to put in order yet, so a signal may end the wait as it ends any process.
fn ask_for_ports(
    settings: &Settings,
    security: &Arc<Security>,
    masters: &[Address],
) -> Result<EarlierPorts, StartError> {
    if ports::are_all_set(settings)? {
        return Ok(EarlierPorts::Told(Identity::default()));
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let bind = settings.get(&ports::BIND)?;
    let former = runtime.block_on(member::former_identity(settings, security, masters, bind))?;
    Ok(EarlierPorts::Told(former.unwrap_or_default()))
}

/// Returns whether the worker has left in good order, rather than on a second signal.
fn take_part(runner: &mut Runner, member: &Member, warning: Option<&str>) -> bool {
    let mut life = runner.runtime().spawn(member.clone().run());
    let joining = async { tokio::time::timeout(JOIN_PATIENCE, member.first_contact()).await };
    if let Some(joined) = runner.until_signal(joining) {
        if joined.is_err() {
            warn!("no master has answered within {JOIN_PATIENCE:?}");
        }
        info!("this worker is {}", member.id());
        runner.announce(warning);
        if runner.until_signal(&mut life).is_some() {
            return true;
        }
    }
    info!("leaving the cluster; a second signal stops at once");
    runner::notify_stopping();
    let leaving = async {
        // This order is not stored, so it cannot fail.
        let _ = member.order(WorkerEvent::Graceful).await;
        life.await
    };
    runner.until_signal(leaving).is_some()
}

struct WorkerRole {
    member: Member,
    master: Option<Master>,
    security: Arc<Security>,
}

impl Role for WorkerRole {
    fn name(&self) -> &'static str {
        "worker"
    }

    fn metrics(&self) -> Vec<Metric> {
        // Both roles have a `RegisteredShuffleCount`, and the worker's is kept.
        let mut seen = HashSet::new();
        let is_new = |metric: &Metric| {
            let values = Vec::from_iter(metric.labels().map(|(_, value)| value.to_owned()));
            seen.insert((metric.name().to_owned(), values))
        };
        let sources = self.celeborn_metrics().into_iter();
        sources.flat_map(|one| one.metrics).filter(is_new).collect()
    }

    fn celeborn_metrics(&self) -> Vec<celeborn::Source> {
        let own =
            celeborn::Source::worker([self.member.metrics(), self.security.metrics()].concat());
        let of_master = self.master.iter().map(Master::metrics);
        [own]
            .into_iter()
            .chain(of_master.map(celeborn::Source::master))
            .collect()
    }

    fn disks(&self) -> Vec<DiskStatus> {
        self.member.data().disk_statuses()
    }

    fn activity(&self) -> Activity {
        self.member.data().activity().clone()
    }

    fn problems(&self) -> Vec<Problem> {
        let mut all = problems::of_worker(&self.member);
        all.extend(self.master.iter().flat_map(problems::of_master));
        all
    }

    fn shuffles(&self) -> Option<Vec<Shuffle>> {
        Some(
            self.member
                .data()
                .shuffles()
                .into_iter()
                .map(Into::into)
                .collect(),
        )
    }

    fn obstacle(&self) -> Option<String> {
        self.member.obstacle()
    }

    fn applications(&self) -> Vec<Application> {
        let mut all = BTreeMap::<_, Application>::new();
        for shuffle in self.member.data().shuffles() {
            let application = all.entry(shuffle.key.app_id).or_default();
            application.shuffles += 1;
            application.bytes += shuffle.bytes;
            (application.tenant, application.user) = (shuffle.tenant, shuffle.user);
        }
        let named = |(app_id, figures)| Application { app_id, ..figures };
        all.into_iter().map(named).collect()
    }

    fn drain(&self, action: Action) -> Pending<'_, DrainResponse> {
        Box::pin(async move {
            let event = match action {
                Action::Ask => WorkerEvent::None,
                Action::Begin => WorkerEvent::DecommissionThenIdle,
                Action::Cancel => WorkerEvent::Recommission,
            };
            self.member.order(event).await.map_err(io::Error::other)?;
            let standing = self.member.standing();
            if action == Action::Cancel && standing == Standing::Stopping {
                return Err(Error::BadArgument("the worker is stopping".to_owned()));
            }
            let holders = self.applications();
            Ok(DrainResponse {
                safe_to_remove: holders.is_empty(),
                holders,
                decommissioning: standing != Standing::Available,
            })
        })
    }

    fn remote_store(&self) -> Option<&Arc<RemoteStore>> {
        self.member.data().store()
    }

    fn master(&self) -> Option<&Master> {
        self.master.as_ref()
    }

    fn member(&self) -> Option<&Member> {
        Some(&self.member)
    }
}
