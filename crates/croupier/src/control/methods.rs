//! What each method of the control protocol does.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use croupier_celeborn::dynamic::Level;
use croupier_celeborn::master::{self, peers};
use croupier_celeborn::protocol::format_address;
use croupier_ess::{Handler, SecretError, SecretStorage};
use croupier_raft::{CallError, Peer};
use hadoop_rpc::{Authentication, Context, RemoteException};
use tracing::{debug, info, warn};

use super::protocol::drain_request::Action;
use super::protocol::*;
use super::{metrics, worker_changes};
use crate::control_key::ControlKey;
use crate::daemon::Daemon;
use crate::health::Readiness;
use crate::usage::{self, Usage};
use crate::{logging, role};

type Outcome<T> = Result<T, RemoteException>;

pub struct Methods {
    daemon: Arc<Daemon>,
    key: ControlKey,
    listeners: Vec<Listener>,
    started: Instant,
    started_at_ms: u64,
}

impl Methods {
    pub fn new(daemon: Arc<Daemon>, key: ControlKey, listeners: &[(&str, SocketAddr)]) -> Self {
        let listener = |(name, address): &(&str, SocketAddr)| Listener {
            name: (*name).to_owned(),
            address: address.to_string(),
        };
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            daemon,
            key,
            listeners: listeners.iter().map(listener).collect(),
            started: Instant::now(),
            started_at_ms: since_1970.as_millis() as u64,
        }
    }

    fn shuffle_service(&self, ability: &str) -> Outcome<&Handler> {
        let role = &self.daemon.role;
        (role.shuffle_service()).ok_or_else(|| exception(role::lacks(role.name(), ability)))
    }

    fn master(&self) -> Outcome<&master::Master> {
        let role = &self.daemon.role;
        let no_master = || exception(role::lacks(role.name(), "know the cluster: ask the master"));
        role.master().ok_or_else(no_master)
    }
}

impl Control for Methods {
    async fn application_started(
        &self,
        call: &Context,
        request: ApplicationStartedRequest,
    ) -> Outcome<Done> {
        // Without the key nobody can seal a secret, but an empty one would replace it.
        if !matches!(call.caller.authentication, Authentication::Token(_)) {
            let refusal = "only a holder of the control key may announce an application";
            return Err(RemoteException::new(
                RemoteException::ACCESS_CONTROL,
                refusal,
            ));
        }
        let app_id = required(&request.app_id)?;
        let handler = self.shuffle_service("take applications from YARN")?;
        let secret = match &request.sealed_secret[..] {
            [] => Vec::new().into(),
            sealed => (self.key.unseal(app_id, sealed)).map_err(|_| {
                bad_argument("the secret was not sealed for this key and application")
            })?,
        };
        let storage = if request.recovery_disabled {
            SecretStorage::MemoryOnly
        } else {
            SecretStorage::Durable
        };
        match handler.set_secret(app_id, secret.expose(), storage).await {
            Ok(()) => {}
            Err(error @ SecretError::TooLong) => return Err(bad_argument(error)),
            Err(error) => return Err(RemoteException::new(RemoteException::IO, error)),
        }
        debug!("{} announced application {app_id}", call.caller.user);
        Ok(Done {})
    }

    async fn application_stopped(
        &self,
        call: &Context,
        request: ApplicationStoppedRequest,
    ) -> Outcome<ApplicationStoppedResponse> {
        let app_id = required(&request.app_id)?;
        let role = &self.daemon.role;
        let (known, may_return) = match role.master() {
            Some(master) if request.delete_files => {
                let ended = master.end_application(app_id).await.map_err(refusal)?;
                (ended.was_running, ended.may_return)
            }
            Some(_) => {
                return Err(bad_argument(
                    "workers delete the files of an application that ends, so add --delete-files",
                ));
            }
            None => {
                let removal = role.remove_application(app_id, request.delete_files);
                (removal.await.map_err(exception)?, false)
            }
        };
        if known {
            info!("{} removed application {app_id}", call.caller.user);
        }
        Ok(ApplicationStoppedResponse { known, may_return })
    }

