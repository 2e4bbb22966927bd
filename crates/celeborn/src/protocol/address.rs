//! Hosts and ports, as settings and redirects spell them.

use super::WorkerId;

/// A host and a port.
pub type Address = (String, u16);

/// Reads `host:port` or `[host]:port`.
pub fn parse_address(text: &str) -> Option<Address> {
    let (host, port) = text.rsplit_once(':')?;
    let host = unbracketed(host);
    let port = port.parse().ok().filter(|&port| port != 0)?;
    is_plain_host(host).then(|| (host.to_owned(), port))
}

/// Also reads a host alone.
pub fn parse_address_or_host(text: &str, usual_port: u16) -> Option<Address> {
    let without_port = is_plain_host(text).then(|| (text.to_owned(), usual_port));
    without_port.or_else(|| parse_address(text))
}

/// A host without the brackets that an IPv6 address may have.
pub fn unbracketed(host: &str) -> &str {
    host.trim_start_matches('[').trim_end_matches(']')
}

/// The reverse of [`parse_address`].
pub fn format_address((host, port): &Address) -> String {
    match host.contains(':') {
        true => format!("[{host}]:{port}"),
        false => format!("{host}:{port}"),
    }
}

/// Whether `text` is the name or address of one host, without brackets or a port.
pub fn is_plain_host(text: &str) -> bool {
    let is_name = || (text.bytes()).all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b));
    let address = text.parse::<std::net::IpAddr>();
    WorkerId::new(text, [0; 4]).is_ok()
        && address.map_or_else(|_| is_name(), |ip| !ip.is_unspecified())
}
