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

    /// Offers the workers on `hosts` for a replicated shuffle.
    fn offer(&mut self, key: &str, hosts: &[&str], avoids_it: bool) {
        let request = pb::RequestSlots {
            should_replicate: true,
            excluded_workers: Vec::from_iter(avoids_it.then(|| worker("a", 1).to_info())),
            ..Default::default()
        };
        let workers = Vec::from_iter(hosts.iter().map(|host| worker(host, 1).into()));
        (self.drivers).note_offer(&key.parse().unwrap(), &request, workers.iter(), self.now);
    }

    /// A heartbeat of a worker that has files of one shuffle.
    fn report(&mut self, host: &str, key: &str, is_open: bool) {
        let held = [key.to_owned()];
        let open = &held[..usize::from(is_open)];
        (self.drivers).note_files(&worker(host, 1), &held, open, self.now);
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

#[test]
fn a_shuffle_that_needs_all_the_other_workers_counts_until_it_is_written() {
    // In the second, the driver did not reach the worker that it was offered.
    for hosts in [&["b", "c"][..], &["a", "b", "c"]] {
        let mut scene = Scene::start(&State::new());
        scene.offer("app-0", hosts, false);
        // The first round comes before its slots are reserved.
        for round in 0..50 {
            scene.report("a", "other-0", true);
            scene.report("b", "app-0", false);
            scene.report("c", "app-0", round > 0);
            assert!(!scene.is_ready());
            scene.beat("app", false);
        }
        scene.report("c", "app-0", false);
        assert!(scene.is_ready());
    }
}

#[test]
fn a_shuffle_that_has_the_worker_or_can_spare_another_does_not_count() {
    let mut scene = Scene::start(&State::new());
    scene.offer("app-0", &["a", "b", "c"], false);
    scene.offer("app-1", &["b", "c", "d"], false);
    scene.offer("app-2", &["a", "b", "c", "d"], false);
    scene.report("a", "app-0", false);
    assert!(scene.is_ready());
}

#[test]
fn a_later_shuffle_counts_only_if_its_driver_avoided_the_worker_and_until_it_ends() {
    let state = State::new();
    let mut scene = Scene::start(&state);
    let mut all = applications(&state, scene.now);
    assert!(scene.is_ready());
    scene.now += BEAT;
    scene.offer("app-0", &["b", "c"], false);
    assert!(scene.is_ready());
    scene.offer("app-1", &["b", "c"], true);

    let journal = state.journal.clone();
    let workers = Workers::recover(&mut state.stored(), journal, TIMEOUT, scene.now);
    scene.drivers.sweep(&all, &workers);
    assert!(!scene.is_ready());
    all.end("app", scene.now).unwrap();
    scene.drivers.sweep(&all, &workers);
    assert!(scene.is_ready());
}
