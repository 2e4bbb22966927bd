//! A worker's dynamic settings: its master's, over those in its own file.

use std::convert::Infallible;

use croupier_base::settings::{SettingError, Settings};
use parking_lot::Mutex;

use super::{Member, Shared};
use crate::dynamic::{Levels, SettingsFile, WORKER_KEYS};
use crate::protocol::pb;

pub(super) struct Dynamic {
    /// Celeborn's master passes nothing on, so its workers each read the file.
    file: SettingsFile,
    /// With their fingerprint.
    from_master: Mutex<(u64, Levels)>,
}

impl Dynamic {
    pub fn new(settings: &Settings) -> Result<Self, SettingError> {
        Ok(Self {
            file: SettingsFile::new(settings, WORKER_KEYS)?,
            from_master: Mutex::default(),
        })
    }

    pub fn fingerprint(&self) -> u64 {
        self.from_master.lock().0
    }

    fn levels(&self) -> Levels {
        let mut levels = self.file.reading().content.levels.clone();
        levels.overlay(&self.from_master.lock().1, |_| true);
        levels
    }
}

impl Shared {
    pub(super) fn note_settings(&self, reply: &pb::HeartbeatFromWorkerResponse) {
        if let Some(news) = &reply.settings {
            *self.dynamic.from_master.lock() = (news.fingerprint, Levels::from_wire(&news.levels));
            self.apply_settings();
        }
    }

    pub(super) async fn keep_reading_settings(&self) -> Infallible {
        self.dynamic
            .file
            .keep_reading(|_| self.apply_settings())
            .await
    }

    fn apply_settings(&self) {
        self.data.set_dynamic(self.dynamic.levels().into());
    }
}

impl Member {
    /// The dynamic settings that this worker applies.
    pub fn dynamic_config(&self) -> pb::DynamicConfig {
        let dynamic = &self.0.dynamic;
        let (levels, (_, from_master)) = (dynamic.levels(), &*dynamic.from_master.lock());
        pb::DynamicConfig {
            levels: levels
                .to_wire(|tenant, user, key| from_master.get(tenant, user, key).is_none()),
            file: (dynamic.file.name()).to_owned(),
            file_problem: dynamic.file.reading().problem.unwrap_or_default(),
            ..Default::default()
        }
    }
}
