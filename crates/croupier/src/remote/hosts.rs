//! Turns Celeborn's ways of naming this host into the addresses that Croupier binds and advertises.

use std::net::{IpAddr, ToSocketAddrs, UdpSocket};

use croupier_base::settings::{Declaration, Setting, SettingError, Settings};
use croupier_celeborn::member::{self, ADVERTISE, INTERNAL_MASTERS, MASTERS};
use croupier_celeborn::protocol::{is_plain_host, unbracketed};

use super::ports::{BIND, MASTER_HOST};
use crate::compat::celeborn::{LOCAL_HOSTNAME, LOCAL_IP};
use crate::compat::{overridden, stand_in, variable};
use crate::listeners;

/// Stands for this host in Celeborn's values.
const PLACEHOLDER: &str = "<localhost>";

const BIND_BY_ADDRESS: Setting<bool> = Setting::flag(
    "celeborn.network.bind.preferIpAddress",
    "true",
    "The default of `celeborn.network.advertise.preferIpAddress`.",
);
const ADVERTISE_ADDRESS: Setting<bool> = Setting::flag(
    "celeborn.network.advertise.preferIpAddress",
    "",
    "With `false` a worker advertises the name of its address, which outlasts a pod.",
);
pub const WILDCARD: Setting<bool> = Setting::flag(
    "celeborn.network.bind.wildcardAddress",
    "false",
    "Bind every interface, also for HTTP, whatever Celeborn's other keys and variables name.",
);
pub const MASTER_HTTP_HOST: Setting<String> = Setting::text(
    "celeborn.master.http.host",
    "",
    "The name or address of a master's HTTP port, unless `croupier.http.bind` is set.",
);
pub const WORKER_HTTP_HOST: Setting<String> = Setting::text(
    "celeborn.worker.http.host",
    "",
    "The name or address of a worker's HTTP port, unless `croupier.http.bind` is set.",
);

pub const DECLARATIONS: [Declaration; 6] = [
    BIND_BY_ADDRESS.declaration,
    ADVERTISE_ADDRESS.declaration,
    WILDCARD.declaration,
    MASTER_HOST.declaration,
    MASTER_HTTP_HOST.declaration,
    WORKER_HTTP_HOST.declaration,
];

/// Sets `croupier.bind` and `croupier.http.bind`, unless they are set.
pub fn bind(settings: &mut Settings, http_host: &Setting<String>) -> Result<(), SettingError> {
    let (is_wildcard, http) = (settings.get(&WILDCARD)?, listeners::HTTP.bind.key());
    if is_wildcard {
        if settings.get(&BIND)?.is_some_and(|ip| !ip.is_unspecified()) {
            overridden(settings, WILDCARD.key(), BIND.key());
        }
    } else if let Some((ip, origin)) = exported_address()? {
        if settings.text(BIND.key()).is_none() && !is_own(&ip) {
            return Err(SettingError::invalid(origin, not_own(&ip.to_string())));
        }
        stand_in(settings, BIND.key(), &ip.to_string(), origin);
    }
    match given(settings, http_host.key()) {
        Some(_) if settings.text(http).is_some() => overridden(settings, http_host.key(), http),
        _ if is_wildcard => stand_in(settings, http, "0.0.0.0", WILDCARD.key()),
        Some(host) => {
            let ip = own_address(settings, http_host.key(), &host)?;
            settings.set_from(http, &ip.to_string(), http_host.key());
        }
        None => {}
    }
    Ok(())
}

/// Leaves in `celeborn.master.host` the address that a master in this process binds, or unsets it
/// if that is every interface.
pub fn bind_master(settings: &mut Settings) -> Result<(), SettingError> {
    let (key, common) = (MASTER_HOST.key(), settings.get(&BIND)?);
    // The setting beats only that variable, as in Celeborn.
    let is_overridden = common.is_some() && settings.origin(BIND.key()) != Some(LOCAL_IP);
    let ip = match given(settings, key).filter(|host| host != PLACEHOLDER) {
        Some(_) if is_overridden => {
            overridden(settings, key, BIND.key());
            common
        }
        Some(host) if !settings.get(&WILDCARD)? => Some(own_address(settings, key, &host)?),
        _ => common,
    };
    match ip {
        Some(ip) => settings.set(key, ip.to_string()),
        None => settings.remove(key),
    }
    Ok(())
}

