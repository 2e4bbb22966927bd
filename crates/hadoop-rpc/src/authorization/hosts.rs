//! Hadoop's `MachineList`.

use std::net::IpAddr;

use ipnet::IpNet;

use super::acl::items;

/// Addresses, ranges of them, and names.
#[derive(Clone, Debug, Default)]
pub struct Hosts {
    is_everywhere: bool,
    networks: Vec<IpNet>,
    names: Vec<String>,
}

impl Hosts {
    pub fn everywhere() -> Self {
        Self {
            is_everywhere: true,
            ..Self::default()
        }
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let items = items(text);
        if items == ["*"] {
            return Ok(Self::everywhere());
        }
        let mut hosts = Self::default();
        for item in items {
            match (item.parse::<IpAddr>(), item.parse()) {
                (Ok(address), _) => hosts.networks.push(address.into()),
                (_, Ok(network)) => hosts.networks.push(network),
                _ if item.contains('/') => return Err(format!("{item:?} is not a CIDR range")),
                _ => hosts.names.push(item),
            }
        }
        Ok(hosts)
    }

    /// Looks the names up, once, as Hadoop does. It blocks.
    pub fn resolved(mut self) -> Self {
        for name in std::mem::take(&mut self.names) {
            match dns_lookup::lookup_host(&name) {
                Ok(addresses) => self.networks.extend(addresses.map(IpNet::from)),
                Err(error) => tracing::warn!(name, %error, "a listed host is unknown"),
            }
        }
        self
    }

    pub fn include(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        self.is_everywhere || self.networks.iter().any(|one| one.contains(&address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_and_ranges_match_however_the_socket_spells_them() {
        let hosts = Hosts::parse("192.0.2.0/25, 198.51.100.7").unwrap();
        let includes = |address: &str| hosts.include(address.parse().unwrap());
        assert!(includes("192.0.2.127") && includes("::ffff:198.51.100.7"));
        assert!(!includes("192.0.2.128") && !includes("198.51.100.8"));
        assert!(Hosts::parse("192.0.2.0/33").is_err());
    }
}