    async fn executor_removed(
        &self,
        _: &Context,
        request: ExecutorRemovedRequest,
    ) -> Outcome<Done> {
        let (app_id, executor_id) = (required(&request.app_id)?, required(&request.executor_id)?);
        let removal = self
            .shuffle_service("know executors")?
            .remove_executor(app_id, executor_id);
        removal.await.map_err(exception)?;
        Ok(Done {})
    }

    async fn list_applications(
        &self,
        _: &Context,
        _: ListApplicationsRequest,
    ) -> Outcome<ListApplicationsResponse> {
        let role = &*self.daemon.role;
        let usage = match usage::source(role) {
            Some(master) => Usage::of_cluster(&master.overview().await.map_err(refusal)?),
            None => Usage::of_node(role, &self.daemon.history),
        };
        Ok(usage.into())
    }

    async fn describe_application(
        &self,
        _: &Context,
        DescribeApplicationRequest { app_id }: DescribeApplicationRequest,
    ) -> Outcome<DescribeApplicationResponse> {
        let mut known = self
            .shuffle_service("know executors")?
            .applications()
            .into_iter();
        let application = known.find(|app| app.id == app_id).ok_or_else(|| {
            let message = format!("the daemon knows no application {app_id:?}");
            RemoteException::new("java.util.NoSuchElementException", message)
        })?;
        let executors = Vec::from_iter(application.executors.into_iter().map(
            |(executor_id, info)| Executor {
                executor_id,
                local_dirs: info.local_dirs.iter().map(str::to_owned).collect(),
                shuffle_manager: info.shuffle_manager,
            },
        ));
        Ok(DescribeApplicationResponse { app_id, executors })
    }

    async fn get_status(&self, _: &Context, _: StatusRequest) -> Outcome<StatusResponse> {
        let applications = self.daemon.role.applications();
        let health = self.daemon.health();
        let problems = health.problems.into_iter().map(|problem| Problem {
            state: problem.state.to_owned(),
            reason: problem.reason,
        });
        let Readiness { ready, obstacle } = self.daemon.readiness();
        Ok(StatusResponse {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            role: self.daemon.role.name().to_owned(),
            process_id: std::process::id(),
            started_at_ms: self.started_at_ms,
            uptime_seconds: self.started.elapsed().as_secs(),
            listeners: self.listeners.clone(),
            applications: applications.len() as u32,
            executors: applications.iter().map(|app| app.executors).sum(),
            log_level: self.daemon.log.level().to_string(),
            health: health.status.name().to_owned(),
            problems: problems.collect(),
            ready,
            obstacle,
        })
    }

    async fn get_metrics(&self, call: &Context, _: MetricsRequest) -> Outcome<MetricsResponse> {
        self.daemon.bridge.note(&call.caller);
        Ok(MetricsResponse {
            metrics: self
                .daemon
                .metrics()
                .iter()
                .flat_map(metrics::flatten)
                .collect(),
            started_at_ms: self.started_at_ms,
        })
    }

    async fn set_log_level(
        &self,
        call: &Context,
        request: LogLevelRequest,
    ) -> Outcome<LogLevelResponse> {
        let log = &self.daemon.log;
        let previous = log.level().to_string();
        if !request.level.is_empty() {
            let level = logging::parse_level(&request.level)
                .map_err(|levels| bad_argument(format!("the level must be {levels}")))?;
            info!("{} set the log level to {level}", call.caller.user);
            log.set_level(level);
        }
        Ok(LogLevelResponse {
            previous,
            level: log.level().to_string(),
        })
    }

    async fn reload_settings(&self, call: &Context, _: ReloadRequest) -> Outcome<ReloadResponse> {
        reload(&self.daemon, call).await
    }