/// Sets `croupier.worker.advertise`, unless it is set or its default is what is asked for.
pub fn advertise(settings: &mut Settings) -> Result<(), SettingError> {
    let preference = match settings.text(ADVERTISE_ADDRESS.key()) {
        Some(_) => ADVERTISE_ADDRESS,
        None => BIND_BY_ADDRESS,
    };
    let (prefers_address, key) = (settings.get(&preference)?, ADVERTISE.key());
    if settings.get(&ADVERTISE)?.is_empty() {
        settings.remove(key);
    }
    if let Some(host) = variable(LOCAL_HOSTNAME) {
        stand_in(settings, key, unbracketed(&host), LOCAL_HOSTNAME);
    } else if !prefers_address {
        let ip = local_address(settings)?;
        match dns_lookup::lookup_addr(&ip)
            .ok()
            .filter(|name| is_plain_host(name))
        {
            Some(name) => stand_in(settings, key, &name, preference.key()),
            None if settings.text(key).is_some() => overridden(settings, preference.key(), key),
            None => settings.remark(
                format!("{} has no effect here: {ip} has no name", preference.key()),
                "pass --advertise with a name that outlasts the address",
            ),
        }
    } else if exported_ip()?.is_some() {
        let ip = local_address(settings)?;
        stand_in(settings, key, &ip.to_string(), LOCAL_IP);
    }
    // A master on this host need not listen on loopback.
    for key in [MASTERS.key(), INTERNAL_MASTERS.key()] {
        if let Some(masters) = given(settings, key).filter(|text| text.contains(PLACEHOLDER)) {
            let host = match local_address(settings)? {
                IpAddr::V4(ip) => ip.to_string(),
                IpAddr::V6(ip) => format!("[{ip}]"),
            };
            settings.set(key, masters.replace(PLACEHOLDER, &host));
        }
    }
    Ok(())
}

fn given(settings: &Settings, key: &str) -> Option<String> {
    let text = settings.text(key).filter(|text| !text.is_empty());
    text.map(str::to_owned)
}

/// The address that the variables ask to bind. A name that leads elsewhere is only advertised.
fn exported_address() -> Result<Option<(IpAddr, &'static str)>, SettingError> {
    let named = variable(LOCAL_HOSTNAME).and_then(|host| resolve(&host).ok());
    Ok(match named.into_iter().flatten().find(is_own) {
        Some(ip) => Some((ip, LOCAL_HOSTNAME)),
        None => exported_ip()?.map(|ip| (ip, LOCAL_IP)),
    })
}

fn exported_ip() -> Result<Option<IpAddr>, SettingError> {
    let addresses = variable(LOCAL_IP).map(|host| resolve(&host)).transpose();
    let addresses = addresses.map_err(|problem| SettingError::invalid(LOCAL_IP, problem))?;
    Ok(addresses
        .into_iter()
        .flatten()
        .find(|ip| !ip.is_unspecified()))
}

/// The address by which other machines know this one.
fn local_address(settings: &Settings) -> Result<IpAddr, SettingError> {
    let bound = settings.get(&BIND)?.filter(|ip| !ip.is_unspecified());
    if let Some(ip) = bound.or(exported_ip()?) {
        return Ok(ip);
    }
    let interfaces = member::interface_addresses().unwrap_or_default();
    let named = (dns_lookup::get_hostname().ok()).and_then(|name| resolve(&name).ok());
    let named = named
        .into_iter()
        .flatten()
        .find(|ip| interfaces.contains(ip));
    Ok((named.or(interfaces.first().copied())).unwrap_or([127, 0, 0, 1].into()))
}

/// The address of this machine that `host`, the value of `key`, stands for.
pub fn own_address(settings: &Settings, key: &str, host: &str) -> Result<IpAddr, SettingError> {
    if host == PLACEHOLDER {
        return local_address(settings);
    }
    let addresses = resolve(host).map_err(|problem| settings.invalid(key, &problem))?;
    let own = addresses.into_iter().find(is_own);
    own.ok_or_else(|| settings.invalid(key, &not_own(host)))
}

pub fn is_this_machine(host: &str) -> bool {
    resolve(host).is_ok_and(|addresses| addresses.iter().any(is_own))
}

fn not_own(host: &str) -> String {
    let wildcard = WILDCARD.key();
    format!("{host} is not this machine; correct it, or set {wildcard}=true")
}

/// IPv4 first, as Java has it.
fn resolve(host: &str) -> Result<Vec<IpAddr>, String> {
    let host = unbracketed(host);
    if host.parse::<IpAddr>().is_err() && !is_plain_host(host) {
        return Err(format!(
            "expected a host's name or address, no port, found {host:?}"
        ));
    }
    let found = (host, 0).to_socket_addrs();
    let found = found.map_err(|error| format!("cannot resolve {host}: {error}"))?;
    let mut addresses = Vec::from_iter(found.map(|address| address.ip()));
    addresses.sort_by_key(IpAddr::is_ipv6);
    Ok(addresses)
}

fn is_own(ip: &IpAddr) -> bool {
    UdpSocket::bind((*ip, 0)).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_master_on_every_interface_has_no_host_to_list() {
        let key = MASTER_HOST.key();
        let mut settings = Settings::new();
        bind_master(&mut settings).unwrap();
        assert_eq!(settings.text(key), None);

        settings.set(key, "127.0.0.1");
        bind_master(&mut settings).unwrap();
        assert_eq!(settings.text(key), Some("127.0.0.1"));

        settings.set(WILDCARD.key(), "true");
        bind_master(&mut settings).unwrap();
        assert_eq!(settings.text(key), None);
    }
}
