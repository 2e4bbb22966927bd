//! The masters that the settings list, and which of them this one is.

use std::collections::BTreeSet;

use croupier_base::settings::{Declaration, Setting, SettingError, Settings};
use croupier_raft::{MAX_MEMBERS, Peer, Profile};

use crate::protocol::{Address, format_address, is_plain_host, parse_address_or_host, unbracketed};

/// Followed by a master's id and one of [`NODE_KEYS`], without its own start.
pub const NODE_PREFIX: &str = "celeborn.master.ha.node.";
/// Stands for a master's id in the keys that describe it.
pub const ANY_ID: &str = "<id>";
/// That of a master whose settings list none.
const SINGLE: &str = "master";
const MAX_NAME_BYTES: usize = 300;

/// Turns the keys that describe each master on.
pub const ENABLED: Setting<bool> = Setting::flag(
    "celeborn.master.ha.enabled",
    "false",
    "Whether the masters that `celeborn.master.ha.node.<id>.host` lists form a \
     [group](high-availability.md).",
);
/// Which of the listed masters this one is.
pub const OWN_ID: Setting<String> = Setting::text(
    "celeborn.master.ha.node.id",
    "",
    "This master's id. By default that of the listed master whose host is this machine.",
);
/// The short way to list them.
pub const PEERS: Setting<Vec<String>> = Setting::list(
    "croupier.master.peers",
    "",
    "All masters of the group as `HOST[:RAFT_PORT]`, in place of the `celeborn.master.ha` keys. \
     Each entry is also that master's id.",
);
const HOST: Setting<String> = Setting::text(
    "celeborn.master.ha.node.<id>.host",
    "",
    "The name or address of one master. It replaces that master's `celeborn.master.host`.",
);
const PORT: Setting<u16> = Setting::port(
    "celeborn.master.ha.node.<id>.port",
    "9097",
    "It replaces that master's `celeborn.master.port`.",
);
const INTERNAL_PORT: Setting<u16> = Setting::port(
    "celeborn.master.ha.node.<id>.internal.port",
    "8097",
    "It replaces that master's `celeborn.master.internal.port`.",
);
const RAFT_HOST: Setting<String> = Setting::text(
    "celeborn.master.ha.node.<id>.ratis.host",
    "",
    "Where the other masters reach it. By default its host.",
);
const RAFT_PORT: Setting<u16> = Setting::port(
    "celeborn.master.ha.node.<id>.ratis.port",
    "9872",
    "Its port for the other masters.",
);

/// The keys that describe each master.
pub const NODE_KEYS: [Declaration; 5] = [
    HOST.declaration,
    PORT.declaration,
    INTERNAL_PORT.declaration,
    RAFT_HOST.declaration,
    RAFT_PORT.declaration,
];

/// A master as the settings describe it.
#[derive(Clone, Debug)]
pub struct Listed {
    /// Unique among them.
    pub id: String,
    /// Where applications and workers reach it.
    pub host: String,
    /// Its ports for the two, unless it takes them from the keys of a single master.
    pub ports: Option<(u16, u16)>,
    /// Where the other masters reach it.
    pub raft: Address,
}

/// The ids that occur in the keys that describe masters.
pub fn ids(settings: &Settings) -> BTreeSet<String> {
    let keys = (settings.iter()).filter_map(|(key, _)| key.strip_prefix(NODE_PREFIX));
    keys.filter_map(|rest| Some(rest.split_once('.')?.0.to_owned()))
        .collect()
}

/// The masters that the settings list; none for a single master.
pub fn listed(settings: &Settings) -> Result<Vec<Listed>, SettingError> {
    let (entries, is_enabled) = (settings.get(&PEERS)?, settings.get(&ENABLED)?);
    let (key, all): (_, Result<Vec<_>, _>) = match (entries.is_empty(), is_enabled) {
        (true, false) => return Ok(Vec::new()),
        (true, true) => {
            let described = ids(settings).into_iter().map(|id| described(settings, id));
            (ENABLED.key(), described.collect())
        }
        (false, _) => {
            let entry = |text| entry(text).map_err(|why| settings.invalid(PEERS.key(), &why));
            (PEERS.key(), entries.into_iter().map(entry).collect())
        }
    };
    let all = all?;
    let is_twin = |(number, one): &(usize, &Listed)| {
        all[..*number].iter().any(|other| other.raft == one.raft)
    };
    let problem = if all.is_empty() {
        format!("no master is listed: set {} for each", HOST.key())
    } else if all.len() > MAX_MEMBERS {
        format!(
            "{} masters are listed, and the limit is {MAX_MEMBERS}",
            all.len()
        )
    } else if let Some((_, twin)) = all.iter().enumerate().find(is_twin) {
        let address = format_address(&twin.raft);
        format!("two masters are listed at {address}: give each its own host or Raft port")
    } else {
        return Ok(all);
    };
    Err(settings.invalid(key, &problem))
}

