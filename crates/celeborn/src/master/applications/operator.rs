//! What operators see of applications, and what they may change.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use croupier_base::host::epoch_millis;
use tokio::time::Instant;

use super::{Application, Applications, MAX_NAME_CHARS, Refused};
use crate::protocol::{ShuffleKey, pb};

/// Of one application. Each entry counts for a little more than its text.
const MAX_EXTRA_INFO_BYTES: usize = 2048;
const ENTRY_BYTES: usize = 64;

impl Applications {
    /// Those that have not ended and whose ids follow this one.
    pub fn live_after(&self, id: &str) -> impl Iterator<Item = (&String, &Application)> {
        let rest = self.all.range::<str, _>((Excluded(id), Unbounded));
        rest.filter(|(_, application)| !application.has_ended)
    }

    /// Its driver has asked for slots, which is as good as a heartbeat.
    pub fn note_host(&mut self, id: &str, host: &str) {
        if let Some(application) = self.all.get_mut(id) {
            application.heard_at = Some(epoch_millis());
        }
        let host = host.chars().take(MAX_NAME_CHARS).collect();
        self.change_registration(id, |registration| registration.host = host);
    }

    pub fn note_extra_info(&mut self, id: &str, info: &BTreeMap<String, String>) {
        let mut room = MAX_EXTRA_INFO_BYTES;
        let fitting = info.iter().filter_map(|(key, value)| {
            room = room.checked_sub(ENTRY_BYTES + key.len() + value.len())?;
            Some((key.clone(), value.clone()))
        });
        self.change_registration(id, |one| one.extra_info = fitting.collect());
    }

    fn change_registration(&mut self, id: &str, change: impl FnOnce(&mut pb::Registration)) {
        let Some(application) = self.all.get_mut(id) else {
            return;
        };
        let before = application.registration.clone();
        change(
            (application.registration).get_or_insert_with(|| pb::Registration {
                time: epoch_millis(),
                ..Default::default()
            }),
        );
        if application.registration != before {
            self.journal.application(id, &application.record());
        }
    }

    /// Registers or unregisters a shuffle, and returns whether that changed anything. An operator's
    /// word is no sign of the application's life.
    pub fn set_live(
        &mut self,
        key: &ShuffleKey,
        is_live: bool,
        now: Instant,
    ) -> Result<bool, Refused> {
        let known = self.all.get(&key.app_id).filter(|one| !one.has_ended);
        let was_live = known.is_some_and(|one| one.shuffles.contains_key(&key.shuffle_id));
        let last_seen = known.map_or(now, |one| one.last_seen);
        match (was_live, is_live) {
            (false, true) => self.register(key, last_seen)?,
            (true, false) => self.unregister(key, last_seen)?,
            _ => return Ok(false),
        }
        Ok(true)
    }
}