    async fn drain(&self, call: &Context, request: DrainRequest) -> Outcome<DrainResponse> {
        let action = Action::try_from(request.action).map_err(bad_argument)?;
        let mut answer = self.daemon.role.drain(action).await.map_err(exception)?;
        debug!("{} asked to drain: {action:?}", call.caller.user);
        answer.holders = by_id(answer.holders);
        Ok(answer)
    }

    async fn list_workers(
        &self,
        _: &Context,
        _: ListWorkersRequest,
    ) -> Outcome<ListWorkersResponse> {
        let overview = self.master()?.overview().await.map_err(refusal)?;
        let mut workers = Vec::from_iter(overview.workers.into_iter().map(Worker::from));
        workers.sort_unstable_by(|left, right| left.id.cmp(&right.id));
        Ok(ListWorkersResponse { workers })
    }

    async fn change_workers(
        &self,
        call: &Context,
        request: ChangeWorkersRequest,
    ) -> Outcome<ChangeWorkersResponse> {
        let change = request.change.try_into().map_err(bad_argument)?;
        let ids = worker_changes::make(self.master()?, change, &request.workers).await;
        let workers = Vec::from_iter(ids.map_err(refusal)?.iter().map(ToString::to_string));
        info!(
            "{} changed workers, {change:?}: {workers:?}",
            call.caller.user
        );
        Ok(ChangeWorkersResponse { workers })
    }

    async fn list_shuffles(
        &self,
        _: &Context,
        _: ListShufflesRequest,
    ) -> Outcome<ListShufflesResponse> {
        let role = &self.daemon.role;
        let mut shuffles = match (role.shuffles(), role.master()) {
            (Some(held), _) => held,
            (None, Some(master)) => {
                let keys = master.shuffles().await.map_err(refusal)?;
                keys.into_iter().map(Into::into).collect()
            }
            (None, None) => {
                return Err(exception(role::lacks(
                    role.name(),
                    "keep a list of shuffles",
                )));
            }
        };
        shuffles.sort_unstable_by(|left, right| {
            (&left.app_id, left.shuffle_id).cmp(&(&right.app_id, right.shuffle_id))
        });
        Ok(ListShufflesResponse { shuffles })
    }

    async fn list_dynamic_settings(
        &self,
        _: &Context,
        _: ListDynamicSettingsRequest,
    ) -> Outcome<ListDynamicSettingsResponse> {
        Ok((self.master()?.dynamic_config().await.map_err(refusal)?).into())
    }

    async fn set_dynamic_settings(
        &self,
        _: &Context,
        request: SetDynamicSettingsRequest,
    ) -> Outcome<Done> {
        let level = Level::named(&request.tenant, &request.user);
        let change = (self.master()?).upsert_settings(&level, request.values.into_iter().collect());
        change.await.map(|()| Done {}).map_err(refusal)
    }

    async fn unset_dynamic_settings(
        &self,
        _: &Context,
        request: UnsetDynamicSettingsRequest,
    ) -> Outcome<Done> {
        let level = Level::named(&request.tenant, &request.user);
        let change = self.master()?.delete_settings(&level, request.keys);
        change.await.map(|()| Done {}).map_err(refusal)
    }

    async fn list_quotas(&self, _: &Context, _: ListQuotasRequest) -> Outcome<ListQuotasResponse> {
        let overview = self.master()?.overview().await.map_err(refusal)?;
        let quotas = overview.quotas.into_iter().map(Into::into).collect();
        Ok(ListQuotasResponse { quotas })
    }

    async fn list_tags(&self, _: &Context, _: ListTagsRequest) -> Outcome<ListTagsResponse> {
        let config = self.master()?.dynamic_config().await.map_err(refusal)?;
        let tags = config.tags.into_iter().map(Into::into).collect();
        Ok(ListTagsResponse { tags })
    }

