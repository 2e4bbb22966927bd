//! Who may act for whom, and who may call which protocol.

mod acl;
pub(crate) mod hosts;

use std::cell::LazyCell;
use std::collections::HashMap;
use std::net::IpAddr;

pub use self::acl::Acl;
use self::acl::items;
use self::hosts::Hosts;
use crate::{Authentication, Caller, Configuration, ConfigurationError};

const IS_ON: &str = "hadoop.security.authorization";
const DEFAULT_ACL: &str = "security.service.authorization.default.acl";
const DEFAULT_HOSTS: &str = "security.service.authorization.default.hosts";
const PROXY_USER: &str = "hadoop.proxyuser.";
const STATIC_GROUPS: &str = "hadoop.user.group.static.mapping.overrides";

/// A server's proxy users and service ACLs. They are applied when a connection opens, and a
/// user's groups are those that the operating system gives. A [`Router`](crate::Router) also checks
/// each call, which may be to another protocol than its connection's. Other handlers do not.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Authorization {
    proxy_users: HashMap<String, Grant>,
    /// `None` leaves every protocol open.
    services: Option<Vec<ServiceAcl>>,
    static_groups: HashMap<String, Vec<String>>,
    is_for_kerberos_only: bool,
}

#[derive(Clone, Debug, Default)]
struct Grant {
    acl: Acl,
    hosts: Hosts,
}

#[derive(Clone, Debug)]
struct ServiceAcl {
    protocol: String,
    allowed: Grant,
    blocked: Grant,
}

impl Authorization {
    /// No proxy users, and every protocol open to all who are admitted.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads `hadoop.proxyuser.*` and the static mapping of users to groups. If
    /// `hadoop.security.authorization` is on, only `services` can be called: each is a protocol's
    /// name with the key of its ACL, such as `security.client.protocol.acl`. The `.blocked` and
    /// `.hosts` keys beside it, and the defaults of all four, apply as in Hadoop.
    ///
    /// It blocks while it looks up the hosts that are listed by name.
    pub fn from_configuration(
        cluster: &Configuration,
        services: &[(&str, &str)],
    ) -> Result<Self, ConfigurationError> {
        let mut authorization = Self::new();
        let keys = (cluster.unexpanded()).filter_map(|(key, _)| key.strip_prefix(PROXY_USER));
        for name in keys.filter_map(|key| key.strip_suffix(".hosts")) {
            let key = |field| format!("{PROXY_USER}{name}.{field}");
            let list = |field| items(&cluster.get(&key(field)).unwrap_or_default());
            let grant = Grant {
                acl: Acl::new(list("users"), list("groups")),
                hosts: hosts(&key("hosts"), cluster.get(&key("hosts")))?,
            };
            authorization.proxy_users.insert(name.to_owned(), grant);
        }
        let mapping = cluster.get(STATIC_GROUPS).unwrap_or_default();
        for entry in mapping.split(';').filter(|entry| !entry.trim().is_empty()) {
            let (user, groups) = entry.split_once('=').unwrap_or((entry, ""));
            (authorization.static_groups).insert(user.trim().to_owned(), items(groups));
        }
        if cluster.flag(IS_ON)? {
            let read = |&(protocol, key): &(&str, &str)| ServiceAcl::read(cluster, protocol, key);
            authorization.services = Some(services.iter().map(read).collect::<Result<_, _>>()?);
        }
        Ok(authorization)
    }

    /// Lets those on `acl` call `protocol`, from any host. From now on a protocol without an ACL
    /// is closed to all.
    pub fn allow(mut self, protocol: &str, acl: Acl) -> Self {
        let hosts = Hosts::everywhere();
        self.services.get_or_insert_default().push(ServiceAcl {
            protocol: protocol.to_owned(),
            allowed: Grant { acl, hosts },
            blocked: Grant::default(),
        });
        self
    }

    /// Other callers are treated as by a server without an `Authorization`, and never wait for a
    /// look-up of groups.
    pub fn for_kerberos_only(mut self) -> Self {
        self.is_for_kerberos_only = true;
        self
    }

    pub(crate) fn applies_to(&self, caller: &Caller) -> bool {
        !self.is_for_kerberos_only || matches!(caller.authentication, Authentication::Kerberos(_))
    }

    /// Checks the impersonation, if there is one, and notes which protocols are open. It blocks.
    pub(crate) fn apply(&self, caller: &mut Caller, peer: IpAddr) -> Result<(), String> {
        let (user, real_user) = (&caller.user, caller.real_user.as_deref());
        let groups = LazyCell::new(|| self.groups_of(user));
        let is_on = |acl: &Acl| acl.allows(user, real_user, || &groups);
        if let Some(real_user) = real_user {
            let grant = (self.proxy_users.get(real_user)).filter(|grant| is_on(&grant.acl));
            let grant = grant.ok_or_else(|| impersonation_refused(real_user, user))?;
            if !grant.hosts.include(peer) {
                return Err(format!(
                    "Unauthorized connection for super-user: {real_user} from IP {peer}"
                ));
            }
        }
        let is_open = |service: &&ServiceAcl| {
            let (allowed, blocked) = (&service.allowed, &service.blocked);
            (allowed.hosts.include(peer) && !blocked.hosts.include(peer))
                && (is_on(&allowed.acl) && !is_on(&blocked.acl))
        };
        caller.protocols = self.services.as_ref().map(|services| {
            let open = services.iter().filter(is_open);
            open.map(|service| service.protocol.clone()).collect()
        });
        Ok(())
    }

    fn groups_of(&self, user: &str) -> Vec<String> {
        if let Some(groups) = self.static_groups.get(user) {
            return groups.clone();
        }
        let groups = uzers::get_user_by_name(user).and_then(|user| user.groups());
        let names = groups.iter().flatten().map(|group| group.name().to_str());
        names.flatten().map(str::to_owned).collect()
    }
}

impl ServiceAcl {
    fn read(
        cluster: &Configuration,
        protocol: &str,
        key: &str,
    ) -> Result<Self, ConfigurationError> {
        let stem = key.rsplit_once('.').map_or(key, |(stem, _)| stem);
        let grant = |suffix: &str, otherwise: &str| {
            let value = |own: &str, default: &str| {
                let value = |key| cluster.get(&format!("{key}{suffix}"));
                (value(own).or_else(|| value(default))).unwrap_or_else(|| otherwise.to_owned())
            };
            let hosts_key = format!("{stem}.hosts");
            let listed = value(&hosts_key, DEFAULT_HOSTS);
            Ok::<_, ConfigurationError>(Grant {
                acl: Acl::parse(&value(key, DEFAULT_ACL)),
                hosts: hosts(&format!("{hosts_key}{suffix}"), Some(listed))?,
            })
        };
        Ok(Self {
            protocol: protocol.to_owned(),
            allowed: grant("", "*")?,
            blocked: grant(".blocked", "")?,
        })
    }
}

fn hosts(key: &str, text: Option<String>) -> Result<Hosts, ConfigurationError> {
    let hosts = Hosts::parse(&text.unwrap_or_default()).map(Hosts::resolved);
    hosts.map_err(|problem| ConfigurationError::invalid(key, problem))
}

pub fn impersonation_refused(real_user: &str, user: &str) -> String {
    format!("User: {real_user} is not allowed to impersonate {user}")
}
