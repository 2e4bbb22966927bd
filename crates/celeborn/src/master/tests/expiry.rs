use tokio::time::Instant;

use super::{MOMENT, State, TIMEOUT};
use crate::master::applications::{Applications, Refused};
use crate::protocol::ShuffleKey;

fn start(state: &State, now: Instant) -> Applications {
    Applications::recover(&mut state.stored(), state.journal.clone(), TIMEOUT, now)
}

fn key(text: &str) -> ShuffleKey {
    text.parse().unwrap()
}

#[test]
fn a_master_without_state_adopts_shuffles_for_one_time_out() {
    let (state, now) = (State::new(), Instant::now());
    let mut all = start(&state, now);
    let late = now + TIMEOUT - MOMENT;
    all.sweep(late);
    assert!(!all.has_expired(&key("early-0"), late));

    let later = now + TIMEOUT;
    assert!(all.sweep(later).is_empty());
    assert!(all.has_expired(&key("stray-0"), later));
    assert!(!all.has_expired(&key("early-0"), later));
}

#[test]
fn only_the_application_itself_keeps_its_shuffles_alive() {
    let (state, now) = (State::new(), Instant::now());
    let mut all = start(&state, now);
    let late = now + TIMEOUT - MOMENT;
    for (name, when) in [("dead-0", now), ("alive-0", now), ("dead-1", late)] {
        assert!(!all.has_expired(&key(name), when));
    }
    all.touch("alive", late).unwrap();

    let later = now + TIMEOUT;
    assert_eq!(all.sweep(later), ["dead"]);
    let expired = ["dead-0", "dead-1", "dead-2", "alive-0", "alive-7"];
    let expired = expired.map(|name| all.has_expired(&key(name), later));
    assert_eq!(expired, [true, true, true, false, false]);
}

#[test]
fn what_is_live_and_what_is_over_outlast_a_restart() {
    let (state, now) = (State::new(), Instant::now());
    let mut all = start(&state, now);
    for name in ["app-0", "app-1", "gone-0"] {
        all.register(&key(name), now).unwrap();
    }
    all.unregister(&key("app-1"), now).unwrap();
    all.end("gone", now).unwrap();

    let much_later = now + 10 * TIMEOUT;
    let mut all = start(&state, much_later);
    assert!(all.sweep(much_later).is_empty());
    let expired = ["app-0", "app-1", "gone-0", "gone-1"];
    let expired = expired.map(|name| all.has_expired(&key(name), much_later));
    assert_eq!(expired, [false, true, true, true]);
}

#[test]
fn a_master_that_was_paused_blames_nobody_for_the_silence() {
    let (state, now) = (State::new(), Instant::now());
    let mut all = start(&state, now);
    all.register(&key("app-0"), now).unwrap();
    let woken = now + 2 * TIMEOUT;
    all.excuse(2 * TIMEOUT, woken);
    assert!(all.sweep(woken).is_empty());
    assert!(!all.has_expired(&key("unknown-0"), woken));
    assert_eq!(all.sweep(woken + TIMEOUT), ["app", "unknown"]);
}

#[test]
fn an_id_is_free_again_once_its_run_has_ended_and_is_forgotten_later() {
    let (state, now) = (State::new(), Instant::now());
    let mut all = start(&state, now);
    all.set_secret("app", "first".into(), now).unwrap();
    all.set_secret("app", "first".into(), now).unwrap();
    all.register(&key("app-0"), now).unwrap();

    let mut all = start(&state, now);
    assert_eq!(
        all.set_secret("app", "second".into(), now),
        Err(Refused::Taken)
    );
    all.end("app", now).unwrap();
    all.set_secret("app", "second".into(), now).unwrap();
    assert!(all.has_expired(&key("app-0"), now));
    all.end("app", now).unwrap();
    all.sweep(now + TIMEOUT);
    let stored = state.stored();
    assert!(stored.applications.is_empty() && stored.shuffles.is_empty());
    all.set_secret("app", "third".into(), now + TIMEOUT)
        .unwrap();
}

#[test]
fn nobody_can_claim_an_adopted_application() {
    let (state, now) = (State::new(), Instant::now());
    let mut all = start(&state, now);
    assert!(!all.has_expired(&key("app-0"), now));
    assert_eq!(
        all.set_secret("app", "any".into(), now),
        Err(Refused::Taken)
    );
}

#[test]
fn a_long_application_leaves_a_bounded_record() {
    let (state, now) = (State::new(), Instant::now());
    let mut all = start(&state, now);
    for id in 0..5000 {
        let key = ShuffleKey::new("app", id).unwrap();
        all.register(&key, now).unwrap();
        all.unregister(&key, now).unwrap();
    }
    assert_eq!(state.stored().shuffles.len(), 4096);
    assert!(all.has_expired(&key("app-4999"), now));
}
