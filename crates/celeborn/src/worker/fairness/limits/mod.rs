//! Measures each user's speed, and holds it to Celeborn's watermarks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::queue::{ReplyPermit, ReplyQueue};
use super::settings::{Config, DISK_BUFFER, USER_SPEED, WORKER_SPEED, Watermarks};
use crate::dynamic::Levels;
use crate::protocol::pb;

/// A user who has been quiet may push this long's worth at once.
const BURST_SECONDS: f64 = 1.0;
/// A slower user counts as inactive, in bytes a second.
const ACTIVE_SPEED: f64 = 1024.0;
/// Beyond so many, users are kept only while they have slots.
const MAX_REMEMBERED: usize = 4096;

pub struct RateLimits {
    config: Config,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    dynamic: Arc<Levels>,
    users: BTreeMap<(String, String), Entry>,
    is_over_speed: bool,
    is_over_buffer: bool,
    written: u64,
    write_speed: f64,
}

/// What a user's pushes touch.
#[derive(Default)]
pub struct User {
    /// In this period.
    pushed: AtomicU64,
    is_limited: AtomicBool,
    is_congested: AtomicBool,
    /// Its credit is in bytes.
    replies: Mutex<ReplyQueue>,
}

/// Speeds are in bytes a second.
struct Entry {
    user: Arc<User>,
    watermarks: Watermarks,
    /// Its own limit, or its part of the worker's if that is less.
    limit: f64,
    /// In the last period.
    latest_speed: f64,
    speed: f64,
    quiet_for: Duration,
    is_over: bool,
}

/// Averages over the sample window, in bytes a second.
pub struct Speeds {
    pub written: f64,
    /// The same, divided by the number of active users.
    pub written_for_each: f64,
    /// By tenant and name, the fastest first.
    pub users: Vec<((String, String), f64)>,
}

impl RateLimits {
    pub fn new(config: Config) -> Self {
        Self {
            config,
            state: Mutex::default(),
        }
    }

    pub fn user(&self, tenant: &str, name: &str) -> Arc<User> {
        let (key, state) = (
            (tenant.to_owned(), name.to_owned()),
            &mut *self.state.lock(),
        );
        if let Some(known) = state.users.get(&key) {
            return known.user.clone();
        }
        let mut entry = Entry {
            user: Arc::default(),
            watermarks: self.watermarks_of(&key, &state.dynamic),
            limit: f64::INFINITY,
            latest_speed: 0.0,
            speed: 0.0,
            quiet_for: Duration::ZERO,
            is_over: false,
        };
        entry.limit_to(self.worker_speed(&state.dynamic).high);
        state.users.entry(key).or_insert(entry).user.clone()
    }

    pub fn set_dynamic(&self, dynamic: Arc<Levels>) {
        let state = &mut *self.state.lock();
        for (key, entry) in &mut state.users {
            entry.watermarks = self.watermarks_of(key, &dynamic);
        }
        state.dynamic = dynamic;
        self.divide(state);
    }

    fn watermarks_of(&self, (tenant, name): &(String, String), dynamic: &Levels) -> Watermarks {
        let user = pb::UserIdentifier {
            tenant_id: tenant.clone(),
            name: name.clone(),
        };
        (self.config).watermarks(&USER_SPEED, |setting| dynamic.for_user(setting, &user))
    }

    fn worker_speed(&self, dynamic: &Levels) -> Watermarks {
        (self.config).watermarks(&WORKER_SPEED, |setting| dynamic.system(setting))
    }

    /// Gives each user credit for the time that has passed.
    pub fn tick(&self, elapsed: Duration) {
        let state = self.state.lock();
        for entry in state.users.values().filter(|one| one.limit.is_finite()) {
            entry.grant(elapsed.as_secs_f64());
        }
    }

    /// Returns the bytes a second that were pushed in the period. `written` is all that the disks
    /// have taken so far, and `buffered` what they have yet to take.
    pub fn end_period(&self, length: Duration, written: u64, buffered: usize) -> f64 {
        let (state, seconds) = (&mut *self.state.lock(), length.as_secs_f64());
        // Its figures are then as old, on average, as those of a sliding window.
        let weight = (2.0 * seconds / self.config.sample_window.as_secs_f64()).min(1.0);
        let average = |speed: &mut f64, latest: f64| *speed += weight * (latest - *speed);
        let newly_written = written - std::mem::replace(&mut state.written, written);
        average(&mut state.write_speed, newly_written as f64 / seconds);
        for entry in state.users.values_mut() {
            entry.latest_speed = entry.user.pushed.swap(0, Relaxed) as f64 / seconds;
            average(&mut entry.speed, entry.latest_speed);
            entry.quiet_for = match entry.latest_speed > 0.0 {
                true => Duration::ZERO,
                false => entry.quiet_for + length,
            };
            entry.user.replies.lock().tidy();
        }
        let pushed = state.users.values().map(|one| one.latest_speed).sum();
        let has_room = state.users.len() <= MAX_REMEMBERED;
        state.users.retain(|_, one| {
            let is_recent = has_room && one.quiet_for < self.config.inactive_interval;
            is_recent || Arc::strong_count(&one.user) > 1 || one.is_held()
        });
        self.divide(state);
        self.judge(state, buffered as f64);
        pushed
    }

