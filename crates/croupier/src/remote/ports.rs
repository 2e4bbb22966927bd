//! The ports of a master and of a worker.

use std::io::ErrorKind;
use std::net::{IpAddr, TcpListener};
use std::ops::Range;

use croupier_base::settings::{Declaration, Setting, SettingError, Settings};
use croupier_celeborn::member::{self, Identity};

use crate::listeners::{self, Endpoint, ListenError, Listeners};

/// Below those that the kernel gives to outgoing connections, one of which could otherwise take a
/// worker's port while it restarts.
const PICKED_PORTS: Range<u16> = 20_000..30_000;
const MAX_PICKS: usize = 200;

pub const BIND: Setting<Option<IpAddr>> = listeners::address(
    listeners::SHUFFLE.bind.key(),
    "",
    "The address of every port but those for HTTP and control. By default every interface.",
);
/// Holds an address once [`super::hosts`] has resolved what was written.
pub const MASTER_HOST: Setting<Option<IpAddr>> = {
    let mut setting = listeners::address(
        "celeborn.master.host",
        "",
        "The name or address of a master's ports, unless `croupier.bind` is set. By default every \
         interface.",
    );
    setting.declaration.kind = "text";
    setting
};
pub const HTTP_PORT: Setting<u16> = Setting::port(
    listeners::HTTP.port.key(),
    "",
    "Replaces `celeborn.worker.http.port` or `celeborn.master.http.port`.",
);

pub const MASTER: Endpoint = master(
    "master",
    Setting::port("celeborn.master.port", "9097", "A master's port."),
);
pub const MASTER_INTERNAL: Endpoint = master(
    "master-internal",
    Setting::port(
        "celeborn.master.internal.port",
        "8097",
        "A master's port for workers, if internal ports are on.",
    ),
);
pub const RAFT: Endpoint = Endpoint {
    name: "raft",
    port: Setting::port(
        "croupier.master.raft.port",
        "",
        "The port on which one of several masters listens for the others, if not the listed one.",
    ),
    bind: listeners::address(
        "croupier.master.raft.bind",
        "",
        "Its address. By default that of the listed `ratis.host`, else that of its other ports.",
    ),
};
pub const MASTER_HTTP: Endpoint = Endpoint {
    port: Setting::port("celeborn.master.http.port", "9098", "A master's HTTP port."),
    ..listeners::HTTP
};
pub const WORKER_HTTP: Endpoint = Endpoint {
    port: Setting::port("celeborn.worker.http.port", "9096", "A worker's HTTP port."),
    ..listeners::HTTP
};
pub const CONTROL: Endpoint = Endpoint {
    port: Setting::port(
        listeners::CONTROL.port.key(),
        "0",
        "The port for [commands](control.md), which find it through the state directory.",
    ),
    ..listeners::CONTROL
};

macro_rules! worker_port {
    ($name:literal, $users:literal) => {
        shuffle(
            $name,
            Setting::port(
                concat!("celeborn.worker.", $name, ".port"),
                "0",
                concat!(
                    "A worker's port for ",
                    $users,
                    ". With 0 it picks one, and keeps it."
                ),
            ),
        )
    };
}

const RPC: Endpoint = shuffle("rpc", member::RPC_PORT);
const PUSH: Endpoint = worker_port!("push", "writers");
const FETCH: Endpoint = worker_port!("fetch", "readers");
const REPLICATE: Endpoint = worker_port!("replicate", "other workers");
const INTERNAL: Endpoint = worker_port!("internal", "Celeborn's master, if internal ports are on");

const fn shuffle(name: &'static str, port: Setting<u16>) -> Endpoint {
    Endpoint {
        name,
        port,
        bind: BIND,
    }
}

const fn master(name: &'static str, port: Setting<u16>) -> Endpoint {
    Endpoint {
        bind: MASTER_HOST,
        ..shuffle(name, port)
    }
}

