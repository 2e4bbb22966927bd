//! The settings of a worker's life in a cluster.

use std::time::Duration;

use croupier_base::settings::{Declaration, Setting, SettingError, Settings};

use crate::master::worker_timeout;
use crate::protocol::{Address, is_plain_host, parse_address_or_host};
use crate::worker::DURABLE_COMMITS;

/// The masters to join.
pub const MASTERS: Setting<Vec<String>> = Setting::list(
    "celeborn.master.endpoints",
    "",
    "The masters that a worker joins, as `HOST:PORT`. Without any, it runs one of its own.",
);
/// Their internal ports.
pub const INTERNAL_MASTERS: Setting<Vec<String>> = Setting::list(
    "celeborn.master.internal.endpoints",
    "",
    "The masters' internal ports, used instead when those are enabled.",
);
/// The host in a worker's identity.
pub const ADVERTISE: Setting<String> = Setting::text(
    "croupier.worker.advertise",
    "",
    "The name or address at which others reach this worker. It is remembered. By default the \
     address that it binds, or else that of the first network interface.",
);
/// What a worker's files lie under in the store.
pub const NAME: Setting<String> = Setting::text(
    "croupier.worker.name",
    "",
    "This worker's name in the remote store. With durable commits, whoever starts under it takes \
     over its files and its ports. By default its host, with its RPC port if that is set.",
);
/// The port that drivers call.
pub const RPC_PORT: Setting<u16> = Setting::port(
    "celeborn.worker.rpc.port",
    "0",
    "A worker's port for drivers. With 0 it picks one, and keeps it.",
);
const RACK: Setting<String> = Setting::text(
    "croupier.worker.rack",
    "/default-rack",
    "This worker's rack, for clients that want replicas on another.",
);
const GRACEFUL_TIMEOUT: Setting<Duration> = Setting::millis(
    "celeborn.worker.graceful.shutdown.checkSlotsFinished.timeout",
    "480s",
    "How long a worker that is stopping waits for its open files to be committed.",
);
const DECOMMISSION_TIMEOUT: Setting<Duration> = Setting::millis(
    "celeborn.worker.decommission.forceExitTimeout",
    "6h",
    "How long a worker that was told to decommission and exit waits for its shuffles to expire.",
);
const TOP_APPLICATIONS: Setting<i64> = Setting::integer(
    "celeborn.metrics.worker.app.topResourceConsumption.count",
    "0",
    "How many of the applications that store most on a worker get series of their own among \
     those of their users, up to 100.",
);
const TOP_APPLICATION_BYTES: Setting<u64> = Setting::size(
    "celeborn.metrics.worker.app.topResourceConsumption.bytesWrittenThreshold",
    "0",
    "An application that stores less is not one of those.",
);

pub(super) const DECLARATIONS: &[Declaration] = &[
    MASTERS.declaration,
    INTERNAL_MASTERS.declaration,
    ADVERTISE.declaration,
    NAME.declaration,
    RACK.declaration,
    GRACEFUL_TIMEOUT.declaration,
    DECOMMISSION_TIMEOUT.declaration,
    TOP_APPLICATIONS.declaration,
    TOP_APPLICATION_BYTES.declaration,
];

pub(super) struct Config {
    pub advertise: Option<String>,
    /// A host that was worked out from other settings ends with them.
    pub remembers_advertised: bool,
    name: String,
    rpc_port: u16,
    pub is_durable: bool,
    pub rack: String,
    pub beat_interval: Duration,
    pub graceful_timeout: Duration,
    pub decommission_timeout: Duration,
    pub top_applications: usize,
    pub top_application_bytes: u64,
}

impl Config {
    pub fn new(settings: &Settings) -> Result<Self, SettingError> {
        let advertise = Some(settings.get(&ADVERTISE)?).filter(|host| !host.is_empty());
        if let Some(host) = advertise.as_ref().filter(|host| !is_plain_host(host)) {
            let problem = format!("expected one host's name or address, no port, found {host:?}");
            return Err(settings.invalid(ADVERTISE.key(), &problem));
        }
        Ok(Self {
            advertise,
            remembers_advertised: settings.origin(ADVERTISE.key()).is_none(),
            name: settings.get(&NAME)?,
            rpc_port: settings.get(&RPC_PORT)?,
            is_durable: settings.get(&DURABLE_COMMITS)?,
            rack: settings.get(&RACK)?,
            beat_interval: worker_timeout(settings)? / 4,
            graceful_timeout: settings.get(&GRACEFUL_TIMEOUT)?,
            decommission_timeout: settings.get(&DECOMMISSION_TIMEOUT)?,
            top_applications: settings.get(&TOP_APPLICATIONS)?.try_into().unwrap_or(0),
            top_application_bytes: settings.get(&TOP_APPLICATION_BYTES)?,
        })
    }

    /// The name of a worker on this host.
    pub fn name_at(&self, host: &str) -> String {
        match (&*self.name, self.rpc_port) {
            ("", 0) => host.to_owned(),
            ("", port) => format!("{host}-{port}"),
            (name, _) => name.to_owned(),
        }
    }
}

/// The masters that the settings name for a worker; none if it is to run its own.
pub fn masters(settings: &Settings, is_internal: bool) -> Result<Vec<Address>, SettingError> {
    let (setting, port, other) = match is_internal {
        true => (INTERNAL_MASTERS, 8097, MASTERS),
        false => (MASTERS, 9097, INTERNAL_MASTERS),
    };
    let given = settings.get(&setting)?;
    if given.is_empty() && !settings.get(&other)?.is_empty() {
        let state = if is_internal { "on" } else { "off" };
        return Err(setting.invalid(format!("it is needed while internal ports are {state}")));
    }
    let parse = |text: &String| {
        parse_address_or_host(text, port)
            .ok_or_else(|| setting.invalid(format!("expected HOST:PORT, found {text:?}")))
    };
    given.iter().map(parse).collect()
}
