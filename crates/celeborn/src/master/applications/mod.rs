//! The applications and their shuffles, and the one rule by which data expires.
//!
//! A shuffle expires because it is known to be over, not because it is unknown. The exception is
//! an unknown application, once the master has run long enough to have heard from every live one.

mod operator;
mod runs;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use croupier_auth::Secret;
use croupier_base::planted::Bug;
use tokio::time::Instant;

use super::quota::Retention;
use super::records::{ApplicationRecord, Journal, ShuffleRecord, StoredRecords};
use super::tags::Needs;
use crate::protocol::{ShuffleKey, pb};
use crate::security::ConnectionRef;

const MAX_APPLICATIONS: usize = 1 << 16;
const MAX_SHUFFLES: usize = 1 << 20;
/// Of one application. Should a worker report a forgotten one, it lasts until the application ends.
const MAX_FINISHED: usize = 4096;
const MAX_NAME_CHARS: usize = 256;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Refused {
    #[error("the master holds its limit of {MAX_APPLICATIONS} applications")]
    Applications,
    #[error("the master holds its limit of {MAX_SHUFFLES} shuffles")]
    Shuffles,
    #[error(
        "this application id is already registered by another run, which is alive or has not been \
         silent for celeborn.master.heartbeat.application.timeout: give each run an id of its own"
    )]
    Taken,
}

pub(super) struct Application {
    pub user: pb::UserIdentifier,
    shuffles: BTreeMap<i32, Shuffle>,
    /// By this leader.
    pub first_seen: Instant,
    /// When it was last heard of, or ended.
    pub last_seen: Instant,
    finished: BTreeSet<i32>,
    /// It is kept for one more time-out, so that the shuffles that workers report are not adopted.
    pub has_ended: bool,
    secret: Option<Secret>,
    /// That of the run that holds the id. Empty if it is not known.
    driver: String,
    /// The one on which the driver spoke last.
    connection: ConnectionRef,
    /// The driver has closed that connection, which Celeborn's client does only as it exits.
    pub has_hung_up: bool,
    is_uninterruptible: bool,
    /// Why a quota has picked it. That lasts until it ends, or the quotas change.
    pub interruption: Option<String>,
    pub registration: Option<pb::Registration>,
    /// When this leader had its last heartbeat, in milliseconds since 1970.
    pub heard_at: Option<i64>,
    /// Those of its latest shuffle. Not stored: a new leader learns them from the next one.
    pub needs: Option<Needs>,
}

#[derive(Default)]
struct Shuffle {
    record: ShuffleRecord,
    offered_on: ConnectionRef,
}

pub(super) struct Applications {
    all: BTreeMap<String, Application>,
    /// Live and finished.
    shuffle_count: usize,
    timeout: Duration,
    /// Until a time-out after this, an unknown application may be alive.
    listening_since: Option<Instant>,
    journal: Journal,
}

impl Applications {
    pub fn recover(
        stored: &mut StoredRecords,
        journal: Journal,
        timeout: Duration,
        now: Instant,
    ) -> Self {
        let mut all = BTreeMap::new();
        for (id, record) in stored.applications.drain(..) {
            let application = Application {
                user: record.user.unwrap_or_default(),
                has_ended: record.has_ended,
                secret: stored.secrets.remove(&id),
                driver: record.driver,
                has_hung_up: record.has_hung_up,
                is_uninterruptible: record.is_uninterruptible,
                registration: record.registration,
                ..Application::new(now)
            };
            all.insert(id, application);
        }
        let shuffle_count = stored.shuffles.len();
        for (key, record) in stored.shuffles.drain(..) {
            let application = (all.entry(key.app_id)).or_insert_with(|| Application::new(now));
            if record.is_finished {
                application.finished.insert(key.shuffle_id);
            } else {
                (application.shuffles.entry(key.shuffle_id).or_default()).record = record;
            }
        }
        Self {
            all,
            shuffle_count,
            timeout,
            listening_since: Some(now),
            journal,
        }
    }

