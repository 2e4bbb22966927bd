//! Finds this master among the listed ones, and gives it the host and ports listed for it.

use croupier_base::settings::{SettingError, Settings};
use croupier_celeborn::master::peers::{self, ANY_ID, Listed, NODE_KEYS, NODE_PREFIX, OWN_ID};

use super::hosts::{self, WILDCARD};
use super::ports::{BIND, MASTER, MASTER_HOST, MASTER_INTERNAL, RAFT};
use crate::compat::celeborn::LOCAL_IP;
use crate::compat::stand_in;

/// Celeborn still reads the keys under this name.
const FORMER_PREFIX: &str = "celeborn.ha.master.node.";

/// Gives the keys that describe masters their present names, and returns them under both.
pub fn keys(settings: &mut Settings) -> Vec<String> {
    let mut keys = Vec::new();
    for (key, value) in settings.clone().iter() {
        if let Some(rest) = key.strip_prefix(FORMER_PREFIX) {
            stand_in(settings, &[NODE_PREFIX, rest].concat(), value, key);
            keys.push(key.to_owned());
        }
    }
    for id in peers::ids(settings) {
        keys.extend(NODE_KEYS.map(|declared| declared.key.replace(ANY_ID, &id)));
    }
    keys
}

/// Sets this master's id, and the keys of a single master to what is listed under that id.
pub fn take_own_entry(settings: &mut Settings) -> Result<(), SettingError> {
    let all = peers::listed(settings)?;
    if all.is_empty() {
        return Ok(());
    }
    if settings.get(&OWN_ID)?.is_empty() {
        settings.set(OWN_ID.key(), &on_this_machine(settings, &all)?.id);
    }
    let own = peers::own(settings, &all)?;
    let origin = |name: &str| format!("{NODE_PREFIX}{}.{name}", own.id);
    let raft_origin = match own.ports {
        Some(_) => origin("ratis.port"),
        None => peers::PEERS.key().to_owned(),
    };
    stand_in(
        settings,
        RAFT.port.key(),
        &own.raft.1.to_string(),
        &raft_origin,
    );
    let Some((port, internal_port)) = own.ports else {
        return Ok(());
    };
    settings.set_from(MASTER.port.key(), &port.to_string(), &origin("port"));
    let key = MASTER_INTERNAL.port.key();
    settings.set_from(key, &internal_port.to_string(), &origin("internal.port"));
    let is_bound = settings.get(&BIND)?.is_some() && settings.origin(BIND.key()) != Some(LOCAL_IP);
    if !is_bound && !settings.get(&WILDCARD)? {
        settings.set_from(MASTER_HOST.key(), &own.host, &origin("host"));
        if own.raft.0 != own.host {
            let ip = hosts::own_address(settings, &origin("ratis.host"), &own.raft.0)?;
            stand_in(
                settings,
                RAFT.bind.key(),
                &ip.to_string(),
                &origin("ratis.host"),
            );
        }
    }
    Ok(())
}

/// The Raft port is bound like the others, unless something says otherwise.
pub fn bind_raft(settings: &mut Settings) -> Result<(), SettingError> {
    if let (None, Some(ip)) = (settings.get(&RAFT.bind)?, settings.get(&MASTER_HOST)?) {
        settings.set(RAFT.bind.key(), ip.to_string());
    }
    Ok(())
}

fn on_this_machine<'a>(settings: &Settings, all: &'a [Listed]) -> Result<&'a Listed, SettingError> {
    let local = Vec::from_iter(all.iter().filter(|one| hosts::is_this_machine(&one.raft.0)));
    let ids = |some: &[&Listed]| Vec::from_iter(some.iter().map(|one| &*one.id)).join(", ");
    let problem = match local[..] {
        [own] => return Ok(own),
        [] => format!(
            "none of the listed masters ({}) is on this machine: correct the list, or name this \
             one with --node",
            ids(&Vec::from_iter(all))
        ),
        _ => format!(
            "several listed masters ({}) are on this machine: name this one with --node",
            ids(&local)
        ),
    };
    Err(settings.invalid(OWN_ID.key(), &problem))
}
