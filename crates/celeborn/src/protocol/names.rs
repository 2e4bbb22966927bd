//! The names of shuffles, workers and copies.

use std::fmt;
use std::str::FromStr;

use super::{DecodeError, pb};

/// The longest name of a directory, which an application's id becomes.
const MAX_APP_ID_BYTES: usize = 255;
/// The longest name in DNS.
const MAX_HOST_BYTES: usize = 255;

/// Accepts an id that can name a directory and stand in a log line.
pub fn check_app_id(id: &str) -> Result<(), DecodeError> {
    let is_bad = matches!(id, "" | "." | "..")
        || id.len() > MAX_APP_ID_BYTES
        || id.contains(|c: char| c == '/' || c.is_control());
    if is_bad {
        Err(DecodeError::Invalid("application id"))
    } else {
        Ok(())
    }
}

pub(super) fn is_host(host: &str) -> bool {
    (1..=MAX_HOST_BYTES).contains(&host.len()) && host.bytes().all(|b| b.is_ascii_graphic())
}

/// A shuffle of an application, written `<application>-<shuffle>`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ShuffleKey {
    /// The application's id, which has passed [`check_app_id`].
    pub app_id: String,
    /// Never negative, since the key is split at its last dash.
    pub shuffle_id: i32,
}

impl ShuffleKey {
    /// Checks both parts.
    pub fn new(app_id: &str, shuffle_id: i32) -> Result<Self, DecodeError> {
        check_app_id(app_id)?;
        if shuffle_id < 0 {
            return Err(DecodeError::Invalid("shuffle id"));
        }
        Ok(Self {
            app_id: app_id.to_owned(),
            shuffle_id,
        })
    }
}

impl FromStr for ShuffleKey {
    type Err = DecodeError;

    fn from_str(key: &str) -> Result<Self, DecodeError> {
        let invalid = || DecodeError::Invalid("shuffle key");
        let (app_id, shuffle_id) = key.rsplit_once('-').ok_or_else(invalid)?;
        Self::new(app_id, shuffle_id.parse().map_err(|_| invalid())?)
    }
}

impl fmt::Display for ShuffleKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.app_id, self.shuffle_id)
    }
}

/// Which of a partition's two copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Mode {
    /// The one that clients push to.
    Primary = 0,
    /// The one that the primary forwards to.
    Replica = 1,
}

impl Mode {
    /// Reads its number.
    pub fn from_wire(number: i32) -> Result<Self, DecodeError> {
        match number {
            0 => Ok(Self::Primary),
            1 => Ok(Self::Replica),
            _ => Err(DecodeError::Invalid("mode")),
        }
    }

    /// The other copy.
    pub fn other(self) -> Self {
        match self {
            Self::Primary => Self::Replica,
            Self::Replica => Self::Primary,
        }
    }
}

/// A worker's identity, written `host:rpc:push:fetch:replicate`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the names say it")]
pub struct WorkerId {
    pub host: String,
    pub rpc_port: u16,
    pub push_port: u16,
    pub fetch_port: u16,
    pub replicate_port: u16,
}

impl WorkerId {
    /// Checks a host and the four ports, in the order in which they are written.
    pub fn new(host: &str, ports: [i32; 4]) -> Result<Self, DecodeError> {
        if !is_host(host) {
            return Err(DecodeError::Invalid("worker host"));
        }
        let [
            Ok(rpc_port),
            Ok(push_port),
            Ok(fetch_port),
            Ok(replicate_port),
        ] = ports.map(u16::try_from)
        else {
            return Err(DecodeError::Invalid("worker port"));
        };
        Ok(Self {
            host: host.to_owned(),
            rpc_port,
            push_port,
            fetch_port,
            replicate_port,
        })
    }

    /// The four ports, in the order in which they are written.
    pub fn ports(&self) -> [i32; 4] {
        [
            self.rpc_port,
            self.push_port,
            self.fetch_port,
            self.replicate_port,
        ]
        .map(i32::from)
    }

    /// The worker as an entry of a list.
    pub fn to_info(&self) -> pb::WorkerInfo {
        let [rpc_port, push_port, fetch_port, replicate_port] = self.ports();
        pb::WorkerInfo {
            host: self.host.clone(),
            rpc_port,
            push_port,
            fetch_port,
            replicate_port,
        }
    }
}

impl FromStr for WorkerId {
    type Err = DecodeError;

    fn from_str(id: &str) -> Result<Self, DecodeError> {
        // From the right, since an IPv6 address has colons too.
        let mut parts = id.rsplitn(5, ':');
        let mut ports = [0; 4];
        for port in ports.iter_mut().rev() {
            let number = parts.next().and_then(|text| text.parse().ok());
            *port = number.ok_or(DecodeError::Invalid("worker id"))?;
        }
        Self::new(parts.next().unwrap_or_default(), ports)
    }
}

impl fmt::Display for WorkerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [rpc, push, fetch, replicate] = self.ports();
        write!(f, "{}:{rpc}:{push}:{fetch}:{replicate}", self.host)
    }
}

impl pb::UserIdentifier {
    /// The user as the key of a map, `` `tenant`.`name` ``.
    pub fn key(&self) -> String {
        format!("`{}`.`{}`", key_part(&self.tenant_id), key_part(&self.name))
    }

    /// The user whose [`key`](Self::key) this is.
    pub fn from_key(key: &str) -> Self {
        let (tenant, name) = Self::parts_of(key);
        Self {
            tenant_id: tenant.to_owned(),
            name: name.to_owned(),
        }
    }

    /// How the keys of all users of this key's tenant begin.
    pub fn tenant_prefix(key: &str) -> &str {
        (key.split_inclusive("`.`").next()).unwrap_or(key)
    }

    /// Whether a key has this name of a tenant or a user unchanged.
    pub fn is_plain(name: &str) -> bool {
        key_part(name) == name
    }

    /// The tenant and the name in a [`key`](Self::key).
    pub fn parts_of(key: &str) -> (&str, &str) {
        let (tenant, name) = key.split_once("`.`").unwrap_or((key, ""));
        (tenant.trim_start_matches('`'), name.trim_end_matches('`'))
    }
}

/// Celeborn's master drops a whole heartbeat over a part that is empty or has a line break.
fn key_part(name: &str) -> String {
    let is_awkward = |c: char| c.is_control() || matches!(c, '`' | '\u{2028}' | '\u{2029}');
    match name {
        "" => "default".to_owned(),
        name => name.replace(is_awkward, "_"),
    }
}

macro_rules! name_a_worker {
    ($($message:ident),*) => {$(
        impl pb::$message {
            /// The worker that it names.
            pub fn worker(&self) -> Result<WorkerId, DecodeError> {
                let ports = [self.rpc_port, self.push_port, self.fetch_port, self.replicate_port];
                WorkerId::new(&self.host, ports)
            }
        }
    )*};
}

name_a_worker!(
    WorkerInfo,
    PartitionLocation,
    RegisterWorker,
    HeartbeatFromWorker,
    WorkerLost
);