/// Reads `HOST[:RAFT_PORT]`.
pub fn raft_address(text: &str) -> Result<Address, String> {
    let port = Settings::new()
        .get(&RAFT_PORT)
        .map_err(|error| error.to_string())?;
    parse_address_or_host(text, port)
        .ok_or_else(|| format!("expected HOST or HOST:PORT, found {text:?}"))
}

/// Says what is wrong with a master's id.
pub fn check_id(id: &str) -> Result<(), String> {
    match (1..=MAX_NAME_BYTES).contains(&id.len()) && id.bytes().all(|b| b.is_ascii_graphic()) {
        true => Ok(()),
        false => Err(format!(
            "an id has 1 to {MAX_NAME_BYTES} ASCII characters and no space"
        )),
    }
}

fn entry(id: String) -> Result<Listed, String> {
    let raft = raft_address(&id)?;
    Ok(Listed {
        id,
        host: raft.0.clone(),
        ports: None,
        raft,
    })
}

fn described(settings: &Settings, id: String) -> Result<Listed, SettingError> {
    let key = |general: &str| general.replace(ANY_ID, &id);
    check_id(&id).map_err(|problem| settings.invalid(&key(HOST.key()), &problem))?;
    let host = |setting: Setting<String>, default: &str| {
        let key = key(setting.key());
        let text = settings.text(&key).unwrap_or(default);
        let host = unbracketed(text);
        let problem = format!("expected one host's name or address, no port, found {text:?}");
        (is_plain_host(host).then(|| host.to_owned()))
            .ok_or_else(|| settings.invalid(&key, &problem))
    };
    let port = |setting: Setting<u16>| {
        let key = key(setting.key());
        let text = settings.text(&key).unwrap_or(setting.declaration.default);
        let problem = format!("expected a port from 1 to 65535, found {text:?}");
        (text.parse().ok().filter(|&port| port != 0))
            .ok_or_else(|| settings.invalid(&key, &problem))
    };
    let own = host(HOST, "")?;
    Ok(Listed {
        ports: Some((port(PORT)?, port(INTERNAL_PORT)?)),
        raft: (host(RAFT_HOST, &own)?, port(RAFT_PORT)?),
        host: own,
        id,
    })
}

/// The listed masters, and this one among them.
pub(super) struct Peers {
    all: Vec<Listed>,
    own: Option<Listed>,
}

impl Peers {
    pub fn new(settings: &Settings) -> Result<Self, SettingError> {
        let all = listed(settings)?;
        let own = (!all.is_empty())
            .then(|| own(settings, &all).cloned())
            .transpose()?;
        Ok(Self { all, own })
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn profile(&self, port: u16, internal_port: u16) -> Profile {
        let Some(own) = &self.own else {
            let name = SINGLE.to_owned();
            return Profile {
                name,
                ..Profile::default()
            };
        };
        Profile {
            name: own.id.clone(),
            raft_address: format_address(&own.raft),
            address: format_address(&(own.host.clone(), port)),
            internal_address: format_address(&(own.host.clone(), internal_port)),
        }
    }

    pub fn for_raft(&self) -> Vec<Peer> {
        let peer = |one: &Listed| Peer {
            name: one.id.clone(),
            raft_address: format_address(&one.raft),
        };
        self.all.iter().map(peer).collect()
    }
}

/// The one that [`OWN_ID`] names.
pub fn own<'a>(settings: &Settings, all: &'a [Listed]) -> Result<&'a Listed, SettingError> {
    let id = settings.get(&OWN_ID)?;
    all.iter().find(|one| one.id == id).ok_or_else(|| {
        let ids = Vec::from_iter(all.iter().map(|one| one.id.as_str())).join(", ");
        let problem = format!("expected one of the listed masters ({ids}), found {id:?}");
        settings.invalid(OWN_ID.key(), &problem)
    })
}
