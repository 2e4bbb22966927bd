//! A worker's state, from serving to leaving.

use std::pin::pin;
use std::time::Duration;

use croupier_base::host::epoch_millis;
use croupier_state::Commit;
use tracing::{info, warn};

use super::Shared;
use crate::master::Standing;
use crate::protocol::pb::{WorkerEvent as Event, WorkerState as State, WorkerStatus};

const CHECK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub(super) struct Lifecycle {
    pub state: State,
    /// Milliseconds since 1970.
    since: i64,
}

impl Lifecycle {
    pub fn new(state: State) -> Self {
        let since = epoch_millis();
        Self { state, since }
    }

    pub fn status(&self) -> WorkerStatus {
        WorkerStatus {
            state: self.state.into(),
            state_start_time: self.since,
        }
    }
}

fn after(state: State, event: Event) -> State {
    match (state, event) {
        (_, Event::Immediately) => State::InExit,
        (State::InGraceful | State::InExit | State::Exit, _) => state,
        (_, Event::Graceful) => State::InGraceful,
        (_, Event::Decommission) => State::InDecommission,
        (_, Event::Recommission) => State::Normal,
        (State::Normal, Event::DecommissionThenIdle) => State::InDecommissionThenIdle,
        (_, Event::DecommissionThenIdle | Event::None) => state,
    }
}

impl Shared {
    /// Returns the write of a change that has to outlast a restart.
    pub(super) fn obey(&self, event: Event) -> Option<Commit> {
        let mut identity = self.identity.lock();
        identity.is_decommissioned = match self.change_state(|state| after(state, event))? {
            State::Normal => false,
            State::InDecommissionThenIdle => true,
            _ => return None,
        };
        Some(identity.store(&self.store))
    }

    fn change_state(&self, next: impl FnOnce(State) -> State) -> Option<State> {
        let mut changed = None;
        self.lifecycle.send_if_modified(|lifecycle| {
            changed = Some(next(lifecycle.state)).filter(|&state| state != lifecycle.state);
            if let Some(state) = changed {
                *lifecycle = Lifecycle::new(state);
                self.data.set_draining(state != State::Normal);
                info!("this worker is now {}", Standing::from(state).name());
            }
            changed.is_some()
        });
        changed
    }

    /// Resolves when the worker was told to exit, and has waited for what it should.
    pub(super) async fn finished(&self) {
        let mut changes = self.lifecycle.subscribe();
        loop {
            let state = changes.borrow_and_update().state;
            // A superseded worker commits nothing more, and its files are its successor's.
            let is_empty = || self.data.is_superseded() || self.holds_nothing();
            tokio::select! {
                _ = changes.changed() => {}
                () = until(is_empty), if state == State::InDecommissionThenIdle => {
                    self.change_state(|now| if now == state { State::Idle } else { now });
                }
                () = within(self.config.decommission_timeout, "shuffles", is_empty),
                    if state == State::InDecommission => return,
                () = self.wait_for_open_files(), if state == State::InGraceful => return,
                () = async {}, if state == State::InExit => return,
            }
        }
    }

    /// Flink's tasks get three quarters of the time to end in their files, and the rest to move on.
    async fn wait_for_open_files(&self) {
        let limit = self.config.graceful_timeout;
        let is_closed = || self.data.is_superseded() || self.data.open_slots() == 0;
        let mut wait = pin!(within(limit, "open files", is_closed));
        tokio::select! {
            biased;
            () = tokio::time::sleep(limit / 4 * 3) => self.data.set_about_to_stop(),
            () = &mut wait => return,
        }
        wait.await;
    }
}

async fn within(limit: Duration, what: &str, are_gone: impl Fn() -> bool) {
    if !are_gone() {
        info!("waiting up to {limit:?} for {what}");
    }
    if tokio::time::timeout(limit, until(are_gone)).await.is_err() {
        warn!("there are still {what} after {limit:?}");
    }
}

pub(super) async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
}
