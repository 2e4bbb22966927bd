//! Which run holds an application's id, and which use of a shuffle's key is the current one.
//!
//! An id passes to another driver once its holder has ended, timed out or closed its connection.
//! A holder that is merely silent keeps it.

use croupier_auth::Secret;
use tokio::time::Instant;
use tracing::info;

use super::{Applications, Refused, Shuffle};
use crate::master::records::ShuffleRecord;
use crate::protocol::{ShuffleKey, pb};
use crate::security::{Caller, are_rivals, driver_with};

impl Applications {
    /// Every request that names an application passes here first.
    pub fn admit(&mut self, id: &str, caller: &Caller, now: Instant) -> Result<(), Refused> {
        let driver = caller.driver();
        if driver.is_empty() {
            return Ok(());
        }
        if (self.all.get(id)).is_some_and(|known| are_rivals(&known.driver, driver)) {
            // With authentication, an id passes on only at a registration.
            if caller.is_authenticated() {
                return Err(Refused::Taken);
            }
            self.pass_on(id, now)?;
        }
        self.set_driver(id, driver, now)?;
        self.touch(id, now)?.connection = caller.connection();
        Ok(())
    }

    /// The same secret may come again, since the reply to the first may have been lost.
    pub fn set_secret(&mut self, id: &str, secret: Secret, now: Instant) -> Result<(), Refused> {
        if (self.all.get(id)).is_some_and(|known| known.secret.as_ref() != Some(&secret)) {
            self.pass_on(id, now)?;
        }
        self.set_driver(id, &driver_with(&secret), now)?;
        self.touch(id, now)?.secret = Some(secret.clone());
        self.journal.secret(id, &secret);
        Ok(())
    }

    fn pass_on(&mut self, id: &str, now: Instant) -> Result<(), Refused> {
        if (self.all.get(id)).is_some_and(|holder| !holder.has_ended && !holder.has_hung_up) {
            return Err(Refused::Taken);
        }
        info!("application {id} runs again, so the shuffles of its earlier run expire");
        self.end(id, now)?;
        self.touch(id, now)?.connection = Default::default();
        Ok(())
    }

    fn set_driver(&mut self, id: &str, driver: &str, now: Instant) -> Result<(), Refused> {
        let application = self.touch(id, now)?;
        if std::mem::take(&mut application.has_hung_up) || application.driver != driver {
            application.driver = driver.to_owned();
            let record = application.record();
            self.journal.application(id, &record);
        }
        Ok(())
    }

    /// A driver has proved its secret. If it dies before its first request, that is a hang-up too.
    pub fn note_connection(&mut self, id: &str, caller: &Caller) {
        if let Some(holder) = self.all.get_mut(id)
            && holder.driver == caller.driver()
            && !holder.connection.is_open()
        {
            holder.connection = caller.connection();
        }
    }

    /// The peer has closed a connection on which it spoke for this application. Its shuffles stay
    /// until another run comes or it times out, since it may connect again.
    pub fn note_hang_up(&mut self, id: &str, caller: &Caller) {
        if let Some(holder) = (self.all.get_mut(id)).filter(|one| one.connection.is_of(caller)) {
            holder.has_hung_up = true;
            self.journal.application(id, &holder.record());
        }
    }

    /// Registers a shuffle that is about to be offered.
    ///
    /// A driver that asks again may want only more workers for a live shuffle, and a new one at the
    /// same address looks no different. So a placement counts once its slots are being reserved.
    pub fn place(
        &mut self,
        key: &ShuffleKey,
        caller: &Caller,
        now: Instant,
    ) -> Result<(), Refused> {
        let known = self.all.get(&key.app_id);
        let was_finished = known.is_some_and(|one| one.finished.contains(&key.shuffle_id));
        match self.shuffle(key).map(|shuffle| &shuffle.offered_on) {
            Some(earlier) if earlier.is_of(caller) => return Ok(()),
            Some(earlier) if earlier.is_open() && caller.driver().is_empty() => {
                return Err(Refused::Taken);
            }
            None if !was_finished => {}
            _ => self.journal.reused_ids.note(&key.app_id),
        }
        self.register(key, now)?;
        let record = ShuffleRecord {
            is_finished: false,
            placement: fastrand::u64(1..),
            is_confirmed: was_finished,
        };
        self.journal.shuffle(&key.app_id, key.shuffle_id, &record);
        let offered_on = caller.connection();
        let shuffles = &mut self.touch(&key.app_id, now)?.shuffles;
        shuffles.insert(key.shuffle_id, Shuffle { record, offered_on });
        Ok(())
    }

    /// Answers a worker on which slots are being reserved.
    pub fn current_run(
        &mut self,
        key: &ShuffleKey,
        asked: &pb::CurrentRunRequest,
    ) -> pb::CurrentRun {
        let Some(application) = self.all.get_mut(&key.app_id) else {
            return pb::CurrentRun::default();
        };
        let begins = asked.has_first_epoch && !are_rivals(&application.driver, &asked.driver);
        if let Some(Shuffle { record, .. }) = application.shuffles.get_mut(&key.shuffle_id)
            && begins
            && record.placement != 0
            && !std::mem::replace(&mut record.is_confirmed, true)
        {
            self.journal.shuffle(&key.app_id, key.shuffle_id, record);
        }
        pb::CurrentRun {
            driver: application.driver.clone(),
            placement: self.placement(key).unwrap_or(0),
        }
    }

    /// Whether what a worker holds under this key is an earlier run's.
    pub fn is_superseded(&self, key: &ShuffleKey, held: u64) -> bool {
        self.placement(key).is_some_and(|current| current != held)
    }

    fn placement(&self, key: &ShuffleKey) -> Option<u64> {
        let record = &self.shuffle(key)?.record;
        record.is_confirmed.then_some(record.placement)
    }

    fn shuffle(&self, key: &ShuffleKey) -> Option<&Shuffle> {
        self.all.get(&key.app_id)?.shuffles.get(&key.shuffle_id)
    }
}
