use std::time::Duration;

use tokio::time::Instant;

use super::{State, TIMEOUT, worker};
use crate::master::applications::Applications;
use crate::master::drivers::Drivers;
use crate::master::workers::{Standing, Workers};
use crate::protocol::pb;

const BEAT: Duration = Duration::from_secs(10);

/// A master with one worker, on a clock that each driver's heartbeat moves on.
struct Scene {
    drivers: Drivers,
    now: Instant,
}

impl Scene {
    fn start(state: &State) -> Self {
        let now = Instant::now();
        let drivers = Drivers::new(&applications(state, now), now);
        Self { drivers, now }
    }

    fn beat(&mut self, app_id: &str, avoids_it: bool) {
        self.now += BEAT;
        let request = pb::HeartbeatFromApplication {
            app_id: app_id.to_owned(),
            workers_to_check: Vec::from_iter(avoids_it.then(|| worker("a", 1).to_info())),
            ..Default::default()
        };
        self.drivers.note_heartbeat(&request, self.now);
    }

    fn is_ready_as(&mut self, standing: Standing) -> bool {
        let readiness = self.drivers.readiness(&worker("a", 1), standing, self.now);
        readiness.obstacle.is_empty()
    }

    fn is_ready(&mut self) -> bool {
        self.is_ready_as(Standing::Available)
    }

    /// How many of these heartbeats it takes until the worker is ready.
    fn beats_needed(&mut self, app_id: &str, avoids_it: bool) -> usize {
        let is_enough = |_: &usize| {
            let is_ready = self.is_ready();
            self.beat(app_id, avoids_it);
            is_ready
        };
        (0..100).find(is_enough).unwrap()
    }
}

fn applications(state: &State, now: Instant) -> Applications {
    Applications::recover(&mut state.stored(), state.journal.clone(), TIMEOUT, now)
}

#[test]
fn a_worker_is_ready_after_two_heartbeats_in_which_no_driver_names_it() {
    let mut scene = Scene::start(&State::new());
    assert!(scene.is_ready());
    scene.beat("app", false);
    scene.drivers.note_registration(&worker("a", 1));
    for _ in 0..18 {
        assert!(!scene.is_ready());
        scene.beat("app", true);
    }
    assert_eq!(scene.beats_needed("app", false), 2);

    scene.beat("newcomer", false);
    assert!(scene.is_ready());
    assert!(!scene.is_ready_as(Standing::Excluded));
    assert!(!scene.is_ready());
}

#[test]
fn a_driver_that_names_all_its_workers_is_outwaited() {
    let mut scene = Scene::start(&State::new());
    scene.beat("app", true);
    assert_eq!(scene.beats_needed("app", true), 21);
}

#[test]
fn a_silent_driver_counts_until_its_application_ends_also_after_a_restart() {
    let state = State::new();
    let mut all = applications(&state, Instant::now());
    all.touch("silent", Instant::now()).unwrap();

    let mut scene = Scene::start(&state);
    for _ in 0..25 {
        assert!(!scene.is_ready());
        scene.beat("other", false);
    }
    all.end("silent", scene.now).unwrap();
    let journal = state.journal.clone();
    let workers = Workers::recover(&mut state.stored(), journal, TIMEOUT, scene.now);
    scene.drivers.sweep(&all, &workers);
    assert!(scene.is_ready());
}