    /// Divides the worker's limit equally, except that what a user does not want goes to the rest.
    fn divide(&self, state: &mut State) {
        let mut left = self.worker_speed(&state.dynamic).high;
        let mut demands = Vec::from_iter(state.users.values().map(Entry::demand));
        demands.sort_by(|one, other| other.total_cmp(one));
        while let [_, .., least] = demands[..]
            && least < left / demands.len() as f64
        {
            left -= least;
            demands.pop();
        }
        let part = left / demands.len().max(1) as f64;
        (state.users.values_mut()).for_each(|entry| entry.limit_to(part));
    }

    /// Decides who is told to slow down, as Celeborn does.
    fn judge(&self, state: &mut State, buffered: f64) {
        let entries = || state.users.values();
        let total: f64 = entries().map(|one| one.speed).sum();
        let mean = total / entries().filter(|one| one.is_active()).count().max(1) as f64;
        let meets_limit = entries().any(|one| one.is_held() && one.limit < one.watermarks.high);
        let speed = self.worker_speed(&state.dynamic);
        let buffer = (self.config).watermarks(&DISK_BUFFER, |one| state.dynamic.system(one));
        state.is_over_speed = meets_limit || speed.is_exceeded(total, state.is_over_speed);
        state.is_over_buffer = buffer.is_exceeded(buffered, state.is_over_buffer);
        let is_worker_over = state.is_over_speed || state.is_over_buffer;
        for one in state.users.values_mut() {
            one.is_over = one.is_held() || one.watermarks.is_exceeded(one.speed, one.is_over);
            let is_congested = one.is_over || (is_worker_over && one.speed > mean);
            one.user.is_congested.store(is_congested, Relaxed);
        }
    }

    pub fn release_all(&self) {
        (self.state.lock().users.values()).for_each(|one| one.user.replies.lock().open());
    }

    pub fn speeds(&self) -> Speeds {
        let state = self.state.lock();
        let active = state.users.values().filter(|one| one.is_active()).count();
        let mut users = Vec::from_iter(
            state
                .users
                .iter()
                .map(|(key, one)| (key.clone(), one.speed)),
        );
        users.sort_by(|(_, one), (_, other)| other.total_cmp(one));
        Speeds {
            written: state.write_speed,
            written_for_each: state.write_speed / active.max(1) as f64,
            users,
        }
    }
}

impl User {
    /// Counts a push, and says what its reply waits for.
    pub fn note_push(&self, bytes: u64) -> Option<ReplyPermit> {
        self.pushed.fetch_add(bytes, Relaxed);
        if !self.is_limited.load(Relaxed) {
            return None;
        }
        let mut replies = self.replies.lock();
        // The limit may have been lifted since the first look.
        self.is_limited
            .load(Relaxed)
            .then(|| replies.enter(bytes))?
    }

    /// Whether it is to be told to slow down.
    pub fn is_congested(&self) -> bool {
        self.is_congested.load(Relaxed)
    }
}

impl Entry {
    fn is_active(&self) -> bool {
        self.speed >= ACTIVE_SPEED
    }

    fn is_held(&self) -> bool {
        !self.user.replies.lock().is_empty()
    }

    fn demand(&self) -> f64 {
        match self.is_held() {
            true => self.watermarks.high,
            false => self.latest_speed,
        }
    }

    fn limit_to(&mut self, part_of_worker: f64) {
        self.limit = self.watermarks.high.min(part_of_worker);
        let is_limited = self.limit.is_finite();
        match (self.user.is_limited.swap(is_limited, Relaxed), is_limited) {
            (false, true) => self.grant(BURST_SECONDS),
            (true, true) => self.grant(0.0),
            (true, false) => self.user.replies.lock().open(),
            (false, false) => {}
        }
    }

    fn grant(&self, seconds: f64) {
        let bytes = |seconds: f64| (self.limit * seconds).ceil() as u64;
        (self.user.replies.lock()).grant(bytes(seconds), bytes(BURST_SECONDS));
    }
}

impl Watermarks {
    fn is_exceeded(self, value: f64, was_exceeded: bool) -> bool {
        value > if was_exceeded { self.low } else { self.high }
    }
}

#[cfg(test)]
mod tests;
