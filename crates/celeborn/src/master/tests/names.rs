use tokio::time::Instant;

use super::{MOMENT, State, TIMEOUT, worker};
use crate::master::applications::Applications;
use crate::master::names::StoreNames;
use crate::master::workers::Workers;

fn recover(state: &State) -> StoreNames {
    StoreNames::recover(&mut state.stored(), state.journal.clone(), TIMEOUT)
}

#[test]
fn a_name_is_written_once_and_the_next_leader_knows_it() {
    let (state, id) = (State::new(), worker("a", 1));
    let mut names = recover(&state);
    names.note_registration("pod/0", &id, 5);
    let cluster = names.name_cluster().to_owned();

    let mut next = recover(&state);
    assert_eq!(next.name_cluster(), cluster);
    assert_eq!(next.holder("pod/0").unwrap().id, Some(id.to_info()));
    next.note_registration("pod/0", &id, 5);
    assert!(state.journal.take().is_empty());

    next.note_registration("", &id, 5);
    assert!(!next.awaits(&id, TIMEOUT, Instant::now()));
    assert_eq!(recover(&state).count(), 0);
}

#[test]
fn an_absent_worker_keeps_its_name_while_an_application_of_its_time_lives() {
    let (state, now) = (State::new(), Instant::now());
    let (stored, journal) = (&mut state.stored(), &state.journal);
    let mut applications = Applications::recover(stored, journal.clone(), TIMEOUT, now);
    let nobody = Workers::recover(stored, journal.clone(), TIMEOUT, now);
    let mut names = recover(&state);
    names.note_registration("w", &worker("a", 1), 0);
    applications.touch("early", now).unwrap();
    names.sweep(&applications, &nobody, now + MOMENT);
    let is_awaited = |at| names.awaits(&worker("a", 1), TIMEOUT, at);
    assert!(is_awaited(now + TIMEOUT) && !is_awaited(now + MOMENT + TIMEOUT));

    let later = now + 100 * TIMEOUT;
    applications.touch("late", later).unwrap();
    names.sweep(&applications, &nobody, later);
    assert!(names.holder("w").is_some());
    applications.end("early", later).unwrap();
    names.sweep(&applications, &nobody, later);
    assert!(names.holder("w").is_none());
}

#[test]
fn a_full_table_forgets_an_absent_worker_first() {
    let (state, now) = (State::new(), Instant::now());
    let (stored, journal) = (&mut state.stored(), &state.journal);
    let applications = Applications::recover(stored, journal.clone(), TIMEOUT, now);
    let nobody = Workers::recover(stored, journal.clone(), TIMEOUT, now);
    let mut names = recover(&state);
    names.note_registration("gone", &worker("b", 1), 0);
    names.sweep(&applications, &nobody, now);
    for port in 1..=20_000 {
        names.note_registration(&port.to_string(), &worker("a", port), 0);
    }
    assert_eq!((names.count(), names.holder("gone")), (20_000, None));
}
