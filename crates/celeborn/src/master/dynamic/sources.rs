//! Where dynamic settings come from, beside the log.

use std::convert::Infallible;

use croupier_base::settings::{SettingError, Settings};
use tracing::warn;

use crate::dynamic::{Invalid, Key, Levels, SettingsFile, WORKER_KEYS};
use crate::master::{quota, tags};

pub(in crate::master) struct Sources {
    pub(super) keys: Vec<Key>,
    /// The static settings, at the system's level.
    pub(super) fixed: Levels,
    pub(super) file: SettingsFile,
}

impl Sources {
    /// Reads the file. As in Celeborn, a bad one stops a start: no quota is to be lost unseen.
    pub fn new(settings: &Settings) -> Result<Self, SettingError> {
        let own = Vec::from_iter(quota::keys().chain(tags::KEYS.iter().copied()));
        let keys = [&own, WORKER_KEYS].concat();
        let (file, mut fixed) = (SettingsFile::new(settings, &keys)?, Levels::default());
        if !file.name().is_empty() {
            // Celeborn then ignores its clients' tags, so theirs may be ones that no worker has.
            fixed.set("", "", tags::PREFERS_CLIENT.key(), "false");
        }
        for key in own {
            match settings.text(key.name()).map(|value| key.check(value)) {
                Some(Ok(value)) => fixed.set("", "", key.name(), value),
                Some(Err(Invalid::Value { key, problem })) => {
                    return Err(settings.invalid(key, &problem));
                }
                _ => {}
            }
        }
        file.load()?;
        Ok(Self { keys, fixed, file })
    }

    pub async fn keep_reading(&self) -> Infallible {
        let name = self.file.name();
        let reading = self.file.keep_reading(|content| {
            (content.remarks.iter()).for_each(|remark| warn!("{name}: {remark}"));
        });
        reading.await
    }
}