    async fn change_tag(&self, _: &Context, request: ChangeTagRequest) -> Outcome<Done> {
        (self.master()?.change_tag(&request.into()).await).map_err(refusal)?;
        Ok(Done {})
    }

    async fn list_settings(
        &self,
        _: &Context,
        _: ListSettingsRequest,
    ) -> Outcome<ListSettingsResponse> {
        let settings = self
            .daemon
            .effective_settings()
            .into_iter()
            .map(|entry| Setting {
                key: entry.key,
                value: entry.value,
                is_default: entry.is_default,
            });
        let settings = settings.collect();
        Ok(ListSettingsResponse { settings })
    }

    async fn list_masters(
        &self,
        _: &Context,
        _: ListMastersRequest,
    ) -> Outcome<ListMastersResponse> {
        let members = self.master()?.group().members().await;
        let masters = members.into_iter().map(Into::into).collect();
        Ok(ListMastersResponse { masters })
    }

    async fn add_master(&self, call: &Context, request: AddMasterRequest) -> Outcome<Done> {
        let (group, name) = (self.master()?.group(), request.name);
        peers::check_id(&name).map_err(bad_argument)?;
        let address = peers::raft_address(&request.raft_address).map_err(bad_argument)?;
        info!("{} adds master {name}", call.caller.user);
        let raft_address = format_address(&address);
        (group.add(Peer { name, raft_address }).await).map_err(refusal)?;
        Ok(Done {})
    }

    async fn remove_master(&self, call: &Context, request: RemoveMasterRequest) -> Outcome<Done> {
        let (group, name) = (self.master()?.group(), required(&request.name)?);
        group.remove(name).await.map_err(refusal)?;
        info!("{} removed master {name}", call.caller.user);
        Ok(Done {})
    }

    async fn hand_over(&self, _: &Context, request: HandOverRequest) -> Outcome<Done> {
        let name = Some(request.name.as_str()).filter(|name| !name.is_empty());
        (self.master()?.group().hand_over(name).await).map_err(refusal)?;
        Ok(Done {})
    }
}

fn by_id(mut applications: Vec<Application>) -> Vec<Application> {
    applications.sort_unstable_by(|left, right| left.app_id.cmp(&right.app_id));
    applications
}

pub async fn reload(daemon: &Arc<Daemon>, call: &Context) -> Outcome<ReloadResponse> {
    let daemon = daemon.clone();
    let outcome = tokio::task::spawn_blocking(move || daemon.reload()).await;
    let outcome = outcome.map_err(|panic| RemoteException::new(RemoteException::IO, panic))?;
    let reloaded = outcome.map_err(|error| {
        let message = format!("the settings were not reloaded: {error}");
        warn!("{message}");
        bad_argument(message)
    })?;
    let (applied, need_restart) = (reloaded.applied, reloaded.need_restart);
    info!(
        "{:?} reloaded the settings: applied {applied:?}, waiting for a restart {need_restart:?}",
        call.caller.user
    );
    Ok(ReloadResponse {
        applied,
        need_restart,
    })
}

fn required(id: &str) -> Outcome<&str> {
    if id.is_empty() {
        return Err(bad_argument("an id is empty"));
    }
    Ok(id)
}

fn bad_argument(message: impl ToString) -> RemoteException {
    RemoteException::new("java.lang.IllegalArgumentException", message)
}

fn refusal(error: CallError) -> RemoteException {
    match error {
        CallError::Refused(_) => bad_argument(error),
        CallError::Unavailable(_) => RemoteException::new(RemoteException::IO, error),
    }
}

/// Callers repeat a call after an `IOException`, and give up on a bad argument.
fn exception(error: croupier_ess::Error) -> RemoteException {
    match error {
        croupier_ess::Error::BadArgument(_) => bad_argument(error),
        croupier_ess::Error::Unsupported(_) => {
            RemoteException::new("java.lang.UnsupportedOperationException", error)
        }
        _ => RemoteException::new(RemoteException::IO, error),
    }
}