    /// Those that have not ended, by id.
    pub fn live(&self) -> impl Iterator<Item = (&String, &Application)> {
        (self.all.iter()).filter(|(_, application)| !application.has_ended)
    }

    pub fn get(&self, id: &str) -> Option<&Application> {
        self.all.get(id)
    }

    pub fn secret_of(&self, id: &str) -> Option<Secret> {
        self.all.get(id)?.secret.clone()
    }

    /// Notes a sign of life.
    pub fn touch(&mut self, id: &str, now: Instant) -> Result<&mut Application, Refused> {
        let is_new = !self.all.contains_key(id);
        if is_new && self.all.len() >= MAX_APPLICATIONS {
            return Err(Refused::Applications);
        }
        let application = (self.all.entry(id.to_owned())).or_insert_with(|| Application::new(now));
        application.last_seen = now;
        if application.has_ended {
            self.journal.reused_ids.note(id);
        }
        if std::mem::take(&mut application.has_ended) || is_new {
            self.journal.application(id, &application.record());
        }
        Ok(application)
    }

    pub fn set_user(&mut self, id: &str, user: &pb::UserIdentifier) {
        let cut = |name: &str| name.chars().take(MAX_NAME_CHARS).collect();
        let user = pb::UserIdentifier {
            tenant_id: cut(&user.tenant_id),
            name: cut(&user.name),
        };
        if let Some(application) = self.all.get_mut(id).filter(|known| known.user != user) {
            application.user = user;
            self.journal.application(id, &application.record());
        }
    }

    pub fn set_uninterruptible(&mut self, id: &str, is_uninterruptible: bool) {
        if let Some(application) = self.all.get_mut(id)
            && application.is_uninterruptible != is_uninterruptible
        {
            application.is_uninterruptible = is_uninterruptible;
            self.journal.application(id, &application.record());
        }
    }

    pub fn retention(&self, id: &str) -> Retention {
        match self.all.get(id) {
            Some(one) if one.has_ended || one.interruption.is_some() => Retention::Leaving,
            Some(one) if one.is_uninterruptible => Retention::Staying,
            Some(_) => Retention::Interruptible,
            None => Retention::Leaving,
        }
    }

    pub fn interrupt(&mut self, id: &str, reason: String) {
        if let Some(application) = self.all.get_mut(id) {
            application.interruption = Some(reason);
        }
    }

    pub fn lift_interruptions(&mut self) {
        (self.all.values_mut()).for_each(|application| application.interruption = None);
    }

    pub fn register(&mut self, key: &ShuffleKey, now: Instant) -> Result<(), Refused> {
        let is_full = self.shuffle_count >= MAX_SHUFFLES;
        let application = self.touch(&key.app_id, now)?;
        if application.shuffles.contains_key(&key.shuffle_id) {
            return Ok(());
        }
        let is_new = !application.finished.remove(&key.shuffle_id);
        if is_new && is_full {
            return Err(Refused::Shuffles);
        }
        application
            .shuffles
            .insert(key.shuffle_id, Shuffle::default());
        self.shuffle_count += usize::from(is_new);
        self.journal
            .shuffle(&key.app_id, key.shuffle_id, &ShuffleRecord::default());
        Ok(())
    }

    pub fn unregister(&mut self, key: &ShuffleKey, now: Instant) -> Result<(), Refused> {
        let is_full = self.shuffle_count >= MAX_SHUFFLES;
        let application = self.touch(&key.app_id, now)?;
        let was_live = application.shuffles.remove(&key.shuffle_id).is_some();
        if application.finished.contains(&key.shuffle_id) || (is_full && !was_live) {
            return Ok(());
        }
        let is_crowded = is_full || application.finished.len() >= MAX_FINISHED;
        let forgotten = (is_crowded.then(|| application.finished.pop_first())).flatten();
        application.finished.insert(key.shuffle_id);
        self.shuffle_count += usize::from(!was_live);
        self.journal.finish_shuffle(&key.app_id, key.shuffle_id);
        if let Some(shuffle_id) = forgotten {
            self.shuffle_count -= 1;
            self.journal.forget_shuffle(&key.app_id, shuffle_id);
        }
        Ok(())
    }

