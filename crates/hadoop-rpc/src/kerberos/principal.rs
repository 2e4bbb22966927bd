//! Principals as Hadoop's files write them, with `_HOST` or as a pattern. DNS is asked here.

use std::net::IpAddr;

use croupier_sys::gss;
use regex::Regex;

use super::KerberosError;

const HOST: &str = "_HOST";
const GLOB_CHARACTERS: [char; 4] = ['*', '?', '[', '{'];

/// `SERVICE[/HOST][@REALM]`. Hadoop takes no other principals.
#[derive(Debug, PartialEq)]
pub struct Principal<'a> {
    pub service: &'a str,
    pub host: Option<&'a str>,
    pub realm: Option<&'a str>,
}

impl<'a> Principal<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let split = |text: &'a str, separator| match text.split_once(separator) {
            Some((first, second)) => (first, Some(second)),
            None => (text, None),
        };
        let (name, realm) = split(text, '@');
        let (service, host) = split(name, '/');
        let mut parts = [Some(service), host, realm].into_iter().flatten();
        parts.all(is_plain).then_some(Self {
            service,
            host,
            realm,
        })
    }
}

/// After a backslash, the library would read a separator as a letter.
fn is_plain(part: &str) -> bool {
    !part.is_empty() && !part.contains(|one: char| "/@\\".contains(one) || one.is_control())
}

/// `principal` with `_HOST` replaced by this host's full name in lower case, as Hadoop does it.
/// It may wait for DNS.
pub fn on_this_host(principal: &str) -> String {
    if !has_placeholder(principal) {
        return principal.to_owned();
    }
    let own = dns_lookup::get_hostname().unwrap_or_default();
    on_host(principal, &canonical_name(&own).unwrap_or(own))
}

fn has_placeholder(principal: &str) -> bool {
    Principal::parse(principal).is_some_and(|principal| principal.host == Some(HOST))
}

fn on_host(principal: &str, host: &str) -> String {
    match has_placeholder(principal) {
        true => principal.replacen("/_HOST", &format!("/{}", host.to_lowercase()), 1),
        false => principal.to_owned(),
    }
}

/// Java's `getCanonicalHostName`: the name of the host's address, if it leads back there.
fn canonical_name(host: &str) -> Option<String> {
    let address = dns_lookup::lookup_host(host)
        .ok()?
        .min_by_key(IpAddr::is_ipv6)?;
    let name = dns_lookup::lookup_addr(&address).ok()?;
    let mut addresses = dns_lookup::lookup_host(&name).ok()?;
    addresses.any(|one| one == address).then_some(name)
}

pub(super) fn default_realm() -> Result<Option<String>, KerberosError> {
    gss::default_realm().map_err(|error| KerberosError::of(error, "finding the default realm"))
}

/// The principal that the server at `address` claims to be, if it is the `expected` one.
/// Otherwise anyone with a key in the realm could stand in for the server.
pub fn of_server(
    expected: &str,
    address: &str,
    service: &str,
    host: &str,
) -> Result<String, KerberosError> {
    let wrong = |expected: &str| {
        let offered = format!("{service}/{host}");
        KerberosError::WrongPrincipal(format!(
            "the server at {address} says that it is {offered:?}, and {expected} was expected"
        ))
    };
    if !is_plain(service) || !is_plain(host) {
        return Err(wrong(expected));
    }
    let realm = match expected.split_once('@') {
        Some((_, realm)) if !realm.contains(GLOB_CHARACTERS) => realm.to_owned(),
        _ => default_realm()?.ok_or_else(|| {
            KerberosError::other(format!("neither {expected} nor krb5.conf names a realm"))
        })?,
    };
    let offered = format!("{service}/{host}@{realm}");
    let fits = |expected: &str| match expected.contains('@') {
        true => fits_glob(expected, &offered),
        false => fits_glob(expected, &format!("{service}/{host}")),
    };
    let dialled = address.rsplit_once(':').map_or(address, |(host, _)| host);
    let dialled = dialled.trim_matches(['[', ']']);
    let mut candidate = on_host(expected, dialled);
    if !fits(&candidate)
        && has_placeholder(expected)
        && let Some(name) = canonical_name(dialled)
    {
        candidate = on_host(expected, &name);
    }
    match fits(&candidate) {
        true => Ok(offered),
        false => Err(wrong(&candidate)),
    }
}

/// Hadoop's `GlobPattern`. A malformed one fits nothing.
pub fn fits_glob(glob: &str, text: &str) -> bool {
    let (mut pattern, mut open_braces, mut previous) = (String::new(), 0_usize, ' ');
    for character in glob.chars() {
        match character {
            '*' => pattern.push_str(".*"),
            '?' => pattern.push('.'),
            '{' => {
                open_braces += 1;
                pattern.push_str("(?:");
            }
            ',' if open_braces > 0 => pattern.push('|'),
            '}' if open_braces > 0 => {
                open_braces -= 1;
                pattern.push(')');
            }
            '!' | '^' if previous == '[' => pattern.push('^'),
            '[' | ']' | '-' => pattern.push(character),
            _ => pattern.push_str(&regex::escape(character.encode_utf8(&mut [0; 4]))),
        }
        previous = character;
    }
    Regex::new(&format!("^(?:{pattern})$")).is_ok_and(|pattern| pattern.is_match(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_host_is_a_placeholder() {
        assert_eq!(on_host("rm/_HOST@R", "One.Example"), "rm/one.example@R");
        for other in ["_HOST@R", "rm/_HOST2@R", "rm/a@_HOST"] {
            assert_eq!(on_host(other, "one"), other);
        }
    }

    #[test]
    fn a_server_must_be_the_expected_one() {
        let offer = |expected, service, host| of_server(expected, "One:8032", service, host);
        assert_eq!(offer("rm/_HOST@R", "rm", "one").unwrap(), "rm/one@R");
        assert_eq!(offer("{nn,rm}/*.a@R", "rm", "b.a").unwrap(), "rm/b.a@R");
        for (expected, service, host) in [
            ("rm/one@R", "nm", "one"),
            ("rm/a.b@R", "rm", "a-b"),
            ("rm/[!o]*@R", "rm", "one"),
            ("rm/*@R", "rm", "one@OTHER"),
            ("*@R", "rm", "one\\"),
        ] {
            let outcome = offer(expected, service, host);
            assert!(
                matches!(outcome, Err(KerberosError::WrongPrincipal(_))),
                "{expected}: {outcome:?}"
            );
        }
    }
}
