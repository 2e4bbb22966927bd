//! Which settings are dynamic, and at which levels.

use std::fmt;

use croupier_base::settings::Setting;

use super::{Invalid, MAX_VALUE_BYTES, excerpt};

macro_rules! watermarks {
    ($($name:literal: $reach:ident),*) => {[$(Key::new(
        &Setting::size(concat!("celeborn.worker.congestionControl.", $name, ".watermark"), "", ""),
        Reach::$reach,
    )),*]};
}

/// Those that a master passes on to its workers.
pub(crate) const WORKER_KEYS: &[Key] = &watermarks!(
    "userProduceSpeed.high": User, "userProduceSpeed.low": User,
    "workerProduceSpeed.high": System, "workerProduceSpeed.low": System,
    "diskBuffer.high": System, "diskBuffer.low": System
);

/// The narrowest level at which a setting can differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    System,
    Tenant,
    User,
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::System => "the whole cluster",
            Self::Tenant => "the whole cluster or a tenant",
            Self::User => "the whole cluster, a tenant or a user",
        })
    }
}

/// A [`Setting`] of any type.
pub(crate) trait AnySetting: Sync {
    fn name(&self) -> &'static str;
    fn check(&self, value: &str) -> Result<(), String>;
}

impl<T> AnySetting for Setting<T> {
    fn name(&self) -> &'static str {
        self.key()
    }

    fn check(&self, value: &str) -> Result<(), String> {
        self.parse(value).map(drop)
    }
}

/// A setting that can change while the cluster runs.
#[derive(Clone, Copy)]
pub(crate) struct Key {
    setting: &'static dyn AnySetting,
    reach: Reach,
}

impl Key {
    pub const fn new(setting: &'static dyn AnySetting, reach: Reach) -> Self {
        Self { setting, reach }
    }

    pub fn name(&self) -> &'static str {
        self.setting.name()
    }

    /// The one of `keys` with this name, if it can be set at this level.
    pub fn find(keys: &[Self], tenant: &str, user: &str, name: &str) -> Result<Self, Invalid> {
        let found = keys.iter().find(|key| key.name() == name);
        let &found = found.ok_or_else(|| Invalid::Key(excerpt(name)))?;
        match (found.reach, tenant, user) {
            (_, "", "") | (Reach::Tenant, _, "") | (Reach::User, ..) => Ok(found),
            (reach, ..) => Err(Invalid::Level {
                key: found.name(),
                reach,
            }),
        }
    }

    /// The value as it is kept: trimmed, like those of static settings.
    pub fn check<'a>(&self, value: &'a str) -> Result<&'a str, Invalid> {
        let (key, value) = (self.name(), value.trim());
        let outcome = match value.len() {
            ..=MAX_VALUE_BYTES => self.setting.check(value),
            _ => Err(format!("a value may have {MAX_VALUE_BYTES} bytes")),
        };
        (outcome.map(|()| value)).map_err(|problem| Invalid::Value { key, problem })
    }
}