    /// Ends all its shuffles, also those that no worker has reported yet.
    pub fn end(&mut self, id: &str, now: Instant) -> Result<(), Refused> {
        self.touch(id, now)?;
        if let Some(application) = self.all.get_mut(id) {
            for shuffle_id in std::mem::take(&mut application.shuffles).into_keys() {
                application.finished.insert(shuffle_id);
                self.journal.finish_shuffle(id, shuffle_id);
            }
            application.has_ended = true;
            application.is_uninterruptible = false;
            application.interruption = None;
            (application.registration, application.heard_at) = (None, None);
            application.needs = None;
            self.journal.application(id, &application.record());
        }
        Ok(())
    }

    /// Whether a shuffle's data may be deleted.
    pub fn is_over(&self, key: &ShuffleKey) -> bool {
        match self.all.get(&key.app_id) {
            Some(known) if known.shuffles.contains_key(&key.shuffle_id) => false,
            Some(known) => known.has_ended || known.finished.contains(&key.shuffle_id),
            None => self.listening_since.is_none() || Bug::HastyExpiry.is_planted(),
        }
    }

    /// The same, for a shuffle that a worker holds. One that may be live is adopted.
    pub fn has_expired(&mut self, key: &ShuffleKey, now: Instant) -> bool {
        let last_seen = match self.all.get(&key.app_id) {
            Some(known) if known.shuffles.contains_key(&key.shuffle_id) => return false,
            _ if self.is_over(key) => return true,
            // A worker's word is no sign of the application's life.
            known => known.map_or(now, |known| known.last_seen),
        };
        // What there is no room for stays on the worker, and is reported again.
        let _ = self.register(key, last_seen);
        false
    }

    /// Ends the applications that are silent, and returns them.
    pub fn sweep(&mut self, now: Instant) -> Vec<String> {
        let timeout = self.timeout;
        let is_over = |since: Instant| now.saturating_duration_since(since) >= timeout;
        self.listening_since.take_if(|since| is_over(*since));
        let gone = (self.all).extract_if(.., |_, one| one.has_ended && is_over(one.last_seen));
        for (id, application) in gone {
            self.shuffle_count -= application.finished.len();
            (self.journal).forget_application(&id, application.finished);
        }
        let silent = self.live().filter(|(_, one)| is_over(one.last_seen));
        let mut silent = Vec::from_iter(silent.map(|(id, _)| id.clone()));
        silent.retain(|id| self.end(id, now).is_ok());
        silent
    }

    /// Takes a time in which the master heard nothing off everybody's silence.
    pub fn excuse(&mut self, pause: Duration, now: Instant) {
        let moments = self.all.values_mut().map(|one| &mut one.last_seen);
        for moment in moments.chain(&mut self.listening_since) {
            *moment = now.min(*moment + pause);
        }
    }
}

impl Application {
    fn new(now: Instant) -> Self {
        Self {
            user: pb::UserIdentifier::default(),
            shuffles: BTreeMap::new(),
            first_seen: now,
            last_seen: now,
            finished: BTreeSet::new(),
            has_ended: false,
            secret: None,
            driver: String::new(),
            connection: ConnectionRef::default(),
            has_hung_up: false,
            is_uninterruptible: false,
            interruption: None,
            registration: None,
            heard_at: None,
            needs: None,
        }
    }

    pub fn shuffle_count(&self) -> usize {
        self.shuffles.len()
    }

    /// Those that are live, in rising order.
    pub fn shuffle_ids(&self) -> Vec<i32> {
        self.shuffles.keys().copied().collect()
    }

    fn record(&self) -> ApplicationRecord {
        ApplicationRecord {
            user: Some(self.user.clone()),
            has_ended: self.has_ended,
            driver: self.driver.clone(),
            has_hung_up: self.has_hung_up,
            is_uninterruptible: self.is_uninterruptible,
            registration: self.registration.clone(),
        }
    }
}
