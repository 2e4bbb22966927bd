//! Listening sockets: inherited from systemd or an earlier process, or bound as the settings say.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use croupier_base::settings::{Setting, SettingError, Settings};
use socket2::{Domain, SockRef, Socket, Type};

/// One of the daemon's ports.
pub struct Endpoint {
    /// Its name in the log, and systemd's `FileDescriptorName` for it.
    pub name: &'static str,
    pub port: Setting<u16>,
    /// `None` stands for every interface.
    pub bind: Setting<Option<IpAddr>>,
}

pub const SHUFFLE: Endpoint = Endpoint {
    name: "shuffle",
    port: Setting::port("spark.shuffle.service.port", "7337", "The shuffle port."),
    bind: address(
        "croupier.bind",
        "",
        "The shuffle port's address. By default every interface, IPv4 and IPv6.",
    ),
};

pub const HTTP: Endpoint = Endpoint {
    name: "http",
    port: Setting::port(
        "croupier.http.port",
        "7338",
        "The port for the status page, `/metrics` and `/health`.",
    ),
    bind: address(
        "croupier.http.bind",
        "127.0.0.1",
        "The HTTP port's address. Reading needs no credentials, unless [a master or a worker is told so](rest.md#users).",
    ),
};

pub const CONTROL: Endpoint = Endpoint {
    name: "control",
    port: Setting::port(
        "croupier.control.port",
        "7339",
        "The port for [commands and the YARN bridge](control.md).",
    ),
    bind: address(
        "croupier.control.bind",
        "127.0.0.1",
        "The control port's address.",
    ),
};

/// An inherited socket with any other name is the shuffle port, so a plain unit needs no name.
const OTHER_NAMES: [&str; 2] = ["http", "control"];

/// Declares the address that a port is bound to.
pub const fn address(
    key: &'static str,
    default: &'static str,
    meaning: &'static str,
) -> Setting<Option<IpAddr>> {
    Setting::new(key, "IP address", default, meaning, |text| {
        let parsed = (!text.is_empty()).then(|| text.parse()).transpose();
        parsed.map_err(|_| "an IP address, such as 127.0.0.1 or ::1".to_owned())
    })
}

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error("cannot listen for {name} on port {port} ({key}): {cause}")]
    Bind {
        name: &'static str,
        port: u16,
        key: &'static str,
        cause: io::Error,
    },
    #[error("cannot use the sockets passed by systemd: {0}")]
    Inherited(io::Error),
    #[error(
        "systemd passed a socket for {name} on {address}, but {key} is {value}: change \
         ListenStream= in the socket unit, or the setting"
    )]
    Contradicted {
        name: &'static str,
        address: SocketAddr,
        key: &'static str,
        value: String,
    },
}

/// A listener that goes from one process to another.
pub struct Port {
    /// That of its endpoint.
    pub name: String,
    pub listener: TcpListener,
    /// Then the socket unit chooses what the settings leave open.
    pub is_from_systemd: bool,
}

/// Hands out the listener for each endpoint.
#[derive(Default)]
pub struct Listeners {
    inherited: Vec<Port>,
    opened: Vec<(&'static str, SocketAddr)>,
}

impl Listeners {
    /// Takes over the sockets that systemd passed, if any.
    pub fn inherit() -> Result<Self, ListenError> {
        let mut inherited = Vec::<Port>::new();
        for (given, listener) in
            croupier_sys::inherited_listeners().map_err(ListenError::Inherited)?
        {
            let name = OTHER_NAMES
                .into_iter()
                .find(|name| *name == given)
                .unwrap_or(SHUFFLE.name);
            if inherited.iter().any(|other| other.name == name) {
                let problem = format!("there is more than one for {name}");
                return Err(ListenError::Inherited(io::Error::other(problem)));
            }
            check_is_tcp_listener(&listener).map_err(ListenError::Inherited)?;
            inherited.push(Port {
                name: name.to_owned(),
                listener,
                is_from_systemd: true,
            });
        }
        Ok(Self {
            inherited,
            opened: Vec::new(),
        })
    }

    /// Uses an earlier process's listeners wherever the settings have not changed.
    pub fn take_over(&mut self, ports: Vec<Port>) {
        self.inherited.extend(ports);
    }

