//! Values by level, where the nearest level wins.

use std::collections::BTreeMap;
use std::fmt;

use croupier_base::settings::Setting;

use super::{Invalid, MAX_NAME_BYTES, excerpt};
use crate::protocol::pb;

/// Whom a dynamic setting is for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Level {
    System,
    Tenant(String),
    User { tenant: String, name: String },
}

impl Level {
    /// The level with these names, where an empty one stands for all.
    pub fn named(tenant: &str, user: &str) -> Self {
        match (tenant.to_owned(), user.to_owned()) {
            (tenant, name) if !name.is_empty() => Self::User { tenant, name },
            (tenant, _) if !tenant.is_empty() => Self::Tenant(tenant),
            _ => Self::System,
        }
    }

    /// The tenant and the user, each empty for all. They are names that usage can be counted under.
    pub(crate) fn names(&self) -> Result<(&str, &str), Invalid> {
        Ok(match self {
            Self::System => ("", ""),
            Self::Tenant(tenant) => (check_name(tenant)?, ""),
            Self::User { tenant, name } => (check_name(tenant)?, check_name(name)?),
        })
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::System => f.write_str("the cluster"),
            Self::Tenant(tenant) => write!(f, "tenant {tenant:?}"),
            Self::User { tenant, name } => write!(f, "user {name:?} of tenant {tenant:?}"),
        }
    }
}

fn check_name(name: &str) -> Result<&str, Invalid> {
    match name.len() <= MAX_NAME_BYTES && pb::UserIdentifier::is_plain(name) {
        true => Ok(name),
        false => Err(Invalid::Name(excerpt(name))),
    }
}

type Values = BTreeMap<String, String>;

/// Dynamic settings at all levels. Here an empty name stands for all tenants, or all users of one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Levels(BTreeMap<String, BTreeMap<String, Values>>);

impl Levels {
    /// The user's value, or else the tenant's, or else the system's.
    pub fn for_user<T>(&self, setting: &Setting<T>, user: &pb::UserIdentifier) -> Option<T> {
        let key = user.key();
        let (tenant, user) = pb::UserIdentifier::parts_of(&key);
        self.inherited(setting, tenant, user)
    }

    /// The value for the whole cluster.
    pub fn system<T>(&self, setting: &Setting<T>) -> Option<T> {
        self.inherited(setting, "", "")
    }

    /// Sets a value, unchecked. One that its setting cannot parse counts as absent.
    pub fn set(&mut self, tenant: &str, user: &str, key: &str, value: &str) {
        let users = self.0.entry(tenant.to_owned()).or_default();
        (users.entry(user.to_owned()).or_default()).insert(key.to_owned(), value.to_owned());
    }

    pub(crate) fn inherited<T>(&self, setting: &Setting<T>, tenant: &str, user: &str) -> Option<T> {
        let mut levels = [(tenant, user), (tenant, ""), ("", "")].into_iter();
        levels.find_map(|(tenant, user)| setting.parse(self.get(tenant, user, setting.key())?).ok())
    }

    /// The value at exactly this level.
    pub(crate) fn get(&self, tenant: &str, user: &str, key: &str) -> Option<&str> {
        Some(self.0.get(tenant)?.get(user)?.get(key)?)
    }

    pub(crate) fn remove(&mut self, tenant: &str, user: &str, key: &str) {
        let Some(users) = self.0.get_mut(tenant) else {
            return;
        };
        if let Some(values) = users.get_mut(user)
            && values.remove(key).is_some()
            && values.is_empty()
        {
            users.remove(user);
        }
        if users.is_empty() {
            self.0.remove(tenant);
        }
    }

    /// Each tenant and user with the values set for them, in order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str, &Values)> {
        self.0.iter().flat_map(|(tenant, users)| {
            (users.iter()).map(move |(user, values)| (tenant.as_str(), user.as_str(), values))
        })
    }

    /// Takes those values of `upper` whose keys are `wanted`, in place of its own.
    pub(crate) fn overlay(&mut self, upper: &Self, wanted: impl Fn(&str) -> bool) {
        for (tenant, user, values) in upper.iter() {
            for (key, value) in values.iter().filter(|(key, _)| wanted(key)) {
                self.set(tenant, user, key, value);
            }
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        let sizes = self.iter().flat_map(|(tenant, user, values)| {
            (values.iter()).map(|(key, value)| tenant.len() + user.len() + key.len() + value.len())
        });
        sizes.sum()
    }

    /// The system's level is always there.
    pub(crate) fn to_wire(&self, is_from_file: impl Fn(&str, &str, &str) -> bool) -> Wire {
        let empty = (!self.0.contains_key("")).then(pb::LevelSettings::default);
        let levels = self.iter().map(|(tenant, user, values)| pb::LevelSettings {
            tenant: tenant.to_owned(),
            user: user.to_owned(),
            values: values.clone(),
            from_file: (values.keys())
                .filter(|key| is_from_file(tenant, user, key))
                .cloned()
                .collect(),
        });
        empty.into_iter().chain(levels).collect()
    }

    pub(crate) fn from_wire(wire: &[pb::LevelSettings]) -> Self {
        let mut levels = Self::default();
        for level in wire {
            for (key, value) in &level.values {
                levels.set(&level.tenant, &level.user, key, value);
            }
        }
        levels
    }
}

type Wire = Vec<pb::LevelSettings>;
