//! Asks the ResourceManager which applications have finished, to catch stops that nobody reported.

use std::time::{Duration, Instant};

use croupier_base::metrics::{Counter, Metric};
use croupier_base::settings::{Setting, SettingError, Settings};
use croupier_ess::{CLEANUP_INTERVAL, Handler};
use hadoop_rpc::{Client, Credentials, Error, Target};
use tracing::{info, warn};

use super::bridge::BridgeContact;
use super::messages::{ApplicationId, NOT_FOUND, ReportRequest, ResourceManagerProxy};
use crate::{hadoop, kerberos};

pub const ADDRESSES: Setting<Vec<String>> = Setting::new(
    "croupier.yarn.resourceManagers",
    "list",
    "",
    "`HOST:PORT` of each ResourceManager to ask which applications have finished. With \
     `--hadoop-conf-dir` the default is those of the cluster, unless it uses Kerberos and the \
     daemon has no keytab.",
    addresses,
);

const USER: &str = "croupier";
const PRINCIPAL: &str = "yarn.resourcemanager.principal";
/// While the bridge reports the stops. A NodeManager that restarts between two of its calls, and
/// without recovery, has forgotten some.
const INTERVAL_BESIDE_BRIDGE: Duration = Duration::from_secs(3600);
const TIMEOUT: Duration = Duration::from_secs(10);
/// A report carries the application's diagnostics, which YARN cuts at 64 KiB for each attempt.
const MAX_REPLY_BYTES: usize = 4 << 20;
/// FINISHED, FAILED and KILLED.
const FINAL_STATES: [i32; 3] = [6, 7, 8];

impl ApplicationId {
    fn parse(text: &str) -> Option<Self> {
        let (timestamp, id) = text.strip_prefix("application_")?.split_once('_')?;
        Some(Self {
            id: id.parse().ok()?,
            cluster_timestamp: timestamp.parse().ok()?,
        })
    }
}

/// What a watcher counts.
#[derive(Clone, Default)]
pub struct Counters {
    finished: Counter,
    failures: Counter,
}

impl Counters {
    pub fn metrics(&self) -> [Metric; 2] {
        [
            Metric::counter(
                "applicationsFinishedAtResourceManager",
                "Applications removed because the ResourceManager reported them finished.",
                &self.finished,
            ),
            Metric::counter(
                "resourceManagerPollFailures",
                "Rounds of questions in which the ResourceManager left one unanswered.",
                &self.failures,
            ),
        ]
    }
}

pub struct Watcher {
    proxy: ResourceManagerProxy,
    pub addresses: String,
    pub uses_kerberos: bool,
    interval: Duration,
    counters: Counters,
}

impl Watcher {
    /// `None` if the settings name no ResourceManager, or turn clean-up off.
    pub fn new(settings: &Settings, counters: Counters) -> Result<Option<Self>, SettingError> {
        let (addresses, interval) = (settings.get(&ADDRESSES)?, settings.get(&CLEANUP_INTERVAL)?);
        let Some((first, others)) = addresses.split_first().filter(|_| !interval.is_zero()) else {
            return Ok(None);
        };
        let cluster = hadoop::configuration(settings)?;
        let uses_kerberos = cluster.uses_kerberos().map_err(hadoop::setting_error)?;
        let credentials = match uses_kerberos {
            true => {
                Credentials::from_configuration(&cluster, kerberos::login(settings)?, PRINCIPAL)
                    .map_err(hadoop::setting_error)?
            }
            false => Credentials::user(USER),
        };
        let target = Target::new(first, credentials).idempotent();
        let client = Client::builder()
            .connect_timeout(TIMEOUT)
            .call_timeout(TIMEOUT)
            .max_reply_bytes(MAX_REPLY_BYTES)
            // The next round is the retry.
            .retries(0, Duration::ZERO)
            .build();
        Ok(Some(Self {
            proxy: client.proxy(others.iter().fold(target, Target::or)),
            addresses: addresses.join(","),
            uses_kerberos,
            interval,
            counters,
        }))
    }

    /// Asks about an application that cannot exist, to see whether the daemon is admitted.
    pub async fn ask_once(&self) -> Result<(), Error> {
        self.has_finished("application_0_0000").await.map(drop)
    }

    /// Asks at each interval while the bridge is silent, and otherwise once an hour.
    pub async fn keep_watching(self, handler: Handler, bridge: BridgeContact) {
        let (mut was_failing, mut last_round) = (false, Instant::now());
        loop {
            while !bridge.is_silent() && last_round.elapsed() < INTERVAL_BESIDE_BRIDGE {
                tokio::time::sleep(self.interval).await;
            }
            last_round = Instant::now();
            let outcome = self.remove_finished(&handler).await;
            if let Err(error) = &outcome {
                self.counters.failures.add(1);
                if !was_failing {
                    warn!(
                        "cannot ask the ResourceManager at {}: {error}",
                        self.addresses
                    );
                }
            }
            was_failing = outcome.is_err();
            tokio::time::sleep(self.interval).await;
        }
    }

    /// Asks by id, since absence from a list proves nothing.
    async fn remove_finished(&self, handler: &Handler) -> Result<(), Error> {
        let mut outcome = Ok(());
        for app_id in handler.application_ids() {
            match self.has_finished(&app_id).await {
                Ok(true) => self.remove(handler, &app_id).await,
                Ok(false) => {}
                // What is wrong with one application must not hide those after it.
                Err(error) if concerns_one_call(&error) => outcome = Err(error),
                Err(error) => return Err(error),
            }
        }
        outcome
    }

    async fn has_finished(&self, app_id: &str) -> Result<bool, Error> {
        let application_id @ Some(_) = ApplicationId::parse(app_id) else {
            return Ok(false);
        };
        match self
            .proxy
            .get_application_report(ReportRequest { application_id })
            .await
        {
            Ok(answer) => Ok(answer
                .report
                .is_some_and(|report| FINAL_STATES.contains(&report.state))),
            // It may have been restarted without recovery, or be another cluster's.
            Err(Error::Remote(exception)) if exception.class == NOT_FOUND => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// The files are the NodeManager's to delete.
    async fn remove(&self, handler: &Handler, app_id: &str) {
        match handler.remove_application(app_id, false).await {
            Ok(_) => {
                info!("removed {app_id}, which the ResourceManager reports finished");
                self.counters.finished.add(1);
            }
            Err(error) => warn!("cannot remove the finished {app_id}: {error}"),
        }
    }
}

fn concerns_one_call(error: &Error) -> bool {
    matches!(error, Error::Remote(exception)
        if exception.code == Some(hadoop_rpc::ErrorCode::Application)
            && exception.class != hadoop_rpc::RemoteException::STANDBY
            && exception.class != hadoop_rpc::RemoteException::RETRIABLE)
}

fn addresses(text: &str) -> Result<Vec<String>, String> {
    let items = text
        .split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty());
    let checked = |item: &str| match item.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => {
            Ok(item.to_owned())
        }
        _ => Err("a list of HOST:PORT".to_owned()),
    };
    items.map(checked).collect()
}