    /// Connections queue on the listener from now on, so none is refused while the state loads.
    pub fn open(
        &mut self,
        endpoint: &Endpoint,
        settings: &Settings,
    ) -> Result<TcpListener, ListenError> {
        Ok(self.open_port(endpoint, settings)?.listener)
    }

    /// The same, for a listener that a later process may take over.
    pub fn open_port(
        &mut self,
        endpoint: &Endpoint,
        settings: &Settings,
    ) -> Result<Port, ListenError> {
        let (name, key) = (endpoint.name, endpoint.port.key());
        let port = settings.get(&endpoint.port)?;
        // An empty value must not open a loopback port to the network.
        let ip = settings
            .get(&endpoint.bind)?
            .or(Settings::new().get(&endpoint.bind)?);
        for inherited in Vec::from_iter(self.inherited.extract_if(.., |own| own.name == name)) {
            let address = (inherited.listener.local_addr()).map_err(ListenError::Inherited)?;
            if inherited.is_from_systemd {
                check_agreement(endpoint, address, settings)?;
            } else if !(has_port(address, port) && has_ip(address, ip)) {
                continue;
            }
            self.opened.push((name, address));
            return Ok(inherited);
        }
        let (address, listener) = bind(ip, port)
            .and_then(|listener| Ok((listener.local_addr()?, listener)))
            .map_err(|cause| ListenError::Bind {
                name,
                port,
                key,
                cause,
            })?;
        self.opened.push((name, address));
        Ok(Port {
            name: name.to_owned(),
            listener,
            is_from_systemd: false,
        })
    }

    /// The name and real address of each listener that was opened.
    pub fn addresses(&self) -> &[(&'static str, SocketAddr)] {
        &self.opened
    }
}

/// A setting that limits who can connect must not be overruled by a socket unit.
fn check_agreement(
    endpoint: &Endpoint,
    address: SocketAddr,
    settings: &Settings,
) -> Result<(), ListenError> {
    let (port, ip) = (
        settings.given(&endpoint.port)?,
        settings.given(&endpoint.bind)?.flatten(),
    );
    let (key, value) = match (port, ip) {
        (Some(port), _) if !has_port(address, port) => (endpoint.port.key(), port.to_string()),
        (_, Some(ip)) if !has_ip(address, Some(ip)) => (endpoint.bind.key(), ip.to_string()),
        _ => return Ok(()),
    };
    Err(ListenError::Contradicted {
        name: endpoint.name,
        address,
        key,
        value,
    })
}

fn has_port(address: SocketAddr, port: u16) -> bool {
    port == 0 || port == address.port()
}

fn has_ip(address: SocketAddr, ip: Option<IpAddr>) -> bool {
    match ip.filter(|ip| !ip.is_unspecified()) {
        Some(ip) => ip.to_canonical() == address.ip().to_canonical(),
        None => address.ip().is_unspecified(),
    }
}

/// Accepting on anything else would fail for ever, in a service that looks healthy.
fn check_is_tcp_listener(listener: &TcpListener) -> io::Result<()> {
    let socket = SockRef::from(listener);
    let is_tcp = socket.r#type()? == Type::STREAM && socket.local_addr()?.as_socket().is_some();
    // With `Accept=yes`, systemd passes a connection.
    if is_tcp && socket.peer_addr().is_err() {
        return Ok(());
    }
    Err(io::Error::other(
        "expected a TCP port in ListenStream=, with Accept=no",
    ))
}

fn bind(ip: Option<IpAddr>, port: u16) -> io::Result<TcpListener> {
    let socket_for = |ip: IpAddr| {
        let address = SocketAddr::new(ip, port);
        Socket::new(Domain::for_address(address), Type::STREAM, None)
            .map(|socket| (socket, address))
    };
    let (socket, address) = match ip {
        Some(ip) => socket_for(ip)?,
        // A kernel without IPv6 refuses the first.
        None => socket_for(Ipv6Addr::UNSPECIFIED.into())
            .or_else(|_| socket_for(Ipv4Addr::UNSPECIFIED.into()))?,
    };
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket
        .bind(&address.into())
        .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", address.ip())))?;
    // The kernel lowers this to its own limit.
    socket.listen(i32::MAX)?;
    Ok(socket.into())
}