/// A master's ports for shuffles.
pub fn of_master(has_internal: bool) -> Vec<&'static Endpoint> {
    [&MASTER]
        .into_iter()
        .chain(has_internal.then_some(&MASTER_INTERNAL))
        .collect()
}

/// All of a worker's own ports.
pub fn of_worker(has_internal: bool) -> Vec<&'static Endpoint> {
    let always = [&RPC, &PUSH, &FETCH, &REPLICATE, &WORKER_HTTP, &CONTROL];
    always
        .into_iter()
        .chain(has_internal.then_some(&INTERNAL))
        .collect()
}

pub fn declarations() -> Vec<Declaration> {
    let endpoints = [
        MASTER,
        MASTER_INTERNAL,
        RAFT,
        MASTER_HTTP,
        WORKER_HTTP,
        CONTROL,
        RPC,
        PUSH,
        FETCH,
        REPLICATE,
        INTERNAL,
    ];
    let ports = endpoints
        .map(|endpoint| endpoint.port)
        .into_iter()
        .chain([HTTP_PORT]);
    let addresses = [BIND, RAFT.bind, WORKER_HTTP.bind, CONTROL.bind].map(|bind| bind.declaration);
    ports
        .map(|port| port.declaration)
        .chain(addresses)
        .collect()
}

/// The ports at which readers look for a worker's files.
pub enum EarlierPorts {
    /// By its own state.
    Remembered(Identity),
    /// By a master, for its name.
    Told(Identity),
}

/// Whether the settings give all ports by which clients know a worker.
pub fn are_all_set(settings: &Settings) -> Result<bool, SettingError> {
    let ports = [RPC, PUSH, FETCH, REPLICATE].map(|endpoint| settings.get(&endpoint.port));
    Ok(!Result::<Vec<_>, _>::from_iter(ports)?.contains(&0))
}

/// Opens each of a worker's ports: the one that is set, else the one it had, else a new one.
pub fn open_for_worker(
    listeners: &mut Listeners,
    settings: &Settings,
    earlier: &EarlierPorts,
    has_internal: bool,
) -> Result<member::Listeners, ListenError> {
    let (EarlierPorts::Remembered(identity) | EarlierPorts::Told(identity)) = earlier;
    let had = |position: usize| identity.ports.get(position).copied().unwrap_or(0);
    let mut open =
        |endpoint, had: i32| open_kept(listeners, &endpoint, settings, had as u16, earlier);
    Ok(member::Listeners {
        rpc: open(RPC, had(0))?,
        push: open(PUSH, had(1))?,
        fetch: open(FETCH, had(2))?,
        replicate: open(REPLICATE, had(3))?,
        internal: has_internal
            .then(|| open(INTERNAL, identity.internal_port))
            .transpose()?,
    })
}

fn open_kept(
    listeners: &mut Listeners,
    endpoint: &Endpoint,
    settings: &Settings,
    had: u16,
    earlier: &EarlierPorts,
) -> Result<TcpListener, ListenError> {
    let mut open = |port: u16| {
        listeners.open(
            endpoint,
            &settings.clone().with(endpoint.port.key(), port.to_string()),
        )
    };
    let is_taken = |error: &ListenError| matches!(error, ListenError::Bind { cause, .. } if cause.kind() == ErrorKind::AddrInUse);
    match (settings.get(&endpoint.port)?, had) {
        (0, 0) => {
            let mut picks = (1..MAX_PICKS).map(|_| open(fastrand::u16(PICKED_PORTS)));
            let settled = picks.find(|outcome| !outcome.as_ref().is_err_and(is_taken));
            settled.unwrap_or_else(|| open(0))
        }
        (0, had) => open(had).map_err(|error| match is_taken(&error) {
            true if matches!(earlier, EarlierPorts::Told(_)) => member::name_is_taken(had).into(),
            true => ListenError::Setting(endpoint.port.invalid(format!(
                "port {had} is taken, and readers look for this worker's files there; free it, or \
                 set another and give those files up"
            ))),
            false => error,
        }),
        (set, _) => open(set),
    }
}
